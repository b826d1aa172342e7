"""OpenAI's Chat Completions: replies, with calls to the memory tools kept out of the client's sight."""

from dataclasses import dataclass, field
from typing import Any

from memex.dialects import sse, wire
from memex.dialects.base import Round, Usage
from memex.dialects.replies import Json, add_total, as_object, number, objects, parse, unparsed
from memex.policies.messages import ToolCall

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")
_LISTS = ("thinking_blocks", "reasoning_details")


def read_call(call: Json) -> ToolCall:
    """Convert an entry of `tool_calls` to the tool call type that all dialects share."""
    spec = as_object(call.get("function") or call.get("custom"))
    arguments = spec.get("arguments", spec.get("input")) or ""
    text = arguments if isinstance(arguments, str) else wire.dumps(arguments).decode()
    return ToolCall(str(call.get("id") or ""), str(spec.get("name") or ""), text)


def _add_thought(blocks: list[Json], piece: Json) -> None:
    """Add a streamed piece of thinking to `blocks`. Pieces are rejoined because a signature covers the whole block."""
    key = next((key for key in ("thinking", "text", "summary") if blocks and isinstance(blocks[-1].get(key), str)), "")
    if not key or blocks[-1].get("signature") or any(piece.get(k) != blocks[-1].get(k) for k in ("type", "index")):
        blocks.append(dict(piece))
        return
    so_far, text = blocks[-1][key], str(piece.get(key) or "")
    # LiteLLM repeats the whole text beside the signature.
    whole = text if piece.get("signature") and text == so_far else so_far + text
    blocks[-1] |= {name: value for name, value in piece.items() if value} | {key: whole}


@dataclass
class _Said:
    """One round's message, put together from its deltas."""

    texts: dict[str, list[str]] = field(default_factory=dict)
    lists: dict[str, list[Any]] = field(default_factory=dict)
    calls: list[Json] = field(default_factory=list)
    by_index: dict[int, Json] = field(default_factory=dict)
    shown: dict[int, int] = field(default_factory=dict)
    """Maps the `id()` of each visible tool call to its index in the client's stream."""
    usage: Usage | None = None
    ended: bool = False
    failed: bool = False

    def add(self, delta: Json) -> None:
        for key in _TEXTS:
            if isinstance(delta.get(key), str):
                self.texts.setdefault(key, []).append(delta[key])
        # Mistral's reasoning models send content as a list of parts.
        for part in objects(delta.get("content")):
            if part.get("type") == "text" and isinstance(part.get("text"), str):
                self.texts.setdefault("content", []).append(part["text"])
        for key in _LISTS:
            for piece in objects(delta.get(key)):
                _add_thought(self.lists.setdefault(key, []), piece)

    def add_call(self, piece: Json) -> Json:
        index = piece.get("index")
        call = self.by_index.get(index) if isinstance(index, int) else self.calls[-1] if self.calls else None
        # Gemini leaves the index out or repeats it; a new id is a new call all the same.
        if call is None or (piece.get("id") and call.get("id") not in (None, piece["id"])):
            call = {"id": None, "type": "function"}
            self.calls.append(call)
            if isinstance(index, int):
                self.by_index[index] = call
        for key, value in piece.items():
            if key in ("function", "custom") and isinstance(value, dict):
                spec = call.setdefault(key, {"name": "", "arguments" if key == "function" else "input": ""})
                for part, text in value.items():
                    if isinstance(text, str) and not (part == "name" and text == spec["name"]):
                        spec[part] = spec.get(part, "") + text
            elif key != "index" and value:
                call[key] = value
        return call

    def message(self, calls: list[Json]) -> Json:
        texts = {key: text for key, parts in self.texts.items() if (text := "".join(parts)) or "reasoning" in key}
        message = {"role": "assistant", "content": None if calls else "", **texts, **self.lists}
        return {**message, "tool_calls": calls} if calls else message


class ChatRelay:
    """The `Relay` for Chat Completions.

    Only the first choice is recorded. The memory tools are never offered to a request that wants several.
    """

    def __init__(self, hidden: frozenset[str]) -> None:
        self._hidden = hidden
        self._said = _Said()
        self._seen = _Said()
        self._usages: list[Usage] = []
        self._rounds = 0
        self._id: object = None
        self._held: list[bytes] = []
        self._closing: list[bytes] = []
        self._body = b""
        self._hid = False

    def feed(self, event: sse.Event) -> bytes:
        said = self._said
        chunk = parse(event.data)
        if event.data is not None and event.data.strip() == b"[DONE]":
            said.ended = True
            return self._closes(event.raw)
        if chunk is None:
            return unparsed(event)
        if chunk.get("error"):
            said.failed = True
            return event.raw
        said.usage = _usage(chunk) or said.usage
        choice = _first_choice(chunk)
        delta = as_object(choice.get("delta"))
        said.add(delta)
        pieces = [(piece, said.add_call(piece)) for piece in objects(delta.get("tool_calls"))]
        said.ended = said.ended or bool(choice.get("finish_reason"))
        self._id = self._id or chunk.get("id")
        if not self._hidden:
            return event.raw
        visible = [shown for piece, call in pieces if (shown := self._show(piece, call))]
        if not self._hid and visible == [piece for piece, _ in pieces]:
            return event.raw
        if pieces:
            delta["tool_calls"] = visible
        if not visible:
            delta.pop("tool_calls", None)
        if self._rounds:
            delta.pop("role", None)
            chunk["id"] = self._id
        return self._rewritten(chunk, choice, delta)

    def _show(self, piece: Json, call: Json) -> Json | None:
        """The piece of a streamed tool call to pass on, or None until its name shows that it is no memory tool."""
        said, seen = self._said, read_call(call)
        if id(call) in said.shown:
            return {**piece, "index": said.shown[id(call)]}
        if seen.name in self._hidden:
            self._hid = True
            return None
        if not seen.arguments and not said.ended and any(name.startswith(seen.name) for name in self._hidden):
            return None
        index = said.shown[id(call)] = len(said.shown)
        if self._hid and not index and (signed := self._signed(call)) is not call:
            return {"index": index, **signed}
        return piece if read_call(piece) == seen and piece.get("index") == index else {"index": index, **call}

    def _signed(self, first: Json) -> Json:
        """The first visible tool call, with the round's signature moved to it if necessary.

        Gemini signs only the first of parallel calls, and that one may be hidden from the client.
        """
        signature = self._said.calls[0].get("extra_content")
        return {**first, "extra_content": signature} if signature and not first.get("extra_content") else first

    def _rewritten(self, chunk: Json, choice: Json, delta: Json) -> bytes:
        """Return a chunk's delta at once, but hold back its finish reason and usage: another round may follow."""
        if not choice.get("finish_reason") and not (chunk.get("usage") and not choice):
            chunk.pop("usage", None)
            return sse.encode(wire.dumps(chunk)) if any(delta.values()) else b""
        now = b""
        if any(delta.values()):
            now = sse.encode(wire.dumps({**chunk, "usage": None, "choices": [{**choice, "finish_reason": None}]}))
            choice["delta"] = {}
        self._held.append(sse.encode(wire.dumps(self._closed(chunk, choice, bool(self._said.shown)))))
        return now

    def _closes(self, raw: bytes) -> bytes:
        if not self._hidden:
            return raw
        self._held.append(raw)
        return b""

    def _closed(self, reply: Json, choice: Json, client_calls: bool) -> Json:
        if choice.get("finish_reason") == "tool_calls" and not client_calls:
            choice["finish_reason"] = "stop"
        if last := _usage(reply):
            add_total(reply["usage"], [*self._usages, last], "prompt_tokens", "completion_tokens")
        return reply

    def feed_body(self, body: bytes) -> None:
        said, reply = self._said, parse(body) or {}
        choice = _first_choice(reply)
        message = as_object(choice.get("message"))
        said.add(message)
        said.calls, said.usage, said.ended = objects(message.get("tool_calls")), _usage(reply), True
        said.failed = not message
        visible = self._visible()
        self._hid = self._hid or len(visible) < len(said.calls)
        self._body = body
        if self._hid and message:
            for key, earlier in self._seen.texts.items():
                if not isinstance(message.get(key), list):
                    message[key] = "".join([*earlier, *said.texts.get(key, [])])
                elif any(earlier):
                    message[key].insert(0, {"type": "text", "text": "".join(earlier)})
            message["tool_calls"] = visible
            if not visible:
                del message["tool_calls"]
                message["content"] = message.get("content") or ""
            self._body = wire.dumps(self._closed(reply, choice, bool(visible)))

    def _visible(self) -> list[Json]:
        calls = [call for call in self._said.calls if read_call(call).name not in self._hidden]
        return [*map(self._signed, calls[:1]), *calls[1:]] if len(calls) < len(self._said.calls) else calls

    def end_round(self) -> Round:
        said, visible = self._said, self._visible()
        calls = [read_call(call) for call in said.calls]
        self._seen.add(said.message([]))
        self._seen.calls += visible
        self._usages += [said.usage] if said.usage else []
        self._said, self._closing, self._held, self._rounds = _Said(), self._held, [], self._rounds + 1
        return Round(
            messages=(wire.dumps(said.message(said.calls)),),
            hidden=tuple(call for call in calls if call.name in self._hidden),
            client_calls=bool(visible),
            usage=said.usage,
            complete=said.ended,
            failed=said.failed,
        )

    def finish(self) -> bytes:
        return self._body or b"".join(self._closing)

    def fail(self, message: str) -> bytes:
        error = {"message": message, "type": "server_error", "param": None, "code": "upstream_error"}
        return sse.encode(wire.dumps({"error": error}))

    def echo(self) -> tuple[bytes, ...]:
        return (wire.dumps(self._seen.message(self._seen.calls)),)


def _first_choice(reply: Json) -> Json:
    return next((choice for choice in objects(reply.get("choices")) if not choice.get("index")), {})


def _usage(reply: Json) -> Usage | None:
    usage = as_object(reply.get("usage"))
    details = as_object(usage.get("prompt_tokens_details"))
    if (prompt := number(usage.get("prompt_tokens"))) is None:
        return None
    return Usage(
        prompt_tokens=prompt,
        cached_tokens=number(details.get("cached_tokens"), usage.get("prompt_cache_hit_tokens")),
        cache_write_tokens=number(details.get("cache_write_tokens"), usage.get("cache_creation_input_tokens")) or 0,
        output_tokens=number(usage.get("completion_tokens")) or 0,
    )
