"""Rough vectors for the bulk of a history, at about a hundredth of the encoder's cost.

A text's rough vector is the sum of the encoder's vectors for its word pieces, each taken alone. It lies in the
encoder's own space, so one query vector serves both. A piece goes through the encoder once, when it is first met.
"""

import re
import threading
from collections.abc import Sequence
from itertools import chain

import numpy as np

from memex.policies.recall.kinds import examples
from memex.policies.text.analyzer import terms
from memex.policies.text.escapes import unescape
from memex.search.models.encoder import OnnxEncoder, Vectors

_WORD = re.compile(r"[A-Z]{2,24}(?![a-z])|[^\W\d_][^\W\d_A-Z]{1,23}")
_KEPT_WORDS = 100_000
_COMMON_PIECES = 192


class RoughEncoder:
    """Thread-safe."""

    def __init__(self, encoder: OnnxEncoder) -> None:
        self._encoder, self._lock = encoder, threading.Lock()
        self._words: dict[str, list[int]] = {}
        """The rows of each word's pieces."""
        self._rows: dict[int, int] = {}
        """By piece."""
        self._table = np.eye(1, encoder.size, dtype=np.float32) / 1000
        """The first row is in every sum, so that a text without a word has a direction too."""
        words = _WORD.findall(" ".join(examples()["work"] + examples()["passing"]))
        pieces = list(dict.fromkeys(chain.from_iterable(map(encoder.pieces, words))))[:_COMMON_PIECES]
        common = encoder.encode_pieces(pieces).mean(axis=0)
        self._common = common / max(float(np.linalg.norm(common)), 1e-9)
        """What all lone pieces share, and no sentence has."""

    def encode(self, texts: Sequence[str]) -> Vectors:
        """A row of unit length for each text."""
        words = [_WORD.findall(unescape(text)) for text in texts]
        with self._lock:
            self._learn(set(chain.from_iterable(words)))
            rows, table = [[0, *chain.from_iterable(map(self._words.__getitem__, some))] for some in words], self._table
        sums = np.array([table.take(some, axis=0).sum(axis=0) for some in rows])
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)

    def _learn(self, words: set[str]) -> None:
        if len(self._words) > _KEPT_WORDS:
            self._words.clear()
        split = {word: self._encoder.pieces(word) if terms(word) else [] for word in words.difference(self._words)}
        if new := sorted(set(chain.from_iterable(split.values())).difference(self._rows)):
            vectors, first = self._encoder.encode_pieces(new), len(self._rows) + 1
            if first + len(new) > len(self._table):
                self._table = np.pad(self._table, ((0, len(new) + first // 4), (0, 0)))
            self._table[first : first + len(new)] = vectors - np.outer(np.vecdot(vectors, self._common), self._common)
            self._rows.update(zip(new, range(first, first + len(new)), strict=True))
        self._words.update({word: [self._rows[piece] for piece in pieces] for word, pieces in split.items()})
