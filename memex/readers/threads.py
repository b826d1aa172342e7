"""Finds the thread that the user last saw, in the tree in which a chat app keeps every edit and regeneration."""

from collections.abc import Iterable, Mapping

from memex.readers.conversation import Conversation, Json, Skipped, seconds

ATTACHMENT = "an image or a file that was attached"
THINKING = "the model's thinking"
TOOL_TRAFFIC = "between the app and its tools"


def thread(nodes: Mapping[str, Json], leaf: object, parent_key: str, skipped: Skipped) -> list[Json]:
    """The nodes from the root to `leaf`, or to the newest node if there is no such leaf."""
    key, path = str(leaf) if str(leaf) in nodes else next(reversed(list(nodes)), ""), dict[str, Json]()
    while key in nodes and key not in path:
        path[key] = nodes[key]
        key = str(nodes[key].get(parent_key))
    skipped["an earlier version of a message that was edited or regenerated"] += len(nodes) - len(path)
    return list(reversed(path.values()))


def turn(role: str, texts: Iterable[object], time: object) -> tuple[Json, object]:
    """A message of plain text, with its time."""
    return {"role": role, "content": "\n\n".join(text for text in texts if isinstance(text, str) and text)}, time


def chat(title: object, turns: Iterable[tuple[Json, object]], model: object = None) -> Conversation:
    """A Chat Completions history from each message and its time. Messages that hold nothing are left out."""
    said = [(m, time) for m, time in turns if m["content"].strip() or m.get("tool_calls") or m["role"] == "tool"]
    fields = {"model": model} if model and isinstance(model, str) else {}
    return Conversation(str(title or ""), [m for m, _ in said], fields, times=[seconds(time) for _, time in said])
