"""Whether a turn gets recall, and how much. Fresh tokens cost ten times what cached ones do, and fill the window."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from memex.policies.recall.matches import Flags, Floats
from memex.policies.recall.query import QUESTION_MARKS, is_step
from memex.policies.recall.ranking import Candidates, Weights, log_odds, shipped
from memex.policies.situation import Situation
from memex.policies.text.cues import is_acknowledgement, spoken

_GLIMPSE_TOKENS = 160
_LEAST_NEED, _FULL_NEED = 0.15, 0.55
"""Between these a turn's share of the budget grows from a glimpse to all of it."""
_FAINT_NEED, _SURE_NEED = 0.03, 0.75
_OVERVIEW_NEED, _OVERVIEW_CHANCE = 0.48, 0.4
"""From this need, and this chance of its kind, a turn counts as a request for a summary."""
_USUAL_COSINE, _USUAL_COVERAGE = 0.3, 0.25
"""The closest that unrelated conversations usually come."""
_CLEAR_STRENGTH, _UNCLEAR_TOKENS = 1.6, 1800
"""Three in four labelled questions come this many times closer. A turn that does not gets at most so many tokens."""
_PLAIN_SHARE, _GOOD_MATCH = 0.4, 0.85
_RECENT_PAGES = 4


class Allowance(NamedTuple):
    budget_tokens: int
    floor: float = 0.0
    """The least confidence that is worth any tokens."""


class Gate(Protocol):
    def opens(self, situation: Situation) -> bool:
        """Whether to search at all."""

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> Allowance:
        """What recall may take, given what the search found."""


def evidence(situation: Situation, candidates: Candidates, confidence: Floats) -> dict[str, float]:
    """What speaks for and against a turn's needing something that is out of view. Some candidate must be."""
    matches, query, values = candidates.matches, candidates.query, candidates.features
    seen, text = matches.in_view[candidates.pages], spoken(situation.query).strip()
    recent = candidates.pages >= len(matches.facts) - _RECENT_PAGES

    def best(name: str, where: Flags) -> float:
        return float(values[name][where].max(initial=0))

    held = matches.counts[:, matches.in_view].any(axis=1)
    top = np.argmax(confidence * ~seen)
    total, adds = max(float(matches.weights.sum()), 1e-6), ~held & (matches.counts[:, candidates.pages[top]] > 0)
    return {
        **query.chances._asdict(),
        "looks_back": query.looks_back or query.to_assistant,
        "question_mark": any(mark in text for mark in QUESTION_MARKS),
        "length": math.log1p(min(len(text.encode(errors="replace")), 2000) / 100),
        "cosine_away": best("cosine", ~seen),
        "cosine_in_view": best("cosine", seen),
        "cosine_recent": best("cosine", seen & recent),
        "coverage_away": best("coverage", ~seen),
        "coverage_recent": best("coverage", seen & recent),
        "match_in_view": best("match", seen),
        "match_recent": best("match", seen & recent),
        "lasting_for_advice": best("lasting_meaning_for_advice", ~seen),
        "share_away": float(confidence[~seen].sum() / max(float(confidence.sum()), 1e-9)),
        "share_recent": math.log(float(confidence[recent].sum() / max(float(confidence.sum()), 1e-9)) + 1e-3) / 3,
        "share_of_best": float(confidence[top] / max(float(confidence.sum()), 1e-9)),
        "words_held": float(matches.weights[held].sum()) / total,
        "words_added": float(matches.weights[adds].sum())
        / max(float(matches.weights[matches.counts.any(axis=1)].sum()), 1e-6),
    }


@dataclass(frozen=True, slots=True)
class NeedGate:
    """A turn gets as much of the budget as it is likely to need something that the view lacks."""

    weights: Weights | None = None
    """By default the shipped ones, with or without an encoder."""

    def opens(self, situation: Situation) -> bool:
        return not is_acknowledgement(situation.query) and (situation.epoch_start or not is_step(situation))

    def _need(self, situation: Situation, candidates: Candidates, confidence: Floats) -> float:
        weights = self.weights or shipped("gate" if candidates.query.kind else "gate_by_words")
        found = evidence(situation, candidates, confidence)
        query = candidates.query
        # The view is on the subject, and the best page out of it has no word to add.
        if not (query.asks or found["words_added"] or query.follows_up) and found["match_in_view"] >= _GOOD_MATCH:
            return 0
        # In any language, a short message whose rare words stand only in the archive is worth a glimpse.
        # So is a follow-up, whose borrowed subject is always in view.
        plain = (found["words_added"] >= _PLAIN_SHARE and not query.rest) or query.follows_up
        return max(1 / (1 + math.exp(-log_odds(weights, found))), _LEAST_NEED * plain)

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> Allowance:
        away, nothing = ~candidates.matches.in_view[candidates.pages], Allowance(0)
        if not away.any():
            return nothing
        cosine, coverage = (float(candidates.features[name][away].max()) for name in ("cosine", "coverage"))
        strength, best = max(cosine / _USUAL_COSINE, coverage / _USUAL_COVERAGE), float(confidence[away].max())
        budget, glimpse = situation.budget_tokens, min(situation.budget_tokens, _GLIMPSE_TOKENS)
        if is_step(situation):
            return Allowance(max(budget // 4, glimpse), 0.03 * best) if strength >= 1 else nothing
        need = self._need(situation, candidates, confidence)
        if strength < 0.4 and need < _FULL_NEED:
            return nothing
        # In a window this small an epoch is a few turns long whatever recall does, so there is little cache to save.
        if situation.window_tokens < 3 * budget and need >= (_FAINT_NEED if situation.epoch_start else _LEAST_NEED):
            return Allowance(budget, 0.001 * best)
        if need < _LEAST_NEED:
            return nothing
        if need >= _OVERVIEW_NEED and candidates.query.chances.overview >= _OVERVIEW_CHANCE:
            return Allowance(max(budget, situation.overview_tokens), 0.001 * best)
        budget = budget if strength >= _CLEAR_STRENGTH else min(budget, _UNCLEAR_TOKENS)
        share = min(1.0, (need - _LEAST_NEED) / (_FULL_NEED - _LEAST_NEED)) ** 2
        # Recall may take a quarter of the window at its full rate, or half where it is sure, and then slows down.
        left = max(situation.window_tokens // (2 if need >= _SURE_NEED else 4) - situation.spent_tokens, budget // 3)
        return Allowance(max(glimpse, min(int(budget * share), left)), best * (0.001 + 0.1 * (1 - share) ** 4))
