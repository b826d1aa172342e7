"""The long-lived parts of one server, made once and handed to whatever needs them."""

import asyncio
import secrets
from functools import lru_cache

from memex.config.profiles import resolve_profile
from memex.config.schema import Config
from memex.engine.engine import Engine
from memex.proxy.auth import Keys
from memex.proxy.metrics import Metrics
from memex.proxy.pauses.scheduler import Pauses
from memex.proxy.pauses.sender import Sender
from memex.proxy.quotas import Quotas
from memex.proxy.upstream.client import new_client
from memex.proxy.upstream.vllm_servers import VllmServers
from memex.proxy.upstream.windows import Windows
from memex.store.log.database import Database
from memex.traces.recorder import Recorder

_MAX_PROFILES = 1024


class Services:
    """Opens the archive at once, so that a server that cannot have it never starts."""

    def __init__(self, config: Config, database: Database | None = None) -> None:
        self.local_key = secrets.token_urlsafe(32)
        """An admin key for this run, left in the data folder for the CLI."""
        self.engine = Engine(config, database)
        self.archive, self.memory, self.blocking = self.engine.archive, self.engine.memory, self.engine.blocking
        self.http = new_client()
        self.vllm = VllmServers(self.archive.log, self.http)
        self.windows = Windows(self.http)
        self.metrics = Metrics()
        self.recorder = Recorder(self.engine, self.metrics.registry)
        sender = Sender(self.engine, self.vllm, self.recorder, self.metrics.registry, lambda: self.config)
        self.pauses = Pauses(self.engine, sender)
        self.quotas = Quotas(self.archive.log)
        self.config_error: str | None = None
        """Set while the file on disk is broken and an older configuration is in force."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use this configuration from the next request on."""
        self.recorder.configure(config)
        self.config, self.keys = config, Keys(config, self.local_key)
        self.profile = lru_cache(_MAX_PROFILES)(lambda model: resolve_profile(model, config.models))

    async def close(self) -> None:
        await self.close_upstreams()
        await asyncio.to_thread(self.close_archive)

    async def close_upstreams(self) -> None:
        """The half of `close` that needs the event loop."""
        await self.pauses.close()
        await self.http.aclose()

    def close_archive(self) -> None:
        """The half of `close` that blocks."""
        self.engine.drain()
        self.recorder.close()
        self.engine.close()
