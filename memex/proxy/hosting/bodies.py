"""Limits the memory that request bodies take.

A request reserves room for its body before it reads it, and keeps that room until it is answered.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from starlette.types import Scope

from memex.config.limits import share_of
from memex.config.schema import Config
from memex.engine.workers import current_tenant
from memex.errors import OverQuota
from memex.proxy.hosting import machine

FREE_BYTES = 64 << 10
"""Bodies up to this size need no reservation, so a short chat never waits. The cap on open requests bounds them."""
_PATIENCE_S = 5.0
_MEMORY_PER_BYTE = 10
"""By default bodies may take one part in this many of the memory.

A body takes a few times its size while it is parsed, and the caches need their share.
"""
_SCOPE_KEY = "memex.reservation"


class Bodies:
    """Shares out the room for bodies, on the event loop. `processes` servers share the machine's memory."""

    def __init__(self, config: Callable[[], Config], processes: int = 1) -> None:
        self._config = config
        self._default_mib = max(1, machine.memory_bytes() // _MEMORY_PER_BYTE // processes >> 20)
        self._held = Counter[str]()
        self._freed = asyncio.Event()

    def reserve(self, scope: Scope) -> "Reservation":
        """An empty reservation for this request, which `reservation_of` finds. The caller must release it."""
        reservation = scope[_SCOPE_KEY] = Reservation(self)
        return reservation

    async def take(self, tenant: str, size: int, held: int) -> None:
        """Take `size` bytes for a request that has `held` already. Raises `OverQuota`."""
        # A request that already holds room must not wait for more, or two such requests could deadlock.
        if not held and not self._fits(tenant, size, held):
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_PATIENCE_S, self._config().limits.client_timeout_s)):
                    while not self._fits(tenant, size, held):
                        await self._freed.wait()
        if not self._fits(tenant, size, held):
            raise OverQuota(f"The bodies of open requests are at limits.max_bodies_mib ({self._cap_mib} MiB).")
        self._held[tenant] += size

    def give_back(self, tenant: str, size: int) -> None:
        self._held[tenant] -= size
        self._freed.set()
        self._freed.clear()

    @property
    def _cap_mib(self) -> int:
        return self._config().limits.max_bodies_mib or self._default_mib

    def _fits(self, tenant: str, size: int, held: int) -> bool:
        cap, total = self._cap_mib << 20, self._held.total()
        # With no tenant, the key may not have been checked yet, so such bodies get only a quarter of the room.
        own_cap = share_of(cap, len(self._config().tenants)) if tenant else cap // 4
        alone = self._held[tenant] == held
        return total == held or (total + size <= cap and (alone or self._held[tenant] + size <= own_cap))


class Reservation:
    """The room that one request holds."""

    __slots__ = ("_bodies", "_size", "_tenant")

    def __init__(self, bodies: Bodies) -> None:
        self._bodies, self._tenant, self._size = bodies, "", 0

    async def cover(self, size: int) -> None:
        """Hold room for `size` bytes in all. Raises `OverQuota`."""
        if size > max(FREE_BYTES, self._size):
            self._tenant = current_tenant()
            await self._bodies.take(self._tenant, size - self._size, self._size)
            self._size = size

    def release(self) -> None:
        if self._size:
            self._bodies.give_back(self._tenant, self._size)
            self._size = 0


def reservation_of(scope: Scope) -> Reservation:
    """The reservation that the server has opened for this request."""
    reservation: Reservation = scope[_SCOPE_KEY]
    return reservation
