from contextlib import ExitStack

import pytest

from memex.evals.harness.rig import run_proxy
from tests.dialects.conftest import provider  # noqa: F401


@pytest.fixture
def start(tmp_path, provider):  # noqa: F811
    """Runs the proxy in front of `provider`, as an upstream with these settings. Called again, it restarts it."""
    with ExitStack() as stack:

        def run(upstream, **policy):
            stack.close()
            main = {"base_url": provider.url, "dialects": ["chat", "responses", "messages"], **upstream}
            values = {"data_dir": tmp_path / "data", "index": {"encoder": None}, "defaults": policy}
            return stack.enter_context(run_proxy(provider.url, {**values, "upstreams": {"main": main}}))

        yield run
