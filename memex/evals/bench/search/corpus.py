"""Synthetic conversations, and an encoder that gives them clustered vectors at a hundredth of a model's cost."""

import binascii
import itertools
import re
from collections.abc import Sequence
from functools import cache
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from memex.policies.tokens import vocabulary
from memex.search.disk.base import key_of
from memex.search.models.encoder import Vectors

TENANT, WORKSPACE = "default", "bench"
SESSION_TOKENS = 50_000
SIZE = 384
RECORD = np.dtype([("key", np.int64), ("vector", np.float16, SIZE)])

_FIELDS, _TOPICS, _TOPIC_WORDS, _TOPIC_TURNS = 200, 4000, 60, 6
_FIELD_WEIGHT = 0.5
"""Chosen so that the cosines of a question's nearest chunks fall off as MiniLM's do on real conversations."""
_COMMON_WORDS = 200
_TOPIC_SHARE, _NAME_SHARE = 0.3, 0.01
_USER_WORDS, _ASSISTANT_WORDS, _SENTENCE_WORDS = (8, 64), (150, 900), 16
_LINE_SENTENCES = 2
_QUESTION_WORDS = 8


@cache
def _words() -> list[str]:
    """The tokenizer's lower-case words, commonest first. Each is one token."""
    pieces = map(binascii.a2b_base64, vocabulary().split()[::2])
    return [piece[1:].decode() for piece in pieces if re.fullmatch(rb" [a-z]{2,9}", piece)]


@cache
def _topics() -> NDArray[np.int64]:
    """The words of each topic, all from one field. A word's field is its rank modulo the number of fields."""
    rows = np.random.default_rng(0).integers(1, len(_words()) // _FIELDS, (_TOPICS, _TOPIC_WORDS))
    return rows * _FIELDS + np.arange(_TOPICS)[:, None] % _FIELDS


def _zipf(rng: np.random.Generator, ranks: int, count: int) -> NDArray[np.int64]:
    return (ranks ** rng.random(count)).astype(np.int64) - 1


def _message(rng: np.random.Generator, topic: int, count: int) -> str:
    known, draws = _words(), rng.random(count)
    own = _topics()[topic, _zipf(rng, _TOPIC_WORDS, count)]
    words = [known[at] for at in np.where(draws < _TOPIC_SHARE, own, _zipf(rng, len(known), count)).tolist()]
    for at in np.flatnonzero(draws < _NAME_SHARE).tolist():
        words[at] += str(rng.integers(10_000))
    sentences = (words[at : at + _SENTENCE_WORDS] for at in range(0, count, _SENTENCE_WORDS))
    ends = itertools.cycle([". "] * (_LINE_SENTENCES - 1) + [".\n"])
    return "".join(" ".join(sentence).capitalize() + next(ends) for sentence in sentences).strip()


def conversation(number: int, tokens: int = SESSION_TOKENS) -> list[str]:
    """User and assistant by turns. Words follow Zipf's law, in part within a topic that changes every few turns."""
    rng, texts, topic = np.random.default_rng([1, number]), list[str](), 0
    while tokens > 0:
        if len(texts) % (2 * _TOPIC_TURNS) == 0:
            topic = int(rng.integers(_TOPICS))
        for limits in (_USER_WORDS, _ASSISTANT_WORDS):
            texts.append(_message(rng, topic, count := int(rng.integers(*limits))))
            tokens -= count + count // _SENTENCE_WORDS + count // 30 + 4
    return texts


def question(rng: np.random.Generator, texts: Sequence[str]) -> tuple[str, int]:
    """Half of the words of some sentence, shuffled, and the position of the message that has it."""
    at = int(rng.integers(len(texts)))
    words = rng.choice(texts[at].split(".")[:-2] or [texts[at]]).strip(".").lower().split()
    return " ".join(rng.permutation(words)[:_QUESTION_WORDS]) + "?", at


class BagEncoder:
    """The sum of a fixed random vector for each word, so texts are near as far as they share rare words or a field."""

    name, size = "bag", SIZE

    def __init__(self, record: BinaryIO | None = None) -> None:
        """Each vector is also written to `record`, which is what exact search is later done on."""
        rng, words = np.random.default_rng(2), _words()
        self._record, self._rows = record, {word: at for at, word in enumerate(words)}
        # Like a model's, the vectors vary more in some directions than in others.
        spectrum = np.arange(1, SIZE + 1) ** -0.4
        rotation = (spectrum[:, None] * np.linalg.qr(rng.standard_normal((SIZE, SIZE)))[0]).astype(np.float32)
        rarity = np.minimum(1, np.arange(1, len(words) + 1, dtype=np.float32) / _COMMON_WORDS)
        fields = rng.standard_normal((_FIELDS, SIZE), np.float32)[np.arange(len(words)) % _FIELDS]
        own = rng.standard_normal((len(words), SIZE), np.float32)
        self._table = ((own + _FIELD_WEIGHT * fields) @ rotation) * rarity[:, None]

    def encode(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        vectors, rows = np.empty((len(texts), SIZE), np.float32), self._rows
        for vector, text in zip(vectors, texts, strict=True):
            words = text.lower().replace(".", "").rstrip("?").split()
            self._table.take([0, *[rows.get(word, 0) for word in words]], axis=0).sum(axis=0, out=vector)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        if self._record and not query:
            records = np.empty(len(texts), RECORD)
            records["key"], records["vector"] = [key_of(TENANT, text) for text in texts], vectors
            self._record.write(records.tobytes())
            self._record.flush()
        return vectors
