"""One block in one safetensors file, raw or compressed.

The header is written here and not by the safetensors library, which can only read into memory of
its own. Padded to one page, it lets a single read put the payload straight into a page-locked buffer.
"""

from __future__ import annotations

import fcntl
import json
import mmap
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import xxhash

HEADER_BYTES = 4096
FORMAT = "memex-kv-1"

Parts = Sequence[bytes | memoryview]


class DamagedBlockError(Exception):
    """The file does not hold the block that its name promises."""


@dataclass(frozen=True)
class Header:
    """What a block's file says of itself."""

    name: str  # Namespace and key, so that a file in the wrong place fails too.
    checksum: str  # The hash of the uncompressed bytes.
    raw_bytes: int
    item_bytes: int
    session: str  # The session that stored it, or "".
    planes: tuple[int, ...] = ()  # The compressed size of each byte plane; empty when raw.


def encode(name: str, block: memoryview, item_bytes: int, session: str) -> Parts:
    """The contents of a raw block's file."""
    header = Header(name, _checksum(block), len(block), item_bytes, session)
    return [_pack(header), block]


def compress(header: Header, block: memoryview) -> Parts:
    """The contents of a compressed block's file.

    The first bytes of all numbers are compressed together, then the second and so on, because exponents repeat and
    mantissas are close to noise.
    """
    import numpy as np
    import zstandard

    items = np.frombuffer(block, np.uint8).reshape(-1, header.item_bytes)
    # The gain is all in the entropy coder. Chance matches cost time and space, so hardly look for any.
    parameters = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=8)
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    planes = [compressor.compress(np.ascontiguousarray(plane).data) for plane in items.T]
    sizes = tuple(len(plane) for plane in planes)
    return [_pack(Header(**{**vars(header), "planes": sizes})), *planes]


def read_header(fd: int) -> Header:
    return _unpack(os.pread(fd, HEADER_BYTES, 0), os.fstat(fd).st_size)


def read_into(fd: int, name: str, block: memoryview) -> Header:
    """Fill `block` with the verified raw bytes of the file."""
    size = os.fstat(fd).st_size
    if not HEADER_BYTES < size <= HEADER_BYTES + len(block):
        raise DamagedBlockError("it has the wrong length")
    header = _unpack(_read(fd, size, block), size)
    if header.name != name or header.raw_bytes != len(block):
        raise DamagedBlockError("it holds another block")
    if header.planes:
        _decompress(header, block)
    if _checksum(block) != header.checksum:
        raise DamagedBlockError("its checksum does not match")
    return header


def _read(fd: int, size: int, block: memoryview) -> bytes:
    """Put the payload in `block` and return the header's page, in one request to the disk."""
    page = memoryview(mmap.mmap(-1, HEADER_BYTES, flags=mmap.MAP_PRIVATE))  # Aligned, as a direct read needs.
    done = _read_direct(fd, size, [page, block])
    while done < size:
        count = os.preadv(fd, [page[done:], block[max(0, done - HEADER_BYTES) :]], done)
        if not count:
            raise DamagedBlockError("it has the wrong length")
        done += count
    return bytes(page)


def _read_direct(fd: int, size: int, buffers: list[memoryview]) -> int:
    """Have the disk fill the buffers, which spares a copy through the page cache. Returns the bytes read.

    That is none if the file is in the page cache already, or if the platform, file system or alignment forbids it.
    """
    try:
        os.preadv(fd, [bytearray(1)], size - 1, os.RWF_NOWAIT)
    except BlockingIOError:
        flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        try:
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_DIRECT)
                return os.preadv(fd, buffers, 0)
        finally:
            fcntl.fcntl(fd, fcntl.F_SETFL, flags)
    except (AttributeError, OSError):
        pass
    return 0


def _unpack(page: bytes, file_bytes: int) -> Header:
    try:
        layout = json.loads(page[8:])
        meta = layout.pop("__metadata__")
        spans = [] if "kv" in layout else [layout[f"plane{i}"] for i in range(len(layout))]
        header = Header(
            name=meta["name"],
            checksum=meta["xxh3_128"],
            raw_bytes=int(meta["raw_bytes"]),
            item_bytes=int(meta["item_bytes"]),
            session=meta["session"],
            planes=tuple(int(span["shape"][0]) for span in spans),
        )
        # The header carries its own checksum, so nothing below acts on a damaged size.
        intact = _pack(header) == page
    except (ValueError, LookupError, TypeError, AttributeError):
        intact = False
    if not intact:
        raise DamagedBlockError("its header is unreadable")
    if file_bytes != HEADER_BYTES + (sum(header.planes) or header.raw_bytes):
        raise DamagedBlockError("it has the wrong length")
    return header


def _decompress(header: Header, block: memoryview) -> None:
    """Decompress in place: `block` starts with the compressed planes, and ends up with the raw bytes."""
    import numpy as np
    import zstandard

    items = np.frombuffer(block, f"<u{header.item_bytes}")
    planes = np.empty((len(header.planes), len(items)), np.uint8)
    decompressor = zstandard.ZstdDecompressor()
    for plane, size in zip(planes, header.planes, strict=True):
        try:
            # A reader never makes more than fits, whatever size a damaged frame claims.
            decompressor.stream_reader(block[:size]).readinto(plane.data)
        except zstandard.ZstdError as error:
            raise DamagedBlockError("it does not decompress") from error
        block = block[size:]
    # Shifts are vectorized, and a strided copy of bytes is not.
    items[:] = planes[-1]
    for plane in planes[-2::-1]:
        items <<= 8
        items |= plane


def _pack(header: Header) -> bytes:
    meta = {
        "format": FORMAT,
        "name": header.name,
        "xxh3_128": header.checksum,
        "raw_bytes": str(header.raw_bytes),
        "item_bytes": str(header.item_bytes),
        "session": header.session,
    }
    meta["header_xxh3_128"] = _checksum(json.dumps([meta, header.planes]).encode())
    layout: dict[str, Any] = {"__metadata__": meta}
    tensors = {f"plane{i}": size for i, size in enumerate(header.planes)}
    offset = 0
    for tensor, size in (tensors or {"kv": header.raw_bytes}).items():
        layout[tensor] = {"dtype": "U8", "shape": [size], "data_offsets": [offset, offset + size]}
        offset += size
    return struct.pack("<Q", HEADER_BYTES - 8) + json.dumps(layout).encode().ljust(HEADER_BYTES - 8)


def _checksum(data: bytes | memoryview) -> str:
    hasher = xxhash.xxh3_128()
    hasher.update(data)  # Unlike the one-shot functions, this releases the GIL.
    return hasher.hexdigest()
