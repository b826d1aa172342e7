"""Places Anthropic's cache breakpoints, in its own API and in the two OpenAI APIs by which gateways reach Claude.

The provider writes a cache entry only at a block that carries a `cache_control` marker. It finds an existing entry only
if that entry ends at most 20 blocks before a marker. A request may carry very few markers, so they go where they save
the most.
"""

from collections.abc import Iterator, Mapping, Sequence

from memex.dialects import gaps, wire
from memex.dialects.anthropic import thinking
from memex.dialects.base import Changes
from memex.dialects.caching import Heads, input_parts, is_output, previous_length
from memex.dialects.replies import Json, as_object, objects

USUAL = {"type": "ephemeral"}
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
    messages: Sequence[bytes], fields: Mapping[str, bytes], api: str, changes: Changes, heads: Heads
) -> list[bytes]:
    """The messages with their most useful breakpoints, as many as the model allows in the whole request.

    The client's markers on the tools and the system prompt stay, since its other conversations read those entries.
    """
    view = _View(messages, api)
    automatic = as_object(wire.field(fields, _KEY))
    marked = [wire.loads(fields[key]) for key in ("tools", "system") if b'"cache_control"' in fields.get(key, b"")]
    own = [(at, block) for at in view.marked() for block in markers(view.blocks(at))]
    theirs = [(at, block) for at, block in own if at >= heads.system]
    ahead = len(own) - len(theirs) + sum(len(list(markers(objects(entries)))) for entries in marked)
    last = len(messages) - 1
    wanted = [
        # In order of priority. The first is the end of this request, which writes the entry that the next one reads. A
        # top-level marker (`automatic`) does that too, but some gateways to Responses drop it.
        *([] if automatic and api != "responses" else view.end(last)),
        *_out_of_reach(view, heads, messages),
        *view.end(min(heads.stable, last) - 1),
        *reversed(theirs),
        *([] if ahead else view.end(heads.system - 1) or view.markable(0)[:1]),
        *view.end(min(heads.prefix, last) - 1),
    ]
    free = max(0, changes.spec.cache_breakpoints - ahead - bool(automatic))
    chosen = dict(list({id(block): at for at, block in wanted}.items())[:free])
    chosen |= {id(block): at for at, block in own if at < heads.system}
    # A long-lived entry may not follow a short-lived one, so each of our markers copies the client's next marker.
    control = automatic or changes.marker or (theirs[-1][1][_KEY] if theirs else USUAL)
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


def _out_of_reach(view: "_View", heads: Heads, messages: Sequence[bytes]) -> list[tuple[int, Json]]:
    """The block where the previous cache entry ends, if no other marker is near enough to find it."""
    cached = (heads.reused if heads.first_request else previous_length(messages)) - 1
    nearest = heads.stable if heads.first_request and heads.stable > cached else len(messages)
    return view.end(cached) if cached >= 0 and view.distance(cached, nearest - 1) >= _LOOK_BACK_BLOCKS else []


def _flat(entries: Sequence[Json]) -> Iterator[Json]:
    for entry in entries:
        inner = entry.get("content") or entry.get("output") or as_object(entry.get("source")).get("content")
        yield from _flat(objects(inner))
        yield entry


class _View:
    """The messages of a request, each parsed only when it is looked at."""

    def __init__(self, raws: Sequence[bytes], api: str) -> None:
        self._raws, self._api = raws, api
        self._parsed: dict[int, Json] = {}
        self._blocks: dict[int, list[Json]] = {}
        self.respelled: set[int] = set()
        """The indexes of messages whose marker was moved into their content. Some gateways allow it outside."""

    def message(self, at: int) -> Json:
        if at not in self._parsed:
            value = self._parsed[at] = as_object(wire.loads(self._raws[at]))
            content = self._blocks[at] = self._parts(value)
            for holder in (*objects(value.get("tool_calls")), value):
                if not is_output(holder) and (control := holder.pop(_KEY, None)):
                    self.respelled.add(at)
                    (content or [{}])[-1][_KEY] = control
        return self._parsed[at]

    def blocks(self, at: int) -> list[Json]:
        self.message(at)
        return self._blocks[at]

    def marked(self) -> list[int]:
        return [at for at, raw in enumerate(self._raws) if b'"cache_control"' in raw]

    def markable(self, at: int) -> list[tuple[int, Json]]:
        if gaps.ends_with_turn(self.message(at)):
            return []
        if self._api != "messages":
            # Gateways take a marker on text or a tool's output, and may move a later system message to the front.
            moves = self.message(at).get("role") in ("system", "developer") and not self._opens(at)
            return [] if moves else [(at, block) for block in self.blocks(at) if block.get("text") or is_output(block)]
        # With programmatic tool calling, a call made by code is not part of the prompt, and neither is its result.
        asked = self.blocks(at - 1) if at and b'"caller"' in self._raws[at - 1] else []
        unseen = {b.get("id") for b in (*asked, *self.blocks(at)) if as_object(b.get("caller")).get("tool_id")}
        seen = (b for b in self.blocks(at) if not (unseen and b.get("tool_use_id", b.get("id")) in unseen))
        return [(at, b) for b in seen if b.get("type") not in thinking.BLOCKS and b.get("text") != ""]

    def end(self, at: int) -> list[tuple[int, Json]]:
        """The last block up to this message that can carry a breakpoint, if there is one."""
        return next((found[-1:] for index in range(at, -1, -1) if (found := self.markable(index))), [])

    def distance(self, start: int, end: int) -> int:
        """How many blocks the provider counts after message `start`, up to the end of message `end`."""
        between = range(start + 1, end + 1)
        return sum(max(1, len(self.blocks(at))) + len(objects(self.message(at).get("tool_calls"))) for at in between)

    def _parts(self, message: Json) -> list[Json]:
        """The parts of `message` that could carry a marker, by reference. In Responses, a tool output is one part."""
        if self._api == "responses":
            return [message] if is_output(message) else input_parts(message, "input_text")
        if content := blocks(message):
            message["content"] = content
        return content

    def _opens(self, at: int) -> bool:
        return all(self.message(index).get("role") in ("system", "developer") for index in range(at))
