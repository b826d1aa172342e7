"""From a situation to what is searched for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from memex.policies.recall.kinds import Kind
from memex.policies.situation import Situation
from memex.policies.text import cues, dates
from memex.policies.text.analyzer import UNSPACED, terms
from memex.policies.text.chunker import is_output
from memex.policies.text.cues import spoken

QUESTION_MARKS = "?？؟"
_READ_CHARS = 2000
_FOCUS_CHARS = 320
_TALK_SENTENCES = 3
_SUMMARY_CHANCE = 0.5
_CHARACTER = re.compile(f"[{UNSPACED}]")
"""Spacing these out leaves single characters as terms, without the pairs that straddle two words."""
_SENTENCE = re.compile(r"[^\n。！？]+?(?:(?<![.!?]{2})[.!?]++(?=\s|$)|[。！？]|$)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    """The message, or its most telling sentences if it is too long to embed while the request waits."""
    weights: Mapping[int, float]
    """The weight of each search term."""
    to_assistant: bool = False
    """It asks what the assistant said."""
    of_self: bool = False
    requests: bool = False
    """It asks for advice or for work, to which standing instructions apply."""
    now: float = 0.0
    overview: bool = False
    """It asks for a summary."""
    looks_back: bool = False
    kind: Kind | None = None
    """The kind of message, as judged from its vector. The flags above are judged from its wording."""
    rest: str = ""
    """The whole message if `text` is only a part of it, and otherwise empty."""
    talks: bool = False
    """It has several sentences, as a turn of ongoing work has and a question about a fact seldom does."""
    follows_up: bool = False
    """Its subject is borrowed from the turn before."""
    is_gibberish: bool = False
    """The encoder knows none of its words, so its vector is near to other texts only by chance."""
    day: int | None = None
    """The day of the timestamp that it opened with. The timestamp itself is not searched for."""

    @property
    def needs_many(self) -> bool:
        """Whether a right answer rests on many pages: a list, a count or a summary."""
        return self.overview or self.chances.overview >= _SUMMARY_CHANCE or bool(cues.LISTS.search(self.text))

    @property
    def of_the_whole(self) -> bool:
        """Whether it asks for a summary and names no subject."""
        summary = self.overview or self.chances.overview >= _SUMMARY_CHANCE
        # "Summarize that" points at the last reply.
        vague = cues.OF_THE_WHOLE.issuperset(terms(_CHARACTER.sub(r" \g<0> ", self.text))) and not cues.DANGLES.search(
            self.text
        )
        return summary and vague and not self.rest

    @property
    def asks(self) -> bool:
        """Whether it has a question, looks back, or wants advice or a summary."""
        kind, marked = self.chances, any(mark in (self.rest or self.text) for mark in QUESTION_MARKS)
        return marked or self.looks_back or self.to_assistant or kind.advice + kind.own_past + kind.overview > 0.5

    @property
    def looks_up(self) -> bool:
        """Whether it is a plain question about a fact, and not a request for work or a turn of a discussion."""
        if self.talks or self.rest or self.follows_up:
            return False
        return self.looks_back or (any(mark in self.text for mark in QUESTION_MARKS) and not self.requests)

    @property
    def chances(self) -> Kind:
        """The kind of message, which is guessed from its wording if it has no vector."""
        own_past = self.looks_back and not (self.to_assistant or self.overview)
        return self.kind or Kind(
            advice=self.requests,
            own_past=own_past,
            your_past=self.to_assistant and not self.overview,
            overview=self.overview,
        )


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _READ_CHARS else f"{text[:_READ_CHARS]}\n{text[-_READ_CHARS:]}"


def sentences(text: str) -> list[str]:
    return [found[0].strip() for found in _SENTENCE.finditer(text)]


def _focus(text: str) -> str:
    """Shorten a long message to its questions, and then its last and first sentences, as far as they fit."""
    if len(text) <= _FOCUS_CHARS:
        return text
    said = sentences(text)
    last = len(said) - 1
    order = sorted(range(last + 1), key=lambda at: (not said[at].endswith(("?", "？")), 0 < at < last, -at))
    room, kept = _FOCUS_CHARS, []
    for at in order:
        if len(said[at]) <= room:
            kept.append(at)
            room -= len(said[at])
    return " ".join(said[at] for at in sorted(kept)) or text[-_FOCUS_CHARS:]


def _weigh(*parts: tuple[str, float]) -> dict[int, float]:
    weights: dict[int, float] = {}
    for text, weight in parts:
        for term in terms(text):
            weights.setdefault(term, weight * (0.3 if term in cues.FRAMING else 1))
    return weights


def from_text(text: str, now: float = 0.0) -> Query:
    day, text = dates.stamp(text).day, _ends(cues.undated(text))
    focus = _focus(text)
    to_assistant, overview = bool(cues.TO_ASSISTANT.search(focus)), bool(cues.OVERVIEW.search(focus))
    own_past = bool(cues.OWN_PAST.search(focus))
    return Query(
        focus,
        _weigh((focus, 1), (text * (focus != text), 0.4)),
        to_assistant=to_assistant,
        of_self=bool(cues.OF_SELF.search(focus)),
        requests=bool(cues.REQUESTS.search(focus)) and not (to_assistant or overview or own_past),
        now=now,
        overview=overview,
        looks_back=own_past or bool(cues.LOOKS_BACK.search(text)),
        talks=len(sentences(text)) >= _TALK_SENTENCES,
        rest=text * (focus != text),
        day=day,
    )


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
    # In a script without spaces, a word gives about three terms: its characters and their pairs.
    subject_terms = len(query.weights) // (3 if _CHARACTER.search(query.text) else 1)
    if (
        not said
        or query.of_the_whole
        or not (subject_terms == 0 or (subject_terms <= 2 and cues.FOLLOW_UP.search(query.text)))
    ):
        return query
    said = _focus(_ends(cues.undated(said)))
    weights = _weigh((query.text, 1), (said, 0.7), (_focus(_ends(last.get("assistant", ""))), 0.2))
    return replace(query, text=f"{said} {query.text}", weights=weights, follows_up=True)
