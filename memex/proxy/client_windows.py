"""The window that a coding client assumes for a model, which is often far smaller than the model's own.

The client compacts its history near that size, so it decides what the bill without Memex would have been. The figures
are those that Claude Code 2.1.358 shows in `/context`, and that Codex 0.177.3 lists in `codex debug models`.
"""

from collections.abc import Mapping

from memex.config.model_specs import matches

_CLAUDE_CODE, _CODEX = "x-claude-code-session-id", "x-codex-window-id"
_WINDOW_TOKENS: Mapping[str, Mapping[str, int]] = {
    _CLAUDE_CODE: {"*claude-3*": 200_000, "*claude-*-4-[789]*": 400_000, "*claude-*-4*": 200_000, "*claude-*": 400_000},
    _CODEX: {"*gpt-6.[12]-sol*": 500_000, "*gpt-6.1-terra*": 500_000, "*": 272_000},
}
"""Each client's windows by model pattern, keyed by a header that only that client sends. The first match wins."""
_CLAUDE_LONG_BETA = "context-1m"


def usual_window(headers: Mapping[str, str], model: str) -> int | None:
    """The client's window when its user has set none. None where the model's own is all that is known."""
    if _CLAUDE_LONG_BETA in headers.get("anthropic-beta", ""):
        return None
    known = next((table for header, table in _WINDOW_TOKENS.items() if header in headers), {})
    return next((tokens for pattern, tokens in known.items() if matches(pattern, model)), None)
