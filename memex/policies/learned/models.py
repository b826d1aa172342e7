"""The learned steps of a selector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from memex.policies.learned import inputs
from memex.policies.recall.excerpts import GAP, excerpt
from memex.policies.recall.matches import Floats, Ints
from memex.policies.recall.packing import Assembler, Room, ValuePacker
from memex.policies.recall.ranking import Candidates, Reranker
from memex.policies.recall.weights import Weights
from memex.policies.situation import Recall

Model = Callable[[Mapping[str, Floats]], Floats]
"""From named columns to log-odds, one for each row."""
PairScorer = Callable[[str, Sequence[str]], Floats]
"""From a question and some texts to log-odds, one for each text."""

_READ_TOKENS = 128
SALIENCE_WEIGHT = 0.25
"""How much a cross-encoder's log-odds count beside the linear score's."""


@dataclass(frozen=True, slots=True)
class UtilityReranker:
    """Scores each candidate in its situation."""

    model: Model
    prior: Weights
    """The weights of the linear ranking that the model corrects."""

    def confidence(self, candidates: Candidates) -> Floats:
        if not len(candidates.pages):
            return np.zeros(0, np.float32)
        return inputs.sigmoid(self.model(inputs.of_candidates(candidates, self.prior)))


@dataclass(frozen=True, slots=True)
class PricedAssembler:
    """Quotes only the pages whose expected gain is worth their tokens, so a clear question costs little."""

    model: Model
    """The share of all that the answer needs which a page is expected to hold."""
    price: float
    """The least of that share which one token must bring."""
    packer: Assembler = field(default_factory=ValuePacker)

    def assemble(self, candidates: Candidates, confidence: Floats, room: Room) -> Recall:
        if not len(candidates.pages):
            return Recall()
        gain = inputs.sigmoid(self.model(inputs.of_set(candidates, confidence)))
        floor = float(gain[confidence >= room.floor].min(initial=1))
        return self.packer.assemble(candidates, gain, replace(room, floor=floor, price=self.price))


def best_excerpts(candidates: Candidates, confidence: Floats, top: int) -> tuple[Ints, list[str]]:
    """The places of the likeliest candidates out of view, and the part of each that a cross-encoder reads."""
    matches, chunks = candidates.matches, candidates.chunk_scores()
    away = np.flatnonzero(~matches.in_view[candidates.pages])
    best = away[np.argsort(-confidence[away], kind="stable")[:top]]
    return best, [GAP.join(excerpt(matches.source(at), chunks, _READ_TOKENS)) for at in candidates.pages[best].tolist()]


@dataclass(frozen=True, slots=True)
class SalienceReranker:
    """A cross-encoder reads the question with each of the best few, and moves them among themselves."""

    first: Reranker
    scorer: PairScorer
    top: int

    def confidence(self, candidates: Candidates) -> Floats:
        confidence = self.first.confidence(candidates)
        if np.count_nonzero(~candidates.matches.in_view[candidates.pages]) < 2:
            return confidence
        best, texts = best_excerpts(candidates, confidence, self.top)
        odds = inputs.logit(confidence[best]) + SALIENCE_WEIGHT * self.scorer(candidates.query.text, texts)
        # They trade places and the confidences stay, so none sinks under a page that was never read.
        moved = confidence.copy()
        moved[best[np.argsort(-odds, kind="stable")]] = confidence[best]
        return moved
