"""The embedded `VectorStore`.

A chunk is first a row in the SQLite tables, committed together with its links. Upkeep moves such rows into segments,
LanceDB tables that never change: to merge or to purge is to write a new one, and to swap names in the tables.
"""

import shutil
import threading
from array import array
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memex.search.disk.base import Batch, BrokenIndex, Found, Mark, key_of
from memex.search.disk.builder_process import BuilderProcess
from memex.search.disk.open_segments import OpenTenant, OpenTenants
from memex.search.disk.sqlite import IndexFile
from memex.search.disk.tables import LISTED, Sql, Tables

if TYPE_CHECKING:
    from memex.policies.recall.matches import Floats
    from memex.search.disk.segment import Segment
    from memex.search.disk.unmerged import Scored

_SURE_PLACES = 2
_WORDS_ALONE = 8
"""Words are cheap to scan, so without vectors this many times more of them wait for a child process."""


def _merged(lists: "Sequence[Scored]", limit: int, sure: int) -> list[int]:
    """The best keys of all lists, and the `sure` best of each: BM25 rates a rare word lower in a small segment."""
    best = sorted((pair for some in lists for pair in some), reverse=True)[:limit]
    return list(dict.fromkeys(key for some in (best, *(some[:sure] for some in lists)) for _, key in some))


class LocalStore(Tables):
    """The embedded index. It makes no file before the first row, and imports LanceDB only to read a segment."""

    has_replicas = False

    def __init__(self, folder: Path, layout: str, cap_bytes: int, segment_chunks: int) -> None:
        super().__init__(layout)
        self._file, self._segment_chunks = IndexFile(folder.absolute(), layout), segment_chunks
        self.opened, self._builder = OpenTenants(self._file, cap_bytes), BuilderProcess()
        self._lock, self._keeping = threading.Lock(), threading.Lock()
        self._touched: set[int] | None = None
        """The tenants that may need upkeep; None for all."""

    def _read(self, sql: str, *values: object) -> list[Any]:
        return self._file.read(sql, *values)

    def _writing(self, owner: int, *, long: bool = False) -> AbstractContextManager[Sql]:
        return self._file.transaction()

    def _touch(self, owner: int) -> None:
        with self._lock:
            if self._touched is not None:
                self._touched.add(owner)

    def _add_chunks(self, sql: Sql, owner: int, batch: Batch) -> None:
        words = {key: array("i", terms).tobytes() for key, terms in batch.words.items() if terms}
        for kind, rows, flag in (("words", words, 0), ("vectors", batch.vectors, 1)):
            linked = "SELECT 1 FROM search_links AS l WHERE l.key = value AND shelf = ? AND vector >= ?"
            new = sql(f"SELECT value FROM json_each(?) WHERE NOT EXISTS ({linked})", list(rows), batch.shelf, flag)
            sql.many(
                "INSERT INTO fresh (tenant, kind, key, shelf, data) VALUES (?, ?, ?, ?, ?)",
                [(owner, kind, key, batch.shelf, rows[key]) for (key,) in new],
            )

    def _drop_chunks(self, sql: Sql, owner: int, names: Sequence[tuple[int, int]]) -> None:
        sql.many("DELETE FROM fresh WHERE key = ? AND shelf = ?", names)
        # A segment that is being written may have read them already.
        if self._keeping.locked() or sql("SELECT 1 FROM segments WHERE tenant = ?", owner):
            sql.many("INSERT INTO doomed (tenant, key, shelf) VALUES (?, ?, ?)", [(owner, *name) for name in names])

    def marks(self, tenant: str, sessions: Sequence[str] | None = None) -> Mapping[str, Mark]:
        return super().marks(tenant, sessions) if self._file.used else {}

    def write(self, tenant: str, batch: Batch) -> bool:
        written = super().write(tenant, batch)
        self._touch(key_of(tenant))
        return written

    def delete(self, tenant: str, sessions: Sequence[str]) -> None:
        if self._file.used:
            super().delete(tenant, sessions)
            self.opened.renew(key_of(tenant))
            self._touch(key_of(tenant))
            self._file.scrub()

    def vectors(self, tenant: str, keys: Sequence[int]) -> Mapping[int, bytes]:
        owner = key_of(tenant)

        def read(state: OpenTenant) -> dict[int, bytes]:
            sql = f"SELECT key, data FROM fresh WHERE key {LISTED} AND +kind = 'vectors' AND +tenant = ?"
            found = dict(self._read(sql, list(keys), owner))
            # The tables know which are worth looking for: a new text must not have every segment opened.
            linked = "SELECT 1 FROM search_links AS l WHERE l.key = value AND vector"
            sql = f"SELECT value FROM json_each(?) WHERE EXISTS ({linked})"
            if rest := [key for (key,) in self._read(sql, [key for key in keys if key not in found])]:
                for some in self.opened.ask(state, {"vectors": lambda segment: segment.vectors(rest)})["vectors"]:
                    found |= some
            return found

        return self.opened.read(owner, read) if self._file.used else {}

    def search(
        self, tenant: str, shelves: Collection[int], terms: Sequence[int], vector: "Floats | None", limit: int
    ) -> Found:
        def read(state: OpenTenant) -> Found:
            depth = 4 * limit if state.doomed else limit
            asks: dict[str, Callable[[Segment], Awaitable[Scored]]] = {}
            if terms:
                asks["words"] = lambda segment: segment.by_words(shelves, terms, depth)
            if vector is not None:
                asks["vectors"] = lambda segment: segment.by_vector(shelves, vector, depth)
            lists = self.opened.ask(state, asks)
            words = [*lists["words"], state.fresh.by_words(shelves, terms, limit)] if terms else []
            near = [*lists["vectors"], state.fresh.by_vector(shelves, vector, limit)] if vector is not None else []
            if state.doomed:
                sql = f"SELECT DISTINCT key FROM search_links WHERE key {LISTED} AND +shelf {LISTED}"
                keys = [key for some in (*words, *near) for _, key in some]
                live = {key for (key,) in self._read(sql, keys, list(shelves))}
                words, near = ([[p for p in some if p[1] in live] for some in each] for each in (words, near))
            return Found(_merged(words, limit, _SURE_PLACES), _merged(near, limit, 0))

        return self.opened.read(key_of(tenant), read)

    def upkeep(self, *, thorough: bool = False) -> float:
        with self._keeping:
            if not self._file.used:
                return 0
            made = self._made(self._read)
            with self._lock:
                owners, self._touched = self._touched, set()
            try:
                if not self._file.path.exists():
                    raise BrokenIndex(f"{self._file.path} is gone")
                if owners is None or thorough:
                    self._sweep()
                    tables = (f"SELECT tenant FROM {table}" for table in ("fresh", "doomed", "segments"))
                    owners = {owner for (owner,) in self._read(" UNION ".join(tables))}
                return sum(self._keep(owner, 1 if thorough else self._segment_chunks, made) for owner in owners)
            except Exception:
                self._touched = None
                if self._made(self._read) == made:
                    raise
                return 0  # The index was cleared under it.

    @staticmethod
    def _made(read: Callable[[str], list[Any]]) -> str:
        """A random value that changes whenever the index is made anew."""
        return str(read("SELECT value FROM search_meta WHERE name = 'made'")[0][0])

    def _plan(self, owner: int, least_chunks: int) -> dict[str, Any]:
        """The builder's input: the last fresh and doomed rows that it is to take in, and the tenant's segments."""
        folder = self._file.folder
        rows = "FROM fresh WHERE tenant = ?1 AND kind = ?2"
        # Row numbers bound the count from above, and are known without reading the rows.
        due = (
            f"SELECT CASE WHEN (SELECT max(row) {rows}) - (SELECT min(row) {rows}) + 1 >= ?3 "
            f"THEN (SELECT count(*) {rows}) >= ?3 END"
        )
        kinds = ["vectors"] if self._read(due, owner, "vectors", least_chunks)[0][0] else []
        least_words = least_chunks if kinds or least_chunks == 1 else _WORDS_ALONE * least_chunks
        kinds += ["words"] if self._read(due, owner, "words", least_words)[0][0] else []
        with self._file.transaction() as sql:
            fresh = {kind: sql(f"SELECT coalesce(max(row), 0) {rows}", owner, kind)[0][0] for kind in kinds}
            segments = sql("SELECT name, kind, rows FROM segments WHERE tenant = ?", owner)
            doomed = sql("SELECT coalesce(max(row), 0) FROM doomed WHERE tenant = ?", owner)[0][0]
        return {
            "folder": str(folder),
            "owner": owner,
            "fresh": fresh,
            "doomed": doomed,
            "segments": segments,
            "broken": [n for n, _, _ in segments if n in self.opened.broken or not (folder / f"{n}.lance").is_dir()],
        }

    def _keep(self, owner: int, least_chunks: int, made: str) -> float:
        """Build one tenant's segments that are due, and put them in force. Returns the builder's CPU seconds."""
        plan = self._plan(owner, least_chunks)
        if not (plan["fresh"] or plan["broken"] or plan["doomed"]):
            return 0
        outcome = self._builder.merge(plan) if plan["fresh"] or plan["segments"] else {}
        lost, added = outcome.get("lost"), outcome.get("added", [])
        ready = [] if lost else self.opened.warm(owner, {name: kind for name, kind, _ in added})
        with self._file.transaction() as sql:
            if self._made(sql) != made:
                return 0
            if lost:
                self._delete(sql, owner, [n for (n,) in sql("SELECT number FROM search_marks WHERE tenant = ?", owner)])
                for table in ("segments", "doomed"):
                    sql(f"DELETE FROM {table} WHERE tenant = ?", owner)
            else:
                sql(f"DELETE FROM segments WHERE name {LISTED}", outcome.get("removed", []))
                sql.many(f"INSERT INTO segments VALUES (?, {owner:d}, ?, ?)", added)
                sql.many(f"DELETE FROM fresh WHERE tenant = {owner:d} AND kind = ? AND row <= ?", plan["fresh"].items())
                sql("DELETE FROM doomed WHERE tenant = ? AND row <= ?", owner, plan["doomed"])
        self.opened.renew(owner, ready)
        self._sweep()
        self._file.scrub()
        if lost:
            raise BrokenIndex(lost)
        return float(outcome.get("cpu_s", 0))

    def _sweep(self) -> None:
        """Remove the folders that the tables do not name: old segments, and what a crash left half made."""
        names = {name for (name,) in self._read("SELECT name FROM segments")}
        self.opened.broken &= names
        for path in self._file.folder.iterdir():
            if path.is_dir() and path.stem not in names:
                shutil.rmtree(path)

    def repair(self) -> None:
        self._touched = None
        super().repair()

    def _damaged(self) -> bool:
        return not self._file.sound()

    def clear(self) -> None:
        self._file.remove(before=self._builder.stop)
        self.opened.clear()
        self._touched = None

    def close(self) -> None:
        self._builder.stop(for_good=True)
        self._file.close()
        self.opened.clear()
