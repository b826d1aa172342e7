"""The embedded back end: one DuckDB file, held by one process, and a journal of rows not yet inserted into it."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import duckdb
import filelock

from memex.errors import ArchiveDamaged, ArchiveError, ArchiveInUse
from memex.store.log.database import EVENT_COLUMNS, SETTINGS_TABLE, TABLES, Query, Row, migrate, statements
from memex.store.log.journal import Journal, sync_folder

FILE_NAME = "archive.duckdb"
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}
# Without a limit, DuckDB's cache grows to the size of the file. Its indexes count against the limit and cannot be paged
# out, so the limit grows with the number of rows.
_CACHE_BYTES, _INDEX_ROW_BYTES, _MOST_ROOM = 256 << 20, 40, 16
_KEPT_BYTES, _TRIM_ROWS, _TRIM_BYTES = 32 << 20, 1000, 4 << 20
# Small blocks keep a small archive small. Each checkpoint rewrites a table's last row group, so those are small too.
_ATTACH = "ATTACH '{}' AS {} (TYPE duckdb, BLOCK_SIZE 32768, ROW_GROUP_SIZE 2048, STORAGE_VERSION 'v1.4.0')"
_TYPES = {
    "serial": "BIGINT NOT NULL",
    "name": "TEXT NOT NULL",
    # DuckDB's own compression saves a third, and makes checkpoints three times as long. The cold tier does better.
    "bytes": "BLOB NOT NULL USING COMPRESSION uncompressed",
    # DuckDB uses an index only when the indexed column is the query's only condition.
    "indexes": "CREATE INDEX events_seq ON events (seq); CREATE INDEX events_tree ON events (tree)",
}
_INSERT = f"INSERT INTO events (seq, {', '.join(EVENT_COLUMNS)}) SELECT unnest(?){', unnest(?)' * len(EVENT_COLUMNS)}"
_JOURNAL_ROWS, _JOURNAL_BYTES = 400, 1 << 20
_READS = ("SELECT", "WITH")
_PATIENCE_S = 30
_SIGNS_OF_DAMAGE = ("corrupt", "not a valid duckdb", "could not read enough bytes", "failure while replaying")


class DuckDatabase:
    """Implements `Database` on DuckDB. After a failure, the connection is reopened on the next use."""

    has_replicas = False
    problem = None

    def __init__(self, data_dir: Path) -> None:
        if "?" in str(data_dir.resolve()):
            raise ArchiveError(f"DuckDB cannot keep its log under a path with '?' in it: {data_dir.resolve()}")
        self.path = data_dir / FILE_NAME
        self._log, self._fresh = data_dir / f"{FILE_NAME}.wal", data_dir / "compacting.duckdb"
        self._lock = threading.Condition(threading.RLock())
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._closed = self._in_transaction = False
        self._seq = self._snapshots = self._sized_for = self._trimmed_at = self._untrimmed_bytes = 0
        self._room = 1
        """A multiplier for the memory limit, doubled each time DuckDB runs out of memory."""
        self._journal: Journal | None = None
        # We hold a lock of our own, because DuckDB's is released whenever the file is reopened or replaced.
        self._file_lock = filelock.FileLock(data_dir / "archive.lock", timeout=0, mode=0o600, thread_local=False)
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(data_dir.iterdir()):
                with suppress(OSError):  # A mounted volume may belong to another user.
                    data_dir.chmod(0o700)
            self._file_lock.acquire()
            self._remove_fresh()
        except filelock.Timeout:
            raise self._in_use() from None
        except OSError as error:
            raise ArchiveError(f"Cannot create the data folder {data_dir}: {error.strerror}.") from error
        journal = data_dir / "archive.journal"
        try:
            if not self.path.exists() and any(p.exists() and p.stat().st_size for p in (journal, self._log)):
                raise ArchiveDamaged(f"{self.path} is missing. Restore a backup, or empty the folder to start anew.")
            if not self.path.exists():
                self._create()
            migrate(self, str(self.path), _TYPES)
            # Open the journal only after the format check: we must not read one that a newer release wrote.
            self._journal = Journal(journal)
        except ArchiveError:
            self.close()
            raise

    def _create(self) -> None:
        """Create the database file under a temporary name, and then rename it.

        Otherwise a kill or a full disk could leave a file with half a header, which would never open.
        """
        try:
            with closing(duckdb.connect(config=_SETTINGS)) as connection:
                _run(connection, _attach(self._fresh, "fresh"), ())
            self._fresh.chmod(0o600)
            self._fresh.replace(self.path)
            sync_folder(self.path.parent)
        except OSError as error:
            raise ArchiveError(f"Cannot create {self.path}: {error.strerror}.") from error

    @property
    def journal(self) -> Journal:
        assert self._journal is not None
        return self._journal

    def _in_use(self) -> ArchiveInUse:
        return ArchiveInUse(f"{self.path} is in use by another process. Stop it, or choose another data folder.")

    def _connect(self) -> duckdb.DuckDBPyConnection:
        if self._closed:
            raise ArchiveError("The archive is closed.")
        connection = duckdb.connect(
            config={**_SETTINGS, "temp_directory": f"{self.path}.tmp", "memory_limit": self._limit()}
        )
        try:
            connection.execute(_attach(self.path, "archive")).execute("USE archive")
        except duckdb.Error as error:
            connection.close()
            if "could not set lock" in str(error).lower():
                raise self._in_use() from error
            failure = _translated(error, f"Cannot open {self.path}")
            advice = " It was left as it is. Restore a backup." if isinstance(failure, ArchiveDamaged) else ""
            raise type(failure)(f"{str(failure).rstrip('.!')}.{advice}") from error
        self._seq = 0
        self._keep_private()
        return connection

    def _limit(self) -> str:
        return f"{self._room * _CACHE_BYTES + _INDEX_ROW_BYTES * self._sized_for}B"

    def _keep_private(self) -> None:
        # DuckDB recreates its write-ahead log after each checkpoint, with whatever umask the process has.
        for path in (self.path, self._log):
            with suppress(OSError):
                os.chmod(path, 0o600)

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        with self._lock:
            try:
                self._drain()
            except ArchiveError:
                if not sql.startswith(_READS):
                    raise
                with self.snapshot() as query:
                    return query(sql, params)
            self._untrimmed_bytes += sum(len(value) for value in params if isinstance(value, bytes))
            return self._execute(sql, params)

    def _execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        self._connection = self._connection or self._connect()
        try:
            return _run(self._connection, sql, params)
        except ArchiveError as error:
            if "Out of Memory" in str(error.__cause__):
                self._room = min(2 * self._room, _MOST_ROOM)
            # A failed write can leave the instance unusable; closing it also rolls back.
            if not (isinstance(error, ArchiveDamaged) and sql.startswith(_READS)):
                self._disconnect()
            raise

    def _last_seq(self) -> int:
        """The highest `seq` in the table, leaving out the journal."""
        if not self._seq or not self._connection:
            self._seq = self._execute("SELECT coalesce(max(seq), 0) FROM events")[0][0]
        if self._seq > 1.1 * self._sized_for + _JOURNAL_ROWS:
            self._sized_for = self._seq
            self._execute(f"SET memory_limit = '{self._limit()}'")
        return self._seq

    def _insert(self, rows: Sequence[Row]) -> None:
        self._execute(_INSERT, _columns(rows))
        self._seq = rows[-1][0]
        self._keep_private()
        self._trim()

    def _trim(self) -> None:
        """Make DuckDB release cached blocks now and then, by lowering its memory limit for a moment.

        The normal limit is sized for the worst query. Between queries, the operating system's file cache is enough.
        """
        busy = self._in_transaction or self._snapshots or self._fresh.exists()
        due = abs(self._seq - self._trimmed_at) >= _TRIM_ROWS or self._untrimmed_bytes >= _TRIM_BYTES
        if self._connection and not busy and due:
            self._trimmed_at, self._untrimmed_bytes = self._seq, 0
            with suppress(duckdb.Error):
                self._connection.execute(f"SET memory_limit = '{_KEPT_BYTES + _INDEX_ROW_BYTES * self._seq}B'")
            self._execute(f"SET memory_limit = '{self._limit()}'")

    def _undrained(self) -> list[Row]:
        """The journal's rows that are not in the table yet. After a crash or a failure, some may be there already."""
        last = self._last_seq()
        return [row for row in self._journal.rows if row[0] > last] if self._journal else []

    def _drain(self) -> None:
        if self._journal and self._journal.rows:
            if rows := self._undrained():
                self._insert(rows)
            self._journal.clear()

    @contextmanager
    def transaction(self, locks: Iterable[str] = ()) -> Iterator[None]:
        with self._lock:
            self.query("BEGIN")
            self._in_transaction = True
            try:
                yield
            except BaseException:
                if self._connection:
                    self.query("ROLLBACK")
                raise
            finally:
                self._in_transaction = False
            self.query("COMMIT")
            self._keep_private()
            with suppress(ArchiveError):  # The commit has succeeded, so a failure to trim must not be reported.
                self._trim()

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        with self._lock:
            self._connection = self._connection or self._connect()
            return self._connection.cursor().execute("USE archive")

    @contextmanager
    def snapshot(self) -> Iterator[Query]:
        def begin() -> None:
            _run(cursor, "BEGIN; SELECT 1 FROM settings", ())
            if rows:
                # These journal rows could not be moved to the table, as happens on a full disk. Inserting them here
                # makes them visible, and needs no disk space because this transaction never commits.
                _run(cursor, _INSERT, _columns(rows))

        def query(sql: str, params: Sequence[object]) -> list[Row]:
            try:
                return _run(cursor, sql, params)
            except ArchiveDamaged:
                # The error has aborted the transaction. Start another, so the reader can look for more damage.
                _run(cursor, "ROLLBACK", ())
                begin()
                raise

        with self._lock:
            with suppress(ArchiveError):
                self._drain()
            rows, cursor = self._undrained(), self._cursor()
            begin()
            self._snapshots += 1
        try:
            yield query
        finally:
            with self._lock, suppress(duckdb.Error):
                self._snapshots -= 1
                self._lock.notify_all()
                cursor.close()

    def insert_events(self, rows: Sequence[Row]) -> Sequence[int]:
        with self._lock:
            journal, direct = self.journal, self._in_transaction or len(rows) >= _JOURNAL_ROWS
            if self._closed:
                raise ArchiveError("The archive is closed.")
            if direct or len(journal.rows) >= _JOURNAL_ROWS or journal.size_bytes >= _JOURNAL_BYTES:
                self._drain()
            first = 1 + (journal.rows[-1][0] if journal.rows else self._last_seq())
            numbered = [(seq, *row) for seq, row in enumerate(rows, first)]
            self._insert(numbered) if direct else journal.append(numbered)
            return range(first, first + len(rows))

    def compact(self) -> None:
        """Reclaim space by copying all rows to a new file.

        Writes continue during the copy. They pause only at the end, while the rows added meanwhile are copied.
        """
        with self._lock:
            self._last_seq()
        try:
            with closing(self._cursor()) as cursor:
                run = partial(_run, cursor, params=())
                run(_attach(self._fresh, "fresh"))
                os.chmod(self._fresh, 0o600)
                run("USE fresh")
                for statement in (SETTINGS_TABLE, *statements(_TYPES)):
                    run(statement)
                for table in TABLES:
                    run(f"INSERT INTO {table} SELECT * FROM archive.{table}")
                run("CHECKPOINT fresh")
                with self._lock:
                    if not self._lock.wait_for(lambda: not self._snapshots, _PATIENCE_S):
                        raise ArchiveError("A backup, export or check is reading the archive. Compact it after that.")
                    self._drain()
                    _add_the_rest(cursor)
                    run("USE memory; CHECKPOINT fresh; DETACH fresh")
                    self._swap()
        except OSError as error:
            raise ArchiveError(f"Cannot compact {self.path}: {error.strerror}.") from error
        finally:
            if self._fresh.exists():
                with suppress(ArchiveError):
                    self.query("DETACH DATABASE IF EXISTS fresh")
                self._remove_fresh()

    def _swap(self) -> None:
        # The old file's log must never be replayed onto the new file.
        self.query("CHECKPOINT archive")
        self._disconnect()
        self._log.unlink(missing_ok=True)
        self._fresh.replace(self.path)
        sync_folder(self.path.parent)

    def _remove_fresh(self) -> None:
        for path in self._fresh.parent.glob(f"{self._fresh.name}*"):
            path.unlink()

    def size_bytes(self) -> int:
        with self._lock, suppress(ArchiveError):
            self._drain()
        return sum(path.stat().st_size for path in (self.path, self._log) if path.exists())

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(duckdb.Error):
                connection.close()

    def close(self) -> None:
        with self._lock:
            with suppress(ArchiveError):  # If this fails, the rows stay in the journal for the next start.
                self._drain()
            self._closed = True
            self._disconnect()
            if self._journal:
                self._journal.close()
            self._file_lock.release()


def _add_the_rest(cursor: duckdb.DuckDBPyConnection) -> None:
    for key in _run(cursor, "SELECT key FROM archive.blobs EXCEPT SELECT key FROM blobs", ()):
        _run(cursor, "INSERT INTO blobs SELECT * FROM archive.blobs WHERE key = ?", key)
    last = _run(cursor, "SELECT coalesce(max(seq), 0) FROM events", ())[0]
    _run(cursor, "INSERT INTO events SELECT * FROM archive.events WHERE seq > ?", last)


def _columns(rows: Sequence[Row]) -> list[list[object]]:
    return [list(column) for column in zip(*rows, strict=True)]


def _attach(path: Path, name: str) -> str:
    return _ATTACH.format(str(path.absolute()).replace("'", "''"), name)


def _run(connection: duckdb.DuckDBPyConnection, sql: str, params: Sequence[object]) -> list[Row]:
    try:
        return connection.execute(sql, params).fetchall()
    except duckdb.Error as error:
        raise _translated(error, "The archive failed") from error


def _translated(error: duckdb.Error, opening: str) -> ArchiveError:
    # Keep only the first line: later ones may quote the statement and its values.
    line = str(error).partition("\n")[0][:300]
    kind = ArchiveDamaged if any(sign in line.lower() for sign in _SIGNS_OF_DAMAGE) else ArchiveError
    return kind(f"{opening}: {line}")
