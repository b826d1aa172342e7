"""A tenant's chunks that are in no segment yet. They are few, so they are searched exactly, in memory."""

import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memex.policies.recall.matches import Floats
from memex.policies.text import bm25
from memex.search.hot.postings import Postings

Scored = list[tuple[float, int]]
"""Scores with the keys of chunks, best first."""

_MOST_ROWS = 65_536
"""If upkeep falls further behind than this, the rest wait for their segment."""


def _best(scores: NDArray[Any], names: NDArray[np.int64], wanted: NDArray[np.bool_], limit: int) -> Scored:
    rows = np.flatnonzero(wanted)
    if len(rows) > limit:
        rows = rows[np.argpartition(-scores[rows], limit)[:limit]]
    return sorted(zip(scores[rows].tolist(), names[rows, 0].tolist(), strict=True), reverse=True)


def _on(names: NDArray[np.int64], shelves: Collection[int]) -> NDArray[np.bool_]:
    return np.isin(names[:, 1], np.fromiter(shelves, np.int64))


class Unmerged:
    """A copy of one tenant's fresh rows. Each search reads those added since; after a removal it must be replaced."""

    def __init__(self, read: Callable[..., list[Any]], owner: int) -> None:
        self._read, self._owner, self._lock = read, owner, threading.Lock()
        self._seen = {"words": 0, "vectors": 0}
        self._word_names = self._vector_names = np.empty((0, 2), np.int64)
        self._postings, self._lengths = Postings(), np.empty(0, np.intp)
        self._vectors: list[NDArray[np.float32]] = []

    @property
    def size_bytes(self) -> int:
        return self._postings.size_bytes + sum(block.nbytes for block in self._vectors) + 48 * len(self._lengths)

    def _new(self, kind: str, have: int) -> tuple[NDArray[np.int64], list[bytes]]:
        sql = "SELECT row, key, shelf, data FROM fresh WHERE tenant = ? AND kind = ? AND row > ?"
        rows = self._read(f"{sql} ORDER BY row DESC LIMIT ?", self._owner, kind, self._seen[kind], _MOST_ROWS - have)
        self._seen[kind] = rows[0][0] if rows else self._seen[kind]
        return np.array([row[1:3] for row in rows], np.int64).reshape(-1, 2), [row[3] for row in rows]

    def by_words(self, shelves: Collection[int], terms: Sequence[int], limit: int) -> Scored:
        with self._lock:
            names, data = self._new("words", start := len(self._lengths))
            if data:
                lengths = np.array([len(some) // 4 for some in data])
                rows = np.arange(start, start + len(data)).repeat(lengths)
                self._postings.add(np.frombuffer(b"".join(data), np.int32), rows)
                self._word_names = np.concatenate((self._word_names, names))
                self._lengths = np.concatenate((self._lengths, lengths))
            names, lengths = self._word_names, self._lengths
            which, chunks = self._postings.find(np.array(terms, np.int64))
        if not len(chunks):
            return []
        pairs, times = np.unique(which * len(lengths) + chunks, return_counts=True)
        which, chunks = np.divmod(pairs, len(lengths))
        rarity = bm25.rarity(len(lengths), np.bincount(which)[which]) * (bm25.K1 + 1)
        scores = np.bincount(chunks, rarity * bm25.saturation(times, lengths[chunks], lengths.mean()), len(lengths))
        return _best(scores, names, (scores > 0) & _on(names, shelves), limit)

    def by_vector(self, shelves: Collection[int], vector: Floats, limit: int) -> Scored:
        with self._lock:
            names, data = self._new("vectors", len(self._vector_names))
            if data:
                block = np.frombuffer(b"".join(data), np.float16).reshape(len(data), -1).astype(np.float32)
                while self._vectors and len(self._vectors[-1]) <= 2 * len(block):
                    block = np.concatenate((self._vectors.pop(), block))
                self._vectors.append(block)
                self._vector_names = np.concatenate((self._vector_names, names))
            names, blocks = self._vector_names, list(self._vectors)
        if not blocks:
            return []
        return _best(np.concatenate([np.vecdot(block, vector) for block in blocks]), names, _on(names, shelves), limit)
