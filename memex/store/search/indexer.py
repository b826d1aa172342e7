"""Indexing one session, a slice at a time: chunks, then vectors, then triples."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from memex.policies.pages import Page
from memex.policies.recall.analyzer import terms
from memex.store.search.durable import Batch, Mark, PageRow, VectorStore, key_of
from memex.store.search.embedding import Embeddings
from memex.store.search.health import Health
from memex.store.search.hot import HotIndexes
from memex.store.search.ingestion import Job
from memex.store.search.secrets import redact

_SLICE_TOKENS = 3000
_SLICE_CHUNKS = 48
_FILL_S = 0.25
_OPEN_PAGES = 10
"""How far back a history may still be regrouped, or its last reply replaced."""


def _slices(pages: Sequence[Page], places: list[int]) -> Iterator[list[int]]:
    part: list[int] = []
    size = 0
    for at in places:
        part.append(at)
        if (size := size + pages[at].tokens) >= _SLICE_TOKENS:
            yield part
            part, size = [], 0
    if part:
        yield part


@dataclass(frozen=True, slots=True)
class Indexer:
    store: VectorStore
    hot: HotIndexes
    embeddings: Embeddings
    health: Health

    def run(self, job: Job, pages: Sequence[Page], batch: Batch) -> Iterator[None]:
        """Put into `batch` what is not stored yet. At each yield the work may pause, or be dropped for good."""
        tenant = job.tenant
        if job.embed and self.embeddings.encoder(download=True) is None:
            while self.embeddings.downloading:
                time.sleep(0.05)
                yield
        embed = job.embed and self.embeddings.encoder() is not None
        index = self.hot.get(tenant, job.tree) if job.hot else None
        numbers = index.follow(pages) if index else np.empty(0, np.intp)
        start, known = 0, dict[str, PageRow]()
        with self.health.guard("index"):
            mark = batch.marks.get(job.session) or self.store.marks(tenant, [job.session]).get(job.session)
            if mark and mark.embedded >= embed:
                start = max(0, min(mark.pages, len(pages)) - _OPEN_PAGES)
            known.update(self.store.pages(tenant, [page.id for page in pages[start:]]))

        def row(at: int, embedded: bool) -> PageRow:
            page = pages[at]
            return PageRow(page.id, page.entries[-1].id[:12], job.session, job.shelf, at == len(pages) - 1, embedded)

        todo = []
        for at in range(len(pages) - 1, start - 1, -1):
            old = batch.pages.get(pages[at].id) or known.get(pages[at].id)
            if old is None or old.embedded < embed or old.version != (new := row(at, old.embedded)).version:
                todo.append(at)
            elif old != new:
                batch.pages[new.id] = new
        # What users said is the likeliest to be asked for, and the shortest.
        todo.sort(key=lambda at: pages[at].role != "user")
        complete = embed
        for part in _slices(pages, todo):
            texts = {at: redact(pages[at].text) if job.shared else pages[at].text for at in part}
            chunks = [
                (at, key_of(tenant, text[low:high]), text[low:high], wanted)
                for at, text in texts.items()
                for low, high, wanted in self.hot.chunker.split(text, pages[at].role)
            ]
            vectors: dict[int, bytes] = {}
            missing = [(key, text) for _, key, text, wanted in chunks if wanted and embed]
            for low in range(0, len(missing), _SLICE_CHUNKS):
                vectors |= self.embeddings.of_texts(tenant, dict(missing[low : low + _SLICE_CHUNKS]))
                if low + _SLICE_CHUNKS < len(missing):
                    yield
            embedded = embed and len(vectors) == len(dict(missing))
            complete &= embedded
            batch.pages.update((pages[at].id, row(at, embedded)) for at in part)
            batch.links += [(key, pages[at].id) for at, key, _, _ in chunks]
            batch.words.update(((key, job.shelf), terms(text)) for _, key, text, _ in chunks)
            batch.vectors.update(((key, job.shelf), vector) for key, vector in vectors.items())
            if extractor := self.hot.extractor:
                for at, text in texts.items():
                    triples = extractor.extract(text, pages[at].role)
                    batch.links += [(key_of(tenant, "subject", triple.subject), pages[at].id) for triple in triples]
            if index:
                self.embeddings.fill(tenant, index, numbers[part], 0, stored=False)
            yield
        while index and not self.embeddings.fill(tenant, index, numbers, _FILL_S):
            yield
        self.hot.weigh(tenant, job.tree)
        batch.marks[job.session] = Mark(job.tree, job.head, len(pages), complete)
