"""Which pages of tool output are worth searching for a user's message.

An agent's user mostly steers the work that is in view, as with "Is that still needed?" or "Commit and push". Among
thousands of lines of old output some always resemble such a message, and quoting them gives the model scraps of code.
So all of the output is searched only for a short question, if it is on another subject than the view's or asks about
the past. For any other message, a page counts only if one of its lines has the message's words, and has more of them
than any line in view. A remark of a word or two, such as a go-ahead or the choice of an option, gets no output at all.
No line's vector is needed to decide this, so it also spares the encoder's time.
"""

from typing import NamedTuple

import numpy as np

from memex.policies.recall.matches import Flags, Floats, Matches
from memex.policies.recall.query import Query
from memex.policies.recall.weights import shipped

_CHANCE_TERMS = 2
"""In much output, some line has any one or two words by chance."""


class Limits(NamedTuple):
    """`memex.evals.training.fit_gate` takes these thresholds from what users typed in real agents' logs."""

    shown_share: float
    """A message is on the view's subject if the view holds more than this share of its words, weighted by rarity."""
    line_coverage: float
    """A line has a message's words if it has this share of them."""
    past_chance: float
    """A question is about the past if its kind says so with more than this chance."""


def shown_share(matches: Matches) -> float:
    """The share of the message's words, weighted by rarity, that stand somewhere in the view."""
    return float(matches.weights[matches.counts[:, matches.in_view].any(axis=1)].sum()) / _total(matches)


def line_coverage(matches: Matches) -> Floats:
    """For each page, how much of the message's words its best line has."""
    return np.asarray(np.maximum.reduceat(matches.lexical, matches.first) / _total(matches), np.float32)


def past_chance(query: Query) -> float:
    """How likely the message is to ask about something that was said or done before."""
    return query.chances.own_past + query.chances.your_past


def worth_searching(matches: Matches, query: Query) -> Flags:
    """For each page, whether it is worth searching if it is tool output. `matches` need not have vectors."""
    limits = Limits(**shipped("subjects"))
    looks_elsewhere = shown_share(matches) <= limits.shown_share or past_chance(query) > limits.past_chance
    if (query.asks or query.needs_many) and looks_elsewhere and not query.rest:
        return np.ones_like(matches.in_view)
    if not query.asks and len(query.weights) <= _CHANCE_TERMS:
        return matches.in_view
    coverage = line_coverage(matches)
    return np.asarray(matches.in_view | (coverage > coverage[matches.in_view].max(initial=limits.line_coverage)))


def _total(matches: Matches) -> float:
    return max(float(matches.weights.sum()), 1e-6)
