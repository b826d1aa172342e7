"""The pages that a request may search, and the interface through which search reads the archive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from memex.policies.pages import Page


@dataclass(frozen=True)
class Pool:
    """The pages that one request may search: those of its own session, and those of its workspace."""

    tenant: str
    user: str
    """The request's end user, or "". Two users never share a workspace, even one of the same name."""
    workspace: str | None
    agent: str
    tree: str
    """The id that a session shares with its forks. It is used as a cache key, and never grants access."""
    session: str
    name: str
    """The client's session header or ""."""
    pages: Sequence[Page]
    """The path to the current message: the only pages of this session that may come back."""


class Session(Protocol):
    """What search needs to know of an archived session."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def tree(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def workspace(self) -> str | None: ...
    @property
    def agent(self) -> str: ...
    @property
    def head(self) -> str: ...
    @property
    def tokens(self) -> int: ...
    @property
    def updated(self) -> float: ...


class PoolSource(Protocol):
    """The archive, as search reads it."""

    def tenants(self) -> Sequence[str]: ...

    def person(self, user: str) -> str:
        """The name under which a stored end user shares workspaces."""

    def sessions(self, tenant: str) -> Sequence[Session]:
        """The tenant's sessions, newest first."""

    def pages(self, tenant: str, session: str) -> Sequence[Page]:
        """A session's pages, with its last reply even if the client never sent that back."""

    def pages_in(self, tenant: str, tree_id: str, session: str) -> Sequence[Page]:
        """Like `pages`, and quicker, for a session whose tree is known."""

    def moved(self, tenant: str, since: float) -> Sequence[Session]:
        """The sessions that have had a request since that time."""

    def places(self, tenant: str, tree_id: str, pages: Sequence[Page]) -> Sequence[tuple[int, ...]]:
        """For each page, an address by which `pages_at` reads it without its session.

        It is empty for an unsaved page.
        """

    def pages_at(self, tenant: str, places: Sequence[tuple[int, ...]]) -> Sequence[Page | None]: ...
