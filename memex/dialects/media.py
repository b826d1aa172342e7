"""Sizes of content that is not text: images, measured from the start of their base64, and encrypted state."""

import binascii
import struct
from collections.abc import Iterator

from memex.policies.messages import Media

_HEAD_CHARS = 262_144
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def image(source: str, *, low_detail: bool = False) -> Media:
    """An image given as a URL, a data URL or bare base64."""
    if "://" in source[:16]:
        return Media("image", low_detail=low_detail)
    start = source.find(",", 0, 256) + 1
    head = source[start : start + _HEAD_CHARS]
    try:
        width, height = _dimensions(binascii.a2b_base64(head[: len(head) // 4 * 4]))
    except (ValueError, IndexError, struct.error):
        width = height = 0
    return Media("image", (len(source) - start) * 3 // 4, width, height, low_detail)


def image_urls(part: object) -> Iterator[str]:
    """The images in a message's JSON, as URLs or data URLs."""
    if isinstance(part, list):
        for item in part:
            yield from image_urls(item)
    elif isinstance(part, dict):
        source = part.get("source") if part.get("type") == "image" else part.get("image_url")
        if isinstance(source, dict) and source.get("data"):
            yield f"data:{source.get('media_type')};base64,{source['data']}"
        elif url := source.get("url") if isinstance(source, dict) else source:
            yield str(url)
        yield from image_urls([part.get("content"), part.get("output")])


def filler(tokens: int) -> str:
    """Text that counts as this many tokens, and as one at least."""
    return " x" * max(1, tokens)


def sealed(ciphertext: object) -> str:
    """Filler text with about as many tokens as a provider's ciphertext holds, at four decoded bytes a token."""
    return filler(len(ciphertext) * 3 // 16 if isinstance(ciphertext, str) else 0)


def _dimensions(data: bytes) -> tuple[int, int]:
    if data.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", data, 16)
    if data.startswith(b"GIF8"):
        return struct.unpack_from("<HH", data, 6)
    if data[8:16] == b"WEBPVP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data[8:16] == b"WEBPVP8L":
        bits = int.from_bytes(data[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if data[8:16] == b"WEBPVP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & 0x3FFF, height & 0x3FFF
    at = 2
    while data.startswith(b"\xff\xd8") and data[at] == 0xFF:
        if data[at + 1] in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return width, height
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    return 0, 0
