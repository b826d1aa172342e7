"""Reads events and their bodies, whether in rows, blobs or frames, and verifies their checksums."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from memex.errors import ArchiveDamaged
from memex.policies.pages import page_id
from memex.store.log import blobs, frames
from memex.store.log.database import EVENT_COLUMNS, Query, Row, marks
from memex.store.log.events import EMPTY, Event, Kind, checksum

T = TypeVar("T")

BATCH_ROWS = 500
_HEADER = "seq, " + ", ".join(EVENT_COLUMNS[:-2])
_BODY = "seq, frame, blobs, body"
_SCAN_ROWS = 4096
_META = msgspec.json.Decoder(dict[str, object])


class Reader:
    """Reads committed events only. `EventLog` has the same reads, but first waits for queued writes."""

    def __init__(self, query: Query) -> None:
        self.query = query

    def select(self, where: str, params: Sequence[object] = (), *, limit: int | None = None) -> list[Event]:
        """Events without their bodies, oldest first. `where` is our own SQL; all values go in `params`."""
        sql = f"SELECT {_HEADER} FROM events WHERE {where} ORDER BY seq" + (f" LIMIT {limit:d}" if limit else "")
        return [_event(row) for row in self.query(sql, params)]

    def of_tree(self, tenant: str, tree: str, where: str = "true") -> list[Event]:
        """`select` within one tree, in a way that lets DuckDB use its index."""
        own = f"WITH own AS MATERIALIZED (SELECT {_HEADER} FROM events WHERE tree = ?)"
        rows = self.query(f"{own} SELECT * FROM own WHERE tenant = ? AND {where} ORDER BY seq", [tree, tenant])
        return [_event(row) for row in rows]

    def whole(self, seqs: Iterable[int]) -> dict[int, Event]:
        """The events with these numbers, with their bodies. Those that are damaged are left out."""
        found: dict[int, Event] = {}
        for batch in batches(sorted(set(seqs))):
            rows = self.query(f"SELECT {_HEADER}, {_BODY} FROM events WHERE {among(batch)}", ())
            bodies = self.assemble([row[-4:] for row in rows])
            for event in (_event(row[:-4]) for row in rows):
                event.body = bodies[event.seq]
                if checksum(event.body) == event.checksum:
                    found[event.seq] = event
        return found

    def scan(self, where: str = "true", params: Sequence[object] = ()) -> Iterator[list[Event]]:
        """`select`, a few thousand at a time."""
        last = 0
        while (first := self.query("SELECT min(seq) FROM events WHERE seq > ?", [last])[0][0]) is not None:
            last = first + _SCAN_ROWS - 1
            if events := self.select(f"seq BETWEEN {first:d} AND {last:d} AND {where}", params):
                yield events

    def bodies(self, events: Sequence[Event]) -> list[bytes]:
        """The events' bodies, exactly as they were appended. Raises `ArchiveDamaged` rather than return any other."""
        found = self._unchecked(events)
        for event, body in zip(events, found, strict=True):
            if checksum(body) != event.checksum:
                raise ArchiveDamaged(f"{describe(event)} is damaged in the archive.")
        return found

    def salvage(self, events: Sequence[Event]) -> Iterator[tuple[Event, bytes | None]]:
        """Each event with its body, or with None where that is damaged. Holds a few bodies at a time."""
        for batch in batches(events, 64):
            yield from zip(batch, self._salvage(batch), strict=True)

    def _salvage(self, events: Sequence[Event]) -> list[bytes | None]:
        try:
            found = self._unchecked(events)
        except ArchiveDamaged:
            # The database fails a whole query for one bad block, so bisect to find the damaged events.
            half = len(events) // 2
            return [*self._salvage(events[:half]), *self._salvage(events[half:])] if half else [None]
        return [body if checksum(body) == event.checksum else None for event, body in zip(events, found, strict=True)]

    def _unchecked(self, events: Sequence[Event]) -> list[bytes]:
        # Read the bodies before `seq`: the writer thread sets `seq` first, and only then clears the body.
        held = [event.body for event in events]
        wanted = [e.seq for e, body in zip(events, held, strict=True) if not body and e.checksum != EMPTY]
        stored: dict[int, bytes] = {}
        for batch in batches(wanted):
            stored |= self.assemble(self.query(f"SELECT {_BODY} FROM events WHERE {among(batch)}", ()))
        return [body or stored.get(event.seq, b"") for event, body in zip(events, held, strict=True)]

    def assemble(self, rows: Sequence[Row]) -> dict[int, bytes]:
        """From rows of `seq, frame, blobs, body`: the bodies by `seq`, out of their frames, with their blobs back."""
        cold: dict[int, bytes] = {}
        if ids := sorted({frame for _, frame, _, _ in rows if frame}):
            for (frame,) in self.query(f"SELECT body FROM frames WHERE {among(ids, 'id')}", ()):
                cold |= frames.unseal(frame)
        parts: dict[str, bytes] = {}
        for batch in batches(sorted({key for _, _, keys, _ in rows for key in keys.split()}), 128):
            found = self.query(f"SELECT key, body FROM blobs WHERE key IN ({marks(len(batch))})", batch)
            parts |= {key: frames.expand(body) for key, body in found}
        packed = ((seq, keys, cold.get(seq, b"") if frame else body) for seq, frame, keys, body in rows)
        return {seq: blobs.unpack(body, parts) if keys else body for seq, keys, body in packed}


def describe(event: Event) -> str:
    """How messages to people name an event."""
    if event.kind == Kind.MESSAGE:
        return f"Page {page_id(event.key)} (message {event.position})"
    return f"The {event.kind} record {event.seq}"


def batches(items: Sequence[T], size: int = BATCH_ROWS) -> Iterator[Sequence[T]]:
    """Slices small enough for one statement."""
    return (items[start : start + size] for start in range(0, len(items), size))


def among(numbers: Sequence[int], column: str = "seq") -> str:
    """A SQL condition that selects these rows. Do not add one on another column, or DuckDB scans the whole table."""
    return f"{column} IN ({', '.join(f'{number:d}' for number in numbers)})"


def _event(row: Row) -> Event:
    seq, kind, key, tenant, tree, session, parent, position, role, tokens, when, meta, quotes, stored_hash = row
    header = (kind, key, tenant, tree, session, parent, position, role, tokens, when)
    return Event(*header, meta=_meta(seq, meta), quotes=tuple(quotes.split()), checksum=stored_hash, seq=seq)


def _meta(seq: int, text: str) -> dict[str, object]:
    try:
        return _META.decode(text)
    except msgspec.DecodeError:
        try:
            return dict(json.loads(text))  # It may hold a lone surrogate.
        except (ValueError, TypeError):
            raise ArchiveDamaged(f"The record {seq} is damaged in the archive.") from None
