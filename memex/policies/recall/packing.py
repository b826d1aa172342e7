"""Filling a budget with the most useful text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from memex.policies.recall.block import Block
from memex.policies.recall.excerpts import excerpt
from memex.policies.recall.features import days
from memex.policies.recall.matches import OUTPUT, Floats
from memex.policies.recall.ranking import Candidates
from memex.policies.situation import Recall

_EXCERPT_TOKENS, _OUTPUT_EXCERPT_TOKENS = 110, 60
# The share of a long page's use that lies in the part that matched.
_EXCERPT_WORTH, _OUTPUT_EXCERPT_WORTH = 0.2, 0.8
_PLAIN_COVERAGE = 0.4
"""A chunk with this much of the question's words, by weight, has not got them by chance."""
_LABEL_TOKENS = 8
_MISSES = 4
_OMITTED = 10


@dataclass(frozen=True, slots=True)
class Room:
    """What one recall may take."""

    budget_tokens: int
    top_k: int
    page_tokens: int
    floor: float = 0.0
    """The least confidence that is worth any tokens."""
    shown: Sequence[str] = ()
    """Text that the view quotes already."""
    price: float = 0.0
    """The least confidence that one token must bring."""


class Assembler(Protocol):
    def assemble(self, candidates: Candidates, confidence: Floats, room: Room) -> Recall:
        """A block within `room.budget_tokens`, or an empty one."""


class ValuePacker:
    """Greedy by confidence per token. A long page is offered twice: the part that matched, then all up to its cap."""

    def assemble(self, candidates: Candidates, confidence: Floats, room: Room) -> Recall:
        matches, count = candidates.matches, len(candidates.pages)
        if not count:
            return Recall()
        facts, away = matches.facts.take(candidates.pages), ~matches.in_view[candidates.pages]
        size, output = facts["tokens"].astype(np.float32), facts["kind"] == OUTPUT
        whole = np.minimum(size, room.page_tokens)
        part = np.minimum(whole, np.where(output, _OUTPUT_EXCERPT_TOKENS, _EXCERPT_TOKENS))
        worth = np.where(output, _OUTPUT_EXCERPT_WORTH, _EXCERPT_WORTH)
        wanted = confidence * (away & (confidence >= room.floor))
        opening = wanted * (worth + (1 - worth) * part / size) / (part + _LABEL_TOKENS)
        rest = wanted * (1 - worth) / size * (whole > part)
        # The safety net: whoever said it and however long it is, the likeliest gets in, and so do the plainest matches.
        match, cosine, coverage = (candidates.features[name] for name in ("match", "cosine", "coverage"))
        plain = 0.5 * ((coverage * away).max() >= _PLAIN_COVERAGE)
        for scores, value in ((wanted, 4), (match, 2), (cosine, 1), (coverage, plain)):
            best = np.argmax(scores * away)
            opening[best] += value * away[best]
        values = np.concatenate((opening, np.minimum(rest, opening)))
        values *= values >= room.price

        block, misses = Block(room.budget_tokens, room.page_tokens, room.shown), 0
        pages, limits, stamps = candidates.pages.tolist(), part.astype(int).tolist(), facts["stamp"].tolist()
        when, scores = days(matches)[candidates.pages].tolist(), matches.chunk_scores()
        for offer in np.argsort(-values, kind="stable")[: np.count_nonzero(values)].tolist():
            if misses >= _MISSES or block.left < 12:
                break
            more, which = divmod(offer, count)
            at, limit = pages[which], limits[which]
            if more and at in block.lines:
                source = block.lines[at].source
                limit = min(room.page_tokens, block.lines[at].tokens + block.left - 2 * _LABEL_TOKENS)
            elif more or len(block.lines) >= room.top_k or (block.lines and limit > block.left + _LABEL_TOKENS):
                continue
            else:
                source, limit = matches.source(at), min(limit, block.left - _LABEL_TOKENS)
            misses += not block.put(at, source, excerpt(source, scores, limit), when[which], bool(stamps[which]))

        text, used = block.render()
        sure = dict(zip(pages, confidence.astype(float).round(4).tolist(), strict=True))
        ranked = candidates.pages[np.argsort(-confidence * away, kind="stable")[: np.count_nonzero(away)]].tolist()
        left_out = [at for at in ranked[: len(block.lines) + _OMITTED] if at not in block.lines][:_OMITTED]
        return Recall(
            text,
            used,
            {line.source.page.id: sure[at] for at, line in sorted(block.lines.items())},
            {matches.source(at).page.id: sure[at] for at in left_out},
        )
