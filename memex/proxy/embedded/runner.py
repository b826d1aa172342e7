"""The thread on which an embedded proxy runs."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.types import ASGIApp, Receive, Scope, Send

from memex.config.schema import Config
from memex.engine.engine import Engine
from memex.errors import ArchiveError
from memex.policies import tokens
from memex.proxy import logs
from memex.proxy.app import application, keeping_up
from memex.proxy.services import Services
from memex.store.log.open_lock import turn

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Parts:
    services: Services
    app: ASGIApp
    loop: asyncio.AbstractEventLoop
    thread: threading.Thread
    stop: "Future[float]"
    """Set to the seconds that open requests get to finish."""
    pid: int


class Runner:
    """Opens the archive on first use. Thread-safe.

    A host's module is often imported more than once, by a reloader or before a fork, and only one of those copies may
    hold the archive: the one that serves.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._lock = threading.Lock()
        self._parts: _Parts | None = None
        self._closed = False
        self._requests: set[asyncio.Task[Any]] = set()

    def open(self) -> _Parts:
        """Blocks while the archive opens. Raises `ArchiveError`."""
        with self._lock:
            if self._closed:
                raise ArchiveError("The middleware is closed.")
            self._parts = self._parts or self._start()
        if self._parts.pid != os.getpid():
            raise ArchiveError("This process was forked after the middleware had opened. Open it after the fork.")
        return self._parts

    async def open_async(self) -> None:
        if self._parts is None:
            await asyncio.to_thread(self.open)

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        """Run a coroutine on the proxy's loop. Raises `ArchiveError` once it is closed."""
        try:
            return asyncio.run_coroutine_threadsafe(work, (self._parts or self.open()).loop)
        except RuntimeError:
            work.close()
            raise ArchiveError("The middleware is closed.") from None

    def serve(self, scope: Scope, receive: Receive, send: Send) -> "Future[None]":
        """Start to answer one ASGI request. `receive` and `send` are called on the proxy's loop."""
        app = self.open().app

        async def request() -> None:
            task = asyncio.current_task()
            assert task is not None
            self._requests.add(task)
            try:
                await app(scope, receive, send)
            finally:
                self._requests.discard(task)

        return self.submit(request())

    def engine(self) -> Engine:
        return self.open().services.engine

    def before_deleting(self) -> None:
        self.open().services.recorder.settle()

    def after_deleting(self, tenant: str) -> None:
        services = self.open().services
        services.quotas.remeasure(tenant)
        services.vllm.purges_waiting = True

    def close(self, patience_s: float | None = None) -> None:
        """Let open replies finish, by default for `limits.drain_timeout_s`, and then close the archive."""
        with self._lock:
            parts, was_closed, self._closed = self._parts, self._closed, True
        if parts and not was_closed and parts.pid == os.getpid():
            atexit.unregister(self.close)
            parts.stop.set_result(self.config.limits.drain_timeout_s if patience_s is None else patience_s)
            parts.thread.join()
            parts.services.close_archive()

    def _start(self) -> _Parts:
        tokens.count("")  # Loads the vocabulary, which would otherwise hold up the first request's neighbours.
        with turn(self.config.data_dir):
            services = Services(self.config)
        loop, stop = asyncio.new_event_loop(), Future[float]()

        def run() -> None:
            with logs.in_host(), asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._live(services, stop))

        thread = threading.Thread(target=run, name="memex-middleware", daemon=True)
        thread.start()
        # At exit nobody is left to read a reply, so none is waited for.
        atexit.register(self.close, 0)
        return _Parts(services, application(services, upkeep=False), loop, thread, stop, os.getpid())

    async def _live(self, services: Services, stop: "Future[float]") -> None:
        async with keeping_up(services):
            patience_s = await asyncio.wrap_future(stop)
            if self._requests:
                await asyncio.wait(self._requests, timeout=patience_s)
            for request in self._requests:
                request.cancel()
            await asyncio.gather(*self._requests, return_exceptions=True)
        await services.close_upstreams()
