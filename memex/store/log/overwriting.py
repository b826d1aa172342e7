"""Replaces the content of saved events, while they keep their place in the log."""

import json
from collections.abc import Sequence

from memex.store.log.database import EVENT_COLUMNS, marks
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, checksum
from memex.store.log.reading import batches

_INSERT = f"INSERT INTO events (seq, {', '.join(EVENT_COLUMNS)}) OVERRIDING SYSTEM VALUE VALUES "
_ROW = f"({marks(1 + len(EVENT_COLUMNS))})"


def overwrite(log: EventLog, events: Sequence[Event]) -> None:
    """Inside `log.rewriting`: store these in place of the rows with their `seq`. Their bodies have to be small."""
    # Deleting first takes the old bodies out of frames and blobs too.
    log.remove(events)
    for batch in batches(events, 100):
        log.database.query(_INSERT + ", ".join([_ROW] * len(batch)), [value for e in batch for value in _values(e)])


def _values(e: Event) -> tuple[object, ...]:
    header = (e.seq, str(e.kind), e.key, e.tenant, e.tree, e.session, e.parent, e.position, e.role, e.tokens, e.time)
    return (*header, json.dumps(e.meta, separators=(",", ":")), " ".join(e.quotes), checksum(e.body), "", e.body)
