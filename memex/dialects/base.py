"""What a dialect does for the proxy: parse, render and relay. It holds no policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from memex.config.model_specs import ModelSpec
from memex.dialects import caching, wire
from memex.dialects.caching import Heads
from memex.dialects.gaps import Placed, leading
from memex.dialects.sse import Event
from memex.errors import MemexError
from memex.policies.messages import Message, Role, ToolCall
from memex.policies.views import Edit


@dataclass(frozen=True, slots=True)
class Request:
    """A request body, split into unparsed parts. Every `bytes` is JSON, exactly as the client sent it."""

    body: bytes
    fields: Mapping[str, bytes]
    """The top-level fields, in order. If the history is a list, it is an empty list here, to avoid a second copy."""
    model: str
    system: tuple[bytes, ...]
    """The system prompt as messages that `Dialect.read` takes, whichever field it came in."""
    messages: Sequence[bytes]
    """The history after the system prompt."""
    tools: bytes = b""
    """The client's tool list, and any other schema that counts as part of the prompt, such as an output format."""
    tool_names: tuple[str, ...] = ()
    takes_tools: bool = True
    """False if the memory tools cannot be added: the request wants several choices, a forced call or a fixed format."""
    may_reason: bool = False
    """True for a Chat Completions request that does not switch reasoning off. Some models then refuse tools."""
    stream: bool = False
    output_tokens: int | None = None
    user: str = ""
    stateful: str | None = None
    """If the upstream holds the history, the name of the request field that says so."""
    compacted: bool = False
    """Whether the client says that it has just compacted its history."""
    chained: bytes | None = None
    """The client's original body, if it used `previous_response_id` and `body` was rebuilt with the whole history."""

    @property
    def as_it_came(self) -> bytes:
        """The body to forward when Memex has nothing to change."""
        return self.chained or self.body

    def takes_tools_on(self, spec: ModelSpec) -> bool:
        """Whether the memory tools can be added for this model.

        Some models refuse tools while they reason. If the client sends tools itself, its upstream evidently does not.
        """
        needs_other_api = self.may_reason and not spec.chat_tools_while_reasoning and not self.tool_names
        return self.takes_tools and not needs_other_api

    @property
    def caching(self) -> caching.Caching:
        """What the client's own markers ask of the provider's cache."""
        return caching.asked(self.fields, self.system, self.messages)

    @property
    def asks_long_cache(self) -> bool:
        """Whether it asks for its messages to be cached for hours, which has a higher price."""
        return b'"ttl"' in self.body and self.caching.messages == "long"


def loaded_tools(tools: bytes) -> bytes:
    """`Request.tools` without those that are deferred: they are not in the prompt until the model looks them up."""

    def loaded(value: object) -> object:
        if isinstance(value, list):
            return [loaded(item) for item in value if not (isinstance(item, dict) and item.get("defer_loading"))]
        return {**value, "tools": loaded(value["tools"])} if isinstance(value, dict) and "tools" in value else value

    return wire.dumps(loaded(wire.loads(tools))) if b'"defer_loading"' in tools else tools


@dataclass(frozen=True, slots=True)
class Answer:
    """What a memory tool gives back for one call."""

    call: ToolCall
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

    spec: ModelSpec
    tools: Sequence[Tool] = ()
    last_round: bool = False
    """The model must answer now: it may call no tool."""
    loose_thinking: bool = False
    """The view holds thinking that was signed over a different prefix, which must not get the request refused."""
    prefix_messages: int = 0
    """How many leading messages stay the same throughout the epoch."""
    stable_messages: int = 0
    """How many leading messages the next eviction is expected to leave unchanged."""
    reused_messages: int = 0
    """How many leading messages are still in the provider's cache from the previous epoch."""
    first_request: bool = False
    """Whether the epoch begins with this request."""
    gaps: frozenset[int] = frozenset()
    """The indexes of the messages that come right after a gap, where the view has left messages out."""
    cache_markers: bool = True
    """False for an upstream that has refused the fields that mark a prefix for its cache."""
    marker: Mapping[str, Any] | None = None
    """The `cache_control` value for added markers, used when the request itself does not show their lifetime."""
    strip_thinking: bool = False
    """With `loose_thinking`: take the thinking out, since the upstream cannot be told to drop it."""

    def heads(self, view: Sequence[Placed], system_messages: int = 0) -> Heads:
        """The lengths of the cacheable prefixes in the reordered `view`, counting the system messages before it."""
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
    """The model's output, in the form in which a client would send it back as history."""
    hidden: tuple[ToolCall, ...] = ()
    """The model's calls to the memory tools, which the client does not see."""
    client_calls: bool = False
    usage: Usage | None = None
    complete: bool = True
    """False if the stream stopped before its end."""
    failed: bool = False
    """The upstream reported an error inside the stream, and the client has been given it."""
    stored_as: tuple[str, ...] = ()
    """If the upstream stores the response for follow-ups: the id of the reply's first round, and this round's id."""


class Relay(Protocol):
    """Turns the upstream's rounds into the one reply that the client sees.

    If there are no memory tools to hide, there is one round and every byte passes through unchanged.
    """

    def feed(self, event: Event) -> bytes:
        """Take an event of a stream; return what the client gets at once."""

    def feed_body(self, body: bytes) -> None:
        """Take the whole body of a plain reply. One that cannot be understood is relayed as it is."""

    def end_round(self) -> Round:
        """Close the round, and get ready for another."""

    def finish(self) -> bytes:
        """Return the stream events that were held back until the last round was known, or the plain reply's body."""

    def fail(self, message: str) -> bytes:
        """The events that end a stream with an error."""

    def echo(self) -> tuple[bytes, ...]:
        """The whole reply as the client saw it, in the form of the messages that it will send back."""


class Dialect(Protocol):
    """Reads and writes the JSON of one API. Implementations keep no state."""

    name: str
    route: str
    """The API's path after `/v1/`."""
    history_field: str
    results_hold_media: bool
    """Whether a tool's result can carry images and documents. If not, they follow it in a user message."""

    def parse(self, body: bytes) -> Request:
        """Split a request body in one fast pass. Raises `BadInput`, naming the field at fault."""

    def read(self, raw: bytes) -> Message:
        """Parse one message into the form that all dialects share. Raises `BadInput`, with the bad field as `param`."""

    def edit(self, raw: bytes, edit: Edit) -> bytes:
        """The message with `edit` made, and all else kept."""

    def note(self, role: Role, text: str, spec: ModelSpec) -> bytes:
        """Build a plain text message that Memex adds to a view."""

    def results(self, answers: Sequence[Answer]) -> tuple[bytes, ...]:
        """Build the tool-result messages that carry these answers."""

    def render(self, request: Request, messages: Sequence[bytes], changes: Changes) -> Outbound:
        """Build the upstream request, with `messages` after the client's system prompt.

        Where hidden rounds were spliced in, a message of our tool results may be next to one of the client's. An
        implementation must merge the two if its API requires that.
        """

    def relay(self, request: Request, hidden: frozenset[str]) -> Relay:
        """A relay for one reply, which hides calls to the named tools."""

    def error(self, error: MemexError) -> bytes:
        """An error body in this API's shape."""
