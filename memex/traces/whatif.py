"""What the recorded traffic would have cost under other windows, and how often the model would have been blind. Pure.

Each session's growth is followed through the pager's water marks, with sizes in place of messages. A step is *exposed*
if it used text from before the tail. The share of exposed steps that are blind is measured at the window in use.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from memex.config.profiles import Profile
from memex.config.schema import Config, Policy
from memex.engine import memory_tools
from memex.policies.budget import Budget, tools_edition
from memex.policies.keep.eviction import LEAST_REST_SHARE, TAIL_SHARE, WORDS_SHARE
from memex.policies.views import Reason
from memex.store.traces import Ledger, Record
from memex.traces.costs import charge

_WINDOWS = (4_000, 8_000, 16_000, 32_000, 64_000, 128_000, 256_000)
_ENOUGH = 0.8
"""A larger window keeps more in view, so it is preferred while it gives this much of the best saving."""
_WORTHWHILE = 0.03
_MAX_EVICTIONS = 0.2
"""For each request. A window that evicts more often leaves the model little more than its last step."""
_MAX_CRAMPED = 0.02
_LEAST_REQUESTS = 20
_CURRENT_REQUESTS = 100
"""The current window is the one that most of the last so many requests had."""
_MAX_BLIND = 0.05
_ASSUMED_MISSES, _ASSUMED_STEPS = 0.25, 10
"""The share of exposed steps that are taken to be blind, and for how many graded steps that guess counts."""
_ASSUMED_RECALL = 0.1
"""The share of its budget that recall is taken to use, until paged requests show what it does use."""


class _Marks(NamedTuple):
    """One window's limits for one tenant and model, in o200k."""

    limit: int
    high_water: int
    low_water: float
    extra_tail: int
    tool_tokens: int
    recall_tokens: int
    touch_tokens: int


@dataclass(slots=True)
class _Window:
    """One window's running totals."""

    tokens: int
    cost: float = 0.0
    sent_tokens: float = 0.0
    paged: int = 0
    evictions: int = 0
    cramped: int = 0
    graded: int = 0
    exposed: int = 0
    views: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The size of the last view and of its tail, for the sessions that this window pages."""

    def step(self, session: str, ledger: Ledger, marks: _Marks, recall: float, resumes: bool) -> bool:
        """Returns whether the step is exposed. `recall` is what recall and touches would add."""
        history, warm = ledger.history_tokens, ledger.history_tokens - ledger.new_tokens
        if history <= marks.limit:
            self.views.pop(session, None)
            self.cost += ledger.warm_direct_cost
            self.sent_tokens += history
            return False
        fixed = ledger.fixed_tokens + marks.tool_tokens
        room = max(0, marks.high_water - fixed)
        low = min(room * marks.low_water + marks.extra_tail, room - min(marks.recall_tokens, room * 0.6))
        previous, tail = self.views.get(session, (None, 0))
        if previous is None and resumes and warm > marks.limit:
            # It was paged before the report begins, so it stands somewhere between two evictions.
            tail = (warm - marks.limit) % max(1, room - low)
            previous = fixed + low + tail
        recall = min(recall, marks.recall_tokens if ledger.user_turn else marks.touch_tokens)
        view, shared, tail = (previous or 0) + ledger.new_tokens + recall, previous or 0, tail + ledger.new_tokens
        if previous is None or warm <= ledger.fixed_tokens or view > marks.high_water:
            newest = ledger.newest_tokens if ledger.user_turn or ledger.newest_tokens <= room else room / 2
            task = min(ledger.task_tokens, room * WORDS_SHARE)
            rest = max(low - newest - task, low * LEAST_REST_SHARE)
            view, tail = fixed + newest + task + max(0, min(rest, room - newest - task)), newest + rest * TAIL_SHARE
            view += max(0, min(recall, marks.high_water - view))
            # The first eviction adds the memory tools, which stand ahead of everything else.
            shared = 0 if not warm or (previous is None and marks.tool_tokens) else min(fixed + task, warm)
            self.evictions += 1
        self.views[session] = view, tail
        self.cost += charge(ledger.prices, view, 0 if ledger.cache_expired else shared)
        self.sent_tokens += view
        self.paged += 1
        self.cramped += view > marks.limit
        self.graded += ledger.reach_tokens is not None
        self.exposed += (exposed := (ledger.reach_tokens or 0) > tail)
        return exposed


class WhatIf:
    """Takes traces oldest first. All but the window is as the configuration now has it."""

    def __init__(
        self, config: Config, profile: Callable[[str], Profile], windows: Sequence[int], latest: Sequence[Record]
    ) -> None:
        """The `latest` traces, newest first, show the current window and how much recall takes."""
        self._config, self._profile = config, profile
        lanes = (record.trace.served for record in latest[:_CURRENT_REQUESTS])
        self._current = [size for size, _ in Counter(lane.window_tokens for lane in lanes if lane).most_common(1)]
        self._windows = [_Window(tokens) for tokens in sorted({*(windows or _WINDOWS), *self._current})]
        self._marks = lru_cache(4096)(self._work_out_marks)
        self._recalled: dict[tuple[str, bool], tuple[float, int]] = {}
        """Tokens and requests, by tenant and by whether it was a user's turn."""
        self._exposed = self._blind = 0
        """Of the graded steps, at the window that each was planned for."""
        self._requests = 0
        self._direct_cost = 0.0
        for record in latest:
            self._recall(record)

    def add(self, record: Record) -> None:
        ledger, lane = record.trace.ledger, record.trace.served
        if lane is None or ledger.basis == "unbilled":
            return
        self._requests += 1
        self._direct_cost += ledger.warm_direct_cost
        marks = self._marks(
            record.tenant, record.trace.model, round(ledger.prices.token_ratio, 1), ledger.capacity_tokens
        )
        recall = self._recall(record)
        resumes = lane.break_reason != Reason.FIRST_REQUEST
        for window, its_marks in zip(self._windows, marks, strict=True):
            exposed = window.step(record.session, ledger, its_marks, recall, resumes)
            if window.tokens == lane.window_tokens and lane.blind_steps is not None:
                self._exposed, self._blind = self._exposed + exposed, self._blind + lane.blind_steps

    def result(self) -> dict[str, Any]:
        count, direct = self._requests, self._direct_cost
        rows = [
            {
                "window_tokens": window.tokens,
                "current": window.tokens in self._current,
                "cost": round(window.cost),
                "cost_ratio": round(window.cost / direct, 4) if direct else None,
                "mean_view_tokens": round(window.sent_tokens / count),
                "paged": window.paged,
                "evictions": window.evictions,
                "over_budget": window.cramped,
                "graded_steps": window.graded,
                "blind_steps": round((self._blind_share(window) or 0) * window.graded),
                "blind_step_share": self._blind_share(window),
            }
            for window in (self._windows if count else ())
        ]
        window, reason = self._recommend()
        return {
            "requests": count,
            "direct_cost": round(direct),
            "windows": rows,
            "recommended": window,
            "reason": reason,
        }

    def _blind_share(self, window: _Window) -> float | None:
        """The blind share of the steps that this window pages. None where too few were made on the whole history."""
        misses = min(1, (self._blind + _ASSUMED_MISSES * _ASSUMED_STEPS) / (self._exposed + _ASSUMED_STEPS))
        return round(misses * window.exposed / window.graded, 4) if window.graded >= _LEAST_REQUESTS else None

    def _recommend(self) -> tuple[int | None, str]:
        if self._requests < _LEAST_REQUESTS:
            return None, f"A recommendation needs at least {_LEAST_REQUESTS} answered requests."
        count, direct = self._requests, self._direct_cost
        sound = [
            w for w in self._windows if w.cramped <= count * _MAX_CRAMPED and w.evictions <= count * _MAX_EVICTIONS
        ]
        if not sound:
            return None, "Each of these windows is too small for this traffic: it overflows or evicts too often."
        blind = [window for window in sound if (self._blind_share(window) or 0) > _MAX_BLIND]
        # A window that is smaller than a blind one is no better for having been graded less.
        sighted = [window for window in sound if not blind or window.tokens > blind[-1].tokens]
        if not sighted:
            return sound[-1].tokens, f"Even there over {_MAX_BLIND:.0%} of steps are blind. Try larger windows."
        why_not = f" Up to {blind[-1].tokens:,} tokens, over {_MAX_BLIND:.0%} of steps are blind." if blind else ""
        best = direct - min(window.cost for window in sighted)
        if best <= direct * _WORTHWHILE:
            which = "larger window" if blind else "window"
            reason = f"No {which} saves money on this traffic, and the largest keeps the most in view."
            return sighted[-1].tokens, f"{why_not} {reason}".strip()
        chosen = [window for window in sighted if direct - window.cost >= best * _ENOUGH][-1]
        return (
            chosen.tokens,
            f"It is the largest that keeps {_ENOUGH:.0%} of the best saving and seldom evicts.{why_not}",
        )

    def _recall(self, record: Record) -> float:
        """What recall and a touch added, where that is known; else the tenant's mean for this kind of request."""
        lane, user_turn = record.trace.served, record.trace.ledger.user_turn
        key = (record.tenant, user_turn)
        assumed = self._policy(record.tenant).recall.budget_for() * _ASSUMED_RECALL
        tokens, count = self._recalled.get(key) or (assumed, 1)
        if lane and lane.paged:
            added = lane.recall_tokens + lane.touch_tokens
            self._recalled[key] = tokens + added, count + 1
            return added
        return tokens / count

    def _policy(self, tenant: str) -> Policy:
        return self._config.tenants[tenant].policy if tenant in self._config.tenants else self._config.defaults

    def _work_out_marks(self, tenant: str, model: str, ratio: float, capacity: int | None) -> list[_Marks]:
        policy, profile = self._policy(tenant), self._profile(model)
        names = memory_tools.free_names(()) if policy.tools and profile.tools else ()
        budgets = (
            Budget(policy, profile, min(window.tokens, capacity or window.tokens), max(ratio, profile.token_ratio), 0)
            for window in self._windows
        )
        return [
            _Marks(
                b.limit,
                b.high_water(bool(names)),
                policy.low_water,
                b.longer_tail_tokens,
                memory_tools.size(names, tools_edition(b.window_tokens)),
                b.recall_tokens,
                b.touch_tokens,
            )
            for b in budgets
        ]
