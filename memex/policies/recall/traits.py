"""The traits of a page that do not depend on any question. They are computed once, when the page is indexed."""

import re
from collections.abc import Sequence
from itertools import chain

from memex.policies.pages import Page
from memex.policies.recall.matches import ASSISTANT, OUTPUT, USER
from memex.policies.text import cues, dates
from memex.policies.text.analyzer import terms
from memex.policies.text.chunker import is_output

Row = tuple[object, ...]

_OPENING_CHARS, _FILLER_CHARS = 600, 60
_USUAL_ECHO = 0.25
_LEAD = re.compile(
    r"\s*(?:[\[(][^\n\])]{0,60}[\])]:?\s*)?(?:([A-Z][^\W\d]{1,20})(?: [A-Z]\w{1,20})?(?: \([^\n)]{0,60}\))?: )?"
)
_SPECIFIC = re.compile(r"\d[\d,.:]*|(?<=[a-z] )[A-Z][a-z]")


def describe(page: Page, text: str, chunks: Sequence[Sequence[int]], before: Sequence[Sequence[int]]) -> Row:
    """One row of `matches.FACTS`, from the terms of its chunks and, if known, of those of the page before it."""
    role, sizes = page.role, (page.tokens or 1, sum(map(len, chunks)), len(chunks), int(page.time // dates.DAY_S))
    if role == "tool" or (role == "user" and is_output(text)):
        return OUTPUT, False, False, False, False, not page.position, False, 0, *sizes, 0, 0.0, 0.0, 0.0
    stamp = dates.stamp(text)
    lead = _LEAD.match(text, stamp.end)
    assert lead
    opening = text[lead.end() : lead.end() + _OPENING_CHARS]
    lower, own = opening.lower(), set(chain.from_iterable(chunks))
    return (
        ASSISTANT if role == "assistant" else USER,
        bool(cues.CORRECTS.search(lower)),
        text.rstrip().endswith(("?", "？")),
        role == "user" and cues.states_rule(lower),
        bool(cues.ANSWERS.match(lower)),
        not page.position,
        len(text) - lead.end() <= _FILLER_CHARS and cues.is_acknowledgement(opening),
        next(iter(terms(lead[1] or "")), 0),
        *sizes,
        stamp.day or 0,
        min(len(cues.FIRST_PERSON.findall(lower)), 4) / 4,
        min(len(_SPECIFIC.findall(opening)), 4) / 4,
        len(own.intersection(chain.from_iterable(before))) / (len(own) + 1) if before else _USUAL_ECHO,
    )
