"""Writing segments. This runs as a process of its own, so that a build shares no thread or memory with requests."""

import json
import os
import secrets
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.index import FTS, Bitmap, HnswSq, IvfRq
from numpy.typing import NDArray

from memex.search.disk.segment import PARTITION_ROWS, spell
from memex.search.disk.sqlite import FILE_NAME, Statements

_GROWTH = 16
"""A segment is merged with the newer ones once it is no more than this many times their size."""
_SEGMENT_ROWS = 1_000_000
"""None grows past this by merging, which bounds a build's memory and what one forgotten row costs."""
GRAPH_ROWS = 65_536
"""Past this, scanning 1-bit codes is as quick as an HNSW graph that finds as much, in a tenth of the memory."""
_LEAST_CODED_SIZE = 128
"""A code has one bit for each dimension. Short codes rank too coarsely to keep 95% of the nearest."""
_BATCH_ROWS = 8192
_PLAIN = {"lower_case": False, "stem": False, "remove_stop_words": False, "ascii_folding": False}


class _Unreadable(Exception):
    """A segment's own rows are damaged, not just its index."""


def _names(keys: Any, shelves: Any) -> NDArray[np.int64]:
    return np.asarray(np.asarray(keys, np.int64) ^ np.asarray(shelves, np.int64))


def _vector_index(rows: int, size: int) -> HnswSq | IvfRq:
    if rows <= GRAPH_ROWS or size < _LEAST_CODED_SIZE or size % 8:
        return HnswSq("l2", num_partitions=1, m=16, ef_construction=48)
    return IvfRq("l2", num_partitions=1 + rows // PARTITION_ROWS, num_bits=1, max_iterations=10, sample_rate=64)


class _Merge:
    """One tenant's segments of one kind, brought up to the tables as they stood when the plan was made."""

    def __init__(self, plan: dict[str, Any], kind: str, sql: Statements) -> None:
        self._plan, self._kind, self._sql = plan, kind, sql
        self._db = lancedb.connect(plan["folder"])
        doomed = sql("SELECT key, shelf FROM doomed WHERE tenant = ? AND row <= ?", plan["owner"], plan["doomed"])
        self._doomed = _names(*np.array(doomed, np.int64).reshape(-1, 2).T)

    def _old(self, name: str, columns: list[str]) -> Iterator[Any]:
        try:
            for batch in self._db.open_table(name).search().select(columns).limit(None).to_batches(_BATCH_ROWS):
                batch.validate(full=True)
                yield batch.filter(~np.isin(_names(batch["key"], batch["shelf"]), self._doomed))
        except Exception as error:
            raise _Unreadable(f"segment {name} cannot be read: {error}") from error

    def _fresh(self) -> Iterator[Any]:
        sql = "SELECT row, key, shelf, data FROM fresh WHERE tenant = ? AND kind = ? AND row > ? AND row <= ?"
        after, last = 0, self._plan["fresh"].get(self._kind, 0)
        while rows := self._sql(
            f"{sql} ORDER BY row LIMIT {_BATCH_ROWS}", self._plan["owner"], self._kind, after, last
        ):
            numbers, keys, shelves, data = zip(*rows, strict=True)
            if self._kind == "words":
                values = pa.array([spell(np.frombuffer(some, np.int32).tolist()) for some in data], pa.string())
            else:
                values = pa.FixedSizeListArray.from_arrays(np.frombuffer(b"".join(data), np.float16), len(data[0]) // 2)
            yield pa.record_batch(
                {"key": pa.array(keys, pa.int64()), "shelf": pa.array(shelves, pa.int64()), "data": values}
            )
            after = numbers[-1]

    def _write(self, old: Sequence[str], fresh: bool) -> list[tuple[str, str, int]]:
        failures: list[Exception] = []

        def batches() -> Iterator[Any]:
            # LanceDB would wrap an error of ours in one of its own.
            try:
                for name in old:
                    yield from filter(len, self._old(name, ["key", "shelf", "data"]))
                yield from self._fresh() if fresh else ()
            except Exception as error:
                failures.append(error)

        rest, name, table = batches(), f"{self._kind}-{secrets.token_hex(8)}", None
        if (first := next(rest, None)) is not None:
            schema = first.schema
            if self._kind == "words":
                schema = schema.set(2, schema.field(2).with_metadata({"lance-encoding:compression": "zstd"}))
            rows = (pa.record_batch(batch.columns, schema) for some in ([first], rest) for batch in some)
            table = self._db.create_table(name, pa.RecordBatchReader.from_batches(schema, rows))
        if failures:
            raise failures[0]
        if table is None:
            return []
        count = table.count_rows()
        table.create_index("shelf", config=Bitmap())
        if self._kind == "words":
            table.create_index("data", config=FTS(base_tokenizer="whitespace", **_PLAIN))
        else:
            table.create_index("data", config=_vector_index(count, table.schema.field("data").type.list_size))
        return [(name, self._kind, count)]

    def _stale(self, name: str, rows: int) -> bool:
        if name in self._plan["broken"]:
            return True
        return bool(len(self._doomed)) and sum(map(len, self._old(name, ["key", "shelf"]))) != rows

    def run(self) -> tuple[list[str], list[tuple[str, str, int]]]:
        """The segments that are done with, and the name, kind and size of each that is new."""
        plan, merged, added = self._plan, list[str](), list[tuple[str, str, int]]()
        older = sorted((-rows, name) for name, kind, rows in plan["segments"] if kind == self._kind)
        if self._kind in plan["fresh"]:
            sql = "SELECT count(*) FROM fresh WHERE tenant = ? AND kind = ? AND row <= ?"
            size = self._sql(sql, plan["owner"], self._kind, plan["fresh"][self._kind])[0][0]
            while older and -older[-1][0] <= min(_GROWTH * size, _SEGMENT_ROWS - size):
                size -= older[-1][0]
                merged.insert(0, older.pop()[1])
            added += self._write(merged, fresh=True)
        stale = [name for rows, name in older if self._stale(name, -rows)]
        return merged + stale, added + [new for name in stale for new in self._write([name], fresh=False)]


def merge(plan: dict[str, Any]) -> dict[str, Any]:
    """Write the segments that a plan calls for. Its maker puts them in force, and removes the old ones."""
    outcome: dict[str, Any] = {"removed": [], "added": [], "lost": None}
    with closing(Statements(Path(plan["folder"]) / FILE_NAME)) as sql:
        try:
            for kind in ("words", "vectors"):
                removed, added = _Merge(plan, kind, sql).run()
                outcome["removed"] += removed
                outcome["added"] += added
        except _Unreadable as error:
            outcome["lost"] = str(error)
    return outcome


def _main() -> None:
    os.umask(0o077)
    plan = json.loads(sys.stdin.readline())

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    print(json.dumps(merge(plan) | {"cpu_s": time.process_time()}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    _main()
