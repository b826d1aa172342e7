"""How fast a server computes a prompt, and how long its clients pause. It is measured, and kept in memory."""

import statistics
from collections import deque

_PAUSES = 7
_DECAY = 0.9
"""What a request's time still counts for after one more request."""


class Pace:
    """The recent timings of one model on one upstream."""

    def __init__(self) -> None:
        self._seconds = self._tokens = 0.0
        self._pauses_s = {for_tools: deque[float](maxlen=_PAUSES) for for_tools in (False, True)}

    def note_prefill(self, tokens: int, seconds: float) -> None:
        """The server took this long over so many tokens that it had not cached. Long prompts weigh the most."""
        self._seconds, self._tokens = self._seconds * _DECAY + seconds, self._tokens * _DECAY + max(tokens, 0)

    def note_pause(self, for_tools: bool, seconds: float) -> None:
        self._pauses_s[for_tools].append(seconds)

    def prefill_s(self, tokens: int) -> float:
        """How long the server should take over so many new tokens, or 0 if nothing has been measured."""
        return tokens * self._seconds / self._tokens if self._tokens else 0.0

    def hides(self, for_tools: bool, tokens: int) -> bool | None:
        """Whether a usual pause of this kind is long enough for so many new tokens. None if none has been seen."""
        if not (pauses_s := self._pauses_s[for_tools]) or not self._tokens:
            return None
        return statistics.median_low(pauses_s) >= self.prefill_s(tokens)
