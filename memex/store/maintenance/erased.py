"""Which records of an export would undo an erasure, and so are left out of an import."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from memex.store.archive import Archive
from memex.store.deletions import Erasure, user_key
from memex.store.log.events import Event, Kind
from memex.store.maintenance.forgetting import share_of
from memex.store.tree.arrival import Arrival, read_message

_Name = tuple[str, str]
"""A record's kind and key."""
_FROM_PAGES = (Kind.SPELLING, Kind.PLAN, Kind.ROUNDS, Kind.CHAIN, Kind.DIGEST, Kind.FEEDBACK)
"""The records that deleting a page removes or rewrites, since they may hold its text."""


class Erasures:
    """One tenant's erasures, indexed to answer whether a record was erased."""

    def __init__(self, tenant: str, erasures: Sequence[Erasure]) -> None:
        self._tenant, by_time = tenant, sorted(erasures, key=lambda one: one.time)
        self._users = {one.user: one.time for one in by_time if one.user}
        self.sessions = {session for one in erasures for session in one.sessions}
        self.heads = {head for one in erasures for head in one.heads}
        self.pages = {page for one in erasures for page in one.pages}
        self.trees = {tree for one in erasures for tree in one.trees}
        self.with_deleted_pages = {tree: one.time for one in by_time if one.pages for tree in one.trees}

    def took_user(self, user: str | None, since: float) -> bool:
        """Whether this user was erased at or after that time. What they said after the erasure may be imported."""
        return user is not None and self._users.get(user_key(self._tenant, user), -1) >= since

    def took_session(self, head: Event) -> bool:
        return head.session in self.sessions or self.took_user(head.meta["user"], head.time)


@dataclass(slots=True)
class Skipped:
    """What an import of a whole archive has to leave out."""

    erasures: dict[str, Erasures]
    sessions: set[str] = field(default_factory=set)
    _records: set[_Name] = field(default_factory=set)
    _ids: set[str] = field(default_factory=set)
    """The pages and pins that are gone."""
    _without_plans: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    def of(cls, archive: Archive, events: Iterable[Event]) -> "Skipped":
        """Read a file's events. They are not looked at where nothing has been erased."""
        found = {tenant: archive.deletions.erasures(tenant) for tenant in archive.tenants()}
        skipped = cls({tenant: Erasures(tenant, own) for tenant, own in found.items() if own})
        trees = defaultdict[tuple[str, str], list[Event]](list)
        for event in events if skipped.erasures else ():
            if event.tenant in skipped.erasures and event.kind != Kind.TRACE:
                # A reply that was never sent back is a page, whose id follows from its words.
                trees[event.tenant, event.tree].append(event if event.kind == Kind.REPLY else replace(event, body=b""))
        for (tenant, _), own in trees.items():
            skipped._add_sessions(archive, skipped.erasures[tenant], own)
        for event in (event for own in trees.values() for event in own if event.kind == Kind.PIN):
            skipped._add_pin(event)
        # A plan builds on earlier ones, so if one is skipped, all of its tree's are. Later requests make new ones.
        skipped._without_plans |= {
            tree
            for tree, own in trees.items()
            if any(event.kind == Kind.PLAN and not skipped._ids.isdisjoint(event.quotes) for event in own)
        }
        return skipped

    def _add_sessions(self, archive: Archive, erasures: Erasures, events: list[Event]) -> None:
        newest = {event.session: event for event in events if event.kind == Kind.HEAD}
        self._ids |= erasures.pages
        gone = {session for session, head in newest.items() if erasures.took_session(head)}
        if gone:
            share = share_of(archive, events, gone)
            self.sessions |= gone
            self._records.update((event.kind, event.key) for event in share.events)
            self._ids |= share.page_ids

    def _add_pin(self, pin: Event) -> None:
        erasures, meta = self.erasures[pin.tenant], pin.meta
        is_orphan = meta.get("page_id") in self._ids or meta.get("session") in erasures.sessions
        if is_orphan or erasures.took_user(meta.get("user"), pin.time):
            self._records.add((pin.kind, pin.key))
            self._ids.add(pin.key)

    def __contains__(self, event: Event) -> bool:
        if (erasures := self.erasures.get(event.tenant)) is None:
            return False
        if (event.kind, event.key) in self._records or event.session in self.sessions:
            return True
        if event.kind in _FROM_PAGES and event.time <= erasures.with_deleted_pages.get(event.tree, -1):
            return True
        is_plan = event.kind in (Kind.PLAN, Kind.ROUNDS)
        return is_plan and ((event.tenant, event.tree) in self._without_plans or not self._ids.isdisjoint(event.quotes))


def is_erased(archive: Archive, arrival: Arrival, session: str, said_at: float) -> bool:
    """Whether a conversation out of a log or an export was erased. `session` is its id, if it has one.

    `said_at` is 0 for one without times, which is then taken to be older than any erasure of its user.
    """
    scope = arrival.scope
    erasures = Erasures(scope.tenant, archive.deletions.erasures(scope.tenant))
    if session in erasures.sessions or erasures.took_user(scope.user, said_at):
        return True
    if scope.tree_id(read_message(archive.decode, arrival, 0)) not in erasures.trees:
        return False
    with archive.admit(arrival, keep=False) as match:
        entries, stored = match.history.entries, match.tree.nodes
        return any(entry.id in erasures.heads and not stored[entry.id].record.seq for entry in entries)
