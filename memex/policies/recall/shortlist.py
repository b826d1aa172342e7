"""The pages worth indexing at once, of a history too long to index while its request waits."""

import math
import re
from collections.abc import Sequence

from memex.policies.pages import Page
from memex.policies.text.analyzer import UNSPACED, terms

_WORD = re.compile(rf"(?=([{UNSPACED}]{{2}}))|([^\W{UNSPACED}]{{2,64}})")
_MOST_WORDS, _STEM_CHARS = 16, 6


def shortlist(pages: Sequence[Page], question: str, limit_tokens: int) -> list[int]:
    """The places of the pages that hold most of the question's rare words, and of their neighbours. Ascending."""
    words = dict.fromkeys(pair or word for pair, word in _WORD.findall(question.lower()) if terms(pair or word))
    texts, scores = [page.text.lower() for page in pages], dict[int, float]()
    for stem in {word[:_STEM_CHARS] for word in sorted(words, key=len, reverse=True)[:_MOST_WORDS]}:
        holding = [at for at, text in enumerate(texts) if stem in text]
        for at in holding:
            scores[at] = scores.get(at, 0) + math.log(len(pages) / len(holding))
    chosen = set[int]()
    # A long page holds more words by chance.
    for at in sorted(scores, key=lambda at: -scores[at] / math.log(pages[at].tokens + 100)):
        for near in {at, max(at - 1, 0), min(at + 1, len(pages) - 1)} - chosen:
            if pages[near].tokens <= limit_tokens:
                chosen.add(near)
                limit_tokens -= pages[near].tokens
    return sorted(chosen)
