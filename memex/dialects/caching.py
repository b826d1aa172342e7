"""What a client asks of the provider's prompt cache, and OpenAI's explicit breakpoints.

Anthropic's markers are placed by `anthropic.breakpoints`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from memex.dialects import wire
from memex.dialects.replies import Json, as_object, objects, parse

Life = Literal["none", "short", "long"]

MARKER_KEYS = (b'"cache_control"', b'"prompt_cache_breakpoint"')
_BREAKPOINT = "prompt_cache_breakpoint"
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_TAKE_TEXT = ("system", "developer", "user", "tool")


@dataclass(frozen=True, slots=True)
class Caching:
    """For how long the client's own markers ask the provider to keep each part of the prompt.

    A provider that caches by itself also keeps what is `none` here, for its usual time.
    """

    preamble: Life = "none"
    messages: Life = "none"


@dataclass(frozen=True, slots=True)
class Heads:
    """The lengths, in messages, of the openings of a request that other requests share. Zero stands for none."""

    system: int = 0
    """The system prompt, in an API that sends it as messages."""
    reused: int = 0
    """What the epoch before has left in the cache."""
    stable: int = 0
    """What the next eviction should leave as it is."""
    prefix: int = 0
    """What stays the same all through the epoch."""
    first_request: bool = False
    """Whether the epoch begins here, so that nothing behind `reused` is cached yet."""


def asked(fields: Mapping[str, bytes], system: Sequence[bytes], messages: Sequence[bytes]) -> Caching:
    """A marker covers all that precedes it, and longer-lived markers come first."""
    options = as_object(parse(fields.get("prompt_cache_options")))
    if _is_long(options):
        return Caching("long", "long")
    automatic = as_object(parse(fields.get("cache_control")))
    newest = next(filter(None, map(_markers, reversed(messages))), [])
    conversation = [automatic] if automatic else newest[-1:]
    ahead = [marker for raw in (fields.get("tools", b""), *system) for marker in _markers(raw)]
    return Caching(_life([*ahead, *conversation]), _life(conversation))


def with_breakpoints(
    messages: Sequence[bytes], fields: Mapping[str, bytes], heads: Heads, text_type: str, *, client_marks: bool
) -> list[bytes]:
    """The messages with OpenAI's breakpoints behind the parts that should outlast an eviction.

    The provider marks the end of a request by itself, unless the client has chosen the explicit mode. There the
    client's own breakpoint may have left the view, so the ends of this request and of the last one are marked too. A
    client in that mode that marks nothing does not want a cache.
    """
    lengths = {heads.reused, heads.stable}
    if as_object(parse(fields.get("prompt_cache_options"))).get("mode") == "explicit":
        if not client_marks:
            return list(messages)
        lengths |= {_previous_length(messages), len(messages)}
    marked = list(messages)
    if not _mark(marked, reversed(range(heads.system)), text_type, part=-1):
        # `instructions` cannot carry a breakpoint, so the first words behind it stand in.
        _mark(marked, range(len(marked)), text_type, part=0)
    for length in lengths:
        _mark(marked, reversed(range(min(length, len(marked)))), text_type, part=-1)
    return marked


def has_breakpoint(body: bytes) -> bool:
    return MARKER_KEYS[1] in body


def _previous_length(messages: Sequence[bytes]) -> int:
    """How many messages the request before this one held: those ahead of the newest reply."""
    in_reply = False
    for at in range(len(messages) - 1, -1, -1):
        item = as_object(wire.loads(messages[at]))
        is_input = item.get("role") in _TAKE_TEXT or str(item.get("type")).endswith("_output")
        if is_input and in_reply:
            return at + 1
        in_reply = not is_input
    return 0


def _mark(messages: list[bytes], candidates: Iterable[int], text_type: str, *, part: int) -> bool:
    """Set a breakpoint on the first of these messages that can carry one. A reply or a list of tools cannot."""
    for at in candidates:
        item = as_object(wire.loads(messages[at]))
        key = "output" if item.get("type") in _TEXT_OUTPUTS else "content" if item.get("role") in _TAKE_TEXT else ""
        content = item.get(key)
        parts = objects([{"type": text_type, "text": content}] if content and isinstance(content, str) else content)
        if parts:
            parts[part].setdefault(_BREAKPOINT, {"mode": "explicit"})
            messages[at] = wire.dumps({**item, key: parts})
            return True
    return False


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
