"""What a dialect does for the proxy: parse, render and relay. It holds no policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any, Protocol

from memex.config.profiles import Profile
from memex.dialects import caching, wire
from memex.dialects.caching import Heads
from memex.dialects.gaps import Placed, is_system, leading
from memex.dialects.sse import Event
from memex.errors import MemexError
from memex.policies.messages import Call, Message, Role
from memex.policies.views import Edit


@dataclass(frozen=True, slots=True)
class Request:
    """A request body, split into unparsed parts. Every `bytes` is JSON, exactly as the client sent it."""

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
    may_reason: bool = False
    """True for a Chat Completions request that does not switch reasoning off. Some models then refuse tools."""
    stream: bool = False
    output_tokens: int | None = None
    user: str = ""
    stateful: str | None = None
    """The field through which the upstream holds the history, if one does."""
    compacted: bool = False
    """Whether the client says that it has just compacted its history."""
    chained: bytes | None = None
    """The client's own body, if it gave `previous_response_id` and `body` has the whole history in its place."""

    @property
    def as_it_came(self) -> bytes:
        """What to send where nothing has to change."""
        return self.chained or self.body

    def takes_tools_on(self, profile: Profile) -> bool:
        """Whether tools of ours can be added for this model. Tools of the client's own show that its upstream can."""
        needs_other_api = self.may_reason and not profile.chat_tools_while_reasoning and not self.tool_names
        return self.takes_tools and not needs_other_api

    @property
    def caching(self) -> caching.Caching:
        """What the client's own markers ask of the provider's cache."""
        return caching.asked(self.fields, self.system, self.messages)


def loaded_tools(tools: bytes) -> bytes:
    """`Request.tools` without those that are deferred: they are not in the prompt until the model looks them up."""

    def loaded(value: object) -> object:
        if isinstance(value, list):
            return [loaded(item) for item in value if not (isinstance(item, dict) and item.get("defer_loading"))]
        return {**value, "tools": loaded(value["tools"])} if isinstance(value, dict) and "tools" in value else value

    return wire.dumps(loaded(wire.loads(tools))) if b'"defer_loading"' in tools else tools


def asks_long_cache(body: bytes) -> bool:
    """Whether a request of any dialect asks the provider to keep its messages for hours, which has its own price."""
    if b'"ttl"' not in body:
        return False
    fields = wire.split_object(body)
    messages = wire.split_array(fields["messages"], "messages") if "messages" in fields else []
    talk = dropwhile(is_system, messages)
    return caching.asked(fields, (), list(talk)).messages == "long"


@dataclass(frozen=True, slots=True)
class Answer:
    """What a memory tool gives back for one call."""

    call: Call
    text: str
    images: tuple[str, ...] = ()
    """URLs or data URLs."""
    documents: tuple[dict[str, Any], ...] = ()
    """Content parts, as the client once sent them in this dialect."""


@dataclass(frozen=True, slots=True)
class Tool:
    """One of the memory tools."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Changes:
    """What Memex changes in a request besides its messages, and what a dialect must know of the view's shape."""

    profile: Profile
    tools: Sequence[Tool] = ()
    last_round: bool = False
    """The model must answer now: it may call no tool."""
    loose_thinking: bool = False
    """Thinking that is signed over another prefix is in view, and must not get the request refused."""
    prefix_messages: int = 0
    """How many of the messages stay the same all through the epoch."""
    stable_messages: int = 0
    """How many of them the next eviction should leave as they are."""
    reused_messages: int = 0
    """How many of them the epoch before has left in the provider's cache."""
    first_request: bool = False
    """Whether the epoch begins with this request."""
    gaps: frozenset[int] = frozenset()
    """The indexes of the messages that did not follow the one before them in the history."""
    cache_markers: bool = True
    """False for an upstream that has refused the fields that mark a prefix for its cache."""
    marker: Mapping[str, Any] | None = None
    """The value of the `cache_control` markers that are added, where the request itself does not show their life."""
    strip_thinking: bool = False
    """With `loose_thinking`: take the thinking out, since the upstream cannot be told to drop it."""

    def heads(self, view: Sequence[Placed], system_messages: int = 0) -> Heads:
        """Where the shared openings end once the view is in order, behind so many system messages."""
        counts = (self.reused_messages, self.stable_messages, self.prefix_messages)
        reused, stable, prefix = (system_messages + leading(view, count) if count else 0 for count in counts)
        return Heads(system_messages, reused, stable, prefix, self.first_request)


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
    long_write_tokens: int | None = None
    """The part of `cache_write_tokens` that is kept for an hour, if the upstream tells the two apart."""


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
    results_hold_media: bool
    """Whether a tool's result can carry images and documents. If not, they follow it in a user message."""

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
