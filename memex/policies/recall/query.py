"""From a situation to what is searched for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from memex.policies.recall.analyzer import terms
from memex.policies.recall.chunker import is_output
from memex.policies.situation import Situation

_READ_CHARS = 2000
_FOCUS_CHARS = 320
_CLIENT_TAGS = ("system-reminder", "environment_details", "environment_context")
_SENTENCE = re.compile(r"[^\n。！？]+?(?:[.!?]+(?=\s|$)|[。！？]|$)", re.MULTILINE)
_FOLLOW_UP = re.compile(
    r"^\W*(?:and|but|also|so|what about|how about|why)\b|\b(?:it|that|those|them|they|he|she|him|her|there|one|other)\b"
    r"|呢|另一|那个|它",
    re.IGNORECASE,
)
_TO_ASSISTANT = re.compile(
    r"\b(?:did you|you(?:'ve| have| had)? (?:\w+ly )?(?:\w+[^e\W]ed|said|told|gave|wrote|made|sent|were|came up)"
    r"|your (?:\w+ )?(?:answer|advice|suggestion|recommendation|explanation|list|reply|response|plan)s?"
    r"|our (?:previous|last|earlier) (?:\w+ )?(?:conversation|chat|discussion|game)|we (?:discussed|outlined|wrote))\b"
    r"|你(?:之前|以前|曾经?|刚才|上次|当时)?(?:给我|跟我|和我|向我)?(?:说|推荐|建议|提到|告诉|写)",
    re.IGNORECASE,
)
_REQUESTS = re.compile(
    r"\b(?:(?:can|could|would) you|(?:how|what) (?:do|should|can) i|suggest\w*|recommend|what are some"
    r"|any (?:tips|ideas|advice))\b|^(?:please|write|give|show|explain|help)\b|帮我|怎么办|推荐一",
    re.IGNORECASE,
)
_OF_SELF = re.compile(r"\b(?:I|[Mm]y)\b|我")
_OVERVIEW = re.compile(
    r"\b(?:summar(?:y|i[sz]e)|recap|overview of (?:my|our|how|what))\b|总结|回顾|概括", re.IGNORECASE
)
_OWN_PAST = re.compile(
    r"\b(?:(?:did|have|had) (?:I|we)|(?:I|we)(?:'ve| have| had)? (?:brought up|mentioned|said|told|raised|discussed))\b"
    r"|我(?:之前|以前|曾经?)?(?:说过|提到|提过)",
    re.IGNORECASE,
)
# Words that say that something is asked for, not what.
_FRAMING = frozenset(
    terms(
        "remind remember recall tell mention conversation chat earlier previous previously please wondering many "
        "kind type say discuss talk summary summarize recap comprehensive throughout across aspect different only "
        "记得 请问 之前 告诉 曾经 提到"
    )
)
# The same in whole phrases, which would pull the query's vector towards any talk of talking.
_FRAMES = re.compile(
    r"\b(?:(?:can|could|would) you (?:please )?)?(?:remind me(?: of| about)?|(?:walk|take) me through|(?:give me"
    r"|provide) an? (?:\w+ (?:and \w+ )?)?(?:summary|recap|overview) of|summari[sz]e|list)\b"
    r"|\b(?:the|in(?: what| which)?) (?:chronological )?order(?: in which| how)?\b(?! to)"
    r"|\b(?:I|we)(?:'ve| have)? (?:brought up|mentioned|raised|talked about)\b|\b(?:different|various) aspects of\b"
    r"|\b(?:in|from|during|across|throughout|over) (?:all )?(?:our|my) (?:\w+ )?(?:conversation|chat|discussion"
    r"|session|message)s?\b|(?<=[.?] )(?:mention|name|give|answer with) (?:only|just)\b[^.?]{0,40}\.?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    """Short enough to embed on the request path."""
    weights: Mapping[int, float]
    """By term."""
    to_assistant: bool = False
    """It asks what the assistant said."""
    of_self: bool = False
    requests: bool = False
    """It asks for advice or for work, to which standing instructions apply."""
    now: float = 0.0
    overview: bool = False
    """It asks for a summary."""


def spoken(text: str) -> str:
    """A user message without the blocks that its client added."""
    for tag in _CLIENT_TAGS if "</" in text else ():
        first, *rest = text.split(f"<{tag}>")
        text = first + "".join(part.rpartition(f"</{tag}>")[2] for part in rest)
    return text


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _READ_CHARS else f"{text[:_READ_CHARS]}\n{text[-_READ_CHARS:]}"


def _focus(text: str) -> str:
    """Of a long message, its questions and then its last and first sentences."""
    if len(text) <= _FOCUS_CHARS:
        return text
    sentences = [found[0].strip() for found in _SENTENCE.finditer(text)]
    last = len(sentences) - 1
    order = sorted(range(last + 1), key=lambda at: (not sentences[at].endswith(("?", "？")), 0 < at < last, -at))
    room, kept = _FOCUS_CHARS, []
    for at in order:
        if len(sentences[at]) <= room:
            kept.append(at)
            room -= len(sentences[at])
    return " ".join(sentences[at] for at in sorted(kept)) or text[-_FOCUS_CHARS:]


def _weigh(*parts: tuple[str, float]) -> dict[int, float]:
    weights: dict[int, float] = {}
    for text, weight in parts:
        for term in terms(text):
            weights.setdefault(term, weight * (0.3 if term in _FRAMING else 1))
    return weights


def from_text(text: str, now: float = 0.0) -> Query:
    text = _ends(text)
    focus = _focus(text)
    subject = " ".join(_FRAMES.sub("", focus).split()).lstrip(",:; ") if _FRAMES.search(focus) else focus
    subject = subject if terms(subject) else focus
    weights = _weigh((subject, 1), (focus * (subject != focus), 0.15), (text * (focus != text), 0.4))
    to_assistant, overview = bool(_TO_ASSISTANT.search(focus)), bool(_OVERVIEW.search(focus))
    requests = bool(_REQUESTS.search(focus)) and not (to_assistant or overview or _OWN_PAST.search(focus))
    return Query(subject, weights, to_assistant, bool(_OF_SELF.search(focus)), requests, now, overview)


def is_step(situation: Situation) -> bool:
    """Whether an agent is at work, and nobody has just asked anything."""
    return bool(situation.steps_since) or is_output(spoken(situation.query))


def from_situation(situation: Situation) -> Query:
    """A follow-up borrows its subject from the turns before it; a step of an agent run, from its task and last move."""
    last = dict(situation.recent)
    if is_step(situation):
        task = _focus(_ends(spoken(situation.task if is_output(spoken(situation.query)) else situation.query)))
        step = _focus(_ends(last.get("assistant", "")))
        return Query(_focus(f"{task}\n{step}"), _weigh((task, 1), (step, 0.7)), now=situation.now)
    query = from_text(spoken(situation.query), situation.now)
    said = spoken(last.get("user", ""))
    subject_terms = len(query.weights) // (1 if query.text.isascii() else 3)
    if not said or not (subject_terms == 0 or (subject_terms <= 2 and _FOLLOW_UP.search(query.text))):
        return query
    said = _focus(_ends(said))
    weights = _weigh((query.text, 1), (said, 0.7), (_focus(_ends(last.get("assistant", ""))), 0.2))
    return replace(query, text=f"{said} {query.text}", weights=weights)
