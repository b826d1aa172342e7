"""The scheduler's half: which blocks to load and to save, and which the engine must keep meanwhile.

It sees the engine through two small protocols, and never waits for a lock or a transfer.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from memex.kvbridge.folder import Folder
from memex.kvbridge.jobs import Blocks, Job, Load, Purge, Report, Save
from memex.kvbridge.sessions import Owner
from memex.kvbridge.settings import Settings

MAX_LOADS = 64
MAX_SAVES = 256


class Request(Protocol):
    request_id: str
    cache_salt: str | None
    kv_transfer_params: Any
    block_hashes: Sequence[bytes]  # Chained, so each covers the salt and all tokens before it.
    num_tokens: int
    num_computed_tokens: int
    num_in_flight_tokens: int
    num_preemptions: int


class Pool(Protocol):
    """The engine's blocks."""

    size: int

    def pin(self, block_ids: Sequence[int]) -> None: ...
    def unpin(self, block_ids: Sequence[int]) -> None: ...
    def evict(self, keys: Iterable[bytes]) -> None: ...


@dataclass
class _State:
    request: Request
    owner: Owner | None
    used_ns: int = 0
    hit: range = range(0)  # The blocks that the last lookup offered.
    admitted_at: int = -1  # The request's number of preemptions when it was last given blocks.
    ran: bool = False
    saved_blocks: int = 0
    forgotten: bool = False
    purge: _Pending | None = None  # The purge that this request ordered.


@dataclass
class _Pending:
    """A save or purge, until every rank has reported on it."""

    pinned: list[int]
    copies_due: int
    finishes_due: int
    failed: bool = False

    @property
    def succeeded(self) -> bool:
        return not self.finishes_due and not self.failed


class Planner:
    """Follows each request from `add` to `finish`, and turns it into jobs for the workers."""

    def __init__(self, settings: Settings, namespaces: Sequence[str], block_tokens: int, pool: Pool) -> None:
        self.counts: Counter[str] = Counter()
        self._folder = Folder(settings.path)
        self._min_tokens = settings.min_prefix_tokens
        self._block_tokens = block_tokens
        self._pool = pool
        # One namespace a rank. A key that is stale here costs a failed load, nothing more.
        self._in_ram: dict[str, set[bytes]] = {namespace: set() for namespace in namespaces}
        self._states: dict[str, _State] = {}
        self._jobs: list[Job] = []
        self._job_ids = itertools.count()
        self._pending: dict[int, _Pending] = {}
        self._loading: dict[str, bytes] = {}  # The first key of each load under way.
        self._reset: _Pending | None = None
        self._pinned_blocks = 0

    @property
    def pending_jobs(self) -> int:
        return len(self._pending)

    @property
    def pins_blocks(self) -> bool:
        return self._pinned_blocks > 0

    def add(self, request: Request) -> None:
        """Note a new request. Its parameters may come from anyone: what is malformed is ignored."""
        params = request.kv_transfer_params
        hints = params.get("memex") if isinstance(params, dict) else None
        hints = hints if isinstance(hints, dict) else {}
        session, epoch, forget = hints.get("session"), hints.get("epoch"), hints.get("forget")
        owner = None
        if isinstance(session, str):
            owner = Owner(_tag(request, session), epoch if type(epoch) is int and 0 <= epoch < 2**64 else 0)
        state = self._states[request.request_id] = _State(request, owner)
        if isinstance(forget, list):
            tags = {_tag(request, session) for session in forget if isinstance(session, str)}
            for other in self._states.values():
                other.forgotten |= other.owner is not None and other.owner.session in tags
            state.purge = self._purge(tuple(tags))

    def lookup(self, request_id: str, native_tokens: int) -> int | None:
        """How many tokens can be loaded after the native hit. None: ask again later."""
        if (state := self._states.get(request_id)) is None:
            return 0
        if state.purge and state.purge.finishes_due:
            return None
        request, state.hit = state.request, range(0)
        # A second lookup in one admission follows a failed load, which must not be tried forever.
        if state.admitted_at == request.num_preemptions:
            return 0
        if self._reset and not self._reset.succeeded:
            return 0
        keys = request.block_hashes
        start = end = native_tokens // self._block_tokens
        # The last token is always computed, for its logits.
        limit = min(len(keys), (request.num_tokens - 1) // self._block_tokens)
        if start < limit and keys[start] in self._loading.values():
            return None  # It is about to be a native hit.
        while end < limit and self._stored(keys[end]):
            end += 1
        if end == start or end * self._block_tokens < self._min_tokens:
            return 0
        if len(self._loading) >= MAX_LOADS:
            return None
        state.hit = range(start, end)
        return len(state.hit) * self._block_tokens

    def admit(self, request_id: str, block_ids: Callable[[], list[int]], load_tokens: int) -> None:
        """The engine has given the request blocks, and wants `load_tokens` of the hit in them."""
        state = self._states.get(request_id)
        if state is None or (state.admitted_at == state.request.num_preemptions):
            return
        state.admitted_at, state.used_ns = state.request.num_preemptions, time.time_ns()
        state.ran, state.saved_blocks = False, 0
        state.hit = state.hit[: load_tokens // self._block_tokens]
        if state.hit:
            blocks = _blocks(state, block_ids(), state.hit)
            self._jobs.append(Load(request_id, blocks))
            self._loading[request_id] = blocks.keys[0]
            self.counts.update(hits=1, hit_tokens=load_tokens)

    def ram_tokens(self, request_id: str) -> int:
        """How much of the request's load is expected from RAM."""
        state = self._states[request_id]
        keys = (state.request.block_hashes[i] for i in state.hit)
        in_ram = sum(all(key in held for held in self._in_ram.values()) for key in keys)
        return in_ram * self._block_tokens

    def step(self, scheduled: Iterable[str], block_ids: Callable[[str], list[int]]) -> list[Job]:
        """The jobs to start before this step's forward pass."""
        for request_id in scheduled:
            if (state := self._states.get(request_id)) is None:
                continue
            if state.ran:
                self._save(state, block_ids)
            else:
                # Not saved before it has run: its native hit may include blocks that another
                # request only fills in this very step.
                state.ran = True
                self._count_miss(state.request)
        jobs, self._jobs = self._jobs, []
        return jobs

    def finish(self, request_id: str, block_ids: list[int]) -> dict[str, Any] | None:
        """Save what is left of the request. Returns the answer to an order that it carried."""
        if (state := self._states.pop(request_id, None)) is None:
            return None
        if state.ran and state.admitted_at == state.request.num_preemptions:
            self._save(state, lambda _: block_ids, last_chance=True)
        return {"memex": {"forgotten": state.purge.succeeded}} if state.purge else None

    def reset(self) -> None:
        """Drop every block of this model, as after a change of its weights."""
        for state in self._states.values():
            state.forgotten = True
        self._reset = self._purge(None)

    def loads_ended(self, request_ids: Iterable[str]) -> None:
        for request_id in request_ids:
            self._loading.pop(request_id, None)

    def absorb(self, report: Report) -> None:
        for namespace, changes in report.ram_changes:
            held = self._in_ram[namespace]
            for key, present in changes.items():
                (held.add if present else held.discard)(key)
        self._pool.evict(report.purged_keys)
        for job_id in report.failed:
            self._pending[job_id].failed = True
        for job_id in report.copied:
            pending = self._pending[job_id]
            pending.copies_due -= 1
            if not pending.copies_due:
                self._pinned_blocks -= len(pending.pinned)
                self._pool.unpin(pending.pinned)
        for job_id in report.finished:
            self._pending[job_id].finishes_due -= 1
            if not self._pending[job_id].finishes_due:
                del self._pending[job_id]

    def _stored(self, key: bytes) -> bool:
        return all(key in held or self._folder.has(namespace, key) for namespace, held in self._in_ram.items())

    def _save(self, state: _State, block_ids: Callable[[str], list[int]], last_chance: bool = False) -> None:
        request = state.request
        settled_tokens = request.num_computed_tokens - request.num_in_flight_tokens
        end = min(len(request.block_hashes), settled_tokens // self._block_tokens)
        if end <= state.saved_blocks or end * self._block_tokens < self._min_tokens:
            return
        if state.forgotten:
            return
        # However slow the disk, the engine keeps blocks to work with.
        if len(self._pending) >= MAX_SAVES or self._pinned_blocks > self._pool.size // 2:
            if last_chance:
                self.counts["dropped_blocks"] += end - state.saved_blocks
            return
        blocks = _blocks(state, block_ids(request.request_id), range(state.saved_blocks, end))
        state.saved_blocks = end
        # Pinned, the blocks outlive the request's end, abort or preemption until they are copied.
        self._pool.pin(blocks.block_ids)
        self._pinned_blocks += len(blocks.block_ids)
        self._jobs.append(Save(self._expect(blocks.block_ids), blocks, state.owner))

    def _purge(self, sessions: tuple[str, ...] | None) -> _Pending:
        self._jobs.append(job := Purge(self._expect([]), sessions))
        return self._pending[job.job_id]

    def _expect(self, pinned: list[int]) -> int:
        job_id, ranks = next(self._job_ids), len(self._in_ram)
        self._pending[job_id] = _Pending(pinned, ranks, ranks)
        return job_id

    def _count_miss(self, request: Request) -> None:
        reusable = (request.num_tokens - 1) // self._block_tokens * self._block_tokens
        missed = reusable - request.num_computed_tokens
        if missed > 0 and reusable >= self._min_tokens:
            self.counts["miss_tokens"] += missed
            if not self._states[request.request_id].hit:
                self.counts["misses"] += 1


def _blocks(state: _State, block_ids: list[int], span: range) -> Blocks:
    part = slice(span.start, span.stop)
    return Blocks(list(state.request.block_hashes[part]), block_ids[part], span.start, state.used_ns)


def _tag(request: Request, session: str) -> str:
    """A session's tag. It covers the salt, so that only a session's own tenant can name it."""
    return hashlib.sha256(json.dumps([request.cache_salt, session]).encode()).hexdigest()[:32]
