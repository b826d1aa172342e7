"""What the test providers have in common: a prompt as a flat list of blocks, and a scripted answer to it."""

import base64
import json
import re
from dataclasses import dataclass, field
from functools import lru_cache

from memex.policies import tokens
from tests.dialects.billing import Terms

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
    marked: str = field(default="", compare=False)  # A cache marker: "5m" or "1h", or OpenAI's "explicit".
    last: bool = field(default=True, compare=False)  # It ends its message.
    passing: bool = field(default=False, compare=False)  # It is shown only until the next user message.
    open: bool = field(default=False, compare=False)  # A result for its call may come at any later point.
    hidden: bool = field(default=False, compare=False)  # It was sent, and is no part of the prompt.

    @property
    def tokens(self):
        return 0 if self.hidden else 3 + count(self.text)


def marker(*holders):
    """The cache marker that any of these parts carries, as `Block.marked`."""
    for holder in holders:
        if holder.get("cache_control"):
            return holder["cache_control"].get("ttl", "5m")
        if holder.get("prompt_cache_breakpoint"):
            return "explicit"
    return ""


def parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def shown(part):
    """The text that a part counts as. A PDF is billed by its pages."""
    holder = part.get("source") or part.get("file") or part
    if part["type"] in ("document", "file", "input_file") and (data := holder.get("data") or holder.get("file_data")):
        return "document" + " page" * 1700 * base64.b64decode(data.rpartition(",")[2]).count(b"/Type /Page ")
    return part.get("text", part["type"])


def spoken(role, content):
    """A block for each part of a message of OpenAI's APIs."""
    listed = parts(content)
    return [Block(role, shown(p), marked=marker(p), last=p is listed[-1]) for p in listed]


def result(call_id, content, *holders):
    listed = parts(content)
    text = "\n".join(map(shown, listed))
    return Block("result", text, call_id, marked=marker(*listed, *holders))


@dataclass(frozen=True)
class Say:
    """What the model answers. A call is a name and its arguments."""

    text: str = ""
    calls: tuple = ()
    thinking: str | None = None
    output_tokens: int = 7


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
    written_long: int = 0  # The part of `written` that is kept for the long life.
    output_tokens: int = 0
    terms: Terms = field(default_factory=Terms)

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

    @property
    def usd(self):
        """Input and output, at the model's own prices."""
        terms, (above, on_input, on_output) = self.terms, self.terms.long_context
        given = self.tokens - self.cached - self.written + self.cached * terms.read
        given += (self.written - self.written_long) * terms.write + self.written_long * terms.long_write
        on_input, on_output = (on_input, on_output) if self.tokens > above else (1, 1)
        return (given * terms.input_usd * on_input + self.output_tokens * terms.output_usd * on_output) / 1e6

    @property
    def reported_writes(self):
        """Providers that cache by themselves charge nothing for a write, and report none."""
        return 0 if self.terms.scheme == "automatic" else self.written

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
    """Every call is followed directly by all of its results, and no result stands alone. Some calls go on."""
    waiting, running, answering = [], set(), False
    for block in blocks:
        if block.kind == "result":
            demand(block.id in waiting or block.id in running, f"No tool call found for the result {block.id}.")
            waiting.remove(block.id) if block.id in waiting else running.remove(block.id)
            running |= {block.id} if block.open else set()
        elif block.kind == "call" and block.open:
            running.add(block.id)
        elif waiting and (answering or block.kind not in ("call", "assistant", "thinking")):
            break
        elif block.kind == "call":
            waiting.append(block.id)
        answering = block.kind == "result"
    demand(not waiting, f"No tool output found for the calls {waiting}.")
    names = [block.name for block in blocks if block.kind == "tool" and block.name]
    demand(all(re.fullmatch(r"[\w-]{1,128}", name, re.ASCII) for name in names), "Invalid tool name.")
    demand(len(names) == len(set(names)), "Tool names must be unique.")


def pieces(text):
    """A text in the deltas that it is streamed as."""
    return [text[at : at + 12] for at in range(0, len(text), 12)]


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
