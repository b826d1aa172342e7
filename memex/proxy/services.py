"""The long-lived parts of one server, made once and handed to whatever needs them."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

from memex.config.profiles import resolve_profile
from memex.config.schema import Config
from memex.errors import ArchiveError
from memex.proxy import upstreams
from memex.proxy.auth import Keys
from memex.proxy.continuations import Continuations
from memex.proxy.dialects import decode
from memex.proxy.engines import Engines
from memex.proxy.lessons import Lessons
from memex.proxy.metrics import Metrics
from memex.proxy.planner import Planner
from memex.proxy.quotas import Quotas
from memex.proxy.recorder import Recorder
from memex.proxy.short_chats import ShortChats
from memex.store.archive import Archive
from memex.store.database import Database
from memex.store.search import Memory

T = TypeVar("T")

_WORKERS = 16
_MAX_PROFILES = 1024


class Services:
    """Opens the archive at once, so that a server that cannot have it never starts."""

    def __init__(self, config: Config, database: Database | None = None) -> None:
        self.local_key = secrets.token_urlsafe(32)
        """An admin key for this run, left in the data folder for the CLI."""
        self.archive = Archive(config, decode, database)
        self.memory = Memory(config, self.archive)
        self.planner = Planner(self.archive, self.memory)
        self.short_chats = ShortChats(self.planner)
        self.http = upstreams.new_client()
        self.engines = Engines(self.archive.log, self.http)
        self.lessons = Lessons()
        self.continuations = Continuations()
        self.metrics = Metrics()
        self.recorder = Recorder(self.archive, self.planner, self.memory, self.metrics.registry)
        self.quotas = Quotas(self.archive.log)
        self._workers = ThreadPoolExecutor(_WORKERS, thread_name_prefix="memex-worker")
        self.config_error: str | None = None
        """Set while the file on disk is broken and an older configuration is in force."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use this configuration from the next request on."""
        self.config, self.keys = config, Keys(config, self.local_key)
        self.profile = lru_cache(_MAX_PROFILES)(lambda model: resolve_profile(model, config.models))

    def blocking(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Run `work` off the event loop."""
        return asyncio.get_running_loop().run_in_executor(self._workers, work)

    async def saved(self, commit: Future[None]) -> None:
        """Wait for a commit for as long as the archive makes progress. Raises `ArchiveError`."""
        log = self.archive.log
        if not commit.done():
            waiting = asyncio.wrap_future(commit)
            waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
            while not commit.done() and not log.stalled:
                await asyncio.wait([waiting], timeout=log.timeout_s / 4)
        if not commit.done():
            raise ArchiveError(f"The archive did not answer in {log.timeout_s:g} s.")
        commit.result()

    async def close(self) -> None:
        await self.http.aclose()
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._workers.shutdown()
        self.recorder.close()
        self.memory.close()
        self.archive.close()
