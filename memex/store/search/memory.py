"""The one door to search."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from memex.config.recall import IndexSettings, RecallPolicy
from memex.errors import BadInput
from memex.policies.recall import query as queries
from memex.policies.recall import tools
from memex.policies.recall.chunker import LineChunker
from memex.policies.recall.excerpts import GAP, excerpt
from memex.policies.recall.selector import Selector
from memex.policies.recall.tools import Hit, ToolOutput
from memex.policies.situation import Recall, Situation
from memex.store.search.index import Index
from memex.store.search.matching import Part, match
from memex.store.search.pools import Pool, PoolSource


class Memory:
    def __init__(self, settings: IndexSettings, data_dir: Path, source: PoolSource) -> None:
        self._source = source
        self._indexes: dict[tuple[str, str], Index] = {}
        self._selector = Selector()

    def start(self) -> None:
        pass

    def close(self) -> None:
        pass

    def observe(self, pool: Pool, *, paged: bool) -> None:
        pass

    def has_workspace_pages(self, pool: Pool) -> bool:
        return False

    def _part(self, pool: Pool) -> Part:
        index = self._indexes.setdefault((pool.tenant, pool.tree), Index(LineChunker()))
        return Part(index, index.follow(pool.pages))

    def recall(self, pool: Pool, situation: Situation, policy: RecallPolicy) -> Recall:
        if not pool.pages or (policy.gate and not self._selector.gate.opens(situation)):
            return Recall()
        query = queries.from_situation(situation)
        return self._selector.select(
            match([self._part(pool)], query, None, situation.in_view), query, situation, policy
        )

    def _hits(self, parts: list[Part], text: str, limit: int, session: str, in_view: frozenset[str]) -> list[Hit]:
        query = queries.from_text(text)
        matches = match(parts, query, None, in_view)
        candidates, confidence = self._selector.rank(matches, query)
        hits = []
        for which in np.argsort(-confidence):
            at = int(candidates.pages[which])
            if not matches.in_view[at] and len(hits) < limit:
                source = matches.source(at)
                page, part = source.page, GAP.join(excerpt(source, matches.chunk_scores(), 160))
                hits.append(
                    Hit(
                        page.id,
                        source.origin or session,
                        page.position,
                        page.role,
                        page.time,
                        float(confidence[which]),
                        part,
                    )
                )
        return hits

    def run_tool(
        self, pool: Pool, tool: Literal["search", "open"], arguments: str, budget_tokens: int, in_view: frozenset[str]
    ) -> ToolOutput:
        try:
            if tool == "search":
                text, limit = tools.search_arguments(arguments)
                hits = self._hits([self._part(pool)], text, limit, pool.session, in_view)
                return tools.render_hits(hits, pool.session, budget_tokens)
            name, offset = tools.open_arguments(arguments)
            pages = [
                (page, page.text)
                for page in pool.pages
                if (page.id == name if isinstance(name, str) else page.position < name.stop and page.end > name.start)
            ]
            if not pages:
                raise BadInput("there is no such page")
            return tools.render_pages(pages, "", offset, budget_tokens)
        except BadInput as error:
            return tools.error(str(error), budget_tokens)

    def search(
        self,
        tenant: str,
        query: str,
        *,
        session: str | None = None,
        workspace: str | None = None,
        user: str | None = None,
        limit: int = 10,
    ) -> list[Hit]:
        parts = []
        for info in self._source.sessions(tenant):
            if session in (None, info.id) and workspace in (None, info.workspace) and user in (None, info.user):
                index = self._indexes.setdefault((tenant, info.tree), Index(LineChunker()))
                numbers = index.add(self._source.pages(tenant, info.id))
                parts.append(Part(index, numbers, [info.id] * len(numbers)))
        return self._hits(parts, query, limit, "", frozenset()) if parts else []

    def forget(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str]) -> None:
        self._indexes.clear()

    def status(self) -> dict[str, object]:
        return {"index_backlog": 0, "degraded": None}
