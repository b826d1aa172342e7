"""What is paged in behind a view's newest message: recall for a user's message, and a touch for an agent's step."""

from collections.abc import Sequence
from dataclasses import replace

from memex.policies import tokens
from memex.policies.context import Context
from memex.policies.keep import touches
from memex.policies.materializer import view_tokens
from memex.policies.pages import Page
from memex.policies.situation import Recall, Situation
from memex.policies.transcript import files
from memex.policies.transcript.steps import recent_pages, steps, text_results
from memex.policies.views import Edit, Reason, View

_RECENT_MESSAGES = 6
_LEAST_RECALL_TOKENS = 64


def situation(context: Context, view: View, spare_tokens: int) -> Situation | None:
    """What to search for, or None where this request may take no recall. The account can pay for `spare_tokens`."""
    history, budget, previous = context.history, context.budget, context.previous
    target = history.newest_user()
    fresh_epoch = previous is None or view.epoch is not previous.epoch
    if (
        target is None
        or view.over
        or view.epoch.reason is Reason.UPSTREAM_REFUSED
        or (view.untouched and not context.has_workspace)
    ):
        return None
    later = history.entries[target.position + 1 :]
    if previous is not None and not fresh_epoch and target.position < previous.length:
        return None
    if any(entry.message.calls for entry in later) and not context.has_workspace:
        return None  # In a run, the working set and touches bring back what the session has.
    if budget.spec.binds_thinking and not view.epoch.loose_thinking and any(e.message.thinking for e in later):
        return None
    # Mid-epoch the whole budget is on offer: a recall that is worth more than the room left forces an eviction.
    most = min(spare_tokens, room(context, view) if fresh_epoch else budget.overview_tokens)
    limit = min(budget.recall_tokens, most)
    if limit < _LEAST_RECALL_TOKENS:
        return None
    end = len(history.entries) if later else target.position
    before = history.entries[max(0, end - _RECENT_MESSAGES) : end]
    return Situation(
        query=target.message.text,
        recent=tuple((entry.message.role, entry.message.searchable) for entry in before),
        task=next(entry.message.text for entry in history.entries if entry.message.role == "user"),
        in_view=frozenset(page.id for page in view.whole_pages(history)),
        shown=tuple(edit.append for edit in view.edits.values() if edit.append),
        replaced=_replaced_lines(history.pages),
        budget_tokens=limit,
        overview_tokens=min(budget.overview_tokens, most),
        spent_tokens=view.recall_tokens,
        window_tokens=budget.nominal_limit,
        epoch_start=fresh_epoch,
        steps_since=len(later),
        now=context.now,
        search_tool=next(iter(view.epoch.tool_names), ""),
    )


def _replaced_lines(pages: Sequence[Page]) -> frozenset[str]:
    if not any(page.role == "tool" for page in pages):
        return frozenset()
    recent = recent_pages(pages)
    known = steps(recent, text_results(recent))
    return frozenset(files.replaced_lines(known, files.after(known)))


def room(context: Context, view: View) -> int:
    """Tokens that can still be appended to a message of this view."""
    return context.budget.high_water(bool(view.epoch.tool_names)) - view.tokens - 2


def attach(context: Context, view: View, recall: Recall) -> View | None:
    """The view with `recall` behind the newest user message, or None if it does not fit."""
    target = context.history.newest_user()
    if not recall.text or target is None:
        return view
    size = recall.tokens or tokens.count(recall.text)
    if size > room(context, view):
        return None
    edit = view.edits.get(target.position, Edit()).with_more(recall.text)
    return replace(
        view,
        edits={**view.edits, target.position: edit},
        tokens=view.tokens + size + 2,
        recalled={**view.recalled, **recall.scores},
        recall_tokens=view.recall_tokens + size,
    )


def page_in(context: Context, view: View, spare_tokens: int) -> View | Reason:
    """The view with the text that its newest step touches behind that step, or the reason to make room for it."""
    history, previous = context.history, context.previous
    if view is previous or view.over or not view.epoch.cut or view.epoch.reason is Reason.UPSTREAM_REFUSED:
        return view
    fresh_epoch = previous is None or view.epoch is not previous.epoch
    sent = 0 if fresh_epoch or previous is None else previous.length
    touch = touches.find(history, view, context.budget, sent, room(context, view), spare_tokens)
    if touch is None:
        return view
    if touch.cramped and not fresh_epoch:
        return Reason.WINDOW_FULL
    if not touch.text:
        return view
    size, edit = tokens.count(touch.text) + 2, view.edits.get(touch.position, Edit()).with_more(touch.text)
    view = replace(view, edits={**view.edits, touch.position: edit}, touch_tokens=view.touch_tokens + size)
    return replace(view, tokens=view_tokens(history, view, context.budget))
