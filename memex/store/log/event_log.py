"""The event log: durable appends with group commit, and reads that check what they return."""

import json
import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from functools import cached_property
from operator import itemgetter

import msgspec
from cachetools import LRUCache

from memex.errors import ArchiveConflict, ArchiveError
from memex.store.log import blobs, frames
from memex.store.log.database import EVENT_COLUMNS, Database, Row, marks
from memex.store.log.events import REPLY_PREFIX_CHARS, Event, Kind
from memex.store.log.reading import BATCH_ROWS, Reader, among, batches

logger = logging.getLogger(__name__)

_LINGER_S = 0.05
_BATCH_BYTES = 8 << 20
_MAX_QUEUED_EVENTS = 2_000_000
_FILTER_SLOTS = 1 << 22
_KNOWN_BLOBS = 4096
_TEXT_COLUMNS = ("kind", "key", "tenant", "tree", "session", "parent", "role", "meta", "quotes", "checksum", "blobs")
_ROW_BYTES = 64
"""The estimated size of a row's numeric columns and its index entries."""
_REPEATED = (Kind.PREAMBLE, Kind.SPELLING, Kind.NOTES)
_STEPS = (Kind.MESSAGE, Kind.JUMP, Kind.PLAN)
"""Kinds whose keys are deterministic, so that two replicas that handle the same request write the same key."""
_STAMPED = (Kind.PIN, Kind.FINGERPRINT)
"""Kinds that every process holds in memory. Changing one renews a stamp, which tells the others to reload."""
_ANSWERS = (Kind.REPLY, Kind.ROUNDS, Kind.CHAIN)


class EventLog:
    """The archive's events. One thread writes, in the order of the calls to `append`, and any thread reads."""

    def __init__(self, database: Database, timeout_s: float) -> None:
        self.database = database
        self.reader = Reader(database.query)
        self.timeout_s = timeout_s
        self.problem: str | None = None
        """Why the last write failed; None once one has succeeded."""
        self.written_bytes = Counter[str]()
        """What this process has added to each tenant's `used_bytes`."""
        self._changed = threading.Condition()
        self._queue: list[Event] = []
        self._waiting: list[tuple[Future[None], list[Event]]] = []
        self._busy_since: float | None = None
        self._closing = False
        self._asleep = False
        """Whether the writer waits with no timeout, so that `append_soon` has to wake it."""
        self._rewriting = threading.RLock()
        self._stored_blobs = LRUCache[str, bool](_KNOWN_BLOBS)
        """Keys of blobs that the database has. Use it only under `_rewriting`, since a rewrite may delete them."""
        self._trees = bytearray(_FILTER_SLOTS)
        """A hash filter of the trees that have events. If a tree's slot is clear, it is new and needs no query."""
        self._replies = bytearray(_FILTER_SLOTS)
        """The same kind of filter for the prefixes of reply keys."""
        self._trees_read = self._replies_read = False
        self._writer = threading.Thread(target=self._write_forever, name="memex-archive", daemon=True)
        self._writer.start()

    @cached_property
    def secret(self) -> bytes:
        """A random value that lasts as long as the archive."""
        return bytes.fromhex(self.database.query("SELECT value FROM settings WHERE name = 'secret'")[0][0])

    @property
    def stalled(self) -> bool:
        """Whether the current write has been running for longer than the timeout."""
        since = self._busy_since
        return since is not None and time.monotonic() - since > self.timeout_s

    @property
    def state(self) -> str:
        """`ok`, `stalled` or `failing`, as the status route shows it."""
        return "stalled" if self.stalled else "failing" if self.problem or self.database.problem else "ok"

    def append(self, events: Iterable[Event]) -> Future[None]:
        """Queue events for an immediate commit. Saved ones are skipped, so a failed append can be repeated.

        The future fails with `ArchiveConflict` if they were added through an outdated copy of a shared tree.
        """
        events = self._noted(events)
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._changed:
            if self._closing or self.stalled or len(self._queue) > _MAX_QUEUED_EVENTS:
                done.set_exception(ArchiveError("The archive is not taking writes."))
            else:
                self._queue.extend(events)
                self._waiting.append((done, events))
                self._changed.notify()
        return done

    def append_soon(self, events: Iterable[Event]) -> None:
        """Save the events with the next commit, or in a moment if none comes."""
        with self._changed:
            if len(self._queue) <= _MAX_QUEUED_EVENTS:
                if self._asleep:
                    self._changed.notify()
                self._queue.extend(self._noted(events))

    def _noted(self, events: Iterable[Event]) -> list[Event]:
        events = list(events)
        for event in events:
            self._trees[hash(event.tree) % _FILTER_SLOTS] = 1
            if event.kind == Kind.REPLY:
                self._replies[hash(event.key[:REPLY_PREFIX_CHARS]) % _FILTER_SLOTS] = 1
        return events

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
                self._await_work()
                self._busy_since = time.monotonic()
                events, waiting, closing = self._queue, self._waiting, self._closing
                self._queue, self._waiting = [], []
            failure = self._try_write([event for event in dict.fromkeys(events) if not event.seq])
            self._busy_since = None
            for done, own in waiting:
                if failure:
                    done.set_exception(failure)
                elif all(event.seq for event in own):
                    done.set_result(None)
                else:
                    done.set_exception(ArchiveConflict("Another replica has changed this conversation. Try again."))
            if closing:
                return

    def _await_work(self) -> None:
        """Return once somebody waits for a commit, or once events that nobody waits for have had a moment to gather."""
        while not self._changed.wait_for(lambda: self._waiting or self._closing, _LINGER_S) and not self._queue:
            self._asleep = True
            self._changed.wait_for(lambda: self._queue or self._waiting or self._closing)
            self._asleep = False

    def _try_write(self, events: list[Event]) -> ArchiveError | None:
        try:
            # Parents come before their children, so the archive is consistent after every batch.
            for batch in _portions(events):
                self._busy_since = time.monotonic()
                self._write(batch)
                self.problem = None
        except Exception as error:  # The writer thread must survive any fault. The waiting requests get the error.
            self.problem = str(error)
            logger.error("archive write failed", extra={"cause": self.problem})
            return error if isinstance(error, ArchiveError) else ArchiveError(f"The archive failed: {error!r}")
        return None

    def _write(self, events: Sequence[Event]) -> None:
        packed = {e: blobs.pack(e.tenant, e.body, whole=e.kind in _REPEATED) for e in events}
        with self._known_blobs() as known:
            locks = [_bodies_lock(e.tenant) for e in events if not all(map(known.get, packed[e][1]))]
            if self.database.has_replicas:
                locks += [_bodies_lock(e.tenant) for e in events if e.kind in _STAMPED]
                # Each tree's events must become visible in the order of their numbers.
                locks += [e.tree for e in events if e.tree and e.kind != Kind.TRACE]
            with self.database.transaction(locks) if locks else nullcontext():
                events = self._current(events)
                new = {key: (e.tenant, data) for e in events for key, data in packed[e][1].items() if key not in known}
                self._write_blobs(new)
                rows = [_row(e, *packed[e]) for e in events]
                seqs = self.database.insert_events(rows) if rows else ()
                self._renew_stamps(events)
            known.update(dict.fromkeys(new, True))
        for event, row, seq in zip(events, rows, seqs, strict=True):
            self.written_bytes[event.tenant] += _ROW_BYTES + sum(map(len, _sized(row)))
            event.seq = seq
            event.body = b""

    @contextmanager
    def _known_blobs(self) -> Iterator[MutableMapping[str, bool]]:
        """The keys of blobs that are stored, and that nobody can delete during the block.

        Writing a blob takes a transaction, which costs many times as much as other writes. Knowing the keys spares
        that for each new chat behind a known system prompt. Nothing is known during a rewrite, or with replicas.
        """
        if self.database.has_replicas or not self._rewriting.acquire(blocking=False):
            yield {}
            return
        try:
            yield self._stored_blobs
        finally:
            self._rewriting.release()

    def _renew_stamps(self, changed: Sequence[Event]) -> None:
        """Tell other replicas of changed pins or fingerprints. Call it in the transaction that makes the change."""
        if self.database.has_replicas:
            for kind, tenant in sorted({(event.kind, event.tenant) for event in changed if event.kind in _STAMPED}):
                sql = "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
                self.database.query(sql, [f"{kind}s of {tenant}", secrets.token_hex(16)])

    def stamp(self, kind: Kind, tenant: str) -> str:
        """In a shared archive, a value that changes whenever any replica changes the tenant's pins or fingerprints."""
        found = self.database.query("SELECT value FROM settings WHERE name = ?", [f"{kind}s of {tenant}"])
        return str(found[0][0]) if found else ""

    def _write_blobs(self, moved: dict[str, tuple[str, bytes]]) -> None:
        query = self.database.query
        for keys in batches(list(moved), 32):
            known = {key for (key,) in query(f"SELECT key FROM blobs WHERE key IN ({marks(len(keys))})", keys)}
            if rows := [(key, moved[key][0], frames.compress(moved[key][1])) for key in keys if key not in known]:
                query(
                    f"INSERT INTO blobs VALUES {', '.join(['(?, ?, ?)'] * len(rows))}", [v for row in rows for v in row]
                )
                for _, tenant, stored in rows:
                    self.written_bytes[tenant] += len(stored)

    def _current(self, events: Sequence[Event]) -> Sequence[Event]:
        """Leave out the events of any copy of a tree that another replica has overtaken: see `tree.replicas`."""
        copied = [(event, event.origin) for event in events if event.origin]
        if not copied:
            return events
        trees, keys = list({e.tree for e, _ in copied}), [e.key for e, _ in copied if e.kind in _STEPS]
        sql = f"SELECT tree, seq FROM events WHERE kind = '{Kind.RESET}' AND tree IN ({marks(len(trees))})"
        sql += f" UNION ALL SELECT key, seq FROM events WHERE key IN ({marks(len(keys))})" if keys else ""
        found: dict[str, int] = dict(self.database.query(sql, [*trees, *keys]))
        for event, origin in copied:
            origin.reset |= found.get(event.tree, 0) > origin.seen
            origin.stale |= origin.reset or event.key in found
            if event.kind in _STEPS and not origin.stale:
                found[event.key] = 0
        return [e for e in events if not (e.origin and (e.origin.reset if e.kind in _ANSWERS else e.origin.stale))]

    def select(self, where: str, params: Sequence[object] = (), *, limit: int | None = None) -> list[Event]:
        """Events without their bodies, oldest first. `where` is our own SQL; all values go in `params`."""
        self.flush()
        return self.reader.select(where, params, limit=limit)

    def of_kind(self, kind: Kind) -> list[Event]:
        """All events of one kind, of whichever tenant."""
        return self.select("kind = ?", [str(kind)])

    def replies(self, tenant: str, prefix: str, limit: int | None) -> list[Event]:
        """The tenant's reply events whose keys start with `prefix`, oldest first."""
        if not self.database.has_replicas:
            if not self._replies_read:
                for (key,) in self.database.query(f"SELECT key FROM events WHERE kind = '{Kind.REPLY}'"):
                    self._replies[hash(key[:REPLY_PREFIX_CHARS]) % _FILTER_SLOTS] = 1
                self._replies_read = True
            if not self._replies[hash(prefix) % _FILTER_SLOTS]:
                return []
        where = f"kind = '{Kind.REPLY}' AND key >= ? AND key < ? AND tenant = ?"
        return self.select(where, [prefix, prefix + "g", tenant], limit=limit)

    def lacks(self, tree: str) -> bool:
        """Whether it is known, without a read, that no event of this tree has been appended."""
        return self._trees_read and not self._trees[hash(tree) % _FILTER_SLOTS]

    def of_tree(self, tenant: str, tree: str, where: str = "true") -> list[Event]:
        """`select` within one tree."""
        if not (self._trees_read or self.database.has_replicas):
            for (known,) in self.database.query("SELECT DISTINCT tree FROM events"):
                self._trees[hash(known) % _FILTER_SLOTS] = 1
            self._trees_read = True
        if self.lacks(tree):
            return []
        with self._changed:
            idle = self._busy_since is None and all(event.tree != tree for event in self._queue)
        if not idle:
            self.flush()
        return self.reader.of_tree(tenant, tree, where)

    def bodies(self, events: Sequence[Event]) -> list[bytes]:
        """The events' bodies, exactly as they were appended. Raises `ArchiveDamaged` rather than return any other."""
        return self.reader.bodies(events)

    def stored_bytes(self, tenant: str) -> int:
        """The size of a tenant's bodies and attachments, as stored."""
        self.flush()
        sql = "SELECT coalesce(sum(octet_length(body)), 0) FROM {} WHERE tenant = ?"
        with self.database.snapshot() as query:
            return sum(int(query(sql.format(table), [tenant])[0][0]) for table in ("events", "blobs", "frames"))

    def used_bytes(self, tenant: str) -> int:
        """`stored_bytes` with the rest of the tenant's rows, which in a chat of short messages is most of them."""
        size = " + ".join(f"length({name})" for name in _TEXT_COLUMNS)
        sql = f"SELECT coalesce(sum({size} + {_ROW_BYTES}), 0) FROM events WHERE tenant = ?"
        return self.stored_bytes(tenant) + int(self.survey(sql, [tenant])[0][0])

    def survey(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Run a query that may read the whole archive. It has no deadline, and blocks no write."""
        self.flush()
        with self.database.snapshot() as query:
            return query(sql, params)

    @contextmanager
    def rewriting(self, tenants: Iterable[str], tree: str | None = None) -> Iterator[None]:
        """A transaction in which these tenants' rows may be changed or deleted. Inside it, read only through `reader`.

        With a `tree`, no process adds to that tree meanwhile, and every other process drops its copy afterwards.
        """
        tenants = list(tenants)
        with self._rewriting, self.database.transaction([*map(_bodies_lock, tenants), *filter(None, [tree])]):
            self._stored_blobs.clear()
            yield
            if tree and self.database.has_replicas:
                self.database.query(f"DELETE FROM events WHERE kind = '{Kind.RESET}' AND tree = ?", [tree])
                reset = Event(Kind.RESET, secrets.token_hex(16), tenants[0], tree, time=time.time())
                self.database.insert_events([_row(reset, b"", ())])

    def delete(self, events: Sequence[Event]) -> None:
        """Delete saved events atomically. Use it only for kinds that are not part of a tree in memory."""
        with self.rewriting({event.tenant for event in events}):
            self.remove(events)

    def remove(self, events: Sequence[Event]) -> None:
        """Inside `rewriting`: delete events, their part of any frame, and the blobs that nothing else names."""
        query = self.database.query
        named: set[tuple[str, str]] = set()
        cold: dict[int, set[int]] = {}
        for batch in batches([event.seq for event in events]):
            for seq, tenant, keys, frame in query(f"SELECT seq, tenant, blobs, frame FROM events WHERE {among(batch)}"):
                named.update((tenant, key) for key in keys.split())
                if frame:
                    cold.setdefault(frame, set()).add(seq)
            query(f"DELETE FROM events WHERE {among(batch)}")
        for tenant in {tenant for tenant, _ in named}:
            for (keys,) in query("SELECT DISTINCT blobs FROM events WHERE tenant = ? AND blobs <> ''", [tenant]):
                named.difference_update((tenant, key) for key in keys.split())
        for unused in batches([key for _, key in named]):
            query(f"DELETE FROM blobs WHERE key IN ({marks(len(unused))})", unused)
        for frame, seqs in cold.items():
            self._thin(frame, seqs)
        self._renew_stamps(events)

    def _thin(self, frame: int, seqs: set[int]) -> None:
        query = self.database.query
        found = query("SELECT body FROM frames WHERE id = ?", [frame])
        bodies = frames.unseal(found[0][0]) if found else {}
        # A damaged frame is never rewritten. It stays for as long as an event needs it.
        if not bodies and query("SELECT 1 FROM events WHERE frame = ? AND frame <> 0 LIMIT 1", [frame]):
            return
        if kept := {seq: body for seq, body in bodies.items() if seq not in seqs}:
            query("UPDATE frames SET body = ? WHERE id = ?", [frames.seal(kept), frame])
        else:
            query("DELETE FROM frames WHERE id = ?", [frame])

    def compact(self) -> None:
        """Rewrite the database's files, so that what was deleted is in none of them and its space is free."""
        self.flush()
        with self._rewriting:
            self.database.compact()


def _bodies_lock(tenant: str) -> str:
    """The name of the lock on a tenant's blobs and frames, which all of its trees share."""
    return f"bodies of {tenant}"


def _portions(events: Sequence[Event]) -> Iterator[Sequence[Event]]:
    start = size = 0
    for end, event in enumerate(events, 1):
        size += len(event.body)
        if size >= _BATCH_BYTES or end - start == BATCH_ROWS or end == len(events):
            yield events[start:end]
            start, size = end, 0


_sized = itemgetter(*(at for at, name in enumerate(EVENT_COLUMNS) if name in (*_TEXT_COLUMNS, "body")))


def _row(e: Event, body: bytes, keys: Iterable[str]) -> Row:
    try:
        meta = msgspec.json.encode(e.meta).decode()
    except UnicodeEncodeError:  # A lone surrogate in a name.
        meta = json.dumps(e.meta, separators=(",", ":"))
    header = (str(e.kind), e.key, e.tenant, e.tree, e.session, e.parent, e.position, e.role, e.tokens, float(e.time))
    return (*header, meta, " ".join(e.quotes), e.checksum, " ".join(keys), body)
