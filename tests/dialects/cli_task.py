"""The body of `test_clis.py`: a provider, the proxy and one client, all in this process's network namespace."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.dialects.provider import Provider
from tests.dialects.task import ANSWER, PROMPT, Task, note

WINDOW, STEPS, LINES = 24_000, 42, 130
_SET_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41
_OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "EXTERNAL_SKILLS")


def codex(project, port):
    quiet = ["check_for_update_on_startup=false", "analytics.enabled=false", "feedback.enabled=false"]
    arguments = ["exec", "--skip-git-repo-check", "-s", "read-only", "-m", "mock-model", "--json"]
    arguments += [*(part for setting in quiet for part in ("-c", setting)), "--disable", "plugins", "--disable", "apps"]
    return arguments, {}, lambda number: ("exec_command", {"cmd": f"cat {number}.txt", "login": False})


def opencode(project, port):
    options = {"baseURL": f"http://127.0.0.1:{port}/v1", "apiKey": "dummy"}
    local = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"mock-model": {}}}
    environment = {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF}
    environment["OPENCODE_CONFIG_CONTENT"] = json.dumps({"provider": {"local": local}, "snapshot": False})
    arguments = ["run", "--pure", "--format", "json", "-m", "local/mock-model"]
    return arguments, environment, lambda number: ("read", {"filePath": str(project / f"{number}.txt")})


def main(client, program):
    # A new namespace starts with its loopback down.
    if [name for _, name in socket.if_nameindex()][:1] == ["lo"]:
        with suppress(PermissionError), socket.socket() as sock:
            fcntl.ioctl(sock, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP_AND_RUNNING))
    with socket.create_server(("127.0.0.1", 0)) as sock:
        port = sock.getsockname()[1]
    project, config = Path.home() / "project", Path.home() / "memex.yaml"
    project.mkdir()
    for number in range(STEPS):
        (project / f"{number}.txt").write_text(note(number, LINES))
    arguments, environment, call = {"codex": codex, "opencode": opencode}[client](project, port)
    with Provider(task := Task(STEPS, call)) as provider:
        settings = {"upstreams": {"main": {"base_url": provider.url}}, "defaults": {"window_tokens": WINDOW}}
        config.write_text(json.dumps({**settings, "index": {"encoder": None}}))
        memex = [sys.executable, "-m", "memex", "run", "--config", str(config), "--port", str(port), "--"]
        done = subprocess.run(
            [*memex, program, *arguments, PROMPT],
            cwd=project,
            env={**os.environ, **environment, "PWD": str(project)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=280,
        )
    assert not provider.refusals, provider.refusals
    assert done.returncode == 0 and ANSWER in done.stdout, done.stdout[-2000:] + done.stderr[-2000:]
    assert "memory_search" not in done.stdout + done.stderr
    print(f"{client}: {len(task.seen)} requests, {task.check(WINDOW, LINES)} evictions")


if __name__ == "__main__":
    main(*sys.argv[1:])
