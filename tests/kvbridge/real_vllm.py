"""What the tests against a real vLLM need of the machine."""

import os
import shlex
import subprocess

import pytest


def vllm_command():
    command = os.environ.get("MEMEX_TEST_VLLM")
    if not command:
        pytest.skip("MEMEX_TEST_VLLM is not set, so there is no real vLLM; see .ci/programs/vllm")
    return command


def on_full_disk(folder, size="16m"):
    """A command prefix under which `folder` is a small file system of its own, filled up by the file `filler`."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && {{ cat /dev/zero >"$0/filler" 2>/dev/null; exec "$@"; }}'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    if subprocess.run(f"{shlex.join(prefix)} true", shell=True, capture_output=True).returncode:
        pytest.skip("this machine does not allow a private mount, which a full disk needs")
    return prefix
