"""The shared database: PostgreSQL, written by every replica."""

import logging
import re
import selectors
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from xxhash import xxh3_64_intdigest

from memex.errors import ArchiveDamaged, ArchiveError, ConfigError
from memex.store.log.database import EVENT_COLUMNS, TABLES, Query, Row, marks, migrate

logger = logging.getLogger(__name__)

_TYPES = {
    "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "name": 'TEXT COLLATE "C" NOT NULL',
    "bytes": "BYTEA NOT NULL",
    "indexes": """CREATE INDEX events_tree ON events (tree, seq);
        CREATE INDEX events_key ON events (key);
        CREATE INDEX events_tenant ON events (tenant, kind, time);
        CREATE INDEX events_heads ON events (tenant, session, seq) WHERE kind = 'head';
        CREATE INDEX events_others ON events (kind, seq) WHERE kind IN ('trace', 'feedback', 'purge');
        CREATE INDEX events_resets ON events (tree) WHERE kind = 'reset';
        CREATE INDEX events_frame ON events (frame) WHERE frame <> 0""",
}
_INSERT = f"INSERT INTO events ({', '.join(EVENT_COLUMNS)}) VALUES "
_PROBE_S = 0.5


class Connection(psycopg.Connection[Row]):
    """A connection with a client-side deadline on every wait.

    No server or TCP setting covers every way in which a server can go silent.
    """

    deadline_s: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.deadline_s)
        except psycopg.OperationalError as error:
            if self.pgconn.transaction_status != TransactionStatus.ACTIVE or self.broken:
                raise
            self.close()
            raise psycopg.OperationalError(f"it did not answer in {self.deadline_s} s") from error


class Connections:
    """A connection pool that fails at once while the server is unreachable, and retries it twice a second.

    psycopg's own pool does not suit: it makes each caller wait out its timeout, and backs off for minutes.
    """

    def __init__(self, url: str, timeout_s: float, size: int) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # psycopg's message would quote the URL, including its password.
            raise ConfigError("database_url is not a PostgreSQL URL, such as postgresql://user@host/memex.") from None
        self._options: dict[str, Any] = {"connect_timeout": max(2, round(timeout_s)), "application_name": "memex"}
        self._options |= given
        self._timeout_s, self._slots = timeout_s, threading.Semaphore(size)
        self._idle: list[Connection] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.problem: str | None = None

    def _connect(self, patient: bool) -> Connection:
        connection = Connection.connect(autocommit=True, client_encoding="utf8", **self._options)
        connection.deadline_s = self._timeout_s
        if patient:
            connection.deadline_s = None
        else:
            # Set deadlines on the server too, so that a replica that has frozen or given up loses its locks.
            limit_ms = round(2000 * self._timeout_s)
            connection.execute(
                f"SET statement_timeout = {limit_ms}; SET idle_in_transaction_session_timeout = {limit_ms}"
            )
        return connection

    def _reuse(self) -> Connection | None:
        with suppress(IndexError):
            while _hung_up(connection := self._idle.pop()):
                connection.close()
            return connection
        return None

    @contextmanager
    def take(self, *, patient: bool = False) -> Iterator[Connection]:
        """Borrow a connection in autocommit mode. Each wait on it has a timeout, unless `patient` is set."""
        if problem := "The archive is closed." if self._closed.is_set() else self.problem:
            raise ArchiveError(problem)
        if not self._slots.acquire(timeout=self._timeout_s):
            raise ArchiveError(f"No connection to the database came free in {self._timeout_s:g} s.")
        connection = None
        try:
            if self.problem:
                raise ArchiveError(self.problem)
            connection = (None if patient else self._reuse()) or self._connect(patient)
            yield connection
        except psycopg.Error as error:
            failure = _translated(error)
            if connection is None or connection.closed:
                self._lose(str(failure))
            raise failure from None
        finally:
            if connection is not None:
                sound = connection.pgconn.transaction_status == TransactionStatus.IDLE
                self._idle.append(connection) if sound and not patient else connection.close()
            self._slots.release()

    def _lose(self, problem: str) -> None:
        with self._lock:
            known, self.problem = self.problem, problem
        if not known:
            threading.Thread(target=self._probe, name="memex-database-probe", daemon=True).start()

    def _probe(self) -> None:
        self._close_idle()
        while not self._closed.is_set():
            with suppress(psycopg.Error):
                self._connect(patient=False).close()
                self.problem = None
                logger.info("the database is answering again")
                return
            self._closed.wait(_PROBE_S)

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        self._closed.set()
        self._close_idle()


class PostgresDatabase:
    """Implements `Database` on PostgreSQL."""

    has_replicas = True

    def __init__(self, url: str, timeout_s: float = 10, connections: int = 8) -> None:
        self._connections = Connections(url, timeout_s, connections)
        self._thread = threading.local()
        try:
            migrate(self, "The archive at database_url", _TYPES)
        except ArchiveError as error:
            self.close()
            raise type(error)(f"{error} (Check database_url.)" if self.problem else str(error)) from None

    @property
    def problem(self) -> str | None:
        return self._connections.problem

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        if held := getattr(self._thread, "connection", None):
            return _run(held, sql, params)
        with self._connections.take() as connection:
            return _run(connection, sql, params)

    @contextmanager
    def transaction(self, locks: Iterable[str] = ()) -> Iterator[None]:
        # Every replica takes locks in the same order, so that two cannot deadlock.
        keys = sorted({xxh3_64_intdigest(name.encode()) >> 1 for name in locks})
        with self._connections.take() as connection:
            connection.execute(
                "BEGIN" + "".join(f"; SELECT pg_advisory_xact_lock({key})" for key in keys), prepare=False
            )
            self._thread.connection = connection
            try:
                # After an error the pool closes the connection, which rolls back.
                yield
            finally:
                self._thread.connection = None
            connection.execute("COMMIT", prepare=False)

    @contextmanager
    def snapshot(self) -> Iterator[Query]:
        with self._connections.take(patient=True) as connection:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1")
            yield partial(_run, connection)

    def insert_events(self, rows: Sequence[Row]) -> Sequence[int]:
        values = ", ".join([f"({marks(len(EVENT_COLUMNS))})"] * len(rows))
        saved = self.query(f"{_INSERT}{values} RETURNING seq", [value for row in rows for value in row])
        return sorted(seq for (seq,) in saved)

    def compact(self) -> None:
        with self._connections.take(patient=True) as connection:
            connection.execute(f"VACUUM (FULL, ANALYZE) {', '.join(TABLES)}")

    def size_bytes(self) -> int:
        return int(self.query("SELECT " + " + ".join(f"pg_total_relation_size('{table}')" for table in TABLES))[0][0])

    def close(self) -> None:
        self._connections.close()


def _run(connection: Connection, sql: str, params: Sequence[object]) -> list[Row]:
    numbers = count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    # No stored text has a NUL, and PostgreSQL refuses even to compare one.
    values = [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in params]
    # Only inserts are prepared: a query plan made while the table was small would keep scanning all of it.
    cursor = psycopg.RawCursor(connection).execute(
        numbered, values, prepare=None if sql.startswith("INSERT") else False, binary=True
    )
    return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


def _hung_up(connection: Connection) -> bool:
    """Whether the server has closed an idle connection, which is the only reason for one to be readable."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection.pgconn.socket, selectors.EVENT_READ)
        return bool(selector.select(0))


def _translated(error: psycopg.Error) -> ArchiveError:
    # Keep only the first line: later ones may quote the statement and its values.
    line = " ".join(str(error).partition("\n")[0].split())[:300]
    damaged = isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted)
    return (ArchiveDamaged if damaged else ArchiveError)(f"The database failed: {line}")
