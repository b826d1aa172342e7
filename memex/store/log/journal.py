"""An append-only file that makes the embedded archive's newest rows durable before DuckDB has them.

It exists for speed: one `fdatasync` of this file costs a twentieth of a DuckDB commit.
"""

import errno
import os
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from memex.errors import ArchiveDamaged, ArchiveError
from memex.store.log.database import Row

_MAGIC = b"\xffMXJ"
_HEAD = struct.Struct("<4sII")
"""The header of one commit: the magic bytes, then the length and the CRC-32 of its rows."""
_ROWS = msgspec.msgpack.Decoder(list[tuple[object, ...]])


class Journal:
    """The journal file, with a copy of its rows in memory. It is not thread-safe."""

    def __init__(self, path: Path) -> None:
        """Open the journal and load the rows that an earlier run left in it.

        An incomplete last commit is dropped. That is safe, because no client was told that it had been saved.
        """
        self._path = path
        self.rows: list[Row] = []
        self.size_bytes = 0
        with self._errors():
            data = path.read_bytes() if path.exists() else b""
            while payload := _payload(data, self.size_bytes):
                self.rows += _ROWS.decode(payload)
                self.size_bytes += _HEAD.size + len(payload)
            at = self.size_bytes
            while (at := data.find(_MAGIC, at + 1)) > 0:
                if _payload(data, at):
                    raise ArchiveDamaged(
                        f"{path} is damaged at byte {self.size_bytes}, and was left as it is. "
                        "Restore a backup, or move the file away to go on without the newest messages."
                    )
            self._file = open(path, "r+b", 0, opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600))  # noqa: SIM115
            self._file.truncate(self.size_bytes)
            sync_folder(path.parent)

    def append(self, rows: Sequence[Row]) -> None:
        """Write rows as one commit. They are on disk when this returns."""
        payload = msgspec.msgpack.encode(rows)
        record = memoryview(_HEAD.pack(_MAGIC, len(payload), zlib.crc32(payload)) + payload)
        with self._errors():
            try:
                self._file.seek(self.size_bytes)
                while record:
                    record = record[self._file.write(record) :]
                _sync(self._file.fileno())
            except OSError:
                with suppress(OSError):
                    self._file.truncate(self.size_bytes)
                raise
        self.size_bytes += _HEAD.size + len(payload)
        self.rows += rows

    def clear(self) -> None:
        """Empty the journal and sync it. Without the sync, a power cut could bring back rows deleted since."""
        with self._errors():
            self._file.truncate(0)
            self.size_bytes = 0
            _sync(self._file.fileno())
        self.rows = []

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArchiveError(f"Cannot write {self._path}: {error.strerror}.") from error


def _payload(data: bytes, at: int) -> bytes:
    if at + _HEAD.size > len(data):
        return b""
    magic, length, crc = _HEAD.unpack_from(data, at)
    payload = data[at + _HEAD.size : at + _HEAD.size + length]
    return payload if (magic, length, crc) == (_MAGIC, len(payload), zlib.crc32(payload)) else b""


def _sync(handle: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # On macOS, `fsync` leaves the data in the drive's cache, so ask for a full sync. Some file systems, such as
        # network ones, do not support that and get the ordinary one.
        try:
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    getattr(os, "fdatasync", os.fsync)(handle)


def sync_folder(folder: Path) -> None:
    """Sync a folder, where the system allows it, so that a file created or renamed in it survives a power cut."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
