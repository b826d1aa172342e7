"""opencode's sessions, from its storage or from `opencode export`. They are read as Messages, whatever the provider.

Up to version 1, a message has `info` and `parts`. From version 2 it has a `type`, and a reply has its parts in
`content`. In both, a part that is a tool call also holds its result.
"""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress

from memex.dialects.replies import as_object, number, objects
from memex.errors import BadInput
from memex.readers.blocks import Builder, media_block
from memex.readers.conversation import Conversation, Json, Skipped, seconds

_NEVER_SENT = ("step-start", "step-finish", "snapshot", "patch", "agent", "retry", "subtask", "compaction")
_SETTINGS = ("agent-switched", "model-switched", "location-switched", "idle")
_READ_INTO_TEXT = ("text/plain", "application/x-directory")
"""Version 1 puts such an attachment's text into parts of its own."""


def knows(record: Json) -> bool:
    is_session = str(as_object(record.get("info")).get("id")).startswith("ses") and "messages" in record
    return is_session or ("sessionID" in record and ("role" in record or "messageID" in record))


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Each session and subagent. A compaction starts a conversation from its summary and the messages that it kept."""
    for record in records:
        if "sessionID" in record:
            raise BadInput(
                "this is one piece of an opencode session, whose text lies in other files. Name opencode's whole data "
                "folder, such as ~/.local/share/opencode."
            )
        info = as_object(record.get("info"))
        name = f"{'subagent ' * bool(info.get('parentID'))}{info.get('title') or ''}"
        yield from (part.build(name) for part in _stretches(objects(record.get("messages")), skipped))


def _stretches(messages: list[Json], skipped: Skipped) -> Iterator[Builder]:
    part, kept = Builder(), list[Json]()
    for at, message in enumerate(messages):
        info = _info(message)
        if marker := next((one for one in objects(message.get("parts")) if one.get("type") == "compaction"), None):
            ids = [_info(earlier).get("id") for earlier in messages[:at]]
            kept = messages[ids.index(first) : at] if (first := marker.get("tail_start_id")) and first in ids else []
        if summary := _summary(message):
            yield part
            part = part.fork(0)
            part.add("user", summary, _time(info))
            for earlier in kept:
                _add(part, earlier, Skipped())
            part.inherited = len(part.messages)
        else:
            _add(part, message, skipped)
    yield part


def _summary(message: Json) -> str:
    """What a finished compaction wrote, if this message is one."""
    info = _info(message)
    if message.get("type") == "compaction" and message.get("status", "completed") == "completed":
        return "\n\n".join(str(message[key]) for key in ("summary", "recent") if message.get(key))
    if info.get("role") == "assistant" and info.get("summary") is True and not info.get("error"):
        return "\n".join(str(one.get("text")) for one in objects(message.get("parts")) if one.get("type") == "text")
    return ""


def _add(part: Builder, message: Json, skipped: Skipped) -> None:
    info = _info(message)
    kind, time = info.get("role") or info.get("type"), _time(info)
    if kind == "assistant":
        _add_reply(part, info, objects(message.get("parts") or message.get("content")), skipped)
    elif "parts" in message:
        part.add("user", [block for one in objects(message["parts"]) for block in _blocks(one, skipped)], time)
    elif kind in ("user", "synthetic", "skill", "system"):
        pieces = [*objects(message.get("skills")), message]
        part.add("user", [{"type": "text", "text": one.get("text")} for one in pieces], time)
        part.add("user", [block for file in objects(message.get("files")) for block in _attached(file, skipped)], time)
    elif kind == "shell":
        output = as_object(message.get("output")).get("output") or message.get("output") or ""
        part.add("user", f"$ {message.get('command')}\n```\n{output}\n```", time)
    elif kind not in (*_SETTINGS, "compaction"):
        skipped["of an unknown kind"] += 1


def _add_reply(part: Builder, info: Json, pieces: list[Json], skipped: Skipped) -> None:
    usage = as_object(info.get("tokens"))
    prompt_tokens = sum(number(n) or 0 for n in (usage.get("input"), *as_object(usage.get("cache")).values()))
    part.answered(info.get("modelID") or as_object(info.get("model")).get("id"), prompt_tokens)
    began, ended = _time(info), seconds(as_object(info.get("time")).get("completed"))
    results: list[Json] = []
    for piece in pieces:
        if piece.get("type") == "step-start":  # Early versions keep all of a turn's steps in one message.
            part.add("user", results, began)
            results = []
        part.add("assistant", _blocks(piece, skipped), began)
        results += [_result(piece, skipped)] if piece.get("type") == "tool" else []
    part.add("user", results, ended or began)


def _blocks(piece: Json, skipped: Skipped) -> list[Json]:
    kind = piece.get("type")
    if kind == "text" and not piece.get("ignored"):
        return [{"type": "text", "text": piece.get("text")}]
    if kind == "reasoning":
        return [{"type": "thinking", "thinking": piece["text"], "signature": ""}] if piece.get("text") else []
    if kind == "tool":
        name, arguments = piece.get("tool") or piece.get("name"), as_object(as_object(piece.get("state")).get("input"))
        return [{"type": "tool_use", "id": piece.get("callID") or piece.get("id"), "name": name, "input": arguments}]
    if kind == "file":
        return [] if piece.get("mime") in _READ_INTO_TEXT else _attached(piece, skipped)
    if kind not in _NEVER_SENT:
        skipped["shown to the user only" if kind == "text" else "of an unknown kind"] += 1
    return []


def _result(call: Json, skipped: Skipped) -> Json:
    state = as_object(call.get("state"))
    error, failed = (
        as_object(state.get("error")).get("message") or state.get("error"),
        state.get("status") != "completed",
    )
    text = state.get("output") or error or ("The call did not finish." if failed else "")
    pieces = [{"type": "text", "text": str(text)}, *objects(state.get("content")), *objects(state.get("attachments"))]
    blocks = [block for one in pieces for block in _blocks(one, skipped) if block.get("text") != ""]
    result = {"type": "tool_result", "tool_use_id": call.get("callID") or call.get("id"), "content": blocks}
    return result | ({"is_error": True} if failed else {})


def _attached(file: Json, skipped: Skipped) -> list[Json]:
    mime, address = str(file.get("mime")), str(file.get("url") or file.get("uri"))
    data = file.get("data") or (address.partition(";base64,")[2] if address.startswith("data:") else "")
    if data and mime in _READ_INTO_TEXT:
        with suppress(ValueError):
            return [{"type": "text", "text": base64.b64decode(str(data)).decode(errors="replace")}]
    if data and (mime.startswith("image/") or mime == "application/pdf"):
        return [media_block(mime, data)]
    skipped["an attached file whose content the session does not hold"] += 1
    return []


def _info(message: Json) -> Json:
    return as_object(message.get("info")) or message


def _time(info: Json) -> float | None:
    return seconds(as_object(info.get("time")).get("created"))
