"""What a request costs. Sizes are in the model's own tokens, and a cost of 1 is the price of one fresh input token."""

from typing import Protocol

from memex.config.model_specs import ModelSpec
from memex.policies import tuning


class InputPrices(Protocol):
    """The prices of a prompt, as a model's spec has them and as a trace stores them."""

    @property
    def cache_read(self) -> float: ...
    @property
    def cache_write(self) -> float: ...
    @property
    def cache_min_tokens(self) -> int: ...
    @property
    def long_context_tokens(self) -> int | None: ...
    @property
    def long_context_input(self) -> float: ...


def input_cost(spec: InputPrices, tokens: float, cached_tokens: float) -> float:
    """The prompt of a request, of which the provider has the first `cached_tokens` in its cache."""
    read = min(cached_tokens, tokens) if cached_tokens >= spec.cache_min_tokens else 0
    write_price = spec.cache_write if tokens >= spec.cache_min_tokens else 1
    cost = (tokens - read) * write_price + read * spec.cache_read
    return cost * (spec.long_context_input if _is_long(spec, tokens) else 1)


def output_cost(spec: ModelSpec, output_tokens: float, prompt_tokens: float = 0) -> float:
    """The reply to a prompt of this size."""
    taken, given = spec.input_usd_per_mtok, spec.output_usd_per_mtok
    price = given / taken if taken and given is not None else tuning.OUTPUT_PRICE
    return output_tokens * price * (spec.long_context_output if _is_long(spec, prompt_tokens) else 1)


def _is_long(spec: InputPrices, prompt_tokens: float) -> bool:
    return spec.long_context_tokens is not None and prompt_tokens > spec.long_context_tokens
