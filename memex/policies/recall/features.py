"""The evidence for each page, as numbers on scales that hold from one conversation to the next."""

import numpy as np

from memex.policies.recall import dates
from memex.policies.recall.matches import ASSISTANT, OUTPUT, USER, Floats, Ints, Matches
from memex.policies.recall.query import Query

_TOPIC = np.array([1, 2, 3, 4, 5, 4, 3, 2, 1], np.float32) / 25


def days(matches: Matches) -> Ints:
    """When each page was said. A stamp in the text holds for the pages that were archived with it."""
    archived, stamps = matches.facts["day"], matches.facts["stamp"]
    if not stamps.any():
        return archived
    latest = np.maximum.accumulate(np.where(stamps != 0, np.arange(len(stamps)), 0))
    return np.where((stamps[latest] != 0) & (archived[latest] == archived), stamps[latest], archived)


def _shift(values: Floats, by: int) -> Floats:
    """Each page gets the value of the page `by` places before it."""
    moved = np.zeros_like(values)
    if by > 0:
        moved[..., by:] = values[..., :-by]
    else:
        moved[..., :by] = values[..., -by:]
    return moved


def _relative(scores: Floats) -> Floats:
    return scores / max(float(scores.max()), 1e-6)


def _bm25(counts: Floats, lengths: Floats, weights: Floats) -> Floats:
    damping = 1.2 * (0.4 + 0.6 * lengths / max(1.0, float(lengths.mean())))
    return np.asarray(np.einsum("t,tp->p", weights, counts / (counts + damping)), np.float32)


def _closeness(cosine: Floats, lexical: Floats) -> Floats:
    """1 for the nearest page and 0 for a typical one. Words stand in for a vector that is yet to come."""
    known = cosine == cosine
    if not known.any():
        return lexical
    values = cosine[known]
    typical = float(values.mean())
    return np.where(known, (cosine - typical) / max(float(values.max()) - typical, 0.2), lexical * 0.8)


def features(matches: Matches, query: Query) -> dict[str, Floats]:
    facts = matches.facts
    lengths = facts["length"].astype(np.float32)
    lexical = _relative(np.maximum.reduceat(matches.lexical, matches.first))
    page_lexical = _relative(_bm25(matches.counts, lengths, matches.weights))
    dense = _closeness(np.fmax.reduceat(matches.cosine, matches.first), lexical)
    page_dense = _closeness(matches.page_cosine, page_lexical)
    return {"lexical": lexical, "page_lexical": page_lexical, "dense": dense, "page_dense": page_dense}
