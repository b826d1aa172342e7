"""Compares the sessions that `active_share` has made active with those that it has left in shadow mode.

The unit is a conversation's tree, which stays in the group that it began in. All that it was billed for counts, so a
model that needs more steps with less in view shows here, as it does in no replay.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Any

from memex.store.traces import Record
from memex.traces import lines

LEAST_SESSIONS = 5
_MEASURES = ("cost", "steps", "rereads")
_Z = 1.959964


def is_active(share: float, *names: str) -> bool:
    """Whether the session with these names is in the active share. Raising the share only adds sessions to it."""
    hashed = hashlib.sha256(ascii(names).encode()).digest()
    return int.from_bytes(hashed[:6]) < share * (1 << 48)


class Trial:
    """One tenant's two groups of sessions. Add traces to it oldest first."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * 4)
        """By conversation: tokens billed, steps, re-reads and dollars."""
        self._groups: dict[str, str] = {}
        """Each conversation's mode at its first request.

        Moving it when the share changes would count it as two cheap ones.
        """
        self._switched: set[str] = set()
        self._priced, self._output_counted = True, 0

    def add(self, record: Record) -> None:
        trace, ledger = record.trace, record.trace.ledger
        if not record.tree or ledger.basis == "unbilled":
            return
        if self._groups.setdefault(record.tree, trace.mode) != trace.mode:
            self._switched.add(record.tree)
        cost, is_step = lines.line(trace).cost, not trace.is_own
        self._priced &= ledger.prices.usd_per_mtok is not None
        self._output_counted += is_step and lines.lacks_reported_output(ledger)
        values = cost, is_step, trace.read in ("again", "evicted"), lines.dollars(ledger, cost)
        sums = self._sums[record.tree]
        sums[:] = map(sum, zip(sums, values, strict=True))

    def row(self) -> dict[str, Any]:
        """The means per session. `low` and `high` bound the 95% interval of the difference, active minus shadow."""
        active, shadow = (
            [sums for tree, sums in self._sums.items() if self._groups[tree] == mode] for mode in ("active", "shadow")
        )
        columns = dict(zip(_MEASURES, (3 if self._priced else 0, 1, 2), strict=True))
        return {
            "sessions": {"active": len(active), "shadow": len(shadow)},
            "switched": len(self._switched),
            "output_counted": self._output_counted,
            "least_sessions": LEAST_SESSIONS,
            "cost_unit": "usd" if self._priced else "tokens",
            **{name: compare([s[at] for s in active], [s[at] for s in shadow]) for name, at in columns.items()},
        }


def compare(active: Sequence[float], shadow: Sequence[float]) -> dict[str, float | None]:
    """Two means, their difference and Welch's interval for it."""
    means = [fmean(group) if group else None for group in (active, shadow)]
    row = {"active": means[0], "shadow": means[1], "difference": None, "low": None, "high": None}
    if min(len(active), len(shadow)) >= LEAST_SESSIONS:
        errors = [(variance(group) / len(group), len(group) - 1) for group in (active, shadow)]
        total, difference = sum(error for error, _ in errors), fmean(active) - fmean(shadow)
        margin = total and math.sqrt(total) * _student(total**2 / sum(error**2 / free for error, free in errors))
        row |= {"difference": difference, "low": difference - margin, "high": difference + margin}
    return {name: value and round(value, 6) for name, value in row.items()}


def _student(freedom: float) -> float:
    """The 97.5% quantile of Student's t, by its expansion around the normal one."""
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
