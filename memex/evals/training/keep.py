"""Fitting the keep score. The labels are free: whether a later step of the same run used a line or a name of a file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from memex.dialects import decode, wire
from memex.policies import code, harm, tokens, tuning
from memex.policies.keep import touches, working_set
from memex.policies.keep.pieces import Piece, Shown
from memex.policies.keep.score import Focus, Weights
from memex.policies.messages import Entry, Message
from memex.policies.pages import paginate
from memex.policies.transcript import files
from memex.policies.transcript.steps import Step, steps, text_results
from memex.readers.conversation import Conversation

Floats = NDArray[np.float64]
HORIZON_STEPS = 24
BUDGET_TOKENS = 6000
_FADING = 0.93
"""A use that is one step further off counts this much, since a touch or the next eviction may serve it too."""
_MOMENTS = 30
"""The most training moments that are taken from one run."""
_FOLDS = 10
_RIDGE = 2.0


@dataclass(frozen=True, slots=True)
class Labelled:
    """The pieces of files that are out of view after one step, with what each was worth to the steps that followed."""

    focus: Focus
    pieces: Sequence[Piece]
    used: Sequence[float]
    """Each coming step that needs anything counts about 1, shared among the pieces that hold what it needs."""


@dataclass(frozen=True, slots=True)
class Moment:
    """A `Labelled` moment as arrays, with a row for each piece."""

    names: Sequence[str]
    features: Floats
    used: Floats
    lines: Floats
    size: Floats

    def chances(self, weights: Weights) -> Floats:
        return _logistic(self.features @ np.array([weights.get(name, 0.0) for name in self.names]))


@dataclass(frozen=True, slots=True)
class Fit:
    weights: Weights
    kept: Mapping[str, float]
    """By score, the share of what was needed that its best pieces hold. `fitted` is tried on runs new to it."""
    runs: int


def labelled(conversation: Conversation) -> Iterator[Labelled]:
    """Label a run at evenly spaced steps, as if all but the user's words and the newest steps had just been evicted."""
    messages = [decode(conversation.dialect, wire.dumps(message)) for message in conversation.messages]
    pages = paginate([Entry("", at, 0, tokens.count_message(message), message) for at, message in enumerate(messages)])
    run = steps(pages, text_results(pages))
    sizes = [0, *accumulate(entry.tokens for page in pages for entry in page.entries)]
    for now in range(2, len(run), max(3, len(run) // _MOMENTS)):
        past, folder = run[:now], files.after(run[:now])
        tail = (step.position for step in past if sizes[past[-1].end] - sizes[step.position] < tuning.TAIL_TOKENS)
        recent = messages[next(tail, past[-1].position) : past[-1].end]
        shown = Shown((*(step.words for step in past if not step.by_agent), *_texts(recent), *folder.files))
        if found := working_set.out_of_view(working_set.recent_files(folder)[: tuning.SCORED_FILES], folder, shown):
            used = _uses(found, shown, run[now : now + HORIZON_STEPS], messages)
            yield Labelled(Focus(past, folder, touches.asked(past), shown), found, used)


def moments(conversation: Conversation) -> Iterator[Moment]:
    for one in labelled(conversation):
        rows = [{"outline": 0, "outline_new": 0} | one.focus.features(piece) for piece in one.pieces]
        lines, size = zip(*((p.end - p.start, len(p.body.text) / 3.5 + 9) for p in one.pieces), strict=True)
        features = np.array([list(row.values()) for row in rows], float)
        yield Moment(list(rows[0]), features, np.array(one.used), np.array(lines, float), np.array(size))


def fit(runs: Sequence[Sequence[Moment]], rivals: Mapping[str, Weights]) -> Fit:
    """Fit the keep score on two runs or more. Moments that share text must be given as one run."""
    folds = min(_FOLDS, len(runs))
    tried = 0.0
    for fold in range(folds):
        weights = _regress([moment for at, run in enumerate(runs) if at % folds != fold for moment in run])
        tried += sum(_kept(moment, weights) for run in runs[fold::folds] for moment in run)
    everything = [moment for run in runs for moment in run]
    needed = sum(float(moment.used.sum()) for moment in everything)
    kept = {name: sum(_kept(moment, weights) for moment in everything) / needed for name, weights in rivals.items()}
    return Fit(_regress(everything), {**kept, "fitted": tried / needed}, len(runs))


def _texts(messages: Sequence[Message]) -> Iterator[str]:
    return (text for message in messages for text in code.texts_of(message))


def _uses(found: Sequence[Piece], shown: Shown, coming: Sequence[Step], messages: Sequence[Message]) -> list[float]:
    held = [piece.body.lines | piece.body.names for piece in found]
    holders = Counter(text for texts in held for text in texts)
    known, wanted = shown.lines | shown.names, dict[str, float]()
    for ahead, step in enumerate(coming):
        own = messages[step.position : step.end]
        if need := harm.needs([message for message in own if message.role == "assistant"]):
            lost = {text for text in (*need.lines, *need.replaced, *need.names) if text in holders} - known
            wanted |= {text: _FADING**ahead / len(lost) / holders[text] for text in lost}
        later = Shown(_texts(own))
        known |= later.lines | later.names
    return [sum(wanted[text] for text in wanted.keys() & texts) for texts in held]


def _logistic(odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(odds, -30, 30))))


def _regress(given: Sequence[Moment]) -> Weights:
    """Logistic regression by Newton's method, in which each line of a piece counts once."""
    features, lines = np.vstack([moment.features for moment in given]), np.concatenate([m.lines for m in given])
    used = np.minimum(1, np.concatenate([moment.used for moment in given]) / lines)
    vector = np.zeros(features.shape[1])
    for _ in range(20):
        chance = _logistic(features @ vector)
        curve = (features.T * (lines * chance * (1 - chance))) @ features + _RIDGE * np.eye(len(vector))
        vector -= np.linalg.solve(curve, features.T @ (lines * (chance - used)) + _RIDGE * vector)
    return {name: round(float(value), 3) for name, value in zip(given[0].names, vector, strict=True)}


def _kept(moment: Moment, weights: Weights) -> float:
    best = np.argsort(-moment.chances(weights) * moment.lines / moment.size, kind="stable")
    return float(moment.used[best[np.cumsum(moment.size[best]) <= BUDGET_TOKENS]].sum())
