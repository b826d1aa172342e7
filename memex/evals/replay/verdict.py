"""What a replay's figures mean for the person whose logs they are."""

from collections.abc import Sequence
from typing import Any

from memex.traces.bill import WORTHWHILE_SAVING

Json = dict[str, Any]


def verdict(memex: Json, compactions: Sequence[Json]) -> Json:
    """The best `choice` of `memex`, `compaction` and `direct`, and the sentences that lead up to it.

    The arguments are `figures.totals` with their `window_tokens`: of Memex as configured, and of the client's own
    compaction. A choice is preferred to Memex only if Memex saves nothing, or if it is as cheap and no more blind.
    """
    acting = [one for one in compactions if one["evictions"]]
    subject = (
        "This conversation costs" if memex["histories"] == 1 else f"These {memex['histories']:,} conversations cost"
    )
    lines = [f"{subject} {_amount(memex, 'direct_cost')} without Memex.", f"Through Memex: {_outcome(memex)}"]
    lines += [f"With the client's compaction at {one['window_tokens'] // 1000}k: {_outcome(one)}" for one in acting]
    helps = _saves(memex)
    rivals = [one for one in acting if _saves(one) and (not helps or _as_good(one, memex))]
    if rival := min(rivals, key=lambda one: one["cost_ratio"], default=None):
        why = "would do no better than your client here" if helps else "would not lower this bill"
        setting = f"Setting the client to compact at {rival['window_tokens'] // 1000}k"
        choice, advice = "compaction", f"Memex {why}. {setting} would have saved {1 - rival['cost_ratio']:.0%}."
    elif helps:
        choice, advice = "memex", f"Memex would have saved {1 - memex['cost_ratio']:.0%}.{_catch(memex, acting)}"
    else:
        choice, advice = "direct", f"Memex would not lower this bill. {_why_not(memex)}"
    return {"choice": choice, "lines": lines, "advice": advice}


def _saves(figures: Json) -> bool:
    return bool(figures["cost_ratio"] <= 1 - WORTHWHILE_SAVING)


def _as_good(rival: Json, memex: Json) -> bool:
    return bool(rival["cost_ratio"] <= memex["cost_ratio"] and rival["blind_steps"] <= memex["blind_steps"])


def _amount(figures: Json, name: str) -> str:
    dollars = figures[f"{name}_usd"]
    if dollars is None:
        return f"{figures[name]:,} fresh input tokens"
    return f"${dollars:,.{2 if dollars >= 0.1 else 4}f}"


def _outcome(figures: Json) -> str:
    share = round(figures["cost_ratio"] - 1, 2)
    change = f"{abs(share):.0%} {'more' if share > 0 else 'less'}" if share else "about the same"
    if not figures["blind_steps"]:
        return f"{_amount(figures, 'cost')}, {change}, and no request would have lacked text that its step used."
    return (
        f"{_amount(figures, 'cost')}, {change}. On {figures['blind_step_share']:.1%} of requests the model would have "
        "lacked text that it went on to use; reading that again is included."
    )


def _catch(memex: Json, compactions: Sequence[Json]) -> str:
    cheapest = min(compactions, key=lambda one: one["cost_ratio"], default=memex)
    if cheapest["cost_ratio"] < memex["cost_ratio"]:
        size = f"{cheapest['window_tokens'] // 1000}k"
        return f" Compacting at {size} is cheaper still, but the model lacks text more often."
    return ""


def _why_not(memex: Json) -> str:
    if not memex["paged"]:
        return "No conversation grew long enough for an eviction to pay, so every request would have gone as it was."
    if memex["window_tokens"]:
        return "A fixed window evicts whatever that costs. Replay with no window, and Memex evicts only when it pays."
    return "What its evictions save goes into writing the cache again and reading text again."
