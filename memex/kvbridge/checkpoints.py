"""Catches the sliding-window and recurrent blocks that are worth saving, before the engine lets them go.

The engine frees such a block as soon as the request has moved past it, which can be before the planner's next turn.
So the block is retained when the step that fills it is scheduled, and handed over for saving when that step is over.

Saving all of them would take several times the disk of the full-attention layers. Only *checkpoints* are kept, the
places where a later request is likely to resume: the end of the prompt, and a prefix that the engine saw two prompts
share. A window is also kept all through the reply.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from memex.kvbridge.engine import NULL_BLOCK, Pool, Request, Tables, settled_tokens
from memex.kvbridge.groups import Kind, Layout, Place


class Offer(NamedTuple):
    """The engine's promise that a block will hold a group's recurrent state after exactly this many tokens."""

    group: int
    block_id: int
    tokens: int


class _Held(NamedTuple):
    block_id: int
    ready_tokens: int  # The block is final once the request has this many settled tokens.


class Checkpoints:
    """The retained blocks of one request, from its admission to its end or preemption."""

    def __init__(self, request: Request, layout: Layout, pool: Pool) -> None:
        self._request, self._layout, self._pool = request, layout, pool
        self._held: dict[Place, _Held] = {}
        # For each sliding window, the first position that has not been looked at.
        self._next = {number: 0 for number, group in enumerate(layout.groups) if group.kind is Kind.WINDOW}

    def __bool__(self) -> bool:
        return bool(self._held)

    def hold_hit(self) -> None:
        """Hold the states that the request resumes from, so that the store learns that they are still in use."""
        tokens = self._request.num_computed_tokens
        for number, group in enumerate(self._layout.groups):
            if group.kind is Kind.RECURRENT and tokens and tokens == self._layout.align(tokens):
                block_hash = self._request.block_hashes[tokens // self._layout.hash_tokens - 1]
                if (block_id := self._pool.cached(block_hash, number)) is not None:
                    self.hold_states([Offer(number, block_id, tokens)])

    def hold_states(self, offers: Iterable[Offer]) -> None:
        """Hold the recurrent states that the engine offers. Only the engine knows which of those blocks are final."""
        for group, block_id, tokens in offers:
            if tokens == self._layout.align(tokens):
                self._hold(Place(group, tokens // self._layout.groups[group].block_tokens - 1), block_id)

    def hold_windows(self, new_tokens: int, tables: Callable[[], Tables]) -> None:
        """Hold the checkpoints' blocks among those that will be full after a step of `new_tokens`."""
        request, layout = self._request, self._layout
        fetched: Tables = ()  # The engine copies every table for this, which is slow in a long prompt.
        for number, start in self._next.items():
            group = layout.groups[number]
            stop = (request.num_computed_tokens + new_tokens) // group.block_tokens
            if stop <= start:
                continue
            # One step early, since a chat template may write the prompt's last tokens differently in the next turn.
            ending = group.needed(layout.align(request.num_prompt_tokens - 1) - layout.step_tokens)
            shared = group.needed(layout.align(request.shared_prefix_boundary))
            fetched = fetched or tables()
            for position, block_id in enumerate(fetched[number][start:stop], start):
                if block_id != NULL_BLOCK and (position >= ending.start or position in shared):
                    self._hold(Place(number, position), block_id)
            self._next[number] = stop

    def take_ready(self) -> dict[Place, int]:
        """The block ids that can be saved now. They stay retained, and the caller releases them."""
        settled, hashes = settled_tokens(self._request), len(self._request.block_hashes)
        ready = [
            place
            for place, held in self._held.items()
            if held.ready_tokens <= settled and self._layout.depth(place) < hashes
        ]
        return {place: self._held.pop(place).block_id for place in ready}

    def release(self) -> None:
        self._pool.release([held.block_id for held in self._held.values()])
        self._held.clear()

    def _hold(self, place: Place, block_id: int) -> None:
        if place not in self._held:
            self._pool.retain([block_id])
            # Even a block of a native hit waits for one step: another request may only fill it in this one.
            ready_tokens = max(self._layout.end_tokens(place), self._request.num_computed_tokens + 1)
            self._held[place] = _Held(block_id, ready_tokens)
