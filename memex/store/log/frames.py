"""Compression for the log. A frame holds the bodies of neighbouring events of one tenant, compressed together.

Frames use no shared dictionary, because it would retain pieces of text that the user has had forgotten.
"""

from collections.abc import Mapping

import msgspec
import zstandard

FRAME_BYTES = 192 << 10
"""The uncompressed size of a frame. Larger frames compress better, but make it slower to read a single page."""
_COLD_LEVEL = 15
_MOST_BYTES = 1 << 28
_BODIES = msgspec.msgpack.Decoder(dict[int, bytes])


def compress(data: bytes) -> bytes:
    """Compress at a fast level, for use while a request waits."""
    return zstandard.compress(data, 3)


def expand(stored: bytes) -> bytes:
    """Decompress, or return empty bytes if the data is damaged. The caller's checksum then reports the damage."""
    try:
        # Check the declared size first: a damaged header could ask for a huge allocation.
        return zstandard.decompress(stored) if zstandard.frame_content_size(stored) <= _MOST_BYTES else b""
    except zstandard.ZstdError:
        return b""


def seal(bodies: Mapping[int, bytes]) -> bytes:
    """Compress bodies, keyed by their events' `seq`, into one frame."""
    return zstandard.compress(msgspec.msgpack.encode(bodies), _COLD_LEVEL)


def unseal(frame: bytes) -> dict[int, bytes]:
    """The reverse of `seal`; empty if the frame is damaged."""
    try:
        return _BODIES.decode(expand(frame))
    except msgspec.DecodeError:
        return {}
