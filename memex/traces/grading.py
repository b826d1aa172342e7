"""Finds harm in live traffic.

Where the model saw the whole history, as in shadow mode, its reply shows whether a view would have left it blind. Where
it saw a view, its tool results show whether it had to read evicted text again.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

from memex.engine.turn import Call, Outcome, Turn
from memex.policies import code, harm
from memex.policies.materializer import view_texts
from memex.policies.transcript.readings import unnumbered
from memex.policies.transcript.steps import Action, may_act, steps, text_results
from memex.policies.views import History

_READ_TOKENS = 400_000
_READ_PAGES = 600
"""How far back the history is read, so that the work does not grow with it."""


class Grader:
    """Compares a request's real reply with views that the model did not get."""

    def __init__(self, call: Call, outcome: Outcome, history: History) -> None:
        self._call, self._history = call, history
        saw_all = outcome.turn is None or outcome.turn.plan.view.untouched
        self._needs = harm.needs([call.dialect.read(raw) for raw in outcome.echo]) if saw_all else None

    def harm(self, turn: Turn) -> harm.Harm | None:
        """What the reply used that this view lacks. None where the view is the history, or the reply proves nothing."""
        if self._needs is None or turn.plan.view.untouched:
            return None
        view = "\n".join((self._system, *view_texts(self._history, turn.plan.view)))
        return harm.harm(self._needs, view, lambda: "\n".join(text for text, _ in self._sent()))

    def reach(self) -> int | None:
        """How many tokens back in the history the reply's needs go, or None if the reply shows no needs."""
        if self._needs is None:
            return None
        # The system prompt is in every view, so it counts as distance zero.
        return harm.reach(self._needs, [(self._system, 0), *self._sent()])

    @cached_property
    def _system(self) -> str:
        return "\n".join(self._call.dialect.read(raw).text for raw in self._call.request.system)

    def _sent(self) -> Iterator[tuple[str, int]]:
        """The client's own copy of the history, newest first."""
        entries, size = self._history.entries, 0
        for at in range(len(entries) - 1, self._history.floor - 1, -1):
            yield code.readable(entries[at].message), entries[at].tokens
            if (size := size + entries[at].tokens) > _READ_TOKENS:
                return


def read(turn: Turn) -> Literal["new", "again", "evicted"] | None:
    """Classify the newest tool results against the view on which the model asked for them.

    They are "new" text, text that the model read "again" although it was in view, or text that had been "evicted". None
    means that the request brings no results.
    """
    history, asked_on = turn.match.history, turn.context.previous
    if asked_on is None or asked_on.length >= len(history.entries):
        return None
    if not may_act(new := history.pages[history.page_at(asked_on.length) :]):
        return None
    # Results that are too short to be recognised need no look at the earlier steps.
    calls = [action for step in steps(new, set()) for action in step.actions]
    if calls and not any(one.is_withheld or harm.sample(unnumbered(one.result)) for one in calls):
        return "new"
    pages = history.pages[-_READ_PAGES:]
    known = steps(pages, text_results(pages))
    earlier = [action for step in reversed(known) if step.position < asked_on.length for action in step.actions]
    actions = [a for step in known if step.position >= asked_on.length for a in step.actions]
    if not actions:
        return None
    samples = (harm.sample(unnumbered(_asked_for(a, earlier))) for a in actions if not a.changes)
    results: Sequence[str] = [action.result for action in earlier]
    repeated = [lines for lines in samples if harm.mostly_in(lines, results)]
    if not repeated:
        return "new"
    shown = results if asked_on.untouched else list(view_texts(history, asked_on))
    return "again" if all(harm.mostly_in(lines, shown) for lines in repeated) else "evicted"


def _asked_for(action: Action, earlier: Sequence[Action]) -> str:
    """A call's result, or where the client answered only that a file is unchanged, the last reading of that file."""
    same = (one.result for one in earlier if one.path == action.path and one.readings) if action.is_withheld else ()
    return next(iter(same), action.result)
