from contextlib import ExitStack
from fnmatch import fnmatchcase

import pytest

from memex.evals.harness.rig import run_proxy
from memex.evals.harness.scripted import ScriptedUpstream
from tests.dialects.provider import Provider
from tests.support.chat import strict
from tests.support.process import LONG

LONG_ONLY = (
    "*test_bench.py::test_a_smoke_run_gives_every_figure*",
    "*test_real_vllm.py::test_preempted_requests*",
    "*test_clis.py::test_the_stated_saving*",
    "*test_clis.py::test_a_coding_agent_finishes_a_long_task?codex?",
    "*test_commands.py::test_an_export_can_be_piped_into_an_import?what[12]?",
    "*test_litellm.py::test_a_chat_client_finishes_a_long_task_on_anthropic*False?",
    "*tests/promises/test_promises.py::*-1?",
)
"""The slowest tests, and second seeds and variants of others. They would take CI past its 25 minutes."""


def pytest_collection_modifyitems(items):
    for item in items if not LONG else ():
        if any(fnmatchcase(item.nodeid, pattern) for pattern in LONG_ONLY):
            item.add_marker(pytest.mark.skip(reason="it runs with MEMEX_TEST_LONG=1"))


@pytest.fixture(scope="session")
def _shared_upstream():
    with ScriptedUpstream().running() as running:
        yield running


@pytest.fixture
def upstream(_shared_upstream):
    """A Chat Completions server that enforces the providers' rules. Set `.script`; read `.seen`."""
    _shared_upstream.script, _shared_upstream.seen = strict(), []
    return _shared_upstream


@pytest.fixture
def provider():
    """A server of all three APIs. The test fails if it has had to refuse a request."""
    with Provider() as running:
        yield running
    assert not running.refusals


@pytest.fixture
def start(upstream, tmp_path):
    """`start(window_tokens=…, settings={…})` runs the real proxy with that policy. Called again, it restarts it."""
    with ExitStack() as stack:

        def run(settings=None, database=None, **policy):
            stack.close()
            base = {
                "data_dir": tmp_path / "data",
                "index": {"encoder": None},
                "defaults": {"window_tokens": 2000, **policy},
            }
            return stack.enter_context(run_proxy(upstream.url, base | (settings or {}), database))

        yield run
