"""Keeps roles alternating, for models whose chat template accepts a user message only after an assistant's."""

from collections.abc import Sequence

from memex.config.model_specs import ModelSpec
from memex.dialects import wire
from memex.dialects.base import Dialect
from memex.dialects.gaps import NOTICE, Placed
from memex.dialects.replies import Json, objects


def alternating(view: Sequence[Placed], dialect: Dialect, spec: ModelSpec, text_type: str) -> list[bytes]:
    """The messages, with each user message that follows a gap merged into the user message before it.

    It cannot be merged into a tool result or into another person's message. In those cases a short notice in the
    assistant's role goes between the two.
    """
    messages: list[bytes] = []
    for message in view:
        before = dialect.read(messages[-1]).role if messages and message.after_gap and message.role == "user" else None
        if before == "user" and (first := wire.loads(messages[-1])).get("name") == message.value.get("name"):
            messages[-1] = _joined(first, message.value, spec, text_type)
        elif before in ("user", "tool"):
            messages += [dialect.note("assistant", NOTICE, spec), message.raw]
        else:
            messages.append(message.raw)
    return messages


def _joined(first: Json, second: Json, spec: ModelSpec, text_type: str) -> bytes:
    """Merge two user messages into one.

    For a model that takes cache markers, the content is always a list of parts. A marker needs a part to sit on, and
    the prompt must be the same wherever the markers are.
    """
    contents = first.get("content"), second.get("content")
    if all(isinstance(text, str) for text in contents) and not (spec.cache_breakpoints or spec.explicit_cache):
        return wire.dumps({**second, **first, "content": "\n\n".join(map(str, contents))})
    lists = ([{"type": text_type, "text": one}] if one and isinstance(one, str) else objects(one) for one in contents)
    return wire.dumps({**second, **first, "content": [part for parts in lists for part in parts]})
