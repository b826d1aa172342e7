"""What a client asks of the provider's prompt cache, and OpenAI's explicit breakpoints.

Anthropic's markers are placed by `anthropic.breakpoints`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from memex.dialects import wire
from memex.dialects.replies import Json, as_object, objects, parse

Life = Literal["none", "short", "long"]

_INPUTS = ("system", "developer", "user", "tool")


@dataclass(frozen=True, slots=True)
class Caching:
    """For how long the client's own markers ask the provider to keep each part of the prompt.

    A provider that caches by itself also keeps what is `none` here, for its usual time.
    """

    preamble: Life = "none"
    messages: Life = "none"


@dataclass(frozen=True, slots=True)
class Heads:
    """The lengths, in messages, of the prefixes that this request shares with others. Zero means there is none."""

    system: int = 0
    """The system prompt, in an API that sends it as messages."""
    reused: int = 0
    """The prefix that is still cached from the previous epoch."""
    stable: int = 0
    """The prefix that the next eviction is expected to leave unchanged."""
    prefix: int = 0
    """The prefix that stays the same throughout the epoch."""
    first_request: bool = False
    """Whether this request starts the epoch, in which case nothing after `reused` is cached yet."""


def asked(fields: Mapping[str, bytes], system: Sequence[bytes], messages: Sequence[bytes]) -> Caching:
    """Read from a request's cache markers how long its preamble and its messages are to be cached.

    A marker covers everything before it, and longer-lived markers come first, so the last one decides for the messages.
    """
    options = as_object(parse(fields.get("prompt_cache_options")))
    if _is_long(options):
        return Caching("long", "long")
    automatic = as_object(parse(fields.get("cache_control")))
    newest = next(filter(None, map(_markers, reversed(messages))), [])
    conversation = [automatic] if automatic else newest[-1:]
    ahead = [marker for raw in (fields.get("tools", b""), *system) for marker in _markers(raw)]
    return Caching(_life([*ahead, *conversation]), _life(conversation))


def with_breakpoints(
    messages: Sequence[bytes], fields: Mapping[str, bytes], heads: Heads, text_type: str, body: bytes
) -> list[bytes]:
    """The messages, with OpenAI's cache breakpoints at the ends of the prefixes that should outlast an eviction.

    The provider marks the end of a request by itself, unless the client has chosen explicit mode. In that mode the
    client's own breakpoint may have been evicted, so the ends of this request and of the previous one are marked too. A
    client in explicit mode with no breakpoint in its `body` does not want caching, and gets no markers.
    """
    marked, lengths = list(messages), {heads.reused, heads.stable}
    if as_object(parse(fields.get("prompt_cache_options"))).get("mode") == "explicit":
        if b'"prompt_cache_breakpoint"' not in body:
            return marked
        lengths |= {previous_length(messages), len(messages)}

    def mark(candidates: Iterable[int], part: int) -> bool:
        """Mark the first of these messages that can carry a breakpoint."""
        for at in candidates:
            item = as_object(wire.loads(marked[at]))
            if parts := input_parts(item, text_type):
                parts[part]["prompt_cache_breakpoint"] = {"mode": "explicit"}
                marked[at] = wire.dumps(item)
                return True
        return False

    if not mark(reversed(range(heads.system)), -1):
        # `instructions` cannot carry a breakpoint, so mark the first part that follows it instead.
        mark(range(len(marked)), 0)
    for length in lengths:
        mark(reversed(range(min(length, len(marked)))), -1)
    return marked


def is_output(item: Json) -> bool:
    """Whether an item of Responses is the output of one of the client's own tools."""
    return item.get("type") in ("function_call_output", "custom_tool_call_output")


def input_parts(item: Json, text_type: str) -> list[Json]:
    """The parts of an item that can carry a cache marker. A reply or a list of tools has none.

    String content is converted to a list of one part, in place.
    """
    key = "output" if is_output(item) else "content" if item.get("role") in _INPUTS else ""
    if item.get(key) and isinstance(item[key], str):
        item[key] = [{"type": text_type, "text": item[key]}]
    return objects(item.get(key))


def previous_length(messages: Sequence[bytes]) -> int:
    """How many messages the request before this one held: those ahead of the newest reply."""
    in_reply = False
    for at in range(len(messages) - 1, -1, -1):
        item = as_object(wire.loads(messages[at]))
        is_input = item.get("role") in _INPUTS or str(item.get("type")).endswith("_output")
        if is_input and in_reply:
            return at + 1
        in_reply = not is_input
    return 0


def _markers(raw: bytes) -> list[Json]:
    """The values of `cache_control` in a message or a list of tools, in order. A call's arguments are not searched."""

    def within(value: object) -> list[Json]:
        if isinstance(value, list):
            return [marker for item in value for marker in within(item)]
        holder = as_object(value)
        own = [marker] if (marker := as_object(holder.get("cache_control"))) else []
        return [*within(holder.get("content")), *within(holder.get("tool_calls")), *own] if holder else []

    return within(wire.loads(raw)) if b'"cache_control"' in raw else []


def _is_long(setting: Json) -> bool:
    return str(setting.get("ttl")).endswith("h")


def _life(markers: Sequence[Json]) -> Life:
    return "long" if any(map(_is_long, markers)) else "short" if markers else "none"
