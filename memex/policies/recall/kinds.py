"""What kind of thing a user says, judged from its vector.

The model is fitted on `kinds.txt` with whichever encoder is in use, so a multilingual one carries it to its languages.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np

from memex.policies.recall.matches import Floats
from memex.policies.text.analyzer import UNSPACED

_STEPS, _STRIDE, _MOMENTUM, _PENALTY = 120, 30.0, 0.85, 3e-4
_FRAME_SHARE = 0.7
_WORDING_SCALE = 1.5
_WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|')+")


class Kind(NamedTuple):
    """The chance of each kind, from 0 to 1."""

    lasting: float = 0.0
    """It states a rule, a preference, a decision or a fact about the user."""
    passing: float = 0.0
    """It reacts, or tells of something that will not matter for long."""
    advice: float = 0.0
    work: float = 0.0
    """It sets a task, or asks for general knowledge."""
    own_past: float = 0.0
    """It asks about something that the user has told."""
    your_past: float = 0.0
    """It asks what the assistant said."""
    overview: float = 0.0


@cache
def examples() -> dict[str, list[str]]:
    """By kind, in the order of its fields."""
    sections = files(__package__).joinpath("kinds.txt").read_text("utf-8").split("\n[")[1:]
    found = {name: body.strip().splitlines() for name, _, body in (section.partition("]") for section in sections)}
    return {name: found[name] for name in Kind._fields}


def _softmax(odds: Floats) -> Floats:
    raised = np.exp(odds - odds.max(axis=1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=1, keepdims=True), np.float32)


@dataclass(frozen=True, slots=True)
class Classifier:
    """A multinomial logistic regression. An encoder that cannot tell the examples apart gives every kind one chance."""

    centre: Floats
    weights: Floats
    frames: Floats
    """Columns that span what questions about the past have in common."""

    @classmethod
    def of(cls, encoder: str, encode: Callable[[Sequence[str]], Floats]) -> Self:
        """Load the shipped classifier if it was fitted with this encoder. Otherwise fit one, which takes a second."""
        with files(__package__).joinpath("kinds.npz").open("rb") as file, np.load(file) as known:
            return cls(*(known[one.name] for one in fields(cls))) if known["encoder"] == encoder else cls.fit(encode)

    @classmethod
    def fit(cls, encode: Callable[[Sequence[str]], Floats]) -> Self:
        groups = list(examples().values())
        vectors, sizes = encode([text for group in groups for text in group]), np.array(list(map(len, groups)))
        wanted = np.eye(len(groups), dtype=np.float32).repeat(sizes, axis=0)
        # A kind counts by the root of its size, which is about how common it is.
        shares = (sizes**-0.5 / (sizes**0.5).sum()).repeat(sizes).astype(np.float32)
        centre = shares @ vectors
        rows, weights = vectors - centre, np.zeros((vectors.shape[1], len(groups)), np.float32)
        speed = np.zeros_like(weights)
        for _ in range(_STEPS):
            slope = rows.T @ ((_softmax(rows @ weights) - wanted) * shares[:, None]) + _PENALTY * weights
            speed = _MOMENTUM * speed - _STRIDE * slope
            weights += speed
        past = [Kind._fields.index(name) for name in ("own_past", "your_past", "overview")]
        return cls(centre, weights, np.linalg.qr(vectors.T @ wanted[:, past])[0])

    def chances(self, vectors: Floats) -> Floats:
        """A row for each vector, in the order of `Kind`'s fields."""
        return _softmax(np.einsum("vd,dk->vk", vectors - self.centre, self.weights))

    def kind(self, vector: Floats) -> Kind:
        return Kind(*self.chances(vector[None])[0].tolist())

    def subject(self, vector: Floats) -> Floats:
        """Remove most of "what did I say about" from a question's vector, so that the vector points at the subject."""
        return np.asarray(vector - _FRAME_SHARE * (self.frames @ (vector @ self.frames)), np.float32)


def _grams(text: str) -> set[str]:
    words = ["", *_WORD.findall(text.lower().replace("’", "'"))]
    return {*words[1:], *map(" ".join, pairwise(words))}


@cache
def _gram_odds() -> dict[str, float]:
    others = [text for name, group in examples().items() if name != "lasting" for text in group]
    lasting, other = (Counter(chain.from_iterable(map(_grams, group))) for group in (examples()["lasting"], others))
    # Smoothed so that a word which is as common on both sides says nothing.
    ratio = lasting.total() / other.total()
    return {gram: math.log((lasting[gram] / ratio + 1) / (other[gram] + 1)) for gram in lasting + other}


def wording_odds(sentence: str) -> float:
    """Log-odds that it is meant to last, by naive Bayes over its words and their pairs. Near 0 in an unknown language.

    It is blind to the subject, by which a vector is easily misled.
    """
    grams, known = _grams(sentence), _gram_odds()
    return _WORDING_SCALE * sum(known.get(gram, 0) for gram in grams) / math.sqrt(len(grams) + 1)
