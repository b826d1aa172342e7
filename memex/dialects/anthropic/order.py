"""Applies Anthropic's rules on the order of messages to a view.

A compaction block must come first; without one, the first message must be the user's. A system message must follow a
user turn, and either precede a reply or end the request. All the results of one assistant message's tool calls must be
in a single message.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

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
    """Take the compaction blocks out of the view, and return the newest as a message for the front, with the rest.

    The provider refuses a signed block anywhere but first. An unsigned block makes it ignore everything earlier. That
    is meant for the messages that the block summarises, and would also hide those that our eviction chose to keep.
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
    """Merge consecutive system messages, since each must directly follow a user turn. Later settings win."""
    values = [message.value for message in run]
    values = [value for value in values if value is values[-1] or not gaps.ends_with_turn(value)]
    if len(values) == 1:
        return run[-1:]
    config = {key: item for value in values for key, item in as_object(value.get("output_config")).items()}
    merged = {"role": "system", "content": [block for value in values for block in blocks(value)]}
    return [replace(run[-1], raw=wire.dumps(merged | ({"output_config": config} if config else {})))]


def _with_joined_results(view: Sequence[Placed]) -> list[Placed]:
    """Merge adjacent messages of tool results.

    They arise where hidden rounds are spliced in: the memory tools' results and the client's own are stored apart.
    """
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
