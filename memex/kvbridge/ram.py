"""The RAM tier: equal slots in one buffer, which also stage every transfer."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Iterable
from dataclasses import dataclass

from memex.kvbridge import stamps


@dataclass(eq=False)
class Slot:
    """Room for one block."""

    index: int
    data: memoryview
    key: bytes | None = None
    stamp: int = 0
    holds: int = 0  # A held slot is neither evicted nor reused.


class RamTier:
    """Keeps up to `max_blocks` blocks between transfers. Callers bound how many slots they hold."""

    def __init__(self, buffer: memoryview, block_bytes: int, max_blocks: int) -> None:
        self._slots = [
            Slot(index, buffer[index * block_bytes : (index + 1) * block_bytes])
            for index in range(len(buffer) // block_bytes)
        ]
        self._max_blocks = max_blocks
        self._lock = threading.Lock()
        # Lowest first, so that a batch tends to get neighbours and needs few copies.
        self._free = list(range(len(self._slots)))
        self._blocks: dict[bytes, Slot] = {}
        # Each block has an item at or below its stamp; `_evict` corrects the stale ones.
        self._order: list[tuple[int, bytes]] = []
        self._changes: dict[bytes, bool] = {}

    def __len__(self) -> int:
        return len(self._blocks)

    def stored(self) -> list[bytes]:
        with self._lock:
            return list(self._blocks)

    def hold(self, key: bytes) -> Slot | None:
        with self._lock:
            if slot := self._blocks.get(key):
                slot.holds += 1
            return slot

    def hold_empty(self) -> Slot:
        with self._lock:
            if not self._free and not self._evict(pass_held=True):
                raise MemoryError("every slot of the RAM tier is held")
            slot = self._slots[heapq.heappop(self._free)]
            slot.holds = 1
            return slot

    def publish(self, slot: Slot, key: bytes, stamp: int) -> None:
        """Offer a held slot, now filled, to later loads."""
        with self._lock:
            if self._max_blocks and key not in self._blocks:
                slot.key, slot.stamp = key, stamp
                self._blocks[key] = slot
                self._note(key, present=True)
                self._rank(key, stamp)

    def release(self, slots: Iterable[Slot]) -> None:
        with self._lock:
            for slot in slots:
                slot.holds -= 1
                if not slot.holds and slot.key is None:
                    heapq.heappush(self._free, slot.index)
            # If the next block to evict is held, wait for its release: evicting another would break up a prefix.
            while len(self._blocks) > self._max_blocks and self._evict(pass_held=False):
                pass

    def touch(self, stamped_keys: Iterable[tuple[bytes, int]]) -> None:
        with self._lock:
            for key, stamp in stamped_keys:
                if slot := self._blocks.get(key):
                    slot.stamp = max(slot.stamp, stamp)

    def retire(self, keys: Iterable[bytes]) -> None:
        with self._lock:
            for key in keys:
                if slot := self._blocks.get(key):
                    slot.stamp = stamps.retire(slot.stamp)
                    self._rank(key, slot.stamp)

    def drop(self, keys: Iterable[bytes]) -> None:
        with self._lock:
            for key in keys:
                self._drop(key)

    def take_changes(self) -> dict[bytes, bool]:
        """The keys that came (True) or went (False) since the last call."""
        with self._lock:
            changes, self._changes = self._changes, {}
            return changes

    def _evict(self, pass_held: bool) -> bool:
        held: list[tuple[int, bytes]] = []
        evicted = False
        while self._order and not evicted and (pass_held or not held):
            stamp, key = heapq.heappop(self._order)
            if (slot := self._blocks.get(key)) is None:
                continue
            if slot.stamp > stamp:
                heapq.heappush(self._order, (slot.stamp, key))
            elif slot.holds:
                held.append((stamp, key))
            else:
                self._drop(key)
                evicted = True
        for item in held:
            heapq.heappush(self._order, item)
        return evicted

    def _drop(self, key: bytes) -> None:
        if slot := self._blocks.pop(key, None):
            slot.key = None
            self._note(key, present=False)
            if not slot.holds:
                heapq.heappush(self._free, slot.index)

    def _rank(self, key: bytes, stamp: int) -> None:
        heapq.heappush(self._order, (stamp, key))
        if len(self._order) > 2 * len(self._slots):
            self._order = sorted((slot.stamp, key) for key, slot in self._blocks.items())

    def _note(self, key: bytes, present: bool) -> None:
        if self._changes.pop(key, None) is None:  # Otherwise the two changes cancel.
            self._changes[key] = present
