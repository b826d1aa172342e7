"""What the scheduler asks of the block stores, and what they answer. Plain, picklable values."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from memex.kvbridge import stamps
from memex.kvbridge.sessions import Owner


@dataclass(frozen=True)
class Blocks:
    """Some blocks of one prefix, and where they lie in the engine's cache. The lists have one item for each."""

    keys: list[bytes]
    block_ids: list[int]
    groups: list[int]
    depths: list[int]  # How far into the prefix each block ends, counted in vLLM's hashes.
    used_ns: int

    def stamp(self, index: int) -> int:
        return stamps.at_depth(self.used_ns, self.depths[index])


@dataclass(frozen=True)
class Load:
    request_id: str
    blocks: Blocks


@dataclass(frozen=True)
class Save:
    job_id: int
    blocks: Blocks
    owner: Owner | None = None
    adapter: tuple[int, tuple[str, ...]] | None = None  # The id of the request's LoRA adapter, and its labels.


@dataclass(frozen=True)
class Purge:
    job_id: int
    sessions: tuple[str, ...] | None  # None stands for every block of this model.


@dataclass(frozen=True)
class Identify:
    """Asks each worker for the label of a request's LoRA adapter."""

    request_id: str
    adapter_id: int
    path: str


StoreJob = Load | Save | Purge
Job = StoreJob | Identify


@dataclass
class Report:
    """What a worker has done since its last report. The reports of several ranks can be added."""

    copied: list[int] = field(default_factory=list)  # Saves that no longer need the engine's blocks.
    finished: list[int] = field(default_factory=list)  # Saves and purges that are over.
    failed: list[int] = field(default_factory=list)  # Purges that left something behind.
    purged_keys: list[bytes] = field(default_factory=list)
    labels: list[tuple[str, str]] = field(default_factory=list)  # A request's id, and one rank's label for it.
    ram_changes: list[tuple[str, dict[bytes, bool]]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __add__(self, other: Report) -> Report:
        return Report(**{name: mine + vars(other)[name] for name, mine in vars(self).items()})


@dataclass
class Progress:
    """What one store has done during one engine step."""

    loaded: set[str] = field(default_factory=set)  # Request ids, whether or not all went well.
    failed_loads: set[str] = field(default_factory=set)  # Those among them that have a bad block.
    bad_block_ids: set[int] = field(default_factory=set)
    report: Report = field(default_factory=Report)
    counts: Counter[str] = field(default_factory=Counter)
    load_seconds: list[float] = field(default_factory=list)
