"""Whether a turn gets recall, and how much. Fresh tokens cost ten times what cached ones do, and fill the window."""

import re
from typing import Protocol

from memex.policies.recall.chunker import is_output
from memex.policies.recall.matches import Floats
from memex.policies.recall.ranking import Candidates
from memex.policies.situation import Situation

_ASKS = re.compile(r"[?？]|\b(?:what|which|who|when|where|how|remind|recall|remember|tell)\b|什么|哪|多少|吗", re.I)


class Gate(Protocol):
    def opens(self, situation: Situation) -> bool:
        """Whether to search at all."""

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> tuple[int, float]:
        """The tokens that recall may take, and the least confidence that is worth any."""


class RelativeGate:
    def opens(self, situation: Situation) -> bool:
        if situation.steps_since or is_output(situation.query):
            return situation.epoch_start
        return bool(_ASKS.search(situation.query[-2000:]))

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> tuple[int, float]:
        if situation.steps_since or is_output(situation.query):
            return situation.budget_tokens // 3, 0.0
        return situation.budget_tokens, 0.0
