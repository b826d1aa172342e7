"""What the persistent index must do. It holds hashes and vectors, never text, and can be rebuilt from the archive."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

if TYPE_CHECKING:
    from memex.policies.recall.matches import Floats


def key_of(*parts: object) -> int:
    """A 63-bit key. A chunk's is that of its tenant and text, so equal text is embedded once and tenants share none."""
    return xxh3_64_intdigest(ascii(parts).encode()) >> 1


class BrokenIndex(Exception):
    """The persistent index cannot be used as it is."""


class Mark(NamedTuple):
    """How far a session has been indexed."""

    head: str
    """The archive's head when all of it was read, last reply included; else empty."""
    pages: int
    embedded: bool
    last: str
    """Its last page, which may be a reply that is yet to be regenerated."""


class PageRow(NamedTuple):
    """A page as the index knows it."""

    id: str
    version: str
    """The id of its last message, which changes while results join a call."""
    place: tuple[int, ...]
    """Where the archive had it, as a hint; empty if it was not saved yet."""
    embedded: bool


class Held(NamedTuple):
    """A page, and the sessions that hold it."""

    page: PageRow
    sessions: list[str]


class Found(NamedTuple):
    """The keys of chunks, best first."""

    by_words: list[int]
    by_vector: list[int]


@dataclass(slots=True)
class Batch:
    """Rows of one session that are written together. Chunks are named by key; vectors are float16 bytes."""

    session: str
    shelf: int
    """The key of the session's end user, workspace and agent."""
    generation: str
    pages: list[PageRow] = field(default_factory=list)
    links: list[tuple[int, str, float]] = field(default_factory=list)
    """A chunk's key, or that of a triple's subject, with the id and the time of a page that has it."""
    words: dict[int, Sequence[int]] = field(default_factory=dict)
    vectors: dict[int, bytes] = field(default_factory=dict)
    mark: Mark | None = None
    dropped: str = ""
    """A page that the session has no longer. It is not found through it, and is purged with it."""


class VectorStore(Protocol):
    """Thread-safe. Every method sees one tenant's rows only."""

    has_replicas: bool
    """Whether other processes write to it, and to the archive, too."""

    def bind(self, encoder: str) -> bool:
        """Say whose vectors follow. True if another encoder's were stored, and all has been dropped."""

    def generation(self, tenant: str) -> str:
        """Changes whenever rows of the tenant are removed, by whichever process."""

    def marks(self, tenant: str, sessions: Sequence[str] | None = None) -> Mapping[str, Mark]: ...

    def pages(self, tenant: str, shelf: int, page_ids: Sequence[str]) -> Mapping[str, PageRow]: ...

    def held(self, tenant: str, page_id: str) -> list[Held]: ...

    def linked(self, tenant: str, keys: Sequence[int], shelves: Collection[int], limit: int) -> list[Held]:
        """For each key, the newest `limit` pages that have it."""

    def vectors(self, tenant: str, keys: Sequence[int]) -> Mapping[int, bytes]: ...

    def search(
        self, tenant: str, shelves: Collection[int], terms: Sequence[int], vector: "Floats | None", limit: int
    ) -> Found:
        """About `limit` chunks of each kind."""

    def write(self, tenant: str, batch: Batch) -> bool:
        """All of it or nothing. False, and nothing, if the batch is of an earlier generation."""

    def delete(self, tenant: str, sessions: Sequence[str]) -> None:
        """Remove the sessions, and the pages and chunks that no other has. `upkeep` takes them out of every file."""

    def upkeep(self, *, thorough: bool = False) -> float:
        """Build and purge what is due, or with `thorough` all that can be. Returns the CPU seconds of any child."""

    def repair(self) -> None:
        """After a failure: drop whatever is damaged, so that it is indexed again."""

    def clear(self) -> None: ...

    def close(self) -> None: ...
