"""Fitting how much recall quotes: the gate's model, each of its thresholds, and the price at which packing stops."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from sklearn.linear_model import LogisticRegression

from memex.config.recall import RecallPolicy
from memex.evals.training.fit_ranking import ONGOING, WORTH, Seen
from memex.policies.learned.inputs import sigmoid
from memex.policies.recall import gate, subjects
from memex.policies.recall.matches import Floats
from memex.policies.recall.packing import Room, ValuePacker
from memex.policies.recall.query import is_step
from memex.policies.recall.ranking import Candidates, LinearReranker, by_lines
from memex.policies.recall.weights import Weights, log_odds

_NEEDY_SHARE = 0.25
"""The gate is fitted as if so many of a chat's turns needed recall."""
_PRICES = tuple(step / 100 for step in range(4, 31))
_SPENT_SHARE = 0.65
"""The share of the budget that a question's quotes may take on average. With the closing line it is three quarters."""


def _is_needy(seen: Seen) -> bool | None:
    """None for a question whose evidence is in view, which says nothing either way."""
    occasion, found = seen
    if occasion.question is None:
        return False
    return None if found.matches.in_view[list(occasion.question.evidence)].all() else True


def fit_gate(turns: Sequence[Seen], unrelated: Sequence[Seen], ranker: Weights) -> tuple[Weights, Weights]:
    """The gate's model and its `Limits`, from chats replayed turn by turn and from questions put to the wrong chat.

    Each source counts by the root of its size, among the turns that need recall and among the ordinary ones.
    """
    known = [one for one in turns if _is_needy(one) is not None]
    rows = [gate.evidence(o.situation, c, by_lines(c, LinearReranker(ranker).confidence(c))) for o, c in known]
    columns = {name: np.array([row[name] for row in rows], np.float32) for name in rows[0]}
    groups = [(one[0].conversation.dataset, _is_needy(one)) for one in known]
    sizes, needy = Counter(groups), np.array([group[1] for group in groups])
    worth = np.array([WORTH.get(group[0], 1) / math.sqrt(sizes[group]) for group in groups])
    worth *= np.where(needy, _NEEDY_SHARE / worth[needy].sum(), (1 - _NEEDY_SHARE) / worth[~needy].sum()) * len(worth)
    model = LogisticRegression(C=0.5, max_iter=500).fit(np.stack(list(columns.values()), axis=1), needy, worth)
    fitted = {**dict(zip(columns, model.coef_[0].tolist(), strict=True)), "bias": model.intercept_[0]}
    weights = {name: round(float(value), 2) for name, value in fitted.items()}

    need = sigmoid(log_odds(weights, columns))
    summaries = np.array([bool(one.question and one.question.category == "summarization") for one, _ in known])
    by_chance = np.array([gate.closest(found) for _, found in unrelated])
    usual = np.maximum(np.median(by_chance, axis=0), 0.01)
    strength = (np.array([gate.closest(found) for _, found in known]) / usual).max(axis=1)
    # Each is the value that this percentage of the turns stays under: of the ordinary ones, or of those in need.
    limits = gate.Limits(
        faint_need=np.percentile(need[~needy], 25),
        least_need=np.percentile(need[~needy], 75),
        full_need=np.percentile(need[~needy], 96),
        sure_need=np.percentile(need[~needy], 99),
        overview_need=np.percentile(need[summaries if summaries.any() else needy], 5),
        overview_chance=max(np.percentile(columns["overview"][~needy], 97), 0.01),
        usual_cosine=usual[0],
        usual_coverage=usual[1],
        least_strength=np.percentile((by_chance / usual).max(axis=1), 1) / 2,
        clear_strength=np.percentile(strength[needy], 25),
        plain_share=max(np.percentile(columns["words_added"][~needy], 99.5), 0.01),
        good_match=np.percentile(columns["match_in_view"][~needy], 50),
    )
    return weights, {name: round(float(value), 3) for name, value in limits._asdict().items()}


def fit_subjects(typed: Sequence[Seen]) -> Weights:
    """The `subjects.Limits`, from what users typed in real agents' logs. Hardly any of that calls for old output."""
    found = [candidates for occasion, candidates in typed if not is_step(occasion.situation)]
    asking = [one for one in found if one.query.asks]
    coverage = [subjects.line_coverage(one.matches)[~one.matches.in_view].max() for one in found]
    # Each is the value that this percentage of the messages stays under.
    limits = subjects.Limits(
        shown_share=float(np.percentile([subjects.shown_share(one.matches) for one in asking], 20)),
        line_coverage=float(np.percentile(coverage, 85)),
        past_chance=float(np.percentile([subjects.past_chance(one.query) for one in asking], 95)),
    )
    return {name: round(value, 2) for name, value in limits._asdict().items()}


def fit_price(asked: Sequence[Seen], ranker: Weights, budget_tokens: int) -> Weights:
    """The lowest price at which a question spends `_SPENT_SHARE` of the budget, on average over the sources.

    Ongoing work and requests for advice do not count, since they have no plain answer after which to stop.
    """
    policy = RecallPolicy()
    room = Room(budget_tokens, policy.top_k, policy.page_tokens)
    sources: dict[str, list[tuple[Candidates, Floats]]] = {}
    for occasion, found in asked:
        if occasion.conversation.dataset not in (ONGOING, "preferences"):
            confidence = by_lines(found, LinearReranker(ranker).confidence(found))
            sources.setdefault(occasion.conversation.dataset, []).append((found, confidence))

    def is_enough(price: float) -> bool:
        spent = (fmean(ValuePacker(price).assemble(*one, room).tokens for one in some) for some in sources.values())
        return fmean(spent) <= _SPENT_SHARE * budget_tokens

    return {"price": _PRICES[bisect_left(_PRICES, True, hi=len(_PRICES) - 1, key=is_enough)]}
