"""Tracks what upstreams have cached beyond what a session's own plans show, such as another session's preamble."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from cachetools import LRUCache

from memex.engine.caches import QUIET_KINDS
from memex.engine.turn import Call, Outcome, Turn
from memex.traces import costs
from memex.traces.costs import CacheState

_MAX_ENTRIES = 20_000
_LEAST_PREFIX_TOKENS = 128
_SURE_PREFIX_TOKENS, _SURE_MISSES = 4096, 2
"""Every provider caches a prefix of this size, so this many misses on one show that its messages are not cached."""


@dataclass(slots=True)
class _Evidence:
    """What the usage of one kind of request has shown, where a hit was expected."""

    hit: bool = False
    misses: int = 0
    message_hit: bool = False
    """Whether more than the preamble was ever read from the cache."""
    message_misses: int = 0


@dataclass(slots=True)
class _Growth:
    """One session's last prompt size and its total growth, each by our count and by the upstream's."""

    counted: int = 0
    reported: int = 0
    counted_growth: int = 0
    reported_growth: int = 0


class PromptCaches:
    """A model of what providers have cached, as hashes in memory. One thread shows it each request as it ends."""

    def __init__(self) -> None:
        self._seen = LRUCache[Hashable, float](_MAX_ENTRIES)
        """When each preamble or reply was last sent."""
        self._evidence = LRUCache[Hashable, _Evidence](_MAX_ENTRIES)
        self._growth = LRUCache[Hashable, _Growth](_MAX_ENTRIES)

    def state(self, call: Call, outcome: Outcome, turn: Turn | None) -> CacheState:
        """What was cached when this request was sent."""
        if turn is None or not outcome.first_byte_s:
            return CacheState()
        setup = turn.context.setup
        preamble = (call.model_key, setup.system, setup.tools)
        known = preamble in self._seen and not call.spec.expired(call.time - self._seen[preamble], surely=True)
        self._seen[preamble] = call.time
        cache = costs.after_idling(call, outcome, turn, CacheState(self._reply_tokens(call, outcome, turn), known))
        cache = replace(cache, growth_ratio=self._growth_ratio(call, outcome, turn))
        if call.upstream and call.upstream.kind in QUIET_KINDS:
            return cache
        return self._believed(call, outcome, turn, cache)

    def _growth_ratio(self, call: Call, outcome: Outcome, turn: Turn) -> float | None:
        """The model's tokens per o200k token, learnt from requests that extend the one before them."""
        usage = next(iter(outcome.usages), None)
        if not (outcome.turn and outcome.sent_tokens and usage and usage.prompt_tokens):
            return None
        seen = self._growth.setdefault((call.model_key, turn.pool.session), _Growth())
        if seen.counted and not turn.starts_epoch:
            seen.counted_growth += outcome.sent_tokens[0] - seen.counted
            seen.reported_growth += usage.prompt_tokens - seen.reported
        seen.counted, seen.reported = outcome.sent_tokens[0], usage.prompt_tokens
        ratio, (least, most) = seen.reported_growth / max(1, seen.counted_growth), costs.CREDIBLE_RATIOS
        return round(ratio, 4) if seen.counted_growth >= _SURE_PREFIX_TOKENS and least <= ratio <= most else None

    def _reply_tokens(self, call: Call, outcome: Outcome, turn: Turn) -> int:
        """The size of the previous reply if it is cached. vLLM keeps what it generates, if it comes back unchanged."""
        entries, previous, size = turn.match.history.entries, turn.context.previous, 0
        if call.upstream and call.upstream.kind == "vllm":
            if previous and previous.length < len(entries):
                asked, echoed = entries[previous.length - 1 : previous.length + 1]
                size = echoed.tokens if (asked.id, echoed.message.content_hash) in self._seen else 0
            if outcome.echo:
                self._seen[entries[-1].id, call.dialect.read(outcome.echo[0]).content_hash] = call.time
        return size

    def _believed(self, call: Call, outcome: Outcome, turn: Turn, cache: CacheState) -> CacheState:
        """Believe usage over the price table: an upstream that never shows a cached token caches for neither side.

        Requests that went as they came are judged apart from views, since Memex adds markers that a client may lack.
        """
        keys = (call.model_key, turn.context.setup.system), call.model_key
        theirs, ours = (self._evidence.setdefault(key, _Evidence()) for key in keys)
        if (usage := next(iter(outcome.usages), None)) and usage.prompt_tokens:
            evidence = ours if outcome.turn and not outcome.turn.plan.view.untouched else theirs
            expected = costs.expected_prefix(outcome, turn, replace(cache, expired=False))
            evidence.hit |= bool(usage.cached_tokens or usage.cache_write_tokens)
            messages = expected - turn.context.budget.preamble_tokens
            read = (usage.cached_tokens or 0) / call.model_limits.ratio(call.spec)
            evidence.message_hit |= messages >= _SURE_PREFIX_TOKENS and read > expected - messages / 2
            if not call.spec.expired(turn.context.idle_s):
                evidence.misses += expected >= max(call.spec.cache_min_tokens, _LEAST_PREFIX_TOKENS)
                evidence.message_misses += messages >= _SURE_PREFIX_TOKENS
        absent = not (theirs.hit or ours.hit) and bool(theirs.misses or ours.misses)
        unmarked = not theirs.message_hit and theirs.message_misses >= _SURE_MISSES
        return replace(
            cache, absent=absent, direct_absent=unmarked, preamble=cache.preamble and (theirs.hit or not unmarked)
        )
