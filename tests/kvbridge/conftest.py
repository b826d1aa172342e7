import pytest

from tests.kvbridge.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """Makes stores that share one folder, as processes do."""
    made = []

    def make(**options):
        made.append(Rig(tmp_path / "kv", **options))
        return made[-1]

    yield make
    for each in made:
        each.store.close()
