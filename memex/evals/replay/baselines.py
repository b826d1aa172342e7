"""The baselines of a replay. Both cut at the same sizes as Memex does, so that their caches last as long."""

from collections.abc import Callable
from dataclasses import replace

from memex.policies.budget import Budget
from memex.policies.materializer import view_tokens
from memex.policies.transcript.steps import text_results
from memex.policies.views import Edit, Epoch, History, Reason, Setup, View

Baseline = Callable[[History, Budget, View | None], View]
_MASK = "[Old output removed.]"


def truncation(history: History, budget: Budget, previous: View | None) -> View:
    """A view of the first message and the newest steps."""
    return _extended(history, budget, previous) or _view(history, budget, _tail(history, budget, {}), {})


def masking(history: History, budget: Budget, previous: View | None) -> View:
    """A view of every message, with a placeholder for each old result. If that does not fit, the oldest are dropped."""
    if view := _extended(history, budget, previous):
        return view
    old = history.entries[: _tail(history, budget, {}, budget.policy.low_water / 2)]
    edits = {at: Edit(text=_MASK) for at in text_results(history.pages) if at < len(old)}
    edits |= {
        e.position: Edit(results=tuple(enumerate([_MASK] * len(e.message.results)))) for e in old if e.message.results
    }
    return _view(history, budget, _tail(history, budget, edits, 2 * budget.policy.low_water), edits)


BASELINES: dict[str, Baseline] = {"truncation": truncation, "masking": masking}


def _extended(history: History, budget: Budget, previous: View | None) -> View | None:
    view = _view(history, budget, previous.epoch.cut if previous else 0, dict(previous.edits) if previous else {})
    return view if view.tokens <= budget.limit else None


def _tail(history: History, budget: Budget, edits: dict[int, Edit], share: float | None = None) -> int:
    """Where the pages begin that fill this share of the room. The newest is kept, whatever its size."""
    room = (budget.limit - budget.preamble_tokens - history.pages[0].tokens) * min(
        share or budget.policy.low_water, 0.9
    )
    cut = history.pages[-1].position
    for page in reversed(history.pages[1:]):
        room -= sum(budget.size(entry, edits.get(entry.position)) for entry in page.entries)
        if room < 0:
            return cut
        cut = page.position
    return 0


def _view(history: History, budget: Budget, cut: int, edits: dict[int, Edit]) -> View:
    epoch = Epoch(0, Reason.WINDOW_FULL, Setup("", "", "", ""), cut, tuple(range(history.pages[0].end)) if cut else ())
    view = View(epoch, len(history.entries), 0, budget.window_tokens, edits)
    return replace(view, tokens=view_tokens(history, view, budget))
