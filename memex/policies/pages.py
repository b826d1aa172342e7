"""Pages: the units in which messages leave a view and come back.

A *span* is a run of messages that the provider takes only together, such as tool calls and their results. A page is a
span with an id.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from memex.policies.messages import Entry, Message, Role

P = ParamSpec("P")
T = TypeVar("T")

PAGE_ID = re.compile(r"p[0-9a-f]{12}")
_LOOK_BACK_SPANS = 8
_HINT_CHARS = 72


def page_id(entry_id: str) -> str:
    """The id of the page that starts at this entry."""
    return "p" + entry_id[:12]


@dataclass(frozen=True, slots=True)
class MarkedEntry(Entry):
    """An entry from which its page takes its id. Other pages take their id from their first message."""

    deleted: bool = False
    """True if the message was deleted. If false, this is where the span forks from another with the same start."""


def is_deleted(entry: Entry) -> bool:
    return isinstance(entry, MarkedEntry) and entry.deleted


@dataclass(frozen=True)
class Page:
    """A span, verbatim: tool calls with all of their results, or one plain message."""

    entries: tuple[Entry, ...]

    @cached_property
    def id(self) -> str:
        named = next((entry for entry in reversed(self.entries) if isinstance(entry, MarkedEntry)), self.entries[0])
        # A deleted page gets a new id, so that no cache confuses it with the page as it was.
        return page_id(named.id[-12:] if is_deleted(named) else named.id)

    @cached_property
    def deleted(self) -> bool:
        return is_deleted(self.entries[-1])

    @cached_property
    def position(self) -> int:
        return self.entries[0].position

    @cached_property
    def end(self) -> int:
        """The position after its last message."""
        return self.entries[-1].position + 1

    @property
    def time(self) -> float:
        return self.entries[0].time

    @cached_property
    def tokens(self) -> int:
        return sum(entry.tokens for entry in self.entries)

    @property
    def messages(self) -> tuple[Message, ...]:
        """Its messages as the client first sent them, even if it has cleared their results since."""
        return tuple(entry.original or entry.message for entry in self.entries)

    @cached_property
    def role(self) -> Role:
        """The role of its first message, or `tool` if it holds results."""
        return "tool" if any(entry.message.results for entry in self.entries) else self.entries[0].message.role

    @property
    def text(self) -> str:
        return "" if self.deleted else "\n".join(filter(None, (message.searchable for message in self.messages)))

    @cached_property
    def _memos(self) -> dict[object, Any]:
        return {}

    def memo(self, read: Callable[Concatenate["Page", P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Compute `read(page, ...)` once, and cache the result on the page.

        The cache is keyed by `read` alone, so any other argument must be determined by the page's history.
        """
        if read not in self._memos:
            self._memos[read] = read(self, *args, **kwargs)
        return cast(T, self._memos[read])

    @cached_property
    def hint(self) -> str:
        """One line on what the page holds: the calls that it made, or how it begins."""
        messages = self.messages
        calls = [f"{call.name} {call.arguments[: 2 * _HINT_CHARS]}" for message in messages for call in message.calls]
        opening = "; ".join(calls) or next((m.searchable[: 4 * _HINT_CHARS] for m in messages if m.searchable), "")
        line = " ".join(opening.split()) or "(no text)"
        return line if len(line) <= _HINT_CHARS else line[: _HINT_CHARS - 1] + "…"


def paginate(entries: Sequence[Entry], known: Sequence[Page] = ()) -> list[Page]:
    """Group a history into pages.

    `known` are the pages of an earlier prefix of this history. Unchanged ones are reused, so their memos survive.
    """
    pages = list(known[: max(0, len(known) - _LOOK_BACK_SPANS - 1)])
    spans: list[list[Entry]] = []
    for entry in entries[pages[-1].end if pages else 0 :]:
        message = entry.message
        if spans and message.results:
            # Some dialects allow a message between a call and its result; it is then part of the span.
            wanted = message.results[0].call_id
            for back in range(1, min(len(spans), _LOOK_BACK_SPANS) + 1):
                if any(call.id == wanted for earlier in spans[-back] for call in earlier.message.calls):
                    if back > 1:
                        spans[-back:] = [[earlier for span in spans[-back:] for earlier in span]]
                    break
            spans[-1].append(entry)
        elif spans and message.joins and spans[-1][-1].message.role == "assistant":
            spans[-1].append(entry)
        else:
            spans.append([entry])
    for span in spans:
        old = known[len(pages)] if len(pages) < len(known) else None
        unchanged = old is not None and old.position == span[0].position and len(old.entries) == len(span)
        pages.append(old if old is not None and unchanged else Page(tuple(span)))
    return pages
