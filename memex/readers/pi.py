"""The logs of the coding agent pi, from `~/.pi/agent/sessions`. They are read as Messages, whatever the provider."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from memex.dialects.replies import as_object, number
from memex.readers.blocks import Builder, as_blocks, media_block
from memex.readers.conversation import Conversation, Json, Skipped, seconds

_SETTINGS = ("session", "model_change", "thinking_level_change", "label", "session_info", "custom", "usage")


@dataclass(frozen=True, slots=True)
class _Said:
    """A line of the log that reaches the model."""

    line: int
    message: Json
    time: float | None


@dataclass(frozen=True, slots=True)
class _Stretch:
    """A history that only grows. Its first `inherited` lines came from an earlier one."""

    said: list[_Said]
    inherited: int = 0


def knows(record: Json) -> bool:
    return record.get("type") == "session" and "cwd" in record


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Read one log. A new conversation starts at each compaction, branch or `context_edit`."""
    first = Builder()
    for stretch in _stretches(records, skipped):
        part = first.fork(0)
        for at, said in enumerate(stretch.said):
            _add(part, said)
            part.inherited = len(part.messages) if at < stretch.inherited else part.inherited
        # Only the first reply's usage shows the unlogged tokens. Later stretches repeat replies to other histories.
        first = part if first.unlogged_tokens is None else first
        yield part.build()


def _stretches(records: Iterable[Json], skipped: Skipped) -> Iterator[_Stretch]:
    stretch = _Stretch([])
    ends: dict[str, tuple[int, _Stretch, int]] = {}
    """By a line's id: its number, the stretch that it went into, and that stretch's length after it."""
    for line, record in enumerate(records):
        _, parent, length = ends.get(str(record.get("parentId")), (0, stretch, len(stretch.said)))
        if "id" in record and (parent is not stretch or length < len(stretch.said)):
            yield stretch
            stretch = _Stretch(parent.said[:length], length)
        kind, time, changed = record.get("type"), seconds(record.get("timestamp")), stretch.said
        if kind == "compaction":
            kept = ends.get(str(record.get("firstKeptEntryId")), (number(record.get("firstKeptEntryIndex")),))[0]
            summary = _Said(line, {"role": "summary", "content": record.get("summary")}, time)
            changed = _compacted(stretch.said, summary, line if kept is None else kept)
        elif kind == "context_edit":
            changed = _edited(stretch.said, ends.get(str(record.get("targetId")), (-1,))[0], record.get("replacement"))
        elif message := _message(record, skipped):
            stretch.said.append(_Said(line, message, time))
        if changed != stretch.said:
            # Several edits in a row make one change: the model saw none of the histories between them.
            yield from [stretch] if len(stretch.said) > stretch.inherited else ()
            stretch = _Stretch(changed, len(changed))
        if "id" in record:
            ends[str(record["id"])] = line, stretch, len(stretch.said)
    yield stretch


def _compacted(said: list[_Said], summary: _Said, first_kept: int) -> list[_Said]:
    system = [one for one in said if one.message.get("role") == "system"]
    kept = [one for one in said if one.line >= first_kept and one.message.get("role") not in ("system", "summary")]
    return [*system, summary, *(replace(one, time=summary.time) for one in kept)]


def _edited(said: list[_Said], line: int, replacement: object) -> list[_Said]:
    """Apply a `context_edit`. A replacement of null takes the line out of the model's context."""
    if replacement is None:
        return [one for one in said if one.line != line]
    content = {"content": as_object(replacement).get("content")}
    return [replace(one, message=one.message | content) if one.line == line else one for one in said]


def _message(record: Json, skipped: Skipped) -> Json | None:
    kind, message = record.get("type"), as_object(record.get("message"))
    if kind in ("branch_summary", "custom_message"):
        return {"role": "user", "content": record.get("summary") or record.get("content")}
    if kind != "message":
        skipped["of an unknown kind"] += kind not in _SETTINGS
    elif message.get("stopReason") in ("aborted", "error") or message.get("excludeFromContext"):
        has_text = as_blocks(message.get("content")) or message.get("command")
        skipped["kept from the model by pi, as an aborted reply is"] += bool(has_text)
    else:
        return {key: value for key, value in message.items() if key != "details"}
    return None


def _add(part: Builder, said: _Said) -> None:
    message, time = said.message, said.time
    role = message.get("role")
    blocks = [_block(block) for block in as_blocks(message.get("content") or message.get("summary"))]
    if role == "toolResult":
        result = {"type": "tool_result", "tool_use_id": message.get("toolCallId"), "content": blocks}
        part.add("user", [result | ({"is_error": True} if message.get("isError") else {})], time)
    elif role == "bashExecution":
        part.add("user", f"$ {message.get('command')}\n```\n{message.get('output')}\n```", time)
    elif role == "system":
        sections = [{"type": "text", "text": text} for text in as_object(message.get("sections")).values()]
        part.add("system", [*blocks, *sections], time)
    elif role == "assistant":
        usage = as_object(message.get("usage"))
        prompt_tokens = sum(number(usage.get(key)) or 0 for key in ("input", "cacheRead", "cacheWrite"))
        part.answered(message.get("model"), prompt_tokens)
        part.add("assistant", blocks, time)
    else:
        part.add("user", blocks, time)


def _block(block: Json) -> Json:
    kind = block.get("type")
    if kind == "toolCall":
        return {"type": "tool_use", "id": block.get("id"), "name": block.get("name"), "input": block.get("arguments")}
    if kind == "thinking":
        return {"type": kind, "thinking": block.get("thinking"), "signature": block.get("thinkingSignature")}
    if kind == "image":
        return media_block(block.get("mimeType"), block.get("data"))
    return {"type": kind, "text": block.get("text")} if kind == "text" else block
