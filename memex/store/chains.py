"""Rebuilds the history of a Responses request that names a `previous_response_id` and sends no history itself."""

from collections.abc import Sequence
from typing import NamedTuple

from memex.store.archive import Archive
from memex.store.log.events import Event, Kind, derive_key, sizes
from memex.store.tree.matching import Match


class Chain(NamedTuple):
    """The items of a stored reply, preceded by all the history that led to it."""

    items: list[bytes]
    intact: bool
    """Whether the upstream's own copy has exactly these items. It does not if Memex sent it a paged view."""


def record(
    match: Match, ids: Sequence[str], head: Sequence[bytes], reply: Sequence[bytes], now: float, *, intact: bool
) -> None:
    """Store a reply under the upstream's ids. `head` is the part of the system prompt that was among the input."""
    parts, scope, asked = [*head, *reply], match.scope, match.history.entries[-1].id
    meta = {"sizes": sizes(parts), "head": len(head), "intact": intact}

    def event(name: str) -> Event:
        key, body = _key(scope.tenant, scope.user, name), b"".join(parts)
        return Event(Kind.CHAIN, key, scope.tenant, "", match.branch.id, asked, time=now, meta=meta, body=body)

    match.add_answer(lambda: [event(name) for name in dict.fromkeys(ids)])


def read(archive: Archive, tenant: str, user: str, reply_id: str) -> Chain | None:
    """The history that ends in this reply. None if it did not come through this archive, or was forgotten."""
    found = archive.log.select(
        f"key = ? AND kind = '{Kind.CHAIN}' AND tenant = ?", [_key(tenant, user, reply_id), tenant]
    )
    # An upstream that gives two replies one id leaves no way to tell them apart.
    if len(found) != 1:
        return None
    event = found[0]
    with archive.trees.open(tenant, event.tree) as tree:
        if event.parent not in tree.nodes:
            return None
        path = tree.nodes[event.parent].path()
        history = [entry.message.raw for entry in tree.read(path)]
    # The upstream's own copy still has any text that was deleted here.
    intact = event.meta["intact"] and not any("deleted" in node.record.meta for node in path)
    parts, head = archive.parts(event), event.meta["head"]
    return Chain([*parts[:head], *history, *parts[head:]], intact)


def _key(tenant: str, user: str, reply_id: str) -> str:
    return derive_key("chain", tenant, user, reply_id)
