"""A scripted agent task: read many files, then answer with a fact from the first, which has long left the window."""

import random
import re
from itertools import pairwise

from tests.dialects.model import Say, count

PROMPT = "Read all of the notes, then tell me the staging port."
ANSWER = "The staging port is 48213."
_WORDS = "build cache deploy index merge query review schema socket thread token vendor widget worker".split()  # noqa: SIM905


def note(number, lines=40):
    rng = random.Random(number)
    text = [f"{number}.{line} " + " ".join(rng.choices(_WORDS, k=10)) for line in range(lines)]
    return "\n".join([*text[:5], *(["staging port: 48213"] if number == 0 else []), *text[5:]])


class Task:
    """The model's side. It searches its memory once beside a call of the client's, and once alone."""

    def __init__(self, steps, call=lambda number: ("read", {"path": str(number)})):
        self.steps, self.call, self.asked = steps, call, 0
        self.seen = []

    def __call__(self, exchange):
        if not exchange.tools:
            return Say("A title")
        self.seen.append(exchange)
        search, thinking = ("memory_search", {"query": "staging port"}), f"Step {self.asked} is next."
        if self.asked < self.steps:
            self.asked += 1
            beside = (search,) if self.asked == self.steps // 2 and "memory_search" in exchange.tools else ()
            return Say("Reading on." if self.asked % 3 == 0 else "", (*beside, self.call(self.asked - 1)), thinking)
        if (found := exchange.answered("memory_search")) is None:
            return Say("", (search,), thinking)
        port = re.search(r"staging port: (\d+)", found)
        return Say(f"The staging port is {port[1] if port else 'lost'}.", (), thinking)

    def check(self, window_tokens, lines=40):
        """What every client's run must show. Returns how often the prefix broke."""
        assert sum(count(note(number, lines)) for number in range(self.steps)) > 3 * window_tokens
        assert max(exchange.tokens for exchange in self.seen) <= window_tokens
        assert self.seen[-1].answered("memory_search")
        breaks = [(old, new) for old, new in pairwise(self.seen) if not new.extends(old)]
        # An eviction, and nothing else, makes the prompt smaller.
        assert breaks and all(new.tokens < old.tokens for old, new in breaks)
        assert len(breaks) <= self.steps / 3
        paged = [(old, new) for old, new in pairwise(self.seen) if "memory_search" in old.tools and new.extends(old)]
        assert paged and all(new.cached == old.tokens for old, new in paged if old.tokens >= old.terms.min_tokens)
        return len(breaks)
