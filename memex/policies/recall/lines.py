"""Which line of tool output answers a question.

A page of output has no one subject, so it is as relevant as its best line. Lines are first sifted by their rough
vectors and their novelty, and the encoder reads the most promising ones.

Two linear models then score all lines, one for a question in the line's own words and one for a question in other
words. Each hands out half of the chance, unless a single line plainly has the words. One model for both would fail
where it matters: a paraphrase often shares a word with hundreds of ordinary lines, and every one of those would outrank
the answer. Here they only dilute their own half.
"""

import math
from collections.abc import Mapping

import numpy as np

from memex.policies.recall.matches import OUTPUT, Floats, Ints, Matches
from memex.policies.recall.weights import Weights, log_odds, shipped, softmax

BY_WORDS, BY_MEANING = "line_by_words", "line_by_meaning"
_SURE_COVERAGE, _MOST_BY_WORDS = 0.5, 0.97
"""If a single line has this share of the question's words, the model by words gets this share of the chance."""
_PLAIN_COVERAGE = 0.8
_SENTENCE_CHARS = 64
"""A line that is shorter than this seldom states a whole fact."""
_LEAST_RIVALS = 2000
"""Fewer lines are made up to this number with lines that match nothing, so that none wins for want of rivals."""


def sifting_features(cosine: Floats, novelty: Ints, sizes: Ints) -> dict[str, Floats]:
    """By name, one value for each line. `sizes` are in characters."""
    # Novelty counts by how rare it is: in a log few lines have words of their own, and in source code a quarter do.
    as_novel = np.bincount(novelty)[::-1].cumsum()[::-1]
    return {
        "cosine": np.fmax(cosine, 0),
        "surprise": (np.log(len(novelty) / as_novel) / 4).astype(np.float32)[novelty],
        "short": np.log(np.clip(sizes, 1, _SENTENCE_CHARS) / _SENTENCE_CHARS, dtype=np.float32),
    }


def most_promising(cosine: Floats, novelty: Ints, sizes: Ints, limit: int) -> Ints:
    """The places of the lines that are most worth the encoder's time, best first. `cosine` is of their rough vectors.

    Every other line is chosen by its cosine alone. Otherwise the odd lines of a long run would take all of the places,
    and an answer in ordinary words would never be read.
    """
    values = sifting_features(cosine, novelty, sizes)
    orders = [np.argsort(-scores)[:limit] for scores in (log_odds(shipped("sifting"), values), values["cosine"])]
    return np.array(list(dict.fromkeys(np.stack(orders, axis=1).ravel().tolist()))[:limit], np.intp)


def output_chunks(matches: Matches) -> Ints:
    """The chunks of tool output that the view does not hold."""
    return np.flatnonzero(((matches.facts["kind"] == OUTPUT) & ~matches.in_view).repeat(matches.facts["chunks"]))


def has_the_words(matches: Matches) -> bool:
    """Whether some chunk has nearly all of the question's words, so that a search by meaning would add little."""
    return bool(matches.lexical.max() >= _PLAIN_COVERAGE * matches.weights.sum() > 0)


def line_features(matches: Matches, chunks: Ints) -> dict[str, Floats]:
    """By name, one value for each of these chunks."""
    cosine, rough, lexical = matches.cosine[chunks], matches.rough[chunks], matches.lexical[chunks]
    plain = sifting_features(cosine, matches.novelty[chunks], matches.sizes[chunks])
    read = (cosine == cosine) & ~rough
    return {
        "words": lexical / max(float(matches.lexical.max()), 1e-6),
        "coverage": np.minimum(lexical / max(float(matches.weights.sum()), 1e-6), 1.2),
        "read": read.astype(np.float32),
        "read_cosine": plain["cosine"] * read,
        "rough_cosine": plain["cosine"] * rough,
        "surprise": plain["surprise"],
        "short": plain["short"],
    }


def _shares(weights: Weights, values: Mapping[str, Floats]) -> Floats:
    odds = log_odds(weights, values)
    absent = weights["bias"] + math.log(max(_LEAST_RIVALS - len(odds), 1))
    return softmax(np.append(odds, absent))[:-1]


def line_shares(matches: Matches) -> Floats:
    """For each chunk, the chance that it is the line asked for, given that a line of tool output is."""
    shares, chunks = np.zeros_like(matches.lexical), output_chunks(matches)
    if len(chunks):
        values = line_features(matches, chunks)
        by_words, by_meaning = (_shares(shipped(model), values) for model in (BY_WORDS, BY_MEANING))
        best = by_words.argmax()
        sure = by_words[best] * min(1.0, values["coverage"][best] / _SURE_COVERAGE)
        words = 1.0 if np.isnan(matches.cosine[chunks]).all() else 0.5 + (_MOST_BY_WORDS - 0.5) * sure
        shares[chunks] = words * by_words + (1 - words) * by_meaning
    return shares
