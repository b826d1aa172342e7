"""The `VectorStore` that replicas share: the tables in PostgreSQL, terms under GIN, vectors under pgvector's HNSW."""

import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from memex.policies.recall.matches import Floats
from memex.search.disk.base import Batch, BrokenIndex, Found, key_of
from memex.search.disk.tables import INDEXES, LISTED, TABLES, Sql, Tables, put_meta
from memex.store.log.postgres import Connections

_TABLES = TABLES | {
    "search_words": "key BIGINT, shelf BIGINT, tenant BIGINT, terms BIGINT[], PRIMARY KEY (key, shelf)",
    "search_vectors": "key BIGINT, shelf BIGINT, tenant BIGINT, vector halfvec, PRIMARY KEY (key, shelf)",
}
_INDEXES = (
    *INDEXES,
    "search_holds_session ON search_holds (session)",
    "search_links_page ON search_links (page)",
    "search_words_terms ON search_words USING gin (terms) WITH (gin_pending_list_limit = 256)",
    "search_vectors_shelf ON search_vectors (tenant, shelf)",
)
_GRAPH = "search_vectors_graph"
_SCHEMA_LOCK = key_of("search schema")
_CONNECTIONS = 6
_EXACT_ROWS = 2048
"""Up to this many vectors in reach, a scan is as fast as the graph, and the graph could miss them among others'."""
_ROWS_PER_TERM = 400
"""A term that more chunks have counts as common: it adds to a chunk's score, but not all of its chunks are tried."""
_AWAY = ("08", "57")
_DAMAGE = ("42P01", "42703", "XX001", "XX002")
_SEARCHING = {
    # Statistics lag behind a growing table, and would have the planner read all of it.
    "enable_seqscan": "off",
    "jit": "off",
    "hnsw.ef_search": "160",
    "hnsw.iterative_scan": "relaxed_order",
    "hnsw.scan_mem_multiplier": "8",
}
_BY_WORDS = f"""
WITH asked AS (SELECT unnest(?::bigint[]) AS term),
own AS NOT MATERIALIZED (SELECT key, terms FROM search_words WHERE tenant = ? AND shelf {LISTED}),
hits AS (SELECT term, key, terms FROM asked,
    LATERAL (SELECT * FROM own WHERE terms @> ARRAY[term] LIMIT {_ROWS_PER_TERM}) AS having_it),
weights AS (SELECT term, ln(1 + {4 * _ROWS_PER_TERM}.0 / count(*))::float8 AS weight FROM hits GROUP BY term),
tried AS (SELECT DISTINCT ON (key) key, terms FROM (SELECT key, terms FROM hits UNION ALL
    (SELECT * FROM own WHERE terms @> (SELECT array_agg(term) FROM weights) LIMIT {_ROWS_PER_TERM})) AS all_hits)
SELECT key FROM tried JOIN weights ON term = ANY(terms)
GROUP BY key ORDER BY sum(weight) / (1 + max(cardinality(terms)) / 200.0) DESC, key LIMIT ?"""


class _Statements:
    """`Sql` on a connection to PostgreSQL."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @staticmethod
    def _spell(sql: str) -> str:
        return sql.replace(LISTED, "= ANY(?)").replace("?", "%s")

    def __call__(self, sql: str, *values: object) -> list[Any]:
        # Never prepared: a plan that was made while a table was small would go on scanning it.
        cursor = self.connection.execute(self._spell(sql), values, prepare=False)
        return list(cursor.fetchall()) if cursor.description else []

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self.connection.cursor().executemany(self._spell(sql), rows)


def _literal(vector: Any) -> str:
    # Five digits tell any two float16 values apart.
    return "[" + ",".join(map("{:.5g}".format, vector.tolist())) + "]"


def _salted(owner: int, terms: Iterable[int]) -> list[int]:
    """The terms mixed with their tenant's key, so that its search never walks another's postings."""
    return sorted({owner ^ term for term in terms})


class PostgresStore(Tables):
    """The shared index. It connects on first use, and leaves upkeep to the server."""

    has_replicas = True

    def __init__(self, url: str, timeout_s: float, layout: str) -> None:
        super().__init__(layout)
        self._connections = Connections(url, timeout_s, _CONNECTIONS)
        self._ready = self._saw_damage = False

    @contextmanager
    def _connect(self, *, patient: bool = False) -> Iterator[_Statements]:
        if not self._ready:
            self._prepare(anew=False)
        with self._take(patient) as sql:
            yield sql

    @contextmanager
    def _take(self, patient: bool) -> Iterator[_Statements]:
        """A server that is away is the archive's trouble; a statement that it refuses is the index's."""
        with self._connections.take(patient=patient) as connection:
            try:
                yield _Statements(connection)
            except Exception as error:
                state = getattr(error, "sqlstate", None)
                if state is None or state.startswith(_AWAY):
                    raise
                self._saw_damage |= state in _DAMAGE
                raise BrokenIndex(str(error).partition("\n")[0]) from error

    def _prepare(self, *, anew: bool) -> None:
        with self._take(True) as sql, sql.connection.transaction():
            sql("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)
            whole = all(sql("SELECT to_regclass(?)", name)[0][0] for name in _TABLES)
            if anew or not whole or sql("SELECT value FROM search_meta WHERE name = 'layout'") != [(self._layout,)]:
                try:
                    sql("CREATE EXTENSION IF NOT EXISTS vector")
                except Exception as error:
                    cause = str(error).partition("\n")[0]
                    raise BrokenIndex(
                        f"have a superuser run CREATE EXTENSION vector (pgvector 0.8): {cause}"
                    ) from error
                sql(f"DROP TABLE IF EXISTS {', '.join(_TABLES)}")
                for name, columns in _TABLES.items():
                    sql(f"CREATE TABLE {name} ({columns})")
                for index in _INDEXES:
                    sql(f"CREATE INDEX {index}")
                put_meta(sql, "layout", self._layout)
                put_meta(sql, "made", secrets.token_hex(8))
        self._ready, self._saw_damage = True, False

    def _read(self, sql: str, *values: object) -> list[Any]:
        with self._connect() as run:
            return run(sql, *values)

    @contextmanager
    def _writing(self, owner: int, *, long: bool = False) -> Iterator[Sql]:
        with self._connect(patient=long) as sql, sql.connection.transaction():
            sql("SELECT pg_advisory_xact_lock_shared(?), pg_advisory_xact_lock(?)", _SCHEMA_LOCK, owner)
            sql("SET LOCAL synchronous_commit = off")
            yield sql

    def _add_chunks(self, sql: Sql, owner: int, batch: Batch) -> None:
        words = [(key, batch.shelf, owner, _salted(owner, terms)) for key, terms in batch.words.items() if terms]
        sql.many("INSERT INTO search_words VALUES (?, ?, ?, ?::bigint[]) ON CONFLICT DO NOTHING", words)
        vectors = {key: np.frombuffer(data, np.float16) for key, data in batch.vectors.items()}
        if vectors and not sql("SELECT to_regclass(?)", _GRAPH)[0][0]:
            size = len(next(iter(vectors.values())))
            sql("SELECT pg_advisory_xact_lock(?)", key_of(_GRAPH))
            column = f"(vector::halfvec({size:d})) halfvec_ip_ops"
            sql(f"CREATE INDEX IF NOT EXISTS {_GRAPH} ON search_vectors USING hnsw ({column})")
        rows = [(key, batch.shelf, owner, _literal(vector)) for key, vector in vectors.items()]
        sql.many("INSERT INTO search_vectors VALUES (?, ?, ?, ?::halfvec) ON CONFLICT DO NOTHING", rows)

    def _drop_chunks(self, sql: Sql, owner: int, names: Sequence[tuple[int, int]]) -> None:
        for table in ("search_words", "search_vectors") if names else ():
            among = "(key, shelf) IN (SELECT * FROM unnest(?::bigint[], ?::bigint[]))"
            sql(f"DELETE FROM {table} WHERE {among}", *map(list, zip(*names, strict=True)))

    def vectors(self, tenant: str, keys: Sequence[int]) -> Mapping[int, bytes]:
        self.generation(tenant)  # Raises if they are another encoder's.
        sql = f"SELECT key, halfvec_send(vector) FROM search_vectors WHERE key {LISTED} AND tenant + 0 = ?"
        rows = self._read(sql, list(keys), key_of(tenant))
        return {key: np.frombuffer(data, ">f2", offset=4).astype(np.float16).tobytes() for key, data in rows}

    def search(
        self, tenant: str, shelves: Collection[int], terms: Sequence[int], vector: Floats | None, limit: int
    ) -> Found:
        owner, found = key_of(tenant), Found([], [])
        with self._connect() as sql, sql.connection.transaction():
            self._generation(self._meta(sql, owner), owner)
            sql("SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in _SEARCHING.items()))
            if terms:
                found.by_words.extend(
                    key for (key,) in sql(_BY_WORDS, _salted(owner, terms), owner, list(shelves), limit)
                )
            if vector is not None:
                found.by_vector.extend(self._nearest(sql, owner, list(shelves), vector, limit))
        return found

    @staticmethod
    def _nearest(sql: Sql, owner: int, shelves: list[int], vector: Floats, limit: int) -> list[int]:
        own = f"FROM search_vectors WHERE tenant = ? AND shelf {LISTED}"
        rows = []
        if sql(f"SELECT 1 {own} OFFSET {_EXACT_ROWS} LIMIT 1", owner, shelves):
            distance = f"vector::halfvec({len(vector):d}) <#> ?::halfvec"
            others = f"FROM search_vectors WHERE tenant + 0 = ? AND shelf + 0 {LISTED}"
            rows = sql(f"SELECT {distance}, key {others} ORDER BY 1 LIMIT ?", _literal(vector), owner, shelves, limit)
        if len(rows) < limit:
            rows = sql(
                f"SELECT vector <#> ?::halfvec, key {own} ORDER BY 1 LIMIT ?", _literal(vector), owner, shelves, limit
            )
        return list(dict.fromkeys(key for _, key in sorted(rows)))

    def upkeep(self, *, thorough: bool = False) -> float:
        if thorough:
            with self._connect(patient=True) as sql:
                sql(f"VACUUM (FULL, ANALYZE) {', '.join(_TABLES)}")
        return 0

    def _damaged(self) -> bool:
        return self._saw_damage

    def clear(self) -> None:
        self._prepare(anew=True)

    def close(self) -> None:
        self._connections.close()
