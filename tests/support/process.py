"""Memex as users run it: in a process of its own."""

import json
import os
import subprocess
import sys
import time

import httpx
import yaml

LONG = bool(os.environ.get("MEMEX_TEST_LONG"))
"""Whether the fault and property tests take their long form."""


def environment(**more):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MEMEX_")}
    return {**kept, "NO_COLOR": "1", **more}


def memex(*arguments, cwd=None, **env):
    command = [sys.executable, "-m", "memex", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment(**env), timeout=300)


class Server:
    """`memex serve` on a free port, with its files in `folder`. It can be killed and started again."""

    def __init__(self, folder, upstream_url, **settings):
        self.config, self.data_dir, self.log = folder / "memex.yaml", folder / "data", folder / "server.log"
        base = {"data_dir": "data", "upstreams": {"main": {"base_url": upstream_url}}, "index": {"encoder": None}}
        self.settings = base | settings
        self.config.write_text(yaml.safe_dump(self.settings))
        self.process, self.flags = None, []

    def spawn(self, **popen):
        command = [sys.executable, "-m", "memex", "serve", "--config", str(self.config), "--port", "0"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*command, *self.flags], stderr=log, env=environment(), **popen)

    def start(self, **popen):
        note = self.data_dir / "server.json"
        note.unlink(missing_ok=True)
        self.spawn(**popen)
        deadline = time.monotonic() + 120
        while not (note.exists() and note.read_text().endswith("}")):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.01)
        self.url = json.loads(note.read_text())["url"]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.http.get("/healthz").raise_for_status()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.http.close()
        self.kill()


def eventually(check, timeout_s=20):
    """The first true value of `check()`. The timeout only ends a hang; it is no measure of speed."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
