"""Writes a finished request's ledger: what its input cost, and what sending the whole history would have cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Literal

from memex.dialects.base import Usage
from memex.engine.turn import Call, Outcome, Turn
from memex.policies import tokens, tuning
from memex.policies.costing import before_rewrite
from memex.policies.materializer import layout
from memex.policies.messages import Entry
from memex.policies.views import Reason, View
from memex.store.traces import Ledger, Prices, Reported
from memex.traces import bill

CREDIBLE_RATIOS = (0.4, 4.0)
"""A reported prompt size outside these multiples of our own count is not a count of this request."""

Basis = Literal["measured", "modelled", "unbilled"]


@dataclass(frozen=True, slots=True)
class CacheState:
    """What the upstream's cache holds besides the session's last request."""

    reply_tokens: int = 0
    """The size of the previous reply, where the upstream keeps what it generates."""
    preamble: bool = False
    """Whether the tenant has sent this model the same system prompt and tools lately, in any session."""
    expired: bool = False
    """Whether the session's last request is no longer cached."""
    direct_expired: bool = False
    """Whether it would have expired without Memex, when nobody keeps the cache alive."""
    absent: bool = False
    """Whether the upstream has shown that it caches nothing."""
    direct_absent: bool = False
    """Whether it has shown that it caches no messages of the client's own requests, which may lack cache markers."""
    growth_ratio: float | None = None
    """The model's tokens per o200k token, measured on what the session's prompts have grown by."""


def shared_prefix(turn: Turn, cache: CacheState) -> int:
    """How much of the view the upstream has seen before."""
    previous, view, budget = turn.context.previous, turn.plan.view, turn.context.budget
    elsewhere = budget.preamble_tokens if cache.preamble and not view.epoch.tool_names else 0
    if previous is None or cache.expired:
        return elsewhere
    if not turn.starts_epoch or (view.untouched and previous.untouched and view.epoch.reason is Reason.MODE_CHANGED):
        return min(previous.tokens + cache.reply_tokens, before_rewrite(turn.context, None if view.untouched else view))
    if not previous.epoch.setup.same_preamble(view.epoch.setup) or previous.epoch.tool_names != view.epoch.tool_names:
        return elsewhere
    kept = _same_head(turn, previous)
    return budget.preamble_tokens + (budget.tool_tokens if view.epoch.tool_names else 0) + kept


def expected_prefix(outcome: Outcome, turn: Turn, cache: CacheState) -> int:
    """How much of what went upstream, be that the view or the history, should have been cached."""
    return shared_prefix(turn, cache) if outcome.turn else _direct_prefix(turn, cache)


def after_idling(call: Call, outcome: Outcome, turn: Turn, cache: CacheState) -> CacheState:
    """Decide whether the cache survived a pause: by the upstream's count if it gives one, or else as planned."""
    if not call.spec.expired(turn.context.idle_s):
        return cache
    assumed, usage = turn.context.cache, next(iter(outcome.usages), None)
    expired, expected = assumed.expired, expected_prefix(outcome, turn, cache)
    # Another session may have kept the system prompt warm, so only what follows it can tell.
    own = expected - turn.context.budget.preamble_tokens
    if usage and usage.cached_tokens is not None and own >= max(call.spec.cache_min_tokens, 1):
        expired = usage.cached_tokens < (expected - own / 2) * call.model_limits.ratio(call.spec)
    # The preamble may have been given a longer life than the messages.
    cache = replace(cache, preamble=cache.preamble or bool(usage and usage.cached_tokens))
    return replace(
        cache, expired=expired, direct_expired=expired or (assumed.direct_expired and assumed.refresh_cost > 0)
    )


def account(call: Call, outcome: Outcome, turn: Turn | None, cache: CacheState, reach_tokens: int | None) -> Ledger:
    """The ledger of a client's request. `turn` is the plan of the policy in force, whether it was sent or not."""
    history = turn.history_tokens if turn else next(iter(outcome.sent_tokens), 0)
    rounds = outcome.sent_tokens if outcome.turn and outcome.sent_tokens else [history]
    prices, credible = _prices(call, rounds[0], next(iter(outcome.usages), None), cache)
    fixed = turn.context.budget.preamble_tokens if turn else 0
    known = min(history, _direct_prefix(turn, cache), before_rewrite(turn.context)) if turn else 0
    warm = fixed * cache.preamble if cache.direct_expired or cache.direct_absent else known
    shared = shared_prefix(outcome.turn, cache) if outcome.turn else warm
    steps = [(size, min(seen, size)) for seen, size in pairwise([shared, *rounds])]

    basis, cost = _input_cost(prices, steps, outcome.usages if credible else ())
    # The model's calls to the memory tools are output that a direct request would not have paid for.
    hidden_output = sum(usage.output_tokens for usage in outcome.usages[: len(rounds) - 1] if usage)
    cost += bill.output_cost(prices, rounds[0], hidden_output)
    warm_cost = bill.input_cost(bill.unmarked(prices) if cache.direct_absent else prices, history, warm)
    if not outcome.first_byte_s:
        basis, cost, warm_cost, steps = "unbilled", 0, 0, []
    as_it_came = outcome.turn is None or outcome.turn.plan.view.untouched
    limits, pages = call.model_limits, turn.match.history.pages if turn else ()
    capacity = limits.capacity(call.spec, call.request.output_tokens)
    context_tokens = limits.context_tokens or limits.guessed_tokens or call.spec.context_tokens
    return Ledger(
        history_tokens=history,
        view_tokens=rounds[0],
        cost=round(cost, 1),
        basis=basis,
        direct_cost=round(cost if as_it_came else warm_cost, 1),
        warm_direct_cost=round(warm_cost, 1),
        modelled_prompt_tokens=round(sum(size for size, _ in steps) * prices.token_ratio),
        modelled_cached_tokens=0 if cache.absent else sum(bill.cached(prices, seen) for _, seen in steps),
        prices=prices,
        reported=_reported([usage for usage in outcome.usages if usage and usage.prompt_tokens]),
        hidden_rounds=len(rounds) - 1,
        hidden_output_tokens=hidden_output,
        fixed_tokens=fixed,
        task_tokens=pages[0].tokens if pages else 0,
        newest_tokens=pages[-1].tokens if len(pages) > 1 else 0,
        user_turn=bool(pages) and pages[-1].role == "user",
        new_tokens=history - known,
        direct_fits=capacity is None or history * prices.token_ratio <= capacity,
        capacity_tokens=capacity,
        cache_expired=cache.direct_expired,
        reach_tokens=reach_tokens,
        counted_output_tokens=_counted_output(call, outcome, prices),
        client_window_tokens=min(filter(None, (call.origin.compacts_at_tokens, context_tokens)), default=None),
        direct_uncached=cache.direct_absent,
        preamble_cached=cache.preamble,
        growth_ratio=cache.growth_ratio if credible else None,
    )


def own(call: Call, turn: Turn, usage: Usage | None, *, answered: bool, warm: bool) -> Ledger:
    """The ledger of a keep-alive or warm-up request. Its direct cost is zero, since only Memex sends these."""
    size = turn.plan.view.tokens
    shared = size if warm else turn.context.budget.preamble_tokens
    prices, credible = _prices(call, size, usage, CacheState())
    basis, cost = _input_cost(prices, [(size, shared)], [usage] if credible else ()) if answered else ("unbilled", 0.0)
    prompt, reported = round(size * prices.token_ratio), _reported([usage] if usage and usage.prompt_tokens else [])
    return Ledger(0, size, round(cost, 1), basis, 0, 0, prompt, bill.cached(prices, shared), prices, reported)


def lane_cost(ledger: Ledger, turn: Turn, cache: CacheState) -> float:
    """What a policy's view costs by the same model as `ledger.warm_direct_cost`."""
    view = turn.plan.view
    if ledger.basis == "unbilled" or view.untouched:
        return ledger.warm_direct_cost
    return round(bill.input_cost(ledger.prices, view.tokens, shared_prefix(turn, cache)), 1)


def _prices(call: Call, counted_tokens: int, usage: Usage | None, cache: CacheState) -> tuple[Prices, bool]:
    """The prices, and whether the usage is credible. If it is, it sets the size of the model's tokens."""
    spec, (least, most) = call.spec, CREDIBLE_RATIOS
    ratio = usage.prompt_tokens / counted_tokens if usage and counted_tokens else 0
    credible = least <= ratio <= most
    prices = bill.prices_of(spec, ratio if credible else call.model_limits.ratio(spec))
    return bill.uncached(prices) if cache.absent else prices, credible or not counted_tokens


def _input_cost(
    prices: Prices, steps: Sequence[tuple[int, int]], usages: Sequence[Usage | None]
) -> tuple[Basis, float]:
    """The input cost and its basis: the upstream's counts if every round has them, and else each round's own sizes."""
    counted = [usage for usage in usages if usage and usage.prompt_tokens and usage.cached_tokens is not None]
    if len(counted) != len(steps):
        return "modelled", sum(bill.input_cost(prices, *step) for step in steps)
    return "measured", sum(bill.reported_cost(prices, usage) for usage in counted)


def _counted_output(call: Call, outcome: Outcome, prices: Prices) -> int:
    """Count the reply's tokens if the upstream did not, as in a stream whose client asked for no usage. Else 0."""
    if outcome.usages and (last := outcome.usages[-1]) and last.output_tokens:
        return 0
    return round(sum(tokens.count_message(call.dialect.read(raw)) for raw in outcome.echo) * prices.token_ratio)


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


def _same_head(turn: Turn, previous: View) -> int:
    """The tokens of the opening messages that two epochs share. A cache with markers serves only the marked head."""
    history, size, spec = turn.match.history, 0, turn.context.budget.spec
    marked = turn.plan.view.epoch.reused if spec.cache_breakpoints or spec.explicit_cache else None
    for old, new in zip(layout(history, previous), islice(layout(history, turn.plan.view), marked), strict=False):
        entry = new[0] if isinstance(new, tuple) else new
        if old == new:
            edit = new[1] if isinstance(new, tuple) else None
            size += turn.context.budget.size(entry, edit) if isinstance(entry, Entry) else tuning.GAP_TOKENS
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
    elif not previous.epoch.setup.same_preamble(view.epoch.setup):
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
