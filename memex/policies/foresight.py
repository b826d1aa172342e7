"""Planning an eviction one request early, so that a local server can compute the new view while the client is busy.

On a local server an eviction costs time: the server computes the whole view again, and the user waits for that *stall*
unless it falls in a pause. So after each reply Memex asks whether the next request is likely to evict. If so, it evicts
from the history as it stands, and the next request extends that view like any other.

A pause that is long enough makes an eviction free, and Memex then takes it sooner than it otherwise would.
"""

import math
from dataclasses import dataclass, replace

from memex.policies import costing, pager, timing
from memex.policies.context import Context
from memex.policies.decide import Lookups
from memex.policies.timing import Load, Moment
from memex.policies.views import Reason, View

_RECENT_PAGES = 8
"""The next step is expected to be as large as the largest of this many recent pages."""
_MOST_STEP_SHARE = 1 / 3
"""The cap on that estimate, as a share of the room.

Without it, one huge result would cause an eviction at every step.
"""


@dataclass(frozen=True, slots=True)
class Pause:
    """The time between a reply and the conversation's next request."""

    reply_tokens: int
    for_tools: bool
    """Whether the client is running tools. If not, the user is reading and typing."""
    hides_stall: bool = False
    """Whether such pauses have lately lasted longer than the server takes to compute a new view."""
    others_hide_stall: bool = False
    """The same for the other kind of pause: the user's if this one is for tools, and the reverse."""


def foresee(context: Context, pause: Pause) -> Reason | None:
    """The reason to evict ahead, if there is one. `context.previous` is the view that has just been answered."""
    view, budget = context.previous, context.budget
    if view is None or view.over or view.epoch.reason is Reason.UPSTREAM_REFUSED or budget.spec.binds_thinking:
        return None
    growth, high_water = _growth(context, view, pause), budget.high_water(bool(view.epoch.tool_names))
    if view.tokens + growth > high_water:
        return Reason.WINDOW_FULL
    # The window might otherwise fill during a pause that is too short, so a view that is half way to full is evicted
    # now.
    late = (
        view.tokens - budget.preamble_tokens > (high_water - budget.preamble_tokens) * (1 + budget.policy.low_water) / 2
    )
    if late and view.epoch.cut and pause.hides_stall and not pause.others_hide_stall:
        return Reason.WINDOW_FULL
    if not budget.by_price:
        return None
    moment = _next_moment(context, view, pause)
    return Reason.PRICE if timing.pays(moment, moment.evicted(), _reserve(context, pause)) else None


def evict_ahead(context: Context, lookups: Lookups, pause: Pause, reason: Reason) -> View | None:
    """A new epoch's view of the same history, or None if it turns out not to be worth having."""
    if (old := context.previous) is None:
        return None
    with_head = replace(context, head=lookups.head(), history=lookups.digested(context.history))
    view, growth = pager.start_epoch(with_head, reason, evict=True), _growth(context, old, pause)
    fits = view.tokens + growth <= context.budget.high_water(bool(view.epoch.tool_names))
    if view.shortfall or not fits or view.tokens >= old.tokens:
        return None
    if reason is Reason.PRICE:
        load = replace(costing.load(context, view), tokens=view.tokens + growth)
        if not timing.pays(_next_moment(context, old, pause), load, _reserve(context, pause)):
            return None
    view = costing.settled(context, view, costing.moment(context, old))
    # The account pays for the warm-up. A client that went direct would have sent nothing meanwhile.
    return replace(view, account=replace(view.account, direct=old.account.direct))


def _growth(context: Context, view: View, pause: Pause) -> int:
    """How much larger than this view the next one may well be."""
    budget = context.budget
    steps = (
        sum(budget.size(entry) for entry in page.entries if entry.message.role != "assistant")
        for page in context.history.pages[-_RECENT_PAGES:]
    )
    recall = 0 if view.untouched else _reserve(context, pause)
    most = int((budget.limit - budget.preamble_tokens) * _MOST_STEP_SHARE)
    return pause.reply_tokens + min(max(steps, default=0) + recall, most)


def _reserve(context: Context, pause: Pause) -> int:
    """What recall may add to the next request."""
    return 0 if pause.for_tools else context.budget.recall_tokens


def _next_moment(context: Context, view: View, pause: Pause) -> Moment:
    """The expected next request, in the form that `timing` takes.

    If the pause hides the stall, the rent counts as paid, so that the eviction need not wait for it.
    """
    growth, now = _growth(context, view, pause), costing.moment(context, view)
    return replace(
        now,
        direct=Load(now.direct.tokens + growth, now.direct.tokens),
        extended=Load(view.tokens + growth, view.tokens),
        new_tokens=growth,
        account=replace(now.account, rent=math.inf) if pause.hides_stall else now.account,
    )
