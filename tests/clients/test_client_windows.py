import pytest

from memex.proxy.client_windows import usual_window

CLAUDE, CODEX = {"x-claude-code-session-id": "s"}, {"x-codex-window-id": "t:0"}


@pytest.mark.parametrize(
    ("headers", "model", "tokens"),
    [
        (CLAUDE, "claude-opus-5-6", 400_000),
        (CLAUDE, "us.anthropic.claude-opus-4-8", 400_000),
        (CLAUDE, "claude-opus-4-6", 200_000),
        (CLAUDE | {"anthropic-beta": "x,context-1m-2025-08-07"}, "claude-opus-4-6", None),
        (CLAUDE, "local", None),
        (CODEX, "gpt-6.3-astra", 272_000),
        (CODEX, "gpt-6.2-sol", 500_000),
        ({}, "claude-opus-5-6", None),
    ],
)
def test_a_coding_client_is_known_to_compact_before_the_models_window(headers, model, tokens):
    assert usual_window(headers, model) == tokens
