"""Finds the session that a rewritten history continues, and lines the history up with that session's messages.

Some clients edit, drop or insert old messages between requests, so hashes no longer lead to the session. It is found
instead by a recent reply that Memex itself relayed, called the *anchor*.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from memex.policies import rewrites
from memex.policies.messages import Entry, Message
from memex.policies.pages import is_deleted
from memex.policies.rewrites import Alignment
from memex.policies.tokens import count_message
from memex.policies.views import Rewrite
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event
from memex.store.tree.arrival import Arrival
from memex.store.tree.cache import Trees
from memex.store.tree.tree import Branch, Node, Tree

_REPLIES = 6
"""How many of the newest replies are tried as anchors. Some clients add their own after the last real one."""
_CANDIDATES = 16


class Parted(Exception):
    """Raised when a history leaves its tree before its last reply, and so may be a rewrite. Nothing was added yet."""

    def __init__(self, messages: Sequence[Message], index: int) -> None:
        self.messages, self.index = messages, index


@dataclass(frozen=True, slots=True)
class Found:
    """The place of a rewritten history."""

    tree: str
    asked: str
    """The id of the message that the anchor answered."""
    session: str
    alignment: Alignment
    """How the messages before the anchor line up with the stored ones."""


def find(trees: Trees, log: EventLog, arrival: Arrival, parted_at: int) -> Found | None:
    """The session that this history rewrites, if any. An unnamed history that fits two sessions joins neither."""
    scope, messages = arrival.scope, arrival.read
    for run in islice(rewrites.replies(messages), _REPLIES):
        reply = messages[run.start : run.stop]
        if run.start <= parted_at or not (prefix := scope.reply_prefix(reply)):
            continue
        events = log.replies(scope.tenant, prefix, None if scope.name else _CANDIDATES + 1)
        if len(events) > _CANDIDATES and not scope.name:
            return None
        newest = {(event.tree, event.parent): event for event in events[-_CANDIDATES:]}
        fits = list(_fitting(trees, log, arrival, list(newest.values())[::-1], messages, run))
        if fits:
            one, is_open = fits[0]
            return one if scope.name or (is_open and len(fits) == 1) else None
    return None


def _fitting(
    trees: Trees, log: EventLog, arrival: Arrival, replies: Sequence[Event], messages: Sequence[Message], run: range
) -> Iterator[tuple[Found, bool]]:
    """Yield each place that the history lines up with, and whether its session has not moved on from there."""
    new, reply = messages[: run.start], messages[run.start : run.stop]

    def was_relayed(said: Sequence[Message]) -> bool:
        prefix = arrival.scope.reply_prefix(said)
        return bool(prefix and log.replies(arrival.scope.tenant, prefix, 1))

    for event in replies:
        with trees.open(event.tenant, event.tree) as tree:
            if event.parent not in tree.nodes or event.session not in tree.branches:
                continue
            old = [entry.message for entry in tree.read(tree.nodes[event.parent].path())]
            is_open = _is_open(tree, tree.branches[event.session], tree.nodes[event.parent])
        found = rewrites.align(old, new)
        if found is None or not rewrites.is_convincing(old, new, found, reply, named=bool(arrival.scope.name)):
            continue
        if not (arrival.scope.name or rewrites.is_proven(old, messages, found, reply, was_relayed)):
            continue
        notes = (message for at, message in zip(found.positions, new, strict=True) if at is None)
        if _may_be_notes(list(notes), arrival.most_note_tokens):
            yield Found(event.tree, event.parent, event.session, found), is_open


def _may_be_notes(messages: Sequence[Message], most_tokens: int) -> bool:
    return not any(m.calls or m.results for m in messages) and sum(map(count_message, messages)) <= most_tokens


def _is_open(tree: Tree, branch: Branch, asked: Node) -> bool:
    """Whether the reply to `asked` is the session's newest, or the one before for a request that is sent again."""
    node: Node | None = tree.node(branch.head.parent) if branch.head else None
    while node and node is not asked and not (node.visited and branch.head and node.id != branch.head.parent):
        node = node.parent
    return node is asked


def overlay(tree: Tree, found: Found, messages: Sequence[Message]) -> tuple[list[Entry], list[Entry], Rewrite]:
    """Apply a rewritten history to its stored path.

    Returns all of the path's entries in the client's new wording, those of them that it sent, and the differences.
    """
    stored, (start, end) = tree.read(tree.nodes[found.asked].path()), found.alignment.gap
    last = tree.branches[found.session].history if found.session in tree.branches else None
    wording: dict[int, Message] = {}
    notes, waiting = list[Entry](), list[Message]()
    for at, message in zip([*found.alignment.positions, len(stored)], messages, strict=False):
        if at is None:
            waiting.append(message)
        else:
            notes += (Entry("", at, stored[-1].time, count_message(note), note) for note in waiting)
            wording[at], waiting = message, []
    absent = frozenset(at for at in range(len(stored)) if at not in wording and not start <= at < end)
    entries, retracted = [], set()
    for at, entry in enumerate(stored):
        worded = Message(entry.message.role, joins=entry.message.joins) if at in absent else wording.get(at)
        before = last.entries[at] if last and at < len(last.entries) and last.entries[at].id == entry.id else entry
        entries.append(_reworded(entry, before, worded or before.message))
        old = before.message
        is_prose = not (old.calls or old.results or is_deleted(entry))
        if worded and is_prose and not rewrites.is_kept(old, wording.get(at), messages):
            retracted.add(at)
    sent = [entries[at] for at in wording if at < len(entries)]
    changes = [len(entries)]
    if last:
        changes += (at for at, (one, other) in enumerate(zip(entries, last.entries, strict=False)) if one is not other)
        moved = {(note.position, note.message.raw) for note in notes}
        moved ^= {(note.position, note.message.raw) for note in (last.rewrite.notes if last.rewrite else ())}
        changes += (position for position, _ in moved)
    return entries, sent, Rewrite(absent, notes, start, min(changes), frozenset(retracted))


def _reworded(stored: Entry, before: Entry, message: Message) -> Entry:
    """A stored entry in the client's new wording. It is `before` itself where it can be, so that pages are reused."""
    if is_deleted(stored) and message.raw:
        return stored
    if same := next((entry for entry in (before, stored) if entry.message.raw == message.raw), None):
        return same
    size = count_message(message) if message.raw else 0
    results = [sum(len(result.text) for result in one.results) for one in (message, stored.message)]
    cleared = bool(message.results) and 2 * results[0] < results[1]
    return replace(stored, tokens=size, message=message, original=stored.message if cleared else None)
