"""Finding the few lines of tool output that say something.

A log, a listing or a JSON reply says the same few things over and over with other numbers. A line that tells something
new gives itself away by words that no other line of that output has. That needs no knowledge of any format or language.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from memex.policies.text.escapes import unescape

# Letters that touch no digit, which leaves out the pieces of hashes and timestamps.
_WORD = re.compile(r"(?<![^\W_])[^\W\d_]{3,}+(?!\d)")
_LONG_NUMBER = r"[^\W_]{0,16}\d(?:[^\W_]|[:.-](?=\d)){7,}"
_SYNTAX = re.compile(rf"{_LONG_NUMBER}|[^\w.,:%'’-]+|_+|(?<![^\W_])[.,:-]+|(?<=[a-z])(?=[A-Z][a-z])")
_LEAST_LINES = 12
"""Shorter output does not show what is usual in it."""
_USUAL_SHARE = 0.85
"""A line is novel if it has more words of its own than this share of the lines."""
_MOST_NOVELTY = 4
_STALE_SHARE = 0.5
"""Where so many lines bring no new word, the output is a log or a listing, and those lines need no vector."""
_BOILERPLATE_LINES, _BOILERPLATE_SHARE = 5, 0.1


class Survey(NamedTuple):
    """How each line of one output stands among the others."""

    novelty: Sequence[int]
    """How many more words of its own it has than is usual here."""
    stale: Sequence[bool]
    """Whether it is a line of a log or a listing that only repeats earlier words."""
    boilerplate: frozenset[str] = frozenset()
    """The words that many of the lines have."""

    def margins(self, line: str) -> tuple[int, int]:
        """How many characters stand before the line's first word that is not boilerplate, and after its last."""
        if not self.boilerplate or "\\u" in line:
            return 0, 0
        words = list(_WORD.finditer(line))
        own = [at for at, word in enumerate(words) if word[0].lower() not in self.boilerplate]
        if not own:
            return 0, 0
        # What follows the last word, up to the next one, is often its value.
        return words[own[0]].start(), len(line) - words[own[-1] + 1].start() if own[-1] + 1 < len(words) else 0


def survey(lines: Sequence[str]) -> Survey:
    if len(lines) < _LEAST_LINES:
        return Survey([0] * len(lines), [False] * len(lines))
    words = [set(_WORD.findall(unescape(line).lower())) for line in lines]
    holding = Counter(chain.from_iterable(words))
    rare = {word for word, count in holding.items() if count == 1}
    own = [len(rare & line) for line in words]
    usual = sorted(own)[int(_USUAL_SHARE * len(own))]
    stale, seen = [], set[str]()
    for line in words:
        stale.append(bool(line) and line <= seen)
        seen |= line
    many = max(_BOILERPLATE_LINES, _BOILERPLATE_SHARE * len(lines))
    return Survey(
        [min(max(count - usual, 0), _MOST_NOVELTY) for count in own],
        stale if sum(stale) >= _STALE_SHARE * len(lines) else [False] * len(lines),
        frozenset(word for word, count in holding.items() if count >= many),
    )


def gist(output: str) -> str:
    """A piece of output as an encoder reads it best: words and short numbers, without syntax, hashes or times."""
    return " ".join(_SYNTAX.sub(" ", unescape(output)).split()) or output
