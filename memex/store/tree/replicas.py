"""How several processes share one archive while each holds its own copies of the trees.

Each time a copy is opened, it applies the events that other replicas have written since. The database serializes writes
to one tree, and the keys of messages and plans are deterministic: two replicas that handle the same request compute the
same keys. So if a copy has missed a request, or planned it at the same moment as another replica, its write finds a key
already taken. The copy is then dropped, and the request is planned again.

A deletion writes a `RESET` event, which invalidates every copy loaded before it.
"""

from collections.abc import Sequence

from memex.errors import ArchiveDamaged, ArchiveError
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind, Origin
from memex.store.tree.tree import Decode, Tree

_FOLDED = f"kind NOT IN ('{Kind.TRACE}', '{Kind.PURGE}', '{Kind.FEEDBACK}', '{Kind.DIGEST}')"


class ReplicatedTree(Tree):
    """A tree that other processes add to."""

    def __init__(self, log: EventLog, decode: Decode, tenant: str, tree_id: str) -> None:
        super().__init__(log, decode, tenant, tree_id)
        self.origin = Origin()
        self._own: set[tuple[str, str]] = set()
        """The events that this copy has added and not yet read back, so that none is applied twice."""

    @property
    def outdated(self) -> bool:
        return self.forgotten or self.origin.reset

    def load(self) -> None:
        """Apply the events written since the last load. If the database is unreachable, a loaded copy stays usable."""
        if not self.loaded:
            self.log.flush()
        try:
            where = f"tree = ? AND tenant = ? AND seq > ? AND {_FOLDED}"
            events = self.log.reader.select(where, [self.id, self.tenant, self.origin.seen])
        except ArchiveError as error:
            if not self.loaded or isinstance(error, ArchiveDamaged):
                raise
            return
        if self.loaded and any(event.kind == Kind.RESET for event in events):
            self.origin.stale = self.origin.reset = True
        else:
            self._fold(events)
            self.loaded = True

    def _fold(self, events: Sequence[Event]) -> None:
        for event in events:
            self.origin.seen = event.seq
            if (name := (event.kind, event.key)) in self._own:
                self._own.remove(name)
                continue
            self._apply(event)
            if event.kind == Kind.SPELLING:
                self.branches[event.session].history = None

    def add(self, event: Event) -> Event:
        event.origin = self.origin
        self._own.add((event.kind, event.key))
        return super().add(event)
