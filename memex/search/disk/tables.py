"""Which session holds which page, and which page has which chunk: the SQL that both back ends share."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from memex.search.disk.base import Batch, BrokenIndex, Held, Mark, PageRow, key_of

TABLES = {
    "search_meta": "name TEXT PRIMARY KEY, value TEXT NOT NULL",
    "search_marks": "number BIGINT PRIMARY KEY, tenant BIGINT, session TEXT, "
    "head TEXT, pages INT, embedded INT, last TEXT",
    "search_pages": "number BIGINT PRIMARY KEY, tenant BIGINT, id TEXT, version TEXT, place TEXT, embedded INT",
    "search_holds": "page BIGINT, session BIGINT, live INT, PRIMARY KEY (page, session)",
    "search_links": "key BIGINT, time BIGINT, page BIGINT, shelf BIGINT, vector INT, PRIMARY KEY (key, time, page)",
}
INDEXES = ("search_marks_tenant ON search_marks (tenant)", "search_pages_id ON search_pages (id)")
LISTED = "IN (?*)"
"""A condition whose one parameter is a list."""
_PAGE = "p.id, p.version, p.place, p.embedded"
_HELD = (
    f"SELECT {_PAGE}, m.session FROM search_pages AS p CROSS JOIN search_holds AS h CROSS JOIN search_marks AS m "
    "WHERE h.page = p.number AND h.live = 1 AND m.number = h.session AND p.tenant = ?"
)
_KEYS_AT_ONCE = 64


class Sql(Protocol):
    """Runs statements with `?` placeholders and `LISTED`."""

    def __call__(self, sql: str, *values: object) -> list[Any]: ...

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...


def _page(row: Sequence[Any]) -> PageRow:
    return PageRow(row[0], row[1], tuple(map(int, row[2].split())), bool(row[3]))


def _held(rows: Iterable[Sequence[Any]]) -> list[Held]:
    found: dict[tuple[Any, ...], list[str]] = {}
    for *page, session in rows:
        found.setdefault(tuple(page), []).append(session)
    return [Held(_page(page), sessions) for page, sessions in found.items()]


def put_meta(sql: Sql, name: str, value: str) -> None:
    sql("INSERT INTO search_meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", name, value)


class Tables(ABC):
    """The part of a `VectorStore` that is not search. A page on two shelves is two rows."""

    def __init__(self, layout: str) -> None:
        """What was stored under another `layout`, a hash of the settings that shape the rows, is dropped."""
        self._layout, self._encoder, self._unbound = layout, "", False

    @abstractmethod
    def _read(self, sql: str, *values: object) -> list[Any]:
        """Run a query without waiting for a writer."""

    @abstractmethod
    def _writing(self, owner: int, *, long: bool = False) -> AbstractContextManager[Sql]:
        """A transaction, beside which no other writes this tenant's rows. A `long` one has no deadline."""

    @abstractmethod
    def _add_chunks(self, sql: Sql, owner: int, batch: Batch) -> None:
        """Store the words and vectors that are new. The batch's links are not there yet."""

    @abstractmethod
    def _drop_chunks(self, sql: Sql, owner: int, names: Sequence[tuple[int, int]]) -> None:
        """Remove the words and vectors of these chunks, each named by its key and shelf."""

    @abstractmethod
    def _damaged(self) -> bool:
        """Whether the tables themselves are beyond use."""

    @abstractmethod
    def clear(self) -> None: ...

    def bind(self, encoder: str) -> bool:
        self._encoder, self._unbound = encoder, True
        stored = self._read("SELECT value FROM search_meta WHERE name = 'encoder'")
        if changed := bool(stored) and stored[0][0] != encoder:
            self.clear()
            # Before a replica that still has the old one can write again.
            with self._writing(0) as sql:
                put_meta(sql, "encoder", encoder)
        self._unbound = False
        return changed

    def repair(self) -> None:
        if self._damaged():
            self.clear()
        if self._unbound:
            self.bind(self._encoder)

    def _generation(self, meta: Mapping[str, str], owner: int) -> str:
        if meta.get("layout") != self._layout or self._encoder not in ("", meta.get("encoder", self._encoder)):
            raise BrokenIndex("it was made with other `index` settings or another encoder; replicas must have the same")
        return meta.get("made", "") + meta.get(str(owner), "")

    def _meta(self, read: Callable[..., list[Any]], owner: int) -> dict[str, str]:
        names = ["made", "layout", "encoder", str(owner)]
        return dict(read(f"SELECT name, value FROM search_meta WHERE name {LISTED}", names))

    def generation(self, tenant: str) -> str:
        return self._generation(self._meta(self._read, key_of(tenant)), key_of(tenant))

    def marks(self, tenant: str, sessions: Sequence[str] | None = None) -> Mapping[str, Mark]:
        sql = "SELECT session, head, pages, embedded, last FROM search_marks WHERE"
        if sessions is None:
            rows = self._read(f"{sql} tenant = ?", key_of(tenant))
        else:
            rows = self._read(f"{sql} number {LISTED}", [key_of(key_of(tenant), session) for session in sessions])
        return {session: Mark(head, pages, bool(done), last) for session, head, pages, done, last in rows}

    def pages(self, tenant: str, shelf: int, page_ids: Sequence[str]) -> Mapping[str, PageRow]:
        owner = key_of(tenant)
        numbers = [key_of(owner, shelf, page_id) for page_id in page_ids]
        rows = self._read(f"SELECT {_PAGE} FROM search_pages AS p WHERE number {LISTED}", numbers)
        return {row[0]: _page(row) for row in rows}

    def held(self, tenant: str, page_id: str) -> list[Held]:
        return _held(self._read(f"{_HELD} AND p.id = ?", key_of(tenant), page_id))

    def linked(self, tenant: str, keys: Sequence[int], shelves: Collection[int], limit: int) -> list[Held]:
        # A line that programs print may be on a million pages, so each key gets a limit of its own.
        newest = (
            "SELECT * FROM (SELECT page FROM search_links WHERE key = ? AND shelf IN (SELECT * FROM shelves) "
            f"ORDER BY time DESC LIMIT {limit:d}) AS newest"
        )
        listed = ", ".join(f"({shelf:d})" for shelf in shelves)
        rows: list[Any] = []
        for start in range(0, len(keys) if shelves else 0, _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            # Few shapes of statement, so that each is prepared once.
            some = [*some, *[-1] * (-len(some) % 8)]
            pages = " UNION ALL ".join([newest] * len(some))
            sql = f"WITH shelves AS (VALUES {listed}) {_HELD} AND p.number IN ({pages})"
            rows += self._read(sql, key_of(tenant), *some)
        return _held(rows)

    def write(self, tenant: str, batch: Batch) -> bool:
        owner = key_of(tenant)
        session = key_of(owner, batch.session)
        numbers = {page.id: key_of(owner, batch.shelf, page.id) for page in batch.pages}
        with self._writing(owner) as sql:
            meta = self._meta(sql, owner)
            if self._generation(meta, owner) != batch.generation:
                return False
            if batch.vectors and "encoder" not in meta:
                put_meta(sql, "encoder", self._encoder)
            self._add_chunks(sql, owner, batch)
            update = "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in Mark._fields)
            head, pages, embedded, last = batch.mark or Mark("", 0, False, "")
            sql(
                "INSERT INTO search_marks VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO "
                + (update if batch.mark else "NOTHING"),
                *(session, owner, batch.session, head, pages, int(embedded), last),
            )
            sql.many(
                "INSERT INTO search_pages VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO UPDATE "
                "SET version = excluded.version, place = excluded.place, embedded = excluded.embedded",
                [
                    (numbers[page.id], owner, page.id, page.version, " ".join(map(str, page.place)), int(page.embedded))
                    for page in batch.pages
                ],
            )
            holds = [(number, session) for number in numbers.values()]
            sql.many(
                "INSERT INTO search_holds VALUES (?, ?, 1) ON CONFLICT (page, session) DO UPDATE SET live = 1", holds
            )
            if batch.dropped:
                dropped = key_of(owner, batch.shelf, batch.dropped)
                sql("UPDATE search_holds SET live = 0 WHERE page = ? AND session = ?", dropped, session)
            sql.many(
                "INSERT INTO search_links VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (key, time, page) DO UPDATE SET vector = 1 WHERE excluded.vector = 1",
                sorted(
                    (key, int(time * 1000), numbers[page_id], batch.shelf, int(key in batch.vectors))
                    for key, page_id, time in batch.links
                ),
            )
        return True

    def delete(self, tenant: str, sessions: Sequence[str]) -> None:
        owner = key_of(tenant)
        with self._writing(owner, long=True) as sql:
            self._delete(sql, owner, [key_of(owner, session) for session in sessions])

    def _delete(self, sql: Sql, owner: int, sessions: Sequence[int]) -> None:
        put_meta(sql, str(owner), secrets.token_hex(8))
        if not sql(f"DELETE FROM search_marks WHERE number {LISTED} RETURNING 1", sessions):
            return
        pages = {page for (page,) in sql(f"DELETE FROM search_holds WHERE session {LISTED} RETURNING page", sessions)}
        pages -= {page for (page,) in sql(f"SELECT DISTINCT page FROM search_holds WHERE page {LISTED}", list(pages))}
        sql(f"DELETE FROM search_pages WHERE number {LISTED}", list(pages))
        names = set(sql(f"DELETE FROM search_links WHERE page {LISTED} RETURNING key, shelf", list(pages)))
        keys = list({key for key, _ in names})
        names -= set(sql(f"SELECT DISTINCT key, shelf FROM search_links WHERE key {LISTED}", keys))
        self._drop_chunks(sql, owner, sorted(names))
