"""The composition root: it builds the long-lived parts of one server, wires them together and closes them.

Only the code that runs a server or takes in a request sees `Services`. Routes get single parts through the
dependencies in `routes.access`.
"""

import asyncio
from typing import Protocol

from memex.config.schema import Config
from memex.engine.engine import Engine
from memex.proxy.keeper import Keeper
from memex.proxy.metrics import Metrics
from memex.proxy.pauses.scheduler import Pauses
from memex.proxy.pauses.sender import Sender
from memex.proxy.quotas import Quotas
from memex.proxy.settings import LiveSettings
from memex.proxy.upstream.pool import Upstreams
from memex.store.log.database import Database
from memex.traces.recorder import Recorder


class Forwarding(Protocol):
    """The services that a request needs on its way to a model, once it has been authenticated."""

    engine: Engine
    upstreams: Upstreams
    pauses: Pauses
    quotas: Quotas
    recorder: Recorder


class Services:
    """The long-lived parts of one server. It opens the archive at once, so a server without one fails to start."""

    def __init__(self, config: Config, database: Database | None = None, local_key: str | None = None) -> None:
        self.settings = settings = LiveSettings(config, local_key)
        self.engine = engine = Engine(config, database)
        self.upstreams = Upstreams(engine.archive.log)
        self.metrics = Metrics()
        self.recorder = Recorder(engine, self.metrics.registry)
        self.recorder.configure(config)
        sender = Sender(engine, self.upstreams.vllm, self.recorder, self.metrics.registry, lambda: settings.config)
        self.pauses = Pauses(engine, sender)
        self.quotas = Quotas(engine.archive.log)
        self.keeper = Keeper(settings, engine, self.quotas, self.upstreams.vllm)

    def configure(self, config: Config) -> None:
        """Use this configuration from the next request on."""
        self.recorder.configure(config)
        self.settings.replace(config)

    async def close(self) -> None:
        await self.close_upstreams()
        await asyncio.to_thread(self.close_archive)

    async def close_upstreams(self) -> None:
        """The half of `close` that needs the event loop."""
        await self.pauses.close()
        await self.upstreams.http.aclose()

    def close_archive(self) -> None:
        """The half of `close` that blocks."""
        self.engine.drain()
        self.recorder.close()
        self.engine.close()
