"""Adds labels up. Sources are never pooled, because a model judge's verdict is not a person's."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from memex.store.labels import Label, Usefulness, Verdict, ViewName

_Z = 1.96
_ORDER = ("served", "shadow", "direct")
_SWAPPED = {"a": "b", "b": "a", "tie": "tie"}


def win_rate(wins: int, losses: int, ties: int) -> tuple[float, float, float]:
    """The rate with ties as half a win, and the ends of its 95% Wilson interval, which ties make cautious."""
    if not (count := wins + losses + ties):
        return 0.5, 0.0, 1.0
    rate, weight = (wins + ties / 2) / count, _Z**2 / count
    middle = (rate + weight / 2) / (1 + weight)
    margin = _Z * math.sqrt(rate * (1 - rate) / count + weight / (4 * count)) / (1 + weight)
    return rate, max(0.0, middle - margin), min(1.0, middle + margin)


def pairs(labels: Sequence[Label]) -> list[dict[str, Any]]:
    """How often `a` beat `b`, for each pair of views, source and author."""
    groups: defaultdict[tuple[bool, ViewName, ViewName, str, str], Counter[str]] = defaultdict(Counter)
    for label in labels:
        if isinstance(says := label.says, Verdict):
            a, b = sorted((says.a, says.b), key=_ORDER.index)
            counts = groups[a == b, a, b, label.source, label.by]
            counts[says.winner if a == says.a else _SWAPPED[says.winner]] += 1
            counts["inconsistent"] += not says.consistent
    rows = []
    for (control, a, b, source, by), counts in sorted(groups.items()):
        tally = {"wins": counts["a"], "losses": counts["b"], "ties": counts["tie"]}
        rate, low, high = (round(value, 4) for value in win_rate(**tally))
        rows.append(
            {"a": a, "b": b, "control": control, "source": source, "by": by, "labels": sum(tally.values()), **tally}
            | {"inconsistent": counts["inconsistent"], "win_rate": rate, "low": low, "high": high}
        )
    return rows


def pages(labels: Sequence[Label]) -> list[dict[str, Any]]:
    """Counts of the usefulness labels, by source."""
    counts = Counter((label.source, label.says.useful) for label in labels if isinstance(label.says, Usefulness))
    sources = sorted({source for source, _ in counts})
    return [{"source": name, "useful": counts[name, True], "not_useful": counts[name, False]} for name in sources]
