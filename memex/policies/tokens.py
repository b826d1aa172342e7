"""Token counts that need no network: exact o200k for text, the providers' published formulas for images."""

import binascii
import io
import math
import threading
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from cachetools import FIFOCache, cached

from memex.config.model_specs import ModelSpec
from memex.policies.messages import Entry, Media, Message

if TYPE_CHECKING:
    import tiktoken

TOKENIZER = "o200k_base"
MESSAGE_TOKENS = 4
"""The role and the markers around one message."""
_CALL_TOKENS = 12
_PIECE_CHARS = 16_384
_REMEMBERED_CHARS, _REMEMBERED_COUNTS = 200, 8192

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
# The vocabulary's own rule for splitting text before merging.
_SPLIT = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}|\p{{N}}{{1,3}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_loading = threading.Lock()


def vocabulary() -> bytes:
    """The bundled vocabulary, in tiktoken's file format."""
    import zstandard

    return zstandard.decompress(files("memex.policies").joinpath("o200k_base.tiktoken.zst").read_bytes())


@cache
def _load() -> "tiktoken.Encoding":
    import tiktoken

    # Read a line at a time: a list of all lines would leave megabytes of holes in the heap once it was freed.
    lines = io.BytesIO(vocabulary())
    ranks = {binascii.a2b_base64(line.partition(b" ")[0]): rank for rank, line in enumerate(lines)}
    encoding = tiktoken.Encoding(TOKENIZER, pat_str=_SPLIT, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # The native core has its own copy.
    return encoding


def _encoding() -> "tiktoken.Encoding":
    with _loading:
        return _load()


def count(text: str) -> int:
    """o200k tokens in `text`. Special-token names, NUL and lone surrogates are ordinary text."""
    return _count(text) if len(text) < _REMEMBERED_CHARS else _count_once(text)


def _count(text: str) -> int:
    encode = _encoding().encode_ordinary
    # Count in pieces: the splitter overflows its stack on very long runs, and other threads can run between pieces.
    total = start = 0
    while len(text) - start > _PIECE_CHARS:
        space = text.rfind(" ", start + _PIECE_CHARS // 2, start + _PIECE_CHARS)
        end = space if space > 0 else start + _PIECE_CHARS
        total += len(encode(text[start:end]))
        start = end
    return total + len(encode(text[start:]))


_count_once = cached(FIFOCache(_REMEMBERED_COUNTS), lambda text: (hash(text), len(text)), threading.Lock())(_count)
"""Planning measures the same texts again and again, so counts are cached. The key is a hash, so no text is kept."""


def clip(text: str, limit_tokens: int, *, from_end: bool = False) -> str:
    """The start (or end) of `text` that fits in `limit_tokens`, close to the longest that does."""
    length = min(len(text), max(0, limit_tokens) * 8)
    while length:
        part = text[-length:] if from_end else text[:length]
        tokens = count(part)
        if tokens <= limit_tokens:
            return part
        length = min(length - 1, int(length * limit_tokens / tokens * 0.99))
    return ""


def count_message(message: Message) -> int:
    """Tokens in one message, media aside."""
    total = MESSAGE_TOKENS + sum(count(text) for text in (message.text, message.thinking, message.extra) if text)
    # Providers differ on whether tool call ids reach the model, so count them to be safe.
    total += sum(_CALL_TOKENS + count(f"{call.id} {call.name}") + count(call.arguments) for call in message.calls)
    return total + sum(MESSAGE_TOKENS + count(result.call_id) + count(result.text) for result in message.results)


def _image_tokens(image: Media, formula: str) -> int:
    # An image behind a URL may be of any size: assume the shape that costs most.
    long, short = sorted((image.width or 2048, image.height or 768), reverse=True)
    if formula == "tiles":
        scale = min(1, 2048 / long, 768 / short)
        return 85 if image.low_detail else 85 + 170 * math.ceil(long * scale / 512) * math.ceil(short * scale / 512)
    if formula == "area":
        return min(1600, math.ceil(long * short * min(1, 1568 / long) ** 2 / 750))
    if formula == "large_area":
        return min(4784, math.ceil(long * short * min(1, 2576 / long) ** 2 / 750))
    if formula == "patches":
        return math.ceil(1.2 * min(10_000, math.ceil(long / 32) * math.ceil(short / 32)))
    if formula == "flat":
        return 1120
    if formula == "gemini":
        return 258 * min(16, math.ceil(long / 768) * math.ceil(short / 768))
    return max(_image_tokens(image, other) for other in ("tiles", "area", "gemini"))


def count_media(media: Media, spec: ModelSpec) -> int:
    """What the provider charges for an image or a document's pages. For sound and other files it is a guess."""
    if media.kind == "image":
        return _image_tokens(media, spec.image_tokens)
    if media.kind == "audio":
        return 32 + media.size_bytes // 500
    measured = dict(spec.document_tokens).get(media.key)
    return measured or media.pages * spec.page_tokens or 1500 + min(media.size_bytes // 50, 30_000)


def size(entry: Entry, spec: ModelSpec) -> int:
    """Tokens that an entry takes in a view for this model."""
    media = entry.message.media
    return entry.tokens + sum(count_media(item, spec) for item in media) if media else entry.tokens


def measure(message: Message, spec: ModelSpec) -> int:
    """Tokens that a message takes in a view for this model, where it has not been counted yet."""
    return count_message(message) + sum(count_media(item, spec) for item in message.media)
