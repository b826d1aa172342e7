"""Whether a turn gets recall, and how much. Fresh tokens cost ten times what cached ones do, and fill the window."""

import re
from typing import NamedTuple, Protocol

import numpy as np

from memex.policies.recall.matches import Floats
from memex.policies.recall.query import is_step
from memex.policies.recall.ranking import Candidates
from memex.policies.situation import Situation

_READ_CHARS = 1000
_TERSE_WORDS = 8
_GLIMPSE_TOKENS = 160
_LOOKS_BACK = re.compile(
    r"\b(?:remind|remember|recall|earlier|previous(?:ly)?|last time|so far|ago|again|summari[sz]e|recap|back to"
    r"|(?:did|have|had|was|were) (?:i|we|you)|(?:i|we|you) (?:said|told|mentioned|agreed|discussed|decided|gave)"
    r"|(?:what|when|where|who|which|how)\b[^.?!\n]{0,40}\b(?:did|was|were|my|our|(?:am|do) i|(?:are|do) we))\b"
    r"|记得|之前|以前|上次|刚才|说过|提到|曾经|我[^。？，]{0,20}(?:什么|哪|多少|多久|多大|几|谁)"
)
_ASKS = re.compile(
    r"[?？؟]|\b(?:please|i need|i want|i'd like|i wonder|i forg[eo]t|let's|let me know)\b"
    r"|(?:^|[.!:,\n]\s*)(?:(?:and|now|so|then|also|just) )?(?:what|which|who|whose|when|where|why|how|is|are|do"
    r"|does|can|could|would|should|tell|give|show|list|name|state|quote|repeat|find|look|write|draft|make|create"
    r"|explain|describe|print|say|get|read|open|put|prepare|calculate|order|set|implement|translate|rewrite"
    r"|compare|use|add|fix|update|change|check|run|send|book|plan|suggest|recommend|help|answer|continue)\b"
    r"|什么|哪|多少|多久|谁|怎么|如何|吗|呢|请|告诉|帮我|给我"
)
_ACKNOWLEDGES = re.compile(
    r"(?:\W|ok(?:ay)?|yes|yeah|no|sure|thanks?|you|thx|great|good|nice|cool|perfect|got it|sounds|go|on|ahead|continue"
    r"|please|hi|hello|hey|bye|好的?|谢谢|嗯|继续|你好){0,40}"
)
_KNOWN_LANGUAGE = re.compile(r"\b(?:the|an?|i|my|we|you|is|are|it|to|of|and|that|this|for|with)\b|[的了是我]")


class Allowance(NamedTuple):
    budget_tokens: int
    floor: float = 0.0
    """The least confidence that is worth any tokens."""


class Gate(Protocol):
    def opens(self, situation: Situation) -> bool:
        """Whether to search at all."""

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> Allowance:
        """What recall may take, given what the search found."""


def _words(situation: Situation) -> str:
    text = situation.query
    return (text if len(text) <= 2 * _READ_CHARS else f"{text[:_READ_CHARS]}\n{text[-_READ_CHARS:]}").strip().lower()


class RelativeGate:
    """Recall goes to a turn that asks for something, when the archive has a better match for it than the view."""

    def opens(self, situation: Situation) -> bool:
        if is_step(situation):
            return situation.epoch_start
        text = _words(situation)
        if _ACKNOWLEDGES.fullmatch(text):
            return False
        keywords = len(text.split()) <= _TERSE_WORDS and text[-1].isalnum()
        # In a language whose cues are unknown here, the scores decide alone.
        return bool(keywords or _ASKS.search(text) or _LOOKS_BACK.search(text) or not _KNOWN_LANGUAGE.search(text))

    def allowance(self, situation: Situation, candidates: Candidates, confidence: Floats) -> Allowance:
        seen = candidates.matches.in_view[candidates.pages]
        if seen.all():
            return Allowance(0)
        match, cosine, coverage = (candidates.features[name] for name in ("match", "cosine", "coverage"))
        # Around 1 for the closest that unrelated conversations usually come.
        strength = max(float(cosine[~seen].max()) / 0.3, float(coverage[~seen].max()) / 0.25)
        budget, floor = situation.budget_tokens, float(confidence[~seen].max())
        lean = Allowance(max(budget // 4, min(budget, _GLIMPSE_TOKENS)), 0.03 * floor)
        glimpse = Allowance(min(budget, _GLIMPSE_TOKENS), 0.3 * floor)
        if is_step(situation):
            return lean if strength >= 1 else Allowance(0)
        looks_back = bool(_LOOKS_BACK.search(_words(situation)))
        if strength < 1:
            return Allowance(0) if strength < 0.6 else lean if looks_back else glimpse
        inside, outside = int(np.argmax(match * seen)), int(np.argmax(match * ~seen))
        rival = float(match[inside] / max(match[outside], 1e-6)) if seen[inside] else 0.0
        if rival >= 0.85 and not (looks_back or situation.epoch_start):
            # The view is on the subject. Only a word of the question that it lacks is a reason to look further.
            held = candidates.matches.counts[:, candidates.matches.in_view].any(axis=1)
            adds = candidates.matches.counts[~held, candidates.pages[outside]].any()
            return glimpse if adds or rival < 1 else Allowance(0)
        if situation.spent_tokens > max(budget, situation.window_tokens // 4):
            return lean if looks_back or rival < 0.5 else glimpse
        return Allowance(budget, 0.001 * floor)
