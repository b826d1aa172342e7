"""What the event log needs of a SQL database, and the schema that it keeps there."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = tuple[Any, ...]

EVENT_COLUMNS = (
    *("kind", "key", "tenant", "tree", "session", "parent", "position", "role", "tokens", "time"),
    *("meta", "quotes", "checksum", "blobs", "body"),
)

# Only ever appended to: an archive's format version is the number of these that it has had.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        # No index: one doubles the cost of a commit, and reads go by `seq`, which the table is sorted on.
        """CREATE TABLE events (
            seq BIGINT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, tenant TEXT NOT NULL, tree TEXT NOT NULL,
            session TEXT NOT NULL, parent TEXT NOT NULL, position INTEGER NOT NULL, role TEXT NOT NULL,
            tokens BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL, meta TEXT NOT NULL, quotes TEXT NOT NULL,
            checksum TEXT NOT NULL, blobs TEXT NOT NULL, body BYTEA NOT NULL)""",
        "CREATE TABLE blobs (key TEXT PRIMARY KEY, tenant TEXT NOT NULL, body BYTEA NOT NULL)",
    ),
)
FORMAT_VERSION = len(MIGRATIONS)


class Database(Protocol):
    """A migrated database. Thread-safe; every failure is an `ArchiveError`."""

    shared: bool
    """Whether other processes write to it too."""

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Run one statement with `?` placeholders."""

    def transaction(self) -> AbstractContextManager[None]:
        """Make this thread's statements inside the block atomic."""

    def insert_events(self, rows: Sequence[Row]) -> Sequence[int]:
        """Add rows of `EVENT_COLUMNS` atomically and return their `seq`, which only rises."""

    def close(self) -> None: ...
