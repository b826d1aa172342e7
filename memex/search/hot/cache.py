"""The indexes that are in memory, under a cap on their size."""

import threading
from collections.abc import Callable

from cachetools import Cache, LRUCache

from memex.policies.text.chunker import Chunker
from memex.policies.text.triples import Extractor
from memex.search.hot.index import Index
from memex.search.secrets import redact

Key = tuple[str, object, bool]
"""The tenant, the index's name, and whether it is a workspace's."""


class HotIndexes:
    """A cache of indexes that drops the least recently used. The one in use stays even if it exceeds the cap."""

    def __init__(self, chunker: Chunker, extractor: Extractor | None, cap_bytes: int) -> None:
        self.chunker, self.extractor = chunker, extractor
        self._lock = threading.Lock()
        self._indexes = LRUCache[Key, Index](cap_bytes, lambda index: min(index.size_bytes, cap_bytes))

    @property
    def size_bytes(self) -> int:
        with self._lock:
            return sum(index.size_bytes for index in self._all().values())

    def _all(self) -> dict[Key, Index]:
        """List the indexes without marking them as recently used."""
        return {key: Cache.__getitem__(self._indexes, key) for key in self._indexes}

    def of_tree(self, tenant: str, tree: str, pages: int) -> Index:
        """Return the index of a conversation tree. It is emptied past the cap, unless the current `pages` fill it."""
        return self._get(
            (tenant, tree, False), lambda old: old.size_bytes > self._indexes.maxsize and len(old.pages) > 2 * pages
        )

    def of_group(self, tenant: str, name: object, in_workspace: bool, cap_tokens: int) -> Index:
        """Return the index of a group of sessions, emptied past `cap_tokens`. A workspace's index masks secrets."""
        return self._get((tenant, name, in_workspace), lambda old: old.tokens > cap_tokens)

    def _get(self, key: Key, outgrown: Callable[[Index], bool]) -> Index:
        with self._lock:
            index = self._indexes.get(key)
            if index is None or outgrown(index):
                index = self._indexes[key] = Index(self.chunker, redact if key[2] else str, self.extractor)
            return index

    def weigh(self, tenant: str, name: object, *, in_workspace: bool = False) -> None:
        """Take note of an index's growth."""
        with self._lock:
            if (index := self._indexes.pop((tenant, name, in_workspace), None)) is not None:
                self._indexes[tenant, name, in_workspace] = index

    def drop(self, tenant: str, page_ids: frozenset[str] | None) -> None:
        """Drop every index that holds one of these pages, or with None all of the tenant's indexes."""
        with self._lock:
            for key, index in self._all().items():
                if key[0] == tenant and (page_ids is None or index.numbers(page_ids)):
                    del self._indexes[key]
