"""Fitting the keep score. The labels are free: whether a later step of the same run used a line."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from memex.dialects import decode, wire
from memex.policies import harm, tokens
from memex.policies.keep import score
from memex.policies.keep.lines import Shown, lines, texts_of
from memex.policies.keep.pieces import pieces, recent
from memex.policies.keep.score import FEATURES, Focus, Weights
from memex.policies.keep.steps import steps, text_results
from memex.policies.messages import Entry
from memex.policies.pages import paginate
from memex.readers.conversation import Conversation

Floats = NDArray[np.float64]
HORIZON_STEPS = 16
_FADING = 0.9
BUDGET_TOKENS = 3000
_TAIL_TOKENS = 4000
_MOMENTS = 40
"""The most that one run gives."""
_NEGATIVES = 1500
_FOLDS = 10
_RIDGE = 3.0


@dataclass(frozen=True, slots=True)
class Moment:
    """The lines that are out of view after one step. Unused ones are a sample, and each `stands_for` several."""

    features: Floats
    used: Floats
    """Each coming step that needs any counts about 1, shared among the lines that hold what it needs."""
    size: Floats
    stands_for: Floats


@dataclass(frozen=True, slots=True)
class Fit:
    weights: Weights
    kept: Mapping[str, float]
    """By score, the share of what was needed that its best lines hold. `fitted` is tried on runs new to it."""
    runs: int


def moments(conversation: Conversation) -> Iterator[Moment]:
    """At evenly spaced steps, as if all but the newest few had just been evicted."""
    messages = [decode(conversation.dialect, wire.dumps(message)) for message in conversation.messages]
    pages = paginate([Entry("", at, 0, tokens.count_message(message), message) for at, message in enumerate(messages)])
    run = steps(pages, text_results(pages))
    sizes = [0, *accumulate(entry.tokens for page in pages for entry in page.entries)]
    rng = np.random.default_rng(0)
    for now in range(2, len(run), max(2, len(run) // _MOMENTS)):
        past, end = recent(run[:now]), run[now - 1].end
        start = next(
            (step.position for step in past if sizes[end] - sizes[step.position] < _TAIL_TOKENS), past[-1].position
        )
        shown = Shown(text for at, m in enumerate(messages[:end]) if at >= start for text in texts_of(m))
        coming = (
            [m for m in messages[s.position : s.end] if m.role == "assistant"] for s in run[now : now + HORIZON_STEPS]
        )
        wanted, known = dict[str, float](), shown.lines | shown.names
        read = "\n".join(text for message in messages[:end] for text in texts_of(message))
        for ahead, reply in enumerate(coming):
            if need := harm.needs(reply):
                lost = {
                    text for text in (*need.lines, *need.replaced, *need.names) if text not in known and text in read
                }
                wanted |= {text: _FADING**ahead * (1 + (text in need.replaced)) / len(lost) for text in lost}
                known |= lost
            step = run[now + ahead]
            later = Shown(text for message in messages[step.position : step.end] for text in texts_of(message))
            known |= later.lines | later.names
        focus = Focus(past, next((step.words for step in reversed(past) if step.by_user), ""))
        rows, held, size = list[Floats](), list[set[str]](), list[float]()
        for piece in pieces(((step.position, action) for step in past for action in step.actions), focus.paths):
            found = lines(piece.text)
            out = [at for at, key in enumerate(found.keys) if key and key not in shown.lines]
            rows += [focus.features(piece, shown)[out]] if out else []
            held += [wanted.keys() & (found.keys[at], *found.names[at]) for at in out]
            size += [len(found.keys[at]) / 3.5 + 2 for at in out]
        if holders := Counter(text for texts in held for text in texts):
            used = np.array([sum(wanted[text] / holders[text] for text in texts) for texts in held])
            rate = min(1, _NEGATIVES / len(used))
            take = (used > 0) | (rng.random(len(used)) < rate)
            yield Moment(np.vstack(rows)[take], used[take], np.array(size)[take], np.where(used > 0, 1, 1 / rate)[take])


def fit(runs: Sequence[Sequence[Moment]], rivals: Mapping[str, Weights]) -> Fit:
    """Needs two runs or more. Moments that share text belong in the same run."""
    folds = min(_FOLDS, len(runs))
    tried: list[float] = []
    for fold in range(folds):
        weights = _regress([moment for at, run in enumerate(runs) if at % folds != fold for moment in run])
        tried += [_kept(moment, weights) for run in runs[fold::folds] for moment in run]
    everything = [moment for run in runs for moment in run]
    kept = {name: float(np.mean([_kept(moment, weights) for moment in everything])) for name, weights in rivals.items()}
    return Fit(_regress(everything), {**kept, "fitted": float(np.mean(tried))}, len(runs))


def _regress(given: Sequence[Moment]) -> Weights:
    """Logistic regression by Newton's method."""
    features = np.vstack([moment.features for moment in given])
    used = np.concatenate([np.minimum(1, moment.used) for moment in given])
    weight, vector = np.concatenate([moment.stands_for for moment in given]), np.zeros(len(FEATURES))
    for _ in range(20):
        chance = score.likelihood(features, dict(zip(FEATURES, vector, strict=True)))
        curve = (features.T * (weight * chance * (1 - chance))) @ features + _RIDGE * np.eye(len(FEATURES))
        vector -= np.linalg.solve(curve, features.T @ (weight * (chance - used)) + _RIDGE * vector)
    return {name: round(float(value), 3) for name, value in zip(FEATURES, vector, strict=True)}


def _kept(moment: Moment, weights: Weights) -> float:
    best = np.argsort(-score.likelihood(moment.features, weights) / moment.size, kind="stable")
    within = np.cumsum((moment.size * moment.stands_for)[best]) <= BUDGET_TOKENS
    return float(moment.used[best[within]].sum() / moment.used.sum())
