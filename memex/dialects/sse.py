"""Server-sent events: split a byte stream into whole events, keeping every byte."""

import re
from dataclasses import dataclass

from memex.errors import UpstreamError

MAX_EVENT_BYTES = 64 << 20
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n))(?:\r\n|\n|\r(?=[^\n]))")


@dataclass(frozen=True, slots=True)
class Event:
    """One event. A comment has no `data`."""

    raw: bytes
    name: str = ""
    data: bytes | None = None


def encode(data: bytes, name: str = "") -> bytes:
    """The wire form of an event whose data is one line."""
    return (b"event: %s\n" % name.encode() if name else b"") + b"data: %s\n\n" % data


def _event(raw: bytes) -> Event:
    name, data = "", []
    for line in raw.removeprefix(b"\xef\xbb\xbf").splitlines():
        key, _, value = line.partition(b":")
        if key == b"data":
            data.append(value.removeprefix(b" "))
        elif key == b"event":
            name = value.strip().decode(errors="replace")
    return Event(raw, name, b"\n".join(data) if data else None)


class Splitter:
    """Splits a byte stream into events. The result does not depend on how the stream is cut into reads."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that `chunk` completes."""
        one_line = chunk.startswith(b"data: ") and chunk.find(b"\n") == len(chunk) - 2 and b"\r" not in chunk
        # The fast path: nearly every read is exactly one event of one line.
        if one_line and chunk.endswith(b"\n") and not self._buffer:
            return [Event(chunk, "", chunk[6:-2])]
        searched = max(0, len(self._buffer) - 4)
        self._buffer += chunk
        events, start = [], 0
        for blank in _BLANK_LINE.finditer(self._buffer, searched):
            events.append(_event(bytes(self._buffer[start : blank.end()])))
            start = blank.end()
        del self._buffer[:start]
        if len(self._buffer) > MAX_EVENT_BYTES:
            raise UpstreamError(f"The upstream sent an event of over {MAX_EVENT_BYTES >> 20} MiB.")
        return events

    def close(self) -> list[Event]:
        """The last event, where the stream ended without a blank line."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        return [_event(rest)] if rest else []
