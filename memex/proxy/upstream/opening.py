"""Checks the first events of a stream. Some servers answer 200, and only then say that the prompt is too long."""

import asyncio
from collections.abc import AsyncIterator

from memex.dialects import sse, wire
from memex.dialects.replies import Json, as_object, parse

_WAIT_S = 2.0
_PRELUDE = ("response.created", "response.in_progress", "response.queued", "ping")


async def peek(chunks: AsyncIterator[bytes]) -> tuple[bytes, AsyncIterator[bytes]]:
    """Wait briefly for a stream's first real event.

    Returns the error that the stream opens with (empty if there is none), and an iterator over the whole stream.
    """
    held, splitter, deadline = list[bytes](), sse.Splitter(), asyncio.get_running_loop().time() + _WAIT_S
    while True:
        read = asyncio.ensure_future(anext(chunks, None))
        # If the stream is never read, closing its response fails this read. Collect that exception, or asyncio logs it.
        read.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([read], timeout=deadline - asyncio.get_running_loop().time())
        if not read.done() or read.exception() or (chunk := read.result()) is None:
            return b"", _again(held, read, chunks)
        held.append(chunk)
        for event in splitter.feed(chunk):
            data = parse(event.data) or {}
            if event.data is not None and data.get("type") not in _PRELUDE:
                failed = data.get("error") or event.name == "error" or data.get("type") in ("error", "response.failed")
                return _cause(data, event.data) if failed else b"", _again(held, None, chunks)


def _cause(data: Json, raw: bytes) -> bytes:
    """Extract the error from an event. A failed response also repeats the instructions and tools, which are dropped."""
    return wire.dumps(as_object(data["response"]).get("error")) if "response" in data else raw


async def _again(
    held: list[bytes], read: "asyncio.Future[bytes | None] | None", rest: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    for chunk in held:
        yield chunk
    if read and (late := await read):
        yield late
    async for chunk in rest:
        yield chunk
