"""What upstreams' reported usage reveals about their prompt caches. It overrules the table of prices and lifetimes."""

import threading
from dataclasses import dataclass, replace

from cachetools import LRUCache

from memex.config.model_specs import ModelSpec
from memex.dialects.base import Usage
from memex.engine.model_limits import ModelKey
from memex.engine.turn import Call, Turn
from memex.policies.context import Cache

_MISSES = 3
"""So many requests in a row must miss a cache that should have held them, before it is taken not to exist."""
_LEAST_TOKENS = 4096
"""Some providers cache no shorter prompt, so a miss on one says nothing."""
QUIET_KINDS = ("vllm", "ollama", "lmstudio", "llamacpp")
"""These servers cache whether or not they report it."""
_MOST_ENTRIES = 10_000


@dataclass(frozen=True, slots=True)
class _Evidence:
    misses: int = 0
    outlived_s: float = 0.0
    """The longest pause that the cache has lately been seen to outlast."""


@dataclass(frozen=True, slots=True)
class _Refreshes:
    time: float
    """When the last was sent."""
    cost: float


class KnownCaches:
    """Evidence by tenant, upstream and model, in memory. After a restart, a few requests bring it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._evidence = LRUCache[ModelKey, _Evidence](_MOST_ENTRIES)
        self._refreshes = LRUCache[str, _Refreshes](_MOST_ENTRIES)

    def spec(self, call: Call) -> ModelSpec:
        """The model's spec, with every token at the fresh price if the upstream has shown no cache."""
        if self._known(call).misses < _MISSES:
            return call.spec
        return call.spec.model_copy(update={"cache_read": 1.0, "cache_write": 1.0})

    def since(self, call: Call, plan_key: str, idle_s: float) -> Cache:
        """What has become of the cache in the time since the plan with this key was sent."""
        with self._lock:
            refreshes = self._refreshes.get(plan_key)
        direct_expired = self._expired(call, idle_s)
        if refreshes is None:
            return Cache(direct_expired, direct_expired)
        return Cache(self._expired(call, min(idle_s, call.time - refreshes.time)), direct_expired, refreshes.cost)

    def refreshed(self, plan_key: str, time: float, cost: float) -> None:
        """Note that a plan's view was sent again to keep it cached, at this cost in fresh input tokens."""
        with self._lock:
            before = self._refreshes.get(plan_key)
            self._refreshes[plan_key] = _Refreshes(time, cost + (before.cost if before else 0))

    def observe(self, call: Call, turn: Turn, usage: Usage) -> None:
        """Learn from the usage of a request that extended the one before it, and so should have found it cached."""
        context, known = turn.context, self._known(call)
        if context.previous is None or turn.starts_epoch or context.history.rewrite or usage.prompt_tokens <= 0:
            return
        if context.previous.tokens < _LEAST_TOKENS or (call.upstream and call.upstream.kind in QUIET_KINDS):
            return
        # Another conversation may have kept the preamble cached, so only a hit on more than that shows a long life.
        own = (context.previous.tokens + context.budget.preamble_tokens) / 2 * context.budget.ratio
        if (usage.cached_tokens or 0) >= own and not context.cache.refresh_cost:
            known = _Evidence(0, max(known.outlived_s, context.idle_s))
        elif usage.cached_tokens:
            known = replace(known, misses=0)
        elif call.spec.expired(context.idle_s):
            known = replace(known, outlived_s=0)
        else:
            known = replace(known, misses=known.misses + 1)
        with self._lock:
            self._evidence[call.model_key] = known

    def _known(self, call: Call) -> _Evidence:
        with self._lock:
            return self._evidence.get(call.model_key) or _Evidence()

    def _expired(self, call: Call, idle_s: float) -> bool:
        """A cache with explicit markers ends on time. Others often outlast what their providers promise."""
        surely = not call.spec.cache_breakpoints
        return idle_s > self._known(call).outlived_s and call.spec.expired(idle_s, surely=surely)
