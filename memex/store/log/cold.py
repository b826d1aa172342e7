"""The cold tier moves event bodies into compressed frames. Nothing is deleted, and readers see no difference.

Messages stay uncompressed (hot) until they are old, because recall reads scattered messages and would have to expand a
whole frame for each. Views and traces go cold after an hour: each mostly repeats the one before it, so they compress
very well side by side. Each still reads back whole, so deleting or redacting one does not affect the others.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memex.config.storage import StorageSettings
from memex.store.archive import Archive
from memex.store.log import frames
from memex.store.log.database import VALUE_BYTES, marks
from memex.store.log.event_log import EventLog
from memex.store.log.events import EMPTY, Kind
from memex.store.log.reading import among, batches

DAY_S = 86_400
_HOT = f"frame = 0 AND checksum <> '{EMPTY}'"
_HOT_MESSAGES = f"FROM events WHERE tenant = ? AND frame = 0 AND kind = '{Kind.MESSAGE}'"
_FRAMES_AT_ONCE = 4
_REPEATING_HOT_S = 3600


@dataclass(frozen=True, slots=True)
class _Group:
    """A class of events that tend to be read together, and so get frames of their own."""

    where: str
    frame_bytes: int = frames.FRAME_BYTES
    round_rows: int = 100_000
    """How many consecutive events are fetched and sorted by conversation at a time."""


# A running conversation has its view in memory, so stored ones are seldom read, and their frames can be large.
_VIEWS = _Group(f"kind = '{Kind.PLAN}'", frame_bytes=1 << 20)
# Reports read traces in the order of time, so a frame holds those of one short period.
_TRACES = _Group(f"kind = '{Kind.TRACE}'", round_rows=2000)
_TEXT = _Group(f"kind NOT IN ('{Kind.PLAN}', '{Kind.TRACE}')")


def cool_all(log: EventLog) -> int:
    """Move every body to the cold tier, and return how many that was."""
    tenants = log.survey(f"SELECT DISTINCT tenant FROM events WHERE {_HOT}")
    groups = (_TEXT, _VIEWS, _TRACES)
    return sum(moved for (tenant,) in tenants for group in groups for moved in _cool(log, tenant, group, "true", ()))


def cool_due(archive: Archive, settings: StorageSettings, now: float) -> Iterator[int]:
    """Compress old bodies, and the oldest messages of any conversation or workspace that is over its hot limit.

    Yields the number of bodies moved after each short batch, so that the caller can pause or stop.
    """
    log = archive.log
    for tenant in archive.tenants():
        if settings.cold_after_days is not None:
            for group, hot_s in ((_TEXT, math.inf), (_VIEWS, _REPEATING_HOT_S), (_TRACES, _REPEATING_HOT_S)):
                before = now - min(hot_s, settings.cold_after_days * DAY_S)
                yield from _cool(log, tenant, group, "time < ?", [before], whole_frames=True)
        hot: dict[str, int] = dict(log.survey(f"SELECT tree, sum(tokens) {_HOT_MESSAGES} GROUP BY tree", [tenant]))
        for tree in hot:
            if hot[tree] > settings.session_hot_tokens:
                yield from _spill(log, tenant, [tree], settings.session_hot_tokens)
        if sum(hot.values()) > settings.workspace_hot_tokens:
            workspaces: dict[tuple[str, str], set[str]] = {}
            for info in archive.sessions(tenant):
                if info.workspace is not None and info.tree in hot:
                    workspaces.setdefault((info.user, info.workspace), set()).add(info.tree)
            for trees in workspaces.values():
                if sum(hot[tree] for tree in trees) > settings.workspace_hot_tokens:
                    yield from _spill(log, tenant, sorted(trees), settings.workspace_hot_tokens)


def _spill(log: EventLog, tenant: str, trees: Sequence[str], capacity_tokens: int) -> Iterator[int]:
    """Compress the messages of these trees, except for the newest `capacity_tokens`."""
    batched = [(f"tree IN ({marks(len(some))})", some) for some in batches(trees)]
    sql = f"SELECT seq, tokens {_HOT_MESSAGES} AND "
    messages = [row for where, some in batched for row in log.survey(sql + where, [tenant, *some])]
    for seq, tokens in sorted(messages, reverse=True):
        capacity_tokens -= tokens
        if capacity_tokens < 0:
            for where, some in batched:
                yield from _cool(log, tenant, _TEXT, f"seq <= ? AND {where}", [seq, *some])
            return


def _cool(
    log: EventLog, tenant: str, group: _Group, where: str, params: Sequence[object], *, whole_frames: bool = False
) -> Iterator[int]:
    """Move the matching bodies into frames.

    With `whole_frames`, bodies that do not fill a frame are left for later, because a small frame compresses badly.
    """
    last, chosen = 0, f"{_HOT} AND {group.where} AND {where}"
    sql = f"SELECT tree, seq FROM events WHERE tenant = ? AND {chosen} AND seq > ? ORDER BY seq"
    while found := log.survey(f"{sql} LIMIT {group.round_rows}", [tenant, *params, last]):
        last = found[-1][1]
        ready: list[dict[int, bytes]] = []
        bodies, checksums, size = dict[int, bytes](), dict[int, str](), 0
        # A conversation repeats itself, so its events compress best side by side.
        for batch in batches([seq for _, seq in sorted(found)], 128):
            rows = log.database.query(f"SELECT seq, checksum, body FROM events WHERE {among(batch)}")
            read = {seq: (stored_hash, body) for seq, stored_hash, body in rows}
            for seq in filter(read.__contains__, batch):
                checksums[seq], bodies[seq] = read[seq]
                if (size := size + len(bodies[seq])) >= group.frame_bytes:
                    ready.append(bodies)
                    bodies, size = {}, 0
            if len(ready) >= _FRAMES_AT_ONCE:
                yield _store(log, tenant, ready, checksums)
                ready = []
        if ready := [*ready, *([bodies] if bodies and not whole_frames else [])]:
            yield _store(log, tenant, ready, checksums)


def _sealed(bodies: dict[int, bytes]) -> list[tuple[dict[int, bytes], bytes]]:
    """Compress bodies into one frame, or into several if one would be too large for a database value."""
    frame, items = frames.seal(bodies), list(bodies.items())
    if len(frame) <= VALUE_BYTES or len(items) == 1:
        return [(bodies, frame)]
    return [*_sealed(dict(items[: len(items) // 2])), *_sealed(dict(items[len(items) // 2 :]))]


def _store(log: EventLog, tenant: str, ready: list[dict[int, bytes]], checksums: dict[int, str]) -> int:
    """Write frames, and return how many bodies were moved.

    Compression is slow, so it runs before the transaction. A frame is skipped if any of its rows changed meanwhile.
    """
    sealed = [pair for bodies in ready for pair in _sealed(bodies)]
    query, moved = log.database.query, 0
    with log.rewriting([tenant]):
        for bodies, frame in sealed:
            rows = among(list(bodies))
            expected = {(seq, tenant, checksums[seq], 0) for seq in bodies}
            if set(query(f"SELECT seq, tenant, checksum, frame FROM events WHERE {rows}")) == expected:
                query("INSERT INTO frames VALUES (?, ?, ?)", [min(bodies), tenant, frame])
                query(f"UPDATE events SET frame = ?, body = ? WHERE {rows}", [min(bodies), b""])
                moved += len(bodies)
    return moved
