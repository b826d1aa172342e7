"""The neutral message that policies see, whichever dialect it came in."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call. `arguments` is the model's text, usually JSON."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Result:
    """The text that answered a tool call."""

    call_id: str
    text: str
    failed: bool | None = None
    """What the API's own fields say of the call: it failed, it succeeded, or None where they say nothing."""
    running: bool = False
    """Whether the call goes on, so that a later message will bring another result for it."""
    exclusive: bool = False
    """Whether it holds blocks beside which the provider takes no text, such as search results."""


@dataclass(frozen=True, slots=True)
class Media:
    """An image, a sound or a file. Zero stands for a size that the message does not reveal."""

    kind: Literal["image", "audio", "file"]
    size_bytes: int = 0
    width: int = 0
    height: int = 0
    low_detail: bool = False
    pages: int = 0
    key: str = ""
    """For a document, a hash of its content, or of the id or URL that names it."""


@dataclass(frozen=True, slots=True)
class Message:
    """One entry of a history.

    A message that carries results has the role `tool`, even where its dialect calls it `user`; any words of the
    user beside those results are its `text`.
    """

    role: Role
    text: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    media: tuple[Media, ...] = ()
    thinking: str = ""
    """Reasoning that travels with the message, or a placeholder of its size. Counted, never searched."""
    extra: str = ""
    """Whatever else the provider may count: names, unknown parts and fields."""
    joins: bool = False
    """Whether it must stay with an assistant message directly before it."""
    lasting: bool = False
    """Whether it changes how all later messages are read, as one that adds a tool does."""
    setting: str = ""
    """What a lasting message sets, if a later one that sets the same replaces it entirely."""
    opens: bool = False
    """Whether the provider takes it only as the first message, so that its arrival changes the view's prefix."""
    ties: tuple[str, ...] = ()
    """Ids that it shares with other messages, which must then stay with it. Its calls and results need no mention."""
    digest: bytes = b""
    """A hash of the normal form: the same for every spelling of the same message."""
    raw: bytes = b""
    """The dialect's JSON, exactly as the client sent it."""

    @property
    def from_user(self) -> bool:
        """Whether the user speaks in it."""
        return self.role == "user" or (self.role == "tool" and bool(self.text))

    @property
    def takes_more(self) -> bool:
        """Whether text can be added to its last result."""
        last = self.results[-1] if self.results else None
        return bool(last and last.text and not last.exclusive) and not (self.lasting or self.ties)

    @property
    def searchable(self) -> str:
        """Everything in it that was said or returned, verbatim."""
        if not self.calls and not self.results:
            return self.text
        parts = [self.text, *(f"{call.name}({call.arguments})" for call in self.calls)]
        return "\n".join(part for part in (*parts, *(result.text for result in self.results)) if part)


@dataclass(frozen=True, slots=True)
class Entry:
    """A message at its place in a conversation."""

    id: str
    """Hex hash of the message and all before it."""
    position: int
    time: float
    """When it was first archived, in seconds since 1970."""
    tokens: int
    """o200k tokens of `message`, framing included and media not."""
    message: Message
    original: Message | None = None
    """What the client first sent here, if it has since cleared it."""


def reply_key(messages: Sequence[Message]) -> str:
    """What stays the same between a reply and the client's echo of it: its words and its call ids."""
    words = "".join("".join(message.text.split()) for message in messages)
    ids = [call.id for message in messages for call in message.calls]
    return hashlib.sha256(ascii((words, ids)).encode()).hexdigest()[:16]
