"""Changes to the archive outside a conversation, carried through to the search index, the quotas and vLLM's caches."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from memex.dialects.blanks import blank
from memex.engine.engine import Engine
from memex.proxy.quotas import Quotas
from memex.proxy.settings import LiveSettings
from memex.proxy.upstream.vllm_servers import VllmServers
from memex.store.archive import Located, SessionInfo
from memex.store.maintenance import deleting, forgetting
from memex.store.maintenance.forgetting import Forgotten

Deleted = tuple[Forgotten, bool]
"""What a deletion removed, and whether every vLLM server has purged it yet."""


@dataclass(frozen=True)
class Keeper:
    """Deletes from the archive, and does the bookkeeping around an import."""

    _settings: LiveSettings
    _engine: Engine
    _quotas: Quotas
    _vllm: VllmServers

    async def forget(self, tenant: str, sessions: Collection[SessionInfo]) -> Deleted:
        """Delete sessions at somebody's request."""
        archive, index = self._engine.archive, self._engine.memory.index
        return await self._delete(tenant, partial(forgetting.forget, archive, tenant, sessions, index.forget))

    async def expire(self, tenant: str, sessions: Collection[SessionInfo]) -> Deleted:
        """Delete sessions because of their age."""
        archive, index = self._engine.archive, self._engine.memory.index
        return await self._delete(tenant, partial(forgetting.remove, archive, tenant, sessions, index.forget))

    async def erase(self, tenant: str, user: str) -> Deleted:
        """Delete all that is kept of an end user."""
        archive, index = self._engine.archive, self._engine.memory.index
        return await self._delete(tenant, partial(forgetting.erase, archive, tenant, user, index.forget))

    async def delete_page(self, found: Located, line: str | None = None) -> Deleted:
        """Delete one page, or one line of it."""
        archive, index = self._engine.archive, self._engine.memory.index
        work = partial(deleting.delete_page, archive, found, blank, index.index_again, line)
        return await self._delete(found.session.tenant, work)

    async def check_storage(self, tenant: str) -> None:
        """Raise `OverQuota` if the tenant may store no more. A tenant that is no longer configured has no quota."""
        if tenant in (config := self._settings.config).tenants:
            await self._quotas.check_storage(config, tenant)

    def archive_imported(self) -> None:
        """Index what an imported archive has added, and send the purges that it may hold."""
        self._engine.memory.index.rescan()
        self._vllm.purges_waiting = True

    async def _delete(self, tenant: str, work: Callable[[], Forgotten]) -> Deleted:
        gone = await self._engine.blocking(work)
        self._quotas.remeasure(tenant)
        return gone, await self._vllm.forget(self._settings.config, tenant, [*gone.sessions, *gone.quoting_sessions])
