"""The one loop that turns a history into a view. The engine, replay, training and the tests all go through it."""

from dataclasses import dataclass, field, replace

from memex.policies import pager
from memex.policies.pager import Context
from memex.policies.situation import Recall, Situation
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
    """Extend the last view or start an epoch, and then page in what the newest message calls for.

    `force` starts an epoch whatever the last view was. With no `lookups`, nothing at all is added to the view.
    """
    view = force or pager.extend(context)
    if isinstance(view, Reason):
        ready = replace(context, head=lookups.head(), history=lookups.digested(context.history)) if lookups else context
        view = pager.start_epoch(ready, view)
    if lookups is None:
        return Decision(view)
    view = pager.page_in(context, view)
    if isinstance(view, Reason):
        return decide(context, lookups, view)
    if (situation := pager.situation(context, view)) is None:
        return Decision(view)
    recall = lookups.recall(situation)
    if attached := pager.attach(context, view, recall):
        return Decision(attached, recall)
    if situation.epoch_start:
        return Decision(view, Recall(degraded=recall.degraded))
    return decide(context, lookups, Reason.WINDOW_FULL)
