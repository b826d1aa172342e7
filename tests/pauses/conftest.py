from contextlib import ExitStack

import pytest

from memex.evals.harness.rig import run_proxy


@pytest.fixture
def start(tmp_path, provider):
    """Runs the proxy in front of `provider`, as an upstream with these settings. Called again, it restarts it."""
    with ExitStack() as stack:

        def run(upstream, **policy):
            stack.close()
            main = {"base_url": provider.url, "dialects": ["chat", "responses", "messages"], **upstream}
            values = {"data_dir": tmp_path / "data", "index": {"encoder": None}, "defaults": policy}
            return stack.enter_context(run_proxy(provider.url, {**values, "upstreams": {"main": main}}))

        yield run
