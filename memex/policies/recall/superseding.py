"""Whether a user's later sentence takes the place of an earlier one in their profile.

Two sentences on one subject are close in every vector space, whether they agree, differ or merely add to each other:
"never deploy to staging" is no news about production. So a statement goes only on evidence in the words, and in doubt
both stand, in order.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from memex.policies.text import cues
from memex.policies.text.analyzer import terms
from memex.policies.text.triples import PatternExtractor, Triple

SAME, RELATED = 0.7, 0.45
"""How close two vectors are if their sentences say about the same, and if they have a subject in common."""

_RULE = re.compile(r"\b(?:always|never|must(?:n't)?|do not|don't)\b|永远|总是|不要|别再|一律")
_NEGATIVE = re.compile(r"\b(?:never|not|no|without|stop|avoid)\b|n't\b|[不别]")
_REPLACES = re.compile(
    r"\b(?:instead|rather than|no longer|any ?more|scratch that|i meant|switch(?:ed)? to)\b|改成|改为|换成|不再"
)
_ONE_CHOICE = re.compile(r"\b(?:(?:answer|reply|respond|speak|talk)(?: to me| me)?(?: only)? in (?=[A-Z])|(call me) )")
_WITHDRAWS = re.compile(
    r"\b(?:forget|ignore|disregard|drop|cancel|remove|scrap|scratch|withdraw|revoke|never ?mind|take back)\b.{0,30}?"
    r"\b(?:rule|instruction|preference|restriction|what i (?:said|told)|that i (?:said|told))"
    r"|\b(?:rule|instruction|preference|restriction)\b.{0,60}"
    r"\b(?:no longer|(?:not|n't) appl|is (?:gone|off|lifted|void))"
    r"|(?:取消|忘掉|忘记|撤销).{0,20}(?:规则|要求)"
)
_KEEPS = re.compile(
    r"(?:\bnever|\bnot|n't|不要|别) ?(?:forget|ignore|disregard|drop|remove|忘)|\b(?:lint|css|firewall)\w* rule"
)
_ALLOWS = re.compile(
    r"\b(?:you (?:can|may)(?!not|'t| not| never)|(?:it's|it is) (?:now )?(?:ok|okay|fine) to|feel free to"
    r"|you(?:'re| are) (?:now )?allowed to|(?:no longer|don't|do not) (?:need|have) to|no need to|^(?:please )?stop)\b"
)
_ONCE = re.compile(r"\b(?:once|today|tonight|this time|for now|if|when|unless)\b")
_FRAME = frozenset(
    terms(
        "always never not no don't must please now ever remember forward going longer anymore actually instead stop "
        "avoid may ok okay fine feel free allowed need forget ignore disregard drop cancel remove scrap scratch "
        "withdraw revoke mind take back rule instruction preference restriction said told earlier previous last before "
        "apply gone off lifted void 取消 忘掉 忘记 撤销 规则 要求 那条 这条 刚才"
    )
)
"""Words that say how a sentence is meant, and not what it is about."""


class _Reading(NamedTuple):
    subject: frozenset[int]
    is_rule: bool
    is_negative: bool
    triples: list[Triple]


@lru_cache(maxsize=1024)
def _read(sentence: str) -> _Reading:
    plain = _plain(sentence)
    triples = [one for one in PatternExtractor().extract(sentence, "user") if one.predicate != "prefer"]
    is_rule = cues.states_rule(plain) or bool(_RULE.search(plain))
    return _Reading(frozenset(terms(plain)) - _FRAME, is_rule, bool(_NEGATIVE.search(plain)), triples)


def _plain(sentence: str) -> str:
    return sentence.lower().replace("’", "'")


def is_rule(sentence: str) -> bool:
    """Whether it says what to do or not to do, which holds however long its subject has not come up."""
    return _read(sentence).is_rule


def withdraws(sentence: str) -> bool:
    """Whether it says outright that a rule is to go."""
    return bool(_WITHDRAWS.search(plain := _plain(sentence)) and not _KEEPS.search(plain))


def takes_back(sentence: str) -> bool:
    """Whether it withdraws a rule, or allows for good what a rule may have forbidden."""
    return withdraws(sentence) or bool(_ALLOWS.search(plain := _plain(sentence)) and not _ONCE.search(plain))


def taken_back(sentence: str, earlier: Sequence[str]) -> list[int]:
    """Which of the standing statements a sentence that `takes_back` means. The likeliest to be "that rule" is last."""
    named, readings = _read(sentence).subject, list(map(_read, earlier))
    if not withdraws(sentence):
        # A permission lifts a prohibition, and "no need to" an order.
        lifts = not _read(sentence).is_negative
        return [
            at for at, one in enumerate(readings) if one.is_rule and (one.is_negative, one.subject) == (lifts, named)
        ]
    if not named:
        return [at for at, one in enumerate(readings) if one.is_rule][-1:]
    shared = [len(named & one.subject) for one in readings]
    best = max(shared, default=0)
    return [at for at, count in enumerate(shared) if count == best] if 2 * best > len(named) else []


def supersedes(newer: str, older: str, closeness: float) -> bool:
    """Whether the newer sentence repeats the older one or contradicts it. `closeness` is that of their vectors."""
    new, old = _read(newer), _read(older)
    if new.subject and new.subject == old.subject:
        return True
    choices = [_ONE_CHOICE.search(sentence[0].lower() + sentence[1:]) for sentence in (newer, older)]
    if choices[0] and choices[1] and choices[0][1] == choices[1][1] and not (new.is_negative or old.is_negative):
        return len(new.subject - old.subject) <= 2 and len(old.subject - new.subject) <= 2
    if old.is_rule:
        overlaps = 2 * len(new.subject & old.subject) >= len(old.subject)
        return bool(_REPLACES.search(_plain(newer))) and overlaps and not (new.is_negative and old.is_negative)
    corrects = bool(cues.CORRECTS.search(_plain(newer)))
    if any(_gives_another_value(one, other, corrects) for one in new.triples for other in old.triples):
        return True
    return closeness >= RELATED if corrects else closeness >= SAME and new.is_negative != old.is_negative


def _gives_another_value(new: Triple, old: Triple, corrects: bool) -> bool:
    """Whether a new fact replaces an old one. A home town does, while a daughter can be both five and a vegetarian."""

    def kind(value: str) -> str:
        return "number" if any(map(str.isdigit, value)) else "name" if not value[0].islower() else ""

    return new[:2] == old[:2] and (new.predicate != "is" or corrects or kind(new.object) == kind(old.object) != "")
