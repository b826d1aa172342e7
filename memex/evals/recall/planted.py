"""Conversations with facts planted in them, and questions about those facts. All of the wording is model-written.

There are two sets. The shipped weights are fitted on `planted.yaml`, and rules are tried out on it. `held_out.yaml` has
other subjects, wordings and kinds of output, and serves only to measure: once a choice has been made by looking at its
results, its figures no longer say how recall does on new text.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Literal

import yaml

from memex.evals.harness.scripted import tool_call
from memex.evals.recall.datasets import LEAST_LINES
from memex.readers.conversation import Conversation, Json

Chat = list[Json]
_PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_TOOL = {"type": "function", "function": {"name": "bash", "description": "Run a command.", "parameters": _PARAMETERS}}
_DONE: Json = {"role": "assistant", "content": "I have been through all of it."}


@dataclass(frozen=True, slots=True)
class Probe:
    """A question on one planted fact."""

    question: str
    answer: str
    """Stands verbatim in the planted fact and nowhere else."""
    paraphrased: bool
    fact: str = ""


@dataclass(frozen=True, slots=True)
class Planted:
    name: str
    messages: Chat
    probes: tuple[Probe, ...]
    fields: Json = field(default_factory=dict)

    def conversation(self) -> Conversation:
        return Conversation(f"generated {self.name}", self.messages, self.fields)


def material(name: Literal["planted", "held_out"] = "planted") -> dict[str, Any]:
    return dict(yaml.safe_load(files("memex.evals.recall").joinpath(f"{name}.yaml").read_text("utf-8")))


def _both_ways(facts: Sequence[Sequence[str]]) -> tuple[Probe, ...]:
    """Each fact's question in other words, and then each one's in its own words.

    The other order would flatter recall: once a question has found a line, that line has the encoder's own vector.
    """
    return tuple(Probe(fact[2 + other], fact[1], bool(other), fact[0]) for other in (1, 0) for fact in facts)


def _spread(facts: list[list[str]], places: int, rng: random.Random) -> tuple[dict[int, str], tuple[Probe, ...]]:
    """Facts by place, clear of the retained start and of the tail, and their questions, every other one paraphrased."""
    facts = rng.sample(facts, len(facts))[: max(0, places * 4 // 5 - 2)]
    where = rng.sample(range(2, places * 4 // 5), len(facts))
    probes = []
    for at, (fact, answer, *questions) in enumerate(facts):
        choice = at % len(questions)
        probes.append(Probe(questions[choice], answer, bool(choice), fact))
    return {place: fact[0] for place, fact in zip(where, facts, strict=True)}, tuple(probes)


def sentences(templates: list[str], count: int, topic: list[str], rng: random.Random) -> list[str]:
    """So many of the templates, filled in from a topic: its name, and then its words."""
    return [
        line.format(topic=topic[0], a=rng.choice(topic[1:]), b=rng.choice(topic[1:]), n=rng.randint(2, 30))
        for line in rng.sample(templates, count)
    ]


def _chat(name: str, words: dict[str, Any], turns: int, seed: int, space: str) -> Planted:
    rng = random.Random(seed)
    facts, probes = _spread(words["facts"], turns, rng)
    messages: Chat = []
    topic: list[str] = []
    for turn in range(turns):
        if turn % 5 == 0:
            topic = rng.choice(words["topics"])
        said = sentences(words["remarks"], 3, topic, rng) + sentences(words["requests"], rng.random() < 0.6, topic, rng)
        if turn in facts:
            said.insert(rng.randint(0, 2), facts[turn])
        messages.append({"role": "user", "content": space.join(said)})
        messages.append({"role": "assistant", "content": space.join(sentences(words["advice"], 9, topic, rng))})
    return Planted(name, messages, probes)


def chat(turns: int = 300, seed: int = 0) -> Planted:
    """About 230 tokens a turn. Each fact is one sentence of a message that is about something else."""
    return _chat("chat", material()["chat"], turns, seed, " ")


def foreign_chat(turns: int = 300, seed: int = 0) -> Planted:
    """The chat, asked about in five other languages."""
    probes = tuple(Probe(question, answer, True) for answer, question in material()["foreign"].items())
    return Planted("chat, in other languages", chat(turns, seed).messages, probes)


def chinese_chat(turns: int = 300, seed: int = 0) -> Planted:
    return _chat("Chinese chat", material()["chinese"], turns, seed, "")


def held_out_chat(turns: int = 300, seed: int = 0) -> Planted:
    """Like `chat`, with each fact asked for in both ways."""
    words = material("held_out")["chat"]
    return Planted("held-out chat", _chat("", words, turns, seed, " ").messages, _both_ways(words["facts"]))


def _noise(shapes: Sequence[str], words: dict[str, Any], rng: random.Random) -> list[str]:
    """The ordinary lines of one result."""
    return [
        rng.choice(shapes).format(
            a=rng.choice(words["nouns"]),
            b=rng.choice(words["nouns"]),
            verb=rng.choice(words["verbs"]),
            n=rng.randint(1, 999),
            s=rng.randint(10, 59),
            hash=f"{rng.getrandbits(32):08x}",
        )
        for _ in range(rng.randint(45, 85))
    ]


def _step(number: int, command: str, result: str) -> Chat:
    call = tool_call(f"call_{number}", "bash", {"command": command})
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def agent_run(steps: int = 150, seed: int = 0, *, paraphrases: bool = True) -> Planted:
    """Results of 1k to 3k tokens: logs, test runs, source and JSON. Each fact is one line of one of them."""
    rng, words = random.Random(seed), material()["agent"]
    facts, probes = _spread([fact if paraphrases else fact[:3] for fact in words["facts"]], steps, rng)
    messages: Chat = [{"role": "user", "content": words["task"]}]
    for step in range(steps):
        command, *shapes = rng.choice(words["commands"])
        lines = _noise(shapes, words, rng)
        if step in facts:
            lines.insert(rng.randrange(len(lines)), facts[step])
        messages += _step(step, command.format(a=rng.choice(words["nouns"])), "\n".join(lines))
    return Planted("agent run", [*messages, _DONE], probes, {"tools": [_TOOL]})


def varied_run(words: dict[str, Any], steps: int = 100, seed: int = 0) -> Planted:
    """One of a set's `runs`. Each fact is written in the format of the output that it stands in."""
    rng = random.Random(seed)
    facts = [(output, fact) for output in words["outputs"] for fact in output["facts"]]
    placed = dict(zip(rng.sample(range(2, steps * 4 // 5), len(facts)), facts, strict=True))
    messages: Chat = [{"role": "user", "content": words["task"]}]
    for step in range(steps):
        output, fact = placed.get(step) or (rng.choice(words["outputs"]), None)
        lines = _noise(output["lines"], words, rng)
        if fact:
            lines.insert(rng.randrange(len(lines)), fact[0])
        result = output.get("frame", "%s") % output.get("joint", "\n").join(lines)
        messages += _step(step, output["command"].format(a=rng.choice(words["nouns"])), result)
    return Planted(words["name"], [*messages, _DONE], _both_ways([fact for _, fact in facts]), {"tools": [_TOOL]})


def among(results: Sequence[str], words: dict[str, Any], seed: int = 0) -> Planted:
    """The facts of one of a set's `runs`, each as one more line in one of a real agent's results."""
    rng, facts = random.Random(seed), [fact for output in words["outputs"] for fact in output["facts"]]
    # An answer that the results hold anyway would be found for the wrong reason.
    facts = [fact for fact in facts if not any(fact[1] in result for result in results)]
    places = [at for at, result in enumerate(results) if result.count("\n") >= LEAST_LINES]
    places = places[: len(places) * 4 // 5]
    placed = dict(zip(rng.sample(places, min(len(places), len(facts))), facts, strict=False))
    messages: Chat = [{"role": "user", "content": words["task"]}]
    for step, result in enumerate(results):
        lines = result.split("\n")
        if step in placed:
            lines.insert(rng.randrange(len(lines)), placed[step][0])
        messages += _step(step, "next", "\n".join(lines))
    probes = _both_ways(list(placed.values()))
    return Planted(f"{words['name']}, in real output", [*messages, _DONE], probes, {"tools": [_TOOL]})
