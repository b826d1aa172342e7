"""The chats that Open WebUI exports as JSON.

From version 0.10 a reply's `content` is empty, and its text and tool calls are Responses items in `output`.
"""

from collections.abc import Iterable, Iterator

from memex.dialects import wire
from memex.dialects.replies import as_object, objects
from memex.readers.conversation import Conversation, Json, Skipped
from memex.readers.threads import ATTACHMENT, THINKING, TOOL_TRAFFIC, chat, thread, turn


def knows(record: Json) -> bool:
    saved = as_object(record.get("chat")) or record
    return "messages" in as_object(saved.get("history")) or (saved is not record and "messages" in saved)


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Each chat's current branch, without the ids and times that the app never sends to a model."""
    for record in records:
        saved = as_object(record.get("chat")) or record
        history = as_object(saved.get("history"))
        nodes = {key: as_object(node) for key, node in as_object(history.get("messages")).items()}
        messages = thread(nodes, history.get("currentId"), "parentId", skipped) or objects(saved.get("messages"))
        skipped["of an unknown kind"] += not (messages or knows(record))
        turns = [turn("system", [as_object(saved.get("params")).get("system")], None)]
        for message in messages:
            skipped[ATTACHMENT] += len(objects(message.get("files")))
            texts, time = _texts(message.get("content"), skipped), message.get("timestamp")
            if any(text.strip() for text in texts):
                turns.append(turn(str(message.get("role")), texts, time))
            else:
                turns += ((said, time) for said in _from_output(objects(message.get("output")), skipped))
        model = next((message["model"] for message in messages if message.get("model")), None)
        yield chat(saved.get("title") or record.get("title"), turns, model)


def _from_output(items: list[Json], skipped: Skipped) -> list[Json]:
    """A reply's steps as Chat Completions messages. A call and its result count only together."""
    kinds = ("function_call", "function_call_output")
    called, answered = ({str(item.get("call_id")) for item in items if item.get("type") == kind} for kind in kinds)
    paired, messages = called & answered, list[Json]()
    for item in items:
        kind, call_id = item.get("type"), str(item.get("call_id"))
        if kind == "message":
            messages.append(turn("assistant", _texts(item.get("content"), skipped), None)[0])
        elif kind == "function_call" and call_id in paired:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            function = {"name": item.get("name"), "arguments": wire.text(item.get("arguments") or "{}")}
            messages[-1].setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        elif kind == "function_call_output" and call_id in paired:
            messages.append(turn("tool", _texts(item.get("output"), skipped), None)[0] | {"tool_call_id": call_id})
        else:
            skipped[THINKING if kind == "reasoning" else TOOL_TRAFFIC] += 1
    return messages


def _texts(content: object, skipped: Skipped) -> list[str]:
    if not isinstance(content, list):
        return [wire.text(content)] if content else []
    texts = [text for part in objects(content) if isinstance(text := part.get("text", part.get("refusal")), str)]
    skipped[ATTACHMENT] += len(content) - len(texts)
    return texts
