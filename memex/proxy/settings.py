"""The configuration that is in force in a running server, and what is derived from it."""

import secrets
from collections.abc import Callable
from functools import lru_cache

from memex.config.model_specs import ModelSpec, resolve_spec
from memex.config.schema import Config
from memex.proxy.auth import Keys

_CACHED_SPECS = 1024


class LiveSettings:
    """Holds the current configuration. A reload replaces it, so read `config` anew for each request."""

    config: Config
    keys: Keys
    spec: Callable[[str], ModelSpec]
    """Returns the spec of the model with that name."""

    def __init__(self, config: Config, local_key: str | None = None) -> None:
        self.local_key = local_key or secrets.token_urlsafe(32)
        """An admin key for this run, which is left in the data folder for the command line."""
        self.reload_error: str | None = None
        """Set while the file on disk is broken and an older configuration is in force."""
        self.replace(config)

    def replace(self, config: Config) -> None:
        self.config, self.keys = config, Keys(config, self.local_key)
        self.spec = lru_cache(_CACHED_SPECS)(lambda model: resolve_spec(model, config.models))
