import pytest

from memex.store.search import ingestion, upkeep


@pytest.fixture(autouse=True)
def _short_ticks(monkeypatch):
    """An evaluation waits for the index after every turn, which at the real ticks is half a second of idling."""
    monkeypatch.setattr(ingestion, "_TICK_S", 0.01)
    monkeypatch.setattr(upkeep, "_TICK_S", 0.01)
