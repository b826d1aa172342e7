"""OpenAI's Responses: replies, with calls to the memory tools kept out of the client's sight."""

from dataclasses import dataclass, field

from memex.dialects import sse, wire
from memex.dialects.base import Round, Usage
from memex.dialects.reasoning import is_reasoning, voided
from memex.dialects.replies import Json, add_total, as_object, named, number, objects, parse, unparsed
from memex.policies.messages import ToolCall

_ENDINGS = ("response.completed", "response.incomplete")
_ITEM_DONE = "response.output_item.done"


def read_call(item: Json) -> ToolCall | None:
    """Convert an item that awaits the client's answer, for any kind of tool, to the shared tool call type."""
    kind = str(item.get("type"))
    call_id = item.get("id") if kind == "mcp_approval_request" else item.get("call_id")
    if not call_id or kind.endswith("_output"):
        return None
    given = (item[key] for key in ("arguments", "input", "action", "actions", "operation", "code") if item.get(key))
    return ToolCall(str(call_id), str(item.get("name") or kind), wire.text(next(given, "")))


@dataclass
class _Item:
    """One output item, and what the client knows of it."""

    value: Json
    ours: bool
    done: bool = False
    shown_as: int | None = None
    void: bool = False
    """Whether this is reasoning that led to a hidden call to a memory tool."""


@dataclass
class _Said:
    """What the upstream has sent so far in one round."""

    items: dict[int, _Item] = field(default_factory=dict)
    held: list[tuple[_Item, sse.Event, Json]] = field(default_factory=list)
    """Events of reasoning items, held back until it is known whether they lead to a hidden call."""
    response: Json = field(default_factory=dict)
    ending: Json | None = None
    trailer: bytes = b""
    failed: bool = False


class ResponsesRelay:
    """See `Relay`. The client gets the first round's opening events, every round's items, and one ending."""

    def __init__(self, hidden: frozenset[str], *, stored: bool, keeps_closed_items: bool) -> None:
        """With `keeps_closed_items` the client is known to keep an item only when it gets the event that closes it."""
        self._keeps_closed_items = keeps_closed_items
        self._hidden = hidden
        self._stored = stored
        self._said = self._last = _Said()
        self._shown: list[_Item] = []
        self._usages: list[Usage] = []
        self._opening: Json = {}
        self._rounds = 0
        self._sequence = -1
        self._hid = False
        self._body = b""

    def feed(self, event: sse.Event) -> bytes:
        said, data = self._said, parse(event.data)
        if data is None:
            if said.ending is None or not self._hidden:
                return unparsed(event)
            said.trailer += unparsed(event)
            return b""
        if (index := number(data.get("output_index"))) is not None:
            return self._feed_item(event, data, index)
        if data.get("type") in ("error", "response.failed") or data.get("error"):
            said.failed = True
        if not isinstance(data.get("response"), dict):
            return self._send(event, data)
        said.response = data["response"]
        self._opening = self._opening or said.response
        if data.get("type") in _ENDINGS:
            said.ending = data
            now = self._complete_items()
            return now if self._hidden else event.raw
        if self._rounds and not said.failed:
            return b""
        return self._send(None, {**data, "response": self._public()}) if self._hidden else self._send(event, data)

    def _feed_item(self, event: sse.Event | None, data: Json, index: int) -> bytes:
        said, value, now = self._said, data.get("item"), b""
        if index not in said.items:
            now = self._open(index, as_object(value))
        item = said.items[index]
        if isinstance(value, dict):
            item.value, item.done = value, data.get("type") == _ITEM_DONE
        if item.ours or (item.void and item.shown_as is None):
            return now
        if self._hidden and event and is_reasoning(item.value) and index == max(said.items):
            said.held.append((item, event, data))
            # Streamed text is never delayed, so a summary's delta also releases the events held before it.
            return self._release() if data.get("delta") else b""
        return now + self._send_item(item, event, data)

    def _open(self, index: int, value: Json) -> bytes:
        """Record a new item. A call to a memory tool voids the reasoning before it; other output releases that."""
        ours = value.get("type") == "function_call" and str(value.get("name")) in self._hidden
        if ours:
            self._hid = True
            for earlier in reversed(self._said.items.values()):
                if not is_reasoning(earlier.value):
                    break
                earlier.void = True
        self._said.items[index] = _Item(value, ours)
        return b"" if is_reasoning(value) else self._release()

    def _release(self) -> bytes:
        held, self._said.held = self._said.held, []
        return b"".join(self._send_item(*entry) for entry in held if not entry[0].void or entry[0].shown_as is not None)

    def _send_item(self, item: _Item, event: sse.Event | None, data: Json) -> bytes:
        self._show(item)
        if self._hid:
            data = {**data, "output_index": item.shown_as}
        if item.void and data.get("type") == _ITEM_DONE:
            if self._keeps_closed_items:
                return b""
            data["item"] = voided(item.value)
        return self._send(event, data)

    def _show(self, item: _Item) -> None:
        if item.shown_as is None:
            item.shown_as = len(self._shown)
            self._shown.append(item)

    def _send(self, event: sse.Event | None, data: Json) -> bytes:
        """Encode an event for the client. Events pass unchanged until something is hidden, and are renumbered after."""
        if self._hid:
            self._sequence += 1
            data = {**data, "sequence_number": self._sequence} if "sequence_number" in data else data
        else:
            given = number(data.get("sequence_number"))
            self._sequence = self._sequence + 1 if given is None else given
        return event.raw if event and not self._hid else named(data)

    def _complete_items(self) -> bytes:
        """Take from the whole response the items that no event has closed."""
        said, now = self._said, b""
        output = objects(said.response.get("output"))
        if len(output) >= len(said.items):
            for index, value in enumerate(output):
                if index not in said.items:
                    now += self._open(index, value)
                elif not said.items[index].done:
                    said.items[index].value = value
        now += self._release()
        for item in said.items.values():
            if not item.ours and not item.void:
                self._show(item)
        return now

    def _public(self) -> Json:
        """The round's response object as the client may see it."""
        response = dict(self._said.response or self._last.response)
        if isinstance(response.get("tools"), list):
            response["tools"] = [t for t in response["tools"] if str(as_object(t).get("name")) not in self._hidden]
        if not self._hid:
            return response
        response["output"] = self._output()
        response |= {key: self._opening[key] for key in ("created_at", "tool_choice") if key in self._opening}
        if "output_text" in response:
            parts = (part for item in response["output"] for part in objects(item.get("content")))
            response["output_text"] = "".join(str(p.get("text")) for p in parts if p.get("type") == "output_text")
        # A stream has already announced the first round's id. A plain reply keeps the last round's, which is the one
        # that a follow-up must name.
        if not self._body and "id" in self._opening:
            response["id"] = self._opening["id"]
        if isinstance(response.get("usage"), dict):
            add_total(response["usage"], self._usages, "input_tokens", "output_tokens")
        return response

    def _output(self) -> list[Json]:
        kept = (item for item in self._shown if not (item.void and self._keeps_closed_items))
        return [voided(item.value) if item.void else item.value for item in kept]

    def feed_body(self, body: bytes) -> None:
        said = self._said
        said.response = said.ending = parse(body) or {}
        said.failed = not isinstance(said.response.get("output"), list) or said.response.get("status") == "failed"
        self._opening = self._opening or said.response
        self._body = body
        self._complete_items()

    def end_round(self) -> Round:
        said = self._last = self._said
        usage = _usage(as_object(said.response.get("usage")))
        self._usages += [usage] if usage else []
        self._said, self._rounds = _Said(), self._rounds + 1
        calls = [(item.ours, call) for item in said.items.values() if (call := read_call(item.value))]
        answered = {item.value.get("call_id") for item in said.items.values() if not read_call(item.value)}
        return Round(
            messages=tuple(wire.dumps(self._as_input(item.value)) for item in said.items.values() if item.value),
            hidden=tuple(call for ours, call in calls if ours),
            client_calls=any(not ours and call.id not in answered for ours, call in calls),
            usage=usage,
            complete=said.ending is not None,
            failed=said.failed,
            stored_as=(str(self._opening.get("id")), str(said.response.get("id"))) if self._stored else (),
        )

    def _as_input(self, value: Json) -> Json:
        item = {key: given for key, given in value.items() if given is not None}
        # Reasoning that is neither stored nor carried in the item cannot be sent back.
        lost = is_reasoning(item) and not (self._stored or item.get("encrypted_content") or item.get("content"))
        return voided(item) if lost else item

    def finish(self) -> bytes:
        last = self._last
        if self._body:
            return wire.dumps(self._public()) if self._hidden and "output" in last.response else self._body
        if not self._hidden or last.ending is None:
            return b""
        return self._send(None, {**last.ending, "response": self._public()}) + last.trailer

    def fail(self, message: str) -> bytes:
        # The SDKs raise on an event with an `error` object; Codex reads only `response.failed`.
        error = {"code": "server_error", "message": message}
        events: list[Json] = [{"type": "error", **error, "param": None, "error": {"type": "server_error", **error}}]
        response = {**self._public(), "status": "failed", "error": error}
        events.append({"type": "response.failed", "response": response})
        return b"".join(named({**data, "sequence_number": self._sequence + at}) for at, data in enumerate(events, 1))

    def echo(self) -> tuple[bytes, ...]:
        return tuple(wire.dumps(item) for item in self._output() if item)


def _usage(usage: Json) -> Usage | None:
    details = as_object(usage.get("input_tokens_details"))
    if (prompt := number(usage.get("input_tokens"))) is None:
        return None
    written = number(details.get("cache_write_tokens")) or 0
    return Usage(prompt, number(details.get("cached_tokens")), written, number(usage.get("output_tokens")) or 0)
