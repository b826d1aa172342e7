"""What upstreams' prompt caches hold that a session's own plans do not show."""

from collections.abc import Hashable

from cachetools import LRUCache

from memex.engine.turn import Call, Outcome, Turn
from memex.traces.costs import CacheState

_MAX_ENTRIES = 20_000


class PromptCaches:
    """A model of what providers have cached, as hashes in memory. One thread shows it each request as it ends."""

    def __init__(self) -> None:
        self._seen = LRUCache[Hashable, float](_MAX_ENTRIES)
        """When each was last sent."""

    def state(self, call: Call, outcome: Outcome, turn: Turn | None) -> CacheState:
        """What was cached when this request was sent."""
        if turn is None or not outcome.first_byte_s:
            return CacheState()
        entries, previous, setup = turn.match.history.entries, turn.context.previous, turn.context.setup
        preamble, reply_tokens = (call.model_key, setup.system, setup.tools), 0
        known = preamble in self._seen and not call.profile.expired(call.time - self._seen[preamble], surely=True)
        self._seen[preamble] = call.time
        # vLLM keeps what it generates, which counts if the client sends it back as it was.
        if call.upstream and call.upstream.kind == "vllm":
            if previous and previous.length < len(entries):
                asked, echoed = entries[previous.length - 1 : previous.length + 1]
                reply_tokens = echoed.tokens if (asked.id, echoed.message.digest) in self._seen else 0
            if outcome.echo:
                self._seen[entries[-1].id, call.dialect.read(outcome.echo[0]).digest] = call.time
        return CacheState(reply_tokens, known)
