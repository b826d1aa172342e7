"""The steps from matches to a recall, each one replaceable."""

from dataclasses import dataclass, field, replace

import numpy as np

from memex.config.recall import RecallPolicy
from memex.policies import tokens
from memex.policies.quoting import defuse
from memex.policies.recall.block import NOTE
from memex.policies.recall.excerpts import GAP, excerpt
from memex.policies.recall.features import days
from memex.policies.recall.gate import Gate, NeedGate
from memex.policies.recall.matches import Matches
from memex.policies.recall.outline import outline
from memex.policies.recall.packing import Assembler, Room, ValuePacker
from memex.policies.recall.query import Query, is_step
from memex.policies.recall.ranking import Filter, LinearReranker, RelevanceFilter, Reranker, by_lines, odds_of
from memex.policies.recall.tools import ROLES, Filters, Hit
from memex.policies.recall.weights import shipped
from memex.policies.situation import Recall, Situation
from memex.policies.text.cues import spoken, undated
from memex.policies.text.dates import to_date

_RESTATED_CHARS = 240
_HIT_TOKENS = 140
_LEAST_COSINE, _LEAST_BEST, _LEAST_SHARE = 0.2, 0.02, 0.02
_ALL_WORDS_ODDS = 50


@dataclass(frozen=True, slots=True)
class Selector:
    """Chooses what to quote for a turn: filter, rank, gate and pack. With the defaults it is the selector `hybrid`."""

    gate: Gate = field(default_factory=NeedGate)
    filter: Filter = field(default_factory=RelevanceFilter)
    reranker: Reranker = field(default_factory=LinearReranker)
    assembler: Assembler = field(default_factory=ValuePacker)

    def select(self, matches: Matches, query: Query, situation: Situation, policy: RecallPolicy) -> Recall:
        if query.of_the_whole and (found := _outline(matches, situation, policy)).text:
            return found
        candidates = self.filter.keep(matches, query)
        confidence = by_lines(candidates, self.reranker.confidence(candidates))
        budget, floor = situation.budget_tokens, 0.0
        if policy.gate:
            budget, floor = self.gate.allowance(situation, candidates, confidence)
        closing, cost = _closing(situation, budget)
        note = f"{NOTE} {_incomplete(situation)}" if query.needs_many else NOTE
        room = Room(
            budget - cost,
            policy.top_k,
            policy.page_tokens,
            floor,
            situation.shown,
            note=note,
            replaced=situation.replaced,
        )
        return _closed(self.assembler.assemble(candidates, confidence, room), closing, cost)


def _outline(matches: Matches, situation: Situation, policy: RecallPolicy) -> Recall:
    budget = max(situation.budget_tokens, situation.overview_tokens)
    closing, cost = _closing(situation, budget)
    room = Room(budget - cost, policy.top_k, policy.page_tokens, shown=situation.shown)
    return _closed(outline(matches, room, _incomplete(situation)), closing, cost)


def _incomplete(situation: Situation) -> str:
    """Return the warning for a list, a count or a summary. Without it, a model takes the quotes to be complete."""
    tool = situation.search_tool
    return f"They may be incomplete: {f'call {tool} with other words for more' if tool else 'say so if it matters'}."


def _closed(recall: Recall, closing: str, cost: int) -> Recall:
    return replace(recall, text=recall.text + closing, tokens=recall.tokens + cost) if recall.text else recall


def _closing(situation: Situation, budget_tokens: int) -> tuple[str, int]:
    """A line that leads back to the user's message, and its tokens. Without it, a model may answer the last quote."""
    asked = undated(spoken(situation.query).strip())
    lead = f": {defuse(asked)}" if len(asked) <= _RESTATED_CHARS else ", reply to the message before them."
    text = f"\n\nWith those records in mind{lead}"
    cost = tokens.count(f">{text}") - 1  # The line breaks join the bracket that ends the block.
    return ("", 0) if is_step(situation) or cost > budget_tokens // 3 else (text, cost)


def hits(matches: Matches, query: Query, limit: int, session: str, filters: Filters) -> list[Hit]:
    """Return the results of a search, best first and each text once. `session` is the id of the asker's session."""
    when, among = days(matches), ~matches.in_view
    among &= filters.role is None or matches.facts["kind"] == ROLES.index(filters.role)
    among &= (filters.since is None or when >= filters.since) & (filters.until is None or when <= filters.until)
    candidates = RelevanceFilter(max(256, 2 * limit), among).keep(matches, query)
    confidence = by_lines(candidates, LinearReranker(shipped("search")).confidence(candidates))
    values = candidates.features
    # Whoever searches expects a page with every word of the query to come first, whatever the vectors say.
    complete = (matches.counts[:, candidates.pages] > 0).all(axis=0) & (values["coverage"] > 0)
    odds = odds_of(confidence) * np.where(complete, _ALL_WORDS_ODDS, 1)
    confidence = odds / (1 + odds)
    by_meaning = (values["cosine"] > _LEAST_COSINE) & (not query.is_gibberish)
    # Some page is near in meaning to any query, so such a match must be fair in itself and beside the best one.
    best = float(confidence.max(initial=0))
    by_meaning &= (
        (best >= _LEAST_BEST) & (confidence >= _LEAST_SHARE * best) & ~matches.facts["filler"][candidates.pages]
    )
    related = (values["coverage"] > 0) | by_meaning | (values["dated"] > 0)
    scores, found = candidates.chunk_scores(), dict[str, Hit]()
    for which in np.argsort(-confidence * related, kind="stable")[: np.count_nonzero(related)].tolist():
        source = matches.source(int(candidates.pages[which]))
        page, text = source.page, GAP.join(excerpt(source, scores, _HIT_TOKENS)).strip()
        sure, said = round(float(confidence[which]), 4), to_date(int(when[candidates.pages[which]])).isoformat()
        place = page.id, source.origin or session, page.position, page.role, page.time
        found.setdefault(text, Hit(*place, sure, text, said))
        if len(found) >= limit:
            break
    return list(found.values())
