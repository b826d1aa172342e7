"""Catalog digests: one-line summaries that a model writes for old stretches of a conversation.

A catalog digest describes a range of messages in the cold tier, and never replaces the pages themselves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memex.policies.messages import Entry
from memex.policies.views import Digest
from memex.store.archive import Archive
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind, derive_key

_MOST_CHARS = 200


@dataclass(frozen=True, slots=True)
class Range:
    """A run of consecutive messages on one branch, all of them in the cold tier."""

    messages: tuple[Event, ...]

    @property
    def last(self) -> Event:
        return self.messages[-1]


def wanted(archive: Archive, tenant: str, range_tokens: int) -> Iterator[Range]:
    """The ranges that have no digest yet, oldest first in each conversation."""
    query = archive.log.survey
    own = f"tenant = ? AND ((kind = '{Kind.MESSAGE}' AND frame <> 0) OR kind = '{Kind.DIGEST}')"
    left = f"sum(CASE WHEN kind = '{Kind.DIGEST}' THEN -tokens ELSE tokens END)"
    for (tree,) in query(
        f"SELECT tree FROM events WHERE {own} GROUP BY tree HAVING {left} >= ?", [tenant, range_tokens]
    ):
        events = archive.log.of_tree(tenant, tree, f"kind IN ('{Kind.MESSAGE}', '{Kind.HEAD}', '{Kind.DIGEST}')")
        cold = {seq for (seq,) in query("SELECT seq FROM events WHERE tree = ? AND frame <> 0", [tree])}
        messages = {event.key: event for event in events if event.kind == Kind.MESSAGE}
        done = {event.parent for event in events if event.kind == Kind.DIGEST}
        for key in {event.session: event.parent for event in events if event.kind == Kind.HEAD}.values():
            path = []
            while key in messages and key not in done:
                path.append(messages[key])
                key = messages[key].parent
            for found in _ranges(path[::-1], cold, range_tokens):
                done.add(found.last.key)
                yield found


def _ranges(path: list[Event], cold: set[int], range_tokens: int) -> Iterator[Range]:
    start = size = 0
    for end, event in enumerate(path, 1):
        if event.seq not in cold:
            return
        if (size := size + event.tokens) >= range_tokens:
            yield Range(tuple(path[start:end]))
            start, size = end, 0


def text_of(archive: Archive, found: Range, most_chars: int) -> str:
    """The text that the summarizing model reads, with each message cut to `most_chars`."""
    pairs = zip(found.messages, archive.log.bodies(found.messages), strict=True)
    return "\n\n".join(
        f"{e.role}: {archive.decode(e.meta['dialect'], raw).searchable[:most_chars]}" for e, raw in pairs
    )


def save(archive: Archive, found: Range, text: str, model: str, now: float) -> None:
    """Store a range's digest, unless any of its messages has been forgotten or deleted since it was read."""
    last, line = found.last, " ".join(text.split())[:_MOST_CHARS]
    event = Event(Kind.DIGEST, derive_key("digest", last.key), last.tenant, body=line.encode(errors="replace"))
    event.parent, event.position, event.time = last.key, found.messages[0].position, now
    event.tokens, event.meta = sum(e.tokens for e in found.messages), {"model": model, "end": last.position + 1}
    with archive.trees.open(last.tenant, last.tree) as tree:
        if all(e.key in tree.nodes and tree.nodes[e.key].record.checksum == e.checksum for e in found.messages):
            tree.add(event)
        saved = tree.commit()
    saved.result()


def along(log: EventLog, tenant: str, tree: str, entries: Sequence[Entry]) -> list[Digest]:
    """The digests of this history, oldest first. A damaged one is left out."""
    events = log.of_tree(tenant, tree, f"kind = '{Kind.DIGEST}'")
    own = [e for e in events if e.meta["end"] <= len(entries) and entries[e.meta["end"] - 1].id == e.parent]
    found: list[Digest] = []
    for event, body in log.reader.salvage(sorted(own, key=lambda event: event.position)):
        if body and event.position >= (found[-1].end if found else 0):
            found.append(Digest(event.position, event.meta["end"], body.decode()))
    return found
