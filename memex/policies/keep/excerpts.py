"""Cuts a long message down to both ends, the files that the task names, and passages that share the task's words."""

from itertools import groupby

from memex.policies import code, tokens
from memex.policies.pages import Page
from memex.policies.quoting import defuse
from memex.policies.receipts import gap, head_and_tail
from memex.policies.text.analyzer import terms

_BLOCK_CHARS = 600
_GAP_TOKENS = 28
_LEAST_TOKENS = 700
_READ_CHARS = 2_000_000


def excerpt(text: str, page: Page, limit_tokens: int, task: str) -> str:
    """The best parts of `text` within `limit_tokens`, with a receipt in place of each part that is left out."""
    if limit_tokens < _LEAST_TOKENS or len(text) > _READ_CHARS or text in task:
        return head_and_tail(text, page, limit_tokens)
    blocks, chosen = _blocks(text), set[int]()
    for at in _by_worth(text, blocks, task):
        joined = (at - 1 in chosen) + (at + 1 in chosen)
        size = tokens.count(defuse(text[slice(*blocks[at])])) + 1 + _GAP_TOKENS * (1 - joined)
        if size > limit_tokens:
            break
        chosen.add(at)
        limit_tokens -= size
    parts = []
    for kept, run in groupby(range(len(blocks)), chosen.__contains__):
        first, *rest = run
        start, end = blocks[first][0], blocks[rest[-1] if rest else first][1]
        parts.append(defuse(text[start:end]) if kept else gap(page, start, end))
    return "\n".join(parts)


def named_sections(text: str, task: str) -> list[tuple[int, int]]:
    """The start and end of each pasted file in `text` that `task` names."""
    wanted = set(map(code.base_name, code.paths(task)))
    return (
        [(start, end) for path, start, end in code.sections(text) if code.base_name(path) in wanted] if wanted else []
    )


def _blocks(text: str) -> list[tuple[int, int]]:
    blocks, start = [], 0
    while start < len(text):
        limit = start + _BLOCK_CHARS
        end = len(text) if limit >= len(text) else text.rfind("\n", start + _BLOCK_CHARS // 2, limit) + 1 or limit
        blocks.append((start, end))
        start = end
    return blocks


def _by_worth(text: str, blocks: list[tuple[int, int]], task: str) -> list[int]:
    sections, asked, last = named_sections(text, task), set(terms(task[:2000])), len(blocks) - 1
    shared = [asked.intersection(terms(text[start:end])) for start, end in blocks]
    spread = {term: sum(term in found for found in shared) for term in asked}

    def rank(at: int) -> tuple[bool, bool, float, float]:
        start, end = blocks[at]
        named = any(start < stop and begin - _BLOCK_CHARS // 4 < end for begin, stop in sections)
        rarity = sum(1 / spread[term] for term in shared[at] if 4 * spread[term] <= len(blocks))
        return 0 < at < last, not named, 0 if named else -rarity, at if named else min(at, 1.5 * (last - at))

    return sorted(range(len(blocks)), key=rank)
