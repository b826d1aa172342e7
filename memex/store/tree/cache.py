"""A cache of conversation trees in memory, with a cap on their total size."""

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
    """The tree cache. A tree never has two current copies: one that is evicted while in use is still found."""

    def __init__(self, log: EventLog, decode: Decode, cap_bytes: int) -> None:
        self._log, self._decode, self._cap_bytes = log, decode, cap_bytes
        self._kind = ReplicatedTree if log.database.has_replicas else Tree
        self._lock = threading.Lock()
        self._live: WeakValueDictionary[tuple[str, str], Tree] = WeakValueDictionary()
        self._recent = LRUCache[Tree, int](max(1, cap_bytes), getsizeof=lambda size: size)
        """Keeps recently used trees in memory. One larger than the cap counts as the cap, and evicts the rest."""
        self._needed: WeakKeyDictionary[Tree, int] = WeakKeyDictionary()
        """Each tree's size after its first use. A request needs that much, so shedding text could not get below it."""
        self.copies = Copies(log, self.rewriting)

    @property
    def size_bytes(self) -> int:
        with self._lock:
            return sum(tree.size_bytes for tree in self._recent)

    def is_new(self, tenant: str, tree_id: str) -> bool:
        """Whether it is known that nobody has used this tree yet, so that opening it needs no read and no wait."""
        return self._log.lacks(tree_id) and (tenant, tree_id) not in self._live

    @contextmanager
    def open(self, tenant: str, tree_id: str) -> Iterator[Tree]:
        """Load a tree if necessary, and hold its lock for the block."""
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
        """Yield all of a tree's events inside a transaction during which no process can add to them.

        The copy in memory is dropped afterwards, since the block may have changed what it was built from.
        """
        with self.open(tenant, tree_id) as tree:
            with suppress(ArchiveConflict):
                tree.commit().result()
            with self._log.rewriting([tenant], tree_id):
                yield self._log.reader.of_tree(tenant, tree_id)
            tree.forgotten = True
            self._drop(tree)

    def outdate(self, tenant: str, tree_id: str) -> None:
        """Drop the cached copy of a tree whose events were written directly to the log, so that it is reloaded."""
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
                # Chats with the same opening share a tree. It can outgrow the cap on its own and never go idle.
                _shed(tree)
                del self._needed[tree]
            self._recent.pop(tree, 0)  # Remove it first, or the cache would make room for both its old and new size.
            self._recent[tree] = min(tree.size_bytes, int(self._recent.maxsize))


def _shed(tree: Tree) -> None:
    """Free the message text and views that a locked tree holds in memory, and keep its structure.

    Requests under way keep their own references, and the next request reloads what it needs.
    """
    for node in tree.nodes.values():
        node.entry = node.last_step = None
    for branch in tree.branches.values():
        branch.history, branch.rendered, branch.replied = None, {}, ()
    tree.placement = None
    tree.views.clear()
    tree.size_bytes = EVENT_BYTES * (len(tree.nodes) + len(tree.plans) + 3 * len(tree.branches))
