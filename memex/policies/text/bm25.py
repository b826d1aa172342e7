"""BM25, in its two factors. A text's score is their product, summed over the query's terms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

K1 = 1.2


def rarity(total: int, holding: NDArray[Any]) -> NDArray[Any]:
    """The inverse document frequency of terms, each of which occurs in `holding` out of `total` texts."""
    return np.asarray(np.log1p((total - holding + 0.5) / (holding + 0.5)))


def saturation(counts: NDArray[Any], lengths: NDArray[Any], mean_length: float, b: float = 0.75) -> NDArray[Any]:
    """The term-frequency factor, from 0 to 1, for a term's counts in texts of these lengths.

    `b` sets how strongly the counts of long texts are damped.
    """
    return np.asarray(counts / (counts + K1 * (1 - b) + lengths * (K1 * b / (float(mean_length) or 1.0))))
