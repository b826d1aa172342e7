"""The event log: durable appends with group commit, and reads that check what they return."""

import json
import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from functools import cached_property
from typing import TypeVar

from memex.errors import ArchiveDamaged, ArchiveError
from memex.policies.pages import page_id
from memex.store import blobs
from memex.store.database import EVENT_COLUMNS, Database, Row
from memex.store.events import Event, Kind, checksum

logger = logging.getLogger(__name__)
T = TypeVar("T")

_LINGER_S = 0.05
_BATCH_ROWS = 500
_MAX_QUEUED_EVENTS = 2_000_000
_REPEATED = (Kind.PREAMBLE, Kind.SPELLING)
_HEADER = "seq, " + ", ".join(EVENT_COLUMNS[:-2])


class EventLog:
    """One thread writes, in the order of the calls to `append`. Any thread reads."""

    def __init__(self, database: Database, timeout_s: float) -> None:
        self.database = database
        self.timeout_s = timeout_s
        self.problem: str | None = None
        """Why the last write failed; None once one has succeeded."""
        self._changed = threading.Condition()
        self._queue: list[Event] = []
        self._waiting: list[Future[None]] = []
        self._busy_since: float | None = None
        self._closing = False
        self._writer = threading.Thread(target=self._write_forever, name="memex-archive", daemon=True)
        self._writer.start()

    @cached_property
    def secret(self) -> bytes:
        """A random value that lasts as long as the archive."""
        return bytes.fromhex(self.database.query("SELECT value FROM settings WHERE name = 'secret'")[0][0])

    @property
    def stalled(self) -> bool:
        """Whether one write has already taken longer than anybody should wait."""
        since = self._busy_since
        return since is not None and time.monotonic() - since > self.timeout_s

    def append(self, events: Iterable[Event]) -> Future[None]:
        """Save the events now. Any that are saved already are skipped, so a failed append can be repeated."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._changed:
            if self._closing or self.stalled or len(self._queue) > _MAX_QUEUED_EVENTS:
                done.set_exception(ArchiveError("The archive is not taking writes."))
            else:
                self._queue.extend(events)
                self._waiting.append(done)
                self._changed.notify()
        return done

    def append_soon(self, events: Iterable[Event]) -> None:
        """Save the events with the next commit, or in a moment if none comes."""
        with self._changed:
            if len(self._queue) <= _MAX_QUEUED_EVENTS:
                if not self._queue:
                    self._changed.notify()
                self._queue.extend(events)

    def flush(self) -> None:
        """Wait until all that was appended has been tried, so that a read sees it."""
        if self._queue or self._busy_since is not None:
            try:
                self.append(()).exception(self.timeout_s)
            except TimeoutError:
                raise ArchiveError(f"The archive did not answer in {self.timeout_s:g} s.") from None

    def close(self) -> None:
        """Write what is queued and let go of the database."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._writer.join()
        self.database.close()

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._waiting or self._closing)
                self._changed.wait_for(lambda: self._waiting or self._closing, _LINGER_S)
                self._busy_since = time.monotonic()
                events, waiting, closing = self._queue, self._waiting, self._closing
                self._queue, self._waiting = [], []
            failure = self._try_write([event for event in dict.fromkeys(events) if not event.seq])
            self._busy_since = None
            for done in waiting:
                done.set_exception(failure) if failure else done.set_result(None)
            if closing:
                return

    def _try_write(self, events: list[Event]) -> ArchiveError | None:
        try:
            # Parents come before children, so each batch leaves a sound archive behind it.
            for batch in batches(events):
                self._busy_since = time.monotonic()
                self._write(batch)
                self.problem = None
        except Exception as error:  # The writer must outlive any fault; the waiting requests are told.
            self.problem = str(error)
            logger.error("archive write failed", extra={"cause": self.problem})
            return error if isinstance(error, ArchiveError) else ArchiveError(f"The archive failed: {error!r}")
        return None

    def _write(self, events: Sequence[Event]) -> None:
        rows: list[Row] = []
        moved: dict[str, Row] = {}
        for e in events:
            body, parts = blobs.pack(e.tenant, e.body, whole=e.kind in _REPEATED)
            moved |= {key: (key, e.tenant, data) for key, data in parts.items()}
            header = (str(e.kind), e.key, e.tenant, e.tree, e.session, e.parent, e.position, e.role, e.tokens, e.time)
            meta = json.dumps(e.meta, separators=(",", ":"))
            rows.append((*header, meta, " ".join(e.quotes), e.checksum, " ".join(parts), body))
        with self.database.transaction() if moved else nullcontext():
            for key, row in moved.items():
                if not self.database.query("SELECT 1 FROM blobs WHERE key = ?", [key]):
                    self.database.query("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)
            seqs = self.database.insert_events(rows)
        for event, seq in zip(events, seqs, strict=True):
            event.seq = seq
            event.body = b""

    def select(self, where: str, params: Sequence[object] = (), *, limit: int | None = None) -> list[Event]:
        """Events without their bodies, oldest first. `where` is our own SQL; all values go in `params`."""
        self.flush()
        sql = f"SELECT {_HEADER} FROM events WHERE {where} ORDER BY seq" + (f" LIMIT {limit:d}" if limit else "")
        return [_event(row) for row in self.database.query(sql, params)]

    def bodies(self, events: Sequence[Event]) -> list[bytes]:
        """The events' bodies, exactly as they were appended. Raises `ArchiveDamaged` rather than return any other."""
        held = [event.body for event in events]  # Before `seq` is looked at: the writer sets that first.
        stored: dict[int, bytes] = {}
        for batch in batches([event.seq for event, body in zip(events, held, strict=True) if not body]):
            for seq, keys, body in self.database.query(f"SELECT seq, blobs, body FROM events WHERE {among(batch)}"):
                stored[seq] = blobs.unpack(bytes(body), keys.split(), self._blobs) if keys else bytes(body)
        found = [body or stored.get(event.seq, b"") for event, body in zip(events, held, strict=True)]
        for event, body in zip(events, found, strict=True):
            if checksum(body) != event.checksum:
                raise ArchiveDamaged(f"{describe(event)} is damaged in the archive.")
        return found

    def _blobs(self, keys: list[str]) -> dict[str, bytes]:
        sql = "SELECT key, body FROM blobs WHERE key = ?"
        return {key: bytes(body) for wanted in keys for key, body in self.database.query(sql, [wanted])}

    def stored_bytes(self, tenant: str) -> int:
        """The size of a tenant's bodies and attachments."""
        self.flush()
        sql = "SELECT coalesce(sum(octet_length(body)), 0) FROM {} WHERE tenant = ?"
        return sum(int(self.database.query(sql.format(table), [tenant])[0][0]) for table in ("events", "blobs"))

    def delete(self, events: Sequence[Event]) -> None:
        """Remove saved events, and the blobs that nothing else names, all or nothing."""
        query = self.database.query
        named: set[tuple[str, str]] = set()
        with self.database.transaction():
            for batch in batches([event.seq for event in events]):
                for tenant, keys in query(f"SELECT tenant, blobs FROM events WHERE blobs <> '' AND {among(batch)}"):
                    named.update((tenant, key) for key in keys.split())
                query(f"DELETE FROM events WHERE {among(batch)}")
            for tenant in {tenant for tenant, _ in named}:
                for (keys,) in query("SELECT DISTINCT blobs FROM events WHERE tenant = ? AND blobs <> ''", [tenant]):
                    named.difference_update((tenant, key) for key in keys.split())
            for _, key in named:
                query("DELETE FROM blobs WHERE key = ?", [key])


def describe(event: Event) -> str:
    """How messages to people name an event."""
    if event.kind == Kind.MESSAGE:
        return f"Page {page_id(event.key)} (message {event.position})"
    return f"The {event.kind} record {event.seq}"


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Slices small enough for one statement."""
    return (items[start : start + _BATCH_ROWS] for start in range(0, len(items), _BATCH_ROWS))


def among(seqs: Sequence[int]) -> str:
    """A condition for these rows. The range lets the database skip the rest of the table."""
    return f"seq BETWEEN {min(seqs):d} AND {max(seqs):d} AND seq IN ({', '.join(f'{seq:d}' for seq in seqs)})"


def _event(row: Row) -> Event:
    seq, kind, key, tenant, tree, session, parent, position, role, tokens, when, meta, quotes, digest = row
    header = (kind, key, tenant, tree, session, parent, position, role, tokens, when)
    return Event(*header, meta=json.loads(meta), quotes=tuple(quotes.split()), checksum=digest, seq=seq)
