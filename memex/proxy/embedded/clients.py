"""HTTP transports that hand an SDK's chat requests to the embedded proxy, and all others to the network."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx2
from starlette.types import Message, Scope

from memex.dialects import DIALECTS
from memex.errors import MemexError
from memex.proxy.auth import TRUSTED, Principal
from memex.proxy.embedded.runner import Runner, Running
from memex.proxy.embedded.targets import Target, Targets

_Link = tuple[Message, Future[Any]] | None
"""One ASGI message of a reply and the future of the next link, or None once the proxy has no more to send."""


@dataclass(frozen=True, slots=True)
class Names:
    """The session, end user and workspace that the host has named for its requests. Empty means not named."""

    session: str = ""
    user: str = ""
    workspace: str = ""


class Sender:
    """Hands requests to the embedded proxy. The sync and async transports share one of these."""

    def __init__(self, runner: Runner, tenant: str, names: Callable[[], Names]) -> None:
        self.runner, self.targets = runner, Targets(runner.config, tenant)
        self._tenant, self._names = tenant, names

    def send(self, request: httpx2.Request, target: Target) -> "_Reply":
        """Start a request in the embedded proxy, and return its reply. The request's body must have been read."""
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
        return _Reply(self.runner.open(), scope, request, target.config.limits.max_body_mib << 20)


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
        return reply.response(reply.next())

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
        return reply.response(await reply.next_async())

    async def aclose(self) -> None:
        await self._direct.aclose()


class _Reply(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """One ASGI request on the proxy's loop, read from another thread or loop. Closing it counts as a disconnect.

    Its messages form a chain of futures, each of which holds one message and the next future. So the reader does not
    depend on the proxy's loop, and can finish reading a reply after the middleware has closed.
    """

    def __init__(self, proxy: Running, scope: Scope, request: httpx2.Request, most_unread_bytes: int) -> None:
        self._body, self._more = [request.content], True
        self._timeout_s: float | None = request.extensions.get("timeout", {}).get("read")
        self._unread: Future[_Link] = _uncancellable()
        self._unwritten, self._left = self._unread, _uncancellable()
        self._most_unread_bytes, self._written_bytes, self._read_bytes = most_unread_bytes, 0, 0
        served = proxy.submit(proxy.serve(scope, self._receive, self._send))
        served.add_done_callback(lambda _: self._unwritten.set_result(None))

    def next(self) -> Message:
        """The proxy's next ASGI message."""
        with self._waiting():
            return self._take(self._unread.result(self._timeout_s))

    async def next_async(self) -> Message:
        with self._waiting():
            async with asyncio.timeout(self._timeout_s):
                return self._take(await asyncio.wrap_future(self._unread))

    def response(self, start: Message) -> httpx2.Response:
        return httpx2.Response(start["status"], headers=start["headers"], stream=self)

    def __iter__(self) -> Iterator[bytes]:
        while self._more:
            yield self.next()["body"]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._more:
            yield (await self.next_async())["body"]

    def close(self) -> None:
        with suppress(InvalidStateError):
            self._left.set_result(None)

    async def aclose(self) -> None:
        self.close()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Disconnect from the proxy if the wait inside this block fails or is interrupted."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise httpx2.ReadTimeout("The provider was silent for longer than the client's timeout.") from None
            raise

    def _take(self, link: _Link) -> Message:
        if link is None:
            raise httpx2.RemoteProtocolError("The reply broke off before its end.")
        message, self._unread = link
        self._more = "body" not in message or message["more_body"]
        self._read_bytes += len(message.get("body", b""))
        return message

    async def _receive(self) -> Message:
        if self._body:
            return {"type": "http.request", "body": self._body.pop()}
        await asyncio.wrap_future(self._left)
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._written_bytes - self._read_bytes > self._most_unread_bytes:
            raise BrokenPipeError("The reply is not being read.")
        self._written_bytes += len(message.get("body", b""))
        written, self._unwritten = self._unwritten, _uncancellable()
        written.set_result((message, self._unwritten))


def _uncancellable() -> Future[Any]:
    """A future that cannot be cancelled, so that the writer can still complete it after its reader is cancelled."""
    future = Future[Any]()
    future.set_running_or_notify_cancel()
    return future


def _without_own_headers(request: httpx2.Request) -> httpx2.Request:
    """Remove `x-memex-` headers. They may name an end user or a session, which the provider should not see."""
    for name in [name for name in request.headers if name.startswith("x-memex-")]:
        del request.headers[name]
    return request


def _refusal(request: httpx2.Request, error: MemexError) -> httpx2.Response:
    """Turn one of our errors into an HTTP reply.

    An SDK shows its message, but reports an exception as "Connection error".
    """
    body = DIALECTS["messages" if "anthropic-version" in request.headers else "chat"].error(error)
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return httpx2.Response(error.status, headers=headers, content=body)
