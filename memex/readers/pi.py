"""The logs of the coding agent pi, from `~/.pi/agent/sessions`. They are read as Messages, whatever the provider."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memex.dialects.replies import as_object, number
from memex.readers.blocks import Builder, as_blocks
from memex.readers.conversation import Conversation, Json, Skipped, seconds

_SETTINGS = ("session", "model_change", "thinking_level_change", "label", "session_info", "custom")


def knows(record: Json) -> bool:
    return record.get("type") == "session" and "cwd" in record


def read(records: Sequence[Json], skipped: Skipped) -> Iterator[Conversation]:
    """A compaction starts a conversation from its summary and the messages that it kept. So does a branch."""
    part = Builder()
    starts: dict[object, int] = {}
    """By a line's index and by its id: how many of the part's messages precede it."""
    ends: dict[str, tuple[Builder, int]] = {}
    """By a line's id: the part that it went into, and that part's length after it."""
    for index, record in enumerate(records):
        kind, key, time = record.get("type"), str(record.get("id")), seconds(record.get("timestamp"))
        source, length = ends.get(str(record.get("parentId")), (part, len(part.messages)))
        if "id" in record and (source is not part or length < len(part.messages)):
            yield part.build()
            part = source.fork(length)
        starts[index] = starts[key] = len(part.messages)
        if kind == "compaction":
            yield part.build()
            first = record.get("firstKeptEntryId") or record.get("firstKeptEntryIndex")
            kept = starts.get(first if isinstance(first, int) else str(first), len(part.messages))
            part, starts = _compacted(part, str(record.get("summary")), kept, time), {}
        elif kind == "message":
            _add(part, as_object(record.get("message")), time)
        elif kind in ("branch_summary", "custom_message"):
            part.add("user", record.get("summary") or record.get("content"), time)
        elif kind not in _SETTINGS:
            skipped["of an unknown kind"] += 1
        ends[key] = part, len(part.messages)
    yield part.build()


def _compacted(old: Builder, summary: str, kept: int, time: float | None) -> Builder:
    part = old.fork(0)
    part.add("user", summary, time)
    for message in old.messages[kept:]:
        part.add(message["role"], message["content"], time)
    return replace(part, inherited=len(part.messages))


def _add(part: Builder, message: Json, time: float | None) -> None:
    role, blocks = message.get("role"), [_block(block) for block in as_blocks(message.get("content"))]
    if role == "toolResult":
        result = {"type": "tool_result", "tool_use_id": message.get("toolCallId"), "content": blocks}
        part.add("user", [result | ({"is_error": True} if message.get("isError") else {})], time)
    elif role == "bashExecution":
        part.add("user", f"$ {message.get('command')}\n```\n{message.get('output')}\n```", time)
    elif role != "assistant":
        part.add("user", blocks, time)
    elif message.get("stopReason") not in ("aborted", "error"):  # The client does not send these back.
        usage = as_object(message.get("usage"))
        part.answered(
            message.get("model"), sum(number(usage.get(k)) or 0 for k in ("input", "cacheRead", "cacheWrite"))
        )
        part.add("assistant", blocks, time)


def _block(block: Json) -> Json:
    kind = block.get("type")
    if kind == "toolCall":
        return {"type": "tool_use", "id": block.get("id"), "name": block.get("name"), "input": block.get("arguments")}
    if kind == "thinking":
        return {"type": kind, "thinking": block.get("thinking"), "signature": block.get("thinkingSignature")}
    if kind == "image":
        return {
            "type": kind,
            "source": {"type": "base64", "media_type": block.get("mimeType"), "data": block.get("data")},
        }
    return {"type": kind, "text": block.get("text")}
