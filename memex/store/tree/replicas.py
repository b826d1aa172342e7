"""How several processes share one archive while each holds its own copies of the trees.

A copy folds in the others' events each time that it is opened. Writes to one tree take turns in the database, and the
keys of messages and plans are the same wherever the same step is taken. So a copy that has missed a step, or has
planned it at the same moment as another, finds one of its keys taken: it is dropped, and the request is planned again.
A deletion leaves a `RESET` event, which ends every copy that is older.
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
        """What this copy has added, until it has seen it come back."""

    @property
    def outdated(self) -> bool:
        return self.forgotten or self.origin.reset

    def load(self) -> None:
        """Catch up. While the database is out of reach, a copy that was loaded stays as it is."""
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
