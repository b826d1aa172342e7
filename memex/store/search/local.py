"""The embedded `VectorStore`: LanceDB tables, and beside them a SQLite ledger of which page has which chunk."""

import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memex.store.search.durable import Batch, Mark, PageRow, key_of

if TYPE_CHECKING:
    from memex.policies.recall.matches import Floats
    from memex.store.search import lance

_REBUILD_BYTES = 256 << 20
"""A damaged index up to this size is rebuilt unasked."""
_SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS marks (tenant INT, session TEXT, tree TEXT, head TEXT, pages INT, embedded INT,
    PRIMARY KEY (tenant, session)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pages (number INTEGER PRIMARY KEY, tenant INT, id TEXT, version TEXT, session TEXT,
    shelf INT, last INT, embedded INT, UNIQUE (id, tenant));
CREATE TABLE IF NOT EXISTS links (key INT, page INT, PRIMARY KEY (key, page)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS chunks (key INT, shelf INT, words INT, vector INT, PRIMARY KEY (key, shelf)) WITHOUT ROWID;
"""
_LISTED = "(SELECT value FROM json_each(?))"
_PAGE = "id, version, session, shelf, last, embedded"


class LocalStore:
    """Opens nothing until it is used, and imports LanceDB only for rows that are or go there."""

    def __init__(self, folder: Path, layout: str) -> None:
        """What was stored under another `layout`, a digest of the settings that shape the rows, is dropped."""
        self._folder, self._layout = folder, layout
        self._lock, self._opening = threading.RLock(), threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._lance: Any = None
        self._tables: dict[str, tuple[lance.Words, lance.Vectors]] = {}
        self._encoder = ""

    def _open(self) -> sqlite3.Connection:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = sqlite3.connect(self._folder / "ledger.sqlite", check_same_thread=False)
        try:
            db.executescript(_SCHEMA)
            meta = dict(db.execute("SELECT name, value FROM meta"))
        except sqlite3.Error:
            db.close()
            raise
        tables = {path.stem for path in self._folder.glob("*.lance")}
        lost = any(name not in tables for name, value in meta.items() if value == "table")
        if lost or meta.get("layout", "" if tables else self._layout) != self._layout:
            db.close()
            shutil.rmtree(self._folder)
            return self._open()
        with db:
            db.execute("INSERT OR IGNORE INTO meta VALUES ('layout', ?)", [self._layout])
        return db

    @contextmanager
    def _ledger(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._db = self._db or self._open()
            with self._db:
                yield self._db

    def _select(self, sql: str, *values: object) -> list[Any]:
        if self._db is None and not self._folder.exists():
            return []
        with self._ledger() as db:
            return db.execute(sql, values).fetchall()

    def _tenant(self, tenant: str) -> "tuple[lance.Words, lance.Vectors]":
        # LanceDB would print notes on its inner workings between the log's JSON lines.
        os.environ.setdefault("LANCEDB_LOG", "error")
        from memex.store.search import lance

        with self._opening:
            if tenant not in self._tables:
                self._lance = self._lance or lance.connect(str(self._folder))
                prefix = f"{key_of(tenant):016x}"
                words, vectors = ((self._folder / f"{prefix}_{kind}.lance").exists() for kind in ("words", "vectors"))
                self._tables[tenant] = (
                    lance.Words(self._lance, prefix, words),
                    lance.Vectors(self._lance, prefix, vectors),
                )
            return self._tables[tenant]

    def bind(self, encoder: str) -> bool:
        self._encoder = encoder
        stored = self._select("SELECT value FROM meta WHERE name = 'encoder'")
        if changed := bool(stored) and stored[0][0] != encoder:
            self.clear()
        return changed

    def marks(self, tenant: str, sessions: Sequence[str] | None = None) -> Mapping[str, Mark]:
        sql, values = "SELECT session, tree, head, pages, embedded FROM marks WHERE tenant = ?", [key_of(tenant)]
        if sessions is None:
            rows = self._select(sql, *values)
        else:
            rows = self._select(f"{sql} AND session IN {_LISTED}", *values, json.dumps(list(sessions)))
        return {session: Mark(tree, head, pages, bool(embedded)) for session, tree, head, pages, embedded in rows}

    def _pages(self, tenant: str, column: str, values: Sequence[str]) -> list[PageRow]:
        sql = f"SELECT {_PAGE} FROM pages WHERE tenant = ? AND {column} IN {_LISTED}"
        return [PageRow(*row) for row in self._select(sql, key_of(tenant), json.dumps(list(values)))]

    def pages(self, tenant: str, page_ids: Sequence[str]) -> Mapping[str, PageRow]:
        return {row.id: row for row in self._pages(tenant, "id", page_ids)}

    def owned(self, tenant: str, sessions: Sequence[str]) -> list[PageRow]:
        return self._pages(tenant, "session", sessions)

    def linked(self, tenant: str, keys: Sequence[int], shelves: Collection[int], limit: int) -> list[PageRow]:
        sql = (
            f"SELECT {_PAGE} FROM links CROSS JOIN pages ON number = page "
            f"WHERE key = ? AND tenant = ? AND shelf IN {_LISTED} ORDER BY page DESC LIMIT ?"
        )
        values = key_of(tenant), json.dumps(list(shelves)), limit
        return [PageRow(*row) for key in keys for row in self._select(sql, key, *values)]

    def vectors(self, tenant: str, keys: Sequence[int]) -> Mapping[int, bytes]:
        rows = self._select(
            f"SELECT DISTINCT key FROM chunks WHERE vector AND key IN {_LISTED}", json.dumps(list(keys))
        )
        return self._tenant(tenant)[1].get([key for (key,) in rows]) if rows else {}

    def search(
        self, tenant: str, shelves: Collection[int], terms: Sequence[int], vector: "Floats | None", limit: int
    ) -> Mapping[int, bytes | None]:
        if not shelves or not self._select("SELECT 1 FROM meta WHERE name = ?", f"{key_of(tenant):016x}_words"):
            return {}
        words, vectors = self._tenant(tenant)
        near = vectors.search(shelves, vector, limit) if vector is not None else {}
        return dict.fromkeys(words.search(shelves, terms, limit)) | near

    def write(self, tenant: str, batch: Batch) -> None:
        owner, names = key_of(tenant), {*batch.words, *batch.vectors}
        # The ledger learns of a row before LanceDB has it, so that `delete` finds it after any crash.
        with self._ledger() as db:
            db.executemany(
                "INSERT OR IGNORE INTO marks VALUES (?, ?, '', '', 0, 0)",
                [(owner, session) for session in {row.session for row in batch.pages.values()}],
            )
            db.executemany(
                f"INSERT OR IGNORE INTO pages (tenant, {_PAGE}) VALUES (?, ?, '', ?, ?, ?, 0)",
                [(owner, row.id, row.session, row.shelf, row.last) for row in batch.pages.values()],
            )
            db.executemany(
                "INSERT OR IGNORE INTO links SELECT ?, number FROM pages WHERE id = ? AND tenant = ?",
                [(key, page_id, owner) for key, page_id in batch.links],
            )
            db.executemany("INSERT OR IGNORE INTO chunks VALUES (?, ?, 0, 0)", sorted(names))
            if batch.vectors:
                db.execute("INSERT OR IGNORE INTO meta VALUES ('encoder', ?)", [self._encoder])
            known = db.execute(f"SELECT * FROM chunks WHERE key IN {_LISTED}", [json.dumps([key for key, _ in names])])
            have = {(key, shelf): (words, vector) for key, shelf, words, vector in known}
        words = {name: terms for name, terms in batch.words.items() if not have[name][0]}
        vectors = {name: vector for name, vector in batch.vectors.items() if not have[name][1]}
        if words or vectors:
            self._tenant(tenant)[0].add(words)
            self._tenant(tenant)[1].add(vectors)
        with self._ledger() as db:
            for column, table, added in (("words", "words", words), ("vector", "vectors", vectors)):
                db.executemany(f"UPDATE chunks SET {column} = 1 WHERE key = ? AND shelf = ?", list(added))
                if added:
                    db.execute("INSERT OR IGNORE INTO meta VALUES (?, 'table')", [f"{owner:016x}_{table}"])
            db.executemany(
                "UPDATE pages SET version = ?, session = ?, shelf = ?, last = ?, embedded = ? "
                "WHERE id = ? AND tenant = ?",
                [(*row[1:], row.id, owner) for row in batch.pages.values()],
            )
            marks = [(owner, session, *mark) for session, mark in batch.marks.items()]
            db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?)", marks)

    def upkeep(self, *, idle: bool) -> None:
        for tables in list(self._tables.values()):
            for table in tables:
                table.upkeep(idle=idle)

    def delete(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str]) -> None:
        if not self._folder.exists():
            return
        pages, values = (
            f"SELECT number FROM pages WHERE tenant = ? AND id IN {_LISTED}",
            (key_of(tenant), json.dumps(list(page_ids))),
        )
        orphans = self._select(
            f"WITH gone AS ({pages}) SELECT DISTINCT key, shelf FROM links AS own "
            "CROSS JOIN pages AS its ON number = page WHERE page IN gone "
            "AND NOT EXISTS (SELECT 1 FROM links CROSS JOIN pages ON number = page "
            "WHERE key = own.key AND shelf = its.shelf AND page NOT IN gone)",
            *values,
        )
        for table in self._tenant(tenant) if orphans else ():
            table.delete(orphans)
        with self._ledger() as db:
            db.executemany("DELETE FROM chunks WHERE key = ? AND shelf = ?", orphans)
            db.execute(f"DELETE FROM links WHERE page IN ({pages})", values)
            db.execute(f"DELETE FROM pages WHERE number IN ({pages})", values)
            listed = key_of(tenant), json.dumps(list(sessions))
            db.execute(f"UPDATE pages SET session = '' WHERE tenant = ? AND session IN {_LISTED}", listed)
            trees = f"SELECT tree FROM marks WHERE tenant = ? AND session IN {_LISTED}"
            db.execute(f"UPDATE marks SET head = '', pages = 0 WHERE tree IN ({trees})", listed)
            db.execute(f"DELETE FROM marks WHERE tenant = ? AND session IN {_LISTED}", listed)
        with self._ledger() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def clear(self) -> None:
        with self._opening, self._lock:
            self.close()
            if self._folder.is_dir():
                shutil.rmtree(self._folder)
            self._folder.unlink(missing_ok=True)

    def repair(self) -> bool:
        small = sum(path.stat().st_size for path in self._folder.rglob("*")) <= _REBUILD_BYTES
        if small:
            self.clear()
        return small

    def close(self) -> None:
        with self._opening, self._lock:
            if self._db:
                self._db.close()
            self._db, self._lance, self._tables = None, None, {}
