"""HTTP transports that hand an SDK's chat requests to the embedded proxy, and all others to the network."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx2
from starlette.types import Message, Scope

from memex.dialects import DIALECTS
from memex.errors import ArchiveError, MemexError
from memex.proxy.auth import TRUSTED, Principal
from memex.proxy.embedded.runner import Runner
from memex.proxy.embedded.targets import Target, Targets

_UNREAD_PARTS = 4096
"""How far a reply may run ahead of its reader."""


@dataclass(frozen=True, slots=True)
class Names:
    """What the host has said about the requests that it is making. An empty string is a thing left unsaid."""

    session: str = ""
    user: str = ""
    workspace: str = ""


class Sender:
    """What the two transports share: the way from a request to its reply in the embedded proxy."""

    def __init__(self, runner: Runner, tenant: str, names: Callable[[], Names]) -> None:
        self.runner, self.targets = runner, Targets(runner.config, tenant)
        self._tenant, self._names = tenant, names

    def send(self, request: httpx2.Request, target: Target) -> "_Reply":
        """The request's body must have been read."""
        names, path = self._names(), f"/v1/{target.route}"
        own = {b"x-memex-session": names.session, b"x-memex-workspace": names.workspace}
        own = {name: value for name, value in own.items() if value}
        headers = [(name.lower(), value) for name, value in request.headers.raw if name.lower() not in own]
        scope: Scope = {
            "type": "http",
            "method": "POST",
            "path": path,
            "raw_path": path.encode(),
            "query_string": request.url.query,
            "headers": [*headers, *((name, value.encode(errors="replace")) for name, value in own.items())],
            TRUSTED: (Principal("chat", self._tenant, user=names.user), target.config),
        }
        return _Reply(self.runner, scope, request)


class Transport(httpx2.BaseTransport):
    def __init__(self, sender: Sender) -> None:
        self._sender, self._direct = sender, httpx2.Client()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            if (target := self._sender.targets.of(request)) is None:
                return self._direct.send(_without_own_headers(request), stream=True)
            request.read()
            reply = self._sender.send(request, target)
        except MemexError as error:
            return _refusal(request, error)
        with reply.waiting():
            return reply.response(reply.next().result())

    def close(self) -> None:
        self._direct.close()


class AsyncTransport(httpx2.AsyncBaseTransport):
    def __init__(self, sender: Sender) -> None:
        self._sender, self._direct = sender, httpx2.AsyncClient()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            if (target := self._sender.targets.of(request)) is None:
                return await self._direct.send(_without_own_headers(request), stream=True)
            await request.aread()
            await self._sender.runner.open_async()
            reply = self._sender.send(request, target)
        except MemexError as error:
            return _refusal(request, error)
        with reply.waiting():
            return reply.response(await asyncio.wrap_future(reply.next()))

    async def aclose(self) -> None:
        await self._direct.aclose()


class _Reply(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """One ASGI request on the proxy's loop, read from another thread or loop. Closing it is hanging up."""

    def __init__(self, runner: Runner, scope: Scope, request: httpx2.Request) -> None:
        self._runner, self._body = runner, [request.content]
        self._timeout_s: float | None = request.extensions.get("timeout", {}).get("read")
        self._parts, self._room = asyncio.Queue[Message | None](), asyncio.Semaphore(_UNREAD_PARTS)
        self._left, self._more = asyncio.Event(), True
        loop = runner.open().loop
        self._done = runner.serve(scope, self._receive, self._send)
        self._done.add_done_callback(lambda _: loop.call_soon_threadsafe(self._parts.put_nowait, None))

    def next(self) -> "Future[Message]":
        """The proxy's next ASGI message."""
        return self._runner.submit(self._take())

    def response(self, start: Message) -> httpx2.Response:
        return httpx2.Response(start["status"], headers=start["headers"], stream=self)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Hang up if the wait fails or is interrupted, and report a closed middleware as a lost connection."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, ArchiveError | CancelledError):
                raise httpx2.ReadError("Memex was closed before the reply was read.") from error
            raise

    def __iter__(self) -> Iterator[bytes]:
        while self._more:
            with self.waiting():
                part = self.next().result()
            yield self._data(part)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._more:
            with self.waiting():
                part = await asyncio.wrap_future(self.next())
            yield self._data(part)

    def close(self) -> None:
        if not self._done.done():
            with suppress(ArchiveError):
                self._runner.submit(self._hang_up())

    async def aclose(self) -> None:
        self.close()

    def _data(self, part: Message) -> bytes:
        self._more = part.get("more_body", False)
        return bytes(part.get("body", b""))

    async def _hang_up(self) -> None:
        self._left.set()

    async def _take(self) -> Message:
        try:
            async with asyncio.timeout(self._timeout_s):
                part = await self._parts.get()
        except TimeoutError:
            raise httpx2.ReadTimeout("The provider was silent for longer than the client's timeout.") from None
        if part is None:
            raise httpx2.RemoteProtocolError("The reply broke off before its end.")
        self._room.release()
        return part

    async def _receive(self) -> Message:
        if self._body:
            return {"type": "http.request", "body": self._body.pop()}
        await self._left.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        await self._room.acquire()
        self._parts.put_nowait(message)


def _without_own_headers(request: httpx2.Request) -> httpx2.Request:
    """A client's default headers may name its end user and session, which are no business of the provider's."""
    for name in [name for name in request.headers if name.startswith("x-memex-")]:
        del request.headers[name]
    return request


def _refusal(request: httpx2.Request, error: MemexError) -> httpx2.Response:
    """An SDK shows the message of an error reply, but turns an exception into "Connection error"."""
    body = DIALECTS["messages" if "anthropic-version" in request.headers else "chat"].error(error)
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return httpx2.Response(error.status, headers=headers, content=body)
