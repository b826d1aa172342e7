"""The servers under measurement: how each is started, and what it has used."""

import asyncio
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import psutil

from memex.errors import MemexError
from memex.evals.bench.traffic import MODEL, Chat

_START_S = 180
_STOP_S = 5
_REQUEST_S = 600
_QUIET_S, _QUIET_CPU_S = 0.7, 0.025
_SETTLE_S = 3600
_LOG_CHARS = 1500
_TENSORZERO_CONFIG = """[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
[models."{model}"]
routing = ["main"]
providers.main = {{type = "openai", model_name = "{model}", api_base = "{url}", api_key_location = "none"}}
"""
_TENSORZERO_START = """import os, pathlib, threading
from tensorzero.tensorzero import _start_http_gateway as start
gateway = start(
    config_file="tensorzero.toml", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
pathlib.Path("url.new").write_text(gateway.base_url)
os.rename("url.new", "url")
threading.Event().wait()
"""


@dataclass(frozen=True, slots=True)
class Place:
    """What one server is given."""

    folder: Path
    port: int
    key: str
    upstream_url: str


Launch = Callable[[Place], tuple[Sequence[str], Mapping[str, str]]]
"""Writes a server's files, and gives its command and environment."""


@dataclass(frozen=True, slots=True)
class Contender:
    name: str
    launch: Launch
    archives: bool = False
    """Whether it is Memex, which goes on indexing after a reply and reports its backlog."""
    model: str = MODEL
    """What it calls the upstream's model."""
    own_port: bool = False
    """Whether it chooses its port, and writes its base URL into the file `url`."""


def memex(name: str, settings: Mapping[str, object]) -> Contender:
    """`memex serve` with one upstream, one key, these settings and otherwise the defaults."""

    def launch(place: Place) -> tuple[Sequence[str], Mapping[str, str]]:
        own = {"upstreams": {"main": {"base_url": place.upstream_url}}, "tenants": {"bench": {"keys": [place.key]}}}
        (place.folder / "memex.yaml").write_text(json.dumps({"data_dir": "data", **own, **settings}))
        command = [sys.executable, "-m", "memex", "serve", "--config", "memex.yaml", "--port", str(place.port)]
        return command, _environment()

    return Contender(name, launch, archives=True)


def litellm(program: Path) -> Contender:
    """LiteLLM's proxy with one model and a master key: no database, no callbacks, and none of the user's keys."""

    def launch(place: Place) -> tuple[Sequence[str], Mapping[str, str]]:
        route = {"model": f"openai/{MODEL}", "api_base": place.upstream_url, "api_key": "unused"}
        config = {"model_list": [{"model_name": MODEL, "litellm_params": route}]}
        (place.folder / "litellm.yaml").write_text(json.dumps(config | {"litellm_settings": {"telemetry": False}}))
        command = [str(program), "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(place.port)]
        own = {"LITELLM_MASTER_KEY": place.key, "LITELLM_MODE": "PRODUCTION", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        return command, _clean_environment(place) | own

    return Contender("litellm", launch)


def tensorzero(python: Path) -> Contender:
    """TensorZero's Rust gateway out of its Python package, with one model and no database."""

    def launch(place: Place) -> tuple[Sequence[str], Mapping[str, str]]:
        (place.folder / "tensorzero.toml").write_text(_TENSORZERO_CONFIG.format(url=place.upstream_url, model=MODEL))
        return [str(python), "-c", _TENSORZERO_START], _clean_environment(place)

    return Contender("tensorzero", launch, model=f"tensorzero::model_name::{MODEL}", own_port=True)


def _clean_environment(place: Place) -> dict[str, str]:
    environment = {name: os.environ[name] for name in ("PATH", "LANG", "SYSTEMROOT") if name in os.environ}
    return environment | {"HOME": str(place.folder), "DO_NOT_TRACK": "1"}


def _module(name: str, place: Place) -> tuple[Sequence[str], Mapping[str, str]]:
    return [sys.executable, "-m", f"{__package__}.{name}", str(place.port), place.upstream_url], _environment()


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("MEMEX_")}


RELAY = Contender("relay", partial(_module, "relay"))
UPSTREAM = Contender("upstream", partial(_module, "upstream"))


class Server:
    """A running contender, and a client for it."""

    def __init__(self, contender: Contender, place: Place, process: psutil.Popen, http: aiohttp.ClientSession) -> None:
        self.contender, self._place, self._process, self._http = contender, place, process, http
        self.url = f"http://127.0.0.1:{place.port}/v1"
        self.start_s = 0.0
        """From the start of the process to its first answered chat request."""
        self.action = ""
        """What Memex said that it did with the last request."""

    def cpu_s(self) -> float:
        """User and system time of every thread, and of any process that it has started."""
        return sum(map(_cpu_s, self._family()))

    def memory_bytes(self) -> int:
        """The resident memory of the server and all processes that it has started."""
        return sum(process.memory_info().rss for process in self._family())

    def own_memory_bytes(self) -> int:
        """The resident memory of the main process alone, which is cheap enough to sample continuously."""
        return self._process.memory_info().rss

    def _family(self) -> list[psutil.Process]:
        self._check_alive()
        return [self._process, *self._process.children(recursive=True)]

    def _check_alive(self) -> None:
        if self._process.poll() is not None:
            log = (self._place.folder / "log").read_text(errors="replace")[-_LOG_CHARS:]
            raise MemexError(f"{self.contender.name} has ended with status {self._process.returncode}:\n{log}")

    async def post(self, body: bytes) -> aiohttp.ClientResponse:
        """Send a chat request. Raises `MemexError` unless it succeeds."""
        if self.contender.model != MODEL:
            body = body.replace(MODEL.encode(), self.contender.model.encode(), 1)
        reply = await self._http.post(f"{self.url}/chat/completions", data=aiohttp.BytesPayload(body))
        if reply.status != 200:
            raise MemexError(f"{self.contender.name} answered {reply.status}: {(await reply.text())[:_LOG_CHARS]}")
        self.action = reply.headers.get("x-memex-action", "")
        return reply

    async def turn(self, chat: Chat) -> float:
        """Take a conversation one turn further. Returns the seconds that its client waited."""
        body, began = chat.ask(), time.perf_counter()
        reply = await (await self.post(body)).read()
        waited = time.perf_counter() - began
        chat.hear(json.loads(reply)["choices"][0]["message"]["content"])
        return waited

    async def status(self) -> dict[str, Any]:
        async with self._http.get(self.url.removesuffix("/v1") + "/memex/v1/status") as reply:
            return dict(await reply.json())

    async def _backlog(self) -> bool:
        return self.contender.archives and bool((await self.status())["index_backlog"])

    async def indexed(self) -> None:
        """Wait until Memex has indexed everything, and in any case for a moment."""
        for _ in range(round(_SETTLE_S / _QUIET_S)):
            await asyncio.sleep(_QUIET_S)
            if not await self._backlog():
                return

    async def settle(self) -> None:
        """Wait until the server has indexed everything and has stopped using the CPU."""
        deadline = time.monotonic() + _SETTLE_S
        while time.monotonic() < deadline:
            before = self.cpu_s()
            await asyncio.sleep(_QUIET_S)
            quiet = self.cpu_s() - before < _QUIET_CPU_S
            if quiet and not await self._backlog():
                return
        raise MemexError(f"{self.contender.name} is still busy after {_SETTLE_S} s.")

    async def wait_ready(self, began: float, first: Chat) -> None:
        named = self._place.folder / "url"
        while not (named.exists() if self.contender.own_port else _listens(self._place.port)):
            self._check_alive()
            if time.perf_counter() - began > _START_S:
                raise MemexError(f"{self.contender.name} did not start in {_START_S} s.")
            await asyncio.sleep(0.01)
        self.url = named.read_text().rstrip("/") if self.contender.own_port else self.url
        await self.turn(first)
        self.start_s = time.perf_counter() - began


@asynccontextmanager
async def running(contender: Contender, upstream_url: str = "") -> AsyncIterator[Server]:
    """Start a contender in an empty folder, and end it after the block."""
    with TemporaryDirectory(prefix="memex-bench-") as folder:
        place = Place(Path(folder), _free_port(), f"sk-{secrets.token_hex(32)}", upstream_url)
        first, began = Chat("first"), time.perf_counter()
        process = _spawn(contender, place)
        try:
            async with aiohttp.ClientSession(
                # Under the 5 s after which uvicorn closes an idle connection.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
                headers={"authorization": f"Bearer {place.key}", "content-type": "application/json"},
                timeout=aiohttp.ClientTimeout(sock_read=_REQUEST_S),
            ) as http:
                server = Server(contender, place, process, http)
                await server.wait_ready(began, first)
                yield server
        except (aiohttp.ClientError, TimeoutError) as error:
            raise MemexError(f"A request to {contender.name} failed: {error!r}") from error
        finally:
            _end(process)


def _spawn(contender: Contender, place: Place) -> psutil.Popen:
    command, environment = contender.launch(place)
    with (place.folder / "log").open("wb") as log:
        try:
            return psutil.Popen(
                list(command), cwd=place.folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            raise MemexError(f"Cannot run {command[0]}: {error.strerror}.") from None


def _end(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            member.kill()
    process.wait(_STOP_S)


def _cpu_s(process: psutil.Process) -> float:
    user, system, ended_user, ended_system = process.cpu_times()[:4]
    # Those come in ticks of 10 ms. Linux has an exact clock for each process: this is `clock_getcpuclockid`.
    own = time.clock_gettime(~process.pid << 3 | 2) if sys.platform == "linux" else user + system
    return own + ended_user + ended_system


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return int(sock.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0
