"""The salience encoder as the pager's scorer.

The linear keep score knows when and how often a file was touched, but cannot read. The encoder reads the most valuable
pieces beside what the agent is doing, and moves their value among them. Their total stays, so an encoder that has
learned nothing keeps as much text as the linear score would.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memex.policies import code
from memex.policies.keep.pieces import Piece
from memex.policies.keep.score import Focus, LinearScore
from memex.policies.learned.models import SALIENCE_WEIGHT, PairScorer
from memex.policies.recall.matches import Floats, Ints
from memex.policies.recall.weights import softmax

READ_PIECES = 64
"""How many pieces the encoder reads at one eviction. Each takes about 10 ms of CPU."""
_DOING_STEPS = 6
_TASK_CHARS, _WORDS_CHARS, _PIECE_CHARS = 70, 150, 220
_FRAME_CHARS = 30


def doing(focus: Focus) -> str:
    """What the agent is at, in a few lines' worth: the task, its newest words and the files of its last steps."""
    steps = focus.steps[-_DOING_STEPS:]
    words = next((step.words for step in reversed(focus.steps) if step.words.strip()), "")
    files = dict.fromkeys(code.base_name(one.path) for step in steps[-2:] for one in step.actions if one.path)
    return " ".join(f"{focus.asked[:_TASK_CHARS]} | {words[-_WORDS_CHARS:]} | {' '.join(list(files)[-2:])}".split())


def piece_text(piece: Piece) -> str:
    return f"{code.base_name(piece.file.path)}: {' '.join(piece.body.text.split())[:_PIECE_CHARS]}"


def worth_reading(values: Floats, pieces: Sequence[Piece]) -> Ints:
    """The places of the pieces that have the most value for their size."""
    sizes = np.array([len(piece.body.text) + _FRAME_CHARS for piece in pieces])
    return np.argsort(-values / sizes, kind="stable")[:READ_PIECES]


@dataclass(frozen=True, slots=True)
class SalienceScore:
    """A `Scorer` that corrects the linear score which it was trained beside."""

    quick: LinearScore
    encoder: PairScorer

    def __call__(self, focus: Focus, pieces: Sequence[Piece]) -> Sequence[float]:
        values = np.array(self.quick(focus, pieces), np.float32)
        if len(read := worth_reading(values, pieces)) > 1:
            scores = self.encoder(doing(focus), [piece_text(pieces[at]) for at in read.tolist()])
            values[read] = values[read].sum() * softmax(np.log(values[read] + 1e-12) + SALIENCE_WEIGHT * scores)
        return list(map(float, values))
