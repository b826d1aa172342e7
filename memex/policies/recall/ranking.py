"""Selection in two stages: a filter keeps the pages that may be relevant, and a reranker says how likely each is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from memex.policies.recall.features import features, glance
from memex.policies.recall.matches import OUTPUT, USER, Flags, Floats, Ints, Matches
from memex.policies.recall.query import Query
from memex.policies.recall.weights import Weights, log_odds, part, shipped, softmax

_LEAST_LINE_SHARE = 1e-3
_OWN_SHARE = 0.1
"""How much of a page of output's confidence stays the reranker's, when the rest follows its lines."""
_MOST_ODDS = 1e6


@dataclass(frozen=True, slots=True)
class Candidates:
    """The pages that passed the filter, those in view included."""

    matches: Matches
    query: Query
    pages: Ints
    """Their places in `matches`, ascending."""
    features: Mapping[str, Floats]
    """By name, one value for each. `match`, `coverage` and `cosine` are always among them."""
    lines: Floats
    """By chunk of `matches`, the chance that it is the line of tool output that is asked for."""

    def chunk_scores(self) -> Floats:
        """By chunk, a number that says which parts of its page to quote first."""
        matches = self.matches
        prose = matches.lexical / max(float(matches.lexical.max()), 1e-6) + 3 * np.fmax(matches.cosine, 0)
        best = np.maximum.reduceat(self.lines, matches.first).repeat(matches.facts["chunks"])
        return np.where(best > 0, 3 * self.lines / np.maximum(best, 1e-30), prose)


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
        score += np.minimum(100 * seen.best_line, 2) * (seen.best_line > _LEAST_LINE_SHARE)
        if matches.standing is not None:
            score += np.abs(matches.standing)
        pages = np.flatnonzero(score > 0 if self.among is None else (score > 0) & self.among)
        if len(pages) > self.limit:
            pages = np.sort(pages[np.argpartition(score[pages], -self.limit)[-self.limit :]])
        return Candidates(matches, query, pages, features(matches, query, seen, pages), seen.lines)


def odds_of(confidence: Floats) -> Floats:
    """Turn chances into odds. Chances stop at 1, while odds keep a sure page apart from a very sure one."""
    return np.asarray(confidence / np.maximum(1 - confidence, 1 / _MOST_ODDS), np.float32)


def turn_features(query: Query) -> dict[str, float]:
    """Compute the features that tell a turn of ongoing work from a question about a fact."""
    kind = query.chances
    return {
        "talks": query.talks,
        "asks": query.asks,
        "past": kind.own_past + kind.your_past + kind.overview,
        "advice": kind.advice,
        "work": kind.work + kind.passing,
        "looks_back": query.looks_back,
        "terms": math.log1p(len(query.weights)) / 2,
    }


def _shipped_ranker(query: Query) -> Weights:
    return shipped("ranker" if query.kind else "ranker_by_words")


def ongoing_chance(query: Query, weights: Weights | None = None) -> float:
    """The chance that a turn carries on some work, and does not ask for a fact. `weights` are those of a ranker."""
    return 1 / (1 + math.exp(-log_odds(part(weights or _shipped_ranker(query), "turn"), turn_features(query))))


@dataclass(frozen=True, slots=True)
class LinearReranker:
    """A linear model for questions about facts, blended with one for ongoing work by the kind of turn.

    A question needs the page that matches it best. "Let's go on with the plan" needs the latest substantial messages
    on its subject. One model for both fits the few examples of ongoing work by heart, and does badly on new ones.
    """

    weights: Weights | None = None
    """None selects the shipped weights. Only weights with the parts `ongoing` and `turn` are blended."""

    def confidence(self, candidates: Candidates) -> Floats:
        weights = self.weights or _shipped_ranker(candidates.query)
        # Of two pages that are otherwise alike, the newer one is the better guess.
        newer = 0.1 * candidates.pages / len(candidates.matches.facts)
        odds = np.exp(np.minimum(log_odds(part(weights, ""), candidates.features) + newer, 30))
        away = ~candidates.matches.in_view[candidates.pages]
        if (ongoing := part(weights, "ongoing")) and away.any():
            blend = ongoing_chance(candidates.query, weights)
            shares = softmax(log_odds(ongoing, candidates.features)[away])
            odds[away] = (1 - blend) * odds[away] + blend * shares * odds[away].sum()
        return np.asarray(odds / (1 + odds), np.float32)


def by_lines(candidates: Candidates, confidence: Floats) -> Floats:
    """Keep the total confidence in tool output, but share it among the output's pages by their best lines."""
    matches, pages = candidates.matches, candidates.pages
    output = (matches.facts["kind"][pages] == OUTPUT) & ~matches.in_view[pages]
    if not output.any():
        return confidence
    odds, shares = odds_of(confidence), np.maximum.reduceat(candidates.lines, matches.first)[pages[output]]
    total = max(float(candidates.lines.sum()), 1e-30)
    odds[output] = _OWN_SHARE * odds[output] + (1 - _OWN_SHARE) * odds[output].sum() * shares / total
    return np.asarray(odds / (1 + odds), np.float32)
