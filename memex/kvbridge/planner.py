"""The scheduler's half: which blocks to load and to save, and which the engine must keep meanwhile.

It sees vLLM through the protocols in `engine`, and never waits for a lock or a transfer.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from memex.kvbridge.checkpoints import Checkpoints, Offer
from memex.kvbridge.engine import Pool, Request, Tables, settled_tokens
from memex.kvbridge.folder import Folder
from memex.kvbridge.groups import Kind, Layout, Place
from memex.kvbridge.jobs import Blocks, Identify, Job, Load, Purge, Report, Save
from memex.kvbridge.sessions import Owner
from memex.kvbridge.settings import Settings

MAX_LOADS = 64
MAX_SAVES = 256


@dataclass
class _State:
    """What the planner knows of one request."""

    request: Request
    owner: Owner | None
    checkpoints: Checkpoints
    used_ns: int = 0
    hit: range = range(0)  # The tokens that the last lookup offered.
    admitted_at: int = -1  # The request's number of preemptions when it was last given blocks.
    ran: bool = False  # Whether it has been scheduled since then.
    saved_tokens: int = 0  # How far the full-attention groups have been saved.
    may_save: bool = True
    labels: list[str] = field(default_factory=list)  # Of its LoRA adapter, from the ranks that have answered.
    purge: _Pending | None = None  # The purge that this request ordered.

    @property
    def admitted(self) -> bool:
        return self.admitted_at == self.request.num_preemptions


@dataclass
class _Pending:
    """A save or purge, until every rank has reported on it."""

    retained: list[int]
    copies_due: int
    finishes_due: int
    failed: bool = False

    @property
    def succeeded(self) -> bool:
        return not self.finishes_due and not self.failed


class Planner:
    """Follows each request from `add` to `finish`, and turns it into jobs for the workers."""

    def __init__(self, settings: Settings, namespaces: Sequence[str], layout: Layout, pool: Pool) -> None:
        self.counts: Counter[str] = Counter()
        self._folder = Folder(settings.path)
        self._min_tokens = settings.min_prefix_tokens
        self._layout = layout
        self._pool = pool
        # One namespace a rank. A key that is stale here costs a failed load, nothing more.
        self._in_ram: dict[str, set[bytes]] = {namespace: set() for namespace in namespaces}
        self._states: dict[str, _State] = {}
        self._holding: set[str] = set()  # The requests whose checkpoints hold blocks.
        self._jobs: list[Job] = []
        self._job_ids = itertools.count()
        self._pending: dict[int, _Pending] = {}
        self._loading: dict[str, bytes] = {}  # For each load under way, the first hash after the native hit.
        self._reset: _Pending | None = None
        self._retained_blocks = 0

    @property
    def pending_jobs(self) -> int:
        return len(self._pending)

    @property
    def retains_blocks(self) -> bool:
        return self._retained_blocks > 0

    def add(self, request: Request) -> None:
        """Note a new request. Its parameters may come from anyone: what is malformed is ignored."""
        params = request.kv_transfer_params
        hints = params.get("memex") if isinstance(params, dict) else None
        hints = hints if isinstance(hints, dict) else {}
        session, epoch, forget = hints.get("session"), hints.get("epoch"), hints.get("forget")
        owner = None
        if isinstance(session, str):
            owner = Owner(_tag(request, session), epoch if type(epoch) is int and 0 <= epoch < 2**64 else 0)
        state = self._states[request.request_id] = _State(
            request, owner, Checkpoints(request, self._layout, self._pool)
        )
        if isinstance(forget, list):
            tags = {_tag(request, session) for session in forget if isinstance(session, str)}
            for other in self._states.values():
                other.may_save &= other.owner is None or other.owner.session not in tags
            state.purge = self._purge(tuple(tags))
        if adapter := request.lora_request:
            self._jobs.append(Identify(request.request_id, adapter.lora_int_id, adapter.lora_path))

    def lookup(self, request_id: str, native_tokens: int) -> int | None:
        """How many tokens can be loaded after the native hit. None tells the engine to ask again later."""
        if (state := self._states.get(request_id)) is None:
            return 0
        request, layout = state.request, self._layout
        state.hit = range(0)
        # A second lookup in one admission follows a failed load, which must not be tried forever.
        if state.admitted:
            return 0
        if (state.purge and state.purge.finishes_due) or self._awaits_labels(state):
            return None
        if self._reset and not self._reset.succeeded:
            return 0
        hashes = request.block_hashes
        # The last token is always computed, for its logits.
        most_tokens = layout.align(min(len(hashes) * layout.hash_tokens, request.num_tokens - 1))
        if most_tokens <= native_tokens:
            return 0
        if hashes[native_tokens // layout.hash_tokens] in self._loading.values():
            return None  # It is about to be a native hit.
        end = layout.longest_hit(native_tokens, most_tokens, lambda place: self._stored(layout.key(hashes, place)))
        if end == native_tokens or end < self._min_tokens:
            return 0
        if len(self._loading) >= MAX_LOADS:
            return None
        state.hit = range(native_tokens, end)
        return len(state.hit)

    def admit(self, request_id: str, tables: Callable[[], Tables], load_tokens: int) -> None:
        """Start a load of `load_tokens` of the hit, now that the engine has given the request its blocks."""
        state = self._states.get(request_id)
        if state is None or state.admitted:
            return
        request = state.request
        # The engine does not wait for a request that may use no connector, so its hashes may lack the labels.
        state.may_save &= not self._awaits_labels(state)
        state.admitted_at, state.used_ns = request.num_preemptions, time.time_ns()
        state.ran, state.saved_tokens = False, 0
        state.checkpoints.release()
        state.checkpoints = Checkpoints(request, self._layout, self._pool)
        state.hit = state.hit[:load_tokens]
        if state.hit:
            places = self._layout.to_load(state.hit.start, state.hit.stop)
            self._jobs.append(Load(request_id, self._blocks(state, _block_ids(tables(), places))))
            self._loading[request_id] = request.block_hashes[state.hit.start // self._layout.hash_tokens]
            self.counts.update(hits=1, hit_tokens=load_tokens)

    def ram_tokens(self, request_id: str) -> int:
        """How much of the request's load is expected from RAM, by its share of the blocks."""
        state = self._states[request_id]
        places = self._layout.to_load(state.hit.start, state.hit.stop)
        keys = [self._layout.key(state.request.block_hashes, place) for place in places]
        in_ram = sum(all(key in held for held in self._in_ram.values()) for key in keys)
        return len(state.hit) * in_ram // max(1, len(keys))

    def step(
        self, scheduled: Mapping[str, int], offers: Mapping[str, Iterable[Offer]], tables: Callable[[str], Tables]
    ) -> list[Job]:
        """The jobs to start before this step's forward pass. `scheduled` has each request's new tokens."""
        for request_id in dict.fromkeys([*scheduled, *offers, *self._holding]):
            if (state := self._states.get(request_id)) is None:
                continue
            if state.admitted and state.may_save:
                own_tables = partial(tables, request_id)
                self._advance(state, scheduled.get(request_id), offers.get(request_id, ()), own_tables)
            else:
                state.checkpoints.release()
            (self._holding.add if state.checkpoints else self._holding.discard)(request_id)
        jobs, self._jobs = self._jobs, []
        return jobs

    def finish(self, request_id: str, tables: Tables) -> dict[str, Any] | None:
        """Save what is left of the request. If it asked for a purge, returns whether that succeeded."""
        if (state := self._states.pop(request_id, None)) is None:
            return None
        if state.ran and state.admitted and state.may_save:
            self._save(state, lambda: tables, last_chance=True)
        state.checkpoints.release()
        self._holding.discard(request_id)
        return {"memex": {"forgotten": state.purge.succeeded}} if state.purge else None

    def reset(self) -> None:
        """Drop every block of this model, as after a change of its weights."""
        for state in self._states.values():
            state.may_save = False
        self._reset = self._purge(None)

    def loads_ended(self, request_ids: Iterable[str]) -> None:
        for request_id in request_ids:
            self._loading.pop(request_id, None)

    def absorb(self, report: Report) -> None:
        """Take in the workers' report, and release the blocks of saves that every rank has copied."""
        for namespace, changes in report.ram_changes:
            held = self._in_ram[namespace]
            for key, present in changes.items():
                (held.add if present else held.discard)(key)
        for request_id, label in report.labels:
            self._label(request_id, label)
        self._pool.evict(report.purged_keys)
        for job_id in report.failed:
            self._pending[job_id].failed = True
        for job_id in report.copied:
            pending = self._pending[job_id]
            pending.copies_due -= 1
            if not pending.copies_due:
                self._retained_blocks -= len(pending.retained)
                self._pool.release(pending.retained)
        for job_id in report.finished:
            self._pending[job_id].finishes_due -= 1
            if not self._pending[job_id].finishes_due:
                del self._pending[job_id]

    def _stored(self, key: bytes) -> bool:
        return all(key in held or self._folder.has(namespace, key) for namespace, held in self._in_ram.items())

    def _awaits_labels(self, state: _State) -> bool:
        return state.request.lora_request is not None and len(state.labels) < len(self._in_ram)

    def _label(self, request_id: str, label: str) -> None:
        """Note one rank's label for a request's adapter. With the last, hash the request again under all of them."""
        if (state := self._states.get(request_id)) is None:
            return
        state.labels.append(label)
        if state.admitted_at < 0 and not self._awaits_labels(state):
            request = state.request
            content = hashlib.sha256(json.dumps(sorted(state.labels)).encode()).hexdigest()
            request.cache_salt = f"{request.cache_salt or ''}:{content}"
            request.block_hashes.clear()
            request.update_block_hashes()

    def _advance(
        self, state: _State, new_tokens: int | None, offers: Iterable[Offer], tables: Callable[[], Tables]
    ) -> None:
        """Save what the request's earlier steps have filled, and hold the checkpoints that this step will fill."""
        if state.ran:
            self._save(state, tables)
        elif new_tokens is not None:
            # Not saved before it has run: its native hit may include blocks that another
            # request only fills in this very step.
            state.ran = True
            self._count_miss(state)
            state.checkpoints.hold_hit()
        state.checkpoints.hold_states(offers)
        if new_tokens is not None:
            state.checkpoints.hold_windows(new_tokens, tables)

    def _save(self, state: _State, tables: Callable[[], Tables], last_chance: bool = False) -> None:
        request, layout = state.request, self._layout
        end = min(len(request.block_hashes) * layout.hash_tokens, settled_tokens(request))
        if layout.align(end) < self._min_tokens:
            return
        caught = state.checkpoints.take_ready()
        filled = [
            Place(number, position)
            for number, group in enumerate(layout.groups)
            if group.kind is Kind.FULL
            for position in range(state.saved_tokens // group.block_tokens, end // group.block_tokens)
        ]
        if not filled and not caught:
            return
        # However slow the disk, the engine keeps blocks to work with. Full-attention blocks can wait for a later step.
        if len(self._pending) >= MAX_SAVES or self._retained_blocks > self._pool.size // 2:
            self._pool.release(list(caught.values()))
            self.counts["dropped_blocks"] += len(caught) + (len(filled) if last_chance else 0)
            return
        fresh = _block_ids(tables(), filled)
        state.saved_tokens = end
        # Retaining the blocks keeps them past the request's end, abort or preemption, until they are copied.
        self._pool.retain(list(fresh.values()))
        blocks = self._blocks(state, fresh | caught)
        self._retained_blocks += len(blocks.block_ids)
        adapter = (request.lora_request.lora_int_id, tuple(state.labels)) if state.labels else None
        self._jobs.append(Save(self._expect(blocks.block_ids), blocks, state.owner, adapter))

    def _blocks(self, state: _State, block_ids: Mapping[Place, int]) -> Blocks:
        places = sorted(block_ids, key=self._layout.depth)  # A save that runs out of room keeps the head.
        return Blocks(
            keys=[self._layout.key(state.request.block_hashes, place) for place in places],
            block_ids=[block_ids[place] for place in places],
            groups=[place.group for place in places],
            depths=[self._layout.depth(place) for place in places],
            used_ns=state.used_ns,
        )

    def _purge(self, sessions: tuple[str, ...] | None) -> _Pending:
        self._jobs.append(job := Purge(self._expect([]), sessions))
        return self._pending[job.job_id]

    def _expect(self, retained: list[int]) -> int:
        job_id, ranks = next(self._job_ids), len(self._in_ram)
        self._pending[job_id] = _Pending(retained, ranks, ranks)
        return job_id

    def _count_miss(self, state: _State) -> None:
        reusable = self._layout.align(state.request.num_tokens - 1)
        missed = reusable - state.request.num_computed_tokens
        if missed > 0 and reusable >= self._min_tokens:
            self.counts["miss_tokens"] += missed
            if not state.hit:
                self.counts["misses"] += 1


def _block_ids(tables: Tables, places: Iterable[Place]) -> dict[Place, int]:
    return {place: tables[place.group][place.position] for place in places}


def _tag(request: Request, session: str) -> str:
    """A session's tag. It covers the salt, so that only a session's own tenant can name it."""
    return hashlib.sha256(json.dumps([request.cache_salt, session]).encode()).hexdigest()[:32]
