"""One worker's block store: it carries out jobs in the background, between a device and the tiers.

Loads run in order on one thread and saves and purges on another, each with a pool for its file
I/O. Every job is reported, whatever goes wrong: the engine is waiting for it.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from memex.kvbridge import blockfile, sessions, stamps
from memex.kvbridge.folder import Folder
from memex.kvbridge.jobs import Blocks, Load, Progress, Purge, Save, StoreJob
from memex.kvbridge.ram import RamTier, Slot
from memex.kvbridge.settings import MIB, Settings

# vLLM sets up logging for its own tree of loggers only.
logger = logging.getLogger("vllm.memex")

BATCH_BYTES = 32 * MIB
LOAD_BATCHES = 3  # One being read, one being copied, one whose copy is finishing.
SAVE_BATCHES = 2
# How long a save may keep the engine's blocks while it waits for a slow disk.
SAVE_PATIENCE_S = 2.0
WARNING_INTERVAL_S = 60.0

Wait = Callable[[], object]


class Device(Protocol):
    """The engine's cache, as whole blocks of bytes. Copies return a function that awaits them."""

    block_bytes: int
    item_bytes: int

    def allocate(self, slots: int, batch_blocks: int) -> memoryview: ...
    def fence(self) -> Wait: ...
    def scatter(self, slots: Sequence[int], block_ids: Sequence[int], groups: Sequence[int]) -> Wait: ...
    def gather(self, slots: Sequence[int], block_ids: Sequence[int], groups: Sequence[int]) -> Wait: ...


@dataclass
class _Batch:
    slots: dict[int, Slot] = field(default_factory=dict)  # By position in the job.
    reads: dict[int, Future[bool]] = field(default_factory=dict)
    copy: Wait = lambda: None


@dataclass
class _Loading:
    job: Load
    fence: Wait
    asked_at: float = field(default_factory=time.perf_counter)
    batches: deque[_Batch] = field(default_factory=deque)  # Those that hold slots.


class BlockStore:
    """Takes jobs with `submit`, and gives their outcomes through `poll`."""

    def __init__(self, settings: Settings, namespace: str, device: Device, batch_bytes: int = BATCH_BYTES) -> None:
        self.namespace = namespace
        self.folder = Folder(settings.path)
        self.raw_file_bytes = blockfile.HEADER_BYTES + device.block_bytes
        self._cap_bytes = settings.max_cache_bytes
        self._device = device
        self._batch_blocks = max(1, batch_bytes // device.block_bytes)
        ram_blocks = settings.max_ram_bytes // device.block_bytes
        slots = max(ram_blocks, (LOAD_BATCHES + SAVE_BATCHES) * self._batch_blocks)
        buffer = device.allocate(slots, self._batch_blocks)
        self.ram = RamTier(buffer, device.block_bytes, ram_blocks)
        # Saves may hold every slot but those that a load needs, so a load never waits for one.
        self._save_slots = threading.Semaphore(slots - LOAD_BATCHES * self._batch_blocks)
        cores = os.cpu_count() or 1
        self._loader = ThreadPoolExecutor(1, "memex-kv-load")
        self._saver = ThreadPoolExecutor(1, "memex-kv-save")
        self._readers = ThreadPoolExecutor(min(16, 2 * cores), "memex-kv-read")
        self._writers = ThreadPoolExecutor(min(4, cores), "memex-kv-write")
        self._loads: deque[_Loading] = deque()  # Those that the loader has yet to take.
        self._writes: set[Future[None]] = set()
        self._lock = threading.Lock()
        self._progress = Progress()
        self._warned_at: dict[str, float] = {}

    def submit(self, jobs: Sequence[StoreJob]) -> None:
        """Start these jobs once the device has done the work that it has been given so far."""
        fence = self._device.fence()
        for job in jobs:
            if isinstance(job, Load):
                self._loads.append(_Loading(job, fence))
                self._loader.submit(self._load_next)
            elif isinstance(job, Save):
                self._saver.submit(self._save, job, fence)
            else:
                self._saver.submit(self._purge, job)

    def poll(self) -> Progress:
        with self._lock:
            progress, self._progress = self._progress, Progress()
        if changes := self.ram.take_changes():
            progress.report.ram_changes.append((self.namespace, changes))
        return progress

    def drop_unfiled(self) -> None:
        """Drop from RAM whatever has no file, after any load that may be bringing it in."""
        self._loader.submit(lambda: None).result()
        self.ram.drop([k for k in self.ram.stored() if not self.folder.has(self.namespace, k)])

    def close(self) -> None:
        """Finish the jobs in hand."""
        for pool in (self._saver, self._loader, self._readers, self._writers):
            pool.shutdown()

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._progress.counts[name] += amount

    @contextmanager
    def boundary(self, counter: str) -> Iterator[None]:
        """Count and log a failure in the block, and go on: it may cost a cache entry, never a request."""
        try:
            yield
        except Exception as error:
            self.count(counter)
            if time.monotonic() >= self._warned_at.get(counter, 0):
                self._warned_at[counter] = time.monotonic() + WARNING_INTERVAL_S
                expected = isinstance(error, OSError | blockfile.DamagedBlockError)
                logger.warning("Memex KV %s: %r", counter, error, exc_info=not expected)

    def _load_next(self) -> None:
        load = self._loads.popleft()
        blocks = load.job.blocks
        bad = set(blocks.block_ids)
        with self.boundary("load_errors"):
            bad -= self._restore(load)
        with self._lock:
            self._progress.loaded.add(load.job.request_id)
            if bad:
                self._progress.failed_loads.add(load.job.request_id)
                self._progress.bad_block_ids |= bad
            self._progress.load_seconds.append(time.perf_counter() - load.asked_at)

    def _restore(self, load: _Loading) -> set[int]:
        """Copy a load's blocks to the device, and return the ids of those that were filled.

        It goes on past a bad block. The engine will use nothing behind it, but this way one request
        finds and repairs all the damage.
        """
        filled: set[int] = set()
        blocks, batches = load.job.blocks, load.batches
        try:
            if not batches:
                self._start_reads(load, 0)
            for start in range(0, len(blocks.keys), self._batch_blocks):
                batch = batches[-1]
                if start + self._batch_blocks < len(blocks.keys):
                    self._start_reads(load, start + self._batch_blocks)
                elif self._loads:
                    self._start_reads(self._loads[0], 0)  # The disk does not rest between two loads.
                good = [i for i in batch.slots if i not in batch.reads or batch.reads[i].result()]
                block_ids = [blocks.block_ids[i] for i in good]
                # The engine may have freed these blocks while a kernel that writes to them is still queued.
                load.fence()
                slots = [batch.slots[i].index for i in good]
                batch.copy = self._device.scatter(slots, block_ids, [blocks.groups[i] for i in good])
                filled.update(block_ids)
                if len(batches) == LOAD_BATCHES:
                    self._finish(batches.popleft())
        finally:
            with ExitStack() as cleanup:  # Each is finished even if another fails.
                for batch in batches:
                    cleanup.callback(self._finish, batch)
        return filled

    def _start_reads(self, load: _Loading, start: int) -> None:
        blocks = load.job.blocks
        load.batches.append(batch := _Batch())
        if not start:
            self.ram.touch((key, blocks.stamp(i)) for i, key in enumerate(blocks.keys))
        for i in range(start, min(start + self._batch_blocks, len(blocks.keys))):
            if slot := self.ram.hold(blocks.keys[i]):
                batch.slots[i] = slot
            else:
                slot = batch.slots[i] = self.ram.hold_empty()
                read = partial(self._read, blocks.keys[i], blocks.stamp(i), slot)
                batch.reads[i] = self._readers.submit(read)
        if from_ram := len(batch.slots) - len(batch.reads):
            self.count("loaded_bytes:ram", from_ram * self._device.block_bytes)

    def _read(self, key: bytes, stamp: int, slot: Slot) -> bool:
        with self.boundary("load_errors"):
            header = self.folder.read(self.namespace, key, slot.data)
            self.ram.publish(slot, key, stamp)
            self.count(f"loaded_bytes:{'compressed' if header.planes else 'disk'}", len(slot.data))
            return True
        return False

    def _finish(self, batch: _Batch) -> None:
        try:
            wait(batch.reads.values())
            batch.copy()
        finally:
            self.ram.release(batch.slots.values())

    def _save(self, job: Save, fence: Wait) -> None:
        writes: list[Future[None]] = []
        with self.boundary("save_errors"):
            blocks, to_disk = job.blocks, False
            # The record comes first: a file that its session cannot find could not be forgotten.
            with self.boundary("save_errors"):
                blocks, to_disk = self._record_use(job), True
            missing = self._touch(blocks)
            fence()
            deadline = time.monotonic() + SAVE_PATIENCE_S
            for start in range(0, len(missing), self._batch_blocks):
                wanted = missing[start : start + self._batch_blocks]
                slots = self._copy_out(blocks, wanted, deadline)
                session = job.owner.session if job.owner else ""
                for i, slot in slots.items():
                    write = partial(self._write, blocks.keys[i], blocks.stamp(i), slot, session)
                    writes.append(self._writers.submit(write, to_disk))
                if len(slots) < len(wanted):
                    self.count("dropped_blocks", len(missing) - start - len(slots))
                    break
        with self._lock:
            self._progress.report.copied.append(job.job_id)
        self._writes = {write for write in self._writes if not write.done()} | set(writes)
        # The pool takes tasks in order, so this one waits for writes that have already begun.
        self._writers.submit(self._report_after, writes, job.job_id)

    def _record_use(self, job: Save) -> Blocks:
        if job.owner is None:
            return job.blocks
        recorded = sessions.record_use(self.folder, job.owner, job.blocks.keys)
        self.ram.retire(recorded.retired)
        if recorded.late:
            return replace(job.blocks, used_ns=stamps.retire(job.blocks.used_ns))
        return job.blocks

    def _touch(self, blocks: Blocks) -> list[int]:
        """Stamp the blocks. Returns those to write: the absent ones, and the compressed ones that are in use again."""
        self.ram.touch((key, blocks.stamp(i)) for i, key in enumerate(blocks.keys))
        return [
            i
            for i, key in enumerate(blocks.keys)
            if self.folder.touch(self.namespace, key, blocks.stamp(i)) != self.raw_file_bytes
        ]

    def _copy_out(self, blocks: Blocks, wanted: list[int], deadline: float) -> dict[int, Slot]:
        """Hold these blocks in RAM, or as many of the first as there is room for in time."""
        slots: dict[int, Slot] = {}
        empty = []
        try:
            for i in wanted:
                if not self._save_slots.acquire(timeout=max(0, deadline - time.monotonic())):
                    break
                if not (slot := self.ram.hold(blocks.keys[i])):
                    slot = self.ram.hold_empty()
                    empty.append(i)
                slots[i] = slot
            indices = [slots[i].index for i in empty]
            self._device.gather(indices, [blocks.block_ids[i] for i in empty], [blocks.groups[i] for i in empty])()
        except Exception:
            for slot in slots.values():
                self._release_saved(slot)
            raise
        for i in empty:
            self.ram.publish(slots[i], blocks.keys[i], blocks.stamp(i))
        return slots

    def _write(self, key: bytes, stamp: int, slot: Slot, session: str, to_disk: bool) -> None:
        with self.boundary("save_errors"):
            # Another request or process may have stored the same block by now.
            if to_disk and self.folder.touch(self.namespace, key, stamp) != self.raw_file_bytes:
                name = f"{self.namespace}/{key.hex()}"
                parts = blockfile.encode(name, slot.data, self._device.item_bytes, session)
                if self.folder.write(self.namespace, key, parts, stamp, self._cap_bytes):
                    self.count("saved_bytes", len(slot.data))
                else:
                    self.count("dropped_blocks")
        self._release_saved(slot)

    def _release_saved(self, slot: Slot) -> None:
        self.ram.release([slot])
        self._save_slots.release()

    def _report_after(self, writes: list[Future[None]], job_id: int) -> None:
        wait(writes)
        with self._lock:
            self._progress.report.finished.append(job_id)

    def _purge(self, job: Purge) -> None:
        keys: set[bytes] = set()
        done = False
        with self.boundary("purge_errors"):
            wait(self._writes)  # A write still under way would bring a block back.
            if job.sessions is None:
                with self.folder.lock() as usage:
                    mine = [b for b in self.folder.blocks() if b.namespace == self.namespace]
                    self.folder.purge(usage, mine)
            else:
                keys = sessions.forget(self.folder, job.sessions)
            self.drop_unfiled()
            done = True
        with self._lock:
            report = self._progress.report
            report.purged_keys += keys
            report.failed += [] if done else [job.job_id]
            report.finished.append(job.job_id)
