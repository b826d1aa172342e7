"""Vectors for text: from memory, else from the persistent index, else from an encoder that loads on first use."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
from cachetools import FIFOCache

from memex.config.recall import IndexSettings
from memex.policies.recall.kinds import Classifier
from memex.policies.recall.matches import Floats, Ints
from memex.policies.recall.query import Query
from memex.policies.text.chunker import Chunker
from memex.policies.text.output import gist
from memex.search.disk.base import VectorStore, key_of
from memex.search.health import Health
from memex.search.hot.index import Index
from memex.search.models.encoder import Encoder, OnnxEncoder, Vectors, locate
from memex.search.models.rough import RoughEncoder

_CACHED_VECTORS = 32_768
_RETRY_S = 300
_LOOK_UP_CHUNKS, _ENCODE_CHUNKS, _ROUGH_CHUNKS = 4096, 32, 128
_SHORT_LINE_CHARS = 50
_REST_SHARE = 0.6


def unpack(rows: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(rows), np.float16).reshape(len(rows), -1).astype(np.float32)


def _unit(vector: Floats) -> Floats:
    return vector / np.float32(max(float(np.linalg.norm(vector)), 1e-6))


class Embeddings:
    """Thread-safe. Vectors travel as float16 bytes, so that one is the same wherever it came from."""

    def __init__(
        self,
        settings: IndexSettings,
        store: VectorStore,
        health: Health,
        rescan: Callable[[], None],
        given: Encoder | None,
    ) -> None:
        """`rescan` is called when stored sessions turn out to need vectors after all."""
        self._settings, self._store, self._health, self._rescan, self._given = settings, store, health, rescan, given
        self._lock, self._loading = threading.Lock(), threading.Lock()
        self._cache = FIFOCache[int, bytes](_CACHED_VECTORS)
        self._encoder: Encoder | None = None
        self._rough: Callable[[Sequence[str]], Vectors]
        self._kinds: Classifier
        """`_rough` and `_kinds` are set when the encoder loads."""
        self._retry_at = 0.0
        self.downloading = False

    def encoder(self, *, download: bool = False) -> Encoder | None:
        """Return the encoder, or None if it is off, broken or still downloading. A download runs on its own thread."""
        if self._encoder or self.downloading or not (self._given or self._settings.encoder):
            return self._encoder
        with self._loading:
            if self._encoder or self.downloading or time.monotonic() < self._retry_at:
                return self._encoder
            try:
                self._load(download=False)
            except FileNotFoundError:
                if download:
                    self.downloading = True
                    threading.Thread(target=self._download, name="memex-download", daemon=True).start()
            except Exception as error:  # A broken encoder costs vectors only.
                self._fail(error)
        return self._encoder

    def _load(self, *, download: bool) -> None:
        encoder = self._given or OnnxEncoder(self._settings, *locate(self._settings, download=download))
        self._rough = RoughEncoder(encoder).encode if isinstance(encoder, OnnxEncoder) else encoder.encode
        self._kinds = Classifier.of(encoder.name, partial(encoder.encode, query=True))
        changed = "encoder" in self._health.problems
        with self._health.guard("index"):
            changed |= self._store.bind(encoder.name)
        self._encoder = encoder
        self._health.recover("encoder")
        if changed:
            self._rescan()

    def _download(self) -> None:
        try:
            self._load(download=True)
        except Exception as error:  # Offline, most likely.
            self._fail(error)
        finally:
            self.downloading = False

    def _fail(self, error: Exception) -> None:
        self._retry_at = time.monotonic() + _RETRY_S
        self._health.fail("encoder", error)

    def remember(self, vectors: Mapping[int, bytes]) -> None:
        with self._lock:
            self._cache.update(vectors)

    def forget(self) -> None:
        with self._lock:
            self._cache.clear()

    def _known(self, tenant: str, keys: Sequence[int], stored: bool) -> dict[int, bytes]:
        with self._lock:
            found = {key: self._cache[key] for key in keys if key in self._cache}
        if stored and (missing := [key for key in keys if key not in found]):
            with self._health.guard("index"):
                self.remember(read := self._store.vectors(tenant, missing))
                found.update(read)
        return found

    def _encode(self, texts: Mapping[int, str], query: bool = False) -> dict[int, bytes]:
        made: dict[int, bytes] = {}
        if texts and (encoder := self._encoder):
            with self._health.guard("encoder"):
                vectors = encoder.encode(list(texts.values()), query=query).astype(np.float16)
                made = {key: vector.tobytes() for key, vector in zip(texts, vectors, strict=True)}
                self._health.recover("encoder")
            self.remember(made)
        return made

    def of_texts(self, tenant: str, texts: Mapping[int, str]) -> dict[int, bytes]:
        """Return the vector of each text by its key. Some are missing if the encoder fails."""
        found = self._known(tenant, list(texts), True)
        return found | self._encode({key: text for key, text in texts.items() if key not in found})

    def rough(self, texts: Sequence[str]) -> Vectors | None:
        """Return rough vectors. They are not stored, since making them costs less than reading them."""
        with self._health.guard("encoder"):
            return self._rough(texts) if texts and self._encoder else None
        return None

    def lasting(self, vectors: Vectors) -> Floats:
        """For each, the chance that its text states something that is meant to last."""
        return self._kinds.chances(vectors)[:, 0]

    def of_query(
        self, tenant: str, query: Query, chunker: Chunker, *, load: bool = True
    ) -> tuple[Query, Floats | None]:
        """The query with its kind, and the vector of its subject. Without `load`, only if the encoder is ready."""
        if (self.encoder() if load else self._encoder) is None:
            return query, None
        if self._given is None and self._settings.query_prefix == self._settings.text_prefix:
            # Its chunks are about to be indexed. The mean of their vectors does as well as one more pass over it all.
            pieces = [query.text[chunk.start : chunk.end] for chunk in chunker.split(query.text, "user")]
            texts = {key_of(tenant, piece): piece for piece in pieces or [query.text]}
        else:
            texts = {key_of(tenant, "query", query.text): query.text}
        found = self._known(tenant, list(texts), False)
        found |= self._encode({key: text for key, text in texts.items() if key not in found}, query=True)
        if len(found) < len(texts):
            return query, None
        said = _unit(np.array([len(texts[key]) + 1 for key in found], np.float32) @ unpack(list(found.values())))
        vector = _unit(self._kinds.subject(said))
        if query.rest and (whole := self.rough([query.rest])) is not None:
            vector = _unit(vector + _REST_SHARE * whole[0])
        gibberish = isinstance(self._encoder, OnnxEncoder) and not self._encoder.knows(query.text)
        return replace(query, kind=self._kinds.kind(said), is_gibberish=gibberish), vector

    def fill(self, tenant: str, index: Index, numbers: Ints, seconds: float, *, stored: bool = True) -> bool:
        """Give these pages the vectors that exist, and make more for about `seconds`. True if none is left to make."""
        if self._encoder is None:
            return True
        wanted, deadline = index.wanted(numbers), time.monotonic() + seconds
        missing: list[tuple[int, int, str]] = []
        for start in range(0, len(wanted), _LOOK_UP_CHUNKS):
            chunks = wanted[start : start + _LOOK_UP_CHUNKS]
            texts = index.texts(chunks)
            rows = list(zip(chunks.tolist(), [key_of(tenant, text) for text in texts], texts, strict=True))
            missing += self._set(index, rows, self._known(tenant, [key for _, key, _ in rows], stored))
        for start in range(0, len(missing), _ENCODE_CHUNKS):
            if time.monotonic() >= deadline:
                return False
            rows = missing[start : start + _ENCODE_CHUNKS]
            # Ingestion may have got to them meanwhile.
            rows = self._set(index, rows, self._known(tenant, [key for _, key, _ in rows], False))
            if self._set(index, rows, self._encode({key: text for _, key, text in rows})):
                break
        bulk = index.wanted(numbers, bulk=True)
        for start in range(0, len(bulk), _ROUGH_CHUNKS):
            # The first batch is always made: it is as cheap as a look-up.
            if start and time.monotonic() >= deadline:
                return False
            chunks = bulk[start : start + _ROUGH_CHUNKS]
            if (vectors := self.rough(index.texts(chunks))) is None:
                break
            index.set_vectors(chunks, vectors, rough=True)
        return True

    def sharpen(self, tenant: str, index: Index, numbers: Ints, vector: Floats, limit_chars: int) -> None:
        """Give the lines of tool output that seem nearest to a question the encoder's own vectors."""
        chunks = index.promising(numbers, vector, limit_chars // _SHORT_LINE_CHARS)
        texts = [gist(text) for text in index.texts(chunks)]
        places = zip(chunks.tolist(), texts, accumulate(map(len, texts)), strict=True)
        rows = [(chunk, key_of(tenant, "gist", text), text) for chunk, text, total in places if total <= limit_chars]
        rows = self._set(index, rows, self._known(tenant, [key for _, key, _ in rows], False))
        self._set(index, rows, self._encode({key: text for _, key, text in rows}))

    def _set(
        self, index: Index, rows: list[tuple[int, int, str]], found: Mapping[int, bytes]
    ) -> list[tuple[int, int, str]]:
        """Give the index the vectors in `found`, and return the rows that still lack one."""
        if have := [(chunk, found[key]) for chunk, key, _ in rows if key in found]:
            vectors = unpack([vector for _, vector in have])
            index.set_vectors(np.array([chunk for chunk, _ in have]), vectors, self.lasting(vectors))
        return [row for row in rows if row[1] not in found]
