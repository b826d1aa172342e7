"""Who is calling: the headers in which clients name their conversation."""

from collections.abc import Mapping
from dataclasses import dataclass

_SESSION_HEADERS = (
    "x-memex-session",
    "x-claude-code-session-id",
    "thread-id",  # Codex. Its subagents share `session-id`, and each has a thread of its own.
    "x-session-id",  # opencode
    "x-session-affinity",
    "x-openwebui-chat-id",
    "session-id",
    "session_id",
)


@dataclass(frozen=True, slots=True)
class Caller:
    """What the headers say about a request. An empty string is a thing left unsaid."""

    session: str
    agent: str
    """Tells apart the subagents that share one session."""
    compacted: bool
    """The client says that this history follows a compaction of its own."""


def identify(headers: Mapping[str, str]) -> Caller:
    """Read headers whose names are in lower case."""
    return Caller(
        session=_first(headers, *_SESSION_HEADERS),
        agent=_first(headers, "x-memex-agent", "x-claude-code-agent-id"),
        compacted=_first(headers, "x-memex-compacted").lower() in ("1", "true", "yes"),
    )


def _first(headers: Mapping[str, str], *names: str) -> str:
    return next((value for name in names if (value := headers.get(name, "").strip())), "")
