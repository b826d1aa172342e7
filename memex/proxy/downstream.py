"""The client's end of one request: its body under the limits, and a reply that stops when it leaves."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Awaitable, Iterable

from starlette.types import Receive, Scope, Send

from memex.config.limits import Limits
from memex.errors import BadInput, TooLarge

Headers = Iterable[tuple[bytes, bytes]]
_LEAST_PART_BYTES = 1024


class ClientGone(Exception):
    """The client hung up, or stopped reading or sending."""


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
        self.peer: str = (scope.get("client") or ("",))[0]
        self.status = 0
        """Zero until the reply has begun."""
        self._finished = False

    async def body(self) -> bytes:
        """The whole body, decompressed."""
        cap = self._limits.max_body_mib << 20
        declared = self.headers.get("content-length", "")
        if declared.isdigit() and int(declared) > cap:
            raise self._too_large()
        parts, size, more = list[bytes](), 0, True
        while more:
            try:
                async with asyncio.timeout(self._limits.client_timeout_s):
                    message = await self._receive()
            except TimeoutError:
                raise ClientGone from None
            if message["type"] == "http.disconnect":
                raise ClientGone
            parts.append(message.get("body", b""))
            size, more = size + len(parts[-1]), message.get("more_body", False)
            if size > cap:
                raise self._too_large()
            # Tiny parts are joined as they come, since each takes more memory than its bytes.
            if len(parts) > 1 and len(parts[-2]) < _LEAST_PART_BYTES:
                parts[-2:] = [parts[-2] + parts[-1]]
        body = b"".join(parts)
        encoding = self.headers.get("content-encoding", "identity").strip().lower()
        if encoding in ("identity", ""):
            return body
        return await asyncio.to_thread(_decompress, body, encoding, self._limits.max_body_mib)

    def _too_large(self) -> TooLarge:
        return TooLarge(f"The body is over limits.max_body_mib ({self._limits.max_body_mib} MiB).")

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


def _decompress(data: bytes, encoding: str, cap_mib: int) -> bytes:
    import zstandard

    cap = cap_mib << 20
    try:
        if encoding in ("gzip", "x-gzip"):
            body = gzip.GzipFile(fileobj=io.BytesIO(data)).read(cap + 1)
        elif encoding == "deflate":
            body = zlib.decompressobj().decompress(data, cap + 1)
        elif encoding == "zstd":
            body = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(cap + 1)
        else:
            raise BadInput(f"Content-Encoding {encoding!r} is not supported. Use gzip, deflate or zstd.")
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise BadInput(f"The body is not valid {encoding}, as its Content-Encoding says.") from None
    if len(body) > cap:
        raise TooLarge(f"Decompressed, the body is over limits.max_body_mib ({cap_mib} MiB).")
    return body
