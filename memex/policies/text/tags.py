"""Telling what somebody typed from the blocks that their client has wrapped in tags, such as `<context>`."""

import re

_TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]{0,63})(?:[ \t][^<>]{0,500})?>")


def outside_tags(text: str, gap: str = "\n") -> str:
    """The text with `gap` in place of each `<tag>…</tag>` block. It takes linear time."""
    tags = list(_TAG.finditer(text)) if "</" in text else []
    last_close = {tag[2]: tag.start() for tag in tags if tag[1]}
    parts, done, block, depth = [], 0, "", 0
    for tag in tags:
        if not block and not tag[1] and last_close.get(tag[2], 0) > tag.start():
            parts.append(text[done : tag.start()])
            block = tag[2]
        if tag[2] == block:
            depth += -1 if tag[1] else 1
            if not depth or tag.start() == last_close[block]:
                done, block, depth = tag.end(), "", 0
    return gap.join([*parts, text[done:]])
