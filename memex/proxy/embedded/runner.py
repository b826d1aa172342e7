"""The thread on which an embedded proxy runs."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from starlette.types import Receive, Scope, Send

from memex.config.schema import Config
from memex.engine.engine import Engine
from memex.errors import ArchiveError
from memex.policies import tokens
from memex.proxy import logs
from memex.proxy.app import application, keeping_up
from memex.proxy.services import Services
from memex.store.log.open_lock import turn

T = TypeVar("T")

_CLOSED = "The middleware is closed."


class Running:
    """The proxy on its loop, from one opening of the archive to its closing. Thread-safe."""

    def __init__(self, config: Config) -> None:
        tokens.count("")  # Load the vocabulary now. Loading it later would hold up other requests.
        with turn(config.data_dir):
            self.services = Services(config)
        self.pid, self._app = os.getpid(), application(self.services, upkeep=False)
        self._requests: set[asyncio.Task[Any]] = set()
        self._patience_s = Future[float]()
        """Completing this future stops the proxy. Its value is how long open requests get to finish."""
        self._lock, self._stopped = threading.Lock(), False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="memex-middleware", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        """Run a coroutine on the proxy's loop. Raises `ArchiveError` if the loop has stopped, rather than hang."""
        with self._lock:
            if self._stopped:
                work.close()
                raise ArchiveError(_CLOSED)
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one ASGI request. Give it to `submit`."""
        task = asyncio.current_task()
        assert task is not None
        self._requests.add(task)
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests.discard(task)

    def stop(self, patience_s: float) -> None:
        self._patience_s.set_result(patience_s)
        self._thread.join()
        # Close the archive in this thread. The loop would need a new one, and Python starts none during exit.
        self.services.close_archive()

    def _run(self) -> None:
        with logs.in_host(), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._live())

    async def _live(self) -> None:
        async with keeping_up(self.services):
            patience_s = await asyncio.wrap_future(self._patience_s)
            if self._requests:
                await asyncio.wait(self._requests, timeout=patience_s)
            with self._lock:
                self._stopped = True
            for request in self._requests:
                request.cancel()
            await asyncio.gather(*self._requests, return_exceptions=True)
        await self.services.close_upstreams()


class Runner:
    """Opens the archive and starts the proxy on first use. It is thread-safe.

    Opening is lazy because a host's module is often imported more than once, by a reloader or before a fork. Only the
    copy that serves requests may hold the archive.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._lock = threading.Lock()
        self._running: Running | None = None
        self._closed = False

    def open(self, *, again: bool = False) -> Running:
        """Return the running proxy, and start it first if necessary, which blocks.

        Raises `ArchiveError` once it has been closed, unless `again` is set.
        """
        with self._lock:
            if self._closed and not again:
                raise ArchiveError(_CLOSED)
            if self._running is None:
                self._running, self._closed = Running(self.config), False
                atexit.register(self.close, 0)  # At exit nobody is left to read a reply, so none is waited for.
            running = self._running
        if running.pid != os.getpid():
            raise ArchiveError("This process was forked after the middleware had opened. Open it after the fork.")
        return running

    async def open_async(self) -> Running:
        return self.open() if self._running else await asyncio.to_thread(self.open)

    def engine(self) -> Engine:
        return self.open().services.engine

    def before_deleting(self) -> None:
        self.open().services.recorder.settle()

    def after_deleting(self, tenant: str) -> None:
        services = self.open().services
        services.quotas.remeasure(tenant)
        services.upstreams.vllm.purges_waiting = True

    def close(self, patience_s: float | None = None) -> None:
        """Let open replies finish, by default for `limits.drain_timeout_s`, and then close the archive."""
        with self._lock:
            running, self._running, self._closed = self._running, None, True
        if running and running.pid == os.getpid():
            atexit.unregister(self.close)
            running.stop(self.config.limits.drain_timeout_s if patience_s is None else patience_s)
