"""Anthropic's Messages: replies, with calls to the memory tools kept out of the client's sight."""

from collections import defaultdict
from dataclasses import dataclass, field

from memex.dialects import sse, wire
from memex.dialects.base import Round, Usage
from memex.dialects.replies import Json, add_total, as_object, named, number, objects, parse, unparsed
from memex.policies.messages import ToolCall

_PROMPT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def read_call(block: Json) -> ToolCall:
    """Convert a `tool_use` block to the tool call type that all dialects share."""
    return ToolCall(str(block.get("id") or ""), str(block.get("name") or ""), wire.text(block.get("input") or {}))


@dataclass
class _Block:
    """One content block, put together from its deltas."""

    start: Json
    shown_as: int | None
    """The block's index in the client's stream, or None for a hidden call to a memory tool."""
    pieces: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            if key == "citation":
                self.start["citations"] = [*objects(self.start.get("citations")), value]
            elif key != "type" and isinstance(value, str):
                self.pieces[key].append(value)

    def whole(self) -> Json:
        block = self.start | {key: f"{self.start.get(key) or ''}{''.join(parts)}" for key, parts in self.pieces.items()}
        if arguments := block.pop("partial_json", ""):
            block["input"] = parse(arguments.encode("utf-8", "surrogatepass")) or {}
        return block


@dataclass
class _Said:
    """What the upstream has sent so far in one round."""

    blocks: dict[int | None, _Block] = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    ending: list[sse.Event] = field(default_factory=list)
    ended: bool = False
    failed: bool = False


class MessagesRelay:
    """The `Relay` for Messages.

    The client gets the first round's `message_start`, the visible blocks of every round, and the last round's ending.
    """

    def __init__(self, hidden: frozenset[str]) -> None:
        self._hidden = hidden
        self._said = self._last = _Said()
        self._seen: list[Json] = []
        self._usages: list[Usage] = []
        self._shown = 0
        self._started = False
        self._hid = False
        self._body = b""

    def feed(self, event: sse.Event) -> bytes:
        said, data = self._said, parse(event.data)
        if data is None:
            return unparsed(event)
        kind = data.get("type")
        if kind == "error":
            said.failed = True
        elif kind == "message_start":
            message = as_object(data.get("message"))
            said.usage = as_object(message.get("usage"))
            for at, block in enumerate(objects(message.get("content"))):
                self._open(at, block)
            started, self._started = self._started, True
            return b"" if started else event.raw
        elif kind in ("message_delta", "message_stop"):
            said.usage |= {key: item for key, item in as_object(data.get("usage")).items() if item is not None}
            said.ended = said.ended or kind == "message_stop"
            if self._hidden:
                said.ending.append(event)
                return b""
        elif (index := number(data.get("index"))) is not None:
            return self._feed_block(event, data, index)
        return event.raw

    def _feed_block(self, event: sse.Event, data: Json, index: int) -> bytes:
        if data.get("type") == "content_block_start":
            self._open(index, dict(as_object(data.get("content_block"))))
        if (block := self._said.blocks.get(index)) is None:
            return event.raw
        block.add(as_object(data.get("delta")))
        if block.shown_as is None:
            return b""
        return named({**data, "index": block.shown_as}) if self._hid else event.raw

    def _open(self, index: int, block: Json) -> None:
        ours = block.get("type") == "tool_use" and read_call(block).name in self._hidden
        self._said.blocks[index] = _Block(block, None if ours else self._shown)
        self._shown += not ours
        self._hid = self._hid or ours

    def feed_body(self, body: bytes) -> None:
        said, reply = self._said, parse(body) or {}
        for at, block in enumerate(objects(reply.get("content"))):
            self._open(at, block)
        said.usage, said.ended = as_object(reply.get("usage")), True
        said.failed = not isinstance(reply.get("content"), list)
        self._body = body

    def end_round(self) -> Round:
        said = self._last = self._said
        blocks = [(block.whole(), block.shown_as is None) for block in said.blocks.values()]
        visible = [block for block, ours in blocks if not ours]
        usage = _usage(said.usage)
        self._seen += visible
        self._usages += [usage] if usage else []
        self._said = _Said()
        return Round(
            messages=_message([block for block, _ in blocks]),
            hidden=tuple(read_call(block) for block, ours in blocks if ours),
            client_calls=any(block.get("type") == "tool_use" for block in visible),
            usage=usage,
            complete=said.ended,
            failed=said.failed,
        )

    def finish(self) -> bytes:
        if self._body:
            reply = parse(self._body)
            if not self._hid or not reply or self._last.failed:
                return self._body
            return wire.dumps(self._closed({**reply, "content": self._seen}, None))
        events = []
        for event in self._last.ending:
            data = parse(event.data) or {}
            rewrite = self._hid and data.get("type") == "message_delta"
            events.append(named(self._closed(data, as_object(data.get("delta")))) if rewrite else event.raw)
        return b"".join(events)

    def _closed(self, reply: Json, delta: Json | None) -> Json:
        outcome = reply if delta is None else delta
        if outcome.get("stop_reason") == "tool_use" and all(block.get("type") != "tool_use" for block in self._seen):
            outcome["stop_reason"] = "end_turn"
        # `message_start` gave the client the first round's prompt size, so overwrite each part with the last's.
        usage = {key: self._last.usage.get(key) or 0 for key in _PROMPT_KEYS}
        reply["usage"] = {**as_object(reply.get("usage")), **usage}
        add_total(reply["usage"], self._usages, "input_tokens", "output_tokens")
        return reply

    def fail(self, message: str) -> bytes:
        return named({"type": "error", "error": {"type": "api_error", "message": message}})

    def echo(self) -> tuple[bytes, ...]:
        return _message(self._seen)


def _message(blocks: list[Json]) -> tuple[bytes, ...]:
    """The reply as a message to send back, without empty text blocks, or nothing if no block remains.

    The provider sometimes produces empty blocks and messages, but rejects both as input.
    """
    content = [block for block in blocks if block.get("type") != "text" or str(block.get("text") or "").strip()]
    return (wire.dumps({"role": "assistant", "content": content}),) if content else ()


def _usage(usage: Json) -> Usage | None:
    fresh, written, read = (number(usage.get(key)) for key in _PROMPT_KEYS)
    if fresh is None:
        return None
    long = number(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    output = number(usage.get("output_tokens")) or 0
    return Usage(fresh + (written or 0) + (read or 0), read, written or 0, output, long)
