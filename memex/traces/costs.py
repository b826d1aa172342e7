"""What a request cost, beside what it would have cost sent whole to the same cache. Pure."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from memex.config.profiles import Profile
from memex.dialects.base import Usage
from memex.engine.turn import Call, Outcome, Turn
from memex.policies.materializer import BRIDGE_TOKENS, layout, view_tokens
from memex.policies.messages import Entry
from memex.policies.views import Epoch, Reason, View
from memex.store.traces import Ledger, Prices, Reported

_CREDIBLE_RATIOS = (0.4, 4.0)
_OUTPUT_PRICE = 4.0
"""An output token in fresh input tokens, where the profile has no prices."""


@dataclass(frozen=True, slots=True)
class CacheState:
    """What the upstream's cache holds besides the session's last request."""

    reply_tokens: int = 0
    """The size of the previous reply, where the upstream keeps what it generates."""
    preamble: bool = False
    """Whether the tenant has sent this model the same system prompt and tools lately, in any session."""
    expired: bool = False
    """Whether the session's last request is no longer cached."""


def cached(prices: Prices, shared_tokens: float) -> int:
    """The model's tokens that its cache serves of a prefix that it has seen, given in o200k."""
    tokens = int(shared_tokens * prices.token_ratio)
    return tokens - tokens % prices.cache_block_tokens if tokens >= prices.cache_min_tokens else 0


def charge(prices: Prices, tokens: float, shared_tokens: float) -> float:
    """The modelled cost of one request."""
    prompt, read = tokens * prices.token_ratio, cached(prices, min(shared_tokens, tokens))
    return (prompt - read) * (prices.cache_write if prompt >= prices.cache_min_tokens else 1) + read * prices.cache_read


def shared_prefix(turn: Turn, cache: CacheState) -> int:
    """How much of the view the upstream has seen before."""
    previous, view, budget = turn.context.previous, turn.plan.view, turn.context.budget
    elsewhere = budget.preamble_tokens if cache.preamble and not view.epoch.tool_names else 0
    if previous is None or cache.expired:
        return elsewhere
    if not turn.starts_epoch or (view.untouched and previous.untouched and view.epoch.reason is Reason.MODE_CHANGED):
        return min(previous.tokens + cache.reply_tokens, _before_rewrite(turn, view))
    if not _same_preamble(previous.epoch, view.epoch) or previous.epoch.tool_names != view.epoch.tool_names:
        return elsewhere
    kept = 0 if budget.profile.cache_breakpoints else _same_head(turn, previous)
    return budget.preamble_tokens + (budget.tool_tokens if view.epoch.tool_names else 0) + kept


def after_idling(call: Call, outcome: Outcome, turn: Turn | None, cache: CacheState) -> CacheState:
    """Past its documented life, the upstream's count says whether the cache is gone. With no count, twice that life."""
    if turn is None or not call.profile.expired(turn.context.idle_s):
        return cache
    expired, usage = call.profile.expired(turn.context.idle_s, surely=True), next(iter(outcome.usages), None)
    expected = shared_prefix(turn, cache) if outcome.turn else _direct_prefix(turn, cache)
    # Another session may have kept the system prompt warm, so only what follows it can tell.
    own = expected - turn.context.budget.preamble_tokens
    if usage and usage.cached_tokens is not None and own >= max(call.profile.cache_min_tokens, 1):
        expired = usage.cached_tokens < (expected - own / 2) * call.model_limits.ratio(call.profile)
    return replace(cache, expired=expired)


def account(call: Call, outcome: Outcome, turn: Turn | None, cache: CacheState, reach_tokens: int | None) -> Ledger:
    """`turn` is the plan of the policy in force, whether its view was sent or not."""
    usages = [usage for usage in outcome.usages if usage and usage.prompt_tokens]
    history = turn.history_tokens if turn else next(iter(outcome.sent_tokens), 0)
    rounds = outcome.sent_tokens if outcome.turn and outcome.sent_tokens else [history]
    prices, credible = _prices(call, rounds[0], outcome.usages[0] if outcome.usages else None)
    warm = known = min(history, _direct_prefix(turn, cache), _before_rewrite(turn, None)) if turn else 0
    if turn and cache.expired:
        warm = turn.context.budget.preamble_tokens if cache.preamble else 0
    shared = shared_prefix(outcome.turn, cache) if outcome.turn else warm
    steps = [(tokens, min(seen, tokens)) for seen, tokens in pairwise([shared, *rounds])]

    reported, cost = _reported(usages), sum(charge(prices, *step) for step in steps)
    basis: Literal["measured", "modelled", "unbilled"] = "modelled"
    if reported and reported.cached_tokens is not None and credible and len(usages) == len(rounds):
        read, written = reported.cached_tokens, reported.cache_write_tokens
        fresh = max(0, reported.prompt_tokens - read - written)
        basis, cost = "measured", fresh + read * prices.cache_read + written * prices.cache_write
    # The model's calls to the memory tools are output that a direct request would not have paid for.
    hidden_output = sum(usage.output_tokens for usage in outcome.usages[: len(rounds) - 1] if usage)
    cost += output_price(call.profile) * hidden_output
    warm_cost = charge(prices, history, warm)
    if not outcome.first_byte_s:
        basis, cost, warm_cost, steps = "unbilled", 0, 0, []
    as_it_came = outcome.turn is None or outcome.turn.plan.view.untouched
    capacity = call.model_limits.capacity(call.profile, call.request.output_tokens)
    pages = turn.match.history.pages if turn else ()
    return Ledger(
        history_tokens=history,
        view_tokens=rounds[0],
        cost=round(cost, 1),
        basis=basis,
        direct_cost=round(cost if as_it_came else warm_cost, 1),
        warm_direct_cost=round(warm_cost, 1),
        modelled_prompt_tokens=round(sum(tokens for tokens, _ in steps) * prices.token_ratio),
        modelled_cached_tokens=sum(cached(prices, seen) for _, seen in steps),
        prices=prices,
        reported=reported,
        hidden_rounds=len(rounds) - 1,
        hidden_output_tokens=hidden_output,
        fixed_tokens=turn.context.budget.preamble_tokens if turn else 0,
        task_tokens=pages[0].tokens if pages else 0,
        newest_tokens=pages[-1].tokens if len(pages) > 1 else 0,
        user_turn=bool(pages) and pages[-1].role == "user",
        new_tokens=history - known,
        direct_fits=capacity is None or history * prices.token_ratio <= capacity,
        capacity_tokens=capacity,
        cache_expired=cache.expired,
        reach_tokens=reach_tokens,
    )


def lane_cost(ledger: Ledger, turn: Turn, cache: CacheState) -> float:
    """What a policy's view costs by the same model as `ledger.warm_direct_cost`."""
    view = turn.plan.view
    if ledger.basis == "unbilled" or view.untouched:
        return ledger.warm_direct_cost
    return round(charge(ledger.prices, view.tokens, shared_prefix(turn, cache)), 1)


def _prices(call: Call, counted_tokens: int, usage: Usage | None) -> tuple[Prices, bool]:
    """The upstream's own count sets the size of its tokens, unless it cannot be a count of this request."""
    profile, (least, most) = call.profile, _CREDIBLE_RATIOS
    ratio = usage.prompt_tokens / counted_tokens if usage and counted_tokens else 0
    credible = least <= ratio <= most
    prices = Prices(
        round(ratio if credible else call.model_limits.ratio(profile), 4),
        profile.cache_read,
        profile.cache_write,
        profile.cache_min_tokens,
        profile.cache_block_tokens,
        profile.input_usd_per_mtok,
    )
    return prices, credible or not counted_tokens


def output_price(profile: Profile) -> float:
    """An output token, in fresh input tokens."""
    taken, given = profile.input_usd_per_mtok, profile.output_usd_per_mtok
    return given / taken if taken and given is not None else _OUTPUT_PRICE


def _reported(usages: Sequence[Usage]) -> Reported | None:
    if not usages:
        return None
    read = [usage.cached_tokens for usage in usages if usage.cached_tokens is not None]
    return Reported(
        sum(usage.prompt_tokens for usage in usages),
        sum(read) if read else None,
        sum(usage.cache_write_tokens for usage in usages),
        sum(usage.output_tokens for usage in usages),
    )


def _before_rewrite(turn: Turn, view: View | None) -> int:
    """The size of a view, or of the request as it came, up to the first message that the client has rewritten."""
    history, budget = turn.match.history, turn.context.budget
    if history.rewrite is None:
        return sys.maxsize
    end = history.rewrite.first_change
    if view is None or view.untouched:
        # A window that slides changes all that follows what it keeps.
        kept = history.entries[: min(end, history.rewrite.kept) if history.floor else end]
        return budget.preamble_tokens + sum(map(budget.size, kept))
    epoch = replace(view.epoch, pinned=tuple(at for at in view.epoch.pinned if at < end))
    return view_tokens(history, replace(view, epoch=epoch, length=min(end, view.length)), budget)


def _same_preamble(old: Epoch, new: Epoch) -> bool:
    return (old.setup.model, old.setup.system, old.setup.tools) == (new.setup.model, new.setup.system, new.setup.tools)


def _same_head(turn: Turn, previous: View) -> int:
    """The tokens of the opening messages that two epochs share, for a cache that works by tokens and not by markers."""
    history, size = turn.match.history, 0
    for old, new in zip(layout(history, previous), layout(history, turn.plan.view), strict=False):
        entry = new[0] if isinstance(new, tuple) else new
        if old == new:
            edit = new[1] if isinstance(new, tuple) else None
            size += turn.context.budget.size(entry, edit) if isinstance(entry, Entry) else BRIDGE_TOKENS
            continue
        # They may differ only in what is appended.
        edits = [item[1] for item in (old, new) if isinstance(item, tuple)]
        same = entry is (old[0] if isinstance(old, tuple) else old)
        if isinstance(entry, Entry) and same and not any(edit.takes_out or edit.strip_thinking for edit in edits):
            size += turn.context.budget.size(entry)
        break
    return size


def _direct_prefix(turn: Turn, cache: CacheState) -> int:
    """How much of the history a direct request would have found cached. Doubt goes against Memex."""
    previous, view, budget = turn.context.previous, turn.plan.view, turn.context.budget
    entries = turn.match.history.entries
    if previous is None:
        # A history that arrives long may well have been going direct until now.
        known = 0 if view.untouched else _last_reply(entries)
    elif not _same_preamble(previous.epoch, view.epoch):
        known = 0
    elif turn.starts_epoch and view.epoch.reason is Reason.HISTORY_EDITED:
        return budget.preamble_tokens
    else:
        known = previous.length
    if not known:
        return budget.preamble_tokens if cache.preamble else 0
    return turn.history_tokens - sum(map(budget.size, entries[known:])) + cache.reply_tokens


def _last_reply(entries: Sequence[Entry]) -> int:
    return next((entry.position for entry in reversed(entries) if entry.message.role == "assistant"), 0)
