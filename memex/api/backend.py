"""Where an `Archive` gets its configuration and its engine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from memex.config.loader import build_config, load_config
from memex.config.schema import Config
from memex.engine.engine import Engine
from memex.errors import ArchiveError, ConfigError


def configuration(
    data_dir: str | os.PathLike[str] | None, config: str | os.PathLike[str] | Mapping[str, Any] | None, tenant: str
) -> Config:
    """From a file or from values in its shape. `data_dir` wins over either. Raises `ConfigError`."""
    if isinstance(config, Mapping):
        folder = Path(data_dir or config.get("data_dir") or load_config().data_dir)
        found = build_config({**config, "data_dir": folder.expanduser().absolute()})
    else:
        folder_given = None if data_dir is None else Path(data_dir).expanduser()
        found = load_config(None if config is None else Path(config), data_dir=folder_given)
    if tenant not in found.tenants:
        raise ConfigError(f"There is no tenant {tenant!r}; there are {', '.join(found.tenants)}.")
    return found


class Backend(Protocol):
    """Owns the engine. The middleware's also serves requests, and has to hear of deletions."""

    config: Config

    def engine(self) -> Engine:
        """Raises `ArchiveError` once it is closed."""

    def before_deleting(self) -> None:
        """Return once the requests that are over have been archived."""

    def after_deleting(self, tenant: str) -> None:
        """Something of this tenant's is gone, and orders to purge its KV blocks may be waiting in the archive."""

    def close(self) -> None: ...


class Standalone:
    """An engine for one `Archive` alone. It opens at once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._engine: Engine | None = Engine(config)
        self._engine.memory.start()

    def engine(self) -> Engine:
        if self._engine is None:
            raise ArchiveError("The archive is closed.")
        return self._engine

    def before_deleting(self) -> None:
        """Nothing is archived in the background."""

    def after_deleting(self, tenant: str) -> None:
        """The next server on this archive delivers the orders."""

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()
