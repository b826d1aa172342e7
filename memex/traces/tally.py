"""The sum of some traces: their whole bill beside going direct, and counts of what happened."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from memex.store.traces import Lane, Ledger, Trace
from memex.traces import lines

_COUNTS = (
    "requests",
    "paged",
    "unbilled",
    "measured",
    "output_counted",  # The upstream reported no output, so Memex counted the reply itself.
    "losses",
    "degraded",
    "over_budget",
    "too_long_for_direct",
    "direct_compactions",
    "prefix_breaks",
    "hidden_rounds",
    "keep_alives",  # These two are Memex's own requests, which `requests` does not count.
    "warm_ups",
    "history_tokens",
    "view_tokens",
    "reported_cached_tokens",
    "reported_fresh_tokens",
    "modelled_cached_tokens",  # Of the measured requests only, to set beside `reported_cached_tokens`.
    "shadowed",  # Requests in mode `shadow` that have a planned view. Only these are in the projection.
    "unplanned",
    "cache_expiries",
    "graded_steps",  # Steps that the model made on the whole history, where Memex would have served less.
    "blind_steps",
    "graded_edits",
    "blind_edits",
    "steps_before_eviction",
    "rereads_before_eviction",
    "steps_after_eviction",
    "rereads_after_eviction",
    "rereads_of_evicted",
)
_COSTS = ("cost", "direct_cost", "output_cost", "own_cost")
_PROJECTED = ("projected_cost", "projected_direct_cost")


class Money:
    """Named costs, summed in fresh input tokens and in dollars."""

    def __init__(self) -> None:
        self.tokens, self._usd, self._unpriced = defaultdict[str, float](float), defaultdict[str, float](float), False

    def add(self, ledger: Ledger, **costs: float) -> None:
        self._unpriced |= ledger.prices.usd_per_mtok is None
        for name, cost in costs.items():
            self.tokens[name] += cost
            self._usd[name] += lines.dollars(ledger, cost)

    def usd(self, name: str) -> float | None:
        """A cost in dollars, or None unless every model has a price."""
        return None if self._unpriced or not self.tokens else round(self._usd.get(name, 0), 6)

    def ratio(self, part: str, whole: str) -> float | None:
        """The ratio of two costs. It is taken in dollars where they are known, since models' tokens differ in price."""
        sums = self._usd if self.usd(whole) else self.tokens
        return ratio(sums.get(part, 0), sums.get(whole, 0))

    def row(self, *names: str) -> dict[str, float | None]:
        """Each of these costs under its name, and its dollars under that name with `_usd`."""
        tokens = {name: round(self.tokens.get(name, 0)) for name in names}
        return {**tokens, **{f"{name}_usd": self.usd(name) for name in names}}


class Tally:
    """Sums the traces that are added to it, in any order."""

    def __init__(self) -> None:
        self._counts, self._money = Counter[str](), Money()
        self._first_byte_ms, self._plan_ms = array("f"), array("f")

    def add(self, trace: Trace) -> None:
        ledger, line, counts = trace.ledger, lines.line(trace), self._counts
        is_own = trace.is_own
        counts[f"{trace.action}s" if is_own else "requests"] += 1
        counts["degraded"] += bool(trace.degraded)
        if ledger.basis == "unbilled":
            counts["unbilled"] += not is_own
            return
        self._money.add(
            ledger,
            cost=line.cost,
            direct_cost=line.direct_cost,
            output_cost=line.output_cost,
            own_cost=line.cost * is_own,
            direct_without_rereads=line.direct_cost * (trace.read != "evicted"),
        )
        if is_own:
            return
        counts["losses"] += line.cost > line.direct_cost
        counts["direct_compactions"] += line.direct_compacts
        counts["unplanned"] += trace.unplanned is not None
        self._add_ledger(ledger)
        self._add_reads(trace)
        if trace.served:
            self._add_view(trace, trace.served)
        self._first_byte_ms.append(trace.first_byte_ms)
        self._plan_ms.append(trace.plan_ms)

    def row(self) -> dict[str, Any]:
        """The totals as one flat row, which can be written as CSV."""
        counts, money, waits = self._counts, self._money, sorted(self._first_byte_ms)
        billed, measured, planned = counts["requests"] - counts["unbilled"], counts["measured"], counts["shadowed"]
        costs, projected = money.row(*_COSTS), money.row(*_PROJECTED)
        return {
            **{name: counts[name] for name in _COUNTS},
            **costs,
            "basis": "measured" if measured == billed > 0 else "mixed" if measured else "modelled",
            "saving": (costs["direct_cost"] or 0) - (costs["cost"] or 0),
            "cost_ratio": money.ratio("cost", "direct_cost"),
            "cautious_cost_ratio": money.ratio("cost", "direct_without_rereads"),
            **(projected if planned else dict.fromkeys(projected)),
            "projected_cost_ratio": money.ratio(*_PROJECTED),
            "blind_step_share": ratio(counts["blind_steps"], planned),
            "blind_edit_share": ratio(counts["blind_edits"], planned),
            "cache_reuse": ratio(counts["cached"], counts["prompt"]),
            "plan_ms_p50": _percentile(sorted(self._plan_ms), 0.5),
            "first_byte_ms_p50": _percentile(waits, 0.5),
            "first_byte_ms_p95": _percentile(waits, 0.95),
        }

    def _add_ledger(self, ledger: Ledger) -> None:
        counts = self._counts
        counts["cache_expiries"] += ledger.cache_expired
        counts["too_long_for_direct"] += not ledger.direct_fits
        counts["output_counted"] += lines.lacks_reported_output(ledger)
        counts["hidden_rounds"] += ledger.hidden_rounds
        counts["history_tokens"] += ledger.history_tokens
        counts["view_tokens"] += ledger.view_tokens
        cached, prompt = ledger.modelled_cached_tokens, ledger.modelled_prompt_tokens
        if ledger.basis == "measured" and (reported := ledger.reported):
            counts["measured"] += 1
            counts["modelled_cached_tokens"] += cached
            cached, prompt = min(reported.cached_tokens or 0, reported.prompt_tokens), reported.prompt_tokens
            counts["reported_cached_tokens"] += cached
            counts["reported_fresh_tokens"] += prompt - cached
        counts["cached"] += cached
        counts["prompt"] += prompt

    def _add_view(self, trace: Trace, lane: Lane) -> None:
        counts, ledger = self._counts, trace.ledger
        if trace.mode != "shadow":
            counts["paged"] += lane.paged
            counts["over_budget"] += lane.over is not None
            counts["prefix_breaks"] += lane.break_reason not in (None, "first_request")
            return
        counts["shadowed"] += 1
        counts["graded_steps"] += lane.blind_steps is not None
        counts["blind_steps"] += lane.blind_steps or 0
        counts["graded_edits"] += lane.blind_edits is not None
        counts["blind_edits"] += lane.blind_edits or 0
        self._money.add(
            ledger, projected_cost=lines.projected(ledger, lane), projected_direct_cost=lines.modelled_direct(trace)
        )

    def _add_reads(self, trace: Trace) -> None:
        if trace.read:
            when = "after_eviction" if trace.after_eviction else "before_eviction"
            self._counts[f"steps_{when}"] += 1
            self._counts[f"rereads_{when}"] += trace.read != "new"
            self._counts["rereads_of_evicted"] += trace.read == "evicted" and trace.after_eviction


def ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def _percentile(ordered: Sequence[float], share: float) -> float | None:
    return round(ordered[math.ceil(len(ordered) * share) - 1], 1) if ordered else None
