"""`conversations.json` from Claude.ai's data export."""

from collections.abc import Iterable, Iterator

from memex.dialects.replies import objects
from memex.readers.conversation import Conversation, Json, Skipped
from memex.readers.threads import ATTACHMENT, THINKING, TOOL_TRAFFIC, chat, thread, turn

_LEFT_OUT = {"thinking": THINKING, "tool_use": TOOL_TRAFFIC, "tool_result": TOOL_TRAFFIC}


def knows(record: Json) -> bool:
    return isinstance(record.get("chat_messages"), list)


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Read the text of each turn, preceded by the text of the files attached to it."""
    for record in records:
        if not knows(record):
            skipped["of an unknown kind"] += 1
            continue
        messages = objects(record["chat_messages"])
        if any(message.get("parent_message_uuid") for message in messages):
            nodes = {str(message.get("uuid")): message for message in messages}
            messages = thread(nodes, record.get("current_leaf_message_uuid"), "parent_message_uuid", skipped)
        yield chat(record.get("name"), [_turn(message, skipped) for message in messages], record.get("model"))


def _turn(message: Json, skipped: Skipped) -> tuple[Json, object]:
    files = [text for file in objects(message.get("attachments")) if (text := file.get("extracted_content"))]
    # `files` lists every upload, and `attachments` those whose text the export holds.
    skipped[ATTACHMENT] += max(0, len(objects(message.get("files"))) - len(files))
    said = []
    for block in objects(message.get("content")):
        if block.get("text"):
            said.append(block["text"])
        elif (kind := str(block.get("type"))) not in ("text", "token_budget"):
            skipped[_LEFT_OUT.get(kind, "of an unknown kind")] += 1
    return turn(str(message.get("sender")), [*files, *(said or [message.get("text")])], message.get("created_at"))
