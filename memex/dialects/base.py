"""What a dialect does for the proxy: parse, render and relay. It holds no policy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from memex.config.profiles import Profile
from memex.dialects import wire
from memex.dialects.sse import Event
from memex.errors import MemexError
from memex.policies.messages import Call, Message, Role
from memex.policies.views import Edit

_HOURS = re.compile(rb'"ttl"\s*:\s*"\d+h"')


@dataclass(frozen=True, slots=True)
class Request:
    """A request body, split but not yet read. Every `bytes` is JSON, exactly as the client sent it."""

    body: bytes
    fields: Mapping[str, bytes]
    """The top-level fields, in order. A history that is a list is left empty here."""
    model: str
    system: tuple[bytes, ...]
    """The system prompt as messages that `Dialect.read` takes, whichever field it came in."""
    messages: Sequence[bytes]
    """The history after the system prompt."""
    tools: bytes = b""
    """The client's tool list, and any other schema that joins the prompt."""
    tool_names: tuple[str, ...] = ()
    takes_tools: bool = True
    """False where the request rules out tools of ours: several choices, a forced call, a fixed format."""
    stream: bool = False
    output_tokens: int | None = None
    user: str = ""
    stateful: str | None = None
    """The field through which the upstream holds the history, if one does."""
    compacted: bool = False
    """Whether the client says that it has just compacted its history."""
    chained: bytes | None = None
    """The body as it came, where that named the history by an id and `body` spells it out."""

    @property
    def as_it_came(self) -> bytes:
        """What to send where nothing has to change."""
        return self.chained or self.body


def loaded_tools(tools: bytes) -> bytes:
    """`Request.tools` without those that are deferred: they are not in the prompt until the model looks them up."""

    def loaded(value: object) -> object:
        if isinstance(value, list):
            return [loaded(item) for item in value if not (isinstance(item, dict) and item.get("defer_loading"))]
        return {**value, "tools": loaded(value["tools"])} if isinstance(value, dict) and "tools" in value else value

    return wire.dumps(loaded(wire.loads(tools))) if b'"defer_loading"' in tools else tools


def asks_long_cache(body: bytes) -> bool:
    """Whether a request of any dialect asks the provider to keep its prefix for hours, which has its own price."""
    return bool(_HOURS.search(body))


@dataclass(frozen=True, slots=True)
class Answer:
    """What a memory tool gives back for one call."""

    call: Call
    text: str
    images: tuple[str, ...] = ()
    """URLs or data URLs."""


@dataclass(frozen=True, slots=True)
class Tool:
    """One of the memory tools."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Changes:
    """What is rendered besides the messages."""

    profile: Profile
    tools: Sequence[Tool] = ()
    last_round: bool = False
    """The model must answer now: it may call no tool."""
    loose_thinking: bool = False
    prefix_messages: int = 0
    """How many of the messages are the epoch's fixed head."""
    sent_messages: int = 0
    """How many of them the previous request of this epoch held."""


@dataclass(frozen=True, slots=True)
class Outbound:
    """A rendered request."""

    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    """Comma-separated values to add to the client's own."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What the upstream reported for one round. `prompt_tokens` includes those read from or written to its cache."""

    prompt_tokens: int = 0
    cached_tokens: int | None = None
    cache_write_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Round:
    """One answer of the upstream."""

    messages: tuple[bytes, ...]
    """What it said, in the form in which a client sends that back."""
    hidden: tuple[Call, ...] = ()
    """Its calls to the memory tools."""
    client_calls: bool = False
    usage: Usage | None = None
    complete: bool = True
    """False if the stream stopped before its end."""
    failed: bool = False
    """The upstream reported an error inside the stream, and the client has been given it."""
    stored_as: tuple[str, ...] = ()
    """If the upstream keeps it for a follow-up: the id that the reply began under, and this round's own."""


class Relay(Protocol):
    """Turns the upstream's rounds into the one reply that the client sees.

    With no names to hide there is one round, and every byte passes as it came.
    """

    def feed(self, event: Event) -> bytes:
        """Take an event of a stream; return what the client gets at once."""

    def feed_body(self, body: bytes) -> None:
        """Take the whole body of a plain reply. One that cannot be understood is relayed as it is."""

    def end_round(self) -> Round:
        """Close the round, and get ready for another."""

    def finish(self) -> bytes:
        """The events held back until the last round was known, or the plain reply's body."""

    def fail(self, message: str) -> bytes:
        """The events that end a stream with an error."""

    def echo(self) -> tuple[bytes, ...]:
        """The whole reply as the client saw it, as messages."""


class Dialect(Protocol):
    """One API's JSON. Implementations keep no state."""

    name: str
    route: str
    """Its path after `/v1/`."""
    history_field: str

    def parse(self, body: bytes) -> Request:
        """One fast pass over the body. Raises `BadInput`, naming the field."""

    def read(self, raw: bytes) -> Message:
        """The neutral form of one message. Raises `BadInput` with the field inside it as `param`."""

    def edit(self, raw: bytes, edit: Edit) -> bytes:
        """The message with `edit` made, and all else kept."""

    def note(self, role: Role, text: str, profile: Profile) -> bytes:
        """A plain message of our own."""

    def results(self, answers: Sequence[Answer]) -> tuple[bytes, ...]:
        """The messages that answer these calls."""

    def render(self, request: Request, messages: Sequence[bytes], changes: Changes) -> Outbound:
        """The request with `messages` behind its system prompt.

        After a splice, messages with our results and with the client's may be adjacent; join them if need be.
        """

    def relay(self, request: Request, hidden: frozenset[str]) -> Relay:
        """A relay for one reply, which hides calls to the named tools."""

    def error(self, error: MemexError) -> bytes:
        """An error body in this API's shape."""
