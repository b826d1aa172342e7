"""Which line of tool output answers a question.

A page of output has no one subject, so it is as relevant as its best line. Lines are first sifted by their rough
vectors and their novelty, and the encoder reads the most promising ones.

Two linear models then score all lines, one for a question in the line's own words and one for a question in other
words. Each hands out half of the chance, unless a single line plainly has the words. One model for both would fail
where it matters: a paraphrase often shares a word with hundreds of ordinary lines, and every one of those would outrank
the answer. Here they only dilute their own half.
"""

import numpy as np

from memex.policies.recall.matches import OUTPUT, Floats, Ints, Matches
from memex.policies.recall.weights import log_odds, shipped, softmax

BY_WORDS, BY_MEANING = "line_by_words", "line_by_meaning"
_SURE_COVERAGE, _MOST_BY_WORDS = 0.5, 0.97
"""One line alone with this much of the question's words leaves the other model next to nothing."""


def sifting_features(cosine: Floats, novelty: Ints) -> dict[str, Floats]:
    return {"cosine": np.fmax(cosine, 0), "novel": (novelty > 0).astype(np.float32), "novelty": novelty / np.float32(4)}


def promise(cosine: Floats, novelty: Ints) -> Floats:
    """For each line, how well worth the encoder's time it is. `cosine` is that of its rough vector."""
    return log_odds(shipped("sifting"), sifting_features(cosine, novelty))


def output_chunks(matches: Matches) -> Ints:
    """The chunks of tool output that the view does not hold."""
    return np.flatnonzero(((matches.facts["kind"] == OUTPUT) & ~matches.in_view).repeat(matches.facts["chunks"]))


def line_features(matches: Matches, chunks: Ints) -> dict[str, Floats]:
    """By name, one value for each of these chunks."""
    cosine, rough, lexical = matches.cosine[chunks], matches.rough[chunks], matches.lexical[chunks]
    read, plain = (cosine == cosine) & ~rough, sifting_features(cosine, matches.novelty[chunks])
    return {
        "words": lexical / max(float(lexical.max()), 1e-6),
        "coverage": np.minimum(lexical / max(float(matches.weights.sum()), 1e-6), 1.2),
        "read": read.astype(np.float32),
        "read_cosine": plain["cosine"] * read,
        "rough_cosine": plain["cosine"] * rough,
        "novel": plain["novel"],
        "novelty": plain["novelty"],
    }


def line_shares(matches: Matches) -> Floats:
    """For each chunk, the chance that it is the line asked for, given that one of `output_chunks` is."""
    shares, chunks = np.zeros_like(matches.lexical), output_chunks(matches)
    if len(chunks):
        values = line_features(matches, chunks)
        by_words, by_meaning = (softmax(log_odds(shipped(model), values)) for model in (BY_WORDS, BY_MEANING))
        best = by_words.argmax()
        sure = by_words[best] * min(1.0, values["coverage"][best] / _SURE_COVERAGE)
        words = 1.0 if np.isnan(matches.cosine[chunks]).all() else 0.5 + (_MOST_BY_WORDS - 0.5) * sure
        shares[chunks] = words * by_words + (1 - words) * by_meaning
    return shares
