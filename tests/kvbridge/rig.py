"""A real block store on real files, with a list of byte strings in the place of the engine's cache."""

import hashlib
import itertools
import random
import time

from memex.kvbridge import blockfile
from memex.kvbridge.folder import namespace_of
from memex.kvbridge.jobs import Blocks, Load, Progress, Purge, Save
from memex.kvbridge.settings import MIB, Settings
from memex.kvbridge.store import BlockStore

BLOCK_BYTES = 8192
FILE_BYTES = BLOCK_BYTES + blockfile.HEADER_BYTES
NAMESPACE = namespace_of({"rank": 0})


def chain(*segments):
    """Keys of a prefix: chain(("a", 2), ("b", 3)) shares its first two with chain(("a", 5))."""
    keys, parent = [], b""
    for name, count in segments:
        for _ in range(count):
            parent = hashlib.sha256(parent + name.encode()).digest()
            keys.append(parent)
    return keys


def content(key, rank=0):
    """Two-byte numbers whose high byte varies little, as in a real cache."""
    data = bytearray(random.Random(key + bytes([rank])).randbytes(BLOCK_BYTES))
    data[1::2] = data[1::2].translate(bytes(60 + value % 4 for value in range(256)))
    return bytes(data)


def blocks_of(keys, block_ids, used_ns=1):
    return Blocks(keys, block_ids, [0] * len(keys), list(range(len(keys))), used_ns)


def until(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.001)


class ListDevice:
    block_bytes = BLOCK_BYTES
    item_bytes = 2

    def __init__(self):
        self.cache = {}

    def allocate(self, slots, batch_blocks):
        self.host = memoryview(bytearray(slots * BLOCK_BYTES))
        return self.host

    def fence(self):
        return lambda: None

    # Like a GPU's, these copies happen some time before they are awaited: here, at the last moment.
    def scatter(self, slots, block_ids, groups):
        return lambda: self.cache.update({b: bytes(self._slot(s)) for s, b in zip(slots, block_ids, strict=True)})

    def gather(self, slots, block_ids, groups):
        def copy():
            for slot, block_id in zip(slots, block_ids, strict=True):
                self._slot(slot)[:] = self.cache[block_id]

        return copy

    def _slot(self, index):
        return self.host[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES]


class Rig:
    def __init__(self, path, disk_blocks=1000, ram_blocks=0, rank=0, **options):
        self.settings = Settings(path, disk_blocks * FILE_BYTES / MIB, ram_blocks * BLOCK_BYTES / MIB, **options)
        self.rank = rank
        self.device = ListDevice()
        self.store = BlockStore(self.settings, namespace_of({"rank": rank}), self.device, batch_bytes=3 * BLOCK_BYTES)
        self.folder = self.store.folder
        self.seen = Progress()
        self._ids = itertools.count()

    def start_save(self, keys, owner=None):
        blocks = self._blocks(keys)
        self.device.cache.update({b: content(key, self.rank) for b, key in zip(blocks.block_ids, keys, strict=True)})
        self.store.submit([job := Save(next(self._ids), blocks, owner)])
        return job

    def save(self, keys, owner=None):
        self.finish(self.start_save(keys, owner))

    def forget(self, *sessions):
        self.store.submit([job := Purge(next(self._ids), sessions)])
        self.finish(job)
        return job.job_id not in self.seen.report.failed

    def finish(self, job):
        until(lambda: job.job_id in self.poll().report.finished)

    def load(self, keys):
        """Whether each block came back. One that is not reported bad must be exact."""
        blocks = self._blocks(keys)
        self.store.submit([job := Load(str(next(self._ids)), blocks)])
        until(lambda: job.request_id in self.poll().loaded)
        good = [block_id not in self.seen.bad_block_ids for block_id in blocks.block_ids]
        for key, block_id, ok in zip(keys, blocks.block_ids, good, strict=True):
            assert self.device.cache.pop(block_id, None) == content(key, self.rank) or not ok
        return good

    def poll(self):
        news = self.store.poll()
        self.seen.loaded |= news.loaded
        self.seen.bad_block_ids |= news.bad_block_ids
        self.seen.report += news.report
        self.seen.counts += news.counts
        return self.seen

    def on_disk(self, keys):
        return [self.folder.has(self.store.namespace, key) for key in keys]

    def path(self, key):
        return self.folder.root / self.folder.path(self.store.namespace, key)

    def _blocks(self, keys):
        return blocks_of(keys, [next(self._ids) for _ in keys], time.time_ns())
