"""The proxy behind `memex run`, which all runs on one data folder share.

Each run holds a *lease*, which is a locked file beside its link. A run starts the proxy if no server has the data
folder, and starts it again if it dies. A proxy that a run started leaves when no lease is held. A lock ends with its
process, so a run that is killed leaves no proxy behind, and no stale process id is ever signalled. One more lock, the
*gate*, is held for each decision to start or to leave.
"""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from filelock import FileLock, Timeout

from memex.config import links
from memex.config.loader import config_path, load_config
from memex.config.schema import Config
from memex.errors import ConfigError, MemexError

DEFAULT_PORT = 8787
SERVICE_LEASE = "service"
_START_S = 120
_POLL_S, _WATCH_S, _RETRY_S = 0.05, 0.1, 2.0


@dataclass(frozen=True, slots=True)
class ProxyOptions:
    """How to configure a proxy, if one has to be started."""

    config: Path | None
    upstream: str | None
    data_dir: Path

    def load(self) -> Config:
        return load_config(self.config, upstream=self.upstream, data_dir=self.data_dir)


@dataclass(frozen=True, slots=True)
class Server:
    """A running server of this user's."""

    url: str
    process: psutil.Process
    config: Path | None

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 0

    @property
    def is_alive(self) -> bool:
        with suppress(psutil.Error):
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        return False


def find_server(data_dir: Path) -> Server | None:
    """The server that has this data folder.

    A killed server leaves its address behind, and any program of any user may have that port now. A client's key must
    not go there, so the process itself is examined, and no answer from the port is believed.
    """
    with suppress(OSError, ValueError, LookupError, TypeError, psutil.Error):
        note = json.loads((data_dir / "server.json").read_bytes())
        server = Server(note["url"], psutil.Process(note["pid"]), Path(note["config"]) if note.get("config") else None)
        ports = {each.laddr.port for each in server.process.net_connections() if each.status == psutil.CONN_LISTEN}
        if server.port in ports and server.process.username() == psutil.Process().username():
            return server
    return None


class SharedProxy:
    """The shared proxy, as seen by one process that holds a lease."""

    def __init__(self, options: ProxyOptions, port: int | None) -> None:
        """Join the data folder's server, or start one. Call it with a lease held. Raises `ConfigError`."""
        self.restarts = 0
        self._options, self._folder = options, links.folder(options.data_dir)
        self._child: subprocess.Popen[bytes] | None = None
        self.server = find_server(options.data_dir) or self._start(options, _listen(port), "wb")
        if port and port != self.server.port:
            raise ConfigError(
                f"The server at {self.server.url} has {options.data_dir} open, and only one server can. "
                "Leave out --port to use it, or pass another --data-dir."
            )

    @property
    def belongs_to_a_run(self) -> bool:
        """Whether a run started the server, so that its policy is that run's and not the user's standing choice."""
        with suppress(psutil.Error):
            return __name__ in self.server.process.cmdline() and not (self._folder / f"{SERVICE_LEASE}.lease").exists()
        return False

    def keep_alive(self, stop: threading.Event) -> None:
        """Start the server again whenever it dies, at the address that the client has, until `stop` is set."""
        while not stop.wait(_WATCH_S):
            if self.server.is_alive:
                continue
            try:
                with FileLock(self._folder / "gate"):
                    found = find_server(self._options.data_dir)
                    self.server = found or self._start(self._as_before(), _listen(self.server.port), "ab")
                self.restarts += 1
            except (ConfigError, OSError):  # Its service manager may be starting it just now.
                stop.wait(_RETRY_S)

    def wait_if_last(self) -> None:
        """If the proxy is ours and about to leave, wait for that, so that the next command finds the archive free."""
        while self._child and self._child.poll() is None and not _leases(self._folder, held=True):
            time.sleep(_POLL_S)

    def _as_before(self) -> ProxyOptions:
        """The options for restarting a dead server: its own configuration file, if this process can load that."""
        with suppress(ConfigError):
            (options := replace(self._options, config=self.server.config)).load()
            return options
        return self._options

    def _start(self, options: ProxyOptions, sock: socket.socket, log_mode: str) -> Server:
        """Start the proxy. Its socket listens at once, so a client that retries waits for it and is not refused."""
        log = options.data_dir / "proxy.log"
        given = [str(value or "") for value in (sock.fileno(), options.config, options.upstream, options.data_dir)]
        with sock, open(log, log_mode, opener=lambda name, flags: os.open(name, flags, 0o600)) as output:
            self._child = child = detached(__name__, *given, output=output.fileno(), keep=[sock.fileno()])
        deadline = time.monotonic() + _START_S
        while (server := find_server(options.data_dir)) is None:
            if child.poll() is not None or time.monotonic() > deadline:
                child.kill()
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise ConfigError(f"The proxy did not start: {last or 'it timed out'} (log: {log})")
            time.sleep(_POLL_S)
        return server


@contextmanager
def proxy(options: ProxyOptions, port: int | None, lease_name: str) -> Iterator[SharedProxy]:
    """A proxy that stays up for the length of the block. The link of the lease's name is deleted after it."""
    folder = links.make_folder(options.data_dir)
    lease, stop, shared = FileLock(folder / f"{lease_name}.lease"), threading.Event(), None
    try:
        with FileLock(folder / "gate"):
            _sweep(folder)
            if port is None and links.exist(options.data_dir) and not find_server(options.data_dir):
                with suppress(OSError, ValueError):  # Other clients are linked, and know only this port.
                    port = int((folder / "port").read_text())
            lease.acquire()
            shared = SharedProxy(options, port)
            note_port(options.data_dir, shared.server.port)
        threading.Thread(target=shared.keep_alive, args=(stop,), name="memex-keeper", daemon=True).start()
        yield shared
    finally:
        stop.set()
        links.file(options.data_dir, lease_name).unlink(missing_ok=True)
        Path(lease.lock_file).unlink(missing_ok=True)
        lease.release()
        if shared:
            shared.wait_if_last()


def note_port(data_dir: Path, port: int) -> None:
    """Record the port that clients have been given, for the next run that finds no server."""
    (links.folder(data_dir) / "port").write_text(str(port))


def stand_by(data_dir: Path) -> None:
    """Wait until no server has the data folder."""
    while server := find_server(data_dir):
        while server.is_alive:
            time.sleep(2 * _WATCH_S)


def detached(module: str, *arguments: str, output: int, keep: list[int] | None = None) -> subprocess.Popen[bytes]:
    """Run one of our modules in a process that the terminal's signals do not reach."""
    # -P: the project that the client works on may have a module named like one of ours.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=keep or (), start_new_session=True
    )


def free_port(wanted: int | None) -> int:
    """The port on which a new server would listen. Raises `ConfigError`."""
    with _listen(wanted) as sock:
        return int(sock.getsockname()[1])


def _listen(port: int | None) -> socket.socket:
    """Open the socket. With no port named, it takes the usual one if that is free, and else any."""
    try:
        sock = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port), backlog=2048)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        reason = os.strerror(error.errno or 0)
        raise ConfigError(
            f"Cannot listen on port {port or DEFAULT_PORT}: {reason}. Choose another with --port."
        ) from None
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def is_held(lease: Path) -> bool:
    try:
        with FileLock(lease, timeout=0):
            return False
    except Timeout:
        return True


def _leases(folder: Path, *, held: bool) -> list[Path]:
    return [path for path in folder.glob("*.lease") if is_held(path) == held]


def _sweep(folder: Path) -> None:
    """Delete what killed runs have left, since a link may hold the key of a configured upstream. Needs the gate."""
    for lease in _leases(folder, held=False):
        lease.with_suffix(".json").unlink(missing_ok=True)
        lease.unlink(missing_ok=True)


def _host(sock: socket.socket, options: ProxyOptions) -> None:
    from memex.proxy import logs, server

    folder = links.folder(options.data_dir)
    # Held from the decision to leave until the process ends, so that no run joins a proxy that is leaving.
    gate = FileLock(folder / "gate", thread_local=False)

    def watch() -> None:
        with suppress(OSError):  # The data folder was deleted.
            while gate.acquire():
                _sweep(folder)
                if not _leases(folder, held=True):
                    break
                gate.release()
                time.sleep(2 * _WATCH_S)
        signal.raise_signal(signal.SIGTERM)

    logs.configure("info")
    threading.Thread(target=watch, name="memex-leases", daemon=True).start()
    path = config_path(options.config)
    host, port = sock.getsockname()
    server.serve(options.load(), host, port, server.Source(path, options.load) if path else None, sock)


if __name__ == "__main__":
    _descriptor, _config, _upstream, _data_dir = sys.argv[1:]
    try:
        _host(
            socket.socket(fileno=int(_descriptor)),
            ProxyOptions(Path(_config) if _config else None, _upstream, Path(_data_dir)),
        )
    except MemexError as _error:
        sys.exit(str(_error))
