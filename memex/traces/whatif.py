"""What one tenant's recorded traffic would have cost under other settings, and how often it would have been blind.

The setting in use was really planned, so its row is the sum of its traces. The other rows are estimates: each session
is followed with sizes in place of messages, and `policies/timing.py` or the window's budget says when it evicts.

A step is *exposed* if it used text from before the tail. The share of exposed steps that are blind is measured under
the setting in use, and taken to hold for the others. Estimates leave out the rounds of the memory tools.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import fmean, median
from typing import Any, NamedTuple

import msgspec

from memex.config.model_specs import ModelSpec
from memex.config.schema import Policy
from memex.engine import memory_tools
from memex.policies import timing, tuning
from memex.policies.budget import Budget, tools_edition, window_of
from memex.policies.keep.shares import Shares, shares
from memex.policies.timing import Account, Load, Moment
from memex.policies.views import Reason
from memex.store.traces import Lane, Ledger, Prices, Record, Trace
from memex.traces import advice, bill, lines
from memex.traces.tally import Money, ratio

_WINDOWS = (4_000, 8_000, 16_000, 32_000, 64_000, 128_000)
_CURRENT_REQUESTS = 100
_ASSUMED_MISSES, _ASSUMED_STEPS = 0.25, 10
"""The share of exposed steps that are taken to be blind, and for how many graded steps that guess counts."""
_ASSUMED_RECALL = 0.1
"""The share of its budget that recall is taken to use, until paged requests show what it does use."""


@dataclass(slots=True)
class _Session:
    """One session under one setting, after its last request."""

    account: Account = field(default_factory=Account)
    view_tokens: int | None = None
    """None until it has been paged."""
    tail_tokens: float = 0


@dataclass(frozen=True, slots=True)
class _Request:
    """What the estimates need of a trace."""

    session: str
    ledger: Ledger
    resumes: bool
    """Whether its session had requests before it."""
    added_tokens: int | None
    """What recall and a touch would add to a paged view. None until a paged request has shown it."""
    fill: float
    """The share of its target size that an eviction of this traffic keeps."""
    direct_cost: float
    untouched_cost: float
    """Its whole bill if it goes as it came."""


class _Limits(NamedTuple):
    """What the pager allows under one setting, for one model and one size of preamble. Sizes are o200k."""

    budget: Budget
    limit: int
    preamble: int
    """The size of the preamble, with the memory tools."""
    room: int
    """What a view may hold behind the preamble before it must be cut."""
    shares: Shares
    recall: int
    touch: int


class _Setting:
    """The running totals of one window, or of evicting by price."""

    def __init__(self, window_tokens: int | None) -> None:
        self.window_tokens, self.money = window_tokens, Money()
        self.requests = self.view_tokens = self.paged = self.evictions = self.over_budget = self.exposed = 0
        self._sessions: dict[str, _Session] = {}

    def follow(self, request: _Request, limits: _Limits) -> bool:
        """Estimate one request, and return whether its step is exposed."""
        ledger = request.ledger
        if (session := self._sessions.get(request.session)) is None:
            session = self._sessions[request.session] = _resumed(request, limits)
        if ledger.history_tokens - ledger.new_tokens <= ledger.fixed_tokens:  # The client has rewritten its history.
            session.view_tokens = None
        extended, evicted = _choices(request, limits, session.view_tokens)
        evicts = extended.tokens > (limits.limit if session.view_tokens is None else limits.preamble + limits.room)
        if limits.budget.by_price:
            evicts = _by_price(ledger, limits, session, extended, evicted, forced=evicts)
        if not evicts and session.view_tokens is None:
            self.add(ledger, ledger.history_tokens, request.untouched_cost, request.direct_cost)
            return False
        sent = evicted if evicts else extended
        tail = max(ledger.newest_tokens, limits.shares.tail) if evicts else session.tail_tokens + ledger.new_tokens
        session.view_tokens, session.tail_tokens = sent.tokens, tail
        cost = bill.input_cost(ledger.prices, sent.tokens, sent.cached_tokens) + lines.output_cost(ledger, sent.tokens)
        self.add(ledger, sent.tokens, cost, request.direct_cost, (True, evicts, sent.tokens > limits.limit))
        if exposed := (ledger.reach_tokens or 0) > tail:
            self.exposed += 1
            self.money.add(ledger, exposed_cost=bill.reread_cost(ledger.prices, sent.tokens))
        return exposed

    def add(
        self, ledger: Ledger, tokens: int, cost: float, direct_cost: float, marks: Sequence[bool] = (False,) * 3
    ) -> None:
        """Count one request. `marks` say whether its view is paged, evicts, and is over budget."""
        self.requests += 1
        self.view_tokens += tokens
        self.paged += marks[0]
        self.evictions += marks[1]
        self.over_budget += marks[2]
        self.money.add(ledger, cost=cost, direct_cost=direct_cost)


def _resumed(request: _Request, limits: _Limits) -> _Session:
    """Guess the state of a session that was paged before the report's period began, and so stands within an epoch."""
    past = request.ledger.history_tokens - request.ledger.new_tokens - limits.limit
    if not request.resumes or past <= 0:
        return _Session()
    kept = limits.shares.target
    return _Session(view_tokens=limits.preamble + kept + past % max(1, limits.room - kept))


def _choices(request: _Request, limits: _Limits, view_tokens: int | None) -> tuple[Load, Load]:
    """The request with its last view extended, and with an eviction."""
    ledger, room, warm = request.ledger, limits.room, not request.ledger.cache_expired
    most = limits.recall if ledger.user_turn else limits.touch
    added = round(most * _ASSUMED_RECALL) if request.added_tokens is None else min(request.added_tokens, most)
    newest = ledger.newest_tokens if ledger.user_turn or ledger.newest_tokens <= room else room // 2
    kept = max(round(limits.shares.target * request.fill), newest + limits.shares.trail)
    size = limits.preamble + kept + max(0, min(added, room - kept))
    if view_tokens is not None:
        return Load(view_tokens + ledger.new_tokens + added, view_tokens * warm), Load(size, limits.preamble * warm)
    known = ledger.history_tokens - ledger.new_tokens
    # The first eviction adds the memory tools, which stand ahead of everything else.
    adds_tools = ledger.fixed_tokens < limits.preamble and ledger.fixed_tokens <= tuning.SMALL_PREAMBLE_TOKENS
    cached = 0 if adds_tools else min(known, ledger.fixed_tokens) * warm
    return Load(ledger.history_tokens, known * warm), Load(size, cached)


def _by_price(
    ledger: Ledger, limits: _Limits, session: _Session, extended: Load, evicted: Load, *, forced: bool
) -> bool:
    """Whether the pager would evict now. This also charges the session's account."""
    budget = limits.budget
    direct = Load(ledger.history_tokens, 0 if ledger.cache_expired else ledger.history_tokens - ledger.new_tokens)
    moment = Moment(budget.spec, budget.ratio, direct, extended, limits.preamble, ledger.new_tokens, session.account)
    evicts = forced or timing.pays(moment, evicted)
    account = timing.charged(timing.noting(moment, evicted), evicted if evicts else extended, evicted=evicts)
    output = lines.output_cost(ledger, extended.tokens)
    session.account = replace(account, direct=account.direct + output, spent=account.spent + output)
    return evicts


class WhatIf:
    """Estimates one tenant's traffic under each window. Add its traces oldest first.

    Every setting but the window is taken from the tenant's current policy.
    """

    def __init__(
        self, policy: Policy, spec: Callable[[str], ModelSpec], windows: Sequence[int], latest: Sequence[Trace]
    ) -> None:
        """The `latest` traces, newest first, show the setting in use and the sizes of its evictions and recalls."""
        self._policy, self._spec = policy, spec
        self._limits = lru_cache(4096)(self._work_out_limits)
        self._in_use = self._setting_in_use(latest)
        sizes = sorted({*(windows or _WINDOWS), *filter(None, [self._in_use])})
        self._settings = [_Setting(size) for size in (None, *sizes)]
        self._planned = _Setting(self._in_use)
        """The real views of the requests that were planned under the setting in use."""
        self._counts = Counter[str]()
        added, fills = defaultdict[bool, list[int]](list), list[float]()
        for trace in latest:
            if (lane := trace.served) and lane.paged:
                added[trace.ledger.user_turn].append(lane.recall_tokens + lane.touch_tokens)
                if lane.break_reason:
                    window = None if lane.by_price else lane.window_tokens
                    fills.append(_fill(lane, self._limits(*_setup_of(trace), window)))
        self._usual_added = {user_turn: round(fmean(sizes)) for user_turn, sizes in added.items()}
        self._fill = median(fills) if fills else 1.0

    def add(self, record: Record) -> None:
        trace, ledger, lane = record.trace, record.trace.ledger, record.trace.served
        if lane is None or ledger.basis == "unbilled":
            return
        line, shadowed, setup = lines.line(trace), trace.mode == "shadow", _setup_of(trace)
        direct = lines.modelled_direct(trace) if shadowed else line.direct_cost
        whole = ledger.warm_direct_cost + lines.output_cost(ledger, ledger.history_tokens)
        untouched = direct if line.direct_tokens == ledger.history_tokens else whole
        added = lane.recall_tokens + lane.touch_tokens if lane.paged else self._usual_added.get(ledger.user_turn)
        resumes = lane.break_reason != Reason.FIRST_REQUEST
        request = _Request(record.session, ledger, resumes, added, self._fill, direct, untouched)
        self._counts.update(requests=1, shadowed=shadowed, graded=shadowed and ledger.reach_tokens is not None)
        for setting in self._settings:
            exposed = setting.follow(request, limits := self._limits(*setup, setting.window_tokens))
            if setting.window_tokens == self._in_use and _planned_under(lane, limits.budget):
                self._counts.update(exposed=exposed and lane.blind_steps is not None, blind=lane.blind_steps or 0)
                marks = lane.paged, lane.paged and lane.break_reason is not None, lane.over is not None
                cost = lines.projected(ledger, lane) if shadowed else line.cost
                self._planned.add(ledger, lane.tokens, cost, direct, marks)

    def result(self) -> dict[str, Any]:
        """A row for each setting, the first for evicting by price, and the verdict on them."""
        rows = [self._row(setting) for setting in self._settings] if self._counts["requests"] else []
        # Of the windows that are too large to page anything, only the smallest is shown.
        rows = [row for at, row in enumerate(rows) if at < 2 or rows[at - 1]["paged"] or row["current"]]
        verdict = advice.verdict(rows, self._counts["requests"], active=not self._counts["shadowed"])
        return {"requests": self._counts["requests"], "windows": rows, "verdict": verdict}

    def _row(self, setting: _Setting) -> dict[str, Any]:
        seen, current = self._counts, setting.window_tokens == self._in_use
        misses = min(1, (seen["blind"] + _ASSUMED_MISSES * _ASSUMED_STEPS) / (seen["exposed"] + _ASSUMED_STEPS))
        blind = misses * setting.exposed
        if planned := current and self._planned.requests == seen["requests"]:
            setting, blind = self._planned, seen["blind"]
        money = setting.money
        rereads = misses * (money.ratio("exposed_cost", "direct_cost") or 0)
        row = {
            "window_tokens": setting.window_tokens,
            "current": current,
            "basis": "planned" if planned else "estimated",
            "cost_ratio": round((money.ratio("cost", "direct_cost") or 1) + rereads, 4),
            "mean_view_tokens": round(setting.view_tokens / seen["requests"]),
            **{name: getattr(setting, name) for name in ("paged", "evictions", "over_budget")},
            "blind_step_share": ratio(blind, seen["shadowed"]) if seen["graded"] else None,
        }
        return row | {"unfit": advice.unfit(row, seen["requests"])}

    def _setting_in_use(self, latest: Sequence[Trace]) -> int | None:
        """The window of most of the newest requests. `memex run --window` sets one that is not the policy's."""
        windows = Counter[int | None]()
        for trace in latest[:_CURRENT_REQUESTS]:
            if lane := trace.served:
                own = _planned_under(lane, self._limits(*_setup_of(trace), self._policy.window_tokens).budget)
                windows[self._policy.window_tokens if own else None if lane.by_price else lane.window_tokens] += 1
        return max(windows, key=windows.__getitem__, default=self._policy.window_tokens)

    def _work_out_limits(
        self, model: str, prices: Prices, capacity: int | None, fixed_tokens: int, window_tokens: int | None
    ) -> _Limits:
        believed = {"cache_read": prices.cache_read, "cache_write": prices.cache_write}
        spec = self._spec(model).model_copy(update=believed)
        policy = self._policy.model_copy(update={"window_tokens": window_tokens}).for_model(spec)
        window, token_ratio = window_of(policy, capacity), max(prices.token_ratio, spec.token_ratio)
        names = memory_tools.free_names(()) if policy.tools and spec.tools else ()
        tool_tokens, by_price = memory_tools.size(names, tools_edition(window)), policy.window_tokens is None
        budget = Budget(policy, spec, window, token_ratio, fixed_tokens, names, tool_tokens, by_price=by_price)
        preamble = fixed_tokens + tool_tokens
        room = max(0, budget.high_water(bool(names)) - preamble)
        kept = shares(budget, room, evict=True)
        return _Limits(budget, budget.limit, preamble, room, kept, budget.recall_tokens, max(0, budget.touch_tokens))


def _setup_of(trace: Trace) -> tuple[str, Prices, int | None, int]:
    """All that the limits depend on. The size of the model's tokens is rounded, so that few are worked out."""
    ledger = trace.ledger
    prices = msgspec.structs.replace(ledger.prices, token_ratio=round(ledger.prices.token_ratio, 1))
    return trace.model, prices, ledger.capacity_tokens, ledger.fixed_tokens


def _fill(lane: Lane, limits: _Limits) -> float:
    """The share of its target size that a real eviction kept."""
    kept = lane.tokens - limits.preamble - lane.recall_tokens - lane.touch_tokens
    return min(1, max(0, kept) / max(1, limits.shares.target))


def _planned_under(lane: Lane, budget: Budget) -> bool:
    """Whether a recorded view was planned under this budget's window, or by price if the budget has none."""
    return lane.by_price == budget.by_price and (lane.by_price or lane.window_tokens == budget.window_tokens)
