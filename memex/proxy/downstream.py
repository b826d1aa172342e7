"""The client's side of one request: reading its body within the limits, and replying until it disconnects."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Awaitable, Iterable, Iterator
from functools import partial

from starlette.types import Message, Receive, Scope, Send

from memex.config.limits import Limits
from memex.errors import BadInput, MemexError, TooLarge
from memex.proxy.hosting.bodies import reservation_of

Headers = Iterable[tuple[bytes, bytes]]
_PART_BYTES = 1 << 20


class ClientGone(Exception):
    """The client hung up, or stopped reading."""


class Stalled(MemexError):
    """The client stopped sending in the middle of a request."""

    status = 408
    code = "request_timeout"

    def __init__(self, what: str, timeout_s: float) -> None:
        super().__init__(f"{what} did not come within limits.client_timeout_s ({timeout_s:g} s).")


async def next_part(receive: Receive, limits: Limits) -> Message:
    """The next message of a request's body. Raises `Stalled`."""
    try:
        async with asyncio.timeout(limits.client_timeout_s):
            return await receive()
    except TimeoutError:
        raise Stalled("The rest of the body", limits.client_timeout_s) from None


class Downstream:
    """One ASGI request."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits) -> None:
        self.scope, self._receive, self._send, self._limits = scope, receive, send, limits
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            # A list, such as `anthropic-beta`, may come on several lines.
            before = self.headers.get(name, value)
            self.headers[name] = value if before == value else f"{before}, {value}"
        self.status = 0
        """Zero until the reply has begun."""
        self._finished = False

    async def body(self) -> bytes:
        """The whole body, decompressed."""
        cap_mib = self._limits.max_body_mib
        body = await self.raw_body(cap_mib, f"limits.max_body_mib ({cap_mib} MiB)", trusted=True)
        encoding = self.headers.get("content-encoding", "identity").strip().lower()
        if encoding in ("identity", ""):
            return body
        parts, plain = _decompressed(body, encoding), io.BytesIO()
        while part := await asyncio.to_thread(next, parts, b""):
            if plain.tell() + len(part) > cap_mib << 20:
                raise TooLarge(f"Decompressed, the body is over limits.max_body_mib ({cap_mib} MiB).")
            await reservation_of(self.scope).cover(plain.tell() + len(part))
            plain.write(part)
        return plain.getvalue()

    async def raw_body(self, cap_mib: int, limit_name: str, *, trusted: bool) -> bytes:
        """Read the whole body without decompressing it.

        Only a `trusted` client may reserve memory for its declared length before it has sent that much.
        """
        length, reservation = self.headers.get("content-length", ""), reservation_of(self.scope)
        declared = int(length) if length.isdigit() else 0
        # A BytesIO grows in place and hands over its buffer. Joining parts would need twice the memory.
        body, part, more = io.BytesIO(), b"", True
        while True:
            size = body.tell() + len(part)
            if max(size, declared) > cap_mib << 20:
                raise TooLarge(f"The body is over {limit_name}.")
            await reservation.cover(max(size, declared) if trusted else size)
            body.write(part)
            if not more:
                return body.getvalue()
            message = await next_part(self._receive, self._limits)
            if message["type"] == "http.disconnect":
                raise ClientGone
            part, more = message.get("body", b""), message.get("more_body", False)

    async def while_connected(self, work: Awaitable[None]) -> None:
        """Run `work`, and cancel it if the client hangs up first. Call after `body`."""
        task, left = asyncio.current_task(), False
        assert task is not None

        async def watch() -> None:
            nonlocal left
            await self._receive()
            if not self._finished:
                left = True
                task.cancel()

        watcher = asyncio.create_task(watch())
        try:
            await work
        except asyncio.CancelledError:
            if not left or task.uncancel():
                raise
            raise ClientGone from None
        finally:
            watcher.cancel()

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": list(headers)})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if not data and not last:
            return
        self._finished = last
        try:
            async with asyncio.timeout(self._limits.client_timeout_s):
                await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        except (TimeoutError, OSError):
            raise ClientGone from None

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        """Send a whole reply."""
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)


def _decompressed(data: bytes, encoding: str) -> Iterator[bytes]:
    """Yield the plain body in parts, none empty, so that a bomb is refused before it has taken the memory."""
    import zstandard

    try:
        if encoding in ("gzip", "x-gzip"):
            yield from iter(partial(gzip.GzipFile(fileobj=io.BytesIO(data)).read, _PART_BYTES), b"")
        elif encoding == "deflate":
            inflater = zlib.decompressobj()
            for start in range(0, len(data), _PART_BYTES):
                rest = data[start : start + _PART_BYTES]
                while not inflater.eof and (part := inflater.decompress(rest, _PART_BYTES)):
                    yield part
                    rest = inflater.unconsumed_tail
        elif encoding == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            yield from iter(partial(reader.read, _PART_BYTES), b"")
        else:
            raise BadInput(f"Content-Encoding {encoding!r} is not supported. Use gzip, deflate or zstd.")
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise BadInput(f"The body is not valid {encoding}, as its Content-Encoding says.") from None
