"""Indexing one session, a slice at a time: chunks, then vectors, then triples."""

import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from memex.policies.pages import Page
from memex.policies.recall.matches import Ints
from memex.search.disk.base import Batch, Mark, PageRow, VectorStore
from memex.search.health import Health
from memex.search.hot.cache import HotIndexes
from memex.search.hot.index import Index
from memex.search.ingest.job import Job, Phase
from memex.search.ingest.rows import Rows
from memex.search.models.embedding import Embeddings
from memex.search.scope import PoolSource
from memex.search.sharing import Reworded, as_shared

_SLICE_TOKENS = 3000
_WRITE_S, _WRITE_LINKS = 2.0, 2048
_FILL_S, _HOT_PAGES = 0.25, 250
_OPEN_PAGES = 10
"""How far back a history may still be regrouped, or its last reply replaced."""
_WORDS_FIRST_TOKENS = 250_000
"""More than this is stored by its words before any of it waits for the encoder."""


class _Outdated(Exception):
    """Rows were removed under a job, so what it took for stored may not be."""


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
    source: PoolSource

    def run(self, job: Job, pages: Sequence[Page]) -> Iterator[None]:
        """Store what is not stored yet. At each yield the work may pause, or be dropped for good."""
        if job.embeds and self.embeddings.encoder(download=True) is None:
            if self.embeddings.downloading:
                yield from self._store(job, pages, False, None)
            while self.embeddings.downloading:
                time.sleep(0.05)
                yield
        hot = (yield from self._follow(job, pages)) if job.hot else None
        yield from self._store(job, pages, job.embeds and self.embeddings.encoder() is not None, hot)
        if hot:
            yield from self._fill(job, *hot)

    def _fill(self, job: Job, index: Index, numbers: Ints) -> Iterator[None]:
        """What storing did not bring: rough vectors, those from an earlier run, and those of unredacted text."""
        for end in range(len(numbers), 0, -_HOT_PAGES):
            some = numbers[max(0, end - _HOT_PAGES) : end]
            if len(index.wanted(some)) or len(index.wanted(some, bulk=True)):
                while not self.embeddings.fill(job.tenant, index, some, _FILL_S):
                    yield
                self.hot.weigh(job.tenant, job.tree)
                yield
        self.hot.weigh(job.tenant, job.tree)

    def _follow(self, job: Job, pages: Sequence[Page]) -> Generator[None, None, tuple[Index, Ints]]:
        """The session's index in memory. A long new history goes in from its end, which is asked for first."""
        index = self.hot.of_tree(job.tenant, job.tree, len(pages))
        if len(pages) - len(index.pages) > _HOT_PAGES:
            for end in range(len(pages), _HOT_PAGES, -_HOT_PAGES):
                index.add(pages[end - _HOT_PAGES : end], pages[end - _HOT_PAGES - 1])
                self.hot.weigh(job.tenant, job.tree)
                yield
        numbers = index.follow(pages)
        self.hot.weigh(job.tenant, job.tree)
        return index, numbers

    def _store(self, job: Job, pages: Sequence[Page], embed: bool, hot: tuple[Index, Ints] | None) -> Iterator[None]:
        pages = as_shared(pages) if job.in_workspace else pages
        while pages and job.phase is not Phase.MEMORY_ONLY:
            try:
                while not (yield from self._pass(job, pages, embed, hot)):
                    pass
            except _Outdated:
                yield
            else:
                return

    def _pass(
        self, job: Job, pages: Sequence[Page], embed: bool, hot: tuple[Index, Ints] | None
    ) -> Generator[None, None, bool]:
        """False if it has left the vectors to another pass."""
        tenant, start = job.tenant, 0
        generation = self.store.generation(tenant)
        mark = self.store.marks(tenant, [job.session]).get(job.session)
        if mark and mark.embedded >= embed:
            start = max(0, min(mark.pages, len(pages)) - _OPEN_PAGES)
        known = self.store.pages(tenant, job.shelf, [page.id for page in pages[start:]])
        if words_first := embed and sum(p.tokens for p in pages[start:] if p.id not in known) > _WORDS_FIRST_TOKENS:
            embed = False
        places = self.source.places(tenant, job.tree, pages[start:])

        def row(at: int, embedded: bool) -> PageRow:
            place = () if isinstance(pages[at], Reworded) else places[at - start]
            return PageRow(pages[at].id, pages[at].entries[-1].id[:12], place, embedded)

        batch, todo, complete = Batch(job.session, job.shelf, generation), list[int](), True
        for at in range(len(pages) - 1, start - 1, -1):
            old = known.get(pages[at].id)
            if old is None or old.embedded < embed or old.version != (same := row(at, old.embedded)).version:
                todo.append(at)
            else:
                complete &= old.embedded
                # Written again if it has moved, or if this session may be new to it.
                if old != same or not mark or at >= mark.pages - 1:
                    batch.pages.append(same)
        # What users said is the likeliest to be asked for, and the shortest.
        todo.sort(key=lambda at: pages[at].role != "user")
        written = time.monotonic()
        for part in _slices(pages, todo):
            job.unsaved = True
            embedded = yield from Rows(job, batch, self.hot, self.embeddings).add(
                [pages[at] for at in part], embed=embed
            )
            batch.pages += [row(at, embedded) for at in part]
            complete &= embedded
            if hot and embed:
                self.embeddings.fill(tenant, hot[0], hot[1][np.array(part)], 0, stored=False)
            if len(batch.links) >= _WRITE_LINKS or time.monotonic() >= written + _WRITE_S:
                self._write(job, batch)
                batch, written = Batch(job.session, job.shelf, generation), time.monotonic()
            yield
        if mark and all(page.id != mark.last for page in pages[start:]):
            batch.dropped = mark.last
        complete &= not start or bool(mark and mark.embedded)
        batch.mark = Mark(job.head, len(pages), complete, pages[-1].id)
        self._write(job, batch)
        return not words_first

    def _write(self, job: Job, batch: Batch) -> None:
        job.unsaved = False
        if not self.store.write(job.tenant, batch):
            raise _Outdated
