"""A view as a value: which messages go upstream, and what is changed in them."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import msgspec

from memex.policies.messages import Entry, Message
from memex.policies.pages import Page
from memex.policies.timing import Account

NO_TASK = -1
"""The key in `View.edits` for blocks that no user message can carry."""


class Reason(StrEnum):
    """Why an epoch began: the only times at which the prefix may change."""

    FIRST_REQUEST = "first_request"
    WINDOW_FULL = "window_full"
    PRICE = "price"
    WINDOW_SHRANK = "window_shrank"
    UPSTREAM_OVERFLOW = "upstream_overflow"
    MODEL_CHANGED = "model_changed"
    TOOLS_CHANGED = "tools_changed"
    SYSTEM_CHANGED = "system_changed"
    MODE_CHANGED = "mode_changed"
    UPSTREAM_REFUSED = "upstream_refused"
    TOOLS_REFUSED = "tools_refused"
    HISTORY_EDITED = "history_edited"
    ARCHIVE_FAILED = "archive_failed"
    CACHE_EXPIRED = "cache_expired"
    PINS_CHANGED = "pins_changed"
    FORGOTTEN = "forgotten"


@dataclass(frozen=True, slots=True)
class Digest:
    """One line that a model wrote on the messages from `start` up to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class Rewrite:
    """How the history that a client sends differs from the archived one, if the client has rewritten it.

    The entries of the `History` have the new wording.
    """

    absent: frozenset[int] = frozenset()
    """Positions past the floor that the client no longer sends. Their entries are empty."""
    notes: Sequence[Entry] = ()
    """Temporary messages that the client has inserted, each before the one at its position. Every view holds them."""
    kept: int = 0
    """How many opening messages the client still sends ahead of the floor."""
    first_change: int = 0
    """The first position at which it differs from the session's last request."""
    retracted: frozenset[int] = frozenset()
    """The positions at which words of that request are gone, as when a user edits a message and keeps what follows."""


@dataclass(frozen=True, slots=True)
class History:
    """The path from a conversation's first message to its newest. The system prompt is not part of it."""

    entries: Sequence[Entry]
    pages: Sequence[Page]
    floor: int = 0
    """The position at which the client's own copy resumes, if it has trimmed or compacted what came before."""
    intact: bool = False
    """Whether it is known that the client has cleared no message."""
    digests: Sequence[Digest] = ()
    """The summaries of its old ranges, oldest first, for the catalog."""
    rewrite: Rewrite | None = None
    blanks: bool = False
    """Whether placeholders stand in it for a deleted page."""

    def is_absent(self, position: int) -> bool:
        return self.rewrite is not None and position in self.rewrite.absent

    def page_index(self, position: int) -> int:
        """The index of the first page that starts at or after `position`."""
        return bisect_left(self.pages, position, key=lambda page: page.position)

    def page_at(self, position: int) -> int:
        """The index of the page that holds the message at `position`."""
        return self.page_index(position + 1) - 1

    def newest_user(self) -> Entry | None:
        """The newest user message that holds no tool results."""
        typed = (entry for entry in reversed(self.entries) if entry.message.role == "user")
        return next((entry for entry in typed if not self.is_absent(entry.position)), None)


@dataclass(frozen=True, slots=True)
class Setup:
    """The parts of a request whose change starts a new epoch. `system`, `tools` and `pins` are hashes."""

    model: str
    system: str
    tools: str
    mode: str
    pins: str = ""

    def same_preamble(self, other: "Setup") -> bool:
        """Whether a provider's cache of one's system prompt and tools serves the other too."""
        return (self.model, self.system, self.tools) == (other.model, other.system, other.tools)


@dataclass(frozen=True, slots=True)
class Edit:
    """What a view changes in one message."""

    results: tuple[tuple[int, str], ...] = ()
    """Stand-ins for tool results, by their index in the message."""
    text: str | None = None
    """A stand-in for its text and media."""
    append: str = ""
    """Text to add at the end. In a message of results it goes inside the last result, and has no more authority."""
    strip_thinking: bool = False
    words_only: bool = False
    """Whether a message of tool results keeps only the user's words beside them."""
    lead: str = ""
    """Only in views of format 1: an assistant message to put before it, in place of those that left."""

    @property
    def takes_out(self) -> bool:
        return bool(self.results or self.words_only) or self.text is not None

    def with_more(self, text: str) -> "Edit":
        return replace(self, append=f"{self.append}\n\n{text}" if self.append else text)

    def apply(self, message: Message) -> Message:
        """The neutral form of the edited message, for counting."""
        stand_ins, more = dict(self.results), f"\n\n{self.append}" if self.append else ""
        text = message.text if self.text is None else self.text
        if self.words_only:
            return Message("user", text + more, media=message.media if self.text is None else ())
        last = len(message.results) - 1
        return replace(
            message,
            text=text if message.results else text + more,
            results=tuple(
                replace(old, text=stand_ins.get(at, old.text) + more * (at == last))
                for at, old in enumerate(message.results)
            ),
            media=message.media if self.text is None and not self.replaces_all(message) else (),
            thinking="" if self.strip_thinking else message.thinking,
        )

    def replaces_all(self, message: Message) -> bool:
        """Whether nothing of what the message returned is left."""
        return self.words_only or (
            bool(self.results) and len(self.results) == len(message.results) and not message.text
        )


@dataclass(frozen=True, slots=True)
class Splice:
    """What the upstream really said, memory-tool rounds included, in place of `count` messages that the client saw."""

    count: int
    raws: tuple[bytes, ...]
    tokens: int


class Epoch(msgspec.Struct, frozen=True):
    """What stays fixed between two evictions."""

    number: int
    reason: Reason
    setup: Setup
    cut: int = 0
    """The position at which the tail starts. It is 0 if nothing has been evicted."""
    retained: tuple[int, ...] = msgspec.field(default=(), name="pinned")
    """The positions before the cut whose messages stay in view."""
    tool_names: tuple[str, ...] = ()
    """The names under which the search and open tools are offered, if they are."""
    loose_thinking: bool = False
    """Whether thinking that is bound to an older prefix is still in view, so that the provider must drop it."""
    prefix: str = ""
    """A hash of all that precedes the tail."""
    lacks: str = ""
    """The kind of promised page that did not fit, such as the task or the plan, if any."""
    blanks: bool = False
    """Whether its history has placeholders for deleted text that the client still sends."""
    tools_edition: int = 1
    """Which wording of the memory tools it offers. They are part of the prefix, so an epoch keeps its own."""
    began: int = 0
    """How many messages the history had at its first request."""
    stable: int = 0
    """How many of the view's opening messages the next eviction is expected to leave as they are."""
    reused: int = 0
    """The previous epoch's `stable`, if this one opens with the same messages, and else 0."""
    price: int | None = None
    """What its eviction added to the cost of its first request, in fresh input tokens. Negative if it saved at once."""
    payback_requests: int | None = None
    """After how many more requests the eviction should have paid for itself. None if never, or with no eviction."""
    why: tuple[str, ...] = ()
    """For each of `retained`, why it stayed: a value of `keep.candidates.Why`. Format 1 did not record it."""
    bridges: bool = True
    """Whether it is of format 1, whose views have a reply of Memex's own between two user messages."""


@dataclass(frozen=True, slots=True)
class View:
    """One request's view. Token counts are o200k, and cover the whole request."""

    epoch: Epoch
    length: int
    """How many messages of the history it accounts for."""
    tokens: int
    window_tokens: int
    edits: Mapping[int, Edit] = field(default_factory=dict)
    """The edits by position. An edit at the first position of an evicted run is a note that stands for that run."""
    splices: Mapping[int, Splice] = field(default_factory=dict)
    recalled: Mapping[str, float] = field(default_factory=dict)
    """Pages quoted by this epoch's recall, with their confidence."""
    recall_tokens: int = 0
    cleared: tuple[int, ...] = ()
    """Positions in view whose results the client has cleared."""
    over: str | None = None
    """What must stay and does not fit, if anything."""
    touch_tokens: int = 0
    """How many tokens of files this epoch's steps have paged in."""
    account: Account = field(default_factory=Account)
    """What the conversation has cost so far, beside what it would have cost going direct."""

    @property
    def untouched(self) -> bool:
        """Whether it is the client's request as it came."""
        epoch = self.epoch
        return not (epoch.cut or epoch.tool_names or epoch.loose_thinking or epoch.blanks or self.edits or self.splices)

    @property
    def shortfall(self) -> str | None:
        """Names what must stay but was cut short, or made the view pass its window. None if all is well."""
        return self.over or (f"{self.epoch.lacks} cut short" if self.epoch.lacks else None)

    def positions(self) -> Iterator[int]:
        """The history's positions that are in view, in order."""
        yield from self.epoch.retained
        yield from range(self.epoch.cut, self.length)

    def whole_pages(self, history: History) -> list[Page]:
        """The pages that are in view with nothing taken out."""
        retained = [history.pages[history.page_at(position)] for position in self.epoch.retained]
        pages = [*{page.id: page for page in retained}.values(), *history.pages[history.page_index(self.epoch.cut) :]]
        cut_short = {at for at, edit in self.edits.items() if edit.takes_out}
        cut_short.update(self.cleared)
        if not cut_short:
            return pages
        return [page for page in pages if cut_short.isdisjoint(range(page.position, page.end))]
