"""Blobs store attachments and other large, repeated bytes once per tenant. A body refers to a blob by a marker."""

import re
from collections.abc import Mapping

from memex.store.log.database import VALUE_BYTES
from memex.store.log.events import checksum

_LEAST_BYTES = 2048
# Matches base64 that fills a JSON string or a data URL. JSON cannot contain a NUL, so NULs can delimit a marker.
_ATTACHMENT = re.compile(rb'(?<=[",])[A-Za-z0-9+/\\]{%d,}+={0,2}(?=")' % _LEAST_BYTES)
_MARK = re.compile(rb"\0([0-9a-f]{32})\0")


def pack(tenant: str, body: bytes, *, whole: bool) -> tuple[bytes, dict[str, bytes]]:
    """Move a body's attachments into blobs, and return the body with markers and the blobs by key.

    What remains of the body becomes a blob too if it is too long for one database value. With `whole`, it does so from
    `_LEAST_BYTES` on.
    """
    blobs: dict[str, bytes] = {}

    def move(data: bytes) -> bytes:
        pieces = [data[start : start + VALUE_BYTES] for start in range(0, len(data), VALUE_BYTES)]
        keys = [checksum(tenant.encode() + b"\0" + piece) for piece in pieces]
        blobs.update(zip(keys, pieces, strict=True))
        return b"".join(b"\0%s\0" % key.encode() for key in keys)

    # A body with a NUL is not JSON, and may already contain something that looks like a marker.
    if len(body) < _LEAST_BYTES or b"\0" in body:
        return body, blobs
    body = _ATTACHMENT.sub(lambda found: move(found[0]), body)
    return move(body) if len(body) >= (_LEAST_BYTES if whole else VALUE_BYTES) else body, blobs


def unpack(body: bytes, blobs: Mapping[str, bytes]) -> bytes:
    """The reverse of `pack`. A missing blob leaves a gap, which the body's checksum then shows."""
    for _ in range(2):
        body = _MARK.sub(lambda found: blobs.get(found[1].decode(), b""), body)
    return body
