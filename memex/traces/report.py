"""Adds traces up: by group, over time and by pair of policies."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from memex.config.model_specs import ModelSpec
from memex.config.schema import Config
from memex.store import labels, traces
from memex.store.log.event_log import EventLog
from memex.store.traces import Lane, Record, Selection, Trace
from memex.traces import lines, verdicts
from memex.traces.tally import Money, Tally, ratio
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


class _Comparison:
    """Compares two policies over the requests that both planned."""

    def __init__(self) -> None:
        self._sums = Counter[str]()
        self._sides: dict[str, defaultdict[str, float]] = {"served": defaultdict(float), "shadow": defaultdict(float)}
        self._settings: dict[str, Json] = {}
        self._money = Money()

    def add(self, trace: Trace, served: Lane, shadow: Lane) -> None:
        self._sums["requests"] += 1
        costs = {"served": lines.projected(trace.ledger, served), "shadow": lines.projected(trace.ledger, shadow)}
        self._money.add(trace.ledger, direct=lines.modelled_direct(trace), **costs)
        if (overlap := trace.overlap) and (served.paged or shadow.paged):
            # Requests that both leave alone agree trivially, and would drown the rest.
            self._sums["paged"] += 1
            self._sums["differing"] += bool(overlap.only_served or overlap.only_shadow)
            self._sums["both"] += overlap.both
            self._sums["only_served"] += overlap.only_served
            self._sums["only_shadow"] += overlap.only_shadow
        for name, lane in (("served", served), ("shadow", shadow)):
            if name not in self._settings:
                window = None if lane.by_price else lane.window_tokens
                self._settings[name] = {
                    "selector": lane.selector,
                    "window_tokens": window,
                    "config_version": lane.config_version,
                }
            side = self._sides[name]
            side["tokens"] += lane.tokens
            side["cost"] += costs[name]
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
        row["overlap"] = ratio(sums["both"], pages)
        for name, side in self._sides.items():
            row[name] = self._settings[name] | {
                "mean_view_tokens": round(side["tokens"] / sums["requests"]),
                "mean_own_pages": round(sums[f"only_{name}"] / max(1, sums["paged"]), 1),
                "cost_ratio": self._money.ratio(name, "direct"),
            }
            counts = ("cost", "recalls", "recall_tokens", "prefix_breaks", "over_budget", "graded_steps", "blind_steps")
            row[name] |= {key: round(side[key]) for key in counts}
        return row


def build(
    log: EventLog,
    config: Config,
    spec: Callable[[str], ModelSpec],
    wanted: Selection,
    by: Sequence[str],
    windows: Sequence[int],
    users: Mapping[str, str],
) -> Json:
    """Build the report in one pass over the traces. It blocks.

    `by` names some of `GROUPS`, and `users` gives each session's user. Without `windows` the usual ones are tried.
    """
    first, last = traces.period(log, wanted) or (0, 0)
    step_s = next((s for s in _STEPS_S if last - first < s * _MAX_POINTS), 0)
    step_s = step_s or _STEPS_S[-1] * math.ceil((last - first) / _STEPS_S[-1] / _MAX_POINTS)
    total, keys = Tally(), [_KEYS.get(name, lambda record: users.get(record.session, "")) for name in by]
    what_ifs, latest = dict[str, WhatIf](), defaultdict[str, list[Trace]](list)
    for record in islice(traces.scan(log, wanted, newest_first=True), _LATEST_REQUESTS):
        latest[record.tenant].append(record.trace)
    modes, trials = defaultdict[str, Tally](Tally), defaultdict[str, Trial](Trial)
    groups, points = defaultdict[tuple[str, ...], Tally](Tally), defaultdict[int, Tally](Tally)
    comparisons = defaultdict[tuple[str, str, str], _Comparison](_Comparison)
    for record in traces.scan(log, wanted):
        trace = record.trace
        total.add(trace)
        groups[tuple(key(record) for key in keys)].add(trace)
        points[int(record.time // step_s) * step_s].add(trace)
        modes[trace.mode].add(trace)
        if record.tenant not in what_ifs:
            policy = config.tenants[record.tenant].policy if record.tenant in config.tenants else config.defaults
            what_ifs[record.tenant] = WhatIf(policy, spec, windows, latest[record.tenant])
        what_ifs[record.tenant].add(record)
        if trace.trial:
            trials[record.tenant].add(record)
        if (served := trace.served) and (shadow := trace.shadow):
            comparisons[record.tenant, served.config_version, shadow.config_version].add(trace, served, shadow)
    given = labels.read(log, wanted, queries=False)
    sums = total.row()
    return {
        "tenants": list(wanted.tenants),
        "by": list(by),
        "total": sums,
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
        "unplanned": sums["unplanned"],
        "what_ifs": [{"tenant": tenant} | what_ifs[tenant].result() for tenant in sorted(what_ifs)],
        "win_rates": verdicts.pairs(given),
        "page_labels": verdicts.pages(given),
    }
