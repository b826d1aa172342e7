"""Adding an exported archive to this one. It never changes what is here, and can be repeated or resumed."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from memex.config.schema import Config
from memex.errors import BadInput
from memex.store.archive import Archive
from memex.store.log.events import Event, Kind
from memex.store.log.reading import BATCH_ROWS
from memex.store.maintenance import old_deletions, portable
from memex.store.maintenance.erased import Skipped
from memex.store.tree.tree import Decode

_BATCH_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Imported:
    sessions: int
    records: int
    added: int
    """The records that were not here yet."""
    damaged: list[str]
    """Records that were damaged when they were exported."""
    skipped_sessions: int = 0
    skipped_records: int = 0
    """What was left out, since it has been erased from this archive."""


@dataclass(slots=True)
class _Overlap:
    """What this archive already has of one of the file's trees."""

    checksums: dict[tuple[str, str, float], str]
    heads: dict[str, str]
    """The key of each session's newest head, until the file is seen to have it too."""
    ahead: set[str] = field(default_factory=set)
    """Sessions that have a head in the file which is not here."""
    other_plans: bool = False


def load(archive: Archive, file: IO[bytes], *, restore_erased: bool = False) -> Imported:
    """Check the whole file, then add what is new and was not erased. `BadInput` comes before any write."""
    contents, was_empty = portable.Contents(), not archive.tenants()
    overlaps = _compare(archive, file, contents)
    erased = Skipped({}) if restore_erased else Skipped.of(archive, portable.read(file, portable.Contents()))
    if was_empty and contents.secret:
        archive.log.database.query("UPDATE settings SET value = ? WHERE name = 'secret'", [contents.secret])
    batch: list[Event] = []
    added = size = skipped = 0
    skipped_sessions: set[str] = set()
    for event in portable.read(file, portable.Contents()):
        known = overlaps[event.tenant, event.tree]
        # A plan is stored as a difference from an earlier one, so two archives' plans cannot be mixed. Keep ours.
        if known and (
            _name(event) in known.checksums or (known.other_plans and event.kind in (Kind.PLAN, Kind.ROUNDS))
        ):
            continue
        if event in erased:
            skipped += 1
            skipped_sessions.update(erased.sessions & {event.session})
            continue
        batch.append(event)
        added, size = added + 1, size + len(event.body)
        if len(batch) == BATCH_ROWS or size >= _BATCH_BYTES:
            _save(archive, batch)
            batch, size = [], 0
    _save(archive, batch)
    archive.pins.reread()
    archive.deletions.reread()
    old_deletions.adopt(archive)
    return Imported(len(contents.sessions), contents.records, added, contents.damaged, len(skipped_sessions), skipped)


def load_anew(config: Config, decode: Decode, folder: Path, file: IO[bytes]) -> Imported:
    """Make an embedded archive of the file in an empty folder. All of it ends up in the database's one file."""
    with closing(Archive(config.model_copy(update={"data_dir": folder, "database_url": None}), decode)) as archive:
        done = load(archive, file)
        archive.log.database.query("CHECKPOINT")
    return done


def _compare(archive: Archive, file: IO[bytes], contents: portable.Contents) -> dict[tuple[str, str], _Overlap | None]:
    present = set(archive.log.survey("SELECT DISTINCT tenant, tree FROM events"))
    overlaps: dict[tuple[str, str], _Overlap | None] = {}
    dialects: set[str] = set()
    for event in portable.read(file, contents):
        if event.kind in (Kind.MESSAGE, Kind.HEAD) and event.meta["dialect"] not in dialects:
            dialects.add(_known_dialect(archive, event.meta["dialect"]))
        if (tree := (event.tenant, event.tree)) not in overlaps:
            overlaps[tree] = _overlap(archive.log.of_tree(*tree)) if tree in present else None
        if (known := overlaps[tree]) is None:
            continue
        here = known.checksums.get(_name(event))
        known.other_plans |= event.kind == Kind.PLAN and here not in (None, event.checksum)
        if event.kind == Kind.HEAD and here is None:
            known.ahead.add(event.session)
        elif event.kind == Kind.HEAD and known.heads.get(event.session) == event.key:
            del known.heads[event.session]
    for known in filter(None, overlaps.values()):
        if parted := known.ahead & known.heads.keys():
            raise BadInput(
                f"The session {min(parted)} has gone on differently here and in the file. Nothing was imported. "
                "Forget it here and import with --restore-erased, or import into an empty archive."
            )
    return overlaps


def _known_dialect(archive: Archive, name: str) -> str:
    try:
        archive.decode(name, b'{"role":"user","content":"?"}')
    except KeyError:
        raise BadInput(f"The file holds messages of the API {name[:40]!r}, which this Memex cannot read.") from None
    return name


def _overlap(events: list[Event]) -> _Overlap:
    heads = {event.session: event.key for event in events if event.kind == Kind.HEAD}
    return _Overlap({_name(event): event.checksum for event in events}, heads)


def _name(event: Event) -> tuple[str, str, float]:
    """What identifies an event across archives. A label's includes its time, since a revised label keeps its key."""
    return event.kind, event.key, event.time if event.kind == Kind.FEEDBACK else 0


def _save(archive: Archive, events: list[Event]) -> None:
    archive.log.append(events).result()
    for tree in {(event.tenant, event.tree) for event in events}:
        archive.trees.outdate(*tree)
