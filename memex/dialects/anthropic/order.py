"""Anthropic's rules on the order of messages, applied to a view.

A compaction block comes first. Otherwise the user opens. A system message follows a user turn, and precedes a reply or
ends the request. All results of one step stand in one message.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from memex.dialects import gaps, wire
from memex.dialects.anthropic.breakpoints import blocks
from memex.dialects.gaps import Placed
from memex.dialects.replies import Json, as_object

_NOTICE = wire.dumps({"role": "user", "content": [{"type": "text", "text": gaps.NOTICE}]})


def ordered(messages: Sequence[bytes], after_gap: Collection[int], prefix_messages: int) -> list[Placed]:
    """The view in an order that the provider accepts."""
    view = _with_joined_results(gaps.placed(messages, after_gap))
    summary, view = _split_summary(view, prefix_messages)
    if after_gap or summary:
        view = gaps.with_systems_after_user([*summary, *view], _as_one, before_reply=True)
        view = gaps.with_user_turns(view, _NOTICE)
    return view


def is_summary(block: Json) -> bool:
    """Whether a block is a compaction that succeeded. One without content is ignored by the provider."""
    return block.get("type") == "compaction" and bool(block.get("content"))


def _split_summary(view: list[Placed], prefix_messages: int) -> tuple[list[Placed], list[Placed]]:
    """The newest compaction block as a message, if it has to move to the front, and the view without any such block.

    A signed block is refused anywhere else. An unsigned one makes the provider ignore all that precedes it, which is
    meant for the messages that it summarises and not for those that the eviction chose to keep.
    """
    holders = [
        (at, block)
        for at, message in enumerate(view)
        if b'"compaction"' in message.raw
        for block in blocks(message.value)
        if is_summary(block) and (block.get("signature") or message.source < prefix_messages)
    ]
    if not holders:
        return [], view
    if holders[-1][0] == 0:
        return [replace(view[0], after_gap=False)], view[1:]
    (newest, block), emptied = holders[-1], {at for at, _ in holders}
    summary = Placed(wire.dumps({"role": view[newest].role, "content": [block]}), 0)
    rest, after_gap = list[Placed](), True
    for at, message in enumerate(view):
        if at not in emptied:
            rest.append(replace(message, after_gap=after_gap or message.after_gap))
        elif content := [other for other in blocks(message.value) if not is_summary(other)]:
            rest.append(Placed(wire.dumps({**message.value, "content": content}), message.source, after_gap=True))
        after_gap = at in emptied
    return [summary], rest


def _as_one(run: list[Placed]) -> list[Placed]:
    """Several system messages as one, so that each follows a user turn. Later settings override earlier ones."""
    values = [message.value for message in run]
    values = [value for value in values if value is values[-1] or not gaps.ends_with_turn(value)]
    if len(values) == 1:
        return run[-1:]
    config = {key: item for value in values for key, item in as_object(value.get("output_config")).items()}
    merged = {"role": "system", "content": [block for value in values for block in blocks(value)]}
    return [replace(run[-1], raw=wire.dumps(merged | ({"output_config": config} if config else {})))]


def _with_joined_results(view: Sequence[Placed]) -> list[Placed]:
    """After a splice, the results of the memory tools and those of the client's own calls are two messages."""
    joined: list[Placed] = []
    for message in view:
        if joined and b'"tool_result"' in message.raw and b'"tool_result"' in joined[-1].raw:
            earlier, later = blocks(joined[-1].value), blocks(message.value)
            if earlier and later and all(block.get("type") == "tool_result" for block in (*earlier, later[0])):
                raw = wire.dumps({**message.value, "content": earlier + later})
                joined[-1] = replace(joined[-1], raw=raw, source=message.source)
                continue
        joined.append(message)
    return joined
