"""One query against several indexes, scored as if they were one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memex.policies.recall.matches import Floats, Ints, Matches, Source
from memex.policies.recall.query import Query
from memex.policies.text import bm25
from memex.search.hot.index import Index

_MAX_TERMS = 64
"""Each takes one bit of `Matches.present`."""
_LENGTH_DAMPING = 0.5


@dataclass(frozen=True, slots=True)
class Part:
    """The pages of one index that a query may see."""

    index: Index
    numbers: Ints
    origin: Callable[[int], str] | None = None
    """From a place in `numbers` to the session that the page comes from; None for the asker's own."""


def _join(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def match(parts: Sequence[Part], query: Query, vector: Floats | None, in_view: frozenset[str] = frozenset()) -> Matches:
    """`parts` must hold at least one page."""
    heaviest = set(sorted(query.weights, key=lambda term: -query.weights[term])[:_MAX_TERMS])
    wanted = [(term, weight) for term, weight in query.weights.items() if term in heaviest]
    terms = np.array([term for term, _ in wanted], np.int64)
    measured = [part.index.measure(part.numbers, terms, vector) for part in parts]
    facts, lengths = _join([m.facts for m in measured]), _join([m.lengths for m in measured])
    bases = np.cumsum([0, *(len(m.lengths) for m in measured)])
    which, chunks = (
        _join([m.terms for m in measured]),
        _join([m.chunks + b for m, b in zip(measured, bases[:-1], strict=True)]),
    )
    sizes, pages = facts["chunks"], len(facts)

    starts = np.flatnonzero(np.diff(which * len(lengths) + chunks, prepend=-1))
    times = np.diff(starts, append=len(chunks))
    which, chunks = which[starts], chunks[starts]
    cells = which * pages + np.arange(pages).repeat(sizes)[chunks]
    counts = np.bincount(cells, times, len(terms) * pages).astype(np.float32).reshape(len(terms), pages)
    # Rarity is taken over the pages in reach alone, so a sibling branch cannot even move a score. Long pages hold
    # most words, so it is the mean of that over pages and that over chunks.
    rarity = sum(
        bm25.rarity(total, holding) / 2
        for total, holding in ((pages, (counts > 0).sum(axis=1)), (len(lengths), np.bincount(which, None, len(terms))))
    )
    weights = (rarity * np.array([weight for _, weight in wanted])).astype(np.float32)
    saturation = bm25.saturation(times, lengths[chunks], max(1.0, lengths.mean()), _LENGTH_DAMPING)
    lexical = np.bincount(chunks, weights[which] * (bm25.K1 + 1) * saturation, len(lengths))
    present = np.zeros(len(lengths), np.uint64)
    np.add.at(present, chunks, np.uint64(1) << which.astype(np.uint64))

    first = sizes.cumsum() - sizes

    def visible(part: Part) -> NDArray[np.bool_]:
        shown = part.index.numbers(in_view)  # First: the index may grow meanwhile.
        flags = np.zeros(len(part.index.pages), np.bool_)
        flags[shown] = True
        return flags[part.numbers]

    def source(at: int) -> Source:
        place = int(first[at])
        for part in parts:
            if at < len(part.numbers):
                return part.index.source(int(part.numbers[at]), place, part.origin(at) if part.origin else "")
            at -= len(part.numbers)
        raise IndexError(at)

    return Matches(
        facts=facts,
        first=first,
        counts=counts,
        weights=weights,
        lexical=lexical.astype(np.float32),
        present=present,
        cosine=_join([m.cosine for m in measured]),
        page_cosine=_join([m.page_cosine for m in measured]),
        lasting=_join([m.lasting for m in measured]),
        rough=_join([m.rough for m in measured]),
        novelty=_join([m.novelty for m in measured]),
        sizes=_join([m.sizes for m in measured]),
        in_view=_join([visible(part) for part in parts]),
        source=source,
    )
