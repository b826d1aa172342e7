"""The proxy's dealings with upstreams of `kind: vllm`: their cache salts and purges."""

import asyncio
import logging
from collections.abc import Sequence

import httpx

from memex.config.schema import Config
from memex.dialects import wire
from memex.engine.turn import Turn
from memex.errors import ArchiveError
from memex.proxy.upstream import vllm
from memex.proxy.upstream.client import Upstream
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind
from memex.store.purges import purge_orders

logger = logging.getLogger(__name__)


class VllmServers:
    """Does nothing for upstreams of other kinds."""

    def __init__(self, log: EventLog, client: httpx.AsyncClient) -> None:
        self._log, self._client, self._secret = log, client, log.secret
        self._purging = asyncio.Lock()
        self.purges_waiting = True

    def stamp(self, upstream: Upstream, tenant: str, body: bytes, turn: Turn | None = None) -> bytes:
        """The body with our cache salt and connector fields, whatever the client put there."""
        if upstream.settings.kind != "vllm":
            return body
        session, epoch = (turn.pool.session, turn.plan.view.epoch.number) if turn else (None, None)
        ours = vllm.request_fields(self._secret, tenant, session, epoch)
        fields = {key: value for key, value in wire.split_object(body).items() if key not in ours}
        return wire.join_object(fields | {key: wire.dumps(value) for key, value in ours.items() if value is not None})

    async def forget(self, config: Config, tenant: str, sessions: Sequence[str]) -> bool:
        """Purge these sessions' KV blocks everywhere. False if a server must be told later; the order is kept."""
        await asyncio.wrap_future(self._log.append(purge_orders(config, tenant, sessions)))
        self.purges_waiting = True
        return await self.purge(config)

    async def purge(self, config: Config) -> bool:
        """Deliver the orders that are waiting. True once none is left."""
        async with self._purging:
            if not self.purges_waiting:
                return True
            self.purges_waiting = False
            try:
                for order in await asyncio.to_thread(self._log.of_kind, Kind.PURGE):
                    if await self._deliver(config, order):
                        await asyncio.to_thread(self._log.delete, [order])
                    else:
                        self.purges_waiting = True
            except ArchiveError:
                self.purges_waiting = True
            return not self.purges_waiting

    async def _deliver(self, config: Config, order: Event) -> bool:
        settings = config.upstreams.get(order.meta["upstream"])
        if settings is None or settings.kind != "vllm":
            return True
        headers = Upstream(order.meta["upstream"], settings, self._client).headers({}, frozenset())
        sessions = order.meta["sessions"]
        done = await vllm.forget(self._client, settings.base_url, headers, self._secret, order.tenant, sessions)
        if not done:
            logger.warning("a KV purge is waiting for its server", extra={"upstream": order.meta["upstream"]})
        return done
