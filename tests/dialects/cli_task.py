"""The body of `test_clis.py`: a provider, the proxy and one client, all in this process's network namespace."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.dialects.cli_sandbox import CLAUDE_QUIET, CODEX_QUIET, free_port, memex_run
from tests.dialects.provider import Provider
from tests.dialects.task import ANSWER, PROMPT, Task, note

WINDOW, STEPS, LINES = 24_000, 42, 130
_OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "EXTERNAL_SKILLS")


def codex(project, port):
    arguments = ["exec", "--skip-git-repo-check", "-s", "read-only", "-m", "mock-model", "--json", *CODEX_QUIET]
    return arguments, {}, lambda number: ("exec_command", {"cmd": f"cat {number}.txt", "login": False})


def claude(project, port):
    arguments = ["--model", "mock-model", "--permission-mode", "default", "--tools", "Read", "-p"]
    return arguments, CLAUDE_QUIET, lambda number: ("Read", {"file_path": str(project / f"{number}.txt")})


def opencode(project, port):
    options = {"baseURL": "https://models.example.com/v1", "apiKey": "dummy"}
    local = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"mock-model": {}}}
    environment = {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF}
    environment["OPENCODE_CONFIG_CONTENT"] = json.dumps({"provider": {"local": local}, "snapshot": False})
    arguments = ["run", "--pure", "--format", "json", "-m", "local/mock-model"]
    return arguments, environment, lambda number: ("read", {"filePath": str(project / f"{number}.txt")})


def kilo(project, port):
    """It is built on opencode."""
    arguments, environment, call = opencode(project, port)
    environment = {name.replace("OPENCODE", "KILO"): value for name, value in environment.items()}
    return arguments, environment | {"KILO_TELEMETRY_LEVEL": "off"}, call


def main(client, program, translated=""):
    port, project = free_port(), Path.home() / "project"
    window, steps = (32_000, 58) if client == "kilo" else (WINDOW, STEPS)  # Its prompt and tools are larger.
    project.mkdir()
    for number in range(steps):
        (project / f"{number}.txt").write_text(note(number, LINES))
    arguments, environment, call = {"claude": claude, "codex": codex, "kilo": kilo, "opencode": opencode}[client](
        project, port
    )
    with Provider(task := Task(steps, call)) as provider:
        done = subprocess.run(
            [*memex_run(provider, port, window, translated), program, *arguments, PROMPT],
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
    print(f"{client}: {len(task.seen)} requests, {task.check(window, LINES)} evictions")


if __name__ == "__main__":
    main(*sys.argv[1:])
