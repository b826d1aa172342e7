"""Running the application: its socket, the file that tells commands where it listens, and configuration reloads."""

import asyncio
import errno
import json
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvicorn

from memex.config import links
from memex.config.loader import tenant_files
from memex.config.schema import Config
from memex.config.upstreams import check_not_memex
from memex.errors import ConfigError
from memex.policies import tokens
from memex.proxy import runtime
from memex.proxy.app import application
from memex.proxy.auth import dashboard_link, is_loopback
from memex.proxy.hosting import connections, processes
from memex.proxy.links import Linked
from memex.proxy.services import Services
from memex.proxy.upstream.litellm import check_installed
from memex.store.archive import open_database
from memex.store.log.open_lock import turn

logger = logging.getLogger(__name__)

ADDRESS_FILE = "server.json"
_WATCH_S = 1.0
_FIXED_AT_START = ("data_dir", "database_url", "index", "storage")


@dataclass(frozen=True, slots=True)
class Source:
    """Where the configuration came from."""

    path: Path
    load: Callable[[], Config]


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 takes any free one."""
    try:
        sock = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        hint = " Choose another with --port." if error.errno == errno.EADDRINUSE else ""
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigError(f"Cannot listen on {host}, port {port}: {reason}.{hint}") from None
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def url_of(sock: socket.socket) -> str:
    """The URL at which this machine reaches the socket."""
    host, port = sock.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_servable(config: Config, host: str, port: int) -> None:
    """Raise `ConfigError` if a valid configuration must not be served on this address."""
    if not config.upstreams and not links.exist(config.data_dir):
        raise ConfigError(
            "No upstream is set. Pass --upstream URL, or --config FILE (`memex init` writes one). "
            "For a coding client, `memex setup` takes the provider from its settings."
        )
    check_installed(config.upstreams)
    check_not_memex(config.upstreams, host, port)
    if config.keyless and not is_loopback(host):
        raise ConfigError(
            f"Listening on {host} without keys would open the archive to the network. "
            "Give `tenants` keys in the configuration, or set MEMEX_KEY."
        )


def serve(
    config: Config, host: str, port: int, source: Source | None = None, sock: socket.socket | None = None
) -> None:
    """Serve until SIGINT or SIGTERM, then let open replies finish. `sock` already listens at that address."""
    check_servable(config, host, port)
    os.umask(0o077)
    with sock or listen(host, port) as sock, ExitStack() as stack:
        _prepare()
        with turn(config.data_dir):
            services = Services(config)
            stack.enter_context(_announced(config, services.settings.local_key, sock, source))
        _log_addresses(config, sock)
        _run(services, sock, host, source)


def serve_in_processes(
    config: Config, host: str, port: int, source: Source | None, count: int, set_up: Callable[[], None]
) -> None:
    """Serve from `count` processes, each of which first calls `set_up`. That and `source` must be picklable."""
    check_servable(config, host, port)
    if config.database_url is None:
        raise ConfigError(
            f"--workers {count} needs PostgreSQL, since only one process can open the embedded archive. Set "
            "`database_url` in the configuration, and move what you have with `memex export --all` and `memex import`. "
            "Or leave --workers out: one process serves many requests at once."
        )
    os.umask(0o077)
    open_database(config).close()  # So that a database that cannot be had is one error, and not one for each worker.
    key = secrets.token_urlsafe(32)
    with listen(host, port) as sock, _announced(config, key, sock, source):
        _log_addresses(config, sock)
        processes.supervise(count, partial(_work, config, key, sock, host, source, count, set_up), sock.close)


def _work(
    config: Config,
    key: str,
    sock: socket.socket,
    host: str,
    source: Source | None,
    count: int,
    set_up: Callable[[], None],
) -> None:
    set_up()
    _prepare()
    # A worker that replaces a dead one reads the file again, or it would accept keys that have since been removed.
    services = Services(_reloaded(config, source, host, sock.getsockname()[1]) if source else config, local_key=key)
    logger.info("worker started", extra={"pid": os.getpid()})
    _run(services, sock, host, source, count)


def _prepare() -> None:
    tokens.count("")  # Loading the vocabulary blocks every thread, so do it before the first request.
    runtime.prepare()


def _log_addresses(config: Config, sock: socket.socket) -> None:
    addresses = {"base_url": f"{url_of(sock)}/v1", "dashboard": f"{url_of(sock)}/dashboard"}
    logger.info("listening", extra={**addresses, "data_dir": config.data_dir})
    if sys.stderr.isatty():  # The link may hold a key, which no log may get.
        print(f"The dashboard is at {dashboard_link(url_of(sock), config)}", file=sys.stderr)


def _run(services: Services, sock: socket.socket, host: str, source: Source | None, process_count: int = 1) -> None:
    server = _uvicorn(services, process_count=process_count)
    runtime.settle()

    async def main() -> None:
        watcher = asyncio.create_task(_watch(services, source, host, sock.getsockname()[1])) if source else None
        collector = asyncio.create_task(runtime.collect_when_quiet(lambda: services.quotas.open_requests))
        await server.serve([sock])
        collector.cancel()
        if watcher:
            watcher.cancel()

    # uvicorn raises the signal again after its shutdown, which would skip the caller's clean-up.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    runner = asyncio.Runner(loop_factory=server.config.get_loop_factory())
    with runner, suppress(KeyboardInterrupt):
        runner.run(main())


@contextmanager
def in_background(services: Services, *, upkeep: bool = True, announce: bool = True) -> Iterator[str]:
    """Serve on a free loopback port from a thread, for the length of the block. Yields the URL, without `/v1`.

    With `announce` it leaves its address in the data folder, where commands look for a server.
    """
    with (
        listen("127.0.0.1", 0) as sock,
        _announced(services.settings.config, services.settings.local_key, sock) if announce else nullcontext(),
        run_thread(_uvicorn(services, upkeep), sock),
    ):
        yield url_of(sock)


@contextmanager
def run_thread(server: uvicorn.Server, sock: socket.socket) -> Iterator[None]:
    """Run a server in a thread. The socket already listens, so requests may be sent at once."""
    thread = threading.Thread(target=server.run, args=([sock],), name="memex-server", daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        thread.join(0.002)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _uvicorn(services: Services, upkeep: bool = True, process_count: int = 1) -> uvicorn.Server:
    settings = uvicorn.Config(
        Linked(application(services, upkeep=upkeep, process_count=process_count), lambda: services.settings.config),
        interface="asgi3",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
    )
    return connections.Server(settings, lambda: services.settings.config.limits)


@contextmanager
def _announced(config: Config, key: str, sock: socket.socket, source: Source | None = None) -> Iterator[None]:
    """Leave this server's address and an admin key in the data folder, since no command can open the archive now."""
    path, config_file = config.data_dir / ADDRESS_FILE, str(source.path.absolute()) if source else None
    with suppress(OSError), open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump({"url": url_of(sock), "key": key, "pid": os.getpid(), "config": config_file}, file)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


async def _watch(services: Services, source: Source, host: str, port: int) -> None:
    """Reload when a file changes, or on SIGHUP."""
    hangup = asyncio.Event()
    if hasattr(signal, "SIGHUP"):
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    loaded = seen = _stamps(source.path, services.settings.config)
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(hangup.wait(), _WATCH_S / 2)
        before, seen = seen, _stamps(source.path, services.settings.config)
        # A file is read once it has stood still, so that half of a save is never taken for the whole.
        if hangup.is_set() or seen == before != loaded:
            hangup.clear()
            loaded = seen
            await _reload(services, source, host, port)


def _reloaded(old: Config, source: Source, host: str, port: int) -> Config:
    """What the file says now. Raises `ConfigError` unless that can take the place of `old`."""
    config = source.load()
    check_servable(config, host, port)
    if changed := [key for key in _FIXED_AT_START if getattr(config, key) != getattr(old, key)]:
        raise ConfigError(f"{source.path}: a change of {', '.join(changed)} needs a restart.")
    if config.keyless and not old.keyless:
        raise ConfigError(f"{source.path}: removing every key needs a restart.")
    return config


async def _reload(services: Services, source: Source, host: str, port: int) -> None:
    try:
        config = await asyncio.to_thread(_reloaded, services.settings.config, source, host, port)
    except ConfigError as error:
        services.settings.reload_error = "the configuration on disk was refused; the log says why"
        services.metrics.config_reloads.labels("refused").inc()
        logger.error("configuration refused; keeping the old one", extra={"cause": str(error)})
        return
    services.configure(config)
    services.settings.reload_error = None
    services.metrics.config_reloads.labels("applied").inc()
    logger.info("configuration reloaded")


def _stamps(path: Path, config: Config) -> list[tuple[Path, int, int]]:
    try:
        paths = [path, *(tenant_files(config.tenants_dir) if config.tenants_dir else ())]
        return [(each, (stat := each.stat()).st_mtime_ns, stat.st_size) for each in paths]
    except OSError:
        return []
