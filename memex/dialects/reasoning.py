"""Reasoning items of the Responses API, which are valid only when followed by the item that they led to.

If that item is a call to a memory tool, the client never sees it, so the reasoning must not go upstream again. But its
summary may already have been streamed to the client. Such an item is *voided*: it is closed as incomplete and with no
encrypted content, and is left out when the client sends it back.

The provider would refuse a voided item if the client later went to it without Memex. So for a client that is known to
keep only closed items, the item is never closed at all.
"""

from collections.abc import Sequence

from memex.dialects import wire
from memex.dialects.replies import Json, as_object


def is_reasoning(item: Json) -> bool:
    """Whether an item is a reasoning item."""
    return item.get("type") == "reasoning"


def voided(item: Json) -> Json:
    """Mark a reasoning item as one never to send upstream. It sets two fields, as clients keep one or the other."""
    return {**item, "encrypted_content": "", "status": "incomplete"}


def is_void(raw: bytes) -> bool:
    """Whether an input item came from `voided`."""
    if b'"reasoning"' not in raw or (b'""' not in raw and b'"incomplete"' not in raw):
        return False
    item = as_object(wire.loads(raw))
    sealed = item.get("encrypted_content")
    return is_reasoning(item) and not sealed and (sealed == "" or item.get("status") == "incomplete")


def without_void(items: Sequence[bytes]) -> list[bytes]:
    """The input without its voided reasoning, and without what the provider would refuse once that is gone.

    That means any reasoning directly before it, and the ids of the calls and replies that follow it.
    """
    kept: list[bytes] = []
    bereft = False
    for raw in items:
        if is_void(raw):
            while kept and is_reasoning(as_object(wire.loads(kept[-1]))):
                kept.pop()
            bereft = True
            continue
        if bereft:
            item = as_object(wire.loads(raw))
            calls = item.get("type") in ("function_call", "custom_tool_call")
            bereft = calls or item.get("role") == "assistant"
            # By an item's id the provider knows that reasoning came before it.
            if bereft and item.pop("id", None):
                raw = wire.dumps(item if calls else _plain(item))
        kept.append(raw)
    return kept


def _plain(message: Json) -> Json:
    """An output message in the form that needs no id."""
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text") or part.get("refusal") or "") for part in map(as_object, content))
    return {**{key: value for key, value in message.items() if key != "status"}, "content": content}
