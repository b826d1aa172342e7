"""What a request costs. Sizes are in the model's own tokens, and a cost of 1 is the price of one fresh input token."""

from typing import Protocol

from memex.config.profiles import Profile
from memex.policies import tuning


class InputPrices(Protocol):
    """The prices of a prompt, as a model's profile has them and as a trace stores them."""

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


def input_cost(profile: InputPrices, tokens: float, cached_tokens: float) -> float:
    """The prompt of a request, of which the provider has the first `cached_tokens` in its cache."""
    read = min(cached_tokens, tokens) if cached_tokens >= profile.cache_min_tokens else 0
    write_price = profile.cache_write if tokens >= profile.cache_min_tokens else 1
    cost = (tokens - read) * write_price + read * profile.cache_read
    return cost * (profile.long_context_input if _is_long(profile, tokens) else 1)


def output_cost(profile: Profile, output_tokens: float, prompt_tokens: float = 0) -> float:
    """The reply to a prompt of this size."""
    taken, given = profile.input_usd_per_mtok, profile.output_usd_per_mtok
    price = given / taken if taken and given is not None else tuning.OUTPUT_PRICE
    return output_tokens * price * (profile.long_context_output if _is_long(profile, prompt_tokens) else 1)


def _is_long(profile: InputPrices, prompt_tokens: float) -> bool:
    return profile.long_context_tokens is not None and prompt_tokens > profile.long_context_tokens
