"""Attached documents in any dialect: how many pages they have, and the parts of a message that hold them.

Providers bill a document by its pages, however many bytes it takes.
"""

import binascii
import hashlib
import math
import re
import zlib
from collections.abc import Iterator

from memex.dialects.replies import Json, as_object
from memex.policies.messages import Media

_PARTS = ("document", "file", "input_file")
_TEXT_TYPE = re.compile(r"data:(?:text/|application/(?:json|xml|x-yaml|yaml))")
_TEXT_PAGE_BYTES = 6000
_PAGE = re.compile(rb"/Type\s{0,8}/Page(?![A-Za-z0-9])")
_OBJECT_STREAM = re.compile(rb"/ObjStm.{0,400}?stream\r?\n", re.DOTALL)
_MOST_INFLATED_BYTES = 32 << 20
_MOST_STREAMS = 5000
_CHUNK_BYTES = 1 << 16


def document(part: Json) -> Media:
    """Measure the document in a content part. The size of one that is given by an id or a URL is unknown."""
    holder = as_object(part.get("source") or part.get("file")) or part
    data = str(holder.get("data") or holder.get("file_data") or "")
    named = data or str(holder.get("file_id") or holder.get("url") or holder.get("file_url"))
    key = hashlib.sha256(named.encode(errors="replace")).hexdigest()[:16]
    try:
        content = binascii.a2b_base64(data[data.find(",", 0, 256) + 1 :]) if "://" not in data[:16] else b""
    except ValueError:
        return Media("file", len(data) * 3 // 4, key=key)
    pages = math.ceil(len(content) / _TEXT_PAGE_BYTES) if _TEXT_TYPE.match(data) else pdf_pages(content)
    return Media("file", len(content), pages=pages, key=key)


def attachments(value: object) -> Iterator[Json]:
    """The parts of a message's JSON that hold a document other than plain text, without their cache markers."""
    if isinstance(value, list):
        for item in value:
            yield from attachments(item)
    elif isinstance(value, dict):
        if value.get("type") in _PARTS and as_object(value.get("source")).get("type") not in ("text", "content"):
            yield {key: item for key, item in value.items() if key not in ("cache_control", "prompt_cache_breakpoint")}
        else:
            yield from attachments([value.get("content"), value.get("output")])


def pdf_pages(content: bytes) -> int:
    """Count a PDF's page objects, or return 0 if none are visible, as in an encrypted file.

    This is only an estimate for the token budget, made while a request waits, on a file that anyone may have sent. So
    it searches the bytes within fixed bounds, and never follows the file's references.
    """
    if b"%PDF-" not in content[:1024]:
        return 0
    pages, room, view = len(_PAGE.findall(content)), _MOST_INFLATED_BYTES, memoryview(content)
    # Since PDF 1.5, page objects may be packed into compressed streams.
    for _, found in zip(range(_MOST_STREAMS), _OBJECT_STREAM.finditer(content), strict=False):
        objects = _inflated(view[found.end() :], room)
        pages, room = pages + len(_PAGE.findall(objects)), room - max(len(objects), 1)
        if room <= 0:
            break
    return pages


def _inflated(data: memoryview, most_bytes: int) -> bytes:
    """The zlib stream with which `data` begins. It is fed in chunks, since zlib copies all that follows its end."""
    inflater, parts = zlib.decompressobj(), []
    try:
        for start in range(0, len(data), _CHUNK_BYTES):
            parts.append(inflater.decompress(data[start : start + _CHUNK_BYTES], most_bytes))
            most_bytes -= len(parts[-1])
            if inflater.eof or most_bytes <= 0 or not parts[-1]:
                break
    except zlib.error:
        return b""
    return b"".join(parts)
