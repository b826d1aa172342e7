import pytest

from tests.support.postgres import fresh_database


@pytest.fixture
def database_url():
    with fresh_database() as url:
        yield url


@pytest.fixture(params=["duckdb", "postgres"])
def backend(request):
    """The settings that choose a back end. Name it before `start`, so that it outlives the proxy."""
    return {"database_url": request.getfixturevalue("database_url")} if request.param == "postgres" else {}
