"""Selection in two stages: a filter keeps the pages that may be relevant, and a reranker says how likely each is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from memex.policies.recall.features import features, glance
from memex.policies.recall.matches import USER, Floats, Ints, Matches
from memex.policies.recall.query import Query

# Rounded from a fit on the conversations named in docs/recall.md. Fit on no data that is for non-commercial use.
WEIGHTS = {
    "rank_in_kind": 0.3,
    "coverage": 1.2,
    "cosine": 1.1,
    "either": 2.7,
    "words_over_meaning": -0.2,
    "words_over_meaning_unworded": -2.7,
    "common_topic": -1.6,
    "answers_match": 0.3,
    "follows_short_match": 0.5,
    "precedes_match": 0.2,
    "continues_match": 0.1,
    "specific": 1.0,
    "echo": -0.7,
    "rule": 1.3,
    "rule_for_request": 2.6,
    "words_for_request": -0.3,
    "output": 0.4,
    "output_meaning": 1.9,
    "output_stands_out": 1.4,
    "user": 0.2,
    "user_meaning": 0.3,
    "user_acknowledges": -0.7,
    "user_long": -0.7,
    "assistant": -0.2,
    "assistant_asked_of": 1.1,
    "assistant_asked_of_user": -1.7,
    "assistant_for_overview": 2.0,
    "assistant_answers": 1.3,
    "assistant_echoes": -0.1,
    "assistant_long": -0.9,
    # These five are set, not fitted: that data has few dates and no chat between people.
    "context": 3.0,
    "surroundings": 1.0,
    "dated": 2.0,
    "named_speaker": 2.0,
    "first_person": 0.5,
    # So are these two: the labels there count an outdated value as much as its correction.
    "corrects_match": 1.2,
    "standing": 1.5,
    "bias": -8.5,
}
# For a search, where the best match is wanted whoever said it.
SEARCH_WEIGHTS = {
    "match": 3.8,
    "coverage": 1.4,
    "cosine": 0.9,
    "either": 2.6,
    "dated": 1.6,
    "standing": 1.5,
    "bias": -8.0,
}


@dataclass(frozen=True, slots=True)
class Candidates:
    """The pages that passed the filter, those in view included."""

    matches: Matches
    query: Query
    pages: Ints
    """Their places in `matches`, ascending."""
    features: Mapping[str, Floats]
    """By name, one value for each. `match`, `coverage` and `cosine` are always among them."""


class Filter(Protocol):
    def keep(self, matches: Matches, query: Query) -> Candidates: ...


class Reranker(Protocol):
    def confidence(self, candidates: Candidates) -> Floats:
        """For each, the chance from 0 to 1 that the answer needs it."""


@dataclass(frozen=True, slots=True)
class RelevanceFilter:
    """Keeps what matches by words, meaning or date, or stands next to something that does."""

    limit: int = 256

    def keep(self, matches: Matches, query: Query) -> Candidates:
        seen = glance(matches, query)
        score = seen.match + 0.3 * np.maximum(seen.lexical, seen.dense) + 0.4 * seen.dated
        score[1:] += 0.5 * np.maximum(seen.match[:-1], 0)
        score[2:] += 0.15 * np.maximum(seen.match[:-2], 0)
        score[:-1] += 0.3 * np.maximum(seen.match[1:], 0)
        score += (score > 0) * (0.3 * (matches.facts["kind"] == USER)) + 0.5 * (matches.facts["rules"] & query.requests)
        if matches.standing is not None:
            score += np.abs(matches.standing)
        pages = np.flatnonzero(score > 0)
        if len(pages) > self.limit:
            pages = np.sort(pages[np.argpartition(score[pages], -self.limit)[-self.limit :]])
        return Candidates(matches, query, pages, features(matches, query, seen, pages))


@dataclass(frozen=True, slots=True)
class LinearReranker:
    weights: Mapping[str, float] = field(default_factory=WEIGHTS.copy)

    def confidence(self, candidates: Candidates) -> Floats:
        names = [name for name in self.weights if name != "bias"]
        columns = np.array([candidates.features[name] for name in names])
        logit = np.einsum("f,fp->p", np.array([self.weights[name] for name in names]), columns) + self.weights["bias"]
        # Of two pages that are otherwise alike, the newer one is the better guess.
        logit += 0.1 * candidates.pages / len(candidates.matches.facts)
        return np.asarray(1 / (1 + np.exp(-logit)), np.float32)
