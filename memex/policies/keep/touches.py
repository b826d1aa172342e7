"""Paging in on touch: when a new step names a file or a symbol whose text has left, that text goes behind the step."""

from dataclasses import dataclass

from memex.policies.budget import Budget
from memex.policies.keep import working_set
from memex.policies.keep.lines import Shown, view_texts
from memex.policies.keep.steps import may_act, names_in, steps, text_results
from memex.policies.views import History, View

_READ_PAGES = 600
_TRAILING_MESSAGES = 8


@dataclass(frozen=True, slots=True)
class Touch:
    position: int
    """The message that takes it."""
    text: str
    cramped: bool
    """Whether the step asked for text that the client withheld, and there is less room for it than there could be."""


def find(history: History, view: View, budget: Budget, sent: int, room_tokens: int) -> Touch | None:
    """The first `sent` messages have gone upstream in this epoch, so nothing can be added to them."""
    newest = history.entries[max(sent, view.epoch.cut, len(history.entries) - _TRAILING_MESSAGES) :]
    if not budget.touch_tokens or not newest:
        return None
    pages = history.pages[-_READ_PAGES:]
    if not (may_act(pages[-_TRAILING_MESSAGES:]) or any(names_in(page) for page in pages[-2:])):
        return None
    known = steps(pages, text_results(pages))
    # Notices may trail a step's results.
    while len(known) > 1 and known[-1].by_user and not known[-1].names and known[-2].end > newest[0].position:
        known.pop()
    ours = [entry for entry in newest if known and known[-1].position <= entry.position < known[-1].end]
    carrier = next((e for e in reversed(ours) if e.message.role == "user" or e.message.takes_more), None)
    if carrier is None:
        return None
    asked = next((step.words for step in reversed(known) if step.by_user), "")
    limit = min(budget.touch_tokens, room_tokens)
    text = working_set.on_touch(known, lambda: Shown(view_texts(history, view)), asked, limit, budget.weights)
    earlier = [action for step in known[:-1] for action in step.actions]
    withheld = any(working_set.withheld(action, earlier) for action in known[-1].actions)
    if withheld and limit < budget.touch_tokens:
        wanted = working_set.on_touch(
            known, lambda: Shown(view_texts(history, view)), asked, budget.touch_tokens, budget.weights
        )
        return Touch(carrier.position, text, wanted != text)
    return Touch(carrier.position, text, False)
