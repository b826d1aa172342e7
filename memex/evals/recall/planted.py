"""Generated conversations with facts planted in them: a chat, an agent run and a Chinese chat. All model-written."""

import random
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import yaml

from memex.evals.harness.scripted import tool_call
from memex.readers.conversation import Conversation, Json

Chat = list[Json]
_PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_TOOL = {"type": "function", "function": {"name": "bash", "description": "Run a command.", "parameters": _PARAMETERS}}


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


def material() -> dict[str, Any]:
    return dict(yaml.safe_load(files("memex.evals.recall").joinpath("planted.yaml").read_text("utf-8")))


def _spread(facts: list[list[str]], places: int, rng: random.Random) -> tuple[dict[int, str], tuple[Probe, ...]]:
    """Facts by place, clear of the pinned start and of the tail, and their questions, every other one paraphrased."""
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


def agent_run(steps: int = 150, seed: int = 0, *, paraphrases: bool = True) -> Planted:
    """Results of 1k to 3k tokens: logs, test runs, source and JSON. Each fact is one line of one of them."""
    rng, words = random.Random(seed), material()["agent"]
    facts, probes = _spread([fact if paraphrases else fact[:3] for fact in words["facts"]], steps, rng)
    messages: Chat = [{"role": "user", "content": words["task"]}]
    for step in range(steps):
        command, *shapes = rng.choice(words["commands"])
        lines = [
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
        if step in facts:
            lines.insert(rng.randrange(len(lines)), facts[step])
        call = tool_call(f"call_{step}", "bash", {"command": command.format(a=rng.choice(words["nouns"]))})
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "\n".join(lines)})
    messages.append({"role": "assistant", "content": "I have been through all of it."})
    return Planted("agent run", messages, probes, {"tools": [_TOOL]})
