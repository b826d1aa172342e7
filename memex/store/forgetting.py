"""Forgetting a session: its own records, the messages that no other session reaches, and every copy of those."""

from dataclasses import dataclass

from memex.policies.pages import page_id
from memex.store.archive import Archive
from memex.store.events import Event, Kind, split_parts
from memex.store.matching import node_id
from memex.store.tree import Tree

_DERIVED = f"kind IN ('{Kind.PLAN}', '{Kind.ROUNDS}')"


@dataclass(frozen=True, slots=True)
class Forgotten:
    """What was deleted."""

    sessions: tuple[str, ...]
    page_ids: tuple[str, ...]
    quoting_sessions: tuple[str, ...]
    """Other sessions whose views had quoted those pages. Each starts a new epoch."""


def forget(archive: Archive, tenant: str, session: str) -> Forgotten:
    """Delete one branch by its id, or all that share a name."""
    found = archive.named(tenant, session)
    sessions = {info.id for info in found}
    pages: set[str] = set()
    quoting: list[str] = []
    for tree_id in sorted({info.tree for info in found}):
        with archive.trees.open(tenant, tree_id) as tree:
            tree.commit().result()
            events = archive.log.select("tree = ? AND tenant = ?", [tree_id, tenant])
            doomed, gone = _own_events(tree, events, sessions)
            archive.log.delete(doomed)
            archive.trees.discard(tree)
            pages |= gone
    copies = archive.log.select(f"tenant = ? AND quotes <> '' AND {_DERIVED}", [tenant])
    for tree_id in sorted({event.tree for event in copies if not pages.isdisjoint(event.quotes)}):
        with archive.trees.open(tenant, tree_id) as tree:
            tree.commit().result()
            # Later plans build on the one that holds the copy, so they all go.
            archive.log.delete(archive.log.select(f"tree = ? AND tenant = ? AND {_DERIVED}", [tree_id, tenant]))
            archive.trees.discard(tree)
            quoting += tree.branches
    return Forgotten(tuple(sorted(sessions)), tuple(sorted(pages)), tuple(quoting))


def _own_events(tree: Tree, events: list[Event], sessions: set[str]) -> tuple[list[Event], set[str]]:
    """The events that go with these sessions, and the ids of the pages among them."""
    reached: set[str] = set()
    for branch in tree.branches.values():
        node = tree.nodes.get(branch.head.parent) if branch.head and branch.id not in sessions else None
        while node and node.id not in reached:
            reached.add(node.id)
            node = node.parent
    doomed, gone = [], set()
    for event in events:
        if event.kind == Kind.MESSAGE:
            own = event.key not in reached
            gone.update([event.key] if own else [])
        elif event.kind == Kind.JUMP:
            own = event.meta["to"] not in reached
        else:
            own = event.session in sessions or (event.kind == Kind.PLAN and event.parent not in reached)
        if own:
            doomed.append(event)
    for session in sessions:
        gone |= _reply_ids(tree, session) - reached
    return doomed, {page_id(key) for key in gone}


def _reply_ids(tree: Tree, session: str) -> set[str]:
    """A last reply that was never sent back is a page too, under the id that its echo would have had."""
    branch = tree.branches.get(session)
    if branch is None or branch.reply is None or branch.head is None:
        return set()
    ids = [branch.reply.parent]
    for raw in split_parts(branch.reply, tree.log.bodies([branch.reply])[0]):
        ids.append(node_id(ids[-1], tree.decode(branch.head.meta["dialect"], raw)))
    return set(ids[1:])
