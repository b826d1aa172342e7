"""Generated questions for the fit of the shipped weights: the kinds of recall that the public sets lack."""

import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

from memex.evals.recall import planted
from memex.evals.recall.datasets import Conversation, Question, Utterance
from memex.evals.recall.planted import Planted

_PREFERENCES_A_CHAT, _FEW_STEPS = 14, 3
_WORD = re.compile(r"\b[a-z]{4,10}\b")
_LOG_LINE = '2030-01-12T09:{s}:{s}Z INFO [{a}-{s}] req={hash} msg="%s" dur={n}ms'
_NOUNS, _VERBS = 150, 40
_RECORD, _NAME = re.compile(r"[^\n{}]{20,200}"), re.compile(r"\w{4,40}")
_LOOKUPS, _TAIL_RESULTS = 16, 12
_LOOKUP_WORDINGS = ("What did the output say about {}?", "Where did {} come up?", "Show me the line with {}.")


def _labelled(dataset: str, name: str, sample: Planted) -> Conversation:
    turns = tuple(Utterance(message["role"], message["content"]) for message in sample.messages if message["content"])
    questions = []
    for probe in sample.probes:
        # The answer alone might also stand in a line of noise.
        places = tuple(at for at, turn in enumerate(turns) if probe.fact in turn.said)
        kind = "other words" if probe.paraphrased else "own words"
        questions.append(Question(probe.question, kind, places, probe.answer))
    return Conversation(dataset, name, turns, tuple(questions))


def _with_lookups(run: Conversation, rng: random.Random) -> Conversation:
    """The run with questions about its ordinary lines, by their rarest names. Not every answer is an odd line."""
    lines = [line for turn in run.turns[1:-_TAIL_RESULTS] for line in _RECORD.findall(turn.said)]
    counts, asked = Counter(name for line in lines for name in set(_NAME.findall(line))), list[Question]()
    for line in rng.sample(lines, len(lines)):
        names = sorted(dict.fromkeys(_NAME.findall(line)), key=counts.__getitem__)[: rng.randint(1, 3)]
        if names and counts[names[0]] == 1 and len(asked) < _LOOKUPS:
            places = tuple(at for at, turn in enumerate(run.turns) if line in turn.said)
            asked.append(Question(rng.choice(_LOOKUP_WORDINGS).format(" ".join(names)), "lookup", places, names[0]))
    return replace(run, questions=(*run.questions, *asked))


def _wordy(run: dict[str, Any], source: str, rng: random.Random) -> dict[str, Any]:
    """The run with noise that draws on the many words of `source`, so that most lines have a word of their own."""
    words = sorted(set(_WORD.findall(source)))
    return run | {"nouns": rng.choices(words, k=_NOUNS), "verbs": rng.choices(words, k=_VERBS)}


def _logged(run: dict[str, Any], facts: Sequence[Sequence[str]]) -> dict[str, Any]:
    """The run as one structured log, in which a fact is a small part of a line that looks like every other."""
    frame = _LOG_LINE.format(s=11, a="worker", hash="9af31c22", n=12)
    lines = [_LOG_LINE % said for said in ("{verb} the {a} for the {b} was fine", "could not {verb} {a} in this {b}")]
    output = {"command": "tail {a}.log", "lines": lines, "facts": [[frame % fact[0], *fact[1:]] for fact in facts]}
    return run | {"outputs": [output]}


def _runs(results: Sequence[Sequence[str]]) -> Iterator[Planted]:
    rng, material = random.Random(0), planted.material()
    yield planted.agent_run(100, seed=1)
    for number, run in enumerate(material["runs"]):
        facts = [fact for output in run["outputs"] for fact in output["facts"]]
        yield planted.varied_run(run, seed=1)
        # The hardest noise has the words of the questions, which the facts lack.
        yield planted.varied_run(_wordy(run, " ".join(fact[3] for fact in facts), rng), seed=2)
        if number < len(results):
            yield planted.among(results[number], run, seed=1)
            wordy = _wordy(run, " ".join(results[number]), rng)
            yield planted.varied_run(wordy if number else _logged(wordy, material["agent"]["facts"]), 70, seed=3)
    for number, output in enumerate(results):
        facts = material["lines"][number :: len(results)]
        yield planted.among(output, material["runs"][0] | {"outputs": [{"facts": facts}]}, seed=2)


def _said_in(chat: Conversation, statements: Sequence[str], rng: random.Random) -> tuple[list[Utterance], list[int]]:
    """The chat's turns with each statement put into one of the user's, and the places of those."""
    turns = list(chat.turns)
    typed = [at for at, turn in enumerate(turns[: len(turns) * 4 // 5]) if turn.role == "user"]
    places = rng.sample(typed, len(statements))
    for at, statement in zip(places, statements, strict=True):
        # Half are said in passing, within a message on something else.
        turns[at] = replace(turns[at], said=f"{turns[at].said} {statement}" if at % 4 else statement)
    return turns, places


def _mixed(chat: Conversation, run: Conversation) -> Conversation:
    """A chat with an agent's results spread through it, and the questions of both."""
    shares = [(at / len(one.turns), side, at) for side, one in enumerate((chat, run)) for at in range(len(one.turns))]
    places = {(side, at): place for place, (_, side, at) in enumerate(sorted(shares))}
    questions = [
        replace(question, evidence=tuple(places[side, at] for at in question.evidence))
        for side, one in enumerate((chat, run))
        for question in one.questions
    ]
    return Conversation(
        "mixed",
        f"{chat.name} with {run.name}",
        tuple((chat, run)[side].turns[at] for side, at in places),
        tuple(questions),
    )


def _few_steps(run: Conversation) -> Conversation:
    """The results of the run that answer its first few questions, and nothing else of it."""
    kept = sorted({at for question in run.questions[:_FEW_STEPS] for at in question.evidence})
    asked = [one for one in run.questions if one.evidence and set(one.evidence) <= set(kept)]
    asked = [replace(one, evidence=tuple(map(kept.index, one.evidence))) for one in asked]
    return replace(run, turns=tuple(run.turns[at] for at in kept), questions=tuple(asked))


def generated(chats: Sequence[Conversation], results: Sequence[Sequence[str]] = ()) -> list[Conversation]:
    """Model-written facts in generated conversations, in `chats` and in the `results` of real agents' tools."""
    rng, material = random.Random(0), planted.material()
    made = [_labelled("planted", one.name, one) for one in (planted.chat(seed=1), planted.chinese_chat(seed=1))]
    runs = [_with_lookups(_labelled("output", str(at), one), rng) for at, one in enumerate(_runs(results))]
    # Only where talk and output stand side by side does the fit learn how to weigh one against the other.
    made += [*runs, *map(_mixed, chats, runs[3::4]), *map(_mixed, chats, map(_few_steps, runs[::-1]))]
    rounds = math.ceil(len(material["preferences"]) / _PREFERENCES_A_CHAT)
    for number, chat in zip(range(rounds), cycle(chats)):
        pairs = material["preferences"][number::rounds]
        turns, places = _said_in(chat, [statement for statement, _ in pairs], rng)
        asked = [Question(pair[1], "preference", (at,), pair[0]) for at, pair in zip(places, pairs, strict=True)]
        made.append(Conversation("preferences", str(number), tuple(turns), tuple(asked)))
    for number, chat in enumerate(chats):
        facts = material["chat"]["facts"][number :: len(chats)]
        turns, places = _said_in(chat, [fact[0] for fact in facts], rng)
        asked = [
            Question(text, "remark", (at,), fact[1])
            for at, fact in zip(places, facts, strict=True)
            for text in fact[2:]
        ]
        made.append(Conversation("remarks", str(number), tuple(turns), tuple(asked)))
    return made
