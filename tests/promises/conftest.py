import pytest

from tests.promises.world import World


@pytest.fixture(params=["chat", "responses", "messages"])
def dialect(request):
    return request.param


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as running:
        yield running
    assert not running.provider.refusals
