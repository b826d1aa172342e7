"""The hot index: the chunks, terms and vectors of one pool, in memory.

It only grows. What a query may see is a list of its pages, so forks share one index and none sees its siblings.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from memex.policies.pages import Page
from memex.policies.recall import lines
from memex.policies.recall.matches import FACTS, OUTPUT, USER, Flags, Floats, Ints, Source
from memex.policies.recall.traits import Row, describe
from memex.policies.text.analyzer import terms
from memex.policies.text.chunker import Chunk, Chunker
from memex.policies.text.triples import Extractor, Triple
from memex.search.hot.postings import Postings
from memex.search.models.encoder import Vectors

_SKIPPED, _WANTED, _BULK, _ROUGH, _EMBEDDED = range(5)
"""A chunk that is `_WANTED` becomes `_EMBEDDED`. One of the `_BULK` becomes `_ROUGH`, and may go on from there."""
_EXACT_CHUNKS = 1536
_CENTRE_CHUNKS = 256
_BATCH_TERMS = 1 << 18
_PAGE_BYTES = 1500
_ECHO_CHARS = 8000


class Column:
    """An array that grows at its end."""

    def __init__(self, dtype: DTypeLike, *shape: int) -> None:
        self._room: NDArray[Any] = np.zeros((0, *shape), dtype)
        self.values = self._room

    def resize(self, size: int) -> None:
        if size > len(self._room):
            self._room = np.zeros((size + size // 4 + 16, *self._room.shape[1:]), self._room.dtype)
            self._room[: len(self.values)] = self.values
        self.values = self._room[:size]

    def extend(self, items: Sequence[Any]) -> None:
        start = len(self.values)
        self.resize(start + len(items))
        self.values[start:] = items


class _Analyzed(NamedTuple):
    page: Page
    text: str
    chunks: list[Chunk]
    terms: list[list[int]]
    facts: Row


class Measured(NamedTuple):
    """Some pages of an index against one query. Chunks and pages are numbered from 0 in the order asked for."""

    facts: NDArray[np.void]
    lengths: Ints
    terms: Ints
    chunks: Ints
    """With `terms`, one pair for each occurrence of a query term."""
    cosine: Floats
    page_cosine: Floats
    lasting: Floats
    rough: Flags
    novelty: Ints
    sizes: Ints


def _key(page: Page) -> tuple[str, str, int]:
    """Identify one version of a page. Its id is not enough, since results may join it or its client may reword it."""
    return page.id, page.entries[-1].id, hash((page.tokens, *(entry.message.content_hash for entry in page.entries)))


def _signs(vectors: Vectors) -> NDArray[np.uint64]:
    padded = np.zeros((len(vectors), -(-vectors.shape[1] // 64) * 64), np.bool_)
    padded[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(padded, axis=1).view(np.uint64)


def _novel(novelty: Ints) -> Ints:
    """The places of the newest novel lines, whose cosines are worth computing exactly."""
    return np.flatnonzero(novelty)[-_EXACT_CHUNKS:]


@cache
def _cosine_by_distance(size: int) -> Floats:
    """The likeliest cosine for each number of differing signs, and then NaN."""
    return np.append(np.cos(np.linspace(0, np.pi, size + 1)), np.nan).astype(np.float32)


class Index:
    """Thread-safe. Pages are named by the numbers that `add` returns."""

    def __init__(self, chunker: Chunker, clean: Callable[[str], str] = str, extractor: Extractor | None = None) -> None:
        self._chunker, self._clean, self._extractor = chunker, clean, extractor
        self._triples: dict[str, list[tuple[int, Triple]]] = {}
        self.tokens = 0
        self.pages_when_asked = 0
        self._adding, self._lock = threading.Lock(), threading.Lock()
        self._numbers: dict[tuple[str, str, int], int] = {}
        self._by_id: dict[str, list[int]] = {}
        self._path: tuple[list[Page], Ints] = ([], np.empty(0, np.intp))
        self.pages: list[Page] = []
        self._texts: list[str] = []
        self._text_bytes = 0
        self._facts, self._first, self._norm = Column(FACTS), Column(np.intp), Column(np.float32)
        self._spans, self._page, self._length = Column(np.int32, 2), Column(np.int32), Column(np.int32)
        self._state, self._lasting = Column(np.int8), Column(np.float32)
        self._cores, self._novelty = Column(np.int32, 2), Column(np.int8)
        self._postings = Postings()
        self._codes, self._scale = Column(np.int8, 0), Column(np.float32)
        self._bits: list[Column] = []

    @property
    def size_bytes(self) -> int:
        """With the pages that it keeps alive, which hold their text twice."""
        chunks = len(self._state.values) * 41 + self._codes.values.nbytes * 9 // 8
        return 2 * self._text_bytes + _PAGE_BYTES * len(self.pages) + chunks + self._postings.size_bytes

    def _followed(self, pages: list[Page]) -> Ints:
        """Return the numbers of the leading pages that these share with the path that was last followed."""
        before, numbers = self._path
        shared, step = min(len(before), len(pages)), 1
        # Lists compare by identity first, so a reused prefix costs next to nothing.
        while shared and (pages[shared - 1] is not before[shared - 1] or pages[:shared] != before[:shared]):
            shared, step = max(0, shared - step), step * 2
        return numbers[:shared]

    def follow(self, path: Sequence[Page]) -> Ints:
        """Index a conversation's pages like `add`, but spend time only on those that differ from the last call's."""
        pages = list(path)
        shared = len(known := self._followed(pages))
        numbers = np.concatenate((known, self.add(pages[shared:], pages[shared - 1] if shared else None)))
        self._path = pages, numbers
        return numbers

    def has(self, page: Page) -> bool:
        return _key(page) in self._numbers

    def missing(self, path: Sequence[Page]) -> list[Page]:
        """What `follow` would have to index."""
        return [page for page in path[len(self._followed(list(path))) :] if not self.has(page)]

    def add(self, pages: Sequence[Page], before: Page | None = None) -> Ints:
        """Index the words of those that are new. `before` is the page that the first of them follows."""
        keys = list(map(_key, pages))
        if any(key not in self._numbers for key in keys):
            with self._adding:
                batch: dict[tuple[str, str, int], _Analyzed] = {}
                size, found = 0, list[list[int]]()
                for key, page, earlier in zip(keys, pages, [before, *pages], strict=False):
                    if key in self._numbers or key in batch:
                        found = []
                        continue
                    if earlier is None or earlier.end != page.position or page.role == "tool":
                        found = []
                    elif not found:
                        found = [terms(earlier.text[:_ECHO_CHARS])]
                    text = self._clean(page.text)
                    chunks = self._chunker.split(text, page.role) or [Chunk(0, 0, False)]
                    previous, found = found, [terms(text[start:end]) for start, end, *_ in chunks]
                    batch[key] = _Analyzed(page, text, chunks, found, describe(page, text, found, previous))
                    size += len(text) // 6
                    if size > _BATCH_TERMS:
                        self._append(batch)
                        batch, size = {}, 0
                self._append(batch)
        return np.fromiter(map(self._numbers.__getitem__, keys), np.intp, len(keys))

    def _append(self, batch: dict[tuple[str, str, int], _Analyzed]) -> None:
        if not batch:
            return
        pages, texts, chunks, found, facts = zip(*batch.values(), strict=True)
        lengths = [len(some) for page in found for some in page]
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(found)), np.int64, sum(lengths))
        sizes = np.array([len(some) for some in chunks])
        stated = [self._extractor.extract(text, p.role) for p, text, *_ in batch.values()] if self._extractor else []
        with self._lock:
            page_base, chunk_base = len(self.pages), len(self._state.values)
            self._postings.add(flat, np.arange(chunk_base, chunk_base + len(lengths)).repeat(lengths))
            self._facts.extend(list(facts))
            self._first.extend((chunk_base + sizes.cumsum() - sizes).tolist())
            self._norm.resize(page_base + len(pages))
            self._spans.extend([chunk[:2] for some in chunks for chunk in some])
            self._cores.extend([chunk.core for some in chunks for chunk in some])
            self._novelty.extend([chunk.novelty for some in chunks for chunk in some])
            self._page.extend(np.arange(page_base, page_base + len(pages)).repeat(sizes).tolist())
            self._length.extend(lengths)
            self._state.extend([(_BULK if c.bulk else _WANTED) * c.embed for some in chunks for c in some])
            self._lasting.resize(len(self._state.values))
            self.pages += pages
            self._texts += texts
            self.tokens += sum(page.tokens for page in pages)
            for number, triples in enumerate(stated, page_base):
                for triple in triples:
                    self._triples.setdefault(triple.subject, []).append((number, triple))
            self._text_bytes += sum(map(len, texts))
            for number, key in enumerate(batch, page_base):
                self._by_id.setdefault(key[0], []).append(number)
                self._numbers[key] = number

    def numbers(self, page_ids: frozenset[str]) -> list[int]:
        return list(chain.from_iterable(filter(None, map(self._by_id.get, page_ids))))

    def page(self, page_id: str) -> Page | None:
        return self.pages[self._by_id[page_id][-1]] if page_id in self._by_id else None

    def kinds(self, numbers: Ints) -> Ints:
        return np.asarray(self._facts.values["kind"][numbers])

    def rarest(self, query_terms: Sequence[int], limit: int) -> list[int]:
        with self._lock:
            counts = self._postings.count(np.array(query_terms, np.int64))
        return [query_terms[at] for at in np.argsort(counts, kind="stable")[:limit]]

    def triples(self, numbers: Ints, subjects: Sequence[str]) -> list[tuple[str, Triple]]:
        """What these pages state of `subjects`, by page id, in the pages' order."""
        stated = [pair for subject in subjects for pair in self._triples.get(subject, ())]
        places = {number: at for at, number in enumerate(numbers.tolist())} if stated else {}
        stated = sorted((pair for pair in stated if pair[0] in places), key=lambda pair: places[pair[0]])
        return [(self.pages[number].id, triple) for number, triple in stated]

    def source(self, number: int, place: int, origin: str) -> Source:
        first = int(self._first.values[number])
        spans = self._spans.values[first : first + self._facts.values["chunks"][number]]
        return Source(self.pages[number], self._texts[number], spans, place, origin)

    def _chunks(self, numbers: Ints) -> tuple[Ints, Ints]:
        """The chunks of these pages, and where in that list each page starts."""
        sizes = self._facts.values["chunks"][numbers]
        starts = sizes.cumsum() - sizes
        return (self._first.values[numbers] - starts).repeat(sizes) + np.arange(sizes.sum()), starts

    def wanted(self, numbers: Ints, *, bulk: bool = False) -> Ints:
        """Return the chunks that lack a vector, or with `bulk` a rough one: the user's first, then the newest."""
        with self._lock:
            chunks = self._chunks(numbers)[0][::-1]
            chunks = chunks[self._state.values[chunks] == (_BULK if bulk else _WANTED)]
            return np.asarray(chunks[np.argsort(self.kinds(self._page.values[chunks]), kind="stable")])

    def promising(self, numbers: Ints, vector: Floats, limit: int) -> Ints:
        """Pick the `limit` most promising chunks of tool output, and return those that have only a rough vector."""
        with self._lock:
            chunks = self._chunks(numbers[self.kinds(numbers) == OUTPUT])[0]
            if not (len(chunks) and self._bits):
                return chunks[:0]
            novelty, spans = self._novelty.values[chunks], self._spans.values.take(chunks, axis=0)
            cosine = self._cosines(chunks, vector, _novel(novelty))
            chunks = chunks[lines.most_promising(cosine, novelty, spans[:, 1] - spans[:, 0], limit)]
            return np.asarray(chunks[self._state.values[chunks] == _ROUGH])

    def typed(self, numbers: Ints, limit: int) -> tuple[list[int], list[str], Vectors, Floats]:
        """The user's last chunks: each one's page by its place in `numbers`, its text, vector and chance of lasting."""
        with self._lock:
            places = np.flatnonzero(self.kinds(numbers) == USER)
            chunks = self._chunks(numbers[places])[0][-limit:]
            places = places.repeat(self._facts.values["chunks"][numbers[places]])[-limit:]
            self._fit()
            codes, scale = self._rows(chunks)
            return places.tolist(), self.texts(chunks), codes * scale[:, None], self._lasting.values[chunks]

    def texts(self, chunks: Ints) -> list[str]:
        """The text that each one's vector is made from."""
        places = zip(self._page.values[chunks].tolist(), self._cores.values[chunks].tolist(), strict=True)
        return [self._texts[page][start:end] for page, (start, end) in places]

    def set_vectors(
        self, chunks: Ints, vectors: Vectors, lasting: Floats | None = None, *, rough: bool = False
    ) -> None:
        """`lasting` is the chance that each states something that is meant to last."""
        scale = np.maximum(np.abs(vectors).max(axis=1), 1e-9) / 127
        signs = _signs(vectors)
        with self._lock:
            if not self._bits:
                self._codes = Column(np.int8, vectors.shape[1])
                self._bits = [Column(np.uint64) for _ in range(signs.shape[1])]
            self._fit()
            self._codes.values[chunks] = np.rint(vectors / scale[:, None])
            self._scale.values[chunks] = scale
            for column, words in zip(self._bits, signs.T, strict=True):
                column.values[chunks] = words
            self._state.values[chunks] = _ROUGH if rough else _EMBEDDED
            if lasting is not None:
                self._lasting.values[chunks] = lasting * (self.kinds(self._page.values[chunks]) == USER)
            for page in set(self._page.values[chunks].tolist()):
                own = slice(first := self._first.values[page], first + self._facts.values["chunks"][page])
                weights = self._scale.values[own] * (self._length.values[own] + 1)
                self._norm.values[page] = np.linalg.norm(np.einsum("c,cd->d", weights, self._codes.values[own]))

    def _fit(self) -> None:
        for column in (self._codes, self._scale, *self._bits):
            column.resize(len(self._state.values))

    def _rows(self, chunks: Ints) -> tuple[Vectors, Floats]:
        return self._codes.values.take(chunks, axis=0).astype(np.float32), self._scale.values[chunks]

    def _cosines(self, chunks: Ints, vector: Floats, promising: Ints) -> Floats:
        """Cosines around the centre of these chunks, so that what all of them are about counts for nothing.

        Exact for `promising` and for the chunks whose signs agree best with the query's; estimated for the rest.
        """
        self._fit()
        embedded = self._state.values[chunks] >= _ROUGH
        cosine = np.full(len(chunks), np.nan, np.float32)
        exact = np.flatnonzero(embedded)
        codes, scale = self._rows(chunks[exact[:: len(exact) // _CENTRE_CHUNKS + 1]])
        # A few chunks say little about the centre, so it is drawn towards zero.
        centre = np.einsum("c,cd->d", scale, codes) / np.float32(len(codes) + 24)
        vector = vector - centre
        vector /= max(float(np.linalg.norm(vector)), 1e-6)
        offset, spread = float(centre @ vector), 1 + float(centre @ centre)
        if len(exact) > _EXACT_CHUNKS:
            differing = np.zeros(len(self._state.values), np.uint16)
            for column, word in zip(self._bits, _signs(vector[None])[0], strict=True):
                differing += np.bitwise_count(column.values ^ word)
            distance = differing[chunks]
            distance[~embedded] = len(vector) + 1
            cut = np.bincount(distance).cumsum().searchsorted(_EXACT_CHUNKS // 2)
            cosine = (_cosine_by_distance(len(vector)) - offset).take(distance)
            chosen = distance < cut
            chosen[np.flatnonzero(distance == cut)[-_EXACT_CHUNKS // 3 :]] = True
            chosen[promising] = True
            exact = np.flatnonzero(chosen & embedded)
        codes, scale = self._rows(chunks[exact])
        lengths = np.sqrt(np.maximum(spread - 2 * scale * np.vecdot(codes, centre), 0.05))
        cosine[exact] = (scale * np.vecdot(codes, vector) - offset) / lengths
        return cosine

    def measure(self, numbers: Ints, query_terms: Ints, vector: Floats | None) -> Measured:
        with self._lock:
            chunks, starts = self._chunks(numbers)
            place = np.full(len(self._state.values), -1, np.intp)
            place[chunks] = np.arange(len(chunks))
            which, found = self._postings.find(query_terms)
            found = place[found]
            which, found = which[found >= 0], found[found >= 0]
            lengths = self._length.values[chunks]
            if vector is None or not self._bits or not len(numbers):
                cosine, page_cosine = (np.full(size, np.nan, np.float32) for size in (len(chunks), len(numbers)))
            else:
                rare = np.bincount(which, minlength=len(query_terms))[which] <= 32
                cosine = self._cosines(chunks, vector, np.append(found[rare], _novel(self._novelty.values[chunks])))
                total = np.add.reduceat(np.where(cosine == cosine, cosine * (lengths + 1), 0), starts)
                norm = self._norm.values[numbers]
                page_cosine = (total / np.where(norm > 0, norm, np.nan)).astype(np.float32)
            spans = self._spans.values.take(chunks, axis=0)
            rough, sizes = self._state.values[chunks] == _ROUGH, spans[:, 1] - spans[:, 0]
            about = self._lasting.values[chunks], rough, self._novelty.values[chunks], sizes
            return Measured(self._facts.values.take(numbers), lengths, which, found, cosine, page_cosine, *about)
