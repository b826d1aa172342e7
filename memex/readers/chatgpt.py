"""`conversations.json`, or `conversations-000.json` and so on, from ChatGPT's data export."""

from collections.abc import Iterable, Iterator

from memex.dialects.replies import as_object, objects
from memex.readers.conversation import Conversation, Json, Skipped
from memex.readers.threads import ATTACHMENT, THINKING, TOOL_TRAFFIC, chat, thread, turn


def knows(record: Json) -> bool:
    return isinstance(record.get("mapping"), dict)


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Read what the user and the assistant said to each other, preceded by the user's custom instructions."""
    for record in records:
        if not knows(record):
            skipped["of an unknown kind"] += 1
            continue
        nodes = {key: as_object(node) for key, node in record["mapping"].items()}
        messages = (
            as_object(node.get("message")) for node in thread(nodes, record.get("current_node"), "parent", skipped)
        )
        turns = [said for message in messages if message and (said := _turn(message, skipped))]
        yield chat(record.get("title"), turns, record.get("default_model_slug"))


def _turn(message: Json, skipped: Skipped) -> tuple[Json, object] | None:
    role, content = as_object(message.get("author")).get("role"), as_object(message.get("content"))
    kind, time = content.get("content_type"), message.get("create_time")
    if role not in ("system", "user", "assistant") or message.get("recipient", "all") != "all":
        skipped[TOOL_TRAFFIC] += 1
    elif kind in ("thoughts", "reasoning_recap"):
        skipped[THINKING] += 1
    elif kind in ("user_editable_context", "model_editable_context"):
        return turn("system", map(content.get, ("user_profile", "user_instructions", "model_set_context")), time)
    elif isinstance(parts := content.get("parts"), list):
        # A part that is an object is a transcript of speech, which has text, or else points to an image or a recording.
        pointers = [part for part in objects(parts) if "text" not in part]
        skipped[ATTACHMENT] += max(len(pointers), len(objects(as_object(message.get("metadata")).get("attachments"))))
        return turn(role, (part.get("text") if isinstance(part, dict) else part for part in parts), time)
    elif "text" in content:
        return turn(role, [content["text"]], time)
    else:
        skipped["of an unknown kind"] += 1
    return None
