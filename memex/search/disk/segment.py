"""Reading segments: LanceDB tables that never change, of vectors or of hashed terms."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

# LanceDB would print notes on its inner workings between the log's JSON lines.
os.environ.setdefault("LANCEDB_LOG", "error")
# It would keep two cores for reading, and so scan one segment at a time on a small machine.
os.environ.setdefault("LANCE_IO_CORE_RESERVATION", "0")

import lancedb
import numpy as np
from lancedb.background_loop import LOOP
from lancedb.expr import col
from lancedb.query import MatchQuery

from memex.policies.recall.matches import Floats
from memex.search.disk.unmerged import Scored

T = TypeVar("T")

_CACHE_BYTES = 1 << 40
"""An index is held whole while its segment is open, and freed with it."""
_ROW_BYTES = 32
_EF, _ROWS_PER_EF = 300, 120
"""How many candidates a walk through an HNSW graph keeps. A large graph needs more to find 95% of the nearest."""
_REFINED, _LEAST_REFINE = 150, 3
"""How many of the best by their 1-bit codes are compared exactly, and at least how many for each result."""
PARTITION_ROWS, _LEAST_PROBES = 16_384, 24
_TIMEOUT_S = 60


def together(jobs: Sequence[Awaitable[T]]) -> list[T | BaseException]:
    """Run the jobs side by side on LanceDB's loop. One that fails gives its error as its result."""

    async def gather() -> list[T | BaseException]:
        return await asyncio.wait_for(asyncio.gather(*jobs, return_exceptions=True), _TIMEOUT_S)

    return list(LOOP.run(gather()))


def spell(terms: Sequence[int]) -> str:
    """Hashed terms as hexadecimal words, which no query parser takes for syntax."""
    return " ".join(map("{:x}".format, terms))


class Segment:
    """An open segment. It keeps each row's key and shelf in memory, so that a search reads the index alone."""

    def __init__(self, folder: Path, name: str, kind: str) -> None:
        self.name, self.kind = name, kind
        LOOP.run(self._load(folder))

    async def _load(self, folder: Path) -> None:
        session = lancedb.Session(index_cache_size_bytes=_CACHE_BYTES, metadata_cache_size_bytes=32 << 20)
        self._table = await (await lancedb.connect_async(folder, session=session)).open_table(self.name)
        rows = await self._table.query().select(["key", "shelf"]).with_row_id().to_arrow()
        self._ids, self._keys, self._shelves = (np.array(rows[name]) for name in ("_rowid", "key", "shelf"))
        self._by_key = np.argsort(self._keys if self.kind == "vectors" else [])
        shelves, counts = np.unique(self._shelves, return_counts=True)
        self._sizes: dict[int, int] = dict(zip(shelves.tolist(), counts.tolist(), strict=True))
        indexes = await self._table.list_indices()
        self._coded = any(index.index_type == "IvfRq" for index in indexes)
        self.size_bytes: int = _ROW_BYTES * len(self._keys) + sum(index.size_bytes or 0 for index in indexes)

    def warm(self) -> None:
        """Read the index now, rather than in the first search."""
        LOOP.run(self._table.prewarm_index("data_idx"))

    async def _search(self, query: Callable[[int], Any], score: str, shelves: Collection[int], limit: int) -> Scored:
        here = [shelf for shelf in shelves if shelf in self._sizes]
        share = sum(map(self._sizes.__getitem__, here)) / len(self._keys)

        async def run(asked: Any) -> Scored:
            rows = await asked.select([score]).with_row_id().to_arrow()
            at = self._ids.searchsorted(rows["_rowid"].to_numpy())
            found = zip(rows[score].to_pylist(), self._keys[at].tolist(), self._shelves[at].tolist(), strict=True)
            return [(value, key) for value, key, shelf in found if shelf in shelves][:limit]

        # A filter costs more the more rows it lets through, so it is tried without where most would pass.
        if share >= 0.25:
            found = await run(query(limit if share == 1 else int(2 * limit / share)))
            if share == 1 or len(found) == limit:
                return found
        return await run(query(limit).where(col("shelf").isin(here))) if here else []

    def _probes(self, shelves: Collection[int]) -> int:
        """The nearer half of the partitions holds 99% of the nearest rows. A filter pushes those further out."""
        seen = sum(self._sizes.get(shelf, 0) for shelf in shelves)
        return max(_LEAST_PROBES, len(self._keys) // PARTITION_ROWS * len(self._keys) // max(1, 2 * seen))

    async def by_words(self, shelves: Collection[int], terms: Sequence[int], limit: int) -> Scored:
        match = MatchQuery(spell(terms), "data")
        return await self._search(
            lambda n: self._table.query().nearest_to_text(match).limit(n), "_score", shelves, limit
        )

    async def by_vector(self, shelves: Collection[int], vector: Floats, limit: int) -> Scored:
        def query(count: int) -> Any:
            near = self._table.query().nearest_to(vector).column("data").distance_type("l2").limit(count)
            if self._coded:
                return near.nprobes(self._probes(shelves)).refine_factor(max(_LEAST_REFINE, _REFINED // count))
            return near.ef(max(_EF, len(self._keys) // _ROWS_PER_EF, 2 * count))

        # Between vectors of unit length, the squared distance is 2 - 2 cos.
        return [(1 - distance / 2, key) for distance, key in await self._search(query, "_distance", shelves, limit)]

    async def vectors(self, keys: Sequence[int]) -> dict[int, bytes]:
        wanted = np.array(keys, np.int64)
        at = self._by_key[np.minimum(self._keys.searchsorted(wanted, sorter=self._by_key), len(self._keys) - 1)]
        at = np.unique(at[self._keys[at] == wanted])
        if not len(at):
            return {}
        rows = await self._table.take_row_ids(self._ids[at].tolist()).select(["data"]).to_arrow()
        values = rows["data"].combine_chunks().flatten().to_numpy().reshape(len(at), -1)
        return dict(zip(self._keys[at].tolist(), map(bytes, values.view(np.uint8)), strict=True))
