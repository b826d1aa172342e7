"""Names each LoRA adapter by the content that a worker has loaded.

vLLM's block hashes cover only an adapter's name and path, and the files at a path can be replaced. The files as they
are now do not settle the matter either, because a worker keeps the weights that it once read until it is told to
reload them, or until it needs their room. So each worker records what it loads, and a request with an adapter waits
one step for the workers' labels, which the planner adds to its salt. That keeps stale blocks out of vLLM's own cache
as well as out of the store.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# A trainer's checkpoint also holds its optimizer's state, which is large and which vLLM does not read.
_FILES = ("adapter_*", "new_embeddings.*")


@dataclass(frozen=True)
class _Adapter:
    folder: Path
    status: str  # The files' sizes and times when they were read.
    content: str  # Their hash.
    label: str


class Adapters:
    """One worker's adapters, by vLLM's id. `locate` turns a path or a hub name into a local folder."""

    def __init__(self, locate: Callable[[str], str]) -> None:
        self._locate = locate
        self._known: dict[int, _Adapter] = {}
        self._replaced: set[str] = set()
        self._process = secrets.token_hex(16)

    @contextmanager
    def loading(self, adapter_id: int, path: str) -> Iterator[None]:
        """Record the adapter that the engine loads inside this block. A load that fails leaves the old one in use."""
        new = self._read(path)
        yield
        old = self._known.get(adapter_id)
        if _status(new.folder) != new.status:  # The engine may have read either version, or some of each.
            new = _Adapter(new.folder, _status(new.folder), unique := secrets.token_hex(32), unique)
        elif old and old.content == new.content:
            new = _Adapter(new.folder, new.status, old.content, old.label)
        if old and old.content != new.content:
            self._replaced.add(old.content)
        self._known[adapter_id] = new

    def label(self, adapter_id: int, path: str) -> str:
        """A text that is equal for two requests only if they run with the same weights."""
        if adapter_id not in self._known:  # The engine will load it in the request's first step.
            self._known[adapter_id] = self._read(path)
        adapter = self._known[adapter_id]
        status = _status(adapter.folder)
        # Files that have changed may be loaded at any step, so what was stored for the old ones is not used.
        return adapter.label if status == adapter.status else f"{adapter.label} {self._process} {status}"

    def still_loaded(self, adapter_id: int, labels: Collection[str]) -> bool:
        """Whether a request that was given these labels has run with the same weights throughout."""
        return self._known[adapter_id].label in (label.partition(" ")[0] for label in labels)

    def _read(self, path: str) -> _Adapter:
        folder = Path(self._locate(path))
        status, hasher = _status(folder), hashlib.sha256()
        try:
            for file in _files(folder):
                with file.open("rb") as stream:
                    hasher.update(file.name.encode() + hashlib.file_digest(stream, "sha256").digest())
        except OSError:
            status = ""
        content = hasher.hexdigest() if status else secrets.token_hex(32)
        # Requests that ran across a reload have left mixed blocks in vLLM's cache, under the old content's label.
        return _Adapter(folder, status, content, secrets.token_hex(32) if content in self._replaced else content)


def _files(folder: Path) -> list[Path]:
    return sorted(file for pattern in _FILES for file in folder.glob(pattern) if file.is_file())


def _status(folder: Path) -> str:
    """A text that changes when any of the files does. It is empty if there are none to read."""
    try:
        return ",".join(f"{s.st_ino}:{s.st_size}:{s.st_ctime_ns}" for s in map(Path.stat, _files(folder)))
    except OSError:
        return ""
