"""What a request may reach, and where search reads the archive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from memex.policies.pages import Page


@dataclass(frozen=True)
class Pool:
    """What one request may reach."""

    tenant: str
    user: str
    """The request's end user or "", part of a workspace's namespace."""
    workspace: str | None
    agent: str
    tree: str
    """Shared by forks: a cache key, never a permission."""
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
        """Newest first."""

    def pages(self, tenant: str, session: str) -> Sequence[Page]:
        """The whole path, and the last reply if it was never sent back."""

    def pages_in(self, tenant: str, tree_id: str, session: str) -> Sequence[Page]:
        """The same for a session whose tree is known."""

    def moved(self, tenant: str, since: float) -> Sequence[Session]:
        """Those with a request since that time."""

    def places(self, tenant: str, tree_id: str, pages: Sequence[Page]) -> Sequence[tuple[int, ...]]:
        """For each page, what lets `pages_at` read it without its session; empty if it is not saved yet."""

    def pages_at(self, tenant: str, places: Sequence[tuple[int, ...]]) -> Sequence[Page | None]: ...
