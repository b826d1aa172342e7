"""The trees that are in memory, under a cap on their size."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary, WeakValueDictionary

from cachetools import LRUCache

from memex.errors import ArchiveConflict, ArchiveError
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event
from memex.store.tree.copies import Copies
from memex.store.tree.replicas import ReplicatedTree
from memex.store.tree.tree import EVENT_BYTES, Decode, Tree


class Trees:
    """There is never more than one current copy of a tree, even after the cap has pushed it out."""

    def __init__(self, log: EventLog, decode: Decode, cap_bytes: int) -> None:
        self._log, self._decode, self._cap_bytes = log, decode, cap_bytes
        self._kind = ReplicatedTree if log.database.has_replicas else Tree
        self._lock = threading.Lock()
        self._live: WeakValueDictionary[tuple[str, str], Tree] = WeakValueDictionary()
        self._recent = LRUCache[Tree, int](max(1, cap_bytes), getsizeof=lambda size: size)
        """Keeps trees alive. One that is larger than the cap counts as the cap, and so stays alone."""
        self._needed: WeakKeyDictionary[Tree, int] = WeakKeyDictionary()
        """Each tree's size after its first use, which no cap can take from it."""
        self.copies = Copies(log, self.rewriting)

    @property
    def size_bytes(self) -> int:
        with self._lock:
            return sum(tree.size_bytes for tree in self._recent)

    @contextmanager
    def open(self, tenant: str, tree_id: str) -> Iterator[Tree]:
        """The tree, loaded and locked."""
        while True:
            with self._lock:
                tree = self._live.get((tenant, tree_id))
                if tree is None:
                    tree = self._live[tenant, tree_id] = self._kind(self._log, self._decode, tenant, tree_id)
                    tree.home = self
            if self._log.stalled and not tree.loaded:
                raise ArchiveError("The archive is not answering.")
            with tree.lock:
                if tree.forgotten:
                    continue
                tree.load()
                if isinstance(tree, ReplicatedTree) and tree.origin.stale:
                    self._drop(tree)
                    continue
                try:
                    yield tree
                finally:
                    self._touch(tree)
                return

    @contextmanager
    def rewriting(self, tenant: str, tree_id: str) -> Iterator[list[Event]]:
        """All of a tree's events, in a transaction during which no process can add to them. Its copy ends with it."""
        with self.open(tenant, tree_id) as tree:
            with suppress(ArchiveConflict):
                tree.commit().result()
            with self._log.rewriting([tenant], tree_id):
                yield self._log.reader.of_tree(tenant, tree_id)
            tree.forgotten = True
            self._drop(tree)

    def outdate(self, tenant: str, tree_id: str) -> None:
        """Events were added to this tree behind its back, so the next to open it reads it anew."""
        if tree := self._live.get((tenant, tree_id)):
            self._drop(tree)

    def _drop(self, tree: Tree) -> None:
        with self._lock:
            if self._live.get((tree.tenant, tree.id)) is tree:
                del self._live[tree.tenant, tree.id]
            self._recent.pop(tree, 0)

    def _touch(self, tree: Tree) -> None:
        with self._lock:
            if self._live.get((tree.tenant, tree.id)) is not tree:
                return
            if tree.size_bytes > max(self._cap_bytes, 2 * self._needed.setdefault(tree, tree.size_bytes)):
                # Chats that open alike share a tree, which can outgrow the cap alone and never fall idle.
                _shed(tree)
                del self._needed[tree]
            self._recent.pop(tree, 0)  # Or room would be made for its old size and its new one.
            self._recent[tree] = min(tree.size_bytes, int(self._recent.maxsize))


def _shed(tree: Tree) -> None:
    """Let go of a locked tree's text. Requests under way keep what they hold, and the next one reads its own again."""
    for node in tree.nodes.values():
        node.entry = node.last_step = None
    for branch in tree.branches.values():
        branch.history, branch.rendered = None, {}
    tree.placement = None
    tree.views.clear()
    tree.size_bytes = EVENT_BYTES * (len(tree.nodes) + len(tree.plans) + 3 * len(tree.branches))
