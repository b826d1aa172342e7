import threading
import time
from collections import Counter
from contextlib import ExitStack

import pytest

import memex
from tests.dialects.model import Say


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


@pytest.fixture
def held_stream(provider):
    """The provider sends two events of a long reply, and the rest slowly once the event that this returns is set."""
    go_on, sent = threading.Event(), Counter()

    def before_event(event):
        sent[event["id"]] += 1
        return sent[event["id"]] < 3 or (go_on.wait(20) and not time.sleep(0.01))

    provider.script, provider.before_event = lambda exchange: Say("word " * 5000), before_event
    return go_on
