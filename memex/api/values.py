"""What `memex.Archive` returns. Times are seconds since 1970."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Page:
    """One message, or a tool call with its results, verbatim."""

    id: str
    position: int
    """The index of its first message in the session, counted from 0 after the system prompt."""
    role: str
    time: float
    """When it was archived."""
    tokens: int
    text: str


@dataclass(frozen=True, slots=True)
class Window:
    """What to send to a model in place of a session's whole history."""

    messages: list[dict[str, Any]]
    tokens: int
    history_tokens: int
    recalled: Mapping[str, float]
    """The pages that recall has quoted in this window: each one's id, with recall's confidence in it."""
    over: str | None
    """Why it is larger than asked for, if it is."""
    request: dict[str, Any]
    """The whole request body: the messages, the model, the tools and any other fields."""
    headers: Mapping[str, str]
    """Headers that the request needs, such as a beta flag of Anthropic's."""
    memory_tools: tuple[str, ...]
    """The names of the tools that Memex has added to the request. `Archive.run_tool` answers calls to them."""


@dataclass(frozen=True, slots=True)
class Session:
    """One conversation. Where its history was edited, each version is a session of the same name."""

    id: str
    name: str
    """What the program called it; empty if it gave no name."""
    user: str
    workspace: str | None
    messages: int
    tokens: int
    updated: float
    model: str


@dataclass(frozen=True, slots=True)
class Pin:
    """A text that every view holds in the sessions that match all of its `user`, `workspace` and `session`."""

    id: str
    text: str
    page_id: str | None
    """The page that the text was taken from, if any."""
    user: str | None
    workspace: str | None
    session: str | None
    time: float


@dataclass(frozen=True, slots=True)
class Deleted:
    """The ids of what was deleted."""

    sessions: tuple[str, ...]
    pages: tuple[str, ...]
    pins: tuple[str, ...]
    shared_messages: int
    """How many of the sessions' messages stay, because a session that was not deleted has them too."""
    namesakes: tuple[str, ...] = ()
    """After `erase`: other end users of the same name, told apart by a chat key or a second name, who were kept."""
