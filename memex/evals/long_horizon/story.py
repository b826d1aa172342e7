"""The generated chat, and its decoy: the same chat with another value in every fact."""

import random
import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import yaml

from memex.errors import BadInput
from memex.evals.recall.planted import material, sentences
from memex.readers.conversation import Json

CONTROLS = 2
"""How many facts stand in the last turns. They need no archive, so they show what the model can do at best."""
_SYSTEM = "You are a helpful assistant. When asked for a fact from this conversation, give just that fact."
_LETTERS = "BCDFGHJKLMNPRSTVWXZ"


@dataclass(frozen=True, slots=True)
class Probe:
    position: int
    """The index of the message that holds the fact."""
    question: str
    answer: str
    control: bool


@dataclass(frozen=True, slots=True)
class Story:
    messages: list[Json]
    decoy: list[Json]
    probes: list[Probe]


def stock() -> dict[str, Any]:
    return dict(yaml.safe_load(files(__package__).joinpath("facts.yaml").read_text("utf-8")))


def states(text: str, value: str) -> bool:
    """Whether `text` holds exactly this value, in any letter case, with or without a thousands separator."""
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    return bool(re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", plain, re.IGNORECASE))


def _value(kind: str, words: dict[str, Any], rng: random.Random, taken: set[str]) -> str:
    forms = {
        "number": str(rng.randrange(3000, 9000)),
        "code": "".join(rng.sample(_LETTERS, 2)) + str(rng.randrange(100, 1000)),
        "name": "".join(rng.choice(words[part]) for part in ("onsets", "middles", "endings")),
    }
    if forms[kind] in taken:
        return _value(kind, words, rng, taken)
    taken.add(forms[kind])
    return forms[kind]


def story(seed: int, turns: int, probes: int, *, anchored: bool = True) -> Story:
    """Generate a chat of about 130 tokens a turn. Each fact is one sentence of a message on another subject."""
    rng, words, filler = random.Random(seed), stock(), material()["chat"]
    most = min(len(words["facts"]) - CONTROLS, turns * 4 // 5 - 1)
    if probes > most:
        raise BadInput(f"{turns} turns have room for {max(most, 0)} probes, not {probes}.")
    places = [*sorted(rng.sample(range(1, turns * 4 // 5), probes)), *range(turns - CONTROLS, turns)]
    facts = dict(zip(places, rng.sample(words["facts"], len(places)), strict=True))
    made = Story([{"role": "system", "content": _SYSTEM}], [{"role": "system", "content": _SYSTEM}], [])
    topic, taken = list[str](), set[str]()
    for turn in range(turns):
        topic = topic if turn % 5 else rng.choice(filler["topics"])
        said = sentences(filler["remarks"], 2, topic, rng)
        said += sentences(filler["requests"], rng.random() < 0.6, topic, rng)
        reply = " ".join(sentences(filler["advice"], 4, topic, rng))
        value = other = ""
        if turn in facts:
            sentence, kind, *questions = facts[turn]
            said.insert(rng.randint(0, 2), sentence)
            value, control = _value(kind, words, rng, taken), turn >= turns - CONTROLS
            other = value if control else _value(kind, words, rng, taken)
            made.probes.append(Probe(len(made.messages), questions[not anchored], value, control))
        for messages, filling in ((made.messages, value), (made.decoy, other)):
            messages.append({"role": "user", "content": " ".join(said).replace("{}", filling)})
            messages.append({"role": "assistant", "content": reply})
    return made
