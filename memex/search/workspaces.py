"""Which sessions share a workspace, and which of them an edit has abandoned."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from memex.errors import NotFound
from memex.policies.kinship import is_same_conversation, opening
from memex.policies.pages import Page
from memex.search.disk.base import BrokenIndex, VectorStore, key_of
from memex.search.scope import Pool, PoolSource, Session
from memex.search.sharing import as_shared

REPLY_S = 600
"""How long after a request the archive may yet get its reply."""
NEAR_SESSIONS = 200
"""The most sessions that a query searches in memory, however short they are. Each costs a read of the archive."""
_SKEW_S = 5
"""How much replicas' clocks may differ, and a commit lag behind its request, before a change waits for `_REREAD_S`."""
_REREAD_S = 60


def shelf_of(item: Pool | Session) -> int:
    """The namespace of a session's rows in the persistent index."""
    return key_of(item.user, item.workspace, item.agent)


@dataclass(slots=True, eq=False)
class Member:
    session: str
    tree: str
    name: str
    agent: str
    shelf: int
    head: str
    moved: float
    """When it last sent a request, on the monotonic clock."""
    opening: str | None = None
    held: Any = None
    """What a hot index remembers of it."""


@dataclass(eq=False)
class Group:
    """Sessions that are searched together, oldest first."""

    tenant: str
    source: PoolSource
    is_workspace: bool = True
    """If not, it is all that a tenant has, which is read by its owner and so keeps its secrets."""
    members: dict[str, Member] = field(default_factory=dict)
    shelves: frozenset[int] = frozenset()
    _trees: dict[str, dict[str, Member]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def put(self, member: Member) -> None:
        """Make it the newest."""
        with self._lock:
            for members in (self.members, self._trees.setdefault(member.tree, {})):
                members.pop(member.session, None)
                members[member.session] = member
            if member.shelf not in self.shelves:
                self.shelves |= {member.shelf}

    def remove(self, session: str) -> None:
        with self._lock:
            if member := self.members.pop(session, None):
                del self._trees[member.tree][session]
                if not self._trees[member.tree]:
                    del self._trees[member.tree]

    def newest(self) -> Iterator[Member]:
        """Copies the members in growing steps: most callers stop early, and requests keep reordering them."""
        seen: set[str] = set()
        count = 16
        while True:
            with self._lock:
                members = list(itertools.islice(reversed(self.members.values()), count))
            yield from (member for member in members if member.session not in seen)
            if len(members) < count:
                return
            seen.update(member.session for member in members)
            count *= 8

    def pages(self, member: Member) -> list[Page]:
        """A member's pages, as the group may see them."""
        return as_shared(self._stored(member)) if self.is_workspace else self._stored(member)

    def _stored(self, member: Member) -> list[Page]:
        try:
            return list(self.source.pages(self.tenant, member.session))
        except NotFound:
            return []

    def _opening(self, member: Member) -> str:
        if member.opening is None:
            member.opening = opening(self._stored(member))
        return member.opening

    def abandoned(self, member: Member) -> bool:
        """Whether a newer branch of the same conversation has taken its place."""
        if len(self._trees.get(member.tree, ())) <= 1:
            return False
        with self._lock:
            newer = list(
                itertools.takewhile(
                    lambda other: other is not member, reversed(self._trees.get(member.tree, {}).values())
                )
            )
        first = "" if member.name or not newer else self._opening(member)
        return bool(newer) and is_same_conversation(member.name, first, lambda: map(self._opening, newer))

    def shares(self, member: Member, asker: Pool | None) -> bool:
        """Whether its pages may come back to `asker`, who reaches its own conversation by its path alone."""
        if asker and member.tree == asker.tree:
            edited = is_same_conversation(asker.name, opening(asker.pages), lambda: [self._opening(member)])
            if edited or member.session == asker.session:
                return False
        return not self.abandoned(member)


def _member(info: Session) -> Member:
    moved = time.monotonic() - (time.time() - info.updated)
    return Member(info.id, info.tree, info.name, info.agent, shelf_of(info), info.head, moved)


class Workspaces:
    """Read from the archive once for each tenant, and then kept current by `note`.

    Beside other replicas, each use first asks the archive what they have added, and the store whether they have
    forgotten anything; if so, `forgotten` is called with the tenant.
    """

    def __init__(self, source: PoolSource, store: VectorStore, forgotten: Callable[[str], None]) -> None:
        self._source, self._store, self._forgotten = source, store, forgotten
        self._lock = threading.Lock()
        self._groups: dict[tuple[str, str, str], Group] = {}
        self._loaded: dict[str, float] = {}
        """When each tenant was last read whole, on the wall clock."""
        self._followed: dict[str, float] = {}
        self._generations: dict[str, str] = {}
        self._forgets = 0
        self._last_named: tuple[object, dict[str, Member]] = (None, {})

    def reread(self, tenant: str | None = None) -> None:
        """The archive has changed by other ways than requests."""
        with self._lock:
            self._forgets += 1
            self._loaded = {name: when for name, when in self._loaded.items() if tenant not in (None, name)}

    def _group(self, tenant: str, user: str, workspace: str) -> Group:
        key = tenant, self._source.person(user), workspace
        return self._groups.get(key) or self._groups.setdefault(key, Group(tenant, self._source))

    def _follow(self, tenant: str) -> None:
        # Where the index is down, forgetting shows at the next whole reading.
        with suppress(BrokenIndex):
            generation = self._store.generation(tenant)
            if self._generations.setdefault(tenant, generation) != generation:
                self._forgotten(tenant)
                self.reread(tenant)
                self._generations[tenant] = generation
        began = time.time()
        if (loaded := self._loaded.get(tenant)) is None:
            return
        if began > loaded + _REREAD_S:
            self._loaded[tenant] = began
            self._load(tenant)
            return
        moved = self._source.moved(tenant, self._followed[tenant] - _SKEW_S)
        for info in sorted(moved, key=lambda info: info.updated):
            if info.workspace is not None:
                with self._lock:
                    group, member = self._group(tenant, info.user, info.workspace), _member(info)
                    old = group.members.get(info.id)
                    if old is None or member.moved > old.moved + (_SKEW_S if old.head == info.head else -_SKEW_S):
                        group.put(member)
        self._followed[tenant] = began

    def note(self, pool: Pool) -> None:
        if pool.workspace is not None and pool.pages:
            head, first, now = pool.pages[-1].entries[-1].id, opening(pool.pages) or None, time.monotonic()
            member = Member(pool.session, pool.tree, pool.name, pool.agent, shelf_of(pool), head, now, first)
            with self._lock:
                self._group(pool.tenant, pool.user, pool.workspace).put(member)

    def of(self, pool: Pool) -> Group | None:
        return None if pool.workspace is None else self.named(pool.tenant, pool.workspace, pool.user)

    def named(self, tenant: str, workspace: str | None, user: str | None) -> Group | None:
        """A workspace, or the whole tenant; with no `user`, that of every end user."""
        if workspace is None:
            return self._listed(tenant, workspace, user)
        if self._store.has_replicas:
            self._follow(tenant)
        while tenant not in self._loaded:
            self._load(tenant)
        if user is not None:
            return self._groups.get((tenant, self._source.person(user), workspace))
        groups = [group for key, group in list(self._groups.items()) if key[::2] == (tenant, workspace)]
        return self._listed(tenant, workspace, user) if len(groups) > 1 else next(iter(groups), None)

    def _listed(self, tenant: str, workspace: str | None, user: str | None) -> Group:
        """Made anew from the archive, with the members of the last such list where they have not moved."""
        group, (scope, before) = Group(tenant, self._source, workspace is not None), self._last_named
        for info in reversed(self._source.sessions(tenant)):
            if workspace in (None, info.workspace) and user in (None, info.user):
                old = before.get(info.id) if scope == (tenant, workspace, user) else None
                group.put(old if old and old.head == info.head else _member(info))
        self._last_named = (tenant, workspace, user), group.members
        return group

    def _load(self, tenant: str) -> None:
        forgets, began, wall = self._forgets, time.monotonic(), time.time()
        groups: dict[tuple[str, str, str], Group] = {}
        for info in reversed(self._source.sessions(tenant)):
            if info.workspace is not None:
                key = tenant, self._source.person(info.user), info.workspace
                old = self._groups[key].members.get(info.id) if key in self._groups else None
                group = groups.get(key) or groups.setdefault(key, Group(tenant, self._source))
                group.put(old if old and old.head == info.head else _member(info))
        with self._lock:
            if forgets == self._forgets:
                for key in [key for key in self._groups if key[0] == tenant]:
                    # Those noted meanwhile, which this reading may have missed.
                    for member in self._groups[key].members.values():
                        if member.moved >= began:
                            groups.setdefault(key, Group(tenant, self._source)).put(member)
                    if key not in groups:
                        del self._groups[key]
                self._groups |= groups
                self._loaded[tenant] = self._followed[tenant] = wall

    def forget(self, tenant: str, sessions: Iterable[str]) -> None:
        with self._lock:
            self._forgets += 1
            groups = [group for group in self._groups.values() if group.tenant == tenant]
        for session, group in itertools.product(sessions, groups):
            group.remove(session)
