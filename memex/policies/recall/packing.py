"""Choosing what to quote: the text that is worth its tokens, until the evidence is there.

Each page makes up to three *offers*: the line that matched, the passage around it, and all of it. An offer's value is
the share of the answer's evidence that it is expected to hold, for each token that it takes. Offers are taken best
first, until the budget is full or the value falls under a price. Where one page plainly holds the answer, the others
have almost no share, and the block ends after a line or two.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from memex.policies.recall.block import NOTE, Block
from memex.policies.recall.excerpts import excerpt
from memex.policies.recall.features import days, is_between_people
from memex.policies.recall.matches import OUTPUT, Floats
from memex.policies.recall.query import Query
from memex.policies.recall.ranking import Candidates, odds_of, ongoing_chance
from memex.policies.recall.weights import shipped
from memex.policies.situation import Recall

_PASSAGE_TOKENS = 110
_FOCUS = np.array([[0.5, 0.2, 0.93], [0.5, 0.2, 0.98], [0.5, 0.2, 0.98]], np.float32)
"""The share of a page's use that an offer holds because it has the match, beyond its share of the text.

The rows are the offers, and the columns the kinds of page. A user mentions a fact in passing and a program prints it on
one line, while the assistant spreads an answer over all of its reply.
"""
_OUTPUT_CHARS_A_TOKEN = 3
_PLAIN_COVERAGE = 0.4
"""A chunk with this much of the question's words, by weight, has not got them by chance."""
_THOROUGH_PRICE = 0.7
"""The factor on the price for a list or for advice, which one missing item or one forgotten allergy makes wrong."""
_UNCALIBRATED_PRICE = 0.5
"""The factor on the price in a chat between people. No such chat is among those that the ranker is fitted on, so its
confidence there is trusted less, and quoting goes on for longer."""
_LABEL_TOKENS = 8
_MISSES = 4
_OMITTED = 10


@dataclass(frozen=True, slots=True)
class Room:
    """The limits within which one recall block is packed."""

    budget_tokens: int
    top_k: int
    page_tokens: int
    floor: float = 0.0
    """The least confidence that is worth any tokens."""
    shown: Sequence[str] = ()
    """Text that the view quotes already."""
    price: float | None = None
    """The least confidence that one token must bring. With None, the assembler decides when to stop."""
    note: str = NOTE
    """The sentence that opens the block and tells the model what it is."""
    replaced: Collection[str] = ()
    """Lines that edits have taken out of files, and that must not be quoted."""


class Assembler(Protocol):
    def assemble(self, candidates: Candidates, confidence: Floats, room: Room) -> Recall:
        """A block within `room.budget_tokens`, or an empty one."""


class _Offers(NamedTuple):
    """Arrays with a column for each candidate, and a row each for its line, its passage and all of it."""

    tokens: Floats
    """How large the quote is once the offer is taken."""
    worth: Floats
    """The share of the page's use that the offer adds."""

    def values(self, shares: Floats) -> Floats:
        """Return each offer's value per added token. A larger offer is capped at the value of the smaller one."""
        added = np.diff(self.tokens, axis=0, prepend=-_LABEL_TOKENS)
        values = np.where(added > 0, shares * self.worth / np.maximum(added, 1), np.inf)
        return np.asarray(np.minimum.accumulate(values) * (added > 0), np.float32)


def _offers(candidates: Candidates, scores: Floats, page_tokens: int) -> _Offers:
    matches, pages = candidates.matches, candidates.pages
    size, output = matches.facts["tokens"][pages].astype(np.float32), matches.facts["kind"][pages] == OUTPUT
    whole = np.minimum(size, page_tokens)
    passage = np.minimum(whole, _PASSAGE_TOKENS)
    best = scores >= np.maximum.reduceat(scores, matches.first).repeat(matches.facts["chunks"])
    line = np.maximum.reduceat(matches.sizes * best, matches.first)[pages] // _OUTPUT_CHARS_A_TOKEN + 1
    tokens = np.array([np.where(output, np.minimum(line, passage), passage), passage, whole], np.float32)
    focus = _FOCUS[:, matches.facts["kind"][pages]]
    # A question is answered by the passage that matches it, but work goes on from a whole plan or a whole decision.
    focus = focus * np.where(output, 1, 1 - ongoing_chance(candidates.query)).astype(np.float32)
    return _Offers(tokens, np.diff(focus + (1 - focus) * tokens / size, axis=0, prepend=0))


def _shares(odds: Floats, query: Query) -> Floats:
    """Turn the pages' odds into the share of the evidence that each is expected to hold."""
    if query.follows_up and np.count_nonzero(odds) > 1:
        # The best match of a borrowed subject answered the turn before, so it must not crowd out the next best.
        odds = np.minimum(odds, np.partition(odds, -2)[-2])
    return np.asarray(odds / odds.sum(), np.float32)


def _plainest(candidates: Candidates, wanted: Floats) -> Floats:
    """Return a bonus that always admits the top-ranked page and the best matches by words and by meaning."""
    match, cosine, coverage = (candidates.features[name] for name in ("match", "cosine", "coverage"))
    eligible, bonus = wanted > 0, np.zeros_like(wanted)
    plain = 0.5 * ((coverage * eligible).max() >= _PLAIN_COVERAGE)
    for scores, value in ((wanted, 4), (match, 2), (cosine, 1), (coverage, plain)):
        best = np.argmax(scores * eligible)
        bonus[best] += value * eligible[best]
    return bonus


@dataclass(frozen=True, slots=True)
class ValuePacker:
    """Takes the offers with the most value for a token first."""

    price: float | None = None
    """Quoting stops at offers that bring less than this share of the evidence per budget. None is the shipped price."""

    def _token_price(self, candidates: Candidates, budget_tokens: int) -> float:
        price, query = shipped("packer")["price"] if self.price is None else self.price, candidates.query
        if query.needs_many or query.chances.advice > 0.5:
            price *= _THOROUGH_PRICE
        if is_between_people(candidates.matches):
            price *= _UNCALIBRATED_PRICE
        return price / max(budget_tokens, 1)

    def assemble(self, candidates: Candidates, confidence: Floats, room: Room) -> Recall:
        matches, pages = candidates.matches, candidates.pages
        away = ~matches.in_view[pages]
        shares, price = confidence * (away & ~matches.facts["filler"][pages]), room.price
        if not shares.any():
            return Recall()
        if price is None:
            shares = _shares(odds_of(shares), candidates.query)
            price = self._token_price(candidates, room.budget_tokens)
        scores = candidates.chunk_scores()
        offers = _offers(candidates, scores, room.page_tokens)
        values = offers.values(shares * (confidence >= room.floor))
        values *= values >= price
        values[0] += _plainest(candidates, confidence * (shares > 0))

        block = Block(room.budget_tokens, room.page_tokens, room.shown, room.note, room.replaced)
        when, misses = days(matches), 0
        for offer in np.argsort(-values, axis=None, kind="stable")[: np.count_nonzero(values)].tolist():
            more, which = divmod(offer, len(pages))
            if misses >= _MISSES or block.left < 12:
                break
            at = int(pages[which])
            if limit := _limit(block, at, int(offers.tokens[more, which]), bool(more), room.top_k):
                source = block.lines[at].source if more else matches.source(at)
                misses += not block.put(at, source, excerpt(source, scores, limit), int(when[at]))
        # A bare "yes" is filler, except behind the question that it answers.
        for at in [at + 1 for at in block.lines if matches.facts["asks"][at] and at + 1 < len(when)]:
            if matches.facts["filler"][at] and not matches.in_view[at] and len(block.lines) < room.top_k:
                source = matches.source(at)
                block.put(at, source, [source.text], int(when[at]))
        return _recall(block, candidates, confidence)


def _limit(block: Block, at: int, tokens: int, more: bool, top_k: int) -> int:
    """How large the quote of the page at `at` may be, or 0 where the offer cannot be taken."""
    if more:
        return min(tokens, block.lines[at].tokens + block.left - 2 * _LABEL_TOKENS) if at in block.lines else 0
    if len(block.lines) >= top_k or (block.lines and tokens > block.left + _LABEL_TOKENS):
        return 0
    return max(1, min(tokens, block.left - _LABEL_TOKENS))


def _recall(block: Block, candidates: Candidates, confidence: Floats) -> Recall:
    text, used = block.render()
    matches, away = candidates.matches, ~candidates.matches.in_view[candidates.pages]
    sure = dict(zip(candidates.pages.tolist(), confidence.astype(float).round(4).tolist(), strict=True))
    ranked = candidates.pages[np.argsort(-confidence * away, kind="stable")[: np.count_nonzero(away)]].tolist()
    left_out = [at for at in ranked[: len(block.lines) + _OMITTED] if at not in block.lines][:_OMITTED]
    return Recall(
        text,
        used,
        {line.source.page.id: sure.get(at, 0.0) for at, line in sorted(block.lines.items())},
        {matches.source(at).page.id: sure[at] for at in left_out},
    )
