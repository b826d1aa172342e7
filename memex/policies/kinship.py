"""Tells a request for a title, a compaction's summary and an edited chat from a new conversation."""

import re
from collections.abc import Callable, Iterable, Sequence

from memex.policies.messages import Message
from memex.policies.pages import Page

_OPENING_PAGES = 64
_SUMMARY_CHARS = 40
_TITLE = re.compile(
    r"\b(generat|creat|writ|suggest|summari[sz])\w*\b[^.\n]{0,80}\b(title|tags)\b|\btitle generator", re.I
)


def summarises(reply: str, new: Sequence[Message]) -> bool:
    """Whether `new` quotes a third or more of the last reply, as it does when that reply was a compaction summary.

    An exact match would fail, because clients drop the summary's preface and wrap it in their own words.
    """
    lines = [line for line in map(str.strip, reply.splitlines()) if len(line) > 8]
    total = sum(map(len, lines))
    text = "\n".join(message.text for message in new)
    return total >= _SUMMARY_CHARS and 3 * sum(len(line) for line in lines if line in text) >= total


def asks_for_title(texts: Sequence[str]) -> bool:
    """Whether a prompt reads like a client's request to name a chat."""
    return any(_TITLE.search(text[:800]) for text in texts)


def opening(pages: Sequence[Page]) -> str:
    """The id of the first reply. Unnamed chats that share it are edits of one chat, not chats that just open alike."""
    return next((page.id for page in pages[:_OPENING_PAGES] if page.role != "user"), "")


def is_same_conversation(name: str, first_reply: str, other_first_replies: Callable[[], Iterable[str]]) -> bool:
    """Whether any of some other branches of this session's tree is an edit of it, and not a separate chat.

    A workspace needs to know, because it shares neither what an edit abandoned nor a session's own other branches.
    """
    return bool(name) or (bool(first_reply) and first_reply in other_first_replies())
