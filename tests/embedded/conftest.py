from contextlib import ExitStack

import pytest

import memex
from tests.dialects.provider import Provider


@pytest.fixture
def provider():
    with Provider() as running:
        yield running
    assert not running.refusals


@pytest.fixture
def embed(tmp_path):
    """`embed(window_tokens=…, settings={…})` makes a middleware with that policy, and closes it after the test."""
    with ExitStack() as stack:

        def make(settings=None, **policy):
            config = {"index": {"encoder": None}, "defaults": policy, **(settings or {})}
            middleware = memex.Middleware(tmp_path / "data", config=config)
            stack.callback(middleware.close)
            return middleware

        yield make
