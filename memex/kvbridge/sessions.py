"""Which blocks each session used, so that its finished epochs leave first and it can be forgotten.

    sessions/TAG.live       the current epoch's number, then its keys
    sessions/TAG.past       the keys of earlier epochs

A key names the same tokens under every model and rank, so one record covers all namespaces.
`record_use`, `forget` and `tidy` take the folder's lock.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from memex.kvbridge.folder import Folder, private_opener

KEY_BYTES = 32
IDLE_S = 3600.0
_RECORD = re.compile(r"([0-9a-f]{32})\.(live|past)")


@dataclass(frozen=True)
class Owner:
    """The session and epoch that a request belongs to."""

    session: str  # Its tag: 32 hex digits.
    epoch: int


@dataclass(frozen=True)
class Recorded:
    """The result of `record_use`: whether the request's epoch is over, and the blocks that it has retired."""

    late: bool = False  # The session has already left this epoch.
    retired: Collection[bytes] = ()


def record_use(folder: Folder, owner: Owner, keys: Sequence[bytes]) -> Recorded:
    """Record that a session uses these blocks. A new epoch retires the blocks that only the old one used."""
    live, past = _paths(folder, owner.session)
    with folder.lock() as usage:
        live.parent.mkdir(mode=0o700, exist_ok=True)
        marker, *known = _read(live) or [b""]
        epoch = int.from_bytes(marker, "big")
        if owner.epoch < epoch:
            _append(past, set(keys).difference(known, _read(past)))
            return Recorded(late=True)
        if marker and owner.epoch == epoch:
            _append(live, set(keys).difference(known))
            return Recorded()
        finished = set(known).difference(keys)
        _append(past, finished)
        _replace(live, [owner.epoch.to_bytes(KEY_BYTES, "big"), *keys])
        if finished:
            for other in tags(folder):
                finished.difference_update(_read(_paths(folder, other)[0]))
            folder.retire(usage, finished)
        return Recorded(retired=finished)


def forget(folder: Folder, sessions: Collection[str]) -> set[bytes]:
    """Delete the blocks that these sessions used and no other does. Returns their keys."""
    with folder.lock() as usage:
        doomed: set[bytes] = set()
        spared: set[bytes] = set()
        for tag in tags(folder):
            (doomed if tag in sessions else spared).update(_keys(folder, tag))
        blocks = [block for block in folder.blocks() if block.key not in spared]
        # A block also names the session that stored it, in case the record was lost.
        for block in blocks:
            if block.key not in doomed and (header := folder.header(block)) and header.session in sessions:
                doomed.add(block.key)
        folder.purge(usage, [block for block in blocks if block.key in doomed])
        # The records go last: a purge that fails can then be repeated.
        for tag in sessions:
            _delete(folder, tag)
        return doomed - spared


def tidy(folder: Folder, idle_s: float = IDLE_S) -> None:
    """Keep the records from outgrowing the blocks.

    Keys of evicted blocks are removed from the `.past` files. An idle session's record goes once every
    stored block in it is also in a newer record, since forgetting that session would delete nothing.
    """
    with folder.lock():
        stored = {block.key for block in folder.blocks()}
        ownerless = set(stored)
        for used_s, tag in sorted(((_used_s(folder, t), t) for t in tags(folder)), reverse=True):
            keys = _keys(folder, tag)
            if time.time() - used_s >= idle_s and ownerless.isdisjoint(keys):
                _delete(folder, tag)
                continue
            ownerless -= keys
            path = _paths(folder, tag)[1]
            if not stored.issuperset(past := _read(path)):
                _replace(path, stored.intersection(past))


def tags(folder: Folder) -> set[str]:
    try:
        names = os.listdir(folder.root / "sessions")
    except FileNotFoundError:
        return set()
    return {match[1] for name in names if (match := _RECORD.fullmatch(name))}


def _paths(folder: Folder, tag: str) -> tuple[Path, Path]:
    return folder.root / "sessions" / f"{tag}.live", folder.root / "sessions" / f"{tag}.past"


def _keys(folder: Folder, tag: str) -> set[bytes]:
    live, past = _paths(folder, tag)
    return {*_read(live)[1:], *_read(past)}


def _used_s(folder: Folder, tag: str) -> float:
    with suppress(FileNotFoundError):
        return _paths(folder, tag)[0].stat().st_mtime
    return 0.0


def _read(path: Path) -> list[bytes]:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return []
    return [data[i : i + KEY_BYTES] for i in range(0, len(data) - KEY_BYTES + 1, KEY_BYTES)]


def _append(path: Path, keys: Collection[bytes]) -> None:
    if keys:
        with open(path, "ab", opener=private_opener) as file:
            file.truncate(file.tell() - file.tell() % KEY_BYTES)  # A crash may have torn the end.
            file.write(b"".join(keys))


def _replace(path: Path, keys: Iterable[bytes]) -> None:
    draft = path.with_name("draft")
    with open(draft, "wb", opener=private_opener) as file:
        file.write(b"".join(keys))
    draft.replace(path)


def _delete(folder: Folder, tag: str) -> None:
    for path in _paths(folder, tag):
        path.unlink(missing_ok=True)
