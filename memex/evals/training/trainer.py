"""Fitting the utility model, the assembler and its price. Every choice is made on folds of the training side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from memex.config.recall import RecallPolicy
from memex.errors import BadInput
from memex.evals.training.examples import Example
from memex.evals.training.network import Lists, Network, export, fit_chance, fit_ranker
from memex.evals.training.promotion import Outcomes, outcome, outcomes
from memex.policies.learned import inputs
from memex.policies.learned.models import PricedAssembler, UtilityReranker
from memex.policies.recall.matches import Floats
from memex.policies.recall.selector import Selector
from memex.search.models.learned import basis

_FOLDS = 3
_UNITS, _PENALTIES = (0, 8), (300.0, 100.0, 10.0)
_RIVALS = 96
"""How many of a question's best candidates it is trained against."""
_PRICES = (0.0, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.15, 0.25)
"""The prices to try. Each is the share of an answer's evidence that a whole budget of tokens must bring."""
_FREE_POINTS = 0.05
_MARGIN_POINTS = 0.25
"""A safety margin on the recall, since the price is chosen on other conversations than the held-out ones."""


@dataclass(frozen=True, slots=True)
class _Question:
    example: Example
    columns: dict[str, Floats]
    votes: Floats
    """By candidate."""
    away: Any

    @property
    def shares(self) -> Floats:
        """Each candidate's part in all that the answer needs, found or not."""
        total = sum(vote for vote in self.example.labels.values() if vote > 0)
        return np.asarray(np.maximum(self.votes, 0) / max(1, total), np.float32)


def _question(example: Example) -> _Question:
    found = example.candidates
    votes = np.array([example.labels.get(at, 0) for at in found.pages.tolist()], np.float32)
    return _Question(example, inputs.of_candidates(found, basis()), votes, ~found.matches.in_view[found.pages])


def _lists(questions: Sequence[_Question]) -> Lists:
    """A source counts by the root of its size, so that a large one does not drown the others."""
    names, counts = list(questions[0].columns), Counter(one.example.source for one in questions)
    scale = len(questions) / sum(count**0.5 for count in counts.values())
    rows, wanted, votes = [], [], []
    for one in questions:
        best = np.argsort(-one.columns[inputs.PRIOR], kind="stable")
        kept = best[((np.arange(len(best)) < _RIVALS) | (one.votes[best] != 0)) & one.away[best]]
        rows.append(inputs.matrix(one.columns, names)[kept])
        wanted.append(one.shares[kept] * np.float32(scale / counts[one.example.source] ** 0.5))
        votes.append(one.votes[kept])
    handicap = np.maximum(-np.concatenate(votes), 0)
    return Lists(names, np.concatenate(rows), np.concatenate(wanted), handicap, np.array(list(map(len, rows))))


def _calibrated(ranker: Network, lists: Lists) -> Network:
    """Scale and shift a model's scores into log-odds. Training with a softmax fixes only their differences."""
    line = fit_chance(["odds"], ranker.on(lists.rows)[:, None], (lists.wanted > 0).astype(np.float32))
    return ranker.scaled(max(float(line.linear[0]), 0.1), line.bias)


def _assembler(questions: Sequence[_Question], rankers: Sequence[Network]) -> Network:
    """Fit the assembler on out-of-fold scores, which are as uncertain as the scores of a new question will be."""
    rows, names = [], list[str]()
    for one, ranker in zip(questions, rankers, strict=True):
        columns = inputs.of_set(one.example.candidates, inputs.sigmoid(ranker(one.columns)))
        names = list(columns)
        rows.append(inputs.matrix(columns, names)[one.away])
    return fit_chance(names, np.concatenate(rows), np.concatenate([one.shares[one.away] for one in questions]))


def _by_source(examples: Sequence[Example], found: Outcomes) -> float:
    """Mean recall, with the weights of training."""
    counts = Counter(example.source for example in examples)
    return float(np.average(found[:, 0], weights=[counts[example.source] ** -0.5 for example in examples]))


def train(
    examples: Sequence[Example], current: Selector, policy: RecallPolicy, tolerance: float | None
) -> tuple[bytes, dict[str, Any]]:
    """An ONNX model and its card.

    Tokens are saved until recall is `tolerance` points under that of `current`; with None, only while that is free.
    """
    questions = [one for one in map(_question, examples) if (one.votes[one.away] > 0).any()]
    groups = [f"{one.example.source} {one.example.conversation}" for one in questions]
    if len(set(groups)) < _FOLDS:
        raise BadInput(
            f"Training takes {_FOLDS} conversations with a useful page that is out of view, beside those held out. "
            f"There are {len(set(groups))}."
        )
    folds = list(GroupKFold(_FOLDS).split(groups, groups=groups))
    sides = [[_lists([questions[at] for at in side]) for side in fold] for fold in folds]
    tried = {shape: [fit_ranker(seen, *shape) for seen, _ in sides] for shape in product(_UNITS, _PENALTIES)}
    losses = {
        shape: sum(new.loss(ranker.on(new.rows))[0] for ranker, (_, new) in zip(rankers, sides, strict=True))
        for shape, rankers in tried.items()
    }
    units, penalty = min(losses, key=losses.__getitem__)
    by_fold = [_calibrated(ranker, seen) for ranker, (seen, _) in zip(tried[units, penalty], sides, strict=True)]
    unseen = {at: ranker for ranker, (_, new) in zip(by_fold, folds, strict=True) for at in new}
    rankers, examples = [unseen[at] for at in range(len(questions))], [one.example for one in questions]
    assembler = _assembler(questions, rankers)

    def recall_at(price: float) -> float:
        packer = PricedAssembler(assembler, price / max(policy.budget_for(), 1))
        selectors = (Selector(reranker=UtilityReranker(ranker, basis()), assembler=packer) for ranker in rankers)
        found = [outcome(selector, one, policy) for selector, one in zip(selectors, examples, strict=True)]
        return _by_source(examples, np.array(found))

    least, price = recall_at(0) - _FREE_POINTS, 0.0
    if tolerance is not None:
        least = min(least, _by_source(examples, outcomes(current, examples, policy)) - tolerance + _MARGIN_POINTS)
    for higher in _PRICES[1:]:
        if recall_at(higher) < least:
            break
        price = higher
    everything = _lists(questions)
    heads = {"utility": _calibrated(fit_ranker(everything, units, penalty), everything), "assembler": assembler}
    card = {
        "price": price / max(policy.budget_for(), 1),
        "tolerance": tolerance,
        "hidden_units": units,
        "penalty": penalty,
        "trained_on": dict(Counter(example.source for example in examples)),
    }
    return export(heads, card), card
