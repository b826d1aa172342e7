from contextlib import ExitStack

import pytest

from memex.evals.harness.rig import run_proxy


@pytest.fixture
def start(tmp_path, provider):
    """Start a proxy in front of `provider` with this policy; returns an HTTP client for it."""
    with ExitStack() as stack:

        def start(upstreams=None, **policy):
            usual = {"main": {"base_url": provider.url}, "claude": {"kind": "anthropic", "base_url": provider.url}}
            routes = {} if upstreams else {"routes": {"messages:*": "claude"}}
            values = {"data_dir": tmp_path / "data", "upstreams": upstreams or usual, "defaults": routes | policy}
            return stack.enter_context(run_proxy(provider.url, {**values, "index": {"encoder": None}})).http

        yield start
