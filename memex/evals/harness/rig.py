"""The real proxy on a loopback port, for a measurement or a test."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from memex.config.loader import build_config
from memex.dialects import wire
from memex.errors import MemexError
from memex.evals.harness.scripted import ScriptedUpstream
from memex.proxy.server import in_background
from memex.proxy.services import Services
from memex.store.log.database import Database


@dataclass(frozen=True, slots=True)
class Rig:
    """A running proxy."""

    url: str
    """The proxy's URL, without `/v1`."""
    http: httpx.Client
    """A client with `url` as its base."""
    services: Services

    def wait_for_index(self, timeout_s: float = 3600) -> None:
        """Return once everything archived is fully indexed."""
        deadline = time.monotonic() + timeout_s
        while self.services.engine.memory.index.status()["index_backlog"]:
            if time.monotonic() > deadline:
                raise MemexError(f"Indexing did not finish in {timeout_s:g} s.")
            time.sleep(0.02)

    def wait_for_search(self) -> None:
        """`wait_for_index`, for a measurement of recall. Raises `MemexError` if search is degraded."""
        self.wait_for_index()
        if problems := self.services.engine.memory.index.status()["index_problems"]:
            raise MemexError(f"Search is degraded, so the figures would mislead: {problems}")

    def chat(self, body: Mapping[str, Any], headers: Mapping[str, str] | None = None) -> httpx.Response:
        """Send a Chat Completions request. Raises `MemexError` unless it succeeds."""
        response = self.http.post("/v1/chat/completions", content=wire.dumps(body), headers=headers)
        if not response.is_success:
            raise MemexError(f"The proxy answered {response.status_code}: {response.text[:300]}")
        return response


@contextmanager
def run_proxy(
    upstream_url: str, settings: Mapping[str, Any] | None = None, database: Database | None = None
) -> Iterator[Rig]:
    """Run the proxy with `settings` in the configuration file's shape. Without `data_dir` its archive is temporary."""
    with ExitStack() as stack:
        values = {"upstreams": {"main": {"base_url": upstream_url}}, **(settings or {})}
        if "data_dir" not in values:
            values["data_dir"] = Path(stack.enter_context(TemporaryDirectory(prefix="memex-")))
        services = Services(build_config(values), database)
        url = stack.enter_context(in_background(services))
        yield Rig(url, stack.enter_context(httpx.Client(base_url=url, timeout=900, trust_env=False)), services)


@contextmanager
def stage(settings: Mapping[str, Any]) -> Iterator[tuple[ScriptedUpstream, Rig]]:
    """Run the proxy in front of a scripted upstream."""
    with ScriptedUpstream().running() as upstream, run_proxy(upstream.url, settings) as rig:
        yield upstream, rig
