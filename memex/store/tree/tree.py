"""A conversation tree in memory, built by applying its events. It is a cache, and can be dropped at any time."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Protocol, TypeVar

from memex.policies import rewrites
from memex.policies.messages import Entry, Media, Message
from memex.policies.pages import MarkedEntry
from memex.policies.views import History, View
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind
from memex.store.tree.copies import Copies

T = TypeVar("T")
Decode = Callable[[str, bytes], Message]
"""Reads a message, given its dialect's name."""

EVENT_BYTES = 900
_OPENING_RUNS = 64


@dataclass(slots=True, eq=False)
class Node:
    """A message in the tree, or a root, which has no message and is the parent of first messages."""

    id: str
    parent: "Node | None" = None
    event: Event | None = None
    entry: Entry | None = None
    """The message as first sent, once it has been read."""
    children: "dict[str, Node]" = field(default_factory=dict)
    """The next messages, by message hash. A child that is not at the next position is where a cut history resumes."""
    last_step: "tuple[bytes, Node, Entry] | None" = None
    """The bytes that came next last time, with their node and entry, so that matching them again is one comparison."""
    visited: bool = False
    """Whether a request has ever ended here."""

    @property
    def record(self) -> Event:
        assert self.event is not None, "a root has no message"
        return self.event

    @property
    def position(self) -> int:
        return self.event.position if self.event else -1

    def path(self) -> "list[Node]":
        """Every message from the first to this one."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


@dataclass(slots=True, eq=False)
class Branch:
    """A session: one path through the tree."""

    id: str
    head: Event | None = None
    preamble: Event | None = None
    notes: Event | None = None
    reply: Event | None = None
    """The newest reply; it is outdated once the head has moved past its parent."""
    replied: Sequence[Message] = ()
    """That reply's messages, if this process has relayed them, which spares reading them back."""
    spellings: dict[str, Event] = field(default_factory=dict)
    history: History | None = None
    """The last request's history, kept so that the next request can reuse its pages."""
    rendered: dict[object, tuple[bytes, int]] = field(default_factory=dict)
    """The bytes and sizes of the last view's edited messages. They are dropped with the rest of the tree's text."""


@dataclass(slots=True, weakref_slot=True, eq=False)
class Placement:
    """Where a history lies in its tree.

    The last one is cached. A history that extends it is matched by comparing bytes, and only its new messages are
    parsed.
    """

    root: Node
    last: Node
    raws: Sequence[bytes] = ()
    history: History = field(default_factory=lambda: History((), (), intact=True))
    sent: Sequence[Entry] = ()
    """The entries that the client sent, without any that it has dropped."""
    gaps: Sequence[tuple[int, int]] = ()
    tokens: int = 0
    sent_tokens: int = 0
    media: Sequence[Media] = ()
    """The images and files in `sent`, which the token counts leave out."""

    def leads(self, messages: Sequence[bytes]) -> bool:
        """Whether `messages` start with exactly these bytes.

        Never for a rewritten history, which is realigned each time.
        """
        return self.history.rewrite is None and list(messages[: len(self.raws)]) == self.raws


class Home(Protocol):
    """The cache that holds the current copy of each tree."""

    copies: Copies

    def open(self, tenant: str, tree_id: str) -> "AbstractContextManager[Tree]": ...


class Tree:
    """The messages, sessions and plans of one named session, or of unnamed chats with the same first message.

    Hold `lock` for any use.
    """

    def __init__(self, log: EventLog, decode: Decode, tenant: str, tree_id: str) -> None:
        self.log, self.decode, self.tenant, self.id = log, decode, tenant, tree_id
        self.lock = threading.RLock()
        self.home: Home | None = None
        """The cache that this tree belongs to, or None for a private copy."""
        self.loaded = False
        self.forgotten = False
        """Set when some of the tree's events were deleted. Nothing more may be written through this copy."""
        self.nodes: dict[str, Node] = {}
        self._clear()

    def __del__(self) -> None:
        self._unlink()

    def _unlink(self) -> None:
        """Break the cycles between parents and children, so that nodes are freed without a full garbage collection."""
        for node in self.nodes.values():
            node.children, node.last_step = {}, None

    def _clear(self) -> None:
        self._unlink()
        self.size_bytes = EVENT_BYTES
        self.nodes = {}
        self.branches: dict[str, Branch] = {}
        """The sessions by id, ordered from the least recently used."""
        self.heads: dict[str, list[Branch]] = {}
        self.plans: dict[str, Event] = {}
        self.plans_at: dict[tuple[str, str], list[Event]] = {}
        """The plans by the id of their last message and their lane."""
        self.views: OrderedDict[str, View] = OrderedDict()
        self.rounds: dict[tuple[str, str], Event] = {}
        """The hidden rounds, by the keys of their plan and their reply."""
        self.workspace: str | None = None
        self.placement: Placement | None = None
        """Where the last request's history lies."""
        self._pending: list[Event] = []

    @property
    def outdated(self) -> bool:
        """Whether this copy is known to predate a deletion, by this process or another."""
        return self.forgotten

    def at_once(self, work: Callable[[], T]) -> T | None:
        """Run `work` under the lock if that cannot block, as the event loop needs. Returns None if it was not run."""
        if self.log.database.has_replicas or not self.lock.acquire(blocking=False):
            return None
        try:
            return None if self.forgotten else work()
        finally:
            self.lock.release()

    def continue_at_once(self, messages: Sequence[bytes], work: Callable[[Placement], T]) -> T | None:
        """Like `at_once`, but only if `messages` extend the last request outside a workspace. `work` gets its place."""

        def if_continued() -> T | None:
            last = self.placement
            return work(last) if last and not (last.last.children or self.workspace) and last.leads(messages) else None

        return self.at_once(if_continued)

    def load(self) -> None:
        """Read the tree's events, if that has not been done."""
        if not self.loaded:
            self._clear()
            kinds = f"kind NOT IN ('{Kind.TRACE}', '{Kind.PURGE}')"
            for event in self.log.of_tree(self.tenant, self.id, kinds):
                self._apply(event)
            self.loaded = True

    def node(self, node_id: str) -> Node:
        """The node with this id; an id that no message has is a root's."""
        return self.nodes.get(node_id) or self.nodes.setdefault(node_id, Node(node_id))

    def add(self, event: Event) -> Event:
        """Take a new event in. It is saved by the next `commit`."""
        event.tree = self.id
        self._apply(event)
        if not self.forgotten:
            self._pending.append(event)
        return event

    def unsaved(self) -> list[Event]:
        """Everything added and not yet known to be saved, failed writes included."""
        self._pending = [event for event in self._pending if not event.seq and not self.forgotten]
        return list(self._pending)

    def commit(self) -> Future[None]:
        """Save all that the tree holds."""
        return self.log.append(self.unsaved())

    def read(self, nodes: Iterable[Node]) -> list[Entry]:
        """The nodes' messages as first sent, from the archive where need be."""
        nodes = list(nodes)
        missing = [node for node in nodes if node.entry is None]
        for node, raw in zip(missing, self.log.bodies([node.record for node in missing]), strict=True):
            self.remember(node, self.decode(node.record.meta["dialect"], raw))
        return [node.entry for node in nodes if node.entry]

    def first_own_reply(self, head: str) -> Node | None:
        """The last node of the first distinctive reply on a path, which only this chat and its edits can have."""
        for is_reply, run in islice(
            groupby(self.node(head).path(), lambda n: n.record.role == "assistant"), _OPENING_RUNS
        ):
            nodes = list(run)
            asked = nodes[0].parent.event if nodes[0].parent else None
            # A reply that arrived in the same request as its question may be the client's own greeting or example.
            answers = is_reply and asked and asked.time != nodes[0].record.time
            if answers and rewrites.anchor([entry.message for entry in self.read(nodes)], named=False):
                return nodes[-1]
        return None

    def remember(self, node: Node, message: Message) -> Entry:
        """Cache a node's message as it was first sent, and return its entry."""
        node.entry = entry_of(node.record, message)
        self.size_bytes += 2 * len(message.raw) + EVENT_BYTES
        return node.entry

    def keep_reply(self, session: str, messages: Sequence[Message]) -> None:
        """Cache the messages of the reply that was just added to a session."""
        self.branches[session].replied = messages
        self.size_bytes += sum(2 * len(message.raw) for message in messages)

    def _apply(self, event: Event) -> None:
        self.size_bytes += EVENT_BYTES
        if event.kind == Kind.MESSAGE and event.key not in self.nodes:
            parent = self.node(event.parent)
            parent.children[event.meta["digest"]] = self.nodes[event.key] = Node(event.key, parent, event)
            if "deleted" in event.meta:  # Also find it by its blank's hash, which an exported history has.
                parent.children[event.meta["deleted"]] = self.nodes[event.key]
        elif event.kind == Kind.JUMP and event.meta["to"] in self.nodes:
            self.node(event.parent).children[event.meta["digest"]] = self.nodes[event.meta["to"]]
        elif event.kind == Kind.PLAN and event.key not in self.plans:
            self.plans[event.key] = event
            self.plans_at.setdefault((event.parent, event.role), []).append(event)
        elif event.kind == Kind.ROUNDS:
            self.rounds[event.meta["plan"], event.meta["reply"]] = event
        elif event.kind in (Kind.HEAD, Kind.PREAMBLE, Kind.SPELLING, Kind.NOTES, Kind.REPLY):
            self._apply_to(self.branches.setdefault(event.session, Branch(event.session)), event)

    def _apply_to(self, branch: Branch, event: Event) -> None:
        if event.kind == Kind.HEAD:
            if branch.head:
                self.heads[branch.head.parent].remove(branch)
                if not self.heads[branch.head.parent]:
                    del self.heads[branch.head.parent]
            branch.head = event
            self.heads.setdefault(event.parent, []).append(branch)
            self.branches[branch.id] = self.branches.pop(branch.id)
            self.node(event.parent).visited = True
            self.workspace = event.meta["workspace"] or self.workspace
        elif event.kind == Kind.PREAMBLE:
            branch.preamble = event
        elif event.kind == Kind.NOTES:
            branch.notes = event
        elif event.kind == Kind.SPELLING:
            branch.spellings[event.parent] = event
        else:
            branch.reply, branch.replied = event, ()
            # An identical reply may earlier have come by way of the memory tools. Those rounds no longer apply.
            self.rounds.pop((event.meta["plan"], event.meta["reply"]), None)


def is_blank(message: Event) -> bool:
    """Whether all of a message's text was deleted, and not only a line."""
    return "deleted" in message.meta and "partly" not in message.meta


def entry_of(event: Event, message: Message) -> Entry:
    """A stored message at its place."""
    if "deleted" in event.meta:
        message = replace(message, content_hash=bytes.fromhex(event.meta["digest"]))
    if not (deleted := is_blank(event)) and "fork" not in event.meta:
        return Entry(event.key, event.position, event.time, event.tokens, message)
    return MarkedEntry(event.key, event.position, event.time, event.tokens, message, deleted=deleted)


def as_sent(
    head: Event, length: int, raw_at: Callable[[list[int]], list[bytes]], notes: Sequence[bytes]
) -> list[bytes]:
    """The messages of a path as the request with this head had them. `raw_at` reads them by position."""
    dropped = {position for start, end in head.meta["gaps"] for position in range(start, end)}
    dropped.update(head.meta.get("absent", ()))
    positions = [position for position in range(length) if position not in dropped]
    placed = [*zip(head.meta.get("notes", ()), notes, strict=False), *zip(positions, raw_at(positions), strict=True)]
    return [raw for _, raw in sorted(placed, key=lambda pair: pair[0])]
