"""Caps on requests in progress, and on a tenant's rate and storage."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memex.config.limits import share_of
from memex.config.schema import Config
from memex.engine.workers import working_for
from memex.errors import ArchiveError, OverQuota
from memex.proxy.hosting import machine
from memex.store.log.event_log import EventLog

_STORAGE_CHECK_S = 5.0


class Quotas:
    """Admits or refuses requests, on the event loop. Each replica counts its own."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self.open_requests = 0
        self._open = Counter[str]()
        self._most_for_files = machine.most_requests()
        self._buckets: dict[str, tuple[float, float]] = {}
        self._stored: dict[str, tuple[int, float]] = {}
        """For each tenant: its measured size minus the log's bytes written by then, and when it was measured."""

    @contextmanager
    def admit(self, config: Config, tenant: str) -> Iterator[None]:
        """Count a request for the length of the block. Raises `OverQuota`."""
        most = min(config.limits.max_concurrent_requests, self._most_for_files)
        if self.open_requests >= most or self._open[tenant] >= share_of(most, len(config.tenants)):
            who = "Memex is at" if self.open_requests >= most else "This tenant is at its share of"
            if most < config.limits.max_concurrent_requests:
                raise OverQuota(f"{who} the {most} requests that {machine.file_limit()} open files (ulimit -n) allow.")
            raise OverQuota(f"{who} limits.max_concurrent_requests ({most}).")
        if rate := config.tenants[tenant].quota.requests_per_minute:
            now = time.monotonic()
            left, then = self._buckets.get(tenant, (rate, now))
            left = min(rate, left + (now - then) * rate / 60)
            if left < 1:
                message = f"This tenant is at its quota.requests_per_minute ({rate})."
                raise OverQuota(message, retry_after_s=(1 - left) * 60 / rate)
            self._buckets[tenant] = (left - 1, now)
        self.open_requests += 1
        self._open[tenant] += 1
        try:
            with working_for(tenant):
                yield
        finally:
            self._open[tenant] -= 1
            self.open_requests -= 1

    async def check_storage(self, config: Config, tenant: str) -> None:
        """Raise `OverQuota` if a tenant's archive is full.

        Its size is measured every few seconds. In between, every byte written is added to the last measurement.
        """
        if (cap_mib := config.tenants[tenant].quota.storage_mib) is None:
            return
        written = self._log.written_bytes
        base, measured = self._stored.get(tenant, (0, -math.inf))
        if time.monotonic() - measured >= _STORAGE_CHECK_S:
            self._stored[tenant] = base, time.monotonic()
            with suppress(ArchiveError):  # The failure is reported later, when the request needs the archive.
                base = await asyncio.to_thread(lambda: self._log.used_bytes(tenant) - written[tenant])
                self._stored[tenant] = base, time.monotonic()
        if base + written[tenant] >= cap_mib << 20:
            message = f"This tenant's archive is at its quota.storage_mib ({cap_mib}). Forget sessions, or raise it."
            raise OverQuota(message, retry_after_s=None)

    def remeasure(self, tenant: str) -> None:
        """Discard a tenant's measured size after a deletion, so that its next request measures it again."""
        self._stored.pop(tenant, None)
