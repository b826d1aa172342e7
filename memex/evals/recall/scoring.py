"""Evidence recall: the share of the evidence turns' text that stands verbatim in a request."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from memex.policies import tokens

_RUN_WORDS = 8
_RESAMPLES = 1000


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean in percent, with its 95% interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.1f} ({self.low:.1f} to {self.high:.1f})"


def _runs(words: Sequence[str]) -> list[tuple[str, ...]]:
    return list(zip(*(words[shift:] for shift in range(_RUN_WORDS)), strict=False))


def evidence_recall(evidence: Sequence[str], sent: str) -> float:
    """By runs of eight words, so that an excerpt earns part of a turn. A shorter turn counts whole or not at all."""
    words = sent.split()
    present, flat = set(_runs(words)), " ".join(words)
    shares = []
    for turn in evidence:
        runs = _runs(turn.split())
        shares.append(fmean(run in present for run in runs) if runs else float(" ".join(turn.split()) in flat))
    return fmean(shares)


def recall_tokens(newest: str) -> int:
    """The size of what recall has added to the newest message of a view."""
    return tokens.count("".join(newest.partition("<memex-recall>")[1:]))


def estimate(scores: Sequence[float]) -> Estimate:
    """The mean of the questions' scores, with a bootstrap interval."""
    rng = random.Random(0)
    means = sorted(fmean(rng.choices(scores, k=len(scores))) for _ in range(_RESAMPLES))
    return Estimate(
        *(round(100 * value, 1) for value in (fmean(scores), means[_RESAMPLES // 40], means[-_RESAMPLES // 40]))
    )
