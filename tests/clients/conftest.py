import os
import socket
import subprocess
import sys

import pytest

from tests.dialects.provider import Provider


@pytest.fixture
def other_provider():
    with Provider() as running:
        yield running


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


@pytest.fixture
def spawn(tmp_path):
    """Starts `memex` with `tmp_path` as its home and working directory, and with no variables but those given."""
    started = []

    def spawn(*arguments, **variables):
        environment = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
        line = [sys.executable, "-m", "memex", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(line, cwd=tmp_path, env=environment | variables, text=True, **pipes))
        return started[-1]

    yield spawn
    for process in started:
        with process:
            process.kill()
