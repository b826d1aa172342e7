"""A saved conversation as its client sent it: what each request held, what it cost, and what the model did next."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, takewhile

from memex.config.model_specs import ModelSpec
from memex.dialects import DIALECTS, wire
from memex.dialects.base import Request
from memex.evals.harness.cost import Meter
from memex.policies import code, harm, tokens
from memex.policies.messages import Entry, Message
from memex.policies.pages import paginate
from memex.policies.transcript.steps import text_results
from memex.readers.conversation import Conversation
from memex.traces import bill
from memex.traces.bill import Compaction


@dataclass(frozen=True)
class Asked:
    """One of the client's requests. Sizes are o200k."""

    end: int
    """How many of the conversation's messages it holds."""
    tokens: int
    known_tokens: int
    """How much of it the request before held."""
    expired: bool
    """Whether the provider had dropped that request from its cache."""
    output_tokens: float
    """The size of the reply, in the model's tokens."""
    reply: Sequence[Message]

    @cached_property
    def needs(self) -> harm.Needs | None:
        """What the reply used. It is worked out on demand, since most requests lose nothing."""
        return harm.needs(self.reply)


class Recording:
    """Everything about a conversation that is the same under every policy, so that it is worked out only once."""

    def __init__(self, conversation: Conversation, spec: ModelSpec) -> None:
        self.conversation, self.spec, self.dialect = conversation, spec, DIALECTS[conversation.dialect]
        self.prices = bill.prices_of(spec, spec.token_ratio)
        self.read = cache(self.dialect.read)
        self.text = cache(lambda raw: code.readable(self.read(raw)))
        self.raws = [wire.dumps(message) for message in conversation.messages]
        self.messages = [self.read(raw) for raw in self.raws]
        self.sizes = [tokens.measure(message, spec) for message in self.messages]
        results = text_results(paginate([Entry("", at, 0, 0, message) for at, message in enumerate(self.messages)]))
        self.typed = [at for at, m in enumerate(self.messages) if m.from_user and m.text and at not in results]
        """The positions of the messages in which the user speaks."""
        self.first = sum(1 for _ in takewhile(lambda message: message.role == "system", self.messages))
        """The position of the first message behind the system prompt."""
        self._totals = list(accumulate(self.sizes, initial=0))
        self._unlogged_tokens: int | None = None
        """The tools, and the stand-in for a system prompt that the log leaves out."""
        self._previous: Asked | None = None

    def ask(self, end: int, request: Request) -> Asked:
        """Take the next request, which holds the first `end` messages."""
        if self._unlogged_tokens is None:
            self._unlogged_tokens = Meter(self.dialect.name, self.spec).take(request).tokens - self._totals[end]
        previous, time_at = self._previous, self.conversation.time_at
        before, now = time_at(previous.end) if previous else None, time_at(end)
        reply = list(takewhile(lambda message: message.role == "assistant", self.messages[end:]))
        self._previous = Asked(
            end,
            self._unlogged_tokens + self._totals[end],
            previous.tokens if previous else 0,
            bool(before and now and self.spec.expired(now - before)),
            (self._totals[end + len(reply)] - self._totals[end]) * self.prices.token_ratio,
            reply,
        )
        return self._previous

    def history_text(self, end: int) -> str:
        return "\n".join(map(self.text, self.raws[:end]))

    def position(self, history_tokens: float) -> int:
        """The position of the message in which the history passes this size."""
        return bisect_right(self._totals, history_tokens - (self._unlogged_tokens or 0)) - 1

    def compaction(self, window_tokens: int) -> Compaction:
        """A model of this conversation's client, compacting as if its window had this size."""
        preamble_tokens = (self._unlogged_tokens or 0) + self._totals[self.first]
        return Compaction.of(window_tokens, self.dialect.name, preamble_tokens, self.prices.token_ratio)

    def forced_window(self) -> int | None:
        """The model's window, if the conversation outgrows it, so that its client cannot have sent it whole."""
        size, window = (self._unlogged_tokens or 0) + self._totals[-1], self.spec.context_tokens
        return window if window and size * self.prices.token_ratio > window else None

    def cost(self, asked: Asked, window_tokens: int | None) -> float:
        """A request's input and output without Memex, from a client that compacts at this window, or never."""
        prices, size = self.prices, float(asked.tokens)
        if window_tokens is None:
            cost = bill.input_cost(prices, size, 0 if asked.expired else asked.known_tokens)
        else:
            client = self.compaction(window_tokens)
            cost = client.cost(prices, size, asked.known_tokens, 0 if asked.expired else None)
            size = client.prompt_tokens(size)
        return cost + bill.output_cost(prices, size, asked.output_tokens)
