"""Plain statements as subject, predicate and object, so that a newer value can supersede an older one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from memex.policies.messages import Role

_READ_CHARS = 20_000
_QUESTION_WORDS = 32
_CLAUSE = re.compile(
    r"(?<!\b[dm]r)(?<!\bm[rs]s)(?<!\bms)(?<!\bst)[.!;]\s+|\n|[。！；，]"
    r"|,? (?:and|but) (?=(?:my|our|the|i|we) )|(?<=[?？])",
    re.IGNORECASE,
)
_OPENER = re.compile(
    r"(?:[\s*#-]|\[[^\]]{0,60}\]|(?:actually|also|correction|update|note|by the way|btw|fyi|oh|sorry|no|now|remember)"
    r"(?: that)?[,:]? |其实|更正一下|更正：?)*",
    re.IGNORECASE,
)
_SUBJECT = r"(?P<subject>(?:my|our|the) [\w'’ -]{1,50}?|(?-i:[A-Z][\w'’-]+(?: [A-Z][\w'’-]+){0,2}))"
_OBJECT = r"(?P<object>[^?]{1,120}?)(?: now| instead)?[.!]?"
_CHANGED = r"(?:has |was |has been )?(?:changed|moved|set|updated) to"
_STATEMENTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<subject>i|we) (?:now |have |just )?(?P<predicate>live in|moved to|work (?:at|for|as)|prefer) {_OBJECT}",
        rf"{_SUBJECT} (?:now )?(?P<predicate>lives in|works (?:at|for|as)|(?:runs|listens|expires) on|costs) {_OBJECT}",
        rf"{_SUBJECT} (?:{_CHANGED}|(?:is|are)(?: now)?(?! not )) {_OBJECT}",
        rf"(?P<subject>[A-Za-z_][\w.-]{{1,50}}) ?= ?{_OBJECT}",
        r"(?P<subject>[^\x00-\x7f]{2,16}?)(?:现在)?(?:是|改成了?|改为|换成了?)(?P<object>[^?？谁什哪吗]{1,60})",
    )
]
_PRONOUNS = frozenset(
    {"it", "this", "that", "there", "here", "they", "he", "she", "you", "we", "what", "these", "those"}
)
_SAME_PREDICATE = {"moved to": "live in", "work for": "work at", "works for": "works at"}


class Triple(NamedTuple):
    subject: str
    predicate: str
    object: str


@dataclass(frozen=True, slots=True)
class Fact:
    """A triple, and where it was stated."""

    subject: str
    predicate: str
    object: str
    page_id: str
    current: bool
    """False once a newer statement has given the same subject and predicate another value."""


class Extractor(Protocol):
    def extract(self, text: str, role: Role) -> list[Triple]:
        """The statements in `text`, in order, with subject and predicate spelled as `normal` spells them."""


def normal(words: str) -> str:
    """The spelling under which subjects and predicates are compared."""
    return " ".join(words.casefold().replace("’", "'").split()).removeprefix("the ")


def subjects_in(question: str) -> list[str]:
    """Every run of words, or of Chinese characters, that could be a subject."""
    words = re.findall(r"[\w'-]+(?:\.\w+)*", normal(question))[:_QUESTION_WORDS]
    runs = [" ".join(words[at : at + size]) for at in range(len(words)) for size in range(1, 6)]
    for word in (word[:_QUESTION_WORDS] for word in words if not word.isascii()):
        runs += [word[at : at + size] for at in range(len(word)) for size in range(2, 9)]
    return list(dict.fromkeys(runs))


class PatternExtractor:
    """Finds short declarative clauses and `key = value` lines. What the assistant says is never taken as fact."""

    def extract(self, text: str, role: Role) -> list[Triple]:
        triples = []
        for clause in _CLAUSE.split(text[:_READ_CHARS]) if role != "assistant" else ():
            opener = _OPENER.match(clause)
            clause = clause[opener.end() if opener else 0 :].strip()
            found = next((found for pattern in _STATEMENTS if (found := pattern.fullmatch(clause))), None)
            if found and (found.groupdict().get("predicate") or normal(found["subject"]) not in _PRONOUNS):
                predicate = normal(found.groupdict().get("predicate") or "is")
                predicate = _SAME_PREDICATE.get(predicate, predicate)
                triples.append(Triple(normal(found["subject"]), predicate, found["object"]))
        return triples


def resolve(stated: Iterable[tuple[str, Triple]]) -> list[Fact]:
    """Turn (page id, triple) pairs, oldest first, into facts, and mark those that a newer value supersedes."""
    stated = list(stated)
    newest = {triple[:2]: triple.object.casefold() for _, triple in stated}
    return [Fact(*triple, page_id, newest[triple[:2]] == triple.object.casefold()) for page_id, triple in stated]
