"""Real vLLM servers for tests. For one that lasts the whole session:

from tests.kvbridge.real_vllm import vllm_server  # then take `vllm_server` as a fixture
"""

import os
import shlex
import subprocess

import pytest

from memex.evals.bench_kv.server import VllmServer
from memex.kvbridge.settings import Settings


def vllm_command():
    command = os.environ.get("MEMEX_TEST_VLLM")
    if not command:
        pytest.skip("MEMEX_TEST_VLLM is not set, so there is no real vLLM; `source .ci/vllm` sets it")
    return command


def on_full_disk(folder, size="16m"):
    """A command prefix under which `folder` is a small file system of its own, filled up by the file `filler`."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && {{ cat /dev/zero >"$0/filler" 2>/dev/null; exec "$@"; }}'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    if subprocess.run(f"{shlex.join(prefix)} true", shell=True, capture_output=True).returncode:
        pytest.skip("this machine does not allow a private mount, which a full disk needs")
    return prefix


@pytest.fixture(scope="session")
def vllm_server(tmp_path_factory):
    """A ready `VllmServer` with the connector: see its `url`, `model`, `metrics`, `kill` and `launch`."""
    folder = tmp_path_factory.mktemp("vllm")
    with VllmServer(vllm_command(), folder, Settings(folder / "kv", max_ram_mib=256).transfer_config()) as server:
        yield server.wait_ready()
