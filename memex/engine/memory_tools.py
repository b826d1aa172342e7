"""The search and open tools, with which the model reads the archive for itself.

Their definitions are part of the cached prefix, so they must not change within an epoch. A change therefore makes a new
*edition*, and each epoch records which edition it uses.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache

from memex.dialects import wire
from memex.dialects.base import Tool
from memex.policies import tokens
from memex.policies.recall.tools import ROLES

_NAMES = ("memory_search", "memory_open")
_FRAME_TOKENS = 16


def free_names(taken: Collection[str]) -> tuple[str, ...]:
    """Choose names for the search and open tools that do not clash with the client's own tools."""
    names = []
    for name in _NAMES:
        candidates = (name, f"memex_{name}", *(f"memex_{name}_{n}" for n in range(2, len(taken) + 3)))
        names.append(next(candidate for candidate in candidates if candidate not in taken))
    return tuple(names)


def definitions(names: Sequence[str], edition: int) -> tuple[Tool, ...]:
    """The definitions of the two tools under these names, or nothing if `names` is empty."""
    if not names:
        return ()
    search: dict[str, object] = {"query": {"type": "string"}, "limit": {"type": "integer"}}
    page = {"page_id": {"type": "string"}, "offset": {"type": "integer"}}
    if edition > 1:
        day = {"type": "string", "description": "YYYY-MM-DD"}
        search |= {"since": day, "until": day, "session": {"type": "string"}, "role": {"type": "string", "enum": ROLES}}
        page |= {"around": {"type": "integer", "description": "Pages to add on each side"}}
    return (
        Tool(
            names[0],
            "Search the archived part of this conversation. Use it when you need something that is no longer in view.",
            {"type": "object", "properties": search, "required": ["query"]},
        ),
        Tool(
            names[1],
            "Read an archived page by its id or message number. Give offset to go on in a long page.",
            {"type": "object", "properties": page, "required": ["page_id"]},
        ),
    )


@lru_cache(maxsize=16)
def size(names: tuple[str, ...], edition: int = 2) -> int:
    """Tokens that the definitions add to a request."""
    texts = (
        f"{tool.name} {tool.description} {wire.dumps(tool.parameters).decode()}" for tool in definitions(names, edition)
    )
    return sum(tokens.count(text) * 5 // 4 + _FRAME_TOKENS for text in texts)
