"""One-line previews of how sessions begin, for session lists. It avoids loading whole trees where it can."""

import re
from collections import defaultdict
from collections.abc import Sequence

from memex.store.archive import Archive, SessionInfo
from memex.store.log.database import marks
from memex.store.log.events import Event, Kind

_OPENING_MESSAGES = 4
_CHARS, _READ_CHARS = 160, 200_000
_TAG = re.compile(r"\s*<([a-z]{2,20}[-_][\w-]{2,30})>")


def openings(archive: Archive, sessions: Sequence[SessionInfo]) -> dict[str, str]:
    """The start of each session's first user message, as one line, by session id."""
    by_tree, trees = defaultdict[str, list[Event]](list), list({info.tree for info in sessions})
    where = f"kind = '{Kind.MESSAGE}' AND position < {_OPENING_MESSAGES} AND tree IN ({marks(len(trees))})"
    for event in archive.log.select(where, trees) if trees else ():
        by_tree[event.tree].append(event)
    wanted = {info.id: _first_messages(archive, info, by_tree[info.tree]) for info in sessions}
    events = [event for own in wanted.values() for event in own if event.role == "user"]
    texts = {
        event.key: typed(archive.decode(event.meta["dialect"], body).text)
        for event, body in archive.log.reader.salvage(events)
        if body
    }
    return {session: next(filter(None, (texts.get(e.key) for e in own)), "") for session, own in wanted.items()}


def typed(text: str, chars: int = _CHARS) -> str:
    """The start of a message, past the tagged reminders that coding clients put ahead of the user's words."""
    at, text = 0, text[:_READ_CHARS]
    while (tag := _TAG.match(text, at)) and (end := text.find(f"</{tag[1]}>", at)) >= 0:
        at = end + len(tag[1]) + 3
    return " ".join(text[at : at + 4 * chars].split())[:chars]


def _first_messages(archive: Archive, info: SessionInfo, events: list[Event]) -> list[Event]:
    """A session's first messages, given the first messages of its whole tree as `events`.

    The two are the same unless the tree forks that early, and only then is the tree loaded.
    """
    own = [event for event in events if event.tenant == info.tenant]
    if len({event.position for event in own}) == len(own):
        return own
    with archive.trees.open(info.tenant, info.tree) as tree:
        return [node.record for node in tree.node(info.head).path()[:_OPENING_MESSAGES]]
