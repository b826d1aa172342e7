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
    """Load the configuration from a file or a mapping. `data_dir` overrides either. Raises `ConfigError`."""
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
    """The owner of an `Archive`'s engine. The middleware's owner also serves requests, so it is told of deletions."""

    config: Config

    def engine(self) -> Engine:
        """The engine. Raises `ArchiveError` once the backend is closed."""

    def before_deleting(self) -> None:
        """Wait until every finished request has been archived, so that the deletion covers it."""

    def after_deleting(self, tenant: str) -> None:
        """Called after some of this tenant's data was deleted. Orders to purge its KV blocks may now be waiting."""

    def close(self) -> None: ...


class Standalone:
    """An engine for one `Archive` alone. It opens at once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._engine: Engine | None = Engine(config)
        self._engine.memory.index.start()

    def engine(self) -> Engine:
        if self._engine is None:
            raise ArchiveError("The archive is closed.")
        return self._engine

    def before_deleting(self) -> None:
        """There is nothing to wait for, because a standalone archive records nothing in the background."""

    def after_deleting(self, tenant: str) -> None:
        """Purge orders stay in the archive until the next server that opens it delivers them."""

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()
