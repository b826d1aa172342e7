"""The whole bill: the one measure of cost in replays, reports, the dashboard and the status line.

A request's *whole bill* is its input at the model's cache prices, plus its output, plus one more request if its step
was blind, since the model would have had to read the missing text again. Costs are in fresh input tokens. Sizes are
o200k, and `Prices.token_ratio` turns them into the model's tokens.

*Going direct* is what the client would have paid without Memex. A client cannot send more than the model takes, so it
compacts: it pays for a summary, and goes on from that. Behind Memex it never gets that far, so `Compaction` models it.
"""

from dataclasses import dataclass

import msgspec

from memex.config.model_specs import ModelSpec
from memex.dialects.base import Usage
from memex.policies import billing, tuning
from memex.store.traces import Prices

WORTHWHILE_SAVING = 0.03
"""A modelled saving under this share of the bill is reported as no help."""

# In the model's tokens. `python -m memex.evals.replay.measure_compactions` gives these from Claude Code's logs.
_RESERVE_TOKENS = 33_000
"""How far short of its window the client compacts: at 167k of 200k, and at 67k of 100k."""
_KEPT_TOKENS = 9000
"""What the client keeps after a compaction, besides its preamble: the summary, and the files that it attaches again."""
_SUMMARY_TOKENS = 4000
_CODEX_SHARE = 0.9
"""Codex, the client of the Responses API, compacts at this share of its window."""


def prices_of(spec: ModelSpec, token_ratio: float) -> Prices:
    """A spec's prices in the form in which a trace stores them."""
    taken, given = spec.input_usd_per_mtok, spec.output_usd_per_mtok
    return Prices(
        round(token_ratio, 4),
        spec.cache_read,
        spec.cache_write,
        spec.cache_min_tokens,
        spec.cache_block_tokens,
        taken,
        round(given / taken, 4) if taken and given is not None else tuning.OUTPUT_PRICE,
        spec.long_context_tokens,
        spec.long_context_input,
        spec.long_context_output,
        spec.long_cache_write,
    )


def uncached(prices: Prices) -> Prices:
    """The prices of an upstream that caches nothing."""
    return msgspec.structs.replace(prices, cache_read=1.0, cache_write=1.0, long_cache_write=None)


def unmarked(prices: Prices) -> Prices:
    """The prices for a client that asks for none of its messages to be cached, and so pays for no write."""
    return msgspec.structs.replace(prices, cache_write=1.0)


def is_long(prices: Prices, tokens: float) -> bool:
    """Whether a prompt of this size is billed at the long-context prices."""
    return prices.long_context_tokens is not None and tokens * prices.token_ratio > prices.long_context_tokens


def cached(prices: Prices, shared_tokens: float) -> int:
    """How many of the model's tokens come from the cache, if the provider has seen the first `shared_tokens` before."""
    tokens = int(shared_tokens * prices.token_ratio)
    return tokens - tokens % prices.cache_block_tokens if tokens >= prices.cache_min_tokens else 0


def input_cost(prices: Prices, tokens: float, shared_tokens: float) -> float:
    """The cost of a prompt whose first `shared_tokens` the provider has cached."""
    return billing.input_cost(prices, tokens * prices.token_ratio, cached(prices, min(shared_tokens, tokens)))


def reported_cost(prices: Prices, usage: Usage) -> float:
    """The cost of a prompt by the upstream's own counts, which are in the model's tokens."""
    read = min(usage.cached_tokens or 0, usage.prompt_tokens)
    written = min(usage.cache_write_tokens, usage.prompt_tokens - read)
    cost = usage.prompt_tokens - read - written + read * prices.cache_read + written * prices.cache_write
    cost += min(usage.long_write_tokens or 0, written) * (
        (prices.long_cache_write or prices.cache_write) - prices.cache_write
    )
    return cost * (prices.long_context_input if is_long(prices, usage.prompt_tokens / prices.token_ratio) else 1)


def output_cost(prices: Prices, tokens: float, output_tokens: float) -> float:
    """The cost of `output_tokens`, which are the model's own, in reply to a prompt of this size."""
    return output_tokens * prices.output * (prices.long_context_output if is_long(prices, tokens) else 1)


def reread_cost(prices: Prices, tokens: float) -> float:
    """The cost of a blind step on a view of this size: one more request, which reads the view from the cache."""
    longer = tokens + tuning.REREAD_TOKENS / prices.token_ratio
    return input_cost(prices, longer, tokens) + output_cost(prices, longer, tuning.REREAD_OUTPUT_TOKENS)


@dataclass(frozen=True, slots=True)
class Compaction:
    """A client that replaces its history with a summary whenever its prompt passes `at_tokens`.

    Its prompt is a sawtooth function of the whole history's size. That needs no state, so each request can be priced by
    itself: after a restart, on a branch, or in a report that begins in mid-session.
    """

    at_tokens: float
    preamble_tokens: float
    kept_tokens: float

    @classmethod
    def of(cls, window_tokens: int, dialect: str, preamble_tokens: float, ratio: float) -> "Compaction":
        """The compaction of a client that takes its window to be `window_tokens` of the model's tokens."""
        reserve = window_tokens * (1 - _CODEX_SHARE) if dialect == "responses" else _RESERVE_TOKENS
        at_tokens = (window_tokens - min(reserve, window_tokens / 3)) / ratio
        # A preamble that fills the window must still leave the client room to work.
        at_tokens = max(at_tokens, preamble_tokens + window_tokens / ratio / 8)
        return cls(at_tokens, preamble_tokens, min(_KEPT_TOKENS / ratio, (at_tokens - preamble_tokens) / 2))

    @property
    def _span_tokens(self) -> float:
        """How much the history grows between two compactions."""
        return self.at_tokens - self.preamble_tokens - self.kept_tokens

    def count(self, history_tokens: float) -> int:
        """How often the client has compacted by the time that the whole history has this size."""
        return max(0, -int((self.at_tokens - history_tokens) // self._span_tokens))

    def compacts(self, history_tokens: float, known_tokens: float) -> bool:
        """Whether the client compacts at a request, where `known_tokens` is the history's size at the one before."""
        return known_tokens > self.preamble_tokens and self.count(known_tokens) < self.count(history_tokens)

    def prompt_tokens(self, history_tokens: float) -> float:
        """The size of the client's prompt when the whole history has this size."""
        return history_tokens - self.count(history_tokens) * self._span_tokens

    def summarised_tokens(self, history_tokens: float) -> float:
        """How much of the start of the history, preamble included, the client has replaced by then."""
        count = self.count(history_tokens)
        return self.at_tokens + (count - 1) * self._span_tokens if count else 0

    def cost(
        self, prices: Prices, history_tokens: float, known_tokens: float, cached_tokens: float | None = None
    ) -> float:
        """The input cost of one request, with the summary's request and its output if the client compacts now.

        `known_tokens` is the size of the history at the request before, or 0 if the client has rewritten it.
        `cached_tokens` is what the provider has cached, where that is less than all of that request.
        """
        prompt = self.prompt_tokens(history_tokens)
        shared = self.prompt_tokens(known_tokens) if cached_tokens is None else cached_tokens
        if not self.compacts(history_tokens, known_tokens):
            return input_cost(prices, prompt, shared)
        summary_tokens = min(_SUMMARY_TOKENS, self.kept_tokens * prices.token_ratio)
        summary = input_cost(prices, self.at_tokens, shared) + output_cost(prices, self.at_tokens, summary_tokens)
        return summary + input_cost(prices, prompt, self.preamble_tokens)
