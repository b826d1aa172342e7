"""What the event log needs of a SQL database, and the schema that it keeps there.

- `events` has a row for each message, view, reply, trace and so on, in the order of `seq`.
- `blobs` has images, long system prompts and pieces of very long messages, compressed and stored once per tenant.
- `frames` is the cold tier.
- `settings` has the format version and the archive's secret. In a shared archive it also has *stamps*: values that
  change whenever a tenant's pins or fingerprints do, so that other replicas know to reload them.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from memex.errors import ArchiveDamaged, ArchiveError

Row = tuple[Any, ...]
Query = Callable[[str, Sequence[object]], list[Row]]

EVENT_COLUMNS = (
    *("kind", "key", "tenant", "tree", "session", "parent", "position", "role", "tokens", "time"),
    *("meta", "quotes", "checksum", "blobs", "body"),
)

VALUE_BYTES = 64 << 10
"""The approximate size limit of one stored body. To read any value, DuckDB loads 2,048 of that column at once."""

# Only append to this list: an archive's format version is the number of these migrations that it has had. Each back end
# fills in its own column types and indexes.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        # `frame` is 0 while the body is in the row.
        """CREATE TABLE events (
            seq {serial}, kind {name}, key {name}, tenant {name}, tree {name}, session {name}, parent {name},
            position INTEGER NOT NULL, role {name}, tokens BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,
            meta TEXT NOT NULL, quotes TEXT NOT NULL, checksum {name}, blobs TEXT NOT NULL, body {bytes},
            frame BIGINT NOT NULL DEFAULT 0)""",
        "CREATE TABLE blobs (key {name} PRIMARY KEY, tenant {name}, body {bytes})",
        "CREATE TABLE frames (id BIGINT PRIMARY KEY, tenant {name}, body {bytes})",
        "{indexes}",
    ),
    (
        # Deletions leave fingerprints and erasures, which an older Memex would ignore. `maintenance.old_deletions`
        # makes the fingerprints of the pages that are deleted already.
        """INSERT INTO settings SELECT 'old_deletions', 'pending'
            WHERE EXISTS (SELECT 1 FROM events WHERE kind = 'message' AND strpos(meta, '"deleted":') > 0)""",
    ),
)
FORMAT_VERSION = len(MIGRATIONS)
SETTINGS_TABLE = "CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
TABLES = ("events", "frames", "blobs", "settings")


class Database(Protocol):
    """A migrated database. Thread-safe; every failure is an `ArchiveError`."""

    has_replicas: bool
    """Whether other processes write to it too."""

    @property
    def problem(self) -> str | None:
        """Why the database cannot be reached at the moment, or None if it can."""

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Run one statement with `?` placeholders."""

    def transaction(self, locks: Iterable[str] = ()) -> AbstractContextManager[None]:
        """Make this thread's statements inside the block atomic. Transactions that name the same lock take turns."""

    def snapshot(self) -> AbstractContextManager[Query]:
        """A query function for long reads, which sees the rows of one moment and blocks no write.

        Any thread may use it, but only one at a time.
        """

    def insert_events(self, rows: Sequence[Row]) -> Sequence[int]:
        """Add rows of `EVENT_COLUMNS` atomically and return their `seq`, which only rises."""

    def compact(self) -> None:
        """Rewrite the files without what was deleted. Rows may be added meanwhile, but not changed or deleted."""

    def size_bytes(self) -> int:
        """What the archive takes on disk."""

    def close(self) -> None: ...


def migrate(database: Database, name: str, types: Mapping[str, str]) -> None:
    """Migrate a database to the current format in one transaction. `name` is what error messages call it."""
    with database.transaction(["migration"]):
        database.query(SETTINGS_TABLE)
        found = database.query("SELECT value FROM settings WHERE name = 'format_version'")
        if found and not found[0][0].isdecimal():
            raise ArchiveDamaged(f"{name} has no readable format version.")
        version = int(found[0][0]) if found else 0
        if version > FORMAT_VERSION:
            raise ArchiveError(
                f"{name} has format {version}, and this Memex reads up to {FORMAT_VERSION}. Upgrade Memex."
            )
        if version == FORMAT_VERSION:
            return
        for statement in statements(types, version):
            database.query(statement)
        database.query("DELETE FROM settings WHERE name = 'format_version'")
        database.query("INSERT INTO settings VALUES ('format_version', ?)", [str(FORMAT_VERSION)])
        database.query("INSERT INTO settings VALUES ('secret', ?) ON CONFLICT DO NOTHING", [secrets.token_hex(32)])


def statements(types: Mapping[str, str], version: int = 0) -> list[str]:
    """The SQL statements that migrate a database from `version` to the current format."""
    return [part for step in MIGRATIONS[version:] for sql in step for part in sql.format_map(types).split(";")]


def marks(count: int) -> str:
    """Placeholders for a list of values."""
    return ", ".join("?" * count)
