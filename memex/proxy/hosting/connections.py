"""Accepts connections while file descriptors are available, and drops those that stall.

uvicorn alone would accept until the descriptors ran out, after which clients are reset. It also has no limit on the
size of a request's *head* (its request line and headers) or on the time that the head takes to arrive. This module adds
those limits. `downstream` limits the time for the body.
"""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import cast

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from memex.config.limits import Limits
from memex.dialects.chat import openai_error
from memex.errors import MemexError, OverQuota, TooLarge
from memex.proxy.downstream import Stalled
from memex.proxy.hosting import machine

logger = logging.getLogger(__name__)

_MAX_HEAD_KIB = 256
_CHECKS = 4
"""How many times a connection is checked within `client_timeout_s`."""
_GRACE_S = 1.0
"""When file descriptors have run out, a connection gets only this long to send a request's head."""
_RETRY_S = 0.02
_WARN_AGAIN_S = 60.0


class Server(uvicorn.Server):
    """Serves one listening socket. While no file descriptor is free, new clients wait in the system's backlog."""

    def __init__(self, settings: uvicorn.Config, limits: Callable[[], Limits]) -> None:
        super().__init__(settings)
        self.limits = limits
        self._most_connections = 2 * machine.most_requests()
        self._opening: set[asyncio.Task[object]] = set()
        self._warn_at = 0.0

    @property
    def spare_connections(self) -> int:
        return self._most_connections - len(self.server_state.connections) - len(self._opening)

    @property
    def crowded(self) -> bool:
        """Whether files are too scarce to keep connections open between requests."""
        return self.spare_connections < self._most_connections // 4

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        (sock,) = sockets or []
        sock.setblocking(False)
        self._acceptor = asyncio.create_task(self._accept(sock))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._acceptor.cancel()
        await asyncio.wait([self._acceptor, *self._opening])
        # The configuration may have been reloaded since the start.
        self.config.timeout_graceful_shutdown = cast(int, self.limits().drain_timeout_s)
        await super().shutdown(sockets)

    async def _accept(self, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if self.spare_connections <= 0:
                await self._make_room()
                continue
            try:
                client, _ = await loop.sock_accept(sock)
            except ConnectionError:
                continue
            except OSError:
                await self._make_room()
                continue
            opening = loop.create_task(self._open(client))
            self._opening.add(opening)
            opening.add_done_callback(self._opening.discard)

    async def _open(self, client: socket.socket) -> None:
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: _Connection(self), client)
        except OSError:  # It has left already.
            client.close()

    async def _make_room(self) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_AGAIN_S
            logger.warning("at the limit of open files; raise `ulimit -n`", extra={"limit": machine.file_limit()})
        refusal = OverQuota(f"Memex is at its limit of open files ({machine.file_limit()}).")
        for connection in cast(list[_Connection], list(self.server_state.connections)):
            if connection.waited_s > _GRACE_S:
                connection.dismiss(refusal)
        await asyncio.sleep(_RETRY_S)


class _Connection(HttpToolsProtocol):
    """One HTTP connection, with timeouts.

    Between requests it waits for the next head, and for the rest of any body that was refused before it had all
    arrived.
    """

    def __init__(self, server: Server) -> None:
        super().__init__(server.config, server.server_state, server.lifespan.state)
        self._server = server
        self._since = self._read_at = time.monotonic()
        """When the wait for a head began, and when the client last read some of a reply."""
        self._head_bytes: int | None = None
        """The size so far of the head that is being received, or None if there is none."""
        self._unsent_bytes = 0
        self._last_request = self._dismissed = False
        self._timer = self.loop.call_later(server.limits().client_timeout_s / _CHECKS, self._check)

    @property
    def waited_s(self) -> float:
        """How long it has been waiting for a head. Zero while a request is being served."""
        serving = self.cycle is not None and not self.cycle.response_complete
        return 0 if serving else time.monotonic() - self._since

    def dismiss(self, error: MemexError) -> None:
        """Hang up, and say why to a client that expects an answer."""
        if self._dismissed or self.transport.is_closing():
            return
        self._dismissed = True
        if self._head_bytes is None and self.cycle is not None:
            self.transport.close()
            return
        body, status = openai_error(error), HTTPStatus(error.status)
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\nconnection: close\r\n"
        self.transport.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        # Closing on a client that is still sending would reset it, and it would never read this.
        self.transport.write_eof()
        self.loop.call_later(_GRACE_S, self.transport.abort)

    def data_received(self, data: bytes) -> None:
        if self._dismissed:
            return
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            if self._offers_http2():
                lines = [b"%s %s HTTP/1.1" % (self.parser.get_method(), self.url)]
                lines += (b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")
                self.data_received(b"\r\n".join([*lines, b"", data[upgrade.args[0] :]]))
        if self._head_bytes and self._head_bytes > _MAX_HEAD_KIB << 10:
            self.dismiss(TooLarge(f"The request's headers are over {_MAX_HEAD_KIB} KiB."))

    def _offers_http2(self) -> bool:
        """Whether the client offers an upgrade to HTTP/2, as Java's does by default.

        The parser then skips the body, so the request is parsed again without the `upgrade` header.
        """
        return self.parser.should_upgrade() and (b"upgrade", b"h2c") in self.headers

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes, self._since = 0, time.monotonic()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if self._offers_http2():
            return
        super().on_headers_complete()
        # Never close a connection before its request has ended: that would reset a client that is still sending.
        self._last_request = not (self.cycle.keep_alive and self.parser.should_keep_alive()) or self._server.crowded
        self.cycle.keep_alive = True
        if self._last_request:  # Older versions of uvicorn look at the header again when they reply.
            self.headers[:] = [header for header in self.headers if header[0] != b"connection"]

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._since = time.monotonic()

    def on_message_complete(self) -> None:
        if self._offers_http2():
            return
        super().on_message_complete()
        if self._last_request:
            self.shutdown()

    def on_response_complete(self) -> None:
        self._since = time.monotonic()
        super().on_response_complete()

    def timeout_keep_alive_handler(self) -> None:
        """Disable uvicorn's idle timeout. `_check` enforces ours, which follows configuration reloads."""

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _check(self) -> None:
        timeout_s, unsent = self._server.limits().client_timeout_s, self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(timeout_s / _CHECKS, self._check)
        if not unsent or unsent != self._unsent_bytes:
            self._unsent_bytes, self._read_at = unsent, time.monotonic()
        if time.monotonic() - self._read_at >= timeout_s:
            self.transport.abort()  # Closing would wait for it to read the rest.
        elif self.waited_s >= timeout_s and not unsent:
            self.dismiss(Stalled("The request's headers", timeout_s))
