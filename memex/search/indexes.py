"""Keeping the indexes up with the archive: taking in new pages, forgetting deleted ones, and rebuilding."""

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from memex.config.recall import IndexSettings
from memex.config.schema import Config
from memex.search.disk.base import VectorStore, key_of
from memex.search.disk.embedded import LocalStore
from memex.search.health import Health
from memex.search.ingest.scheduler import Ingestion
from memex.search.scope import Pool, PoolSource
from memex.search.workspaces import Workspaces

if TYPE_CHECKING:
    from memex.policies.recall.selector import Selector
    from memex.policies.text.chunker import Chunker
    from memex.policies.text.triples import Extractor
    from memex.search.ingest.indexer import Indexer
    from memex.search.models.encoder import Encoder
    from memex.search.models.learned import Selectors
    from memex.search.retrieval import Retrieval


_FORMAT = 2
"""Goes up whenever the chunker or the analyzer would give other rows."""
_SHAPING = {"encoder", "encoder_file", "pooling", "text_prefix", "chunk_tokens", "overlap_tokens", "triples"}


class Components(NamedTuple):
    """Replacements for the built-in components."""

    chunker: "Chunker | None" = None
    encoder: "Encoder | None" = None
    extractor: "Extractor | None" = None
    store: VectorStore | None = None
    selectors: "Mapping[str, Selector] | None" = None
    """By the name that a policy gives. Any other name gets the built-in one."""


class Loaded(NamedTuple):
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


class Indexes:
    """Thread-safe. `observe` and `status` never block; the rest belongs in a worker thread."""

    def __init__(self, config: Config, source: PoolSource, components: Components | None = None) -> None:
        settings = self.settings = config.index
        self.source, self.components, self._data_dir = source, components or Components(), config.data_dir
        self._store = self.components.store or open_store(config)
        self.health, self.workspaces = Health(), Workspaces(source, self._store, self._forgotten_elsewhere)
        self._ingestion = Ingestion(
            settings, source, self._store, self.health, lambda *job: self.load().indexer.run(*job)
        )
        self._loading = threading.Lock()
        self._loaded: Loaded | None = None

    def load(self) -> Loaded:
        """The parts that are slow to import and to make, which wait until they are first needed."""
        if self._loaded is None:
            with self._loading:
                self._loaded = self._loaded or self._assemble()
        return self._loaded

    def _assemble(self) -> Loaded:
        from memex.policies.recall.selector import Selector
        from memex.policies.text.chunker import LineChunker
        from memex.policies.text.triples import PatternExtractor
        from memex.search.gather import Gatherer
        from memex.search.hot.cache import HotIndexes
        from memex.search.ingest.indexer import Indexer
        from memex.search.models.embedding import Embeddings
        from memex.search.models.learned import Selectors
        from memex.search.retrieval import Retrieval

        settings, components = self.settings, self.components
        chunker = components.chunker or LineChunker(settings.chunk_tokens, settings.overlap_tokens)
        extractor = (components.extractor or PatternExtractor()) if settings.triples else None
        hot = HotIndexes(chunker, extractor, settings.hot_mib << 20)
        embeddings = Embeddings(settings, self._store, self.health, self._ingestion.rescan, components.encoder)
        parts = self._store, hot, embeddings, self.health
        return Loaded(
            Indexer(*parts, self.source),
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
        self.workspaces.reread()
        self._ingestion.rescan()

    def compact(self) -> None:
        """Return once no file of the index holds anything that was forgotten."""
        for tenant in self.source.tenants():
            self._ingestion.drop_strays(tenant)
        self._store.upkeep(thorough=True)

    def _forgotten_elsewhere(self, tenant: str) -> None:
        if self._loaded:
            self._loaded.indexer.hot.drop(tenant, None)
            self._loaded.indexer.embeddings.forget()

    def observe(self, pool: Pool, *, paged: bool) -> None:
        """Take note of an archived request. `paged` says that something has left its view."""
        if pool.session not in self._ingestion.forgotten:
            self.workspaces.note(pool)
            self._ingestion.observe(pool, paged)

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

        self.workspaces.forget(tenant, sessions)
        self._ingestion.forget(tenant, sessions, purge)

    def status(self, *, waiting: bool = True) -> dict[str, object]:
        """Work that was put off is begun for a caller who is `waiting`."""
        return {
            "index_backlog": self._ingestion.backlog(waiting=waiting),
            "degraded": self.health.degraded,
            "index_problems": self.health.problems.copy(),
            "index_hot_bytes": self._loaded.indexer.hot.size_bytes if self._loaded else 0,
        }
