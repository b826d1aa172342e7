"""What the salience encoder learns from, and the trial that decides whether it is used. `encoder` does the fitting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memex.errors import BadInput
from memex.evals.training import keep, promotion
from memex.evals.training.examples import Example
from memex.policies.keep.score import LinearScore, Scorer
from memex.policies.learned import inputs, salience
from memex.policies.learned.models import best_excerpts
from memex.policies.recall.matches import Floats
from memex.policies.recall.ranking import Reranker

MODEL_FILE, TOKENIZER_FILE = "model_quantized.onnx", "tokenizer.json"
TRIAL_TOKENS = 3000
"""Well under what the encoder reads, so that its order decides what is kept."""
_LEAST_CHOICES = 20


@dataclass(frozen=True, slots=True)
class Choice:
    """The texts that the encoder would read on one occasion, of which some turned out to be of use."""

    context: str
    """The question, or what the agent was doing."""
    texts: Sequence[str]
    odds: Floats
    """For each text, the log-odds that the linear score gives it."""
    used: Floats


@dataclass(frozen=True, slots=True)
class Eviction:
    """A moment of an agent's run, with what its later steps needed."""

    source: str
    conversation: str
    labelled: keep.Labelled


def _enough(choices: Iterator[Choice], what: str) -> list[Choice]:
    found = [choice for choice in choices if 0 < np.count_nonzero(choice.used) < len(choice.used)]
    if len(found) < _LEAST_CHOICES:
        raise BadInput(
            f"Too few labels: the salience encoder needs {_LEAST_CHOICES} {what}, beside those that are held out, and "
            f"there are {len(found)}. Nothing has changed."
        )
    return found


def of_questions(examples: Sequence[Example], first: Reranker, top: int) -> list[Choice]:
    """For the reranker: each question with the `top` pages that `first` puts forward."""

    def choices() -> Iterator[Choice]:
        for example in examples:
            found = example.candidates
            confidence = first.confidence(found)
            best, texts = best_excerpts(found, confidence, top)
            used = np.array([max(example.labels.get(at, 0), 0) for at in found.pages[best].tolist()], np.float32)
            yield Choice(found.query.text, texts, inputs.logit(confidence[best]), used)

    return _enough(choices(), "questions with a page that was opened or marked useful")


def of_evictions(evictions: Sequence[Eviction], linear: LinearScore) -> list[Choice]:
    """For the pager: what the agent was doing, with the pieces of files that `linear` puts forward."""

    def choices() -> Iterator[Choice]:
        for one in (eviction.labelled for eviction in evictions):
            values = np.array(linear(one.focus, one.pieces), np.float32)
            read = salience.worth_reading(values, one.pieces)
            texts = [salience.piece_text(one.pieces[at]) for at in read.tolist()]
            used = np.array(one.used, np.float32)[read]
            yield Choice(salience.doing(one.focus), texts, np.log(values[read] + 1e-12), used)

    return _enough(choices(), "moments after which an agent came back to older text")


def _kept(scorer: Scorer, one: keep.Labelled) -> tuple[float, float]:
    """The percentage of what was needed that the scorer's best pieces hold, and their tokens."""
    sizes = np.array([len(piece.body.text) / 3.5 + 9 for piece in one.pieces])
    order = np.argsort(-np.array(scorer(one.focus, one.pieces)) / sizes, kind="stable")
    best = order[np.cumsum(sizes[order]) <= TRIAL_TOKENS]
    return 100 * float(np.array(one.used)[best].sum()) / sum(one.used), float(sizes[best].sum())


def trial(current: Scorer, new: Scorer, unseen: Sequence[Eviction]) -> promotion.Comparison:
    before, after = (np.array([_kept(scorer, one.labelled) for one in unseen]) for scorer in (current, new))
    return promotion.compare([one.conversation for one in unseen], before, after)


def decide(result: promotion.Comparison) -> tuple[bool, str]:
    """Whether to promote the encoder as the pager's scorer, and why."""
    if reason := promotion.too_few(result.questions, result.conversations):
        return False, reason
    figures = f"on held-out runs, the share of the needed text that is kept changes by {result.gain} points"
    return (True, figures) if result.gain.low > 0 else (False, f"it does not beat the current score: {figures}")


def install(files: Mapping[str, bytes], folder: Path) -> None:
    """The model goes in last, since a server takes up the folder when that file changes."""
    for name in sorted(files, key=MODEL_FILE.__eq__):
        promotion.install(files[name], folder / name)
