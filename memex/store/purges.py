"""Purge orders tell vLLM servers to drop a forgotten session's KV blocks.

They are stored in the archive, and wait there until a running proxy delivers them.
"""

import secrets
import time
from collections.abc import Sequence

from memex.config.schema import Config
from memex.store.log.events import Event, Kind


def purge_orders(config: Config, tenant: str, sessions: Sequence[str]) -> list[Event]:
    """Build one purge order for these sessions for each configured vLLM upstream."""
    return [
        Event(
            Kind.PURGE, secrets.token_hex(16), tenant, time=time.time(), meta={"upstream": name, "sessions": sessions}
        )
        for name, settings in config.upstreams.items()
        if settings.kind == "vllm"
    ]
