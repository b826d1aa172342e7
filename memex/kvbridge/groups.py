"""A model's cache groups, and which of their blocks a request needs in order to resume at a token.

vLLM sorts a model's layers into groups, and gives each group a block table of its own. To resume after the first N
tokens, a group of full-attention layers needs all of its blocks up to N. A sliding window needs only those in the
window that ends at N, and a recurrent group (Mamba, linear attention) only the one block that holds its state at N.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import NamedTuple


class Kind(Enum):
    FULL = "full"
    WINDOW = "window"
    RECURRENT = "recurrent"


@dataclass(frozen=True)
class Group:
    kind: Kind
    block_tokens: int
    # Given a number of computed tokens, how many of the first ones no later token depends on.
    skipped_tokens: Callable[[int], int] = lambda tokens: 0

    def needed(self, tokens: int) -> range:
        """The positions in this group's block table that are needed to resume after `tokens`."""
        return range(max(0, self.skipped_tokens(tokens)) // self.block_tokens, tokens // self.block_tokens)


class Place(NamedTuple):
    """A position in one group's block table."""

    group: int
    position: int


def group_key(block_hash: bytes, group: int) -> bytes:
    """The key of a group's block: vLLM's hash of its tokens, varied by the group. Applied again, it gives the hash."""
    return (int.from_bytes(block_hash) ^ group).to_bytes(len(block_hash)) if group else block_hash


class Layout:
    """All groups of one model. vLLM hashes a prompt every `hash_tokens` tokens, which divides each block size."""

    def __init__(self, groups: Sequence[Group], hash_tokens: int) -> None:
        self.groups = groups
        self.hash_tokens = hash_tokens
        # A request can resume only where a block ends in every group.
        self.step_tokens = math.lcm(*(group.block_tokens for group in groups))

    def align(self, tokens: int) -> int:
        return tokens // self.step_tokens * self.step_tokens

    def end_tokens(self, place: Place) -> int:
        return (place.position + 1) * self.groups[place.group].block_tokens

    def depth(self, place: Place) -> int:
        """The position of the block's hash among the request's hashes."""
        return self.end_tokens(place) // self.hash_tokens - 1

    def key(self, hashes: Sequence[bytes], place: Place) -> bytes:
        return group_key(hashes[self.depth(place)], place.group)

    def to_load(self, native_tokens: int, tokens: int) -> list[Place]:
        """The blocks that extend vLLM's own hit of `native_tokens` to `tokens`."""
        return [
            Place(number, position)
            for number, group in enumerate(self.groups)
            for position in self._missing(group, native_tokens, tokens)
        ]

    def longest_hit(self, native_tokens: int, most_tokens: int, stored: Callable[[Place], bool]) -> int:
        """The last token, up to `most_tokens`, after which every group can resume. At least `native_tokens`."""
        end = self.align(most_tokens)
        for number, group in enumerate(self.groups):
            if group.kind is Kind.FULL:
                absent = (p for p in self._missing(group, native_tokens, end) if not stored(Place(number, p)))
                end = self.align(next(absent, end // group.block_tokens) * group.block_tokens)
        # The other groups are stored at some places only, so a hole in them does not end the search.
        stored = cache(stored)
        while end > native_tokens and not all(map(stored, self._sparse_places(native_tokens, end))):
            end -= self.step_tokens
        return max(end, native_tokens)

    def _sparse_places(self, native_tokens: int, tokens: int) -> Iterator[Place]:
        for number, group in enumerate(self.groups):
            if group.kind is not Kind.FULL:
                yield from (Place(number, p) for p in reversed(self._missing(group, native_tokens, tokens)))

    @staticmethod
    def _missing(group: Group, native_tokens: int, tokens: int) -> range:
        needed = group.needed(tokens)
        return range(max(needed.start, native_tokens // group.block_tokens), needed.stop)
