"""The embedded database: one DuckDB file, held by one process."""

import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from memex.errors import ArchiveDamaged, ArchiveError, ArchiveInUse
from memex.store.database import EVENT_COLUMNS, FORMAT_VERSION, MIGRATIONS, Row

FILE_NAME = "archive.duckdb"
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "storage_compatibility_version": "v1.4.0",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}
_WIDTH = len(EVENT_COLUMNS) + 1
_INSERT = f"INSERT INTO events (seq, {', '.join(EVENT_COLUMNS)})"
_FEW_ROWS = 8


class DuckDatabase:
    """See `Database`. A connection that has failed is opened afresh on the next use."""

    shared = False

    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / FILE_NAME
        self._lock = threading.RLock()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._closed = False
        self._seq = 0
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ArchiveError(f"Cannot create the data folder {data_dir}: {error.strerror}.") from error
        try:
            self._migrate()
        except ArchiveError:
            self.close()
            raise

    def _connect(self) -> duckdb.DuckDBPyConnection:
        if self._closed:
            raise ArchiveError("The archive is closed.")
        try:
            connection = duckdb.connect(str(self.path), config=_SETTINGS)
            os.chmod(self.path, 0o600)
        except (duckdb.Error, OSError) as error:
            if "lock" in str(error).lower() and "block" not in str(error).lower():
                message = f"{self.path} is in use by another process. Stop it, or choose another data folder."
                raise ArchiveInUse(message) from error
            raise ArchiveError(f"Cannot open {self.path}: {_first_line(error)}") from error
        self._seq = 0
        return connection

    def _migrate(self) -> None:
        with self.transaction():
            self.query("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
            found = self.query("SELECT value FROM settings WHERE name = 'format_version'")
            version = int(found[0][0]) if found else 0
            if version > FORMAT_VERSION:
                raise ArchiveError(
                    f"{self.path} has format {version}, and this Memex reads up to {FORMAT_VERSION}. Upgrade Memex."
                )
            if version == FORMAT_VERSION:
                return
            for statements in MIGRATIONS[version:]:
                for statement in statements:
                    self.query(statement)
            self.query("INSERT OR REPLACE INTO settings VALUES ('format_version', ?)", [str(FORMAT_VERSION)])
            self.query("INSERT OR IGNORE INTO settings VALUES ('secret', ?)", [secrets.token_hex(32)])

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        with self._lock:
            self._connection = self._connection or self._connect()
            try:
                return self._connection.execute(sql, params).fetchall()
            except duckdb.Error as error:
                # A failed write can leave the instance unusable; closing it also rolls back.
                self._disconnect()
                kind = ArchiveDamaged if "corrupt" in str(error).lower() else ArchiveError
                raise kind(f"The archive failed: {_first_line(error)}") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            self.query("BEGIN")
            try:
                yield
            except BaseException:
                if self._connection:
                    self.query("ROLLBACK")
                raise
            self.query("COMMIT")

    def insert_events(self, rows: Sequence[Row]) -> Sequence[int]:
        with self._lock:
            if not self._seq or not self._connection:
                self._seq = self.query("SELECT coalesce(max(seq), 0) FROM events")[0][0]
            seqs = range(self._seq + 1, self._seq + 1 + len(rows))
            numbered = [(seq, *row) for seq, row in zip(seqs, rows, strict=True)]
            # A VALUES list is the fastest way in for a few rows, and the slowest for many.
            if len(rows) <= _FEW_ROWS:
                values = ", ".join([f"({', '.join('?' * _WIDTH)})"] * len(rows))
                self.query(f"{_INSERT} VALUES {values}", [value for row in numbered for value in row])
            else:
                columns = [list(column) for column in zip(*numbered, strict=True)]
                self.query(f"{_INSERT} SELECT {', '.join(['unnest(?)'] * _WIDTH)}", columns)
            self._seq += len(rows)
            return seqs

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(duckdb.Error):
                connection.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()


def _first_line(error: Exception) -> str:
    # Later lines may quote the statement and its values.
    return str(error).partition("\n")[0][:300]
