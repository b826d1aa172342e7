"""Makes fingerprints for the pages that were deleted under format 1, which kept only their message hashes."""

from contextlib import suppress

import msgspec

from memex.errors import ArchiveDamaged, ArchiveError
from memex.policies.deletion.fingerprints import fingerprint
from memex.policies.pages import page_id
from memex.store.archive import Archive
from memex.store.log.events import Event, Kind

_PENDING = "settings WHERE name = 'old_deletions'"


def adopt_pending(archive: Archive) -> None:
    """Finish the migration from format 1, if that is still to do. After a failure it is tried at the next start."""
    with suppress(ArchiveError):
        if archive.log.database.query(f"SELECT 1 FROM {_PENDING}"):
            adopt(archive)
            archive.log.database.query(f"DELETE FROM {_PENDING}")


def adopt(archive: Archive) -> None:
    """Give each deleted message of format 1 a fingerprint. Doing it again changes nothing."""
    for event in archive.log.select(f"kind = '{Kind.MESSAGE}' AND strpos(meta, ?) > 0", ['"deleted":']):
        if "deleted" in event.meta and "fingerprinted" not in event.meta:
            with suppress(ArchiveDamaged):
                _adopt(archive, event)


def _adopt(archive: Archive, event: Event) -> None:
    with archive.trees.open(event.tenant, event.tree) as tree:
        node, heads = tree.nodes[event.key], [branch.head for branch in tree.branches.values() if branch.head]
        paths = (tree.node(head.parent).path() for head in reversed(heads))
        messages = [entry.message for entry in tree.read(next((p for p in paths if node in p), node.path()))]
    if heads:
        at, about = event.position, heads[-1].meta
        kept = fingerprint(messages[:at], messages[at : at + 1], messages[at + 1 :], (), about["name"])
        # The original text is gone, so any clauses would be the placeholder's. Drop them.
        kept = msgspec.structs.replace(kept, clauses=(), repeated=False)
        archive.deletions.add(event.tenant, about["user"], page_id(event.key), kept, old_at=event.time or 1.0)
