from tests.promises.conftest import dialect, world

__all__ = ["dialect", "world"]
