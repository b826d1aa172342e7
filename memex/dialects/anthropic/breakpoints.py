"""Anthropic's cache breakpoints, in its own API and in the Chat Completions of gateways that reach Claude.

The provider writes a cache entry only at a block that carries `cache_control`, and reads one only if it lies at most 20
blocks ahead of such a marker. A request may carry very few markers, so they go where they save the most.
"""

from collections.abc import Iterator, Mapping, Sequence

from memex.dialects import gaps, wire
from memex.dialects.anthropic import thinking
from memex.dialects.caching import Heads
from memex.dialects.replies import Json, as_object, objects

_KEY = "cache_control"
_LOOK_BACK_BLOCKS = 20


def blocks(message: Json) -> list[Json]:
    """A message's content as blocks, however it was written."""
    content = message.get("content")
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else objects(content)


def markers(entries: Sequence[Json]) -> Iterator[Json]:
    """The blocks or tools that carry a breakpoint, in order, those inside results included."""
    return (entry for entry in _flat(entries) if entry.get(_KEY))


def place(
    messages: Sequence[bytes], fields: Mapping[str, bytes], limit: int, heads: Heads, *, chat: bool = False
) -> list[bytes]:
    """The messages with their most useful breakpoints, at most `limit` in the whole request.

    The client's markers on the tools and the system prompt stay, since its other conversations read those entries.
    """
    view = _View(messages, chat)
    automatic = as_object(wire.field(fields, _KEY))
    marked = [wire.loads(fields[key]) for key in ("tools", "system") if b'"cache_control"' in fields.get(key, b"")]
    own = [(at, block) for at in view.marked() for block in markers(view.blocks(at))]
    theirs = [(at, block) for at, block in own if at >= heads.system]
    ahead = len(own) - len(theirs) + sum(len(list(markers(objects(entries)))) for entries in marked)
    last = len(messages) - 1
    # The entry that this request should read, and the first marker behind it.
    cached, nearest = (heads.reused - 1 if heads.first_request else view.previous_end()), last
    if heads.first_request and heads.stable >= heads.reused:
        nearest = heads.stable - 1
    wanted = [
        # This request's end writes the entry that the next one reads.
        *([] if automatic else view.end(last)),
        *(view.end(cached) if cached >= 0 and view.distance(cached, nearest) >= _LOOK_BACK_BLOCKS else []),
        *view.end(min(heads.stable, last) - 1),
        *reversed(theirs),
        *([] if ahead else view.end(heads.system - 1) or view.markable(0)[:1]),
        *view.end(min(heads.prefix, last) - 1),
    ]
    chosen = dict(list({id(block): at for at, block in wanted}.items())[: max(0, limit - ahead - bool(automatic))])
    chosen |= {id(block): at for at, block in own if at < heads.system}
    # A longer-lived entry may not follow a shorter one, so ours live as long as the client's next.
    control = automatic or (theirs[-1][1][_KEY] if theirs else {"type": "ephemeral"})
    result = list(messages)
    for at in sorted({*chosen.values(), *view.marked()}, reverse=True):
        changed = at in view.respelled
        for block in reversed(list(_flat(view.blocks(at)))):
            if id(block) not in chosen:
                changed |= block.pop(_KEY, None) is not None
            elif block.get(_KEY):
                control = block[_KEY]
            else:
                block[_KEY], changed = control, True
        if changed:
            result[at] = wire.dumps(view.message(at))
    return result


def _flat(entries: Sequence[Json]) -> Iterator[Json]:
    for entry in entries:
        yield from _flat(objects(entry.get("content")) or objects(as_object(entry.get("source")).get("content")))
        yield entry


class _View:
    """The messages of a request, each parsed only when it is looked at."""

    def __init__(self, raws: Sequence[bytes], chat: bool) -> None:
        self._raws, self._chat = raws, chat
        self._parsed: dict[int, Json] = {}
        self.respelled: set[int] = set()
        """The messages that carried a marker outside their content, as some gateways allow."""

    def message(self, at: int) -> Json:
        if at not in self._parsed:
            value = self._parsed[at] = as_object(wire.loads(self._raws[at]))
            if content := blocks(value):
                value["content"] = content
            for holder in (*objects(value.get("tool_calls")), value):
                if control := holder.pop(_KEY, None):
                    self.respelled.add(at)
                    (content or [{}])[-1][_KEY] = control
        return self._parsed[at]

    def blocks(self, at: int) -> list[Json]:
        return objects(self.message(at).get("content"))

    def marked(self) -> list[int]:
        return [at for at, raw in enumerate(self._raws) if b'"cache_control"' in raw]

    def markable(self, at: int) -> list[tuple[int, Json]]:
        if gaps.ends_with_turn(self.message(at)):
            return []
        if self._chat:
            # Gateways pass a marker on only from a text part, and may move a later system message to the front.
            moves = self.message(at).get("role") in ("system", "developer") and not self._opens(at)
            return [] if moves else [(at, b) for b in self.blocks(at) if b.get("type") == "text" and b.get("text")]
        # A call that a program made is no part of the prompt, and neither is its result.
        asked = self.blocks(at - 1) if at and b'"caller"' in self._raws[at - 1] else []
        unseen = {b.get("id") for b in (*asked, *self.blocks(at)) if as_object(b.get("caller")).get("tool_id")}
        seen = (b for b in self.blocks(at) if not (unseen and b.get("tool_use_id", b.get("id")) in unseen))
        return [(at, b) for b in seen if b.get("type") not in thinking.BLOCKS and b.get("text") != ""]

    def end(self, at: int) -> list[tuple[int, Json]]:
        """The last block up to this message that can carry a breakpoint, if there is one."""
        return next((found[-1:] for index in range(at, -1, -1) if (found := self.markable(index))), [])

    def previous_end(self) -> int:
        """The index of the message with which the request before this one ended, ahead of the newest reply."""
        newest = range(len(self._raws) - 2, 0, -1)
        return next((at - 1 for at in newest if self.message(at).get("role") == "assistant"), -1)

    def distance(self, start: int, end: int) -> int:
        """How many blocks the provider counts after message `start`, up to the end of message `end`."""
        between = range(start + 1, end + 1)
        return sum(len(self.blocks(at)) + len(objects(self.message(at).get("tool_calls"))) for at in between)

    def _opens(self, at: int) -> bool:
        return all(self.message(index).get("role") in ("system", "developer") for index in range(at))
