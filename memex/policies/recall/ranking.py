"""Selection in two stages: a filter keeps the pages that may be relevant, and a reranker says how likely each is."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

import numpy as np

from memex.policies.recall.features import features, glance
from memex.policies.recall.matches import USER, Flags, Floats, Ints, Matches
from memex.policies.recall.query import Query

Weights = Mapping[str, float]


@cache
def shipped(name: str) -> Weights:
    """One model of `weights.json`, which `memex.evals.training.shipped` fits."""
    weights: Weights = json.loads(files(__package__).joinpath("weights.json").read_bytes())[name]
    return weights


def log_odds(weights: Weights, values: Mapping[str, Any]) -> Floats:
    names = [name for name in weights if name != "bias"]
    columns = np.array([values[name] for name in names], np.float32)
    return np.asarray(np.einsum("f,f...->...", np.array([weights[name] for name in names]), columns) + weights["bias"])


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
    among: Flags | None = None
    """By page, whether it may be kept at all."""

    def keep(self, matches: Matches, query: Query) -> Candidates:
        seen = glance(matches, query)
        score = seen.match + 0.3 * np.maximum(seen.lexical, seen.dense) + 0.4 * seen.dated
        score[1:] += 0.5 * np.maximum(seen.match[:-1], 0)
        score[2:] += 0.15 * np.maximum(seen.match[:-2], 0)
        score[:-1] += 0.3 * np.maximum(seen.match[1:], 0)
        score += (score > 0) * (0.3 * (matches.facts["kind"] == USER)) + 0.5 * (matches.facts["rules"] & query.requests)
        score += 0.5 * query.chances.advice * np.maximum.reduceat(matches.lasting, matches.first)
        if matches.standing is not None:
            score += np.abs(matches.standing)
        pages = np.flatnonzero(score > 0 if self.among is None else (score > 0) & self.among)
        if len(pages) > self.limit:
            pages = np.sort(pages[np.argpartition(score[pages], -self.limit)[-self.limit :]])
        return Candidates(matches, query, pages, features(matches, query, seen, pages))


@dataclass(frozen=True, slots=True)
class LinearReranker:
    weights: Weights | None = None
    """By default the shipped ones, with or without an encoder."""

    def confidence(self, candidates: Candidates) -> Floats:
        weights = self.weights or shipped("ranker" if candidates.query.kind else "ranker_by_words")
        # Of two pages that are otherwise alike, the newer one is the better guess.
        odds = log_odds(weights, candidates.features) + 0.1 * candidates.pages / len(candidates.matches.facts)
        return np.asarray(1 / (1 + np.exp(-odds)), np.float32)
