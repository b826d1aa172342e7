"""The JSON records of a stream, one at a time, whether it holds one value, a value on each line, or one huge array.

A log may be cut off or have a damaged line, so reading goes on at the next line that can begin a record.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO

from memex.errors import BadInput
from memex.readers.conversation import Json, Skipped

_CHUNK_BYTES = 1 << 20
_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_BLANK_IN_ARRAY = re.compile(r"[\s,]*")
_NEXT_RECORD = re.compile(r"\n\ufeff?(?=[\[{])")
_LONGEST_TOKEN_CHARS = 12
"""An error this near to the end of the text may only be a literal or an escape that the next chunk completes."""
_SCAN = json.JSONDecoder().raw_decode


class Records:
    """A single-use iterator over a stream's JSON objects. Raises `BadInput` for bytes that are not text."""

    def __init__(self, stream: IO[bytes], skipped: Skipped) -> None:
        self._stream, self._skipped = stream, skipped
        self._decoder: codecs.IncrementalDecoder | None = None
        self._text, self._at, self._line = "", 0, 1
        """The text in memory, how far it has been read, and the number of the line that it starts in."""
        self.first_broken_line: int | None = None

    def __iter__(self) -> Iterator[Json]:
        while self._skip(_BLANK):
            try:
                value = self._value(may_read_on=self._text[self._at] != "[")
            except _Unfinished:
                yield from self._items()
            except (ValueError, RecursionError) as error:
                self._pass_over(error)
            else:
                yield from self._objects(value)

    def _items(self) -> Iterator[Json]:
        """The records of an array that is too long to hold, or that is cut off."""
        messages: list[object] = []
        self._at += 1
        try:
            while self._skip(_BLANK_IN_ARRAY) != "]":
                item = self._value(may_read_on=True)
                if messages or _is_message(item):
                    messages.append(item)
                else:
                    yield from self._objects(item)
            self._at += 1
        except (ValueError, RecursionError) as error:
            self._pass_over(error)
        if messages:
            yield {"messages": messages}

    def _objects(self, value: object) -> Iterator[Json]:
        if isinstance(value, dict):
            yield value
        elif not isinstance(value, list):
            self._skipped["not a JSON object"] += 1
        elif any(map(_is_message, value)):
            yield {"messages": value}
        else:
            for item in value:
                yield from self._objects(item)

    def _value(self, *, may_read_on: bool) -> object:
        while True:
            try:
                value, self._at = _SCAN(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                if not (error.msg.startswith("Unterminated") or error.pos >= len(self._text) - _LONGEST_TOKEN_CHARS):
                    raise
                # Only a long or cut-off array is read item by item. A short, malformed one is refused whole.
                if not may_read_on and (len(self._text) - self._at > _CHUNK_BYTES or _stops_short(error)):
                    raise _Unfinished from None
                if not self._read_on():
                    raise

    def _pass_over(self, error: Exception) -> None:
        """Count a broken record, and move to the next line that can begin one."""
        following = _NEXT_RECORD.search(self._text, self._at)
        # After a truncated value the parser fails on a later line, which may be valid. Report the earlier place.
        place = min(getattr(error, "pos", self._at), following.start() if following else len(self._text.rstrip()))
        self.first_broken_line = self.first_broken_line or self._line + self._text.count("\n", 0, place)
        self._skipped[f"not valid JSON, the first at line {self.first_broken_line}"] += 1
        while not following:
            self._at = max(self._at, len(self._text) - 2)
            if not self._read_on():
                self._at = len(self._text)
                return
            following = _NEXT_RECORD.search(self._text)
        self._at = following.end()

    def _skip(self, blank: re.Pattern[str]) -> str:
        """Move past blanks. Returns the next character, or nothing at the end."""
        while (found := blank.match(self._text, self._at)) and found.end() == len(self._text):
            self._at = found.end()
            if not self._read_on():
                return ""
        self._at = found.end() if found else self._at
        return self._text[self._at]

    def _read_on(self) -> bool:
        """Drop the text that has been read, and at least double the rest, so that a long value costs linear time."""
        if not (data := self._stream.read(max(_CHUNK_BYTES, len(self._text) - self._at))):
            return False
        self._decoder = self._decoder or codecs.getincrementaldecoder(json.detect_encoding(data))()
        try:
            more = self._decoder.decode(data)
        except UnicodeDecodeError as error:
            line = self._line + self._text.count("\n") + data.count(b"\n", 0, error.start)
            raise BadInput(f"line {line} is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
        self._line += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + more, 0
        return True


class _Unfinished(Exception):
    """An array goes on past the text in memory."""


def _stops_short(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value
