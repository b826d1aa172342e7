"""The words, clauses and attachments of a message, read from its JSON in whichever API."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from memex.policies.messages import Message
from memex.policies.text.cues import spoken
from memex.policies.text.tags import outside_tags

MARK = "[deleted]"
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
"""Chinese and Japanese have no spaces, so each of their characters counts as a word."""
_CLAUSE_END = re.compile(r"[\n<>\]。！？：]|[.!?:](?=\s)")
_CLAUSE_WORDS = 12
"""Longer clauses are split, so that most of a line is still found after a client has cut off its end."""
_OPENING_MASK = 0xFFFF
_STRUCTURE = frozenset(
    {"type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "name", "namespace", "status", "phase", "model"}
    | {"signature", "encrypted_content", "cache_control", "media_type", "detail", "extra_content"}
)
"""Fields that hold no text of the conversation, and without which a provider refuses the message."""
_ATTACHMENTS = frozenset({"image", "image_url", "input_image", "document", "file", "input_file", "input_audio"})


def words(text: str) -> list[str]:
    """A text's words in lower case."""
    return [word.casefold() for word in WORD.findall(text)]


def clauses(text: str) -> Iterator[list[str]]:
    """The words of each line, sentence or labelled part of a text."""
    for found in map(words, _CLAUSE_END.split(text)):
        starts = range(0, max(len(found) - _CLAUSE_WORDS // 2, 1), _CLAUSE_WORDS)
        yield from (found[at : None if at == starts[-1] else at + _CLAUSE_WORDS] for at in starts if found)


def hashed(parts: Sequence[str]) -> int:
    """A 48-bit hash of a sequence of words."""
    return int.from_bytes(hashlib.blake2b(" ".join(parts).encode(errors="replace"), digest_size=6).digest())


def opening(parts: Sequence[str]) -> int:
    """A quick hash of a clause's first two words, by which it is looked up. It is too short to tell what they are."""
    return zlib.crc32(" ".join(parts[:2]).encode(errors="replace")) & _OPENING_MASK


def openings(parts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """At each word, the `opening` of a clause of that word alone, and that of a longer one which begins there."""
    encoded = " ".join(parts).encode(errors="replace").split(b" ") if parts else []
    alone = list(map(zlib.crc32, encoded))
    longer = map(zlib.crc32, (b" " + word for word in (*encoded[1:], b"")), alone)
    return ((one & _OPENING_MASK, more & _OPENING_MASK) for one, more in zip(alone, longer, strict=True))


def size(parts: Sequence[str]) -> int:
    """The size of some words in UTF-8 bytes, which measures Chinese and English content about equally."""
    return len("".join(parts).encode(errors="replace"))


def typed(message: Message) -> str:
    """A message's own words, without the blocks that a client adds to one request and drops from the next."""
    own = outside_tags(message.text)
    return own if own.strip() else spoken(message.text)


def contents(value: Any) -> tuple[list[str], list[int]]:
    """The texts in a JSON value, and a hash of each attachment."""
    texts, attachments = list[str](), list[int]()

    def note_text(text: str) -> str:
        texts.append(text)
        return text

    def note_attachment(key: int) -> bool:
        attachments.append(key)
        return False

    rewritten(value, note_text, note_attachment)
    return texts, attachments


def rewritten(value: Any, reword: Callable[[str], str], is_deleted: Callable[[int], bool]) -> Any:
    """A JSON value with each of its texts reworded, and with `MARK` for each attachment whose hash `is_deleted`."""
    if isinstance(value, str):
        return reword(value)
    if isinstance(value, list):
        pairs = ((item, rewritten(item, reword, is_deleted)) for item in value)
        # Thinking is signed, so a provider takes it whole or not at all.
        return [new for old, new in pairs if not (_is_thinking(old) and new != old)]
    if not isinstance(value, dict):
        return value
    if isinstance(kind := value.get("type"), str) and kind in _ATTACHMENTS:
        stand_in = {"type": "input_text" if kind in ("input_image", "input_file") else "text", "text": MARK}
        return stand_in if is_deleted(hashed([_longest(value).rpartition("base64,")[2]])) else value
    return {key: _field(key, item, reword, is_deleted) for key, item in value.items()}


def _is_thinking(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("thinking", "reasoning.text")


def _field(key: str, value: Any, reword: Callable[[str], str], is_deleted: Callable[[int], bool]) -> Any:
    if key == "arguments" and isinstance(value, str):
        with suppress(ValueError):
            old = json.loads(value)
            return value if (new := _data(old, reword)) == old else json.dumps(new)
    if key == "input" and isinstance(value, dict):
        return _data(value, reword)
    return value if key in _STRUCTURE else rewritten(value, reword, is_deleted)


def _data(value: Any, reword: Callable[[str], str]) -> Any:
    """In a call's arguments every string is text, whatever its field is called."""
    if isinstance(value, dict):
        return {key: _data(item, reword) for key, item in value.items()}
    if isinstance(value, list):
        return [_data(item, reword) for item in value]
    return reword(value) if isinstance(value, str) else value


def _longest(value: Any) -> str:
    """An attachment's data or address, wherever its API keeps that."""
    if isinstance(value, dict | list):
        return max(map(_longest, value.values() if isinstance(value, dict) else value), key=len, default="")
    return value if isinstance(value, str) else ""


def without_line(raw: bytes, line: str) -> bytes:
    """A message's JSON with `MARK` in place of a line of its text."""
    value = json.loads(raw.decode(errors="surrogatepass"))
    new = rewritten(
        value, lambda text: text.replace(line, MARK + line[len(line.rstrip(".!?。！？")) :]), lambda _: False
    )
    return raw if new == value else json.dumps(new, separators=(",", ":")).encode()


def without(text: str, runs: Sequence[tuple[int, int]]) -> str:
    """The text with `MARK` in place of each run of words, given by the first one's index and the one after the last."""
    spans, merged = [found.span() for found in WORD.finditer(text)] if runs else [], list[list[int]]()
    for first, end in sorted(runs):
        if merged and first <= merged[-1][1]:
            merged[-1][1] = max(end, merged[-1][1])
        else:
            merged.append([first, end])
    if merged == [[0, len(spans)]]:
        return MARK
    parts, done = [], 0
    for first, end in merged:
        parts += [text[done : spans[first][0]], MARK]
        done = spans[end - 1][1]
    return "".join([*parts, text[done:]])
