"""The form of a message that policies work with, whichever API it arrived in."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class ToolCall:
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
    """Whether the tool call failed, according to the API's own fields. None if they do not say."""
    running: bool = False
    """Whether the tool is still running, so that a later message will bring another result for the same call."""
    exclusive: bool = False
    """Whether it holds blocks, such as search results, that the provider does not allow to be mixed with text."""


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
    calls: tuple[ToolCall, ...] = ()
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
    """The name of what a `lasting` message sets. A later message with the same name replaces it entirely."""
    opens: bool = False
    """Whether the provider takes it only as the first message, so that its arrival changes the view's prefix."""
    ties: tuple[str, ...] = ()
    """Ids that it shares with other messages, which must then stay in view with it.

    The ids of its own tool calls and results tie it to others anyway, and need not be listed.
    """
    content_hash: bytes = b""
    """The message hash. It is taken over the normal form, so it is the same for every spelling of the message."""
    raw: bytes = b""
    """The dialect's JSON, exactly as the client sent it."""

    @property
    def from_user(self) -> bool:
        """Whether it holds the user's own words, which may stand beside tool results."""
        return self.role == "user" or (self.role == "tool" and bool(self.text))

    @property
    def takes_more(self) -> bool:
        """Whether Memex may append text to its last tool result."""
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
    """A hash of this message and all before it, in hex. It identifies this place in the conversation."""
    position: int
    time: float
    """When it was first archived, in seconds since 1970."""
    tokens: int
    """o200k tokens of `message`, framing included and media not."""
    message: Message
    original: Message | None = None
    """What the client first sent here, if it has since cleared it."""


def reply_key(messages: Sequence[Message]) -> str:
    """A hash of a reply's words and tool call ids, by which it is recognised when the client sends it back."""
    words = "".join("".join(message.text.split()) for message in messages)
    ids = [call.id for message in messages for call in message.calls]
    return hashlib.sha256(ascii((words, ids)).encode()).hexdigest()[:16]
