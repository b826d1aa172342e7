"""What the persistent index must do. It holds hashes and vectors, never text, and can be rebuilt from the archive."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

if TYPE_CHECKING:
    from memex.policies.recall.matches import Floats


def key_of(*parts: str | None) -> int:
    """A 63-bit key. A chunk's is that of its tenant and text, so equal text is embedded once and tenants share none."""
    return xxh3_64_intdigest(ascii(parts).encode()) >> 1


class Mark(NamedTuple):
    """How far a session has been indexed."""

    tree: str
    head: str
    """The archive's head when all of it was read, last reply included; else empty."""
    pages: int
    embedded: bool


class PageRow(NamedTuple):
    id: str
    version: str
    """Its last entry: a span grows while results join it."""
    session: str
    """The last session that was seen to hold it."""
    shelf: int
    """The key of its end user, workspace and agent."""
    last: bool
    """It ended its session, so it may be a reply that the archive will drop."""
    embedded: bool


@dataclass(slots=True)
class Batch:
    """One tenant's rows that wait to be written. Chunks are named by key and shelf; vectors are float16 bytes."""

    marks: dict[str, Mark] = field(default_factory=dict)
    pages: dict[str, PageRow] = field(default_factory=dict)
    links: list[tuple[int, str]] = field(default_factory=list)
    """A chunk's key, or that of a triple's subject, with a page that has it."""
    words: dict[tuple[int, int], Sequence[int]] = field(default_factory=dict)
    vectors: dict[tuple[int, int], bytes] = field(default_factory=dict)


class VectorStore(Protocol):
    """Thread-safe. Every method sees one tenant's rows only."""

    def bind(self, encoder: str) -> bool:
        """Say whose vectors follow. True if another encoder's were stored, and all has been dropped."""

    def marks(self, tenant: str, sessions: Sequence[str] | None = None) -> Mapping[str, Mark]: ...

    def pages(self, tenant: str, page_ids: Sequence[str]) -> Mapping[str, PageRow]: ...

    def owned(self, tenant: str, sessions: Sequence[str]) -> list[PageRow]:
        """The pages last seen in these sessions."""

    def linked(self, tenant: str, keys: Sequence[int], shelves: Collection[int], limit: int) -> list[PageRow]:
        """For each key, the newest `limit` pages that have it."""

    def vectors(self, tenant: str, keys: Sequence[int]) -> Mapping[int, bytes]: ...

    def search(
        self, tenant: str, shelves: Collection[int], terms: Sequence[int], vector: "Floats | None", limit: int
    ) -> Mapping[int, bytes | None]:
        """The keys of the best `limit` chunks by words and of those by vector, with any vector that came along."""

    def write(self, tenant: str, batch: Batch) -> None:
        """Rows that are there already are left as they are."""

    def upkeep(self, *, idle: bool) -> None:
        """Merge small files and build indexes, where that is due."""

    def delete(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str]) -> None:
        """Remove the sessions' marks, the pages, and the chunks that no other page has, from every file.

        Other sessions of the same trees lose their progress, so that they claim the pages that they shared.
        """

    def clear(self) -> None: ...

    def repair(self) -> bool:
        """After a failure: start afresh if little is lost by that, and say whether it did."""

    def close(self) -> None: ...
