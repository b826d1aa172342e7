"""A session's pages as the other sessions of its workspace see them.

`secrets` masks a credential where it stands beside its name or has a known shape. Two things show only in the session
as a whole: where that credential is repeated bare, and which user messages are really a program's output.
"""

import hashlib
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from cachetools import LRUCache, cached

from memex.policies.messages import Entry, Message, Result
from memex.policies.pages import Page
from memex.policies.transcript.steps import text_results
from memex.search import secrets

_MOST_SECRETS = 256
"""The most credentials masked in one session, since each costs a pass over it.

Typed ones come first, then the newest.
"""
_REMEMBERED_MESSAGES = 200_000
_ENDING_CHARS = 400
_ENDS_IN_A_CALL = re.compile(r"(?:</\w+>|^Action(?: Input)?: .*)\s*\Z", re.MULTILINE)


class Reworded(Page):
    """A page whose shared text differs from its stored text, so that it must not be read straight from the archive."""


def as_shared(pages: Sequence[Page]) -> list[Page]:
    """The pages with every repeat of a credential masked, and program output in user messages marked as output.

    A page that needs neither is the same object.
    """
    outputs = text_results(pages)
    outputs |= {page.position for asked, page in _replies(pages) if _ENDS_IN_A_CALL.search(asked)}
    values = secrets_in(pages)
    return [_as_shared(page, values, page.position in outputs) if values or outputs else page for page in pages]


def secrets_in(pages: Sequence[Page]) -> list[str]:
    """The credentials that a session holds, longest first."""
    found = [value for asked, page in _replies(pages) for value in secrets.answered(asked, page.text)]
    for page in sorted(pages, key=lambda page: (page.role != "user", -page.position)):
        found += (value for entry in page.entries for value in _values(entry))
    return sorted(list(dict.fromkeys(found))[:_MOST_SECRETS], key=len, reverse=True)


def _replies(pages: Sequence[Page]) -> Iterator[tuple[str, Page]]:
    """Each user message that follows a reply, with the end of that reply."""
    pairs = ((asked, page) for asked, page in pairwise(pages) if (asked.role, page.role) == ("assistant", "user"))
    return ((asked.text[-_ENDING_CHARS:], page) for asked, page in pairs)


@cached(LRUCache(_REMEMBERED_MESSAGES), lambda entry: (entry.message.content_hash, entry.tokens), threading.Lock())
def _values(entry: Entry) -> tuple[str, ...]:
    message = entry.original or entry.message
    return tuple(secrets.values(message.searchable, typed=message.role == "user"))


def _as_shared(page: Page, values: Sequence[str], is_output: bool) -> Page:
    text = page.text
    echoes = [value for value in values if value in text]
    if not (echoes or is_output):
        return page
    pairs = zip(page.entries, page.messages, strict=True)
    return Reworded(
        tuple(replace(entry, message=_masked(one, echoes, is_output), original=None) for entry, one in pairs)
    )


def _masked(message: Message, echoes: Sequence[str], is_output: bool) -> Message:
    def mask(text: str) -> str:
        return secrets.without(text, echoes)

    message = replace(
        message,
        text=mask(message.text),
        calls=tuple(replace(call, arguments=mask(call.arguments)) for call in message.calls),
        results=tuple(replace(result, text=mask(result.text)) for result in message.results),
        # An index tells the versions of a page apart by their hashes.
        content_hash=hashlib.sha256(message.content_hash + bytes([min(len(echoes), 255), is_output])).digest(),
    )
    return replace(message, role="tool", text="", results=(Result("", message.text),)) if is_output else message
