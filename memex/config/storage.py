"""Settings for the archive, its caches and its cold tier."""

from pydantic import Field

from memex.config.fields import Count, Section


class DigestSettings(Section):
    """`storage.digests`: the model that writes one-line summaries of old ranges of messages for the catalog."""

    model: str = Field(min_length=1)
    upstream: str | None = None
    """By default, the upstream to which the tenant's policy routes `model`.

    No client's key is at hand, so the upstream must have its own `api_key` or need none.
    """
    range_tokens: Count = Field(16_000, ge=256)


class Retention(Section):
    """A tenant's `retention:`. A key that is left out has the server's value."""

    sessions_days: float | None = Field(None, gt=0)
    """Overrides `storage.delete_after_days`. `.inf` keeps sessions for ever."""
    traces_days: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Overrides `traces.retention_days`."""


class StorageSettings(Section):
    """The `storage:` block."""

    cache_mib: Count = 512
    timeout_s: float = Field(10, gt=0)
    connections: int = Field(8, ge=2)
    """The size of each replica's pool of connections to PostgreSQL."""
    cold_after_days: float | None = Field(7, ge=0)
    session_hot_tokens: Count = 10_000_000
    workspace_hot_tokens: Count = 100_000_000
    delete_after_days: float | None = Field(None, gt=0)
    """Forget sessions that have had no request for this long. Nothing else ever deletes one unasked."""
    digests: DigestSettings | None = None
    upkeep_every_s: float = Field(600, gt=0)
