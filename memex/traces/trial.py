"""Sessions that `active_share` has made active, against those that it has left in shadow mode.

The unit is a conversation's tree, whose requests share one mode. All that it was billed for counts, so a model that
needs more steps with less in view shows here, as it does in no replay.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, variance
from typing import Any

from memex.config.profiles import Profile
from memex.store.traces import Record
from memex.traces import costs

LEAST_SESSIONS = 5
_MEASURES = ("cost", "steps", "rereads")
_Z = 1.959964


def is_active(share: float, *names: str) -> bool:
    """Whether the session with these names is in the active share. Raising the share only adds sessions to it."""
    digest = hashlib.sha256(ascii(names).encode()).digest()
    return int.from_bytes(digest[:6]) < share * (1 << 48)


class Trial:
    """One tenant's two groups."""

    def __init__(self, profile: Callable[[str], Profile]) -> None:
        self._profile = profile
        self._sums: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * 4)
        """By mode and conversation: tokens billed, steps, re-reads and dollars."""
        self._priced = True

    def add(self, record: Record) -> None:
        trace, ledger = record.trace, record.trace.ledger
        if not record.tree or ledger.basis == "unbilled":
            return
        # The ledger's cost has the output of hidden rounds already.
        output = (ledger.reported.output_tokens if ledger.reported else 0) - ledger.hidden_output_tokens
        cost = ledger.cost + output * costs.output_price(self._profile(trace.model))
        self._priced &= ledger.prices.usd_per_mtok is not None
        values = cost, 1, trace.read in ("again", "evicted"), cost * (ledger.prices.usd_per_mtok or 0) / 1e6
        sums = self._sums[trace.mode, record.tree]
        sums[:] = map(sum, zip(sums, values, strict=True))

    def row(self) -> dict[str, Any]:
        """Means for each session. `low` and `high` bound the 95% interval of active less shadow."""
        active, shadow = ([sums for key, sums in self._sums.items() if key[0] == mode] for mode in ("active", "shadow"))
        columns = dict(zip(_MEASURES, (3 if self._priced else 0, 1, 2), strict=True))
        return {
            "sessions": {"active": len(active), "shadow": len(shadow)},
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
        reach = total and math.sqrt(total) * _student(total**2 / sum(error**2 / free for error, free in errors))
        row |= {"difference": difference, "low": difference - reach, "high": difference + reach}
    return {name: value and round(value, 6) for name, value in row.items()}


def _student(freedom: float) -> float:
    """The 97.5% quantile of Student's t, by its expansion around the normal one."""
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
