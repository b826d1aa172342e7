"""Fitting the shipped models that rank: of pages, of ongoing work, and of the lines of tool output."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize

from memex.evals.recall.datasets import Conversation
from memex.evals.training.network import Lists
from memex.evals.training.occasions import Occasion
from memex.evals.training.replies import drawn_on
from memex.policies.learned import format_1
from memex.policies.learned.inputs import matrix, sigmoid
from memex.policies.recall import lines
from memex.policies.recall.kinds import Classifier
from memex.policies.recall.matches import Flags, Floats
from memex.policies.recall.ranking import Candidates, turn_features
from memex.policies.recall.weights import Weights, log_odds
from memex.policies.text.chunker import LineChunker
from memex.search.models.encoder import OnnxEncoder
from memex.search.models.rough import RoughEncoder

Seen = tuple[Occasion, Candidates]
Choice = tuple[Mapping[str, Floats], Floats]
"""The features of one question's candidates, and the weight of each as an answer."""

ONGOING = "realmem"
"""The set of ongoing project talk."""
WORTH = {ONGOING: 2.0, "preferences": 1.0, "LongMemEval": 0.7, "planted": 0.7, "output": 0.15, "mixed": 0.15}
"""The weight of one question in the fit, by data set; the default is 1. Generated sets repeat their facts."""
_SET = {"context": 3.0, "surroundings": 1.0, "dated": 3.0, "named_speaker": 2.0, "first_person": 0.5}
_SET |= {"corrects_match": 1.2, "standing": 1.5}
"""These are not fitted. The data has few dates, no chat between people, and labels that count an outdated value as
much as its correction."""
_SEARCH_START = {"match": 3.8, "coverage": 1.4, "cosine": 0.9, "either": 2.6, "output_line": 0.0}
_SEARCH_SET = {"dated": 1.6, "standing": 1.5}
_OF_ONGOING = (
    *("page_words", "page_meaning", "rarest_word", "last_mention"),
    *("recent", "size", "acknowledged", "ends_topic", "ends_day"),
)
"""Features that only the model of ongoing work reads."""
_NOT_OF_ONGOING = re.compile("output|_for_|_asked_|_going_on|standing|dated|named_speaker")
"""Features that it does not read: those of tool output and of kinds of question, and those that the chats lack."""
_BY_STYLE = ("user", "size")
"""A reply repeats the assistant's long messages more than it needs them, so these weights follow the true labels."""
_OTHER_REPLIES = 0.3
"""The weight of a reply in a chat that is not ongoing work."""
_BY_WORDS = ("words", "coverage", "read_cosine", "surprise")
_BY_MEANING = ("read", "read_cosine", "rough_cosine", "surprise", "short")
_LIGHT_PENALTY, _TURN_PENALTY, _PENALTY, _FIRM_PENALTY = 0.1, 0.2, 1.0, 4.0
"""The pull towards the starting weights. The more features a model has for its labels, the firmer it is held."""


def _fit(choices: Iterable[Choice], start: Weights, names: Sequence[str], penalty: float) -> Weights:
    """The weights near `start` under which a softmax over each question's candidates makes its answers likeliest."""
    answered, start = [choice for choice in choices if choice[1].any()], {"bias": 0.0, **start}
    table = np.concatenate([matrix(values, names) for values, _ in answered])
    base = np.concatenate([log_odds(start, values) + 0 * wanted for values, wanted in answered]).astype(np.float32)
    shares = np.concatenate([wanted for _, wanted in answered]).astype(np.float32)
    lists = Lists(names, table, shares, np.zeros_like(base), np.array([len(wanted) for _, wanted in answered]))

    def objective(change: Any) -> tuple[float, Any]:
        loss, slope = lists.loss(base + table @ change.astype(np.float32))
        return loss + penalty * change @ change / 2, slope @ table + penalty * change

    change = minimize(objective, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    # A softmax fixes no level. This one makes the confidences add up to the number of useful candidates.
    level = brentq(lambda shift: sigmoid(base + table @ change + shift).sum() - np.count_nonzero(shares), -90, 90)
    changes = {**dict(zip(names, change.tolist(), strict=True)), "bias": level}
    return {name: round(start.get(name, 0) + changes.get(name, 0), 2) for name in {**start, **changes}}


def _pages(occasion: Occasion, found: Candidates) -> Choice:
    evidence, away = occasion.question.evidence if occasion.question else (), ~found.matches.in_view[found.pages]
    worth = WORTH.get(occasion.conversation.dataset, 1) / max(1, len(evidence))
    return {name: row[away] for name, row in found.features.items()}, np.isin(found.pages, evidence)[away] * worth


def _fit_turn(seen: Sequence[Seen]) -> Weights:
    """A logistic regression that tells the turns of ongoing work from the other questions."""
    rows = [turn_features(found.query) | {"bias": 1.0} for _, found in seen]
    table = np.array([list(row.values()) for row in rows], np.float32)
    ongoing = np.array([one.conversation.dataset == ONGOING for one, _ in seen])
    worth = np.array([WORTH.get(one.conversation.dataset, 1) for one, _ in seen])

    def objective(weights: Any) -> tuple[float, Any]:
        odds = table @ weights
        loss = worth @ (np.logaddexp(0, odds) - ongoing * odds) + _TURN_PENALTY * weights[:-1] @ weights[:-1] / 2
        return loss, (worth * (sigmoid(odds) - ongoing)) @ table + _TURN_PENALTY * np.append(weights[:-1], 0)

    fitted = minimize(objective, np.zeros(table.shape[1]), jac=True, method="L-BFGS-B").x
    return dict(zip(rows[0], fitted.round(2).tolist(), strict=True))


def _replied(occasion: Occasion, found: Candidates) -> Choice:
    worth = 1 if occasion.conversation.dataset == ONGOING else _OTHER_REPLIES
    away = ~found.matches.in_view[found.pages]
    return {name: row[away] for name, row in found.features.items()}, drawn_on(occasion, found)[away] * worth


def _fit_ongoing(labelled: Sequence[Choice], replied: Sequence[Seen]) -> Weights:
    """Fitted on what the replies drew on, and then corrected by the few turns that have labelled evidence."""
    names = [name for name in labelled[0][0] if not _NOT_OF_ONGOING.search(name)]
    weights = _fit((_replied(*one) for one in replied), dict.fromkeys(names, 0.0), names, _PENALTY)
    return _fit(labelled, _fit(labelled, weights, _BY_STYLE, _PENALTY / 2), names, _FIRM_PENALTY)


def fit_ranker(seen: Sequence[Seen], replied: Sequence[Seen]) -> Weights:
    """The model for facts, with its parts `ongoing` and `turn`. `replied` has the turns of `replies.every_turn`."""
    names = [name for name in seen[0][1].features if name not in (*_SET, *_OF_ONGOING)]
    facts = [_pages(*one) for one in seen if one[0].conversation.dataset != ONGOING]
    weights = dict(_fit(facts, format_1.WEIGHTS | _SET, names, _FIRM_PENALTY))
    talk = [_pages(*one) for one in seen if one[0].conversation.dataset == ONGOING]
    parts = {"ongoing": _fit_ongoing(talk, replied), "turn": _fit_turn(seen)}
    return weights | {f"{owner}.{name}": value for owner, part in parts.items() for name, value in part.items()}


def fit_search(seen: Sequence[Seen]) -> Weights:
    """The ranker of a search, which goes by the match alone and not by who spoke."""
    return _fit((_pages(*one) for one in seen), _SEARCH_START | _SEARCH_SET, list(_SEARCH_START), _PENALTY)


def fit_sifting(runs: Sequence[Conversation], encoder: OnnxEncoder, kinds: Classifier) -> Weights:
    """How a line's rough cosine and its novelty foretell that it answers a question in other words."""
    rough, choices = RoughEncoder(encoder), list[Choice]()
    for run in runs:
        chunks = [(turn.said, one) for turn in run.turns for one in LineChunker().split(turn.said, "tool") if one.embed]
        vectors = rough.encode([text[slice(*chunk.core)] for text, chunk in chunks])
        centre, novelty = vectors.mean(axis=0), np.array([chunk.novelty for _, chunk in chunks])
        sizes = np.array([chunk.end - chunk.start for _, chunk in chunks])
        vectors = (vectors - centre) / np.linalg.norm(vectors - centre, axis=1, keepdims=True)
        for question in (one for one in run.questions if one.category == "other words"):
            asked = kinds.subject(encoder.encode([question.text], query=True)[0]) - centre
            answers = np.array([question.answer in text[chunk.start : chunk.end] for text, chunk in chunks], np.float32)
            values = lines.sifting_features(vectors @ asked / np.linalg.norm(asked), novelty, sizes)
            choices.append((values, answers / max(1, answers.sum())))
    names = list(choices[0][0])
    return _fit(choices, dict.fromkeys(names, 0.0), names, _LIGHT_PENALTY)


def _answering(occasion: Occasion, found: Candidates) -> Flags:
    """By chunk, whether it holds the answer."""
    assert occasion.question
    holds = np.zeros(len(found.lines), np.bool_)
    for source in map(found.matches.source, occasion.question.evidence):
        for at, (start, end) in enumerate(source.spans.tolist(), source.first):
            holds[at] = occasion.question.answer in source.text[start:end]
    return holds


def fit_lines(seen: Sequence[Seen]) -> dict[str, Weights]:
    """The two models of `lines`, from questions about tool output."""
    choices: dict[str, list[Choice]] = {lines.BY_WORDS: [], lines.BY_MEANING: []}
    for occasion, found in seen:
        assert occasion.question
        chunks = lines.output_chunks(found.matches)
        answers = _answering(occasion, found)[chunks].astype(np.float32)
        model = lines.BY_MEANING if occasion.question.category == "other words" else lines.BY_WORDS
        choices[model].append((lines.line_features(found.matches, chunks), answers / max(1, answers.sum())))
    return {
        model: _fit(choices[model], dict.fromkeys(names, 0.0), names, _LIGHT_PENALTY)
        for model, names in ((lines.BY_WORDS, _BY_WORDS), (lines.BY_MEANING, _BY_MEANING))
    }
