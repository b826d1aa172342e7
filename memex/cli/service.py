"""Keeping a server running for `memex setup`: under systemd, under launchd, or else from a background process."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from memex.cli import shared_proxy
from memex.clients.base import Invocation
from memex.clients.changes import replace_file
from memex.config import links
from memex.errors import ConfigError, MemexError

Manager = Literal["systemd", "launchd", "background", "none"]

_UNIT, _LABEL = "memex.service", "local.memex"
_MARK = "Written by memex setup, and removed when that is undone."
# A service does not get the shell's variables. These name no secret, and decide where files and certificates are found.
_PASSED_ON = ("SSL_CERT_FILE", "SSL_CERT_DIR", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "XDG_CACHE_HOME")
_COMMAND_S = 60


@dataclass(frozen=True, slots=True)
class Service:
    """The server that `memex setup` keeps running.

    This base class leaves that to the user, and subclasses manage it.
    """

    data_dir: Path
    port: int
    config: Path | None
    where: Invocation

    @property
    def arguments(self) -> list[str]:
        """The arguments of `memex` that start this server."""
        config = ["--config", str(self.config)] if self.config else []
        return ["serve", "--port", str(self.port), "--data-dir", str(self.data_dir), *config]

    @property
    def description(self) -> str:
        return f"You keep it running yourself, with: memex {shlex.join(self.arguments)}"

    @property
    def log(self) -> str:
        """Where to look when it does not start."""
        return "its output"

    def start(self) -> None:
        """Start the server now and at every login, unless that is done. Raises `ConfigError`."""

    def stop(self) -> str | None:
        """Undo `start`. Returns a remark for the user, if there is one. Raises `ConfigError`."""
        return None

    def is_running(self) -> bool | None:
        """Whether the service manager reports the server as running, or None if there is no manager."""
        return None


class _Installed(Service):
    """A service that a file defines. Such a file is never replaced or removed unless it is as Memex would write it."""

    @property
    def file(self) -> Path:
        raise NotImplementedError

    def text(self) -> str:
        raise NotImplementedError

    @property
    def _command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "memex", *self.arguments, "--standby"]

    @property
    def _variables(self) -> Mapping[str, str]:
        return {name: value for name in _PASSED_ON if (value := self.where.environment.get(name))}

    def _install(self) -> bool:
        """Write the file, and say whether that changed it."""
        if self.file.exists() and not self._is_untouched():
            if not self._is_ours():
                raise ConfigError(f"{self.file} is not Memex's, and stays as it is. Move it, or pass --no-service.")
            return False
        text = self.text()
        if self.file.exists() and self.file.read_text() == text:
            return False
        replace_file(self.file, text)
        replace_file(self._copy, text)
        return True

    def _uninstall(self) -> str | None:
        remark = None
        if self._is_untouched():
            self.file.unlink()
        elif self.file.exists():
            remark = f"{self.file} was edited after the set-up, so it is switched off and not deleted."
        self._copy.unlink(missing_ok=True)
        return remark

    def _is_ours(self) -> bool:
        return self.file.exists() and _MARK in self.file.read_text(errors="replace")

    @property
    def _copy(self) -> Path:
        return state_folder(self.where) / self.file.name

    def _is_untouched(self) -> bool:
        with suppress(OSError):
            return self.file.read_bytes() == self._copy.read_bytes()
        return False


class _Systemd(_Installed):
    @property
    def file(self) -> Path:
        return self.where.path("XDG_CONFIG_HOME", self.where.home / ".config") / "systemd/user" / _UNIT

    @property
    def description(self) -> str:
        return f"systemd starts it when you log in, and again after a crash: {self.file}"

    @property
    def log(self) -> str:
        return f"`journalctl --user -u {_UNIT}`"

    def text(self) -> str:
        command = " ".join(_unit_word(word).replace("$", "$$") for word in self._command)
        variables = [f"Environment={_unit_word(f'{name}={value}')}" for name, value in self._variables.items()]
        unit = ["[Unit]", "Description=Memex, for coding clients", "StartLimitIntervalSec=0"]
        service = ["[Service]", f"ExecStart={command}", *variables, "Restart=always", "RestartSec=1"]
        return "\n".join([f"# {_MARK}", *unit, "", *service, "", "[Install]", "WantedBy=default.target", ""])

    def start(self) -> None:
        verb = "restart" if self._install() else "start"
        for arguments in (["daemon-reload"], ["enable", _UNIT], [verb, _UNIT]):
            _must("systemctl", "--user", *arguments)

    def stop(self) -> str | None:
        if self._is_ours():
            _call("systemctl", "--user", "disable", "--now", _UNIT)
        remark = self._uninstall()
        _call("systemctl", "--user", "daemon-reload")
        return remark

    def is_running(self) -> bool:
        return _call("systemctl", "--user", "is-active", _UNIT) is None


class _Launchd(_Installed):
    @property
    def file(self) -> Path:
        return self.where.home / "Library/LaunchAgents" / f"{_LABEL}.plist"

    @property
    def description(self) -> str:
        return f"launchd starts it when you log in, and again after a crash: {self.file}"

    @property
    def log(self) -> str:
        return str(self.data_dir / "proxy.log")

    def text(self) -> str:
        # Nothing rotates this log, so it gets no line for each request.
        values = {"Label": _LABEL, "ProgramArguments": [*self._command, "--log-level", "warning"]}
        more = {"EnvironmentVariables": self._variables, "StandardErrorPath": self.log, "ThrottleInterval": 1}
        text = plistlib.dumps(values | more | {"RunAtLoad": True, "KeepAlive": True}).decode()
        return text.replace("<plist", f"<!-- {_MARK} -->\n<plist", 1)

    def start(self) -> None:
        if self._install():
            _call("launchctl", "bootout", self._target)
            deadline = time.monotonic() + _COMMAND_S
            while self.is_running() and time.monotonic() < deadline:  # It returns before the old server has ended.
                time.sleep(0.2)
        if not self.is_running():
            _must("launchctl", "enable", self._target)
            _must("launchctl", "bootstrap", self._target.rpartition("/")[0], str(self.file))

    def stop(self) -> str | None:
        if self._is_ours():
            _call("launchctl", "bootout", self._target)
        if remark := self._uninstall():
            _call("launchctl", "disable", self._target)
        return remark

    def is_running(self) -> bool:
        return _call("launchctl", "print", self._target) is None

    @property
    def _target(self) -> str:
        return f"gui/{os.getuid()}/{_LABEL}"


class _Background(Service):
    """A process that holds a lease as `memex run` does, until the lease's file is deleted."""

    @property
    def description(self) -> str:
        return (
            "This session has neither systemd nor launchd, so a background process starts it again after a crash. "
            "After a reboot, run `memex setup` again."
        )

    @property
    def log(self) -> str:
        return str(self.data_dir / "proxy.log")

    def start(self) -> None:
        if not self.is_running():
            given = (str(self.config or ""), str(self.data_dir), str(self.port))
            shared_proxy.detached(__name__, *given, output=subprocess.DEVNULL)

    def stop(self) -> None:
        _lease(self.data_dir).unlink(missing_ok=True)

    def is_running(self) -> bool:
        return _lease(self.data_dir).exists() and shared_proxy.is_held(_lease(self.data_dir))


MANAGERS: Mapping[Manager, type[Service]] = {
    "systemd": _Systemd,
    "launchd": _Launchd,
    "background": _Background,
    "none": Service,
}


def available_manager() -> Manager:
    """The manager that can run this user's services. Containers and some SSH sessions have none."""
    if shutil.which("launchctl") and _call("launchctl", "print", f"gui/{os.getuid()}") is None:
        return "launchd"
    return "systemd" if _call("systemctl", "--user", "show-environment") is None else "background"


def state_folder(where: Invocation) -> Path:
    """Where `memex setup` notes what it has done. It lies outside the data folder, so that undoing needs no flag."""
    return where.path("XDG_STATE_HOME", where.home / ".local/state") / "memex"


def _unit_word(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def _call(*command: str) -> str | None:
    """Run a manager's command. Returns why it failed, or None."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_COMMAND_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.strip() or f"status {done.returncode}") if done.returncode else None


def _must(*command: str) -> None:
    if failure := _call(*command):
        raise ConfigError(f"`{' '.join(command)}` failed: {failure}")


def _lease(data_dir: Path) -> Path:
    return links.folder(data_dir) / f"{shared_proxy.SERVICE_LEASE}.lease"


if __name__ == "__main__":
    _config, _data_dir, _port = sys.argv[1:]
    _options = shared_proxy.ProxyOptions(Path(_config) if _config else None, None, Path(_data_dir))
    with suppress(MemexError), shared_proxy.proxy(_options, int(_port), shared_proxy.SERVICE_LEASE):
        while _lease(_options.data_dir).exists():
            time.sleep(0.2)
