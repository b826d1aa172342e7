"""Which pages a view has to hold for the provider to accept it, and to behave as the client asked.

The order of messages is no concern here. Where leaving pages out puts two messages side by side that an API does not
take in that order, the dialect repairs it as it renders the view.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from memex.policies.messages import Message
from memex.policies.pages import Page
from memex.policies.views import History, View

_OPEN_CALLS = 8
"""How many pages with unanswered tool calls must stay in view, newest first.

There is a limit so that a client that never answers its calls cannot fill the view with them. If an older call is
answered after all, `strands` detects that, and a new epoch brings the call back.
"""


@dataclass(frozen=True, slots=True)
class Constraints:
    """The provider's demands on a view, as indexes into the history's pages."""

    required: frozenset[int]
    """Pages that every view must hold, partners included. Their results may become receipts unless `lasting`."""
    partners: Mapping[int, frozenset[int]]
    """For each page, the other pages that must be in view with it, or the provider refuses the request."""

    def closure(self, indexes: Iterable[int]) -> set[int]:
        """These pages, their partners, and the partners of those."""
        found, waiting = set[int](), list(indexes)
        while waiting:
            if (index := waiting.pop()) not in found:
                found.add(index)
                waiting += self.partners.get(index, ())
        return found


def constraints(pages: Sequence[Page], floor: int = 0) -> Constraints:
    """Work out a history's constraints.

    Settings and open tool calls before position `floor` are ignored, since the client itself has dropped them.
    """
    holders = defaultdict[str, list[int]](list)
    settings: dict[object, int] = {}
    open_calls: dict[str, int] = {}
    for index, page in enumerate(pages):
        facts = page.memo(_facts)
        for key in facts.shared:
            holders[key].append(index)
        for key in facts.closes:
            open_calls.pop(key, None)
        if page.end > floor:
            open_calls |= dict.fromkeys(facts.opens, index)
            settings |= {setting or index: index for setting in facts.settings}
    partners = defaultdict[int, set[int]](set)
    for group in holders.values():
        for index in group if len(group) > 1 else ():
            partners[index].update(other for other in group if other != index)
    waiting = sorted(set(open_calls.values()))[-_OPEN_CALLS:]
    direct = Constraints(frozenset(), {index: frozenset(others) for index, others in partners.items()})
    return Constraints(frozenset(direct.closure([*settings.values(), *waiting])), direct.partners)


def strands(history: History, view: View) -> bool:
    """Whether a new message answers a tool call that `view` has evicted. If so, the view cannot just be extended."""
    new = [entry.message for entry in history.entries[view.length :]]
    needed = {result.call_id for message in new for result in message.results}.union(*(m.ties for m in new))
    needed -= {call.id for message in new for call in message.calls}
    if not (needed and view.epoch.cut):
        return False
    needed -= _ids(history.entries[at].message for at in view.positions())
    return not needed.isdisjoint(_ids(entry.message for entry in history.entries[: view.epoch.cut]) if needed else ())


def _ids(messages: Iterable[Message]) -> set[str]:
    return {key for message in messages for key in (*message.ties, *(call.id for call in message.calls))}


@dataclass(frozen=True, slots=True)
class _Facts:
    """What one page contributes to the constraints: the ids that link it to other pages, and its settings."""

    shared: frozenset[str]
    """Ids that other pages may hold too."""
    opens: frozenset[str]
    """Its tool calls that have no final result within the page."""
    closes: frozenset[str]
    """Tool calls of earlier pages whose final result is in this page."""
    settings: tuple[str, ...]
    """The `setting` of each of its lasting messages."""


def _facts(page: Page) -> _Facts:
    messages = page.messages
    calls = {call.id for message in messages for call in message.calls} - {""}
    answered = {result.call_id for message in messages for result in message.results} - {""}
    final = {result.call_id for message in messages for result in message.results if not result.running}
    late = answered - calls
    return _Facts(
        frozenset((calls - final).union(late, *(message.ties for message in messages))),
        frozenset(calls - final),
        frozenset(late & final),
        tuple(message.setting for message in messages if message.lasting),
    )
