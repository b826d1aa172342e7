"""A request's views in the terms of `timing`: how large each is, and how much of it the provider has cached."""

import sys
from dataclasses import replace

from msgspec import structs

from memex.policies import billing, timing, tokens
from memex.policies.context import Context
from memex.policies.materializer import view_tokens
from memex.policies.timing import Account, Load, Moment
from memex.policies.views import Reason, View


def moment(context: Context, view: View) -> Moment:
    """The request at which `view` would be sent, unless an eviction replaces it."""
    budget, previous, size = context.budget, context.previous, context.sent_tokens
    new = sum(map(budget.size, context.history.entries[previous.length :])) if previous else 0
    direct = Load(size, 0 if context.cache.direct_expired else _direct_cached(context, size - new))
    if size > budget.limit and budget.by_price:
        # The client would have compacted by now, and its history would stand about half way to its limit.
        size = min(size, max((budget.limit + budget.preamble_tokens) // 2, budget.preamble_tokens + new))
        direct = Load(size, min(direct.cached_tokens, size - new))
    extended = direct if view.untouched and (previous is None or previous.untouched) else load(context, view)
    if view.untouched and direct.cached_tokens < size - new and not context.cache.expired:
        extended = replace(extended, cached_tokens=min(extended.cached_tokens, direct.cached_tokens))
    if view.epoch.cut and (previous is None or view.epoch is not previous.epoch) and not context.history.floor:
        extended = _not_evicted(context, view, direct, new)
    account = previous.account if previous else Account()
    output, own = _output_cost(context), context.cache.refresh_cost + _rounds_cost(context)
    account = replace(account, direct=account.direct + output, spent=account.spent + output + own)
    tools = budget.tool_tokens if view.epoch.tool_names else 0
    return Moment(budget.spec, budget.ratio, direct, extended, budget.preamble_tokens + tools, new, account)


def load(context: Context, view: View) -> Load:
    """A view with the part of it that is cached. Of a new epoch, only the preamble is counted on."""
    budget, previous, history = context.budget, context.previous, context.history
    if previous is None or context.cache.expired or not previous.epoch.setup.same_preamble(context.setup):
        return Load(view.tokens)
    if view.epoch.tool_names != previous.epoch.tool_names:
        return Load(view.tokens)
    if view.epoch is not previous.epoch:
        return Load(view.tokens, budget.preamble_tokens + (budget.tool_tokens if view.epoch.tool_names else 0))
    is_rewritten = history.rewrite and history.rewrite.first_change < previous.length
    return Load(view.tokens, before_rewrite(context, view) if is_rewritten else previous.tokens)


def before_rewrite(context: Context, view: View | None = None) -> int:
    """The size of a view, or else of the request as it came, up to the first message that the client has rewritten."""
    history, budget = context.history, context.budget
    if history.rewrite is None:
        return sys.maxsize
    end = history.rewrite.first_change
    if view is None:
        # A window that slides changes all that follows what it keeps.
        same = history.entries[: min(end, history.rewrite.kept) if history.floor else end]
        return budget.preamble_tokens + sum(map(budget.size, same))
    epoch = structs.replace(view.epoch, retained=tuple(at for at in view.epoch.retained if at < end))
    return view_tokens(history, replace(view, epoch=epoch, length=min(end, view.length)), budget)


def settled(context: Context, view: View, before: Moment) -> View:
    """The view with its account, and if it starts with an eviction, with what that cost and when it pays back."""
    previous = context.previous
    as_it_came = view.untouched and (previous is None or previous.untouched)
    sent = before.direct if as_it_came else load(context, view)
    evicted = bool(view.epoch.cut) and (previous is None or view.epoch is not previous.epoch)
    if evicted:
        before = timing.noting(before, sent)
        price, payback = round(timing.price(before, sent)), timing.payback_requests(before, sent)
        view = replace(view, epoch=structs.replace(view.epoch, price=price, payback_requests=payback))
    return replace(view, account=timing.charged(before, sent, evicted=evicted))


def cause(context: Context, view: View) -> Reason:
    """What to record as the reason for an eviction by price, which takes the place of `view`."""
    if context.previous is None or view.epoch is not context.previous.epoch:
        return view.epoch.reason
    return Reason.CACHE_EXPIRED if context.cache.expired else Reason.PRICE


def _not_evicted(context: Context, view: View, direct: Load, new_tokens: int) -> Load:
    """What would have been sent but for an eviction that a window or the model has forced."""
    if (previous := context.previous) is None or previous.untouched:
        return direct
    is_warm = previous.epoch.setup.same_preamble(context.setup) and not context.cache.expired
    return Load(max(view.tokens, previous.tokens + new_tokens), previous.tokens if is_warm else 0)


def _direct_cached(context: Context, known_tokens: int) -> int:
    """How much of the history a direct request would find cached. Doubt goes against Memex, so this errs high."""
    history, budget, previous = context.history, context.budget, context.previous
    if previous is None or not previous.epoch.setup.same_preamble(context.setup):
        return 0
    known_tokens = max(known_tokens, budget.preamble_tokens)
    return known_tokens if history.rewrite is None else min(known_tokens, before_rewrite(context))


def _output_cost(context: Context) -> float:
    """What the reply to the last request cost, which is the same with Memex or without."""
    budget, previous = context.budget, context.previous
    new = context.history.entries[previous.length :] if previous else ()
    # Sealed reasoning is far larger than what was billed for it, so only what can be read is counted.
    said = sum(
        entry.tokens - tokens.count(entry.message.thinking) for entry in new if entry.message.role == "assistant"
    )
    return billing.output_cost(budget.spec, said * budget.ratio)


def _rounds_cost(context: Context) -> float:
    """What the model's calls to the memory tools cost behind the last request: a read of its view for each."""
    budget, previous, splice = context.budget, context.previous, context.splice
    if previous is None or splice is None:
        return 0.0
    rounds, view = max(1, (len(splice.raws) - splice.count) // 2), previous.tokens * budget.ratio
    return rounds * billing.input_cost(budget.spec, view, view)
