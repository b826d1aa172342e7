"""The figures of single models, and the names under which hosts offer them."""

import json
from importlib.resources import files

import pytest

from memex.config.model_specs import ModelSpec, price_warning, resolve_spec
from memex.config.model_table import distil


@pytest.mark.parametrize(
    ("hosted", "plain"),
    [
        ("us.anthropic.claude-opus-4-6-v1:0", "claude-opus-4-6"),
        ("vertex_ai/claude-haiku-4-5@20251001", "claude-haiku-4-5"),
        ("openrouter/anthropic/claude-opus-5.5:thinking", "claude-opus-5-5"),
        ("global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("claude-opus-5-6[1m]", "claude-opus-5-6"),
        ("claude-4.5-sonnet", "claude-sonnet-4-5"),
        ("us.openai.gpt-6-sol", "gpt-6-sol"),
        ("ft:gpt-4.1:acme::abc", "gpt-4.1"),
        ("gemini/gemma-3-27b-it", "gemma-3-27b-it"),
    ],
)
def test_a_hosted_name_has_the_models_spec(hosted, plain):
    assert resolve_spec(hosted, {}) == resolve_spec(plain, {}) != resolve_spec("unknown", {})


@pytest.mark.parametrize(
    ("model", "prices"),
    [
        ("claude-opus-5-5", (4, 20, 0.05, 1.25)),
        ("claude-opus-5-6", (4, 20, 0.05, 1.25)),
        ("claude-sonnet-5-6", (2, 10, 0.05, 1.25)),
        ("claude-fable-5-1", (10, 50, 0.025, 1.25)),
        ("databricks-claude-sonnet-4-5", (3, 15, 0.1, 1.25)),
        ("claude-opus-4-1-20250805", (15, 75, 0.1, 1.25)),
        ("gpt-6.3-astra", (8, 40, 0.05, 1.25)),
        ("gpt-7-sol", (2, 10, 0.05, 1.25)),
        ("gpt-5.5-mini", (0.75, 4.5, 0.1, 1)),
        ("gpt-4o-mini-2030-01-01", (0.15, 0.6, 0.5, 1)),
        ("gemini-3-pro-preview", (2, 12, 0.1, 1)),
        ("gemini-4.1-argon", (4, 20, 0.05, 1)),
        ("deepseek-v5-pro", (1.32, 3.96, 0.033, 1)),
    ],
)
def test_a_model_has_its_own_prices_or_its_nearest_relatives(model, prices):
    found = resolve_spec(model, {})
    assert (found.input_usd_per_mtok, found.output_usd_per_mtok, found.cache_read, found.cache_write) == prices
    assert found.priced


@pytest.mark.parametrize(
    ("model", "tier"),
    [
        ("gpt-6.3-astra", (272_000, 2, 1.5)),
        ("gemini-2.5-pro", (200_000, 2, 1.5)),
        ("claude-haiku-5-5", (100_000, 5, 5)),
        ("claude-opus-5-6", (None, 1, 1)),
    ],
)
def test_long_prompts_have_their_tier(model, tier):
    found = resolve_spec(model, {})
    assert (found.long_context_tokens, found.long_context_input, found.long_context_output) == tier


def test_a_relative_lends_its_window_only_to_its_own_line():
    assert resolve_spec("gpt-6.3-astra", {}).context_tokens == resolve_spec("gpt-6.2-astra", {}).context_tokens
    assert resolve_spec("gpt-4-32k", {}).context_tokens is None


@pytest.mark.parametrize("model", ["never-heard-of", "gpt-oss-120b", "qwen3-8b", "claude-novel-7", "", "5", "-"])
def test_an_unknown_model_gets_cautious_prices_and_a_warning_until_the_user_sets_them(model):
    found = resolve_spec(model, {})
    assert (found.priced, found.input_usd_per_mtok, found.cache_read, found.cache_write) == (False, None, 0.025, 1.25)
    assert "cautiously" in price_warning(model, {})
    own = {"*": ModelSpec(cache_read=0.3)}
    assert resolve_spec(model, own).priced and price_warning(model, own) is None


def test_borrowed_prices_name_their_source():
    assert "nearest relative, claude-opus-5-5." in price_warning("claude-opus-5-6", {})
    assert price_warning("anthropic/claude-opus-5.5", {}) is price_warning("claude-opus-5-5-20270101", {}) is None


def test_no_known_prices_make_an_eviction_pay_back_later_than_the_cautious_ones():
    cautious = resolve_spec("unknown", {})
    for name in json.loads(files("memex.config").joinpath("models.json").read_bytes()):
        known = resolve_spec(name, {})
        assert known.cache_write / known.cache_read <= cautious.cache_write / cautious.cache_read, name


@pytest.mark.parametrize(
    ("binds", "models"),
    [
        (True, ["claude-opus-5-5", "claude-haiku-5-5", "claude-fable-5-1", "claude-mythos-5-4", "claude-opus-6"]),
        (False, ["claude-opus-5", "claude-sonnet-5-20260601", "claude-fable-5", "claude-opus-4-8", "claude-3-haiku"]),
    ],
)
def test_only_newer_claude_models_bind_their_thinking(binds, models):
    assert {resolve_spec(model, {}).binds_thinking for model in models} == {binds}


def test_gemma_takes_tools_from_its_fourth_version():
    assert [resolve_spec(m, {}).tools for m in ("gemma3:27b", "gemma4:31b", "google/gemma-4-31b-it")] == [0, 1, 1]


def test_only_the_makers_entries_are_taken_and_cache_prices_become_multiples():
    entry = {
        "mode": "chat",
        "max_input_tokens": 9000,
        "input_cost_per_token": 4e-6,
        "output_cost_per_token": 8e-6,
        "cache_read_input_token_cost": 1e-6,
    }
    table = {"xai/one": {**entry, "litellm_provider": "xai"}, "host/two": {**entry, "litellm_provider": "host"}}
    row = {"context_tokens": 9000, "input_usd_per_mtok": 4, "output_usd_per_mtok": 8, "cache_read": 0.25}
    assert distil(table) == {"one": row}
