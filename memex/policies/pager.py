"""The pager: extend the last view while it fits, and start an epoch when it does not."""

from dataclasses import replace
from itertools import islice

from msgspec import structs

from memex.policies import tokens, validity
from memex.policies.budget import tools_edition
from memex.policies.context import Context
from memex.policies.keep.eviction import Selection, select, select_plain
from memex.policies.materializer import layout, prefix_hash, view_tokens
from memex.policies.messages import Entry
from memex.policies.views import Edit, Epoch, History, Reason, View

_CUTS = (Reason.WINDOW_FULL, Reason.WINDOW_SHRANK, Reason.UPSTREAM_OVERFLOW, Reason.CACHE_EXPIRED)
"""The reasons that call for an eviction even where the whole history would fit."""


def extend(context: Context) -> View | Reason:
    """The previous view with the new messages behind it, or the reason why that will not do."""
    history, budget, previous = context.history, context.budget, context.previous
    if previous is None:
        return Reason.FIRST_REQUEST
    if reason := _changed(context, previous):
        return reason
    shrank = budget.window_tokens < previous.window_tokens
    if len(history.entries) == previous.length and not shrank and not history.rewrite:
        return previous
    size = previous.tokens + sum(budget.size(entry) for entry in history.entries[previous.length :])
    splices = previous.splices
    if splice := context.splice:
        echo = history.entries[previous.length : previous.length + splice.count]
        size += splice.tokens - sum(budget.size(entry) for entry in echo)
        splices = {**splices, previous.length: splice}
    if history.rewrite and previous.untouched:
        size = context.sent_tokens
    elif history.rewrite or budget.max_bytes or budget.spec.document_tokens:
        size = view_tokens(history, replace(previous, length=len(history.entries), splices=splices), budget)
    if size > budget.high_water(bool(previous.epoch.tool_names)):
        return Reason.WINDOW_SHRANK if shrank else Reason.WINDOW_FULL
    if not budget.by_price and _is_free_to_cut(context, previous, size):
        return Reason.CACHE_EXPIRED
    length, window = len(history.entries), budget.window_tokens
    view = replace(previous, length=length, tokens=size, window_tokens=window, splices=splices, over=None)
    return view if history.intact and not view.cleared else replace(view, cleared=_cleared(history, view))


def start_epoch(context: Context, reason: Reason, *, evict: bool = False, add_tools: bool = True) -> View:
    """A fresh view: the whole history, unless that does not fit, the reason calls for an eviction or `evict` is set.

    Without `add_tools`, it offers the memory tools only if the last view did.
    """
    budget, previous = context.budget, context.previous
    had_tools = previous is not None and bool(previous.epoch.tool_names)
    names, evict = budget.tool_names if add_tools or had_tools else (), evict or reason in _CUTS
    # A history that has to be cut will need the tools, so a draft without them would be wasted.
    cut_again = evict and previous is not None and previous.epoch.cut > 0
    # Taking the tools away would cost the cached preamble, as adding them did.
    needs_tools = context.has_workspace or cut_again or (budget.by_price and had_tools)
    view = _draft(context, reason, names if needs_tools or context.sent_tokens > 2 * budget.limit else (), evict)
    taken_out = view.epoch.cut or any(edit.takes_out for edit in view.edits.values())
    if taken_out and names and not view.epoch.tool_names:
        view = _draft(context, reason, names, evict)
    if view.epoch.tool_names and view.tokens > budget.high_water(with_tools=True):
        view = _draft(context, reason, (), evict)
    return _finished(context, view)


def plain(context: Context, refused: View) -> View | None:
    """The thread and the newest steps with no text of Memex's own, for an upstream that has refused a view."""
    history, budget = context.history, replace(context.budget, tool_names=(), preamble_tokens=context.fixed_tokens)
    chosen = select_plain(history, budget, refused.epoch.retained)
    if not chosen.cut:
        return None
    epoch = Epoch(
        refused.epoch.number + 1, Reason.UPSTREAM_REFUSED, context.setup, blanks=history.blanks, bridges=False
    )
    view = _with(View(epoch, refused.length, 0, budget.window_tokens, account=refused.account), chosen)
    view = _unbind_thinking(history, view, refused) if budget.spec.binds_thinking else view
    return _finished(context, replace(view, tokens=view_tokens(history, view, context.budget)))


def _with(view: View, chosen: Selection) -> View:
    epoch = structs.replace(view.epoch, cut=chosen.cut, retained=chosen.retained, why=chosen.why, lacks=chosen.lacks)
    return replace(view, epoch=structs.replace(epoch, stable=chosen.stable), edits=chosen.edits)


def _finished(context: Context, view: View) -> View:
    """The first view of an epoch, with what follows from its content."""
    history, budget, previous = context.history, context.budget, context.previous
    stable = previous.epoch.stable if previous and previous.length <= len(history.entries) else 0
    pairs = zip(layout(history, view), islice(layout(history, previous or view), stable), strict=False)
    reused = stable if sum(new == old for new, old in pairs) == stable else 0
    prefix = prefix_hash(history, view.epoch, view.edits)
    epoch = structs.replace(view.epoch, prefix=prefix, began=len(history.entries), reused=reused)
    over = _too_large(context) if view.tokens > budget.window_tokens / budget.ratio else None
    return replace(view, epoch=epoch, cleared=_cleared(history, view), over=over)


def _is_free_to_cut(context: Context, previous: View, size: int) -> bool:
    """Whether the cache has surely expired, under a paged view that is more than half way to its next eviction."""
    budget = context.budget
    movable = budget.high_water(bool(previous.epoch.tool_names)) - budget.preamble_tokens
    late = size - budget.preamble_tokens > movable * (1 + budget.policy.low_water) / 2
    return late and previous.epoch.cut > 0 and context.cache.expired


def _quotes_retracted(history: History, epoch: Epoch) -> bool:
    """Whether the client has taken words out of a message that has left, and that the prefix may therefore quote."""
    retracted = history.rewrite.retracted if history.rewrite else ()
    return any(at < epoch.cut and at not in epoch.retained for at in retracted)


def _changed(context: Context, previous: View) -> Reason | None:
    old, new, history = previous.epoch.setup, context.setup, context.history
    checks = (
        (old.model != new.model, Reason.MODEL_CHANGED),
        (old.tools != new.tools, Reason.TOOLS_CHANGED),
        (old.system != new.system, Reason.SYSTEM_CHANGED),
        (old.mode != new.mode, Reason.MODE_CHANGED),
        (old.pins != new.pins, Reason.PINS_CHANGED),
        (_quotes_retracted(history, previous.epoch), Reason.HISTORY_EDITED),
        (history.blanks and not previous.epoch.blanks, Reason.FORGOTTEN),
        (bool(previous.epoch.tool_names) and not context.budget.tool_names, Reason.TOOLS_REFUSED),
        (validity.strands(history, previous), Reason.HISTORY_EDITED),
        (any(entry.message.opens for entry in history.entries[previous.length :]), Reason.HISTORY_EDITED),
        (_shows_dropped(history, previous) or _cleared(history, previous) != previous.cleared, Reason.HISTORY_EDITED),
    )
    return next((reason for failed, reason in checks if failed), None)


def _shows_dropped(history: History, view: View) -> bool:
    """Whether the view rests on what the client has dropped. Its opening messages are retained in any case.

    Behind a client's own sliding window the head holds still, until most of the tail is what the client has dropped.
    """
    if history.rewrite and view.untouched:
        return False
    if any(view.edits[at].append for at in view.epoch.retained if at in view.edits and history.is_absent(at)):
        return True
    dropped = history.entries[view.epoch.cut : min(history.floor, history.pages[-1].position)]
    if not any(entry.message.role != "user" for entry in dropped):
        return False
    kept = history.entries[history.floor : view.length]
    return view.untouched or sum(entry.tokens for entry in dropped) > sum(entry.tokens for entry in kept)


def _cleared(history: History, view: View) -> tuple[int, ...]:
    def shows(entry: Entry) -> bool:
        edit = view.edits.get(entry.position)
        return edit is None or not edit.replaces_all(entry.message)

    entries, positions = history.entries, () if history.intact else view.positions()
    return tuple(at for at in positions if entries[at].original is not None and shows(entries[at]))


def _draft(context: Context, reason: Reason, tool_names: tuple[str, ...], evict: bool) -> View:
    history, budget, previous = context.history, context.budget, context.previous
    number = previous.epoch.number + 1 if previous else 0
    epoch = Epoch(
        number,
        reason,
        context.setup,
        tool_names=tool_names,
        blanks=history.blanks,
        bridges=False,
        tools_edition=tools_edition(budget.window_tokens),
    )
    view = View(epoch, len(history.entries), 0, budget.window_tokens)
    # A rewritten history that has always fitted goes as it came, since its client may want it as short as it is.
    as_it_came = history.rewrite is not None and (previous is None or previous.untouched) and not history.blanks
    resumes = history.floor and not as_it_came
    if context.head or resumes or tool_names or evict or context.sent_tokens > budget.limit:
        retained = [at for at in previous.epoch.retained if at < len(history.entries)] if previous else []
        offered = replace(budget, tool_names=tool_names, preamble_tokens=context.fixed_tokens)
        chosen = select(history, offered, list(context.head.values()), retained, evict=evict)
        view = _with(view, chosen)
    if budget.spec.binds_thinking and not (view.untouched and (previous is None or previous.untouched)):
        view = _unbind_thinking(history, view, previous)
    return replace(
        view, tokens=context.sent_tokens if as_it_came and view.untouched else view_tokens(history, view, budget)
    )


def _unbind_thinking(history: History, view: View, previous: View | None) -> View:
    """Thinking is signed over the old prefix. Strip it, but for an open tool round, which needs its own."""
    step = next((page for page in reversed(history.pages) if page.role not in ("user", "system")), None)
    opener = (
        page.position for page in reversed(history.pages) if step and page.role == "user" and page.end <= step.position
    )
    open_round = next(opener, 0) if step and step.role == "tool" else view.length
    edits, loose = dict(view.edits), previous is not None and previous.epoch.loose_thinking
    for position in view.positions():
        if not history.entries[position].message.thinking:
            continue
        if position < open_round:
            edits[position] = replace(edits.get(position, Edit()), strip_thinking=True)
        else:
            loose = True
    return replace(view, edits=edits, epoch=structs.replace(view.epoch, loose_thinking=loose))


def _too_large(context: Context) -> str:
    """Name the largest of the things that must stay."""
    history, budget = context.history, context.budget
    user = history.newest_user()
    sizes = {
        "system prompt and tools": budget.preamble_tokens,
        **{name: tokens.count(block) for name, block in context.head.items()},
        "newest user message": budget.size(user) if user else 0,
        "newest step": sum(budget.size(entry) for entry in history.pages[-1].entries if not entry.message.results),
    }
    return max(sizes, key=sizes.__getitem__)
