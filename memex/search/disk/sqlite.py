"""The file of the embedded tables: one connection that writes, and one that reads beside it."""

import json
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from memex.search.disk.base import BrokenIndex
from memex.search.disk.tables import INDEXES, LISTED, TABLES

FILE_NAME = "ledger.sqlite"
_SCHEMA = (
    *("PRAGMA auto_vacuum = INCREMENTAL", "PRAGMA journal_mode = WAL", "BEGIN"),
    *(f"CREATE TABLE {name} ({columns}) WITHOUT ROWID" for name, columns in TABLES.items()),
    *(f"CREATE INDEX {index}" for index in INDEXES),
    # Chunks that are in no segment yet; those that are forgotten but still in one; and the segments.
    "CREATE TABLE fresh (row INTEGER PRIMARY KEY AUTOINCREMENT, tenant INT, kind TEXT, key INT, shelf INT, data BLOB)",
    "CREATE INDEX fresh_rows ON fresh (tenant, kind)",
    "CREATE INDEX fresh_keys ON fresh (key)",
    "CREATE TABLE doomed (row INTEGER PRIMARY KEY AUTOINCREMENT, tenant INT, key INT, shelf INT)",
    "CREATE TABLE segments (name TEXT PRIMARY KEY, tenant INT, kind TEXT, rows INT)",
)
_SETTINGS = ("synchronous = NORMAL", "secure_delete = ON", "cache_size = -32000", "journal_size_limit = 16000000")


class Statements:
    """`Sql` on a connection to SQLite."""

    def __init__(self, path: Path) -> None:
        self.connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)

    def __call__(self, sql: str, *values: object) -> list[Any]:
        sql = sql.replace(LISTED, "IN (SELECT value FROM json_each(?))")
        return self.connection.execute(sql, [json.dumps(v) if isinstance(v, list) else v for v in values]).fetchall()

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self.connection.executemany(sql, rows)

    def close(self) -> None:
        self.connection.close()


def is_damage(error: sqlite3.Error) -> bool:
    """Whether the file is at fault, and not a full disk or a lock."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class IndexFile:
    """The SQLite file, opened on first use. It owns all that is in its folder, which may be a link or a mount."""

    def __init__(self, folder: Path, layout: str) -> None:
        self.folder, self.path, self._layout = folder, folder / FILE_NAME, layout
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._open: tuple[Statements, Statements] | None = None
        self._closed = False

    @property
    def used(self) -> bool:
        return self._open is not None or self.folder.exists()

    def _create(self) -> None:
        self.remove()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives its side files the mode of this one. It gets its name only once it is whole.
        draft = self.path.with_suffix(".new")
        draft.touch(0o600)
        with closing(Statements(draft)) as sql:
            for statement in _SCHEMA:
                sql(statement)
            sql("INSERT INTO search_meta VALUES ('layout', ?), ('made', ?)", self._layout, secrets.token_hex(8))
            sql("COMMIT")
        draft.rename(self.path)

    def _connections(self) -> tuple[Statements, Statements]:
        with self._writing:
            if self._closed:
                raise BrokenIndex("the index is closed")
            if self._open is None:
                if not self._fits():
                    self._create()
                self.folder.chmod(0o700)
                pair = Statements(self.path), Statements(self.path)
                for sql in pair:
                    for setting in _SETTINGS:
                        sql(f"PRAGMA {setting}")
                self._open = pair
            return self._open

    def _fits(self) -> bool:
        if not self.path.is_file():
            return False
        with closing(Statements(self.path)) as sql:
            return sql("SELECT value FROM search_meta WHERE name = 'layout'") == [(self._layout,)]

    def read(self, sql: str, *values: object) -> list[Any]:
        while True:
            pair = self._open or self._connections()
            with self._reading:
                if pair is self._open:
                    return pair[1](sql, *values)

    @contextmanager
    def transaction(self) -> Iterator[Statements]:
        with self._writing:
            sql = self._connections()[0]
            sql("BEGIN IMMEDIATE")
            with sql.connection:
                yield sql

    def scrub(self) -> None:
        """Give free pages back, and empty the log, which has copies of deleted rows."""
        with self._writing:
            sql = self._connections()[0]
            sql.connection.executescript("PRAGMA incremental_vacuum")
            sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def sound(self) -> bool:
        """Whether the file is undamaged and has this layout. It reads the whole file."""
        try:
            if not self._fits():
                return False
            with closing(Statements(self.path)) as sql:
                return sql("PRAGMA quick_check(1)") == [("ok",)]
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            return False

    def _disconnect(self) -> None:
        with self._writing, self._reading:
            for sql in self._open or ():
                sql.close()
            self._open = None

    def remove(self, before: Callable[[], None] = lambda: None) -> None:
        """Empty the folder. `before` is called first, once nobody can read the tables any more."""
        with self._writing:
            self._disconnect()
            before()
            if self.folder.is_dir():
                # First, so that whatever a crash leaves of the rest is never taken for an index.
                self.path.unlink(missing_ok=True)
                for path in self.folder.iterdir():
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
            else:
                self.folder.unlink(missing_ok=True)

    def close(self) -> None:
        with self._writing:
            self._closed = True
            self._disconnect()
