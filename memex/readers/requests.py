"""Message lists and request bodies of the three APIs, one to a file or one to a line."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from memex.dialects import wire
from memex.dialects.caching import asked
from memex.dialects.replies import as_object, objects
from memex.errors import BadInput
from memex.readers.conversation import Conversation, Json, Skipped, seconds

_LIST_KEYS = ("messages", "traj", "input")
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")
_KEPT_FIELDS = ("model", "tools")
_CLINES_OWN = ("ts", "id", "modelInfo", "metrics")
"""The fields that Cline stores on each message, and does not send."""
_MOST_OPEN, _MOST_OPEN_BYTES = 1000, 32 << 20


@dataclass(frozen=True, slots=True)
class _Open:
    """A conversation that a later request may extend."""

    conversation: Conversation
    hashes: list[bytes]
    size_bytes: int
    number: int
    """The index of the record that began the conversation."""


def knows(record: Json) -> bool:
    return "role" in record or any(key in record for key in _LIST_KEYS)


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Read request bodies. One that extends an earlier body continues its conversation, whatever came between.

    To bound memory in a long log, only the most recently extended conversations can still be continued.
    """
    waiting: list[_Open] = []
    for number, body in enumerate(_bodies(records, skipped)):
        one, raw = _conversation(body), wire.dumps(body)
        # Compare message hashes and not bytes, since clients move their cache markers.
        hashes = [wire.content_hash(message) for message in one.messages]
        begun = [old for old in waiting if hashes[: len(old.hashes)] == old.hashes]
        earlier = max(begun, key=lambda old: old.number, default=None)
        waiting = [old for old in waiting if old is not earlier]
        caching = asked(wire.split_object(raw), (), list(map(wire.dumps, one.messages)))
        one = replace(one, long_cache=caching.messages == "long")
        waiting.append(_Open(one, hashes, len(raw), earlier.number if earlier else number))
        while len(waiting) > _MOST_OPEN or sum(old.size_bytes for old in waiting[:-1]) > _MOST_OPEN_BYTES:
            yield waiting.pop(0).conversation
    yield from (old.conversation for old in sorted(waiting, key=lambda old: old.number))


def _bodies(records: Iterable[Json], skipped: Skipped) -> Iterator[Json]:
    """Yield the request bodies. If a record is a bare message, the rest of the file is one conversation."""
    rest, unknown = iter(records), list[Json]()
    for record in rest:
        if "role" in record:
            yield {"messages": [*unknown, record, *rest]}
            return
        if knows(record):
            skipped["of an unknown kind"] += len(unknown)
            unknown = []
            yield record
        else:
            unknown.append(record)
    skipped["of an unknown kind"] += len(unknown)


def _conversation(body: Json) -> Conversation:
    key = next(key for key in _LIST_KEYS if key in body)
    messages = [{"role": "user", "content": body[key]}] if key == "input" and isinstance(body[key], str) else body[key]
    if not isinstance(messages, list) or not messages:
        raise BadInput(f"expected a list of messages under '{key}'.")
    is_ours = "dialect" in as_object(body.get("session"))
    times = [seconds(as_object(message).get("ts") or as_object(message).get("timestamp")) for message in messages]
    messages = messages if is_ours else list(map(_as_sent, messages))
    dialect, prompt = _dialect(body, messages), body.get("system") or body.get("instructions")
    if prompt:
        messages, times = [{"role": "system", "content": prompt}, *messages], [None, *times]
    fields = {key: body[key] for key in _KEPT_FIELDS if body.get(key)}
    exported: Json = {key: body[key] for key in ("session", "reply") if key in body} if is_ours else {}
    return Conversation("", messages, fields, dialect, times if any(times) else (), exported=exported)


def _as_sent(message: object) -> object:
    if isinstance(message, dict) and "ts" in message:
        return {key: value for key, value in message.items() if key not in _CLINES_OWN}
    return message


def _dialect(body: Json, messages: list[object]) -> str:
    if named := as_object(body.get("session")).get("dialect"):
        return str(named)
    items = objects(messages)
    parts = [part.get("type") for item in items for part in objects(item.get("content"))]
    if "input" in body or any(part in _RESPONSES_PARTS for part in parts) or any("call_id" in item for item in items):
        return "responses"
    schemas = any("input_schema" in tool for tool in objects(body.get("tools")))
    return "messages" if "system" in body or schemas or any(part in _MESSAGES_BLOCKS for part in parts) else "chat"
