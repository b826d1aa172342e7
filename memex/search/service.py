"""The one door to search. It is cheap to import and to make: what is heavy loads when it is first needed."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from memex.config.recall import IndexSettings, RecallPolicy
from memex.config.schema import Config
from memex.errors import BadInput, ConfigError, NotFound
from memex.policies.recall import tools
from memex.policies.recall.tools import Filters, Hit, Opening, ToolOutput
from memex.policies.situation import Recall, Situation
from memex.search.disk.base import VectorStore, key_of
from memex.search.disk.embedded import LocalStore
from memex.search.health import Health
from memex.search.ingest.scheduler import Ingestion
from memex.search.scope import Pool, PoolSource
from memex.search.workspaces import Workspaces

if TYPE_CHECKING:
    from memex.policies.recall.profile import Statement
    from memex.policies.recall.ranking import Candidates
    from memex.policies.recall.selector import Selector
    from memex.policies.text.chunker import Chunker
    from memex.policies.text.triples import Extractor, Fact
    from memex.search.gather import OtherSessions
    from memex.search.ingest.indexer import Indexer
    from memex.search.models.encoder import Encoder
    from memex.search.models.learned import Selectors
    from memex.search.retrieval import Retrieval

logger = logging.getLogger(__name__)

_FORMAT = 2
"""Goes up whenever the chunker or the analyzer would give other rows."""
_SHAPING = {"encoder", "encoder_file", "pooling", "text_prefix", "chunk_tokens", "overlap_tokens", "triples"}


class Steps(NamedTuple):
    """Replacements for the built-in steps."""

    chunker: "Chunker | None" = None
    encoder: "Encoder | None" = None
    extractor: "Extractor | None" = None
    store: VectorStore | None = None
    selectors: "Mapping[str, Selector] | None" = None
    """By the name that a policy gives. Any other name gets the built-in one."""


class _Loaded(NamedTuple):
    indexer: "Indexer"
    retrieval: "Retrieval"
    hybrid: "Selector"
    selectors: "Selectors"


def layout(settings: IndexSettings) -> str:
    """Differs between settings under which stored rows would differ."""
    return f"{_FORMAT}-{key_of(settings.model_dump_json(include=_SHAPING)):x}"


def open_store(config: Config) -> VectorStore:
    """The persistent index that a configuration asks for."""
    index = config.index
    if config.database_url is None:
        return LocalStore(config.data_dir / "index", layout(index), index.segments_mib << 20, index.segment_chunks)
    from memex.search.disk.pgvector import PostgresStore

    return PostgresStore(config.database_url.get_secret_value(), config.storage.timeout_s, layout(index))


class Memory:
    """Thread-safe. `observe` and `status` never block; the rest belongs in a worker thread."""

    def __init__(self, config: Config, source: PoolSource, steps: Steps | None = None) -> None:
        settings = self._settings = config.index
        self._source, self._steps, self._data_dir = source, steps or Steps(), config.data_dir
        self._store = self._steps.store or open_store(config)
        self._health, self._workspaces = Health(), Workspaces(source, self._store, self._forgotten_elsewhere)
        self._ingestion = Ingestion(
            settings, source, self._store, self._health, lambda *job: self._load().indexer.run(*job)
        )
        self._loading = threading.Lock()
        self._loaded: _Loaded | None = None

    def _load(self) -> _Loaded:
        if self._loaded is None:
            with self._loading:
                self._loaded = self._loaded or self._assemble()
        return self._loaded

    def _assemble(self) -> _Loaded:
        from memex.policies.recall.selector import Selector
        from memex.policies.text.chunker import LineChunker
        from memex.policies.text.triples import PatternExtractor
        from memex.search.gather import Gatherer
        from memex.search.hot.cache import HotIndexes
        from memex.search.ingest.indexer import Indexer
        from memex.search.models.embedding import Embeddings
        from memex.search.models.learned import Selectors
        from memex.search.retrieval import Retrieval

        settings, steps = self._settings, self._steps
        chunker = steps.chunker or LineChunker(settings.chunk_tokens, settings.overlap_tokens)
        extractor = (steps.extractor or PatternExtractor()) if settings.triples else None
        hot = HotIndexes(chunker, extractor, settings.hot_mib << 20)
        embeddings = Embeddings(settings, self._store, self._health, self._ingestion.rescan, steps.encoder)
        parts = self._store, hot, embeddings, self._health
        return _Loaded(
            Indexer(*parts, self._source),
            Retrieval(settings, Gatherer(*parts, settings.hot_tokens)),
            Selector(),
            Selectors(self._data_dir),
        )

    def start(self) -> None:
        """Begin to ingest in the background, starting with whatever an earlier run left undone."""
        self._ingestion.start()

    def close(self) -> None:
        self._ingestion.close()

    def reindex(self) -> None:
        """Rebuild the persistent index from the archive, in the background; `status` tells how much is left."""
        self._ingestion.rebuild()

    def rescan(self) -> None:
        """Take in what has come into the archive by other ways than requests. Does not block."""
        self._workspaces.reread()
        self._ingestion.rescan()

    def compact(self) -> None:
        """Return once no file of the index holds anything that was forgotten."""
        for tenant in self._source.tenants():
            self._ingestion.drop_strays(tenant)
        self._store.upkeep(thorough=True)

    def _forgotten_elsewhere(self, tenant: str) -> None:
        if self._loaded:
            self._loaded.indexer.hot.drop(tenant, None)
            self._loaded.indexer.embeddings.forget()

    def observe(self, pool: Pool, *, paged: bool) -> None:
        """Take note of an archived request. `paged` says that something has left its view."""
        if pool.session not in self._ingestion.forgotten:
            self._workspaces.note(pool)
            self._ingestion.observe(pool, paged)

    def has_workspace_pages(self, pool: Pool) -> bool:
        """Whether another session has put anything into the pool's workspace."""
        group = self._workspaces.of(pool)
        return group is not None and any(group.shares(member, pool) for member in group.newest())

    def _around(self, pool: Pool, *, output: bool) -> "OtherSessions | None":
        from memex.search.gather import OtherSessions

        group = self._workspaces.of(pool)
        return OtherSessions(group, (pool.user, pool.workspace), True, pool, output) if group else None

    def _scope(
        self, tenant: str, session: str | None, workspace: str | None, user: str | None
    ) -> "tuple[Pool | None, OtherSessions | None]":
        """What a caller outside any conversation has named."""
        from memex.search.gather import OtherSessions

        pool = None
        if session is not None:
            info = next((info for info in self._source.sessions(tenant) if info.id == session), None)
            if info is None or user not in (None, info.user):
                raise NotFound(f"There is no session {session!r}.")
            pages = self._source.pages(tenant, session)
            pool = Pool(tenant, info.user, workspace, info.agent, info.tree, session, info.name, pages)
            return pool, self._around(pool, output=True)
        group = self._workspaces.named(tenant, workspace, user)
        return None, OtherSessions(group, (user, workspace), workspace is not None) if group else None

    def recall(self, pool: Pool, situation: Situation, policy: RecallPolicy) -> Recall:
        """Gate, search, rank and pack. Whatever is broken costs only what it would have found."""
        try:
            loaded = self._load()
            given = (self._steps.selectors or {}).get(policy.selector)
            selector, broken = (given, None) if given else loaded.selectors.choose(pool.tenant, policy, loaded.hybrid)
            recall = loaded.retrieval.recall(pool, self._around(pool, output=False), situation, policy, selector)
        except Exception:  # Recall is never the reason that a request fails.
            logger.exception("recall failed", extra={"session": pool.session})
            return Recall(degraded="recall")
        return replace(recall, degraded=self._health.degraded or broken)

    def candidates(self, pool: Pool, situation: Situation) -> "Candidates | None":
        """What the reranker would be given, whatever the gate says: for baselines and for training."""
        loaded = self._load()
        found = loaded.retrieval.matches(pool, self._around(pool, output=False), situation)
        return loaded.hybrid.filter.keep(*found) if found else None

    def run_tool(
        self, pool: Pool, tool: Literal["search", "open"], arguments: str, budget_tokens: int, in_view: frozenset[str]
    ) -> ToolOutput:
        """What the model gets back from a memory tool: quoted, within budget, and a short error for bad arguments."""
        try:
            retrieval, others = self._load().retrieval, self._around(pool, output=True)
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
        return self._load().retrieval.search(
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
        return tools.render_pages(self._load().retrieval.open(pool, others, asked), asked.offset, budget_tokens)

    def profile(self, tenant: str, user: str, workspace: str, asker: Pool | None = None) -> "list[Statement]":
        """What an end user has said that is meant to last, strongest first; for an `asker`, in other sessions."""
        from memex.search import profiles
        from memex.search.gather import OtherSessions

        group = self._workspaces.named(tenant, workspace, user)
        if group is None:
            return []
        # What a subagent gets as the user's words are its parent's.
        others = OtherSessions(group, (user, workspace), True, asker, False, lambda member: not member.agent)
        return profiles.read(self._load().retrieval.gatherer, others, self._settings.catch_up_s)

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
        if not self._settings.triples:
            raise ConfigError("Facts are not extracted. Set `index.triples: true`.")
        return self._load().retrieval.facts(*self._scope(tenant, session, workspace, user), subject)

    def forget(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str]) -> None:
        """Purge what the archive has deleted. `page_ids` are the pages that no other session reaches."""
        self._ingestion.forgotten.extend(sessions)
        self._purge(tenant, sessions, page_ids)

    def index_again(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str]) -> None:
        """Purge pages that the archive has deleted out of sessions that live on."""
        self._purge(tenant, sessions, page_ids)
        self.rescan()

    def _purge(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str]) -> None:
        def purge() -> None:
            if self._loaded:
                self._loaded.indexer.hot.drop(tenant, frozenset(page_ids))
                self._loaded.indexer.embeddings.forget()

        self._workspaces.forget(tenant, sessions)
        self._ingestion.forget(tenant, sessions, purge)

    def status(self, *, waiting: bool = True) -> dict[str, object]:
        """Work that was put off is begun for a caller who is `waiting`."""
        return {
            "index_backlog": self._ingestion.backlog(waiting=waiting),
            "degraded": self._health.degraded,
            "index_problems": self._health.problems.copy(),
            "index_hot_bytes": self._loaded.indexer.hot.size_bytes if self._loaded else 0,
        }
