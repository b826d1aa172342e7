"""The same message under two roots of one tree.

A named session that joins a workspace gets a new root, and its history is stored again under new ids. Each of its
messages then has a *twin* under the old root, and deleting either has to cover both.
"""

from collections.abc import Sequence

from memex.policies.messages import Message
from memex.store.log.events import message_key
from memex.store.tree.tree import Node, Tree


def ids(tree: Tree, parent: Node, messages: Sequence[Message]) -> list[list[str]]:
    """For each other root, the ids that these messages after `parent` have there, whether they are stored or not."""
    above = [bytes.fromhex(node.record.meta["digest"]) for node in parent.path()]
    own, found = _root(parent), []
    for root in (node for node in tree.nodes.values() if node.event is None and node is not own):
        keys = [root.id]
        for digest in (*above, *(message.digest for message in messages)):
            keys.append(message_key(keys[-1], digest))
        found.append(keys[-len(messages) :])
    return found


def deleted(tree: Tree, parent: Node, message: Message, dialect: str) -> Node | None:
    """The deleted twin of a message that is about to follow `parent`, if it has one."""
    for twin in tree.deleted.get(message.digest.hex(), ()):
        before = twin.parent
        if before is None or twin.record.meta["dialect"] != dialect or _root(twin) is _root(parent):
            continue
        # The client may have dropped older messages meanwhile. The same words elsewhere in the chat are a new message.
        if before.position == parent.position or parent.event is None or _digest(before) == _digest(parent):
            return twin
    return None


def _root(node: Node) -> Node:
    while node.parent:
        node = node.parent
    return node


def _digest(node: Node) -> str | None:
    return node.event.meta["digest"] if node.event else None
