"""The long-lived parts of one server, and the narrow interfaces through which most code sees them.

Only the code that runs a server, checks keys or reports on the whole takes `Services`. The rest takes one of the
protocols, and so cannot reach the keys, change the configuration or close anything.
"""

import asyncio
import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol, TypeVar

import httpx

from memex.config.model_specs import ModelSpec, resolve_spec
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
from memex.search import Memory
from memex.store.archive import Archive
from memex.store.log.database import Database
from memex.traces.recorder import Recorder

T = TypeVar("T")

_MAX_MODELS = 1024


class Forwarding(Protocol):
    """The services that a request needs on its way to a model, once it has been authenticated."""

    engine: Engine
    http: httpx.AsyncClient
    vllm: VllmServers
    pauses: Pauses
    quotas: Quotas
    recorder: Recorder


class Keeping(Protocol):
    """The services needed to add to the archive or delete from it outside a conversation, as import and forget do."""

    config: Config
    archive: Archive
    memory: Memory
    quotas: Quotas
    vllm: VllmServers
    http: httpx.AsyncClient

    async def blocking(self, work: Callable[[], T]) -> T: ...


class Configured(Protocol):
    """The configuration in force, and the engine that plans by it."""

    config: Config
    engine: Engine
    spec: Callable[[str], ModelSpec]


class Services:
    """All the long-lived parts of one server. It opens the archive at once, so a server without one fails to start."""

    def __init__(self, config: Config, database: Database | None = None, local_key: str | None = None) -> None:
        self.local_key = local_key or secrets.token_urlsafe(32)
        """An admin key for this run, left in the data folder for the CLI."""
        self.engine = Engine(config, database)
        self.archive, self.memory = self.engine.archive, self.engine.memory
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
        self.spec: Callable[[str], ModelSpec] = lru_cache(_MAX_MODELS)(lambda model: resolve_spec(model, config.models))

    async def blocking(self, work: Callable[[], T]) -> T:
        """Run `work` off the event loop, in its tenant's turn."""
        return await self.engine.blocking(work)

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
