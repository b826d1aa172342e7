"""Turns the rows of a what-if into one plain verdict. All of its figures come from the row that it recommends."""

from collections.abc import Sequence
from typing import Any

from memex.traces.bill import WORTHWHILE_SAVING

Json = dict[str, Any]

LEAST_REQUESTS = 20
_MOST_OVER_BUDGET = 0.02
_MOST_EVICTIONS = 0.2
"""A window that evicts on more of the requests leaves the model little more than its last step."""
_MOST_BLIND = 0.1
_ENOUGH = 0.8
"""A larger window keeps more in view, so it is preferred while it gives this share of the best saving."""


def unfit(row: Json, requests: int) -> str | None:
    """Why a setting is not offered, whatever it saves."""
    faults = {
        "too small": row["over_budget"] > requests * _MOST_OVER_BUDGET,
        "evicts too often": row["evictions"] > requests * _MOST_EVICTIONS,
        "too blind": (row["blind_step_share"] or 0) > _MOST_BLIND,
    }
    return next((fault for fault, holds in faults.items() if holds), None)


def verdict(rows: Sequence[Json], requests: int, *, active: bool) -> Json:
    """Say whether Memex would lower the bill, and with which setting.

    `offer` is the row to serve with, or None where Memex would not help. `helps` is None on too little traffic.
    """
    if requests < LEAST_REQUESTS:
        text = f"A verdict needs {LEAST_REQUESTS} answered requests, and there are {requests} so far."
        return {"helps": None, "offer": None, "text": text}
    saving = [row for row in rows if row["cost_ratio"] <= 1 - WORTHWHILE_SAVING]
    if (offer := _choose([row for row in saving if not row["unfit"]])) is None:
        why = "No setting saves enough to be worth what the model would lack."
        if faults := dict.fromkeys(row["unfit"] for row in saving):
            why = f"Each setting that would cost less has a fault: {', or '.join(faults)}."
        elif not any(row["paged"] for row in rows if row["window_tokens"] is None):
            why = "These conversations are too short for an eviction to pay."
        if any(row["current"] and row["window_tokens"] and row["cost_ratio"] > 1 + WORTHWHILE_SAVING for row in rows):
            why += " The window in use raises it. Remove window_tokens, and Memex evicts only when that pays."
        return {
            "helps": False,
            "offer": None,
            "text": f"Memex {'does' if active else 'would'} not lower this bill. {why}",
        }
    return {"helps": True, "offer": offer, "text": _promise(offer, served=active and offer["basis"] == "planned")}


def _choose(rows: Sequence[Json]) -> Json | None:
    """Choose the setting in use, unless evicting by price is clearly cheaper.

    If neither is among the rows, choose the largest window that saves enough.
    """
    current = next((row for row in rows if row["current"]), None)
    by_price = next((row for row in rows if row["window_tokens"] is None), None)
    if current and not (by_price and by_price["cost_ratio"] <= current["cost_ratio"] - WORTHWHILE_SAVING):
        return current
    best = 1 - min((row["cost_ratio"] for row in rows), default=1)
    return by_price or next((row for row in reversed(rows) if 1 - row["cost_ratio"] >= best * _ENOUGH), None)


def _promise(row: Json, *, served: bool) -> str:
    window = row["window_tokens"]
    setting = f"With window_tokens: {window}" if window else "With no window set"
    about = "about " if row["basis"] == "estimated" else ""
    text = (
        f"{setting}, Memex {'saves' if served else 'would save'} {about}{1 - row['cost_ratio']:.0%} of the whole bill."
    )
    if share := row["blind_step_share"]:
        text += f" On {about}{share:.1%} of requests the model would lack text that it used."
        text += " Reading that again is included."
    return f"{text} That is an estimate, which shadow mode with this setting would confirm." if about else text
