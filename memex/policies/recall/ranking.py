"""Selection in two stages: a filter keeps the pages that may be relevant, and a reranker says how likely each is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from memex.policies.recall.features import features, glance
from memex.policies.recall.matches import USER, Floats, Ints, Matches
from memex.policies.recall.query import Query

# Rounded from a logistic regression over three fifths of the conversations named in docs/recall.md.
WEIGHTS = {
    "rank": 0.9,
    "rank_in_kind": 1.5,
    "coverage": 1.3,
    "cosine": 0.8,
    "nearest": 0.7,
    "either": 1.2,
    "words_over_meaning": -0.9,
    "context": 2.2,
    "surroundings": 1.5,
    "common_topic": -3.7,
    "answers_match": 1.7,
    "follows_short_match": 0.9,
    "precedes_match": 0.5,
    "continues_match": 0.5,
    "corrects_match": 0.3,
    "dated": 1.0,
    "named_speaker": 1.6,
    "length": 0.3,
    "specific": 0.7,
    "first_person": 0.9,
    "rule": 1.1,
    "rule_for_request": 2.2,
    "output": 1.7,
    "user": 0.7,
    "assistant_asked_of_user": -0.7,
    "opens_day": 0.4,
    "words_for_request": -0.7,
    "user_words": 0.6,
    "user_meaning": 0.4,
    "user_asked_of": 0.3,
    "user_acknowledges": -1.4,
    "user_long": -0.9,
    "assistant_asked_of": 0.1,
    "assistant_echoes": -3.3,
    "assistant_long": -0.3,
    "standing": 1.5,  # Set, not fitted: those conversations were read without triples.
    "bias": -7.4,
}
# For a search, where the best match is wanted whoever said it.
SEARCH_WEIGHTS = {
    "match": 3.8,
    "coverage": 1.4,
    "cosine": 0.9,
    "either": 2.1,
    "nearest": 1.0,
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
