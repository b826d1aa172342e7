"""What can be said of a page before any question is asked."""

import re

from memex.policies.pages import Page
from memex.policies.recall import dates
from memex.policies.recall.analyzer import terms
from memex.policies.recall.chunker import is_output
from memex.policies.recall.matches import ASSISTANT, OUTPUT, USER

_SPEAKER = re.compile(
    r"(?:[\[(][^\n\])]{0,60}[\])]:?\s*)?([A-Z][^\W\d]{1,20})(?: [A-Z]\w{1,20})?(?: \([^\n)]{0,60}\)| said)?[:,] "
)
_CORRECTS = re.compile(
    r"\b(?:actually|correction|instead|no longer|from now on|scratch that|i meant|is now|are now|updated?|changed?|moved"
    r"|rescheduled|switched|increased|reduced|extended|adjusted)\b|更正|改成|改为|改到|换成|其实|不再|说错"
)
_FIRST_PERSON = re.compile(r"\b(?:i|my|we|our)\b|我")


def describe(page: Page, text: str, length: int, chunks: int) -> tuple[object, ...]:
    """One row of `matches.FACTS`."""
    role, day = page.role, int(page.time // dates.DAY_S)
    if role == "tool" or (role == "user" and is_output(text)):
        return OUTPUT, False, False, 0, page.tokens, length, chunks, day, 0, 0.0
    named = _SPEAKER.match(text)
    speaker = next(iter(terms(named[1])), 0) if named and named[0].endswith(": ") else 0
    opening = text[:600].lower()
    own = min(len(_FIRST_PERSON.findall(opening)), 4) / 4
    corrects, asks = bool(_CORRECTS.search(opening)), text.rstrip().endswith(("?", "？"))
    kind = ASSISTANT if role == "assistant" else USER
    return kind, corrects, asks, speaker, page.tokens, length, chunks, day, dates.stamp(text) or 0, own
