"""Whether a turn gets recall, and how much. Fresh tokens cost ten times what cached ones do, and fill the window.

A linear model estimates the turn's *need*: the chance that it needs something which is out of view. The *strength* of a
match says how many times closer it comes than unrelated conversations usually do. `Limits` turns both into a budget.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from memex.policies.recall.matches import Flags, Floats
from memex.policies.recall.query import QUESTION_MARKS, is_step
from memex.policies.recall.ranking import Candidates
from memex.policies.recall.weights import Weights, log_odds, shipped
from memex.policies.situation import Situation
from memex.policies.text.cues import is_acknowledgement, spoken, undated

_GLIMPSE_TOKENS = 160
_RECENT_PAGES = 4
_UNCLEAR_TOKENS = 1800
"""The most that a turn gets if nothing matches it clearly, however large the budget."""


class Limits(NamedTuple):
    """The gate's thresholds. `memex.evals.training.fit_gate` takes each from the turns of labelled conversations."""

    faint_need: float
    """In a very small window, a turn that starts an epoch gets recall if its need is at least this."""
    least_need: float
    full_need: float
    """Between these two, a turn's share of the budget grows from a glimpse to all of it."""
    sure_need: float
    """From this need on, recall may fill half of the window within an epoch, and not only a quarter."""
    overview_need: float
    overview_chance: float
    """With this need, and this chance of its kind, a turn counts as a request for a summary."""
    usual_cosine: float
    usual_coverage: float
    """How close an unrelated conversation usually comes, by meaning and by words. These make a strength of 1."""
    least_strength: float
    clear_strength: float
    plain_share: float
    """A question or a short message is worth a glimpse if this share of its rare words stands only in the archive."""
    good_match: float
    """If a page in view matches a remark this well, the view is taken to cover the remark's subject already."""


class Allowance(NamedTuple):
    budget_tokens: int
    floor: float = 0.0
    """The least confidence that is worth any tokens."""


class Gate(Protocol):
    def opens(self, situation: Situation) -> bool:
        """Whether to search at all."""

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> Allowance:
        """Decide how many tokens recall may take, given what the search found."""


def evidence(situation: Situation, candidates: Candidates, confidence: Floats) -> dict[str, float]:
    """Compute the gate's features for one turn. At least one candidate must be out of view."""
    matches, query, values = candidates.matches, candidates.query, candidates.features
    seen, text = matches.in_view[candidates.pages], undated(spoken(situation.query).strip())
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


def closest(candidates: Candidates) -> tuple[float, float]:
    """The best cosine and the best coverage of the question's words among the pages out of view."""
    away = ~candidates.matches.in_view[candidates.pages]
    cosine, coverage = (float(candidates.features[name][away].max(initial=0)) for name in ("cosine", "coverage"))
    return cosine, coverage


@dataclass(frozen=True, slots=True)
class NeedGate:
    """A turn gets as much of the budget as it is likely to need something that the view lacks."""

    weights: Weights | None = None
    """The gate's model. None selects the shipped one, which differs with and without an encoder."""

    def opens(self, situation: Situation) -> bool:
        return not is_acknowledgement(situation.query) and (situation.epoch_start or not is_step(situation))

    def _need(self, situation: Situation, candidates: Candidates, confidence: Floats, limits: Limits) -> float:
        weights = self.weights or shipped("gate" if candidates.query.kind else "gate_by_words")
        found = evidence(situation, candidates, confidence)
        query = candidates.query
        # The view is on the subject, and the best page out of it has no word to add.
        if not (query.asks or found["words_added"] or query.follows_up) and found["match_in_view"] >= limits.good_match:
            return 0
        # In any language, a question or a short message whose rare words stand only in the archive is worth a glimpse.
        # So is a follow-up, whose borrowed subject is always in view.
        pointed = not query.rest or query.text.endswith(tuple(QUESTION_MARKS))
        plain = (found["words_added"] >= limits.plain_share and pointed) or query.follows_up
        return max(1 / (1 + math.exp(-log_odds(weights, found))), limits.least_need * plain)

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> Allowance:
        away, nothing = ~candidates.matches.in_view[candidates.pages], Allowance(0)
        if not away.any():
            return nothing
        limits = Limits(**shipped("limits" if candidates.query.kind else "limits_by_words"))
        cosine, coverage = closest(candidates)
        strength, best = (
            max(cosine / limits.usual_cosine, coverage / limits.usual_coverage),
            float(confidence[away].max()),
        )
        budget, glimpse = situation.budget_tokens, min(situation.budget_tokens, _GLIMPSE_TOKENS)
        if is_step(situation):
            return Allowance(max(budget // 4, glimpse), 0.03 * best) if strength >= 1 else nothing
        need = self._need(situation, candidates, confidence, limits)
        if strength < limits.least_strength and need < limits.full_need:
            return nothing
        # In a window this small an epoch is a few turns long whatever recall does, so there is little cache to save.
        # But a whole budget brings on the next eviction, which a remark that asks nothing is seldom worth.
        asks = candidates.query.asks or candidates.query.talks
        enough = limits.full_need if not asks else limits.faint_need if situation.epoch_start else limits.least_need
        if situation.window_tokens < 3 * budget and need >= enough:
            return Allowance(budget, 0.001 * best)
        if need < limits.least_need:
            return nothing
        if need >= limits.overview_need and candidates.query.chances.overview >= limits.overview_chance:
            return Allowance(max(budget, situation.overview_tokens), 0.001 * best)
        budget = budget if strength >= limits.clear_strength else min(budget, _UNCLEAR_TOKENS)
        share = min(1.0, (need - limits.least_need) / (limits.full_need - limits.least_need)) ** 2
        # Recall may take a quarter of the window at its full rate, or half where it is sure, and then slows down.
        left = max(
            situation.window_tokens // (2 if need >= limits.sure_need else 4) - situation.spent_tokens, budget // 3
        )
        return Allowance(max(glimpse, min(int(budget * share), left)), best * (0.001 + 0.1 * (1 - share) ** 4))
