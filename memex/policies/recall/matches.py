"""What an index found: the raw material of ranking, as one array per measure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memex.policies.pages import Page

Floats = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

USER, ASSISTANT, OUTPUT = range(3)
FACTS = np.dtype(
    [
        ("kind", np.int8),  # USER, ASSISTANT or OUTPUT.
        ("corrects", np.bool_),  # It says that something has changed or was wrong.
        ("asks", np.bool_),  # It ends on a question.
        ("rules", np.bool_),  # It states a standing instruction or a preference.
        ("answers", np.bool_),  # It opens by acknowledging the message before it.
        ("opens", np.bool_),  # It is the first of its conversation.
        ("filler", np.bool_),  # It only agrees, thanks or says to go on.
        ("speaker", np.int32),  # The term of a leading "Name:", or 0.
        ("tokens", np.int32),
        ("length", np.int32),  # In terms.
        ("chunks", np.int32),
        ("day", np.int32),  # When it was archived.
        ("stamp", np.int32),  # The day that its text opens with, or 0.
        ("own", np.float32),  # How much of it is in the first person.
        ("specific", np.float32),  # How rich it is in names and numbers.
        ("echo", np.float32),  # The share of its terms that the page before it has too.
    ],
    align=True,
)


class Source(NamedTuple):
    """A page as it may be quoted."""

    page: Page
    text: str
    spans: Ints
    """Its chunks, as rows of two offsets into `text`."""
    first: int = 0
    """The place of its first chunk in `Matches`."""
    origin: str = ""
    """The other session that it comes from, if it does."""


@dataclass(frozen=True, slots=True)
class Matches:
    """Every page in reach, oldest first, measured against one query."""

    facts: NDArray[np.void]
    """By page, of type `FACTS`."""
    first: Ints
    """By page, the index of its first chunk. Every page has one."""
    counts: Floats
    """By query term and page, how often the term occurs."""
    weights: Floats
    """By query term: its rarity times its weight in the query."""
    lexical: Floats
    """By chunk, BM25."""
    present: NDArray[np.uint64]
    """By chunk, a bit for each query term that it has. The terms stand in the order in which the query has them."""
    cosine: Floats
    """By chunk; NaN without a vector."""
    page_cosine: Floats
    """By page, against the mean of its chunks; NaN without a vector."""
    lasting: Floats
    """By chunk, the chance that the user states something in it that is meant to last."""
    rough: Flags
    """By chunk, whether its vector is a rough one."""
    novelty: Ints
    """By chunk of tool output, how many more words of its own it has than the lines around it."""
    sizes: Ints
    """By chunk, in characters."""
    in_view: Flags
    source: Callable[[int], Source]
    standing: Floats | None = None
    """By page: 1 if it states the newest value of something that the query names, -1 if an older one."""
