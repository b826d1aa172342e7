"""Asking the archive: recall, search and the memory tools. It is cheap to import and to make."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from memex.config.recall import RecallPolicy
from memex.config.schema import Config
from memex.errors import BadInput, ConfigError, NotFound
from memex.policies.recall import tools
from memex.policies.recall.tools import Filters, Hit, Opening, ToolOutput
from memex.policies.situation import Recall, Situation
from memex.search.indexes import Components, Indexes
from memex.search.scope import Pool, PoolSource

if TYPE_CHECKING:
    from memex.policies.recall.profile import Statement
    from memex.policies.recall.ranking import Candidates
    from memex.policies.text.triples import Fact
    from memex.search.gather import OtherSessions

logger = logging.getLogger(__name__)


class Memory:
    """Thread-safe, and blocking. It only reads: whatever changes an index goes through `index`."""

    def __init__(self, config: Config, source: PoolSource, components: Components | None = None) -> None:
        self.index = Indexes(config, source, components)

    def has_workspace_pages(self, pool: Pool) -> bool:
        """Whether another session has put anything into the pool's workspace."""
        group = self.index.workspaces.of(pool)
        return group is not None and any(group.shares(member, pool) for member in group.newest())

    def _around(self, pool: Pool, *, output: bool) -> "OtherSessions | None":
        from memex.search.gather import OtherSessions

        group = self.index.workspaces.of(pool)
        return OtherSessions(group, (pool.user, pool.workspace), True, pool, output) if group else None

    def _scope(
        self, tenant: str, session: str | None, workspace: str | None, user: str | None
    ) -> "tuple[Pool | None, OtherSessions | None]":
        """Resolve the session and the workspace that an API caller has named."""
        from memex.search.gather import OtherSessions

        pool = None
        if session is not None:
            info = next((info for info in self.index.source.sessions(tenant) if info.id == session), None)
            if info is None or user not in (None, info.user):
                raise NotFound(f"There is no session {session!r}.")
            pages = self.index.source.pages(tenant, session)
            pool = Pool(tenant, info.user, workspace, info.agent, info.tree, session, info.name, pages)
            return pool, self._around(pool, output=True)
        group = self.index.workspaces.named(tenant, workspace, user)
        return None, OtherSessions(group, (user, workspace), workspace is not None) if group else None

    def recall(self, pool: Pool, situation: Situation, policy: RecallPolicy) -> Recall:
        """Gate, search, rank and pack. If a part is broken, the result is marked as degraded and nothing is raised."""
        try:
            loaded = self.index.load()
            given = (self.index.components.selectors or {}).get(policy.selector)
            selector, broken = (given, None) if given else loaded.selectors.choose(pool.tenant, policy, loaded.hybrid)
            recall = loaded.retrieval.recall(pool, self._around(pool, output=False), situation, policy, selector)
        except Exception:  # Recall is never the reason that a request fails.
            logger.exception("recall failed", extra={"session": pool.session})
            return Recall(degraded="recall")
        return replace(recall, degraded=self.index.health.degraded or broken)

    def candidates(self, pool: Pool, situation: Situation) -> "Candidates | None":
        """Return the pages that the reranker would get, whatever the gate says, for baselines and for training."""
        loaded = self.index.load()
        found = loaded.retrieval.matches(pool, self._around(pool, output=False), situation)
        return loaded.hybrid.filter.keep(*found) if found else None

    def run_tool(
        self, pool: Pool, tool: Literal["search", "open"], arguments: str, budget_tokens: int, in_view: frozenset[str]
    ) -> ToolOutput:
        """What the model gets back from a memory tool: quoted, within budget, and a short error for bad arguments."""
        try:
            retrieval, others = self.index.load().retrieval, self._around(pool, output=True)
            if tool == "search":
                hits = retrieval.search(
                    pool.tenant, pool, others, *tools.search_arguments(arguments), in_view, patient=False
                )
                return tools.render_hits(hits, pool.session, budget_tokens)
            asked = tools.open_arguments(arguments)
            return tools.render_pages(retrieval.open(pool, others, asked), asked.offset, budget_tokens)
        except BadInput as error:
            return tools.error(str(error), budget_tokens)

    def search(
        self,
        tenant: str,
        query: str,
        filters: Filters | None = None,
        /,
        *,
        session: str | None = None,
        workspace: str | None = None,
        user: str | None = None,
        limit: int = 10,
    ) -> list[Hit]:
        """Best first: in one session, one workspace, both, or with neither named in all that the tenant has."""
        pool, others = self._scope(tenant, session, workspace, user)
        return self.index.load().retrieval.search(
            tenant, pool, others, query, limit, filters or Filters(), frozenset(), patient=True
        )

    def open(
        self,
        tenant: str,
        asked: Opening,
        budget_tokens: int,
        *,
        session: str | None = None,
        workspace: str | None = None,
        user: str | None = None,
    ) -> ToolOutput:
        """A page by its id, or by positions in a session, within the scope that `search` would have."""
        pool, others = self._scope(tenant, session, workspace, user)
        return tools.render_pages(self.index.load().retrieval.open(pool, others, asked), asked.offset, budget_tokens)

    def profile(self, tenant: str, user: str, workspace: str, asker: Pool | None = None) -> "list[Statement]":
        """What an end user has said that is meant to last, strongest first; for an `asker`, in other sessions."""
        from memex.search import profiles
        from memex.search.gather import OtherSessions

        group = self.index.workspaces.named(tenant, workspace, user)
        if group is None:
            return []
        # What a subagent gets as the user's words are its parent's.
        others = OtherSessions(group, (user, workspace), True, asker, False, lambda member: not member.agent)
        return profiles.read(self.index.load().retrieval.gatherer, others, self.index.settings.catch_up_s)

    def facts(
        self,
        tenant: str,
        subject: str,
        *,
        session: str | None = None,
        workspace: str | None = None,
        user: str | None = None,
    ) -> "list[Fact]":
        """All that was stated of exactly this subject, oldest first."""
        if not self.index.settings.triples:
            raise ConfigError("Facts are not extracted. Set `index.triples: true`.")
        return self.index.load().retrieval.facts(*self._scope(tenant, session, workspace, user), subject)
