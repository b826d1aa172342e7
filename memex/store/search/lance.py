"""One tenant's chunks in LanceDB: a table of vectors under HNSW, and one of hashed terms under BM25."""

import threading
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.expr import col
from lancedb.index import FTS, Bitmap, BTree, HnswSq
from lancedb.query import MatchQuery

from memex.policies.recall.matches import Floats

_CACHE_BYTES = 1 << 30
_HNSW_ROWS = 4096
"""Fewer vectors are scanned faster than they are looked up."""
_PARTITION_ROWS = 65_536
_IDLE_APPENDS, _BUSY_APPENDS, _IDLE_ROWS = 16, 96, 2048
_KEYS_AT_ONCE = 4096
_KEEP_VERSIONS = timedelta(seconds=30)


def connect(folder: str) -> Any:
    session = lancedb.Session(index_cache_size_bytes=_CACHE_BYTES, metadata_cache_size_bytes=_CACHE_BYTES // 16)
    return lancedb.connect(folder, session=session)


def _spell(terms: Sequence[int]) -> str:
    return " ".join(map("{:x}".format, terms))


def _vectors(rows: Any) -> dict[int, bytes]:
    if not len(rows):
        return {}
    values = rows["vector"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    return dict(zip(rows["key"].to_pylist(), map(bytes, values.view(np.uint8)), strict=True))


class Table:
    """Rows of a key, a shelf and one searchable column. One writer at a time; readers never wait."""

    def __init__(self, connection: Any, name: str, column: str, exists: bool) -> None:
        self._connection, self._name, self._column = connection, name, column
        self._table: Any = connection.open_table(name) if exists else None
        self._writing = threading.Lock()
        self._appends = self._rows = 0
        self._check = exists

    def _append(self, names: Sequence[tuple[int, int]], values: Any) -> None:
        keys, shelves = (pa.array(column, pa.int64()) for column in zip(*names, strict=True))
        rows = pa.table({"key": keys, "shelf": shelves, self._column: values})
        with self._writing:
            if self._table is None:
                table = self._connection.create_table(self._name, rows)
                self._build(table)
                self._table = table
            else:
                self._table.add(rows)
                self._appends, self._rows = self._appends + 1, self._rows + len(rows)

    def _build(self, table: Any) -> None:
        """Create the indexes that are missing. `optimize` extends them, and splits partitions as they grow."""
        have = {index.columns[0] for index in table.list_indices()}
        rows = table.count_rows()
        wanted: dict[str, Any] = {"shelf": Bitmap()}
        if self._column == "terms":
            plain = {"lower_case": False, "stem": False, "remove_stop_words": False, "ascii_folding": False}
            wanted["terms"] = FTS(base_tokenizer="whitespace", **plain)
        else:
            wanted["key"] = BTree()
            if rows >= _HNSW_ROWS:
                wanted["vector"] = HnswSq("dot", m=16, ef_construction=96, target_partition_size=_PARTITION_ROWS)
        for column, config in wanted.items():
            if rows and column not in have:
                table.create_index(column, config=config)

    def upkeep(self, *, idle: bool) -> None:
        due = idle and (self._check or self._appends >= _IDLE_APPENDS or self._rows >= _IDLE_ROWS)
        if self._table is not None and (due or self._appends >= _BUSY_APPENDS):
            with self._writing:
                self._build(self._table)
                self._table.optimize(cleanup_older_than=_KEEP_VERSIONS)
                self._appends, self._rows, self._check = 0, 0, False

    def delete(self, names: Collection[tuple[int, int]]) -> None:
        """Indexes and old versions hold copies of a row, so they go too; `upkeep` builds the vectors' index again."""
        by_shelf: dict[int, list[int]] = {}
        for key, shelf in names:
            by_shelf.setdefault(shelf, []).append(key)
        with self._writing:
            if (table := self._table) is None or not names:
                return
            for shelf, keys in by_shelf.items():
                for start in range(0, len(keys), _KEYS_AT_ONCE):
                    table.delete(col("shelf").isin([shelf]) & col("key").isin(keys[start : start + _KEYS_AT_ONCE]))
            for index in table.list_indices():
                table.drop_index(index.name)
            rewrite = {"materialize_deletions": True, "materialize_deletions_threshold": 0.0}
            table.optimize(
                cleanup_older_than=timedelta(microseconds=1), delete_unverified=True, compaction_options=rewrite
            )
            if self._column == "terms":
                self._build(table)
            self._check = True


class Words(Table):
    def __init__(self, connection: Any, prefix: str, exists: bool) -> None:
        super().__init__(connection, f"{prefix}_words", "terms", exists)

    def add(self, rows: Mapping[tuple[int, int], Sequence[int]]) -> None:
        if rows:
            self._append(list(rows), pa.array(map(_spell, rows.values()), pa.string()))

    def search(self, shelves: Collection[int], terms: Sequence[int], limit: int) -> list[int]:
        if self._table is None or not terms:
            return []
        query = self._table.search(MatchQuery(_spell(terms), "terms")).where(col("shelf").isin(list(shelves)))
        return list(query.select(["key", "_score"]).limit(limit).to_arrow()["key"].to_pylist())


class Vectors(Table):
    def __init__(self, connection: Any, prefix: str, exists: bool) -> None:
        super().__init__(connection, f"{prefix}_vectors", "vector", exists)

    def add(self, rows: Mapping[tuple[int, int], bytes]) -> None:
        if rows:
            flat = np.frombuffer(b"".join(rows.values()), np.float16)
            self._append(list(rows), pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(rows)))

    def get(self, keys: Sequence[int]) -> dict[int, bytes]:
        found: dict[int, bytes] = {}
        for start in range(0, len(keys) if self._table is not None else 0, _KEYS_AT_ONCE):
            query = self._table.search().where(col("key").isin(list(keys[start : start + _KEYS_AT_ONCE])))
            found |= _vectors(query.select(["key", "vector"]).limit(None).to_arrow())
        return found

    def search(self, shelves: Collection[int], vector: Floats, limit: int) -> dict[int, bytes]:
        if self._table is None:
            return {}
        query = self._table.search(vector).distance_type("dot").where(col("shelf").isin(list(shelves)))
        return _vectors(query.ef(8 * limit).select(["key", "vector", "_distance"]).limit(limit).to_arrow())
