"""Cutting a deleted page out of what Memex wrote into stored views: quotes, trail lines, hints and keywords."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from memex.policies.deletion import text

_RUN_WORDS = 3
_STEM_CHARS = 3


class Excerpts:
    """The words that only a deleted page has. They are held in memory during the deletion, and never stored."""

    def __init__(self, page: Iterable[str], others: Iterable[str]) -> None:
        """`others` are the texts that remain of its conversation."""
        own, rest = ([text.words(one) for one in texts] for texts in (page, others))
        self._others = {word for words in rest for word in words}
        telling = {word for words in own for word in words if len(word) > _STEM_CHARS or not word.isalpha()}
        self._only_here = sorted(telling - self._others)
        # A page that is shorter than a run counts as one.
        self._runs = {tuple(words[at : at + _RUN_WORDS]) for words in own for at in range(max(len(words) - 2, 1))} - {
            ()
        }
        for count in {len(run) for run in self._runs}:
            self._runs.difference_update(run for words in rest for run in _runs(words, count))

    def removed_from(self, excerpt: str) -> str:
        """Return `excerpt` without the words, and the short runs of words, that only the deleted page has."""
        words = text.words(excerpt)
        runs = [(at, at + 1) for at, word in enumerate(words) if self._gives_away(word)]
        for count in {len(run) for run in self._runs}:
            runs += [(at, at + count) for at, run in enumerate(_runs(words, count)) if run in self._runs]
        return text.without(excerpt, _outside_own_tags(words, runs))

    def _gives_away(self, word: str) -> bool:
        """Whether a word, or a longer one that it begins, is only in the page. Hints and keywords may be cut short."""
        nearest = self._only_here[(at := bisect_left(self._only_here, word)) : at + 1]
        is_cut = len(word) >= _STEM_CHARS and word not in self._others
        return any(one == word or (is_cut and one.startswith(word)) for one in nearest)


def _runs(words: Sequence[str], count: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[at:] for at in range(count)), strict=False)


def _outside_own_tags(words: Sequence[str], runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Leave alone the words of our own tags and of earlier `[deleted]` marks.

    The dashboard finds blocks by the tags.
    """
    kept = {at + step for at, word in enumerate(words) if word == "memex" for step in (0, 1)}
    return [(start, end) for start, end in runs if end > start + 1 or (start not in kept and words[start] != "deleted")]
