"""Model specs: what differs between providers, as data.

`model_families.yaml` has the families and their quirks. `models.json` has the windows and prices of single models.
"""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from memex.config.fields import AnyCase, Count, Section
from memex.config.model_names import lineage, nearest_relative, plain_name, undated

LEAST_WINDOW_TOKENS = 256
_CAUTIOUS = {"cache_read": 0.025, "cache_write": 1.25}
"""The cache prices assumed when a model's are unknown. Of all known prices, these make an eviction pay back slowest."""


class ModelSpec(Section):
    """One model's limits, prices and quirks. In an entry of `models:`, only the keys that it sets count."""

    context_tokens: Count | None = None
    """The model's real context window, or None if it is unknown until the upstream states it."""
    window_tokens: Count | None = Field(None, ge=LEAST_WINDOW_TOKENS)
    """The most tokens that a view for this model may hold. It overrides the policy's `window_tokens`."""
    max_request_mib: Count | None = Field(None, ge=1)
    """The largest body that the provider takes."""
    output_tokens: Count = 1024
    """Room left for the reply when the request names no maximum."""
    token_ratio: float = Field(1.1, ge=0.5, le=4)
    """The model's tokens per o200k token, before reported usage corrects it."""
    image_tokens: Annotated[Literal["tiles", "patches", "area", "large_area", "gemini", "flat", "largest"], AnyCase] = (
        "largest"
    )
    page_tokens: Count = Field(1500, ge=1)
    """What one page of an attached document takes, in o200k tokens."""
    document_tokens: SkipJsonSchema[tuple[tuple[str, int], ...]] = Field((), exclude=True)
    """The sizes of documents by `Media.key`, as inferred from reported usage.

    The engine sets this, and users do not.
    """
    input_usd_per_mtok: float | None = Field(None, ge=0)
    output_usd_per_mtok: float | None = Field(None, ge=0)
    long_context_tokens: Count | None = None
    """A prompt of more tokens than this is billed at the higher prices, for all of its tokens."""
    long_context_input: float = Field(1, gt=0)
    """The multiplier on the price of every input token of such a request, cached or not."""
    long_context_output: float = Field(1, gt=0)
    """The multiplier on the price of such a request's output."""
    priced: bool = False
    """Whether the cache prices are known. If not, they are a cautious guess."""
    cache_read: float = Field(0.1, ge=0)
    cache_write: float = Field(1.0, ge=0)
    """`cache_read` and `cache_write` are the prices of a cached token, as multiples of the input price."""
    cache_life_s: Count | None = None
    """How long an unused prefix stays cached, as the provider documents it. None means that it never expires."""
    long_cache_life_s: Count | None = None
    long_cache_write: float | None = Field(None, ge=0)
    """The cache lifetime and the write price that apply when a request asks for the longer cache."""
    cache_min_tokens: Count = 0
    """The shortest prefix that the provider caches."""
    cache_block_tokens: Count = Field(1, ge=1)
    """The provider caches a prefix in multiples of this size."""
    cache_breakpoints: Count = 0
    """How many of Anthropic's `cache_control` markers a request may carry; 0 for a model that takes none."""
    explicit_cache: bool = False
    """Whether the provider caches an earlier prefix, as opposed to the whole request, only at a marked breakpoint."""
    any_role_order: bool = False
    """Whether, on Messages and Responses, a user message may directly follow another or a tool result.

    Models that are served through a chat template often refuse that.
    """
    tools: bool = True
    chat_tools_while_reasoning: bool = True
    """If false, Chat Completions takes function tools only with `reasoning_effort: none`."""
    max_tools: Count = 128
    binds_thinking: bool = False
    """Whether a thinking block is signed over everything before it, so that a changed prefix invalidates it."""
    thinks_unasked: bool = False
    """Whether the model thinks even when the request has no `thinking` field."""
    wants_reasoning: bool = False
    """Whether assistant messages must carry `reasoning_content` once tools are present."""

    def with_long_cache(self) -> "ModelSpec":
        """The spec for a request that asks for the longer cache."""
        write = self.cache_write if self.long_cache_write is None else self.long_cache_write
        return self.model_copy(
            update={"cache_life_s": self.long_cache_life_s or self.cache_life_s, "cache_write": write}
        )

    def expired(self, idle_s: float, *, surely: bool = False) -> bool:
        """Whether a prefix that has been idle this long has left the provider's cache.

        Some entries outlast their documented life, so `surely` allows for twice as long.
        """
        return self.cache_life_s is not None and idle_s > self.cache_life_s * (2 if surely else 1)


@cache
def _built_in() -> dict[str, dict[str, Any]]:
    text = files("memex.config").joinpath("model_families.yaml").read_text("utf-8")
    specs: dict[str, dict[str, Any]] = yaml.safe_load(text)
    return specs


@cache
def _table() -> dict[str, dict[str, float]]:
    table: dict[str, dict[str, float]] = json.loads(files("memex.config").joinpath("models.json").read_bytes())
    return table


def matches(pattern: str, model: str) -> bool:
    """Whether a model name fits one of the `|`-separated globs, with or without its `vendor/` part."""
    name = model.lower()
    short = name.rpartition("/")[2]
    return any(fnmatchcase(name, glob) or fnmatchcase(short, glob) for glob in pattern.lower().split("|"))


def resolve_spec(model: str, overrides: Mapping[str, ModelSpec]) -> ModelSpec:
    """Build a model's spec in layers: the defaults, each matching family, its listed figures, the user's entries."""
    merged = _families(model)
    merged |= _listed(model)[1] | _configured(model, overrides)
    return ModelSpec.model_validate(({"priced": True} if "cache_read" in merged else _CAUTIOUS) | merged)


def price_warning(model: str, overrides: Mapping[str, ModelSpec]) -> str | None:
    """A sentence for the user, if the prices by which Memex plans for this model are borrowed or guessed."""
    spec, (source, _) = resolve_spec(model, overrides), _listed(model)
    advice = "Set cache_read, cache_write, input_usd_per_mtok and output_usd_per_mtok under models: if you know them."
    if not spec.priced:
        prices = f"a cached token at {spec.cache_read:g} of the input price and a write at {spec.cache_write:g}"
        return f"The cache prices of {model} are not known, so Memex cautiously counts {prices}. {advice}"
    if source and lineage(source) != lineage(plain_name(model)) and "cache_read" not in _configured(model, overrides):
        return f"The prices of {model} are not known, so Memex takes those of its nearest relative, {source}. {advice}"
    return None


def _families(model: str) -> dict[str, Any]:
    names = (undated(plain_name(model)), plain_name(model), model.rpartition("/")[2])
    entries = (values for pattern, values in _built_in().items() if any(matches(pattern, name) for name in names))
    return {key: value for values in entries for key, value in values.items()}


def _listed(model: str) -> tuple[str | None, dict[str, float]]:
    """The listed model whose figures count for this one, and those figures."""
    plain, table = plain_name(model), _table()
    if plain in table:
        return plain, table[plain]
    if "input_usd_per_mtok" in _families(model) or not (relative := nearest_relative(plain, table)):
        return None, {}
    # A variant with a word of its own, such as `gpt-4-32k`, may have quite another window.
    same_line = lineage(relative).words == lineage(plain).words
    return relative, {key: value for key, value in table[relative].items() if same_line or key != "context_tokens"}


def _configured(model: str, overrides: Mapping[str, ModelSpec]) -> dict[str, Any]:
    entries = (entry for pattern, entry in overrides.items() if matches(pattern, model))
    return {key: value for entry in entries for key, value in entry.model_dump(exclude_unset=True).items()}
