"""The disk tier: a folder of block files under one cap, shared by any number of processes.

    ledger                         the lock, and the usage: the number of bytes in use
    NAMESPACE/namespace.json        the model and layout that the blocks belong to
    NAMESPACE/KEY.safetensors       a block; its modification time is its stamp
    sessions/                       see `sessions`

The usage is only a running total that spares a scan of the folder, and a scan rebuilds it. After a
crash it may be too high, never too low. Reading a block takes no lock.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import re
import secrets
import struct
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from memex.kvbridge import blockfile, stamps

LOCK_TIMEOUT_S = 30.0
SCAN_REST = 50  # A scan's result is used for this many times as long as the scan took.
_SUFFIX = ".safetensors"
# Only names of these forms are ever deleted, so a folder given by mistake loses nothing.
_NAMESPACE = re.compile(r"[0-9a-f]{32}")
_BLOCK = re.compile(r"([0-9a-f]{64})\.safetensors")
_PARTIAL = re.compile(r"[0-9a-f]{32}\.partial")
_USAGE_FILE = "ledger"
_USAGE = struct.Struct("<qqQQ")


class BlockFile(NamedTuple):
    """A block on disk. These sort in eviction order."""

    stamp: int
    namespace: str
    key: bytes
    size: int


@dataclass
class Usage:
    """What the processes tell each other through the lock file."""

    used_bytes: int
    # Each process evicts from a list of the lowest stamps that it saw in its last scan.
    horizon: int  # The highest stamp on any such list.
    reorders: int  # Changes when a stamp appears below the horizon: the lists are then stale.
    purges: int  # Changes when blocks are deleted by request: RAM tiers have to follow.

    def reorder(self) -> None:
        self.horizon, self.reorders = 0, secrets.randbits(64)


def namespace_of(identity: Mapping[str, Any]) -> str:
    text = json.dumps([blockfile.FORMAT, identity], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def private_opener(path: str, flags: int) -> int:
    """Open a file for its owner alone: KV blocks reveal the text that they were computed from."""
    return os.open(path, flags, 0o600)


class Folder:
    """One process's handle on the disk tier. A method that takes a `Usage` needs the lock held."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.used_bytes = 0  # As of the last time that this process held the lock.
        self._prefix = str(root)
        # Touched only under the lock. The next victim is last.
        self._victims: list[BlockFile] = []
        self._victims_reorders = 0
        self._rescan_at = 0.0

    def path(self, namespace: str, key: bytes) -> str:
        return f"{self._prefix}/{namespace}/{key.hex()}{_SUFFIX}"

    def has(self, namespace: str, key: bytes) -> bool:
        return os.access(self.path(namespace, key), os.F_OK)

    def read(self, namespace: str, key: bytes, block: memoryview) -> blockfile.Header:
        """Read and verify a block. A damaged file is deleted, so that it can be saved afresh."""
        with open(self.path(namespace, key), "rb", buffering=0) as file:
            try:
                return blockfile.read_into(file.fileno(), f"{namespace}/{key.hex()}", block)
            except blockfile.DamagedBlockError:
                self._discard(namespace, key, file.fileno())
                raise

    def header(self, block: BlockFile) -> blockfile.Header | None:
        try:
            with open(self.path(block.namespace, block.key), "rb", buffering=0) as file:
                return blockfile.read_header(file.fileno())
        except (OSError, blockfile.DamagedBlockError):
            return None

    def touch(self, namespace: str, key: bytes, stamp: int) -> int | None:
        """Raise a block's stamp. Returns the file's size, or None if there is no such file."""
        path = self.path(namespace, key)
        try:
            status = os.stat(path)
            if status.st_mtime_ns < stamp:
                os.utime(path, ns=(stamp, stamp))
        except OSError:
            return None
        return status.st_size

    def write(self, namespace: str, key: bytes, parts: blockfile.Parts, stamp: int, cap_bytes: int) -> bool:
        """Store a block, evicting lower stamps to make room. Returns False if they do not free enough."""
        try:
            return self._write(namespace, key, parts, stamp, cap_bytes)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # The disk is smaller than the cap. Without this the oldest blocks would stay forever.
            with self.lock() as usage:
                self._rescan(usage)
                room_bytes = usage.used_bytes - sum(map(len, parts))
                if not self._evict(usage, room_bytes, stamp):
                    raise
            return self._write(namespace, key, parts, stamp, cap_bytes)

    def compress(self, block: BlockFile) -> int:
        """Compress a block in place. Returns the bytes saved."""
        header = self.header(block)
        if header is None or header.planes:
            return 0
        raw = memoryview(bytearray(header.raw_bytes))
        try:
            parts = blockfile.compress(self.read(block.namespace, block.key, raw), raw)
        except (FileNotFoundError, blockfile.DamagedBlockError):
            return 0
        saved = block.size - sum(map(len, parts))
        if saved <= 0:
            return 0
        path = self.path(block.namespace, block.key)
        # The old file goes before the new one is written, so the cap holds throughout. A block that was used or
        # forgotten meanwhile is left alone. A crash at this point costs the block, which is only a cache entry.
        with self.lock() as usage:
            if _stamp_of(path) != block.stamp:
                return 0
            self._unlink(usage, path)
            fd, partial = self._reserve(usage, block.namespace, block.size - saved)
            try:
                _write_all(fd, parts)
                self._publish(usage, partial, path, block.stamp)
            finally:
                self._unlink(usage, partial)
                os.close(fd)
        return saved

    def retire(self, usage: Usage, keys: Iterable[bytes]) -> None:
        """Have these blocks of a finished epoch evicted before any live one."""
        namespaces = self.namespaces()
        for key in keys:
            for namespace in namespaces:
                path = self.path(namespace, key)
                with suppress(FileNotFoundError):
                    stamp = stamps.retire(os.stat(path).st_mtime_ns)
                    os.utime(path, ns=(stamp, stamp))
        usage.reorder()

    def purge(self, usage: Usage, blocks: Iterable[BlockFile]) -> None:
        """Delete these blocks, and have every process drop its copies in RAM."""
        usage.purges = secrets.randbits(64)
        for block in blocks:
            self._unlink(usage, self.path(block.namespace, block.key))

    def shrink(self, cap_bytes: float) -> None:
        """Recount, sweep up after dead writers, and evict down to the cap."""
        with self.lock() as usage:
            self._rescan(usage)
            self._evict(usage, cap_bytes, stamp=None)

    def peek(self) -> Usage | None:
        """The usage as it stands, without waiting for the lock."""
        try:
            return _unpack((self.root / _USAGE_FILE).read_bytes())
        except OSError:
            return None

    def describe(self, namespace: str, identity: Mapping[str, Any]) -> None:
        self._make(namespace)
        with open(self.root / namespace / "namespace.json", "w", opener=private_opener) as file:
            json.dump(identity, file, indent=1, default=str)

    def description(self, namespace: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.root / namespace / "namespace.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def namespaces(self) -> list[str]:
        return sorted(e.name for e in _entries(self.root) if _NAMESPACE.fullmatch(e.name))

    def blocks(self) -> list[BlockFile]:
        """Every block, in eviction order."""
        found = []
        for namespace in self.namespaces():
            for entry in _entries(self.root / namespace):
                if match := _BLOCK.fullmatch(entry.name):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        key = bytes.fromhex(match[1])
                        found.append(BlockFile(status.st_mtime_ns, namespace, key, status.st_size))
        return sorted(found)

    @contextmanager
    def lock(self) -> Iterator[Usage]:
        """Exclude other threads and processes. The kernel releases a dead holder's lock."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(self.root / _USAGE_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            deadline = time.monotonic() + LOCK_TIMEOUT_S
            while not _try_lock(fd):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process keeps {self.root} locked")
                time.sleep(0.001)
            usage = _unpack(os.pread(fd, _USAGE.size + 4, 0))
            # Invalid while held: if this process dies here, the next holder recounts.
            with suppress(OSError):
                os.pwrite(fd, b"\xff" * 4, _USAGE.size)
            if usage is None:
                usage = Usage(0, 0, secrets.randbits(64), secrets.randbits(64))
                self._rescan(usage)
            try:
                yield usage
            finally:
                self.used_bytes = usage.used_bytes
                body = _USAGE.pack(*astuple(usage))
                with suppress(OSError):
                    os.pwrite(fd, body + zlib.crc32(body).to_bytes(4, "little"), 0)
        finally:
            os.close(fd)

    def _write(self, namespace: str, key: bytes, parts: blockfile.Parts, stamp: int, cap_bytes: int) -> bool:
        size = sum(map(len, parts))
        with self.lock() as usage:
            if size > cap_bytes or not self._evict(usage, cap_bytes - size, stamp):
                return False
            fd, partial = self._reserve(usage, namespace, size)
        try:
            _write_all(fd, parts)
            with self.lock() as usage:
                self._publish(usage, partial, self.path(namespace, key), stamp)
        except OSError:
            with self.lock() as usage:
                self._unlink(usage, partial)
            raise
        finally:
            os.close(fd)
        return True

    def _reserve(self, usage: Usage, namespace: str, size: int) -> tuple[int, str]:
        """Open a file that counts in full from now on, and is locked while its writer lives."""
        self._make(namespace)
        partial = f"{self._prefix}/{namespace}/{secrets.token_hex(16)}.partial"
        fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            os.ftruncate(fd, size)
        except OSError:
            os.close(fd)
            os.unlink(partial)
            raise
        usage.used_bytes += size
        return fd, partial

    def _publish(self, usage: Usage, partial: str, path: str, stamp: int) -> None:
        # No fsync: a block that a power cut tears fails its checksum and is recomputed.
        replaced = 0
        with suppress(FileNotFoundError):
            status = os.stat(path)
            replaced, stamp = status.st_size, max(stamp, status.st_mtime_ns)
        os.utime(partial, ns=(stamp, stamp))
        os.replace(partial, path)
        usage.used_bytes -= replaced
        if stamp <= usage.horizon:
            usage.reorder()

    def _evict(self, usage: Usage, target_bytes: float, stamp: int | None) -> bool:
        """Evict until `target_bytes` are in use, sparing whatever ranks above `stamp`."""
        if usage.used_bytes <= target_bytes:
            return True
        if usage.reorders != self._victims_reorders or time.monotonic() > self._rescan_at:
            self._rescan(usage)
        while usage.used_bytes > target_bytes:
            if not self._victims:
                self._rescan(usage)
                if not self._victims:
                    return usage.used_bytes <= target_bytes
                continue
            victim = self._victims[-1]
            if stamp is not None and victim.stamp >= stamp:
                return False
            self._victims.pop()
            path = self.path(victim.namespace, victim.key)
            if _stamp_of(path) == victim.stamp:
                self._unlink(usage, path)
        return True

    def _rescan(self, usage: Usage) -> None:
        started = time.monotonic()
        blocks = self.blocks()
        usage.used_bytes = sum(block.size for block in blocks) + self._sweep_partials()
        self._victims = blocks[len(blocks) // 4 :: -1]
        self._victims_reorders = usage.reorders
        if blocks:
            usage.horizon = max(usage.horizon, self._victims[0].stamp)
        self._rescan_at = started + SCAN_REST * (time.monotonic() - started)

    def _sweep_partials(self) -> int:
        """Delete what dead writers left. Returns the bytes that live ones have reserved."""
        reserved = 0
        for namespace in self.namespaces():
            for entry in _entries(self.root / namespace):
                if _PARTIAL.fullmatch(entry.name):
                    with suppress(FileNotFoundError), open(entry, "r+b") as file:
                        if _try_lock(file.fileno()):
                            os.unlink(entry)
                        else:
                            reserved += entry.stat().st_size
        return reserved

    def _discard(self, namespace: str, key: bytes, fd: int) -> None:
        path = self.path(namespace, key)
        with suppress(OSError), self.lock() as usage:
            if os.path.samestat(os.stat(path), os.fstat(fd)):  # Unless a good copy has replaced it meanwhile.
                self._unlink(usage, path)

    def _unlink(self, usage: Usage, path: str) -> None:
        with suppress(FileNotFoundError):
            size = os.stat(path).st_size
            os.unlink(path)
            usage.used_bytes -= size

    def _make(self, namespace: str) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.root / namespace).mkdir(mode=0o700, exist_ok=True)


def _unpack(data: bytes) -> Usage | None:
    body, crc = data[: _USAGE.size], data[_USAGE.size :]
    if len(body) < _USAGE.size or crc != zlib.crc32(body).to_bytes(4, "little"):
        return None
    return Usage(*_USAGE.unpack(body))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _stamp_of(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return None


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _write_all(fd: int, parts: blockfile.Parts) -> None:
    with open(fd, "wb", closefd=False) as file:
        file.writelines(parts)
