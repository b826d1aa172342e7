"""Fitting how much recall quotes: the gate's model, each of its thresholds, and the price at which packing stops."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from sklearn.linear_model import LogisticRegression

from memex.config.recall import RecallPolicy
from memex.evals.recall.scoring import evidence_recall
from memex.evals.training.fit_ranking import WORTH, Seen
from memex.policies.learned.inputs import sigmoid
from memex.policies.recall import gate
from memex.policies.recall.packing import Room, ValuePacker
from memex.policies.recall.ranking import LinearReranker, by_lines
from memex.policies.recall.weights import Weights, log_odds

_NEEDY_SHARE = 0.25
"""The gate is fitted as if so many of a chat's turns needed recall."""
_PRICES = (0.04, 0.06, 0.08, 0.1, 0.11, 0.12, 0.13, 0.14, 0.16, 0.18, 0.2)
_LOSS_POINTS = 0.5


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


def fit_price(asked: Sequence[Seen], ranker: Weights, budget_tokens: int) -> Weights:
    """The highest price that costs the sources at most `_LOSS_POINTS` of their evidence on average."""
    policy = RecallPolicy()
    room = Room(budget_tokens, policy.top_k, policy.page_tokens)
    confidences = [by_lines(found, LinearReranker(ranker).confidence(found)) for _, found in asked]

    def recall_at(price: float) -> float:
        scores: dict[str, list[float]] = {}
        for (occasion, found), confidence in zip(asked, confidences, strict=True):
            assert occasion.question
            evidence = [occasion.conversation.turns[at].said for at in occasion.question.evidence]
            text = ValuePacker(price).assemble(found, confidence, room).text
            scores.setdefault(occasion.conversation.dataset, []).append(100 * evidence_recall(evidence, text))
        return fmean(map(fmean, scores.values()))

    least, best = recall_at(0) - _LOSS_POINTS, 0.0
    for price in _PRICES:
        if recall_at(price) < least:
            break
        best = price
    return {"price": best}
