"""What the tests against a real vLLM share."""

import os
import shlex
import subprocess
import uuid
from pathlib import Path

import pytest

from memex.evals.bench.kv.serving import prose
from memex.kvbridge.folder import Folder


def vllm_command(variable="MEMEX_TEST_VLLM"):
    command = os.environ.get(variable)
    if not command:
        pytest.skip(f"{variable} is not set, so there is no real vLLM; see .ci/programs/vllm")
    return command


class Client:
    def __init__(self, server, root):
        self.server = server.wait_ready()
        self.folder = Folder(root)
        self.text = prose(server)

    def prompt(self, tokens, number=0):
        return self.text[1000 + 500 * number :][:tokens]

    def body(self, prompt, salt, max_tokens=4, **fields):
        options = {"max_tokens": max_tokens, "temperature": 0, "logprobs": 0, "ignore_eos": True}
        return {"model": self.server.model, "prompt": prompt, "cache_salt": salt, **options, **fields}

    def complete(self, prompt, salt, max_tokens=4, **fields):
        """The greedy tokens, and how likely the model found them: a wrong block shows there first."""
        reply = self.server.http.post("/v1/completions", json=self.body(prompt, salt, max_tokens, **fields))
        choice = reply.raise_for_status().json()["choices"][0]
        return choice["text"], choice["logprobs"]["token_logprobs"]

    def measure(self, *args, **fields):
        """The output, and the tokens that came from the native cache, from the connector, and from computing."""
        before = self.server.metrics()
        output = self.complete(*args, **fields)
        self.server.settle()
        after = self.server.metrics()
        sources = ("local_cache_hit", "external_kv_transfer", "local_compute")
        return output, tuple(after.tokens(source) - before.tokens(source) for source in sources)

    def restore(self, *args, **fields):
        self.server.drop_native_cache()
        return self.measure(*args, **fields)

    def newest(self, count):
        """The files of the last prefix used, head first."""
        return [Path(self.folder.path(block.namespace, block.key)) for block in self.folder.blocks()[::-1][:count]]

    def count(self, name, **labels):
        return self.server.metrics().get(name, **labels)


def same(output):
    text, logprobs = output
    return text, pytest.approx(logprobs, abs=2e-3)


def new_salt():
    return f"salt-{uuid.uuid4().hex}"


def on_full_disk(folder, size="16m"):
    """A command prefix under which `folder` is a small file system of its own, filled up by the file `filler`."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && {{ cat /dev/zero >"$0/filler" 2>/dev/null; exec "$@"; }}'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    if subprocess.run(f"{shlex.join(prefix)} true", shell=True, capture_output=True).returncode:
        pytest.skip("this machine does not allow a private mount, which a full disk needs")
    return prefix
