"""Forgetting sessions: their own records and pins, the messages that no other session reaches, and every copy."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from memex.errors import NotFound
from memex.policies.pages import page_id
from memex.store.archive import Archive, SessionInfo
from memex.store.deletions import Erasure, user_key
from memex.store.log.events import Event, Kind, split_parts
from memex.store.pins import Pin
from memex.store.tree import copies
from memex.store.tree.matching import node_id
from memex.store.tree.tree import is_blank

_ON_MESSAGES = (Kind.PLAN, Kind.DIGEST)
_OF_SESSIONS = (Kind.PREAMBLE, Kind.SPELLING, Kind.NOTES, Kind.REPLY, Kind.ROUNDS, Kind.CHAIN)

Purge = Callable[[str, Sequence[str], Sequence[str]], None]
"""A callback that removes a tenant's sessions and pages from the search index."""


@dataclass(frozen=True, slots=True)
class Forgotten:
    """What was deleted."""

    sessions: tuple[str, ...]
    page_ids: tuple[str, ...]
    quoting_sessions: tuple[str, ...]
    """Other sessions whose views had quoted those pages. Each starts a new epoch."""
    pins: tuple[str, ...] = ()
    shared_messages: int = 0
    """How many of the sessions' messages remain, since other sessions have them too."""


@dataclass(frozen=True, slots=True)
class Share:
    """The events and pages of one tree that belong only to the sessions being forgotten."""

    events: list[Event]
    page_ids: set[str]
    shared_messages: int


def forget(
    archive: Archive, tenant: str, found: Collection[SessionInfo], purge: Purge | None = None, user: str | None = None
) -> Forgotten:
    """Delete these sessions on request, and all pins of `user`. An import will not bring them back."""
    erasure = Erasure(
        time.time(),
        user="" if user is None else user_key(tenant, user),
        sessions=tuple(info.id for info in found),
        heads=tuple(info.head for info in found),
        trees=tuple({info.tree for info in found}),
    )
    archive.deletions.note(tenant, erasure)
    return remove(archive, tenant, found, purge, user)


def remove(
    archive: Archive, tenant: str, found: Collection[SessionInfo], purge: Purge | None = None, user: str | None = None
) -> Forgotten:
    """Delete sessions as `forget` does, but record no erasure.

    Copies are removed first, so that a deletion which is interrupted can be repeated.
    """
    log, sessions, trees = archive.log, {info.id for info in found}, sorted({info.tree for info in found})
    pages = {page for tree in trees for page in share_of(archive, log.of_tree(tenant, tree), sessions).page_ids}
    names = {(info.user, info.name) for info in found if info.name}
    if any(pin.name for pin in archive.pins.of(tenant)):
        names -= {(info.user, info.name) for info in archive.sessions(tenant) if info.id not in sessions}

    def goes(pin: Pin) -> bool:
        own = (pin.user, pin.name) in names if pin.name else pin.session in sessions
        return own or pin.page_id in pages or (user is not None and pin.user == user)

    def has_copy(event: Event) -> bool:
        return any(name in pages or name in pins for name in event.quotes)

    pins, shared = {pin.id for pin in archive.pins.of(tenant) if goes(pin)}, 0
    quoting = archive.trees.copies.remove(tenant, pages | pins, but=trees)
    archive.pins.remove(tenant, goes)
    for tree in trees:
        with archive.trees.rewriting(tenant, tree) as events:
            share = share_of(archive, events, sessions)
            pages |= share.page_ids
            log.remove(share.events)
            doomed = set(share.events)
            copies.scrub(log, [event for event in events if event not in doomed], has_copy)
        shared += share.shared_messages
    if purge:
        purge(tenant, sorted(sessions), sorted(pages))
    quoting |= archive.trees.copies.bury(tenant, pages | pins | sessions)
    pins.update(archive.pins.remove(tenant, goes))
    others = tuple(sorted(quoting - sessions))
    return Forgotten(tuple(sorted(sessions)), tuple(sorted(pages)), others, tuple(sorted(pins)), shared)


def erase(archive: Archive, tenant: str, user: str, purge: Purge | None = None) -> Forgotten:
    """Delete all sessions and pins of the end user with this stored name. Raises `NotFound` if there are none."""
    if user not in archive.users(tenant):
        raise NotFound(f"There is no end user {user!r}.")
    return forget(archive, tenant, archive.sessions(tenant, user), purge, user)


def other_branches(archive: Archive, found: Sequence[SessionInfo]) -> list[SessionInfo]:
    """The other branches of these sessions' conversation.

    They are those with the same name or, for an unnamed session, those that share its first distinctive reply.
    """
    first, ids = found[0], {info.id for info in found}
    if first.name:
        return [info for info in archive.named(first.tenant, first.name, first.user) if info.id not in ids]
    with archive.trees.open(first.tenant, first.tree) as tree:
        reply = tree.first_own_reply(first.head)
        heads = [branch.head for branch in tree.branches.values() if branch.head and branch.id not in ids]
        return [SessionInfo.of(head) for head in heads if reply and reply in tree.node(head.parent).path()]


def share_of(archive: Archive, events: list[Event], sessions: set[str]) -> Share:
    """What belongs to these sessions alone, among the events of one tree."""
    messages = {event.key: event for event in events if event.kind == Kind.MESSAGE}
    heads = {event.session: event for event in events if event.kind == Kind.HEAD}
    reached = _reach(messages, [head for session, head in heads.items() if session not in sessions])
    shared = len(reached & _reach(messages, [head for session, head in heads.items() if session in sessions]))
    for key, event in messages.items():
        # Keep a blank under a surviving message: it stops the deleted reply from being archived again.
        if is_blank(event) and event.parent in reached:
            reached.add(key)

    def own(event: Event) -> bool:
        if event.kind in (Kind.MESSAGE, Kind.JUMP):
            return event.meta.get("to", event.key) not in reached
        if event.kind in _ON_MESSAGES:
            return event.parent not in reached
        # A crash can leave records of a session that never got its first head.
        return event.session in sessions or (event.kind in _OF_SESSIONS and event.session not in heads)

    gone = set(messages)
    # A reply that was never sent back is a page too, under the id that it would have had in the history.
    replies = {e.session: e for e in events if e.kind == Kind.REPLY and e.session in sessions and e.session in heads}
    for reply, body in archive.log.reader.salvage(list(replies.values())):
        key = reply.parent
        for raw in split_parts(reply, body) if body else ():
            gone.add(key := node_id(key, archive.decode(heads[reply.session].meta["dialect"], raw)))
    gone -= reached
    gone.update([start for key in gone & messages.keys() for start in _shared_calls(messages, key, reached)])
    return Share(list(filter(own, events)), set(map(page_id, gone)), shared)


def _reach(messages: Mapping[str, Event], heads: Sequence[Event]) -> set[str]:
    reached: set[str] = set()
    for head in heads:
        key = head.parent
        while key in messages and key not in reached:
            reached.add(key)
            key = messages[key].parent
    return reached


def _shared_calls(messages: Mapping[str, Event], key: str, reached: set[str]) -> Iterator[str]:
    """The tool calls that a forgotten result answered, where another session keeps the calls with other results.

    A result's page takes its id from the call, so those ids must be purged too.
    """
    event = messages[key]
    if event.role == "tool" and event.parent in reached and "fork" not in event.meta:
        while (parent := messages.get(event.parent)) and parent.role in ("assistant", event.role):
            yield (event := parent).key
