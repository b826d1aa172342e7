"""What the persistent index stores of a page: its words, its vectors and the subjects that it states something of.

A workspace's pages are recalled from there, so they are stored chunk by chunk, as the index in memory has them. Other
pages are read from there only by a search of the whole tenant, which ranks what it finds again in memory. Their words
are stored in longer runs, which takes a fifth of the rows, and only what was typed gets a vector.
"""

from array import array
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_64_intdigest

from memex.policies.pages import Page
from memex.policies.recall import profile
from memex.policies.text.analyzer import terms
from memex.search.disk.base import Batch, key_of
from memex.search.hot.cache import HotIndexes
from memex.search.ingest.job import Job
from memex.search.models.embedding import Embeddings, unpack
from memex.search.secrets import redact

_RUN_TERMS = 192
_ENCODED_CHUNKS = 48
"""How many chunks go through the encoder between two chances to pause."""


@dataclass(slots=True)
class Rows:
    """Adds some pages of one job to a batch."""

    job: Job
    batch: Batch
    hot: HotIndexes
    embeddings: Embeddings
    _exact: dict[int, str] = field(default_factory=dict)
    _rough: dict[int, str] = field(default_factory=dict)
    """These two are the texts that need a vector, by their chunks' keys."""

    def add(self, pages: Sequence[Page], *, embed: bool) -> Generator[None, None, bool]:
        """True if `embed` is set and each chunk that should have a vector has one. It may pause at each yield."""
        tenant, typed = self.job.tenant, list[tuple[Page, str, dict[int, str]]]()
        for page in pages:
            text = redact(page.text) if self.job.in_workspace else page.text
            if self.job.in_workspace:
                keys, said = self._shared(page, text, embed)
                typed += [(page, text, said)] if page.role == "user" and said else []
            else:
                keys = self._private(page, embed)
            if extractor := self.hot.extractor:
                keys += [key_of(tenant, "subject", triple.subject) for triple in extractor.extract(text, page.role)]
            self.batch.links += [(key, page.id, page.time) for key in keys]
        yield from self._add_vectors()
        subject = key_of(tenant, "subject", profile.SUBJECT)
        self.batch.links += [
            (subject, page.id, page.time) for page, text, said in typed if self._states(page, text, said)
        ]
        return embed and {*self._exact, *self._rough} <= self.batch.vectors.keys()

    def _shared(self, page: Page, text: str, embed: bool) -> tuple[list[int], dict[int, str]]:
        """The keys of a workspace page's chunks, and by key the text of those that are not bulk."""
        keys, said = [], dict[int, str]()
        for chunk in self.hot.chunker.split(text, page.role):
            piece = text[chunk.start : chunk.end]
            keys.append(key := key_of(self.job.tenant, piece))
            self.batch.words[key] = terms(piece)
            if embed and chunk.embed:
                (self._rough if chunk.bulk else self._exact)[key] = text[slice(*chunk.core)]
            if not chunk.bulk:
                said[key] = piece
        return keys, said

    def _private(self, page: Page, embed: bool) -> list[int]:
        """The keys of the rows of a page that is in no workspace."""
        text, seed = page.text, key_of(self.job.tenant)
        found = array("i", terms(text))
        runs = (found[start : start + _RUN_TERMS] for start in range(0, len(found), _RUN_TERMS))
        words = {xxh3_64_intdigest(run.tobytes(), seed) >> 1: run for run in runs}
        self.batch.words |= words
        chunks = self.hot.chunker.split(text, page.role) if embed and page.role != "tool" else ()
        exact = {
            key_of(self.job.tenant, text[chunk.start : chunk.end]): text[slice(*chunk.core)]
            for chunk in chunks
            if chunk.embed and not chunk.bulk
        }
        self._exact |= exact
        return [*words, *exact]

    def _add_vectors(self) -> Generator[None, None, None]:
        batch, exact = self.batch, list(self._exact.items())
        for low in range(0, len(exact), _ENCODED_CHUNKS):
            if low:
                yield
            batch.vectors |= self.embeddings.of_texts(self.job.tenant, dict(exact[low : low + _ENCODED_CHUNKS]))
        if self._rough and (rough := self.embeddings.rough(list(self._rough.values()))) is not None:
            made = dict(zip(self._rough, (row.tobytes() for row in rough.astype(np.float16)), strict=True))
            batch.vectors = made | batch.vectors

    def _states(self, page: Page, text: str, chunks: dict[int, str]) -> bool:
        """Whether the page may hold a statement for its user's profile."""
        known = {piece: self.batch.vectors[key] for key, piece in chunks.items() if key in self.batch.vectors}
        chances = self.embeddings.lasting(unpack(list(known.values()))).tolist() if known else []
        return bool(profile.candidates(page, text, zip(known, chances, strict=True)))
