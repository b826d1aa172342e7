"""The alternative that every agent's user already has: the client's own compaction, at a smaller window.

A summary cannot be known without a model. Its stand-in is as large as real ones are, and holds the user's messages and
then the newest of the steps that it replaces.
"""

from memex.evals.replay.grading import Grade, Inspector
from memex.evals.replay.recording import Asked, Recording
from memex.policies import tokens

WINDOWS = (200_000, 100_000)
_USER_SHARE = 0.5


class Compactor:
    """Grades the successive requests of a client that takes its window to be `window_tokens`."""

    def __init__(self, recording: Recording, window_tokens: int) -> None:
        self._recording, self._window_tokens = recording, window_tokens
        self._inspector = Inspector(recording)
        self._summaries: dict[int, str] = {}

    def grade(self, asked: Asked) -> Grade:
        recording, forced = self._recording, self._recording.forced_window()
        window = min(self._window_tokens, forced or self._window_tokens)
        client = recording.compaction(window)
        count, size = client.count(asked.tokens), round(client.prompt_tokens(asked.tokens))
        compacts = client.compacts(asked.tokens, asked.known_tokens)
        cached = (
            client.preamble_tokens if compacts else 0 if asked.expired else client.prompt_tokens(asked.known_tokens)
        )
        costs = recording.cost(asked, window), recording.cost(asked, forced)
        action = "paged" if count else "passthrough"
        step = Grade(asked.end, asked.tokens, size, round(cached), *costs, asked.expired, compacts, action)
        if not count:
            return step
        cut = recording.position(client.summarised_tokens(asked.tokens))
        if cut not in self._summaries:
            self._summaries = {cut: self._summary(cut, client.kept_tokens)}
        raws = (*recording.raws[: recording.first], *recording.raws[cut : asked.end])
        return self._inspector.inspected(step, asked, "\n".join((self._summaries[cut], *map(recording.text, raws))))

    def _summary(self, cut: int, room_tokens: float) -> str:
        recording = self._recording
        typed = [recording.messages[at].text for at in recording.typed if at < cut]
        texts = [tokens.clip(text, int(room_tokens * _USER_SHARE / len(typed))) for text in typed]
        room = int(room_tokens) - sum(map(tokens.count, texts))
        for at in reversed(range(recording.first, cut)):
            if room <= 0:
                break
            texts.append(tokens.clip(recording.text(recording.raws[at]), room))
            room -= tokens.count(texts[-1])
        return "\n".join(texts)
