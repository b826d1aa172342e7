"""The tenants whose part of the embedded index is open for search, under a cap on their size in memory."""

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from cachetools import Cache, LRUCache

from memex.search.disk.base import BrokenIndex
from memex.search.disk.sqlite import IndexFile

if TYPE_CHECKING:
    from memex.search.disk.segment import Segment
    from memex.search.disk.unmerged import Unmerged

T = TypeVar("T")


@dataclass(slots=True)
class OpenTenant:
    """One tenant's index in memory. It is replaced whenever rows leave the tables."""

    fresh: "Unmerged"
    kinds: dict[str, str]
    """The kind of each of its segments, by the segment's name."""
    doomed: bool
    """Whether its segments hold rows that are forgotten."""
    segments: "dict[str, Segment]" = field(default_factory=dict)
    opening: threading.Lock = field(default_factory=threading.Lock)

    @property
    def size_bytes(self) -> int:
        return self.fresh.size_bytes + sum(segment.size_bytes for segment in list(self.segments.values()))


class OpenTenants:
    """The open tenants. The least recently searched go first, and the one in use stays even if it is over the cap."""

    def __init__(self, file: IndexFile, cap_bytes: int) -> None:
        self._file, self._lock, most = file, threading.Lock(), max(1, cap_bytes)
        self._tenants = LRUCache[int, OpenTenant](most, getsizeof=lambda state: min(state.size_bytes, most))
        self.broken: set[str] = set()
        """Segments that have failed, and wait to be built again."""

    @property
    def size_bytes(self) -> int:
        with self._lock:  # The base class's look-up does not count as a use.
            return sum(Cache.__getitem__(self._tenants, owner).size_bytes for owner in self._tenants)

    def _state(self, owner: int) -> OpenTenant:
        from memex.search.disk.unmerged import Unmerged

        read = self._file.read
        kinds = dict(read("SELECT name, kind FROM segments WHERE tenant = ?", owner))
        return OpenTenant(
            Unmerged(read, owner), kinds, bool(read("SELECT 1 FROM doomed WHERE tenant = ? LIMIT 1", owner))
        )

    def _get(self, owner: int) -> OpenTenant:
        with self._lock:
            # It grows as it is searched, and is measured again by being put back.
            state = self._tenants.pop(owner) if owner in self._tenants else self._state(owner)
            self._tenants[owner] = state
            return state

    def read(self, owner: int, work: Callable[[OpenTenant], T]) -> T:
        """Run `work` on a tenant's index, and again if upkeep has replaced a segment meanwhile."""
        while True:
            state = self._get(owner)
            try:
                result = work(state)
            except BrokenIndex:
                if self._get(owner).kinds == state.kinds:
                    raise
                continue
            if self._get(owner).kinds == state.kinds:
                return result

    def ask(self, state: OpenTenant, asks: "Mapping[str, Callable[[Segment], Awaitable[T]]]") -> dict[str, list[T]]:
        """Put to each segment the question for its kind, and return the answers by kind."""
        answers: dict[str, list[T]] = {kind: [] for kind in asks}
        if not (kinds := {name: kind for name, kind in state.kinds.items() if kind in asks}):
            return answers
        from memex.search.disk.segment import Segment, together

        for name, kind in kinds.items():
            if name in self.broken:
                raise BrokenIndex(f"segment {name} is damaged, and is being built again")
            if name not in state.segments:
                try:
                    with state.opening:
                        state.segments[name] = state.segments.get(name) or Segment(self._file.folder, name, kind)
                except Exception as error:
                    raise self._blame(name, error) from error
        results = together([asks[kind](state.segments[name]) for name, kind in kinds.items()])
        for (name, kind), result in zip(kinds.items(), results, strict=True):
            if isinstance(result, BaseException):
                raise self._blame(name, result) from result
            answers[kind].append(result)
        return answers

    def _blame(self, name: str, error: BaseException) -> BrokenIndex:
        self.broken.add(name)
        return BrokenIndex(f"segment {name} cannot be read: {error}")

    def warm(self, owner: int, kinds: Mapping[str, str]) -> "list[Segment]":
        """Load new segments of a tenant that is being searched, so that no request waits for them."""
        with self._lock:
            state = self._tenants.get(owner)
        if not (kinds and state and state.size_bytes):
            return []
        from memex.search.disk.segment import Segment

        segments = [Segment(self._file.folder, name, kind) for name, kind in kinds.items()]
        for segment in segments:
            segment.warm()
        return segments

    def renew(self, owner: int, ready: "Sequence[Segment]" = ()) -> None:
        """After rows have left the tables: replace an open tenant, keeping the segments that it still has."""
        with self._lock:
            if old := self._tenants.pop(owner, None):
                new = self._state(owner)
                new.segments = {s.name: s for s in (*list(old.segments.values()), *ready) if s.name in new.kinds}
                self._tenants[owner] = new

    def clear(self) -> None:
        with self._lock:
            self._tenants.clear()
            self.broken.clear()
