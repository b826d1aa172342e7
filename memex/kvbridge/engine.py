"""What the planner needs of vLLM's scheduler. `connector` supplies the real thing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

Tables = Sequence[Sequence[int]]
"""A request's block ids, by group and position."""

NULL_BLOCK = 0
"""The id that stands in a table where the engine holds no block, as behind a sliding window."""


class Request(Protocol):
    request_id: str
    cache_salt: str | None
    kv_transfer_params: Any
    lora_request: Any
    block_hashes: list[bytes]  # Chained, so each covers the salt and all tokens before it.
    num_tokens: int
    num_prompt_tokens: int
    num_computed_tokens: int  # Includes the tokens of steps that have been scheduled and are not over.
    num_in_flight_tokens: int  # The tokens of those steps.
    num_preemptions: int
    shared_prefix_boundary: int  # Where the engine saw this prompt part from another one, or 0.

    def update_block_hashes(self) -> None: ...


class Pool(Protocol):
    """The engine's blocks."""

    size: int

    def retain(self, block_ids: Sequence[int]) -> None: ...
    def release(self, block_ids: Sequence[int]) -> None: ...
    def cached(self, block_hash: bytes, group: int) -> int | None: ...
    def evict(self, keys: Iterable[bytes]) -> None: ...


def settled_tokens(request: Request) -> int:
    """The tokens whose steps are over, so that their blocks hold what they will always hold."""
    return request.num_computed_tokens - request.num_in_flight_tokens
