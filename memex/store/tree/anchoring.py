"""Recognising a named session's history after its client has cleared, trimmed or compacted it."""

from collections.abc import Sequence

from memex.policies.messages import Message
from memex.store.log.events import derive_key
from memex.store.tree.tree import Node

_LEAST_OVERLAP = 2


def results_key(message: Message) -> str:
    """A key for a tool-result message that survives the clearing of its text. It is made from the tool call ids."""
    ids = [result.call_id for result in message.results]
    return derive_key(ids)[:16] if any(ids) else ""


def cleared_from(parent: Node, message: Message, tokens: int) -> Node | None:
    """Find the stored message that a client has cleared to make this one.

    That is a child of `parent` that answers the same tool calls with more text.
    """
    key = results_key(message)
    fuller = (child for child in parent.children.values() if child.record.tokens > tokens)
    return next((child for child in fuller if key and child.record.meta.get("results") == key), None)


def overlap(old: Sequence[Node], new: Sequence[Message]) -> tuple[int, int] | None:
    """Find the longest run of messages that ends `old` and also occurs in `new`.

    Returns where the run starts in each, or None if it is too short to trust.
    """
    known = [node.record.meta.get("results") or node.record.meta["digest"] for node in old]
    sent = [results_key(message) or message.content_hash.hex() for message in new]
    best = (0, 0)
    ends = [at for at, key in enumerate(sent) if known and key == known[-1]]
    for end in ends[-8:]:
        run = 1
        while run <= end and run < len(known) and sent[end - run] == known[-1 - run]:
            run += 1
        best = max(best, (run, -end))
    run, end = best[0], -best[1]
    return (len(known) - run, end + 1 - run) if run >= _LEAST_OVERLAP else None
