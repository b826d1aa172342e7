"""The evidence for each page, as numbers on scales that hold from one conversation to the next."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from memex.policies.recall.lines import line_shares
from memex.policies.recall.matches import ASSISTANT, OUTPUT, USER, Floats, Ints, Matches
from memex.policies.recall.query import Query
from memex.policies.text import dates
from memex.policies.text.bm25 import saturation

_REACH = 7
"""How many pages on each side count as a page's surroundings."""
_TOPIC = np.array([1, 2, 3, 4, 5, 4, 3, 2, 1], np.float32) / 25
_BORROWED = np.array([0.25, 0.5, 0, 0.3, 0.15], np.float32)
"""How much the words of the two pages before and the two after count for a page."""
_SHORT_TOKENS, _LARGE_TOKENS = 80, 800
_TOLD_WITHIN_DAYS = 7
_OF_ONGOING = ("user_long", "recent_going_on", "specific", "echo")
"""The evidence that counts otherwise in ongoing work than for a question about a fact."""


@dataclass(frozen=True, slots=True)
class Glance:
    """What is cheap enough to know of every page in reach."""

    bm25: Floats
    cosine: Floats
    lexical: Floats
    page_lexical: Floats
    dense: Floats
    match: Floats
    """The mean of the lexical and dense measures, of its best chunk and of all of it."""
    dated: Floats
    """Over zero within the period that the query names; the rarer such pages, the higher."""
    days: Ints
    lines: Floats
    """By chunk, `lines.line_shares`."""
    best_line: Floats
    """By page, the largest of those."""


def days(matches: Matches) -> Ints:
    """When each page was said. A stamp in the text holds for the pages of its chat that were archived with it."""
    archived, stamps = matches.facts["day"], matches.facts["stamp"]
    if not stamps.any():
        return archived
    latest = np.maximum.accumulate(np.where((stamps != 0) | matches.facts["opens"], np.arange(len(stamps)), 0))
    return np.where((stamps[latest] != 0) & (archived[latest] == archived), stamps[latest], archived)


def _relative(scores: Floats) -> Floats:
    return scores / max(float(scores.max(initial=0)), 1e-6)


def _bm25(counts: Floats, lengths: Floats, weights: Floats) -> Floats:
    mean_length = float(lengths.sum()) / max(1, len(lengths))
    return _relative(np.einsum("t,tp->p", weights, saturation(counts, lengths, mean_length, 0.6)))


def _closeness(cosine: Floats, lexical: Floats) -> Floats:
    """1 for the nearest page and 0 for a typical one. Words stand in for a vector that is yet to come."""
    known = cosine == cosine
    values = cosine[known]
    if not len(values):
        return lexical
    typical = float(values.sum()) / (len(values) + 4)
    return np.where(known, (cosine - typical) / max(float(values.max()) - typical, 0.2), lexical * 0.8)


def glance(matches: Matches, query: Query) -> Glance:
    bm25, cosine = np.maximum.reduceat(matches.lexical, matches.first), np.fmax.reduceat(matches.cosine, matches.first)
    lexical = _relative(bm25)
    page_lexical = _bm25(matches.counts, matches.facts["length"].astype(np.float32), matches.weights)
    dense = _closeness(cosine, lexical)
    match = (lexical + page_lexical + dense + _closeness(matches.page_cosine, page_lexical)) / np.float32(4)
    when, dated = days(matches), np.zeros_like(match)
    # An imported history has its own calendar, in which today is its last day.
    imported = when[-1] != matches.facts["day"][-1] or not query.now
    today = query.day or int(when[-1] if imported else query.now // dates.DAY_S)
    if period := dates.period(query.text, today):
        inside = (when >= period.first - 1) & (when <= period.last + _TOLD_WITHIN_DAYS * imported + 1)
        dated[inside] = -np.log(max(float(inside.mean()), 0.02)) / 3
    shares = line_shares(matches)
    best_line = np.maximum.reduceat(shares, matches.first)
    return Glance(bm25, cosine, lexical, page_lexical, dense, match, dated, when, shares, best_line)


def _roles_differ(matches: Matches) -> float:
    """1 where one side tells and the other expounds; 0 where both write alike, as two people do."""
    kinds = matches.facts["kind"]
    sizes = np.bincount(kinds, np.log(matches.facts["tokens"]), 2) / np.maximum(np.bincount(kinds, None, 2), 1)
    return min(1.0, max(0.0, 2 * float(sizes[ASSISTANT] - sizes[USER]) - 0.6))


def features(matches: Matches, query: Query, seen: Glance, pages: Ints) -> dict[str, Floats]:
    """By name, one value for each of `pages`."""
    everyone, total = matches.facts, len(matches.facts)
    facts = everyone.take(pages)
    around = pages[:, None] + np.arange(-4, 5)
    real = (around >= 0) & (around < total)
    around = np.where(real, around, 0)
    nearby = seen.match[around] * real
    close = around[:, 2:7]
    # A short message leans on its neighbours for its subject; a long one would swamp them.
    brevity = np.minimum(1, np.float32(_SHORT_TOKENS) / everyone["tokens"][close].astype(np.float32)) * real[:, 2:7]
    borrowed = brevity * _BORROWED
    borrowed[:, 2] = 1
    lengths = everyone["length"].astype(np.float32)
    context = np.einsum("tpk,pk->tp", matches.counts.take(close, axis=1), borrowed)
    running = np.zeros((len(matches.weights) + 1, total + 1), np.float32)
    np.cumsum(matches.counts, axis=1, out=running[1:, 1:])
    np.cumsum(lengths, out=running[0, 1:])
    wide = running.take(np.minimum(pages + _REACH + 1, total), axis=1) - running.take(np.maximum(pages - _REACH, 0), 1)

    match, lexical, dense = seen.match[pages], seen.lexical[pages], seen.dense[pages]
    page_lexical, cosine = seen.page_lexical[pages], seen.cosine[pages]
    coverage = np.minimum(seen.bm25[pages] / max(float(matches.weights.sum()), 1e-6), 1.2)
    order = np.argsort(-match, kind="stable")
    rank_in_kind = np.empty_like(match)
    alike = facts["kind"][order, None] == np.arange(3)
    rank_in_kind[order] = alike.cumsum(axis=0)[alike] - 1
    apart = np.float32(_roles_differ(matches))
    user, assistant = (facts["kind"] == USER) * apart, (facts["kind"] == ASSISTANT) * apart
    output = facts["kind"] == OUTPUT
    named = (facts["speaker"][:, None] == np.fromiter(query.weights, np.int64)).any(axis=1)
    long = np.maximum(np.log(facts["tokens"].astype(np.float32) / _SHORT_TOKENS), 0)
    # One line that stands out from its page is a fact in passing, which the measures of a whole page miss.
    stands_out = np.fmax(cosine - matches.page_cosine[pages], 0)
    # Where no page has the question's words, those that have one or two of them have them by chance.
    unworded = 1 - min(float(coverage.max(initial=0)), 1)
    values = {
        "match": match,
        "rank_in_kind": -np.log1p(rank_in_kind) / 4,
        "coverage": coverage,
        "cosine": np.where(cosine == cosine, cosine, 0.6 * coverage),
        "either": np.maximum(lexical, dense),
        "words_over_meaning": lexical - dense,
        "words_over_meaning_unworded": (lexical - dense) * unworded,
        "context": _bm25(context, (lengths[close] * borrowed).sum(axis=1), matches.weights),
        "surroundings": _bm25(wide[1:], wide[0], matches.weights),
        "common_topic": nearby @ _TOPIC,
        "answers_match": nearby[:, 3] * everyone["asks"][around[:, 3]],
        "follows_short_match": nearby[:, 3] * brevity[:, 1],
        "precedes_match": nearby[:, 5],
        "continues_match": nearby[:, 2],
        "corrects_match": np.maximum(nearby[:, 2], match) * (facts["corrects"] & (facts["kind"] == USER)),
        "standing": 0 * match if matches.standing is None else matches.standing[pages],
        "dated": seen.dated[pages],
        "named_speaker": named - 0.5 * (named.any() & (facts["speaker"] != 0)),
        "specific": facts["specific"] * (1 - user / 2),
        "first_person": facts["own"] * (1 - user),
        "echo": facts["echo"] * (1 - assistant) * ~output,
        "rule": facts["rules"],
        "rule_for_request": facts["rules"] & query.requests,
        "words_for_request": page_lexical * query.requests,
        "output": output,
        "output_meaning": output * dense,
        "output_stands_out": output * stands_out,
        "output_line": seen.best_line[pages],
        "output_line_log": output * np.log(seen.best_line[pages] + 1e-4) / 4,
        "user": user,
        "user_stands_out": user * stands_out,
        "user_meaning": user * dense,
        "user_acknowledges": user * facts["answers"],
        "user_long": user * long,
        "assistant": assistant,
        "assistant_asked_of": assistant * query.to_assistant,
        "assistant_asked_of_user": assistant * (query.of_self and not query.to_assistant),
        "assistant_for_overview": assistant * query.overview,
        "assistant_answers": assistant * nearby[:, 3] * (query.to_assistant or query.overview),
        "assistant_echoes": assistant * nearby[:, 3] * (not query.to_assistant),
        "assistant_long": assistant * long,
        "page_words": page_lexical,
        "page_meaning": 2 * np.nan_to_num(matches.page_cosine[pages]),
        "size": np.log(np.minimum(facts["tokens"], _LARGE_TOKENS) / _SHORT_TOKENS) / 2,
        "recent": -np.log1p((total - pages) / 8) / 2,
        "acknowledged": everyone["answers"][around[:, 5]] * real[:, 5],
        "ends_topic": nearby[:, :5].mean(axis=1) - nearby[:, 5:].mean(axis=1),
    }
    values |= _by_kind(matches, query, pages, values)
    return dict(zip(values, np.array(list(values.values()), np.float32), strict=True))


def _by_kind(matches: Matches, query: Query, pages: Ints, plain: Mapping[str, Floats]) -> dict[str, Floats]:
    """The evidence whose worth depends on what kind of turn asks, and on whether a page is meant to last."""
    lasting = np.maximum.reduceat(matches.lasting, matches.first)[pages]
    lasting_meaning = 3 * np.maximum.reduceat(matches.lasting * np.fmax(matches.cosine, 0), matches.first)[pages]
    rough = np.logical_or.reduceat(matches.rough, matches.first)[pages]
    recent = -np.log1p((len(matches.facts) - pages) / 8) / 4
    kind = query.chances
    past = kind.own_past + kind.your_past + kind.overview
    found = {
        "lasting": lasting,
        "lasting_meaning": lasting_meaning,
        "lasting_for_advice": lasting * kind.advice,
        "lasting_meaning_for_advice": lasting_meaning * kind.advice,
        "rough": rough.astype(np.float32),
        "user_cosine": plain["user"] * plain["cosine"],
        "recent_going_on": recent * (1 - past),
        "assistant_for_own_past": plain["assistant"] * kind.own_past,
        "assistant_for_your_past": plain["assistant"] * kind.your_past,
        "assistant_for_summary": plain["assistant"] * kind.overview,
        "assistant_for_advice": plain["assistant"] * kind.advice,
        "words_for_advice": plain["words_over_meaning"] * kind.advice,
        "words_for_past": plain["words_over_meaning"] * past,
        "specific_for_advice": plain["specific"] * kind.advice,
        "specific_for_past": plain["specific"] * past,
        "context_for_advice": plain["context"] * kind.advice,
        "rule_going_on": plain["rule"] * (1 - past),
        "user_long_going_on": plain["user_long"] * (1 - past),
        "topic_going_on": plain["common_topic"] * (1 - past),
    }
    both, working = {**plain, **found}, kind.work + kind.passing
    found |= {f"{name}_in_talk": both[name] * query.talks for name in (*_OF_ONGOING, "common_topic")}
    return found | {f"{name}_in_work": both[name] * working for name in (*_OF_ONGOING, "answers_match")}
