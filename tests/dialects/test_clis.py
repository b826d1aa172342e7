"""Codex and opencode, each started by `memex run`, finish a task three times the size of the window.

Each test runs `cli_task.py` with a scratch HOME and, where the system allows, with no network but loopback.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def unshare():
    for flags in ("-n", "-rn"):
        try:
            if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode == 0:
                return ["unshare", flags]
        except FileNotFoundError:
            break
    return []


@pytest.mark.parametrize("client", ["codex", "opencode"])
def test_a_coding_agent_finishes_a_long_task(client, tmp_path):
    variable = f"MEMEX_TEST_{client.upper()}"
    if not (program := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set; `source .ci/programs/clients` installs the client")
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DO_NOT_TRACK": "1", "OPENAI_API_KEY": "dummy"}
    command = [*unshare(), sys.executable, "-m", "tests.dialects.cli_task", client, program]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    print(done.stdout)
