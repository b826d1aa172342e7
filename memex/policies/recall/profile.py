"""An end user's profile: what they have said in a workspace that is meant to last, verbatim and with its source.

It is worked out from the archive whenever it is needed. So there is nothing to store, and nothing that `forget` misses.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from memex.policies import tokens
from memex.policies.pages import Page
from memex.policies.quoting import quote
from memex.policies.recall import superseding
from memex.policies.recall.kinds import wording_odds
from memex.policies.recall.matches import Floats
from memex.policies.recall.own_words import own_words
from memex.policies.recall.query import sentences
from memex.policies.text import cues
from memex.policies.text.analyzer import terms
from memex.policies.text.dates import DAY_S, to_date

SUBJECT = "\0profile"
"""The persistent index links the pages that may hold a statement to this, as it links a triple to its subject."""
_LIKELY_CHANCE, _LIKELY_ODDS = 0.6, 1.3
"""A sentence is read closely if its chunk's vector, or its own wording, makes it so likely to last."""
_DOUBT_ODDS, _SURE = 1.5, 0.75
"""A wrong line in every prompt does more harm than a missing one, which recall can still find."""
_NOTE = "What the user said in earlier sessions, oldest first. It may be out of date: newer words count for more."
_LEAST_CHARS, _MOST_CHARS = 8, 240
_TYPED_CHARS = 2400
_HALF_LIFE_S, _FADED = 90 * DAY_S, 0.25
_WORD_SLOTS = 512
_MARKUP = re.compile(r"[<>{}|=#]|\[(?:secret|deleted)\]")


@dataclass(frozen=True, slots=True)
class Statement:
    """One sentence of the user's."""

    text: str
    page_id: str
    session: str
    time: float
    strength: float = 0.0
    """The chance that the sentence is meant to last. In a profile it is lowered with age."""


def _readable(_: Page, message: str) -> list[tuple[str, float]]:
    """The sentences that could be read by themselves, with the odds of their wording. A paste's middle is not typed."""
    typed = own_words(message)
    found = (
        sentences(typed)
        if len(typed) <= _TYPED_CHARS
        else [*sentences(typed[: _TYPED_CHARS // 2])[:-1], *sentences(typed[-_TYPED_CHARS // 2 :])[1:]]
    )
    return [
        (sentence, wording_odds(sentence) + cues.states_rule(sentence))
        for sentence in found
        if _LEAST_CHARS <= len(sentence) <= _MOST_CHARS
        and not (sentence.endswith(("?", "？", ":", "：")) or _MARKUP.search(sentence))
        and (superseding.withdraws(sentence) or not cues.DANGLES.search(sentence))
    ]


def candidates(page: Page, message: str, chunks: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    """The sentences of a page that may be statements, with the odds of their wording.

    `message` is its text without secrets, and `chunks` are its pieces with their chances of lasting.
    """
    likely = [chunk for chunk, chance in chunks if chance >= _LIKELY_CHANCE]
    return [
        (sentence, odds)
        for sentence, odds in page.memo(_readable, message)
        if odds >= _LIKELY_ODDS
        or superseding.takes_back(sentence)
        or any(sentence in chunk or chunk in sentence for chunk in likely)
    ]


def strength(odds_of_wording: float, chance_of_vector: float | None) -> float:
    """The chance that a sentence is meant to last."""
    chance = min(max(chance_of_vector or 0.6, 0.001), 0.999)
    return 1 / (1 + (1 - chance) / chance * math.exp(_DOUBT_ODDS - odds_of_wording))


def word_vectors(texts: Sequence[str]) -> Floats:
    """Make bag-of-words vectors, for use where there is no encoder."""
    vectors = np.zeros((len(texts), _WORD_SLOTS), np.float32)
    for row, text in zip(vectors, texts, strict=True):
        row[[term % _WORD_SLOTS for term in terms(text)]] = 1
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1), np.float32)


def consolidate(said: Sequence[Statement], vectors: Floats, turns: Floats, times: Sequence[float]) -> list[Statement]:
    """The statements that still stand, strongest first. `said` is oldest first, with a vector for each.

    `turns` are vectors of the user's recent words, said at `times`. A rule stands until it is withdrawn or
    contradicted. Any other statement is in use while those words touch its subject, and fades from then on. The clock
    is that of the newest turn, so a long absence costs nothing.
    """
    now, uses = max(times, default=0.0), np.where(np.inner(vectors, turns) >= superseding.RELATED, times, 0)
    found = []
    for at in _not_superseded(said, np.inner(vectors, vectors)):
        one = said[at]
        idle_s = 0.0 if superseding.is_rule(one.text) else max(0.0, now - float(uses[at].max(initial=one.time)))
        if (strength := one.strength * 0.5 ** (idle_s / _HALF_LIFE_S)) >= _FADED:
            found.append(replace(one, strength=round(strength, 3)))
    return sorted(found, key=lambda one: (-one.strength, -one.time))


def _not_superseded(said: Sequence[Statement], closeness: Floats) -> list[int]:
    standing: list[int] = []
    for at, one in enumerate(said):
        if superseding.takes_back(one.text):
            # "That rule" is one of the same session if there is one, even one that was too weak for the profile.
            nearest = sorted(standing, key=lambda old: said[old].session == one.session)
            gone = {nearest[index] for index in superseding.taken_back(one.text, [said[old].text for old in nearest])}
            standing = [old for old in standing if old not in gone]
            if gone or superseding.withdraws(one.text):
                continue
        others = (old for old in standing if said[old].page_id != one.page_id and one.strength >= _SURE)
        gone = {old for old in others if superseding.supersedes(one.text, said[old].text, closeness[at, old])}
        standing = [*(old for old in standing if old not in gone), at]
    return [at for at in standing if said[at].strength >= _SURE]


def render(statements: Sequence[Statement], budget_tokens: int) -> tuple[str, list[str]]:
    """A block of the first statements that fit, and the ids of their pages. Empty if none does."""
    left, lines = budget_tokens - tokens.count(quote("profile", _NOTE, "")), dict[Statement, str]()
    for one in statements:
        line = f"{to_date(int(one.time // DAY_S))} {one.page_id}: {one.text}"
        if (size := tokens.count(line) + 1) <= left:
            lines[one], left = line, left - size
    chosen = sorted(lines, key=lambda one: one.time)
    text = quote("profile", _NOTE, "\n".join(map(lines.__getitem__, chosen))) if chosen else ""
    return text, list(dict.fromkeys(one.page_id for one in chosen))
