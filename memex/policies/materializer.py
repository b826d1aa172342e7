"""Laying a view out as the list of messages that goes upstream. The same view always gives the same list."""

import hashlib
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from memex.policies import code, tokens
from memex.policies.budget import Budget
from memex.policies.messages import Entry, Role
from memex.policies.views import NO_TASK, Edit, Epoch, History, Splice, View

BRIDGE = "Noted. I will use the archived messages where they help."
"""Views of format 1 have this between two user messages, and must still be laid out as they were sent."""
_MARKER_TOKENS = 16
"""For what a dialect may have to put between two messages that were not neighbours."""


@dataclass(frozen=True, slots=True)
class Note:
    """A message of our own."""

    role: Role
    text: str


Item = Entry | tuple[Entry, Edit] | Note | Splice


def layout(history: History, view: View) -> Iterator[Item]:
    """The view's messages in order, after the system prompt."""
    entries, edits, splices = history.entries, view.edits, view.splices
    expected = 0
    before: Role | None = None
    if NO_TASK in edits:
        yield Note("user", edits[NO_TASK].append)
        before = "user"
    bridged = ("user", "tool") if view.epoch.bridges else ()
    notes = deque(history.rewrite.notes if history.rewrite else ())
    for position in view.positions():
        if position < expected:
            continue
        if position > expected and not view.epoch.bridges and (gap := edits.get(expected)):
            yield Note("user", gap.append)
        while notes and notes[0].position <= position:
            if position > expected and notes[0].message.role == "user" and before in bridged:
                yield Note("assistant", BRIDGE)
            before, expected = notes[0].message.role, position
            yield notes.popleft()
        if history.is_absent(position) and position not in splices:
            expected += position == expected
            continue
        entry, edit = entries[position], edits.get(position)
        role = "user" if edit and edit.words_only else entry.message.role
        if edit and edit.lead and before != "assistant":
            yield Note("assistant", edit.lead)
        elif position > expected and role == "user" and before in bridged:
            yield Note("assistant", BRIDGE)
        before, expected = role, position + 1
        if position in splices:
            expected = position + splices[position].count
            yield splices[position]
        else:
            yield entry if edit is None or edit == Edit(lead=edit.lead) else (entry, edit)


def view_tokens(history: History, view: View, budget: Budget) -> int:
    """The size of the whole request."""
    total = budget.preamble_tokens + (budget.tool_tokens if view.epoch.tool_names else 0)
    for item in layout(history, view):
        if isinstance(item, Entry):
            total += budget.size(item)
        elif isinstance(item, Note):
            total += tokens.count(item.text) + 2 * tokens.MESSAGE_TOKENS
        else:
            total += item.tokens if isinstance(item, Splice) else budget.size(*item)
    return total + _MARKER_TOKENS * _awkward_gaps(history, view)


def _awkward_gaps(history: History, view: View) -> int:
    """The gaps that have a result before them and a user's message behind them."""
    entries, epoch = history.entries, view.epoch
    gaps = ((at, after) for at, after in pairwise((*epoch.retained, epoch.cut)) if at + 1 < after < len(entries))
    roles = ((entries[at].message.role, entries[after].message.role) for at, after in gaps)
    return 0 if epoch.bridges else sum(pair == ("tool", "user") for pair in roles)


def view_texts(history: History, view: View) -> Iterator[str]:
    """All that the model can read in a view, behind its system prompt."""
    for position in view.positions():
        message, edit = history.entries[position].message, view.edits.get(position)
        yield from code.texts_of(edit.apply(message) if edit and edit.takes_out else message)
        yield from (edit.append, edit.lead) if edit else ()
    held = set(view.epoch.retained)
    yield from (edit.append for at, edit in view.edits.items() if at < view.epoch.cut and at not in held)


def prefix_hash(history: History, epoch: Epoch, edits: Mapping[int, Edit]) -> str:
    """A name for the head of an epoch's views. It depends on content alone."""
    first = [*epoch.retained, epoch.cut]
    parts = (
        (epoch.setup.model, epoch.setup.system, epoch.setup.tools, epoch.tool_names),
        [history.entries[position].message.content_hash for position in first],
        sorted(edits.items()),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
