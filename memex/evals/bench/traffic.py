"""Generated conversations, and real ones out of a log. Generated text never repeats, so no cache can spare its work."""

import binascii
import random
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

import msgspec

from memex.dialects import DIALECTS, wire
from memex.evals.harness.scripted import tool_call
from memex.policies import tokens
from memex.readers.conversation import Conversation, Json

MODEL = "gpt-4.1"
"""One whose window takes the longest history whole, and that every contender knows."""
QUESTION_TOKENS, REPLY_TOKENS = 25, 67
TURN_TOKENS = QUESTION_TOKENS + REPLY_TOKENS + 2 * tokens.MESSAGE_TOKENS
_OLD_QUESTION_TOKENS, _OLD_REPLY_TOKENS = 72, 320
_SENTENCE_TOKENS = 16
_WORDS = 12_000
_BASH = b'{"type":"function","function":{"name":"bash","parameters":{"type":"object"}}}'


@cache
def _lexicon() -> tuple[list[str], list[float]]:
    """The commonest words that are one token each, weighted by Zipf's law."""
    pieces = map(binascii.a2b_base64, tokens.vocabulary().split()[::2])
    words = [piece[1:].decode() for piece in pieces if piece[:1] == b" " and piece[1:].isalpha() and piece.islower()]
    words = [word for word in words if len(word) > 2][:_WORDS]
    return words, list(accumulate(1 / (rank + 3) for rank in range(len(words))))


class Writer:
    """Seeded prose, about as hard to tokenize, index and embed as English."""

    def __init__(self, seed: object) -> None:
        self._random = random.Random(repr(seed))
        self._words, self._weights = _lexicon()

    def text(self, size_tokens: int, end: str = ".") -> str:
        sizes = (min(_SENTENCE_TOKENS, left) for left in range(size_tokens, 1, -_SENTENCE_TOKENS))
        drawn = (self._random.choices(self._words, cum_weights=self._weights, k=size - 1) for size in sizes)
        return ". ".join(" ".join(words).capitalize() for words in drawn) + end


class Chat:
    """A client that sends its whole history each time, with the last reply and a new question."""

    def __init__(self, seed: object, history_tokens: int = 0) -> None:
        self._writer = Writer(seed)
        self._history = bytearray(b'{"role":"system","content":"You are a helpful assistant."}')
        for _ in range(history_tokens // (_OLD_QUESTION_TOKENS + _OLD_REPLY_TOKENS + 2 * tokens.MESSAGE_TOKENS)):
            self._add("user", self._writer.text(_OLD_QUESTION_TOKENS, "?"))
            self._add("assistant", self._writer.text(_OLD_REPLY_TOKENS))

    def ask(self, **fields: object) -> bytes:
        """The body of the next request."""
        self._add("user", self._writer.text(QUESTION_TOKENS, "?"))
        return b'%s,"messages":[%s]}' % (msgspec.json.encode({"model": MODEL, **fields})[:-1], self._history)

    def hear(self, reply: str) -> None:
        self._add("assistant", reply)

    def _add(self, role: str, text: str) -> None:
        self._history += b"," + msgspec.json.encode({"role": role, "content": text})


def new_chat(seed: object) -> bytes:
    """The first request of a chat of 1k tokens, half of which is a system prompt that all such chats share."""
    messages = [
        {"role": "system", "content": _shared_prompt()},
        {"role": "user", "content": Writer(seed).text(500, "?")},
    ]
    return msgspec.json.encode({"model": MODEL, "messages": messages})


@cache
def _shared_prompt() -> str:
    return Writer("system").text(500)


class AgentRun:
    """A client that sends its whole history each time, with one more call and its result."""

    def __init__(self, seed: object) -> None:
        self._writer, self._steps = Writer(seed), 0
        task = {"role": "user", "content": self._writer.text(_OLD_QUESTION_TOKENS)}
        self._history = bytearray(b'{"role":"system","content":"You are an agent."},' + msgspec.json.encode(task))

    def add(self, result_tokens: int) -> None:
        """One more step, whose result has this size."""
        self._steps += 1
        call = tool_call(f"call_{self._steps}", "bash", {"command": f"./inspect {self._steps}"})
        result = self._writer.text(result_tokens).replace(". ", ".\n")
        self._history += b"," + msgspec.json.encode({"role": "assistant", "content": None, "tool_calls": [call]})
        self._history += b"," + msgspec.json.encode({"role": "tool", "tool_call_id": call["id"], "content": result})

    @property
    def body(self) -> bytes:
        return b'{"model":"%s","tools":[%s],"messages":[%s]}' % (MODEL.encode(), _BASH, self._history)


def logged(conversation: Conversation) -> Iterator[bytes]:
    """The requests of a log as Chat Completions, which every contender takes. Filler stands for what it leaves out."""
    messages: list[Json] = [{"role": "system", "content": "Work." + " the" * conversation.unlogged_tokens}]
    ends = set(conversation.request_ends())
    for end, raw in enumerate(conversation.messages, 1):
        said = DIALECTS[conversation.dialect].read(wire.dumps(raw))
        messages += ({"role": "tool", "tool_call_id": one.call_id, "content": one.text} for one in said.results)
        if calls := [tool_call(call.id, call.name, call.arguments) for call in said.calls]:
            messages.append({"role": "assistant", "content": said.text or None, "tool_calls": calls})
        elif said.text:
            messages.append({"role": "user" if said.results else said.role, "content": said.text})
        if end in ends:
            yield wire.dumps({"model": MODEL, "messages": messages})
