"""Laying a view out as the list of messages that goes upstream. The same view always gives the same list."""

import hashlib
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from memex.policies import code, tokens
from memex.policies.budget import Budget
from memex.policies.messages import Entry, Role
from memex.policies.views import NO_TASK, Edit, Epoch, History, Splice, View

# It reads as a reply to the catalog before it. Small models echo a bracketed notice, or a bare "OK.", as their answer.
BRIDGE = "Noted. I will use the archived messages where they help."
BRIDGE_TOKENS = 20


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
    notes = deque(history.rewrite.notes if history.rewrite else ())
    for position in view.positions():
        if position < expected:
            continue
        while notes and notes[0].position <= position:
            if position > expected and notes[0].message.role == "user" and before in ("user", "tool"):
                yield Note("assistant", BRIDGE)
            before, expected = notes[0].message.role, position
            yield notes.popleft()
        if history.is_absent(position) and position not in splices:
            expected += position == expected
            continue
        entry, edit = entries[position], edits.get(position)
        role = "user" if edit and edit.words_only else entry.message.role
        # Some templates demand strict alternation, so a gap never leaves two user turns side by side.
        if edit and edit.lead and before != "assistant":
            yield Note("assistant", edit.lead)
        elif position > expected and role == "user" and before in ("user", "tool"):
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
    return total


def view_texts(history: History, view: View) -> Iterator[str]:
    """All that the model can read in a view, behind its system prompt."""
    for position in view.positions():
        message, edit = history.entries[position].message, view.edits.get(position)
        yield from code.texts_of(edit.apply(message) if edit and edit.takes_out else message)
        yield from (edit.append, edit.lead) if edit else ()
    if notes := view.edits.get(NO_TASK):
        yield notes.append


def prefix_hash(history: History, epoch: Epoch, edits: Mapping[int, Edit]) -> str:
    """A name for the head of an epoch's views. It depends on content alone."""
    first = [*epoch.pinned, epoch.cut]
    parts = (
        (epoch.setup.model, epoch.setup.system, epoch.setup.tools, epoch.tool_names),
        [history.entries[position].message.digest for position in first],
        sorted(edits.items()),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
