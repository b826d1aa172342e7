"""The one loop that turns a history into a view. The engine, replay, training and the tests all go through it."""

from dataclasses import dataclass, field, replace

from memex.policies import additions, costing, pager, timing, tuning
from memex.policies.context import Context
from memex.policies.situation import Recall, Situation
from memex.policies.timing import Account, Moment
from memex.policies.views import History, Reason, View


class Lookups:
    """What a view may take from outside its history. This base offers nothing; the engine's reads the archive."""

    def head(self) -> dict[str, str]:
        """The blocks for the head of a new epoch, such as pins, by what to call them if they are too large."""
        return {}

    def digested(self, history: History) -> History:
        """The history with the lines that a model has written on its older parts."""
        return history

    def recall(self, situation: Situation) -> Recall:
        """Archived text for the newest user message."""
        return Recall()


@dataclass(frozen=True, slots=True)
class Decision:
    """The view for one request, and what recall added to it."""

    view: View
    recall: Recall = field(default_factory=Recall)


def decide(context: Context, lookups: Lookups | None, force: Reason | None = None) -> Decision:
    """Extend the last view or start an epoch, page in what the newest message calls for, and charge the account.

    `force` starts an epoch whatever the last view was. With no `lookups`, nothing at all is added to the view.
    """
    view = force or pager.extend(context)
    if view is context.previous:
        return Decision(view)
    if isinstance(view, Reason):
        view = _forced_epoch(_with_head(context, lookups), view)
    moment = costing.moment(context, view)
    is_cut = view.epoch.cut and view.epoch.began == len(context.history.entries) and not context.history.floor
    if context.budget.by_price and not is_cut and (moment.is_cold or not context.evicts_ahead):
        view, moment = _evict_if_it_pays(context, lookups, view, moment)
    decision = _page_in(context, lookups, view, _spare_tokens(context, view, moment)) if lookups else Decision(view)
    if isinstance(decision, Reason):
        return decide(context, lookups, decision)
    return replace(decision, view=costing.settled(context, decision.view, moment))


def _with_head(context: Context, lookups: Lookups | None) -> Context:
    return replace(context, head=lookups.head(), history=lookups.digested(context.history)) if lookups else context


def _forced_epoch(context: Context, reason: Reason) -> View:
    """An epoch that is not a matter of price. The account still decides on the memory tools and on what comes back."""
    budget, account = context.budget, context.previous.account if context.previous else Account()
    if not budget.by_price or context.has_workspace:
        return pager.start_epoch(context, reason)
    small = budget.preamble_tokens <= tuning.SMALL_PREAMBLE_TOKENS and context.sent_tokens > budget.limit
    cost = budget.preamble_tokens * budget.ratio * budget.spec.cache_write
    cold = context.previous is None or context.cache.expired
    add_tools = small or cold or account.can_spare(cost)
    budget = replace(budget, spare_tokens=timing.carried_tokens(budget.spec, budget.ratio, account.slack))
    return pager.start_epoch(replace(context, budget=budget), reason, add_tools=add_tools)


def _evict_if_it_pays(context: Context, lookups: Lookups | None, view: View, moment: Moment) -> tuple[View, Moment]:
    """An eviction is planned once its likely size says that it pays, and made if its real size says so too."""
    budget, had_tools = context.budget, bool(view.epoch.tool_names)
    reserve = budget.recall_tokens if context.history.pages[-1].role == "user" else 0
    if not timing.pays(moment, moment.evicted(), reserve):
        return view, moment
    add_tools = bool(budget.tool_names) and not had_tools and timing.affords_tools(moment, moment.evicted())
    if add_tools and not timing.pays(moment, moment.evicted(same_preamble=False), reserve):
        if moment.preamble_tokens <= tuning.SMALL_PREAMBLE_TOKENS:
            return view, moment
        add_tools = False
    reason = costing.cause(context, view)
    evicted = pager.start_epoch(_with_head(context, lookups), reason, evict=True, add_tools=add_tools or had_tools)
    load = costing.load(context, evicted)
    moment = timing.noting(moment, load)
    return (evicted if timing.pays(moment, load, reserve) else view), moment


def _spare_tokens(context: Context, view: View, moment: Moment) -> int:
    """What may be paged in. The account has no say over a set window or a workspace, which the user has chosen.

    Nor has it where the history is too long to go direct, so that there is no direct bill to keep to.
    """
    if not context.budget.by_price or context.has_workspace or context.sent_tokens > context.budget.limit:
        return context.budget.limit
    return 0 if view.untouched else timing.spare_tokens(moment, costing.load(context, view))


def _page_in(context: Context, lookups: Lookups, view: View, spare_tokens: int) -> Decision | Reason:
    """The view with its touch and its recall, or the reason to make room for them first."""
    touched = additions.page_in(context, view, spare_tokens)
    if isinstance(touched, Reason):
        return touched
    situation = additions.situation(context, touched, spare_tokens - (touched.tokens - view.tokens))
    if situation is None:
        return Decision(touched)
    recall = lookups.recall(situation)
    if attached := additions.attach(context, touched, recall):
        return Decision(attached, recall)
    return Decision(touched, Recall(degraded=recall.degraded)) if situation.epoch_start else Reason.WINDOW_FULL
