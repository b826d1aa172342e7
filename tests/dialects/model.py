"""What the test providers have in common: a prompt as a flat list of blocks, and a scripted answer to it."""

import json
from dataclasses import dataclass, field
from functools import lru_cache

from memex.policies import tokens

count = lru_cache(maxsize=8192)(tokens.count)


class Refused(Exception):
    """The request breaks one of the provider's rules."""


def demand(condition, complaint):
    if not condition:
        raise Refused(complaint)


@dataclass(frozen=True)
class Block:
    """One piece of a prompt, however the API spells it."""

    kind: str  # tool, system, user, assistant, thinking, call or result
    text: str
    id: str = ""
    name: str = ""
    marked: bool = field(default=False, compare=False)

    @property
    def tokens(self):
        return 3 + count(self.text)


@dataclass(frozen=True)
class Say:
    """What the model answers. A call is a name and its arguments."""

    text: str = ""
    calls: tuple = ()
    thinking: str | None = None


@dataclass
class Exchange:
    """One request as the provider saw it, and what it charged."""

    number: int
    path: str
    headers: dict
    raw: bytes
    blocks: list = field(default_factory=list)
    cached: int = 0
    written: int = 0

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def tokens(self):
        return sum(block.tokens for block in self.blocks)

    @property
    def tools(self):
        return [block.name for block in self.blocks if block.kind == "tool"]

    @property
    def text(self):
        return "\n".join(block.text for block in self.blocks)

    @property
    def cost(self):
        """In fresh input tokens, at one price list for every API."""
        return self.cached * 0.1 + self.tokens - self.cached

    def extends(self, earlier):
        return self.blocks[: len(earlier.blocks)] == earlier.blocks

    def answered(self, name):
        """The newest step's result for a call to this tool, if it made one."""
        ids = {block.id for block in self.blocks if block.kind == "call" and block.name == name}
        for block in reversed(self.blocks):
            if block.kind != "result":
                return None
            if block.id in ids:
                return block.text
        return None


def check_pairs(blocks):
    """Every call is followed directly by all of its results, and no result stands alone."""
    waiting, answering = [], False
    for block in blocks:
        if block.kind == "result":
            demand(block.id in waiting, f"No tool call found for the result {block.id}.")
            waiting.remove(block.id)
        elif waiting and (answering or block.kind not in ("call", "assistant", "thinking")):
            break
        elif block.kind == "call":
            waiting.append(block.id)
        answering = block.kind == "result"
    demand(not waiting, f"No tool output found for the calls {waiting}.")
    names = [block.name for block in blocks if block.kind == "tool" and block.name]
    demand(len(names) == len(set(names)), "Tool names must be unique.")


def pieces(text):
    """A text in the deltas that it is streamed as."""
    return [text[at : at + 12] for at in range(0, len(text), 12)]


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
