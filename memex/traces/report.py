"""Traces added up: by group, over time and by pair of policies."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from memex.config.profiles import Profile
from memex.config.schema import Config
from memex.store import labels, traces
from memex.store.log.event_log import EventLog
from memex.store.traces import Lane, Record, Selection, Trace
from memex.traces import verdicts
from memex.traces.trial import Trial
from memex.traces.whatif import WhatIf

Json = dict[str, Any]

_KEYS: dict[str, Callable[[Record], str]] = {
    "tenant": lambda record: record.tenant,
    "model": lambda record: record.trace.model,
    "session": lambda record: record.session,
    "mode": lambda record: record.trace.mode,
    "hour": lambda record: time.strftime("%Y-%m-%dT%H:00Z", time.gmtime(record.time)),
    "day": lambda record: time.strftime("%Y-%m-%d", time.gmtime(record.time)),
    "month": lambda record: time.strftime("%Y-%m", time.gmtime(record.time)),
}
GROUPS = (*_KEYS, "user")
_STEPS_S = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86_400)
_MAX_POINTS = 60
_LATEST_REQUESTS = 2000


@dataclass(slots=True)
class Tally:
    """The sum of some ledger lines."""

    requests: int = 0
    paged: int = 0
    unbilled: int = 0
    measured: int = 0
    losses: int = 0
    degraded: int = 0
    over_budget: int = 0
    too_long_for_direct: int = 0
    prefix_breaks: int = 0
    hidden_rounds: int = 0
    history_tokens: int = 0
    view_tokens: int = 0
    reported_cached_tokens: int = 0
    reported_fresh_tokens: int = 0
    modelled_cached_tokens: int = 0
    """Of the measured requests only, to set beside `reported_cached_tokens`."""
    cost: float = 0.0
    direct_cost: float = 0.0
    shadowed: int = 0
    """Requests in mode `shadow`, which saved nothing."""
    cache_expiries: int = 0
    graded_steps: int = 0
    """Steps that the model made on the whole history, where Memex would have served less."""
    blind_steps: int = 0
    graded_edits: int = 0
    blind_edits: int = 0
    steps_before_eviction: int = 0
    rereads_before_eviction: int = 0
    steps_after_eviction: int = 0
    rereads_after_eviction: int = 0
    rereads_of_evicted: int = 0
    _projected: float = 0.0
    _projected_direct: float = 0.0
    _projected_usd: float = 0.0
    _cached: int = 0
    _prompt: int = 0
    _usd: float = 0.0
    _direct_usd: float = 0.0
    _unpriced: int = 0
    _first_byte_ms: "array[float]" = field(default_factory=lambda: array("f"))
    _plan_ms: "array[float]" = field(default_factory=lambda: array("f"))

    def add(self, trace: Trace) -> None:
        ledger, lane, shadowed = trace.ledger, trace.served, trace.mode == "shadow"
        self.requests += 1
        self.degraded += bool(trace.degraded)
        if ledger.basis == "unbilled":
            self.unbilled += 1
            return
        if lane and shadowed:
            self.shadowed += 1
            self._projected += lane.cost
            self._projected_usd += lane.cost * (ledger.prices.usd_per_mtok or 0) / 1e6
            self._projected_direct += ledger.warm_direct_cost
        elif lane:
            self.paged += lane.paged
            self.over_budget += lane.over is not None
            self.prefix_breaks += lane.break_reason not in (None, "first_request")
        self._add_harm(trace)
        self.cache_expiries += ledger.cache_expired
        self.losses += ledger.cost > ledger.direct_cost
        self.too_long_for_direct += not ledger.direct_fits
        self.hidden_rounds += ledger.hidden_rounds
        self.history_tokens += ledger.history_tokens
        self.view_tokens += ledger.view_tokens
        self.cost += ledger.cost
        self.direct_cost += ledger.direct_cost
        cached, prompt = ledger.modelled_cached_tokens, ledger.modelled_prompt_tokens
        if ledger.basis == "measured" and (reported := ledger.reported):
            self.measured += 1
            self.modelled_cached_tokens += cached
            cached, prompt = reported.cached_tokens or 0, reported.prompt_tokens
            self.reported_cached_tokens += cached
            self.reported_fresh_tokens += prompt - cached
        self._cached += cached
        self._prompt += prompt
        if (price := ledger.prices.usd_per_mtok) is None:
            self._unpriced += 1
        else:
            self._usd += ledger.cost * price / 1e6
            self._direct_usd += ledger.direct_cost * price / 1e6
        self._first_byte_ms.append(trace.first_byte_ms)
        self._plan_ms.append(trace.plan_ms)

    def _add_harm(self, trace: Trace) -> None:
        if lane := trace.served:
            self.graded_steps += lane.blind_steps is not None
            self.blind_steps += lane.blind_steps or 0
            self.graded_edits += lane.blind_edits is not None
            self.blind_edits += lane.blind_edits or 0
        if trace.read and trace.after_eviction:
            self.steps_after_eviction += 1
            self.rereads_after_eviction += trace.read != "new"
            self.rereads_of_evicted += trace.read == "evicted"
        elif trace.read:
            self.steps_before_eviction += 1
            self.rereads_before_eviction += trace.read != "new"

    def row(self) -> Json:
        """Flat, so that it is a line of CSV as it stands."""
        billed = self.requests - self.unbilled
        priced, waits = billed and not self._unpriced, sorted(self._first_byte_ms)
        return {name: round(getattr(self, name)) for name in self.__slots__ if not name.startswith("_")} | {
            "basis": "measured" if self.measured == billed > 0 else "mixed" if self.measured else "modelled",
            "saving": round(self.direct_cost) - round(self.cost),
            "cost_ratio": _ratio(self.cost, self.direct_cost),
            "projected_cost_ratio": _ratio(self._projected, self._projected_direct),
            "projected_cost": round(self._projected) if self.shadowed else None,
            "projected_cost_usd": round(self._projected_usd, 6) if self.shadowed and priced else None,
            "blind_step_share": _ratio(self.blind_steps, self.graded_steps),
            "blind_edit_share": _ratio(self.blind_edits, self.graded_edits),
            "cache_reuse": _ratio(self._cached, self._prompt),
            "cost_usd": round(self._usd, 6) if priced else None,
            "direct_cost_usd": round(self._direct_usd, 6) if priced else None,
            "plan_ms_p50": _percentile(sorted(self._plan_ms), 0.5),
            "first_byte_ms_p50": _percentile(waits, 0.5),
            "first_byte_ms_p95": _percentile(waits, 0.95),
        }


class _Comparison:
    """Two policies, over the requests that both planned."""

    def __init__(self) -> None:
        self._sums = Counter[str]()
        self._sides: dict[str, defaultdict[str, float]] = {"served": defaultdict(float), "shadow": defaultdict(float)}
        self._settings: dict[str, Json] = {}
        self._direct_cost = 0.0

    def add(self, trace: Trace, served: Lane, shadow: Lane) -> None:
        self._sums["requests"] += 1
        self._direct_cost += trace.ledger.warm_direct_cost
        if (overlap := trace.overlap) and (served.paged or shadow.paged):
            # Requests that both leave alone agree trivially, and would drown the rest.
            self._sums["paged"] += 1
            self._sums["differing"] += bool(overlap.only_served or overlap.only_shadow)
            self._sums["both"] += overlap.both
            self._sums["only_served"] += overlap.only_served
            self._sums["only_shadow"] += overlap.only_shadow
        for name, lane in (("served", served), ("shadow", shadow)):
            if name not in self._settings:
                self._settings[name] = {
                    key: getattr(lane, key) for key in ("selector", "window_tokens", "config_version")
                }
            side = self._sides[name]
            side["tokens"] += lane.tokens
            side["cost"] += lane.cost
            side["recall_tokens"] += lane.recall_tokens
            side["recalls"] += lane.recall_tokens > 0
            side["prefix_breaks"] += lane.break_reason not in (None, "first_request")
            side["over_budget"] += lane.over is not None
            side["graded_steps"] += lane.blind_steps is not None
            side["blind_steps"] += lane.blind_steps or 0

    def row(self) -> Json:
        sums = self._sums
        pages = sums["both"] + sums["only_served"] + sums["only_shadow"]
        row: Json = {name: sums[name] for name in ("requests", "paged", "differing")}
        row["overlap"] = _ratio(sums["both"], pages)
        for name, side in self._sides.items():
            row[name] = self._settings[name] | {
                "mean_view_tokens": round(side["tokens"] / sums["requests"]),
                "mean_own_pages": round(sums[f"only_{name}"] / max(1, sums["paged"]), 1),
                "cost_ratio": _ratio(side["cost"], self._direct_cost),
            }
            counts = ("cost", "recalls", "recall_tokens", "prefix_breaks", "over_budget", "graded_steps", "blind_steps")
            row[name] |= {key: round(side[key]) for key in counts}
        return row


def build(
    log: EventLog,
    config: Config,
    profile: Callable[[str], Profile],
    wanted: Selection,
    by: Sequence[str],
    windows: Sequence[int],
    users: Mapping[str, str],
) -> Json:
    """One pass over the traces. Blocking.

    `by` names some of `GROUPS`, and `users` gives each session's user. Without `windows` the usual ones are tried.
    """
    first, last = traces.period(log, wanted) or (0, 0)
    step_s = next((s for s in _STEPS_S if last - first < s * _MAX_POINTS), 0)
    step_s = step_s or _STEPS_S[-1] * math.ceil((last - first) / _STEPS_S[-1] / _MAX_POINTS)
    latest = list(islice(traces.scan(log, wanted, newest_first=True), _LATEST_REQUESTS))
    what_if, total, keys = (
        WhatIf(config, profile, windows, latest),
        Tally(),
        [_KEYS.get(name, lambda record: users.get(record.session, "")) for name in by],
    )
    modes, trials = defaultdict[str, Tally](Tally), defaultdict[str, Trial](lambda: Trial(profile))
    groups, points = defaultdict[tuple[str, ...], Tally](Tally), defaultdict[int, Tally](Tally)
    comparisons, unplanned = defaultdict[tuple[str, str, str], _Comparison](_Comparison), 0
    for record in traces.scan(log, wanted):
        trace = record.trace
        total.add(trace)
        groups[tuple(key(record) for key in keys)].add(trace)
        points[int(record.time // step_s) * step_s].add(trace)
        modes[trace.mode].add(trace)
        what_if.add(record)
        if trace.trial:
            trials[record.tenant].add(record)
        unplanned += trace.unplanned is not None
        if (served := trace.served) and (shadow := trace.shadow):
            comparisons[record.tenant, served.config_version, shadow.config_version].add(trace, served, shadow)
    given = labels.read(log, wanted, queries=False)
    return {
        "tenants": list(wanted.tenants),
        "by": list(by),
        "total": total.row(),
        "rows": [dict(zip(by, key, strict=True)) | groups[key].row() for key in sorted(groups)],
        "timeline": {"step_s": step_s, "points": [{"time": at} | points[at].row() for at in sorted(points)]},
        "comparisons": [{"tenant": key[0]} | comparison.row() for key, comparison in comparisons.items()],
        "policies": [
            {"tenant": name} | tenant.policy.model_dump(include={"mode", "active_share", "window_tokens"})
            for name, tenant in config.tenants.items()
            if name in wanted.tenants
        ],
        "modes": {mode: tally.row() for mode, tally in modes.items()},
        "trials": [{"tenant": tenant} | trial.row() for tenant, trial in trials.items()],
        "unplanned": unplanned,
        "what_if": what_if.result(),
        "win_rates": verdicts.pairs(given),
        "page_labels": verdicts.pages(given),
    }


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def _percentile(ordered: Sequence[float], share: float) -> float | None:
    return round(ordered[math.ceil(len(ordered) * share) - 1], 1) if ordered else None
