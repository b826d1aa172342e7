import weakref
from contextlib import ExitStack

import pytest

from memex.search.disk import builder_process
from memex.search.hot import cache
from tests.search.disk.rig import Host
from tests.support.postgres import fresh_database


@pytest.fixture
def in_process(monkeypatch):
    """Segments are built by the same code, without the seconds that a new process takes to load LanceDB."""
    from memex.search.disk.builder import merge

    monkeypatch.setattr(builder_process.BuilderProcess, "merge", lambda self, plan: merge(plan))


@pytest.fixture
def embedded(tmp_path):
    """`embedded(**index_settings)` opens the data folder. Called again, it restarts."""
    with ExitStack() as stack:

        def open_host(**settings):
            stack.close()
            stack.callback((host := Host(tmp_path / "data", **settings)).close)
            return host

        yield open_host


@pytest.fixture
def database_url():
    with fresh_database() as url:
        yield url


@pytest.fixture(params=["unmerged", "segments", "postgres"])
def back_end(request):
    """The settings for each place in which chunks can be."""
    if request.param == "postgres":
        return {"database_url": request.getfixturevalue("database_url")}
    if request.param == "segments":
        request.getfixturevalue("in_process")
        return {"segment_chunks": 1}
    return {}


@pytest.fixture
def reopen(back_end, embedded):
    return lambda **settings: embedded(**back_end, **settings)


@pytest.fixture
def hot_indexes(monkeypatch):
    """The indexes in memory that are still alive."""
    alive, make = weakref.WeakSet(), cache.Index

    def noted(*arguments):
        alive.add(index := make(*arguments))
        return index

    monkeypatch.setattr(cache, "Index", noted)
    return alive
