"""The features by which pages are ranked. Each is scaled so that it means the same in every conversation."""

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
_RARE_PHRASE = 5
"""The rarity of a pair of words that one page in 150 has. A commoner pair earns only a part of the score."""


@dataclass(frozen=True, slots=True)
class Glance:
    """The measures that are cheap enough to compute for every page, before the filter chooses the candidates."""

    bm25: Floats
    cosine: Floats
    lexical: Floats
    page_lexical: Floats
    dense: Floats
    match: Floats
    """The mean of four scores: by words and by meaning, each for the page's best chunk and for the whole page."""
    dated: Floats
    """Positive for the pages of the period that the query names, and higher the fewer such pages there are."""
    days: Ints
    lines: Floats
    """By chunk, `lines.line_shares`."""
    best_line: Floats
    """By page, the largest of its chunks' values in `lines`."""


def days(matches: Matches) -> Ints:
    """Return the day of each page. A timestamp in a text also dates the next pages archived on the same day."""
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
    """Rescale cosines to 1 for the nearest page and 0 for a typical one. Without a vector, use the word score."""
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
    """Return 1 if the assistant's messages are much longer than the user's, and 0 if both write alike, as people do."""
    kinds = matches.facts["kind"]
    sizes = np.bincount(kinds, np.log(matches.facts["tokens"]), 2) / np.maximum(np.bincount(kinds, None, 2), 1)
    return min(1.0, max(0.0, 2 * float(sizes[ASSISTANT] - sizes[USER]) - 0.6))


def is_between_people(matches: Matches) -> bool:
    """Whether both sides write alike and no tool is used, as in a transcript of two people talking."""
    return _roles_differ(matches) < 0.5 and not (matches.facts["kind"] == OUTPUT).any()


def _phrases(matches: Matches) -> Floats:
    """By page, the summed rarity of the query's pairs of adjacent terms that it has within one chunk."""
    pairs = np.bitwise_or.reduceat(matches.present & (matches.present >> np.uint64(1)), matches.first)
    pages, scores = np.flatnonzero(pairs), np.zeros(len(pairs), np.float32)
    has = (pairs[pages, None] >> np.arange(len(matches.weights), dtype=np.uint64) & np.uint64(1)).astype(np.float32)
    scores[pages] = has @ np.log((len(pairs) + 1) / (has.sum(axis=0) + 0.5))
    return scores / max(float(scores.max()), _RARE_PHRASE)


def _of_terms(matches: Matches, pages: Ints) -> dict[str, Floats]:
    """What BM25 leaves out: which of the query's words stand together, and where each was first and last used."""
    has, weights = matches.counts > 0, matches.weights
    so_far = has.cumsum(axis=1, dtype=np.float32)
    total, so_far, has = so_far[:, -1:], so_far[:, pages], has[:, pages]
    return {
        "phrase": _phrases(matches)[pages],
        "rarest_word": _relative((weights[:, None] * has).max(axis=0, initial=0)),
        "first_mention": _relative(weights @ (has / np.maximum(so_far, 1))),
        "last_mention": _relative(weights @ (has / (total - so_far + 1))),
    }


def _ends_day(when: Ints, pages: Ints) -> Floats:
    """1 for the last page of an earlier day, and less before it. A sitting tends to end on what was settled."""
    ends = np.append(np.flatnonzero(np.diff(when)), np.inf)
    return np.asarray(1 / np.sqrt(1 + (ends[ends.searchsorted(pages)] - pages) / 2), np.float32)


def features(matches: Matches, query: Query, seen: Glance, pages: Ints) -> dict[str, Floats]:
    """Compute the ranker's features. Each is an array with one value for each of `pages`."""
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
    size = np.log(np.minimum(facts["tokens"], _LARGE_TOKENS) / _SHORT_TOKENS) / 2
    surroundings = _bm25(wide[1:], wide[0], matches.weights)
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
        "surroundings": surroundings,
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
        "size": size,
        "recent": -np.log1p((total - pages) / 8) / 2,
        "acknowledged": everyone["answers"][around[:, 5]] * real[:, 5],
        "ends_topic": nearby[:, :5].mean(axis=1) - nearby[:, 5:].mean(axis=1),
        "ends_day": _ends_day(seen.days, pages),
        "surroundings_with_assistant": apart * surroundings,
        **_of_terms(matches, pages),
    }
    # A question that names a time is not after the first mention of its subject.
    values["first_mention"] = values["first_mention"] * (not seen.dated.any())
    values |= _by_kind(matches, query, pages, values)
    return dict(zip(values, np.array(list(values.values()), np.float32), strict=True))


def _by_kind(matches: Matches, query: Query, pages: Ints, plain: Mapping[str, Floats]) -> dict[str, Floats]:
    """Compute the features that depend on the kind of question, or on whether a page states a lasting preference."""
    lasting = np.maximum.reduceat(matches.lasting, matches.first)[pages]
    lasting_meaning = 3 * np.maximum.reduceat(matches.lasting * np.fmax(matches.cosine, 0), matches.first)[pages]
    rough = np.logical_or.reduceat(matches.rough, matches.first)[pages]
    recent = -np.log1p((len(matches.facts) - pages) / 8) / 4
    kind = query.chances
    past = kind.own_past + kind.your_past + kind.overview
    return {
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
        "user_tells_for_advice": plain["user"] * ~matches.facts["asks"][pages] * kind.advice,
        "user_size_for_advice": plain["user"] * plain["size"] * kind.advice,
        "rule_going_on": plain["rule"] * (1 - past),
        "user_long_going_on": plain["user_long"] * (1 - past),
        "topic_going_on": plain["common_topic"] * (1 - past),
    }
