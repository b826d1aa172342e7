"""The steps from matches to a recall, each one replaceable."""

from dataclasses import dataclass, field

from memex.config.recall import RecallPolicy
from memex.policies.recall.gate import Gate, RelativeGate
from memex.policies.recall.matches import Floats, Matches
from memex.policies.recall.packing import Assembler, Room, ValuePacker
from memex.policies.recall.query import Query
from memex.policies.recall.ranking import Candidates, Filter, LinearReranker, RelevanceFilter, Reranker
from memex.policies.situation import Recall, Situation


@dataclass(frozen=True, slots=True)
class Selector:
    """With its defaults, the selector `hybrid`."""

    gate: Gate = field(default_factory=RelativeGate)
    filter: Filter = field(default_factory=RelevanceFilter)
    reranker: Reranker = field(default_factory=LinearReranker)
    assembler: Assembler = field(default_factory=ValuePacker)

    def rank(self, matches: Matches, query: Query) -> tuple[Candidates, Floats]:
        candidates = self.filter.keep(matches, query)
        return candidates, self.reranker.confidence(candidates)

    def select(self, matches: Matches, query: Query, situation: Situation, policy: RecallPolicy) -> Recall:
        candidates, confidence = self.rank(matches, query)
        budget, floor = situation.budget_tokens, 0.0
        if policy.gate:
            budget, floor = self.gate.allowance(situation, candidates, confidence)
        room = Room(budget, policy.top_k, policy.page_tokens, floor, situation.shown)
        return self.assembler.assemble(candidates, confidence, room)
