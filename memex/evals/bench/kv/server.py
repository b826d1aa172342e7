"""A real vLLM server as a child process on loopback, with the questions that a benchmark or a test asks of it."""

from __future__ import annotations

import json
import os
import random
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import httpx
from prometheus_client.parser import text_string_to_metric_families

import memex

START_TIMEOUT_S = 900.0
REQUEST_TIMEOUT_S = 900.0
SETTLE_TIMEOUT_S = 120.0


class ServerError(RuntimeError):
    """The server did not start, or did not do what the measurement depends on."""


class VllmServer:
    """A vLLM process. `command` must start one when a port number and further vLLM arguments are appended."""

    def __init__(
        self, command: str, folder: Path, connector: Mapping[str, Any] | None = None, args: Sequence[str] = ()
    ) -> None:
        port = _free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=REQUEST_TIMEOUT_S, trust_env=False)
        self.log = folder / f"vllm-{port}.log"
        self._folder = folder
        self._argv = [*shlex.split(command), str(port), "--host", "127.0.0.1", *args]
        if connector:
            self._argv += ["--kv-transfer-config", json.dumps(connector)]
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.launch()

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.http.close()

    def launch(self) -> Self:
        """Start the process, also after `kill`, on the same port. `wait_ready` waits for it."""
        # Only this package goes on the server's path: the rest of our environment may clash with vLLM's.
        imports = self._folder / "imports"
        imports.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (imports / "memex").symlink_to(Path(memex.__file__).parent)
        # Development mode adds the route that empties the native cache.
        env = ["env", f"PYTHONPATH={imports}", "VLLM_SERVER_DEV_MODE=1", "VLLM_NO_USAGE_STATS=1"]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*env, *self._argv], stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        return self

    def wait_ready(self) -> Self:
        def ready() -> bool:
            if self._process is None or self._process.poll() is not None:
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
                raise ServerError(f"`{shlex.join(self._argv)}` ended before it served anything:\n{tail}")
            with suppress(httpx.TransportError):
                return self.http.get("/health", timeout=5).is_success
            return False

        wait_until(ready, "vLLM to start", START_TIMEOUT_S, interval_s=0.25)
        return self

    @property
    def pid(self) -> int:
        """The server's process id, which is also that of the group that holds its engine and workers."""
        if self._process is None:
            raise ServerError("the server is not running")
        return self._process.pid

    def kill(self) -> None:
        """End the server and its workers at once, as a crash would."""
        if self._process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    @cached_property
    def model(self) -> str:
        return str(self.http.get("/v1/models").raise_for_status().json()["data"][0]["id"])

    def tokenize(self, text: str) -> list[int]:
        reply = self.http.post("/tokenize", json={"model": self.model, "prompt": text})
        return list(reply.raise_for_status().json()["tokens"])

    def metrics(self) -> Metrics:
        return Metrics(self.http.get("/metrics").raise_for_status().text)

    def settle(self) -> None:
        """Wait until no request runs and the connector has written everything."""
        busy = ("num_requests_running", "num_requests_waiting", "memex_kv_pending_jobs")

        def idle() -> bool:
            metrics = self.metrics()
            return not any(metrics.get(name) for name in busy)

        wait_until(idle, "vLLM to fall idle")

    def drop_native_cache(self) -> None:
        self.settle()
        wait_until(lambda: self.http.post("/reset_prefix_cache").json().get("success"), "the native cache to empty")


class Metrics:
    """One scrape. Names are without the `vllm:` in front."""

    def __init__(self, text: str) -> None:
        self._lines = text.splitlines()

    def get(self, name: str, **labels: str) -> float:
        # Parsing the whole scrape would take as long as a request.
        text = "\n".join(line for line in self._lines if line.startswith(f"vllm:{name}{{"))
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def tokens(self, source: str) -> float:
        """Prompt tokens from `local_compute`, `local_cache_hit` or `external_kv_transfer`, by vLLM's own count."""
        return self.get("prompt_tokens_by_source_total", source=source)


def _free_port() -> int:
    """Below the range that the system hands out by itself, since vLLM binds it only after its slow imports."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise ServerError("there is no free port for vLLM")


def wait_until(
    condition: Callable[[], object], what: str, timeout_s: float = SETTLE_TIMEOUT_S, interval_s: float = 0.05
) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise ServerError(f"waited {timeout_s:.0f} s for {what}")
        time.sleep(interval_s)
