"""Matching a request's history against its tree, and adding what is new."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from memex.policies import kinship, rewrites
from memex.policies.messages import Entry, Message
from memex.policies.pages import Page, is_deleted, paginate
from memex.policies.tokens import count_message
from memex.policies.views import History, Rewrite
from memex.store.log.events import Event, Kind, checksum, derive_key, message_key, sizes, split_parts
from memex.store.tree import anchoring, rewriting
from memex.store.tree.arrival import Arrival, Scope, read_message
from memex.store.tree.rewriting import Found, Parted
from memex.store.tree.tree import Branch, Node, Placement, Tree, entry_of

SESSION_PREFIX = "mx_"
_KEPT_HEAD_MESSAGES = 4
_MOST_RACES = 8


@dataclass(frozen=True, slots=True)
class Match:
    """The result of matching: a history, with the tree and the branch that it belongs to."""

    tree: Tree
    branch: Branch
    history: History
    scope: Scope
    workspace: str | None
    placement: Placement
    side_call: bool
    """Whether this is a one-off request under a conversation's name, such as one for a title."""
    began: float = 0.0
    """When it was matched. The request cannot have read anything that was forgotten before then."""

    @property
    def name(self) -> str:
        return self.scope.name

    def save(self) -> Future[None]:
        """Start to commit all of the tree's unsaved events."""
        with self.tree.lock:
            return self.tree.commit()

    def save_soon(self) -> None:
        """Queue the tree's unsaved events without waiting, so that they can share another request's commit."""
        with self.tree.lock:
            self.tree.log.append_soon(self.tree.unsaved())

    def mark_refused(self) -> None:
        """Record that the upstream rejected this request's key, so that its new messages stay out of workspaces."""
        with self.current() as tree:
            branch, entries = tree.branches[self.branch.id] if tree else None, self.history.entries
            if not (tree and branch and branch.head and branch.head.parent == entries[-1].id):
                return
            asked = tree.nodes.get(branch.reply.parent) if branch.reply else None
            accepted = asked.position + 1 if asked else 0
            while 0 < accepted < len(entries) and entries[accepted].message.role == "assistant":
                accepted += 1
            if accepted >= len(entries):
                return
            meta = {**branch.head.meta, "accepted": accepted}
            tree.add(replace(branch.head, key=secrets.token_hex(16), meta=meta, seq=0, origin=None))
            tree.log.append_soon(tree.unsaved())

    def record_at_once(self, record: Callable[[], None]) -> bool:
        """Run `record` now if the tree can be used without blocking, and return whether it ran."""

        def work() -> bool:
            record()
            return True

        return bool(self.tree.at_once(work))

    @contextmanager
    def current(self) -> Iterator[Tree | None]:
        """Yield the locked tree, reloaded if it has had a deletion since the match. None if the session is gone."""
        with self.tree.lock:
            if not (home := self.tree.home) or not self.tree.outdated:
                yield self.tree
                return
        with home.open(self.tree.tenant, self.tree.id) as tree:
            yield tree if self.branch.id in tree.branches and self.history.entries[-1].id in tree.nodes else None

    def add_answer(self, make: Callable[[], Sequence[Event]], echo: Sequence[Message] = ()) -> None:
        """Save the events of a reply soon, unless the session has been forgotten while the model was at work.

        If they include the reply itself, `echo` is its messages.
        """
        for _ in range(_MOST_RACES):
            with self.current() as tree:
                if tree is None:
                    return
                events = [tree.add(event) for event in make()]
                if not tree.log.database.has_replicas:
                    if echo:
                        tree.keep_reply(self.branch.id, echo)
                    tree.log.append_soon(tree.unsaved())
                    return
                saved = tree.commit()
            # Only the write shows whether another replica has deleted something.
            with suppress(TimeoutError):
                saved.exception(tree.log.timeout_s)
            if not tree.outdated or all(event.seq for event in events):
                return


def match(tree: Tree, arrival: Arrival, found: Found | None = None, *, may_be_rewritten: bool = False) -> Match:
    """Find a history's place in a locked tree, and add its new messages.

    A `BadInput` has the message's index at the start of its `param`. With `may_be_rewritten` this can raise `Parted`.
    The caller then runs `rewriting.find`, and calls again with the result as `found`.
    """
    return _Matcher(tree, arrival, may_be_rewritten).run(found)


def node_id(parent_id: str, message: Message) -> str:
    """The id of the node for this message under this parent."""
    return message_key(parent_id, message.content_hash)


class _Matcher:
    def __init__(self, tree: Tree, arrival: Arrival, may_be_rewritten: bool) -> None:
        self.may_be_rewritten = may_be_rewritten
        self.rewrite: Rewrite | None = None
        self.tree, self.arrival, self.scope = tree, arrival, arrival.scope
        self.workspace = self.scope.workspace or (tree.workspace if self.scope.name else None)
        self.root = tree.node(derive_key("root", tree.id, self.workspace, self.scope.dialect))
        self.preamble = [*arrival.system, arrival.tools]
        self.preamble_checksum = checksum(b"".join(self.preamble))
        self.read: dict[int, Message] = {}
        known = tree.placement
        resumes = (
            known is not None and known.root is self.root and not arrival.screened and known.leads(arrival.messages)
        )
        self.start = known if known and resumes else Placement(self.root, self.root)
        self.entries = list(self.start.history.entries)
        self.sent = list(self.start.sent)
        self.gaps = list(self.start.gaps)
        self.diverged = False

    def run(self, found: Found | None) -> Match:
        node, skipped = self._lay_over(found) if found else (self.start.last, len(self.start.raws))
        entries, sent = self.entries, self.sent
        for index, raw in enumerate(self.arrival.messages[skipped:], skipped):
            step = node.last_step
            if index in self.arrival.screened:
                step = (raw, *self._follow_screened(node, index))
            elif step is None or step[0] != raw:
                step = node.last_step = (raw, *self._follow(node, index, self._message(index)))
            _, node, entry = step
            if entry.position > len(entries):
                self.gaps.append((len(entries), entry.position))
                entries += self.tree.read(node.path()[len(entries) : -1])
            entries.append(entry)
            sent.append(entry)
        side_call = self._is_side_call()
        branch = self._branch(node)
        placement = self._placement(node, self._pages(branch))
        self._record(branch, placement, side_call)
        self.tree.size_bytes += 32 * (len(entries) - len(branch.history.entries if branch.history else ()))
        branch.history, self.tree.placement = placement.history, placement
        began = self.tree.home.copies.now() if self.tree.home else 0.0
        return Match(self.tree, branch, placement.history, self.scope, self.workspace, placement, side_call, began)

    def _lay_over(self, found: Found) -> tuple[Node, int]:
        """Take the rewritten part of a history as matched. Returns its last node and its length."""
        self.start, self.diverged = Placement(self.root, self.root), True
        messages = list(map(self._screened, range(len(self.arrival.read))))
        self.entries, self.sent, self.rewrite = rewriting.overlay(self.tree, found, messages)
        self.gaps = [found.alignment.gap] if found.alignment.gap[1] else []
        return self.tree.nodes[found.asked], len(found.alignment.positions)

    def _placement(self, last: Node, pages: list[Page]) -> Placement:
        start, new = self.start, self.sent[len(self.start.sent) :]
        new += self.rewrite.notes if self.rewrite else ()
        intact = start.history.intact and all(entry.original is None for entry in new)
        added, floor = self.entries[len(start.history.entries) :], self.gaps[-1][1] if self.gaps else 0
        blanks = start.history.blanks or bool(self.arrival.screened) or any(map(is_deleted, added))
        return Placement(
            root=self.root,
            last=last,
            # Keep the tree's copies of the bytes, so that the request's own can be freed.
            raws=[*start.raws, *(entry.message.raw for entry in new)],
            history=History(self.entries, pages, floor, intact, rewrite=self.rewrite, blanks=blanks),
            sent=self.sent,
            gaps=self.gaps,
            tokens=start.tokens + sum(entry.tokens for entry in added),
            sent_tokens=start.sent_tokens + sum(entry.tokens for entry in new),
            media=[*start.media, *(item for entry in new for item in entry.message.media)],
        )

    def _message(self, index: int) -> Message:
        if index not in self.read:
            self.read[index] = read_message(self.tree.decode, self.arrival, index)
        return self.read[index]

    def _all_messages(self) -> list[Message]:
        return [
            *(self._message(at) if at in self.arrival.screened else one.message for at, one in enumerate(self.sent)),
            *map(self._message, range(len(self.sent), len(self.arrival.messages))),
        ]

    def _screened(self, index: int) -> Message:
        raw = self.arrival.screened.get(index)
        return self.tree.decode(self.scope.dialect, raw) if raw else self._message(index)

    def _follow_screened(self, parent: Node, index: int) -> tuple[Node, Entry]:
        """Follow a message that holds deleted text: to its blank if there is one, else with that text removed."""
        message = self._message(index)
        node = parent.children.get(message.content_hash.hex())
        return self._follow(parent, index, message if node and "deleted" in node.record.meta else self._screened(index))

    def _follow(self, parent: Node, index: int, message: Message) -> tuple[Node, Entry]:
        """Find or add the next node by the message hash.

        This is the slow path, for bytes that differ from last time.
        """
        node = parent.children.get(message.content_hash.hex())
        if node is None and self.scope.name and not self.diverged:
            node = self._reanchor(parent, index, message)
        if node is None:
            # Read the rest first: a request that is refused must leave nothing behind.
            rest = [self._message(at) for at in range(index, index if self.diverged else len(self.arrival.messages))]
            # If no request ever ended at `parent`, the client has removed whatever the next reply answered, so the
            # rewrite starts one message earlier.
            start = index - (not parent.visited)
            if self._may_be_rewrite(rest, start - index):
                raise Parted(self._all_messages(), start)
            self.diverged = True
            node = self._new_node(parent, message, index)
        event = node.record
        if "deleted" in event.meta:
            return node, self.tree.read([node])[0]
        if event.checksum == checksum(message.raw):
            return node, node.entry or self.tree.remember(node, message)
        self.tree.size_bytes += 2 * len(message.raw)
        if event.meta["digest"] == message.content_hash.hex():
            return node, entry_of(event, message)
        original = self.tree.read([node])[0].message
        return node, replace(entry_of(event, message), tokens=count_message(message), original=original)

    def _may_be_rewrite(self, unknown: Sequence[Message], after: int = 0) -> bool:
        """Whether the history may be a rewrite: its unknown messages hold a reply that starts after index `after`."""
        return self.may_be_rewritten and any(run.start > after for run in rewrites.replies(unknown))

    def _new_node(self, parent: Node, message: Message, index: int) -> Node:
        key = node_id(parent.id, message)
        if key not in self.tree.nodes:
            meta: dict[str, object] = {"dialect": self.scope.dialect, "digest": message.content_hash.hex()}
            if message.calls:
                meta["calls"] = [call.name for call in message.calls]
            if results := anchoring.results_key(message):
                meta["results"] = results
            in_span = message.results or (message.joins and parent.event and parent.event.role == "assistant")
            if in_span and any(child.parent is parent for child in parent.children.values()):
                meta["fork"] = True
            event = self._event(Kind.MESSAGE, key, parent.id, meta, message.raw)
            event.position, event.role, event.tokens = parent.position + 1, message.role, count_message(message)
            event.time = next(iter(self.arrival.times[index : index + 1]), None) or event.time
            self.tree.add(event)
        return self.tree.nodes[key]

    def _reanchor(self, parent: Node, index: int, message: Message) -> Node | None:
        """The node at which an unknown message belongs, if the client has only dropped text that we hold."""
        count = len(self.arrival.messages)
        emptied = message.results and parent.children and index + 1 < count
        if emptied and (node := anchoring.cleared_from(parent, message, count_message(message))):
            return node
        if index > _KEPT_HEAD_MESSAGES and any(entry.message.role == "assistant" for entry in self.sent):
            return None
        branch = self._main_branch()
        if branch is None or branch.head is None or branch.head.position <= parent.position + 2:
            return None
        path = self.tree.nodes[branch.head.parent].path()
        if parent is not (path[parent.position] if parent.parent else path[0].parent):
            return None
        old, new = path[parent.position + 1 :], [self._message(later) for later in range(index, count)]
        shared = anchoring.overlap(old, new)
        if shared and shared[0] > 0 and shared[1] == 0:
            target = old[shared[0]]
        elif (shared and shared[0] > shared[1]) or self.arrival.compacted or self._is_summary(branch, old, new):
            target = self._new_node(path[-1], message, index)
        else:
            return None
        meta: dict[str, object] = {"to": target.id, "digest": message.content_hash.hex()}
        self.tree.add(self._event(Kind.JUMP, derive_key("jump", parent.id, target.id), parent.id, meta))
        return target

    def _main_branch(self) -> Branch | None:
        return next((b for b in reversed(self.tree.branches.values()) if b.head and not b.head.meta["side"]), None)

    def _is_summary(self, branch: Branch, old: Sequence[Node], new: Sequence[Message]) -> bool:
        # A summary quotes the last reply. So does a request for a title, which is ruled out first.
        if branch.reply is None or len(new) >= len(old) or self._may_be_rewrite(new) or self._asks_for_title(new):
            return False
        raws = split_parts(branch.reply, self.tree.log.bodies([branch.reply])[0])
        return kinship.summarises("\n".join(self.tree.decode(self.scope.dialect, raw).text for raw in raws), new)

    def _asks_for_title(self, messages: Sequence[Message]) -> bool:
        system = [self.tree.decode(self.scope.dialect, raw).text for raw in self.arrival.system]
        return not self.arrival.calls_tools and kinship.asks_for_title([*system, *(m.text for m in messages[:3])])

    def _is_side_call(self) -> bool:
        if not self.scope.name or self.gaps or any(entry.message.role == "assistant" for entry in self.sent):
            return False
        main = self._main_branch()
        if main is None or main.head is None or main.head.parent == self.entries[-1].id:
            return self._asks_for_title([entry.message for entry in self.sent])
        # A new opening under another system prompt is a side call. Under the same one, it edits the first message.
        same_prompt = main.preamble is not None and main.preamble.checksum == self.preamble_checksum
        return not same_prompt or self._asks_for_title([entry.message for entry in self.sent])

    def _branch(self, last: Node) -> Branch:
        """The session that this history continues, or a new one where it forks."""
        node = last
        while node.parent and not node.visited:
            node = node.parent

        def fit(branch: Branch) -> tuple[bool, bool, bool]:
            replied = branch.reply is not None and node is not last and self._echoes(branch.reply, node)
            return (
                branch.id == self.arrival.session,
                replied,
                bool(branch.preamble and branch.preamble.checksum == self.preamble_checksum),
            )

        branch = max(reversed(self.tree.heads.get(node.id, [])), key=fit, default=None)
        # The same messages under another system prompt are another chat, not a retry.
        if branch is None or (node is last and not self.scope.name and not any(fit(branch))):
            return Branch(SESSION_PREFIX + secrets.token_hex(12))
        return self.tree.branches[branch.id]

    def _echoes(self, reply: Event, node: Node) -> bool:
        return bool(reply.meta["digest"] == self.entries[node.position + 1].message.content_hash.hex())

    def _pages(self, branch: Branch) -> list[Page]:
        """Reuse the pages of an earlier history, as far as it is the same."""
        earlier = branch.history or (self.tree.placement.history if self.tree.placement else None)
        if earlier is None:
            return paginate(self.entries)
        same = min(len(earlier.entries), len(self.entries))
        if earlier is not self.start.history:
            same = next((at for at in range(same) if earlier.entries[at] is not self.entries[at]), same)
        whole = earlier.page_index(same)
        if whole and earlier.pages[whole - 1].end > same:
            whole -= 1
        return paginate(self.entries, earlier.pages[:whole])

    def _record(self, branch: Branch, placement: Placement, side_call: bool) -> None:
        """Record the session's system prompt, spellings, notes and head, which an exact export needs.

        The head is added last, so that it never names something that was not saved.
        """
        tree, scope, last = self.tree, self.scope, placement.last
        branch = tree.branches.setdefault(branch.id, branch)
        if branch.preamble is None or branch.preamble.checksum != self.preamble_checksum:
            self._note(branch, Kind.PREAMBLE, last.id, {"sizes": sizes(self.preamble)}, b"".join(self.preamble))
        before = branch.history.entries if branch.history else ()
        recorded_before = len(self.start.sent) if branch.history is self.start.history else 0
        for entry in self.sent[recorded_before:]:
            if entry.position < len(before) and before[entry.position] is entry:
                continue
            node = tree.nodes[entry.id]
            recorded = branch.spellings.get(entry.id, node.record).checksum
            if recorded != (node.record.checksum if entry is node.entry else checksum(entry.message.raw)):
                self._note(branch, Kind.SPELLING, entry.id, {}, entry.message.raw)
        meta = {"name": scope.name, "user": scope.user, "agent": scope.agent, "workspace": self.workspace}
        more = {"model": self.arrival.model, "dialect": scope.dialect, "side": side_call}
        full: dict[str, object] = {**meta, **more, "gaps": [list(gap) for gap in self.gaps]}
        if self.rewrite and self.rewrite.absent:
            full["absent"] = sorted(self.rewrite.absent)
        if self.rewrite and (notes := [note.message.raw for note in self.rewrite.notes]):
            full["notes"] = [note.position for note in self.rewrite.notes]
            if branch.notes is None or branch.notes.checksum != checksum(b"".join(notes)):
                self._note(branch, Kind.NOTES, last.id, {"sizes": sizes(notes)}, b"".join(notes))
        # A client that goes back to an older branch of a named session makes that the newest again.
        returned = bool(scope.name) and not side_call and branch is not self._main_branch()
        if branch.head is None or branch.head.parent != last.id or branch.head.meta != full or returned:
            event = self._event(Kind.HEAD, secrets.token_hex(16), last.id, full)
            event.session, event.position, event.tokens = branch.id, len(self.entries), placement.tokens
            tree.add(event)

    def _note(self, branch: Branch, kind: Kind, parent: str, meta: dict[str, object], body: bytes) -> None:
        event = self._event(kind, secrets.token_hex(16), parent, meta, body)
        event.session = branch.id
        self.tree.add(event)

    def _event(self, kind: Kind, key: str, parent: str, meta: dict[str, object], body: bytes = b"") -> Event:
        return Event(kind, key, self.scope.tenant, parent=parent, time=self.arrival.time, meta=meta, body=body)
