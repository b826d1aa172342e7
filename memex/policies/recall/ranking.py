"""Selection in two stages: a filter keeps the pages that may be relevant, and a reranker says how likely each is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from memex.policies.recall.features import features
from memex.policies.recall.matches import Floats, Ints, Matches
from memex.policies.recall.query import Query


@dataclass(frozen=True, slots=True)
class Candidates:
    """The pages that passed the filter, those in view included."""

    matches: Matches
    query: Query
    pages: Ints
    """Their places in `matches`."""
    features: Mapping[str, Floats]
    """By name, one value for each."""


class Filter(Protocol):
    def keep(self, matches: Matches, query: Query) -> Candidates: ...


class Reranker(Protocol):
    def confidence(self, candidates: Candidates) -> Floats:
        """For each, the chance from 0 to 1 that the answer needs it."""


@dataclass(frozen=True, slots=True)
class RelevanceFilter:
    limit: int = 256

    def keep(self, matches: Matches, query: Query) -> Candidates:
        values = features(matches, query)
        score = values["lexical"] + values["dense"]
        pages = np.argsort(-score)[: self.limit]
        pages = np.sort(pages[score[pages] > 0])
        return Candidates(matches, query, pages, {name: column[pages] for name, column in values.items()})


class LinearReranker:
    def confidence(self, candidates: Candidates) -> Floats:
        logit = 2 * sum(candidates.features.values(), np.float32(0)) - 7
        return np.asarray(1 / (1 + np.exp(-logit)), np.float32)
