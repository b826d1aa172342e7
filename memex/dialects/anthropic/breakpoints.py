"""Anthropic's cache breakpoints. It caches a prompt only up to a marked block, and allows few marks."""

from collections.abc import Iterator, Mapping, Sequence

from memex.dialects import wire
from memex.dialects.anthropic import thinking
from memex.dialects.replies import Json, as_object, objects

_KEY = "cache_control"
_LOOK_BACK_BLOCKS = 20
"""From a breakpoint, the provider tries this many blocks for an entry that an earlier request wrote."""


def blocks(message: Json) -> list[Json]:
    """A message's content as blocks, however it was written."""
    content = message.get("content")
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else objects(content)


def markers(entries: Sequence[Json]) -> Iterator[Json]:
    """The blocks or tools that carry a breakpoint, in order, those inside results included."""
    return (entry for entry in _flat(entries) if entry.get(_KEY))


def place(messages: Sequence[bytes], fields: Mapping[str, bytes], limit: int, head: int) -> list[bytes]:
    """The view with its most useful breakpoints, at most `limit` in the whole request.

    Those on the system prompt and the tools stay where they are. `head` messages stay the same all through the epoch.
    """
    view = _View(messages)
    automatic = as_object(wire.field(fields, _KEY))
    marked = [wire.loads(fields[key]) for key in ("tools", "system") if b'"cache_control"' in fields.get(key, b"")]
    ahead = [marker for entries in marked for marker in markers(objects(entries))]
    theirs = [(at, block) for at in view.marked() for block in markers(view.blocks(at))]
    last = len(messages) - 1
    previous = view.previous_end()
    far = sum(len(view.blocks(at)) for at in range(previous + 1, last + 1)) >= _LOOK_BACK_BLOCKS
    wanted = [
        # This request's end writes the entry that the next one reads.
        *([] if automatic else view.end(last)),
        *(view.end(previous) if far else []),
        *reversed(theirs),
        # An eviction changes all that follows the task, and leaves the tools and the system prompt.
        *([] if ahead else view.markable(0)[:1]),
        *view.end(min(head, last) - 1),
    ]
    free = max(0, limit - len(ahead) - bool(automatic))
    chosen = dict(list({id(block): at for at, block in wanted}.items())[:free])
    # A longer-lived entry may not follow a shorter one, so ours live as long as the client's next.
    control = automatic or (theirs[-1][1][_KEY] if theirs else {"type": "ephemeral"})
    result = list(messages)
    for at in sorted({*chosen.values(), *(at for at, _ in theirs)}, reverse=True):
        changed = False
        for block in reversed(list(_flat(view.blocks(at)))):
            if id(block) not in chosen:
                changed |= block.pop(_KEY, None) is not None
            elif block.get(_KEY):
                control = block[_KEY]
            else:
                block[_KEY], changed = control, True
        if changed:
            result[at] = wire.dumps({**view.message(at), "content": view.blocks(at)})
    return result


def _flat(entries: Sequence[Json]) -> Iterator[Json]:
    for entry in entries:
        yield from _flat(objects(entry.get("content")) or objects(as_object(entry.get("source")).get("content")))
        yield entry


class _View:
    """Parses only the messages that are looked at."""

    def __init__(self, raws: Sequence[bytes]) -> None:
        self._raws = raws
        self._parsed: dict[int, Json] = {}

    def message(self, at: int) -> Json:
        if at not in self._parsed:
            value = wire.loads(self._raws[at])
            self._parsed[at] = {**value, "content": blocks(value)}
        return self._parsed[at]

    def blocks(self, at: int) -> list[Json]:
        content: list[Json] = self.message(at)["content"]
        return content

    def marked(self) -> list[int]:
        return [at for at, raw in enumerate(self._raws) if b'"cache_control"' in raw]

    def markable(self, at: int) -> list[tuple[int, Json]]:
        if self.message(at).get("clear_at") == "next_user_message":
            return []
        # A call that a program made is no part of the prompt, and neither is its result.
        asked = self.blocks(at - 1) if at and b'"caller"' in self._raws[at - 1] else []
        unseen = {b.get("id") for b in (*asked, *self.blocks(at)) if as_object(b.get("caller")).get("tool_id")}
        seen = (b for b in self.blocks(at) if not (unseen and b.get("tool_use_id", b.get("id")) in unseen))
        return [(at, b) for b in seen if b.get("type") not in thinking.BLOCKS and b.get("text") != ""]

    def end(self, at: int) -> list[tuple[int, Json]]:
        """The last block up to this message that can carry a breakpoint, if there is one."""
        return next((found[-1:] for index in range(at, -1, -1) if (found := self.markable(index))), [])

    def previous_end(self) -> int:
        """Where the request before this one ended: ahead of the newest reply."""
        newest = range(len(self._raws) - 2, 0, -1)
        return next((at - 1 for at in newest if self.message(at).get("role") == "assistant"), -1)
