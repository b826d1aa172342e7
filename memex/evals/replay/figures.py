"""A replay's requests added up: for one conversation, and over many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memex.evals.replay.grading import Grade
from memex.store.traces import Prices

Json = dict[str, Any]

LONG_SESSION_TOKENS = 150_000
"""A history that grows past this many of the model's tokens counts as a long session."""
_COSTS = ("cost", "reread_cost", "direct_cost")
_COUNTS = ("view_tokens", "cached_tokens", "cache_expired", "evicts", "blind_edit")
_TRUTHS = ("words", "answered", "prose", "replaced")


@dataclass(frozen=True, slots=True)
class Replay:
    """One conversation under one policy."""

    name: str
    policy: str
    window_tokens: int | None
    """None where Memex evicts by price."""
    model: str
    prices: Prices
    sums: dict[str, float]
    problems: list[str]
    export_equal: bool
    steps: Sequence[Grade]
    """The grade of each request. They may be dropped to save memory, since no figure needs them."""

    @property
    def is_long(self) -> bool:
        return self.sums["history_tokens"] * self.prices.token_ratio > LONG_SESSION_TOKENS

    def summary(self) -> Json:
        return {
            "name": self.name,
            "model": self.model,
            "window_tokens": self.window_tokens,
            "history_tokens": self.sums["history_tokens"],
            **totals([self]),
            "problems": self.problems,
            "export_equal": self.export_equal,
        }


def sums(steps: Sequence[Grade], window_tokens: int | None) -> dict[str, float]:
    """All that `totals` needs to know of one conversation's steps."""
    return {name: sum(getattr(step, name) for step in steps) for name in (*_COSTS, *_COUNTS)} | {
        "requests": len(steps),
        "history_tokens": steps[-1].history_tokens,
        "peak_view_tokens": max(step.view_tokens for step in steps),
        "over_window": sum(step.view_tokens > (window_tokens or step.view_tokens) for step in steps),
        "paged": sum(step.action == "paged" for step in steps),
        "blind": sum(bool(step.missing) for step in steps),
        **{name: sum(step.truth[name][0] for step in steps if step.truth) for name in _TRUTHS},
        **{f"all {name}": sum(step.truth[name][1] for step in steps if step.truth) for name in _TRUTHS},
    }


def totals(replays: Sequence[Replay]) -> Json:
    """The figures of these replays, pooled over their requests.

    Ratios are of dollars where every model has a price, since tokens of different models do not cost the same.
    """
    priced = bool(replays) and all(one.prices.usd_per_mtok for one in replays)

    def total(*names: str) -> float:
        return sum(one.sums[name] for one in replays for name in names)

    def paid(*names: str) -> float:
        if not priced:
            return total(*names)
        return sum(one.sums[name] * (one.prices.usd_per_mtok or 0) / 1e6 for one in replays for name in names)

    worst = max(replays, key=lambda one: one.sums["cost"] / one.sums["direct_cost"], default=None)
    return {
        "histories": len(replays),
        "requests": total("requests"),
        "paged": total("paged"),
        "cost": round(total("cost", "reread_cost")),
        "direct_cost": round(total("direct_cost")),
        "cost_usd": round(paid("cost", "reread_cost"), 4) if priced else None,
        "direct_cost_usd": round(paid("direct_cost"), 4) if priced else None,
        "cost_ratio": _share(paid("cost", "reread_cost"), paid("direct_cost")),
        "cost_ratio_before_rereads": _share(paid("cost"), paid("direct_cost")),
        "worst_history": worst.name if worst else None,
        "worst_cost_ratio": _share(worst.sums["cost"], worst.sums["direct_cost"]) if worst else None,
        "evictions": total("evicts"),
        "peak_view_tokens": max((one.sums["peak_view_tokens"] for one in replays), default=0),
        "over_window": total("over_window"),
        "cache_reuse": _share(total("cached_tokens"), total("view_tokens")),
        "cache_expiries": total("cache_expired"),
        "blind_steps": total("blind"),
        "blind_step_share": _share(total("blind"), total("requests")),
        "blind_edits": total("blind_edit"),
        "blind_edit_share": _share(total("blind_edit"), total("requests")),
        "typed_in_view_share": _share(total("words"), total("all words")),
        "answered_in_view_share": _share(total("answered"), total("all answered")),
        "prose_in_view_share": _share(total("prose"), total("all prose")),
        "file_blocks": total("all replaced"),
        "stale_file_blocks": total("replaced"),
    }


def with_lengths(replays: Sequence[Replay]) -> Json:
    """`totals`, and the same again for the `short` and the `long` sessions among them."""
    short, long = ([one for one in replays if one.is_long == wanted] for wanted in (False, True))
    return {**totals(replays), "short": totals(short), "long": totals(long)}


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None
