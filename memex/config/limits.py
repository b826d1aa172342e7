"""Caps on one tenant, and on the whole server."""

from pydantic import Field

from memex.config.fields import Count, Section


class Quota(Section):
    """Optional caps on one tenant."""

    requests_per_minute: Count | None = Field(None, ge=1)
    storage_mib: Count | None = Field(None, ge=1)
    """The cap on the tenant's part of the archive. The search index is derived from it, and does not count."""


class Limits(Section):
    """Bounds on what any caller can make the server hold."""

    max_body_mib: Count = Field(256, ge=1)
    max_bodies_mib: Count | None = Field(None, ge=1)
    """The cap on the bodies of all open requests together. By default it is a tenth of the machine's memory."""
    max_messages: Count = Field(500_000, ge=1)
    max_json_values: Count = Field(5_000_000, ge=1)
    max_concurrent_requests: Count = Field(2_000, ge=1)
    client_timeout_s: float = Field(120, gt=0)
    drain_timeout_s: float = Field(60, ge=0)


def share_of(limit: int, tenants: int) -> int:
    """The most that one tenant may take of a limit on the whole server, so that some is left for the others."""
    return limit - limit // 4 if tenants > 1 else limit
