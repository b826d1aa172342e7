"""What one tenant's recorded traffic would have cost under other settings, and how often it would have been blind.

The setting in force was really planned, so its row is the sum of its traces. The other rows are estimates: each session
is followed with sizes in place of messages, and `policies/timing.py` or the window's budget says when it evicts.

A step is *exposed* if it used text from before the tail. The share of exposed steps that are blind is measured under
the setting in force, and taken to hold for the others. Estimates leave out the rounds of the memory tools.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from statistics import fmean, median
from typing import Any

import msgspec

from memex.config.profiles import Profile
from memex.config.schema import Policy
from memex.engine import memory_tools
from memex.policies import timing, tuning
from memex.policies.budget import Budget, tools_edition
from memex.policies.keep.shares import shares
from memex.policies.timing import Account, Load, Moment
from memex.policies.views import Reason
from memex.store.traces import Lane, Ledger, Prices, Record, Trace
from memex.traces import advice, bill, lines
from memex.traces.tally import Money, ratio

_WINDOWS = (4_000, 8_000, 16_000, 32_000, 64_000, 128_000)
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


class _Setting:
    """The running totals of one window, or of evicting by price."""

    def __init__(self, window_tokens: int | None) -> None:
        self.window_tokens, self.counts, self.money = window_tokens, Counter[str](), Money()
        self._sessions: dict[str, _Session] = {}

    def step(self, request: _Request, budget: Budget) -> bool:
        """Follow one request, and return whether its step is exposed."""
        ledger, is_new = request.ledger, request.session not in self._sessions
        session = self._sessions.setdefault(request.session, _Session())
        moment, evicted, tail_tokens = _choices(request, budget, session, resumed=is_new and request.resumes)
        has_tools = session.view_tokens is not None and budget.tool_tokens > 0
        evicts = moment.extended.tokens > budget.high_water(has_tools) or (
            budget.by_price and timing.pays(moment, evicted)
        )
        sent = evicted if evicts else moment.extended
        account = timing.charged(timing.noting(moment, evicted), sent, evicted=evicts)
        output = lines.output_cost(ledger, sent.tokens)
        session.account = replace(account, direct=account.direct + output, spent=account.spent + output)
        self.counts["view_tokens"] += sent.tokens
        if not evicts and session.view_tokens is None:
            self.money.add(ledger, cost=request.untouched_cost, direct_cost=request.direct_cost)
            return False
        session.view_tokens = sent.tokens
        session.tail_tokens = tail_tokens if evicts else session.tail_tokens + ledger.new_tokens
        exposed = (ledger.reach_tokens or 0) > session.tail_tokens
        cost = bill.input_cost(ledger.prices, sent.tokens, sent.cached_tokens) + output
        reread = bill.reread_cost(ledger.prices, sent.tokens) * exposed
        self.money.add(ledger, cost=cost, direct_cost=request.direct_cost, exposed_cost=reread)
        self.counts.update(paged=1, evictions=evicts, over_budget=sent.tokens > budget.limit, exposed=exposed)
        return exposed


def _room(ledger: Ledger, budget: Budget) -> int:
    """What a view may hold behind its preamble."""
    return max(0, budget.high_water(budget.tool_tokens > 0) - ledger.fixed_tokens - budget.tool_tokens)


def _choices(request: _Request, budget: Budget, session: _Session, *, resumed: bool) -> tuple[Moment, Load, int]:
    """The request with its view extended, the view that an eviction would put in its place, and that one's tail."""
    ledger, fixed, room = request.ledger, request.ledger.fixed_tokens, _room(request.ledger, budget)
    known, preamble = ledger.history_tokens - ledger.new_tokens, fixed + budget.tool_tokens
    newest = ledger.newest_tokens if ledger.user_turn or ledger.newest_tokens <= room else room // 2
    sizes = shares(budget, room, evict=True)
    kept = max(round(sizes.target * request.fill), newest + sizes.trail)
    most = budget.recall_tokens if ledger.user_turn else budget.touch_tokens
    added = round(most * _ASSUMED_RECALL) if request.added_tokens is None else min(request.added_tokens, most)
    if resumed and known > budget.limit:
        # It was paged before the report begins, so it stands somewhere between two evictions.
        session.view_tokens = preamble + kept + (known - budget.limit) % max(1, room - kept)
    elif known <= fixed:  # The client has rewritten or compacted its history.
        session.view_tokens = None
    extended = direct = Load(ledger.history_tokens, 0 if ledger.cache_expired else known)
    if (view := session.view_tokens) is not None:
        extended = Load(view + ledger.new_tokens + added, 0 if ledger.cache_expired else view)
    moment = Moment(budget.profile, budget.ratio, direct, extended, preamble, ledger.new_tokens, session.account)
    # The first eviction adds the memory tools, which stand ahead of everything else.
    adds_tools = view is None and budget.tool_tokens > 0 and fixed <= tuning.SMALL_PREAMBLE_TOKENS
    evicted = moment.evicted(preamble + kept + max(0, min(added, room - kept)), same_preamble=not adds_tools)
    return moment, evicted, max(newest, sizes.tail)


class WhatIf:
    """Takes one tenant's traces, oldest first. All but the window is as its policy now has it."""

    def __init__(
        self, policy: Policy, profile: Callable[[str], Profile], windows: Sequence[int], latest: Iterable[Trace]
    ) -> None:
        """The `latest` traces show how much of their room this tenant's evictions and recalls really fill."""
        self._policy, self._profile = policy, profile
        sizes = sorted({*(windows or _WINDOWS), *filter(None, [policy.window_tokens])})
        self._settings = [_Setting(size) for size in (None, *sizes)]
        self._budgets = lru_cache(4096)(self._work_out_budgets)
        self._planned = _Setting(policy.window_tokens)
        """The real views of the requests that were planned under the setting in force."""
        self._counts = Counter[str]()
        added, fills = defaultdict[bool, list[int]](list), list[float]()
        for trace in latest:
            if (lane := trace.served) and lane.paged:
                added[trace.ledger.user_turn].append(lane.recall_tokens + lane.touch_tokens)
                same = (budget for budget in self._budgets_for(trace) if _planned_under(lane, budget))
                fills += [_fill(trace.ledger, lane, budget) for budget in islice(same, 1) if lane.break_reason]
        self._usual_added = {user_turn: round(fmean(sizes)) for user_turn, sizes in added.items()}
        self._fill = median(fills) if fills else 1.0

    def add(self, record: Record) -> None:
        trace, ledger, lane = record.trace, record.trace.ledger, record.trace.served
        if lane is None or ledger.basis == "unbilled":
            return
        line, shadowed = lines.line(trace), trace.mode == "shadow"
        direct = lines.modelled_direct(trace) if shadowed else line.direct_cost
        whole = ledger.warm_direct_cost + lines.output_cost(ledger, ledger.history_tokens)
        untouched = direct if line.direct_tokens == ledger.history_tokens else whole
        resumes = lane.break_reason != Reason.FIRST_REQUEST
        request = _Request(
            record.session, ledger, resumes, self._added_tokens(ledger, lane), self._fill, direct, untouched
        )
        self._counts.update(requests=1, graded=ledger.reach_tokens is not None)
        for setting, budget in zip(self._settings, self._budgets_for(trace), strict=True):
            exposed = setting.step(request, budget)
            if setting.window_tokens != self._policy.window_tokens or not _planned_under(lane, budget):
                continue
            blind = lane.blind_steps or 0
            self._counts.update(exposed=exposed and lane.blind_steps is not None, blind=blind)
            evicts = lane.paged and lane.break_reason is not None
            self._planned.counts.update(requests=1, view_tokens=lane.tokens, paged=lane.paged, evictions=evicts)
            self._planned.counts.update(over_budget=lane.over is not None)
            cost = lines.projected(ledger, lane) if shadowed else line.cost
            self._planned.money.add(ledger, cost=cost, direct_cost=direct)

    def result(self) -> dict[str, Any]:
        """A row for each setting, the first for evicting by price, and the verdict on them."""
        rows = [self._row(setting) for setting in self._settings] if self._counts["requests"] else []
        # Of the windows that are too large to page anything, the smallest says all.
        rows = [row for at, row in enumerate(rows) if at < 2 or rows[at - 1]["paged"] or row["current"]]
        verdict = advice.verdict(rows, self._counts["requests"], active=self._policy.mode == "active")
        return {"requests": self._counts["requests"], "windows": rows, "verdict": verdict}

    def _row(self, setting: _Setting) -> dict[str, Any]:
        requests, current = self._counts["requests"], setting.window_tokens == self._policy.window_tokens
        misses = min(
            1, (self._counts["blind"] + _ASSUMED_MISSES * _ASSUMED_STEPS) / (self._counts["exposed"] + _ASSUMED_STEPS)
        )
        blind = misses * setting.counts["exposed"]
        if planned := current and self._planned.counts["requests"] == requests:
            setting, blind = self._planned, self._counts["blind"]
        money, counts = setting.money, setting.counts
        rereads = misses * (money.ratio("exposed_cost", "direct_cost") or 0)
        row = {
            "window_tokens": setting.window_tokens,
            "current": current,
            "basis": "planned" if planned else "estimated",
            "cost_ratio": round((money.ratio("cost", "direct_cost") or 1) + rereads, 4),
            "mean_view_tokens": round(counts["view_tokens"] / requests),
            **{name: int(counts[name]) for name in ("paged", "evictions", "over_budget")},
            "blind_step_share": ratio(blind, requests)
            if self._counts["graded"] and self._policy.mode != "active"
            else None,
        }
        return row | {"unfit": advice.unfit(row, requests)}

    def _added_tokens(self, ledger: Ledger, lane: Lane) -> int | None:
        """What recall and a touch added, where that is known; else the mean for this kind of request."""
        if lane.paged:
            return lane.recall_tokens + lane.touch_tokens
        return self._usual_added.get(ledger.user_turn)

    def _budgets_for(self, trace: Trace) -> list[Budget]:
        """One for each setting."""
        prices = msgspec.structs.replace(trace.ledger.prices, token_ratio=round(trace.ledger.prices.token_ratio, 1))
        return self._budgets(trace.model, prices, trace.ledger.capacity_tokens)

    def _work_out_budgets(self, model: str, prices: Prices, capacity: int | None) -> list[Budget]:
        profile = self._profile(model).model_copy(
            update={"cache_read": prices.cache_read, "cache_write": prices.cache_write}
        )
        names = memory_tools.free_names(()) if self._policy.tools and profile.tools else ()
        budgets, most = [], capacity or tuning.UNKNOWN_CAPACITY_TOKENS
        for setting in self._settings:
            policy = self._policy.model_copy(update={"window_tokens": setting.window_tokens}).for_model(profile)
            window = min(policy.window_tokens or most, most)
            tool_tokens = memory_tools.size(names, tools_edition(window))
            token_ratio = max(prices.token_ratio, profile.token_ratio)
            budgets.append(
                Budget(
                    policy, profile, window, token_ratio, 0, names, tool_tokens, by_price=policy.window_tokens is None
                )
            )
        return budgets


def _fill(ledger: Ledger, lane: Lane, budget: Budget) -> float:
    """The share of its target size that a real eviction kept."""
    kept = lane.tokens - ledger.fixed_tokens - budget.tool_tokens - lane.recall_tokens - lane.touch_tokens
    return min(1, max(0, kept) / max(1, shares(budget, _room(ledger, budget), evict=True).target))


def _planned_under(lane: Lane, budget: Budget) -> bool:
    """Whether a recorded view was planned with this budget's window, or like it with none."""
    return lane.by_price == budget.by_price and (lane.by_price or lane.window_tokens == budget.window_tokens)
