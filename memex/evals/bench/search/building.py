"""Filling an archive and its index through the product's own ingestion. An interrupted build goes on where it was."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memex.config.loader import build_config
from memex.config.schema import Config
from memex.dialects import decode
from memex.errors import MemexError
from memex.evals.bench.search import corpus
from memex.evals.bench.search.corpus import TENANT, WORKSPACE, BagEncoder
from memex.search import Components, Memory, Pool
from memex.search.models.encoder import Encoder
from memex.store.archive import Archive
from memex.store.log.duck import FILE_NAME
from memex.store.tree.arrival import Arrival, Scope

_NEVER = 1 << 40
_BULK_CHUNKS = 950_000
_LATE_SHARE = 0.03
"""The share that is indexed last at default settings, so that the index has small segments, as one in use does."""


@dataclass(frozen=True, slots=True)
class Site:
    """One archive: a workspace of many sessions, or a single session."""

    folder: Path
    tokens: int
    single: bool = False
    database_url: str | None = None

    @property
    def sessions(self) -> int:
        return 1 if self.single else -(-self.tokens // corpus.SESSION_TOKENS)

    @property
    def tiers(self) -> tuple[str, ...]:
        return ("hot",) if self.single or self.database_url else ("hot", "cold")

    @property
    def vectors_file(self) -> Path:
        return self.folder / "exact.vectors"

    def texts(self, number: int) -> list[str]:
        return corpus.conversation(number, self.tokens // self.sessions)

    def config(self, tier: str = "hot", **index: object) -> Config:
        return build_config({"data_dir": self.folder / tier, "database_url": self.database_url, "index": index})


@contextmanager
def opened(config: Config, encoder: Encoder) -> Iterator[tuple[Archive, Memory]]:
    with (
        closing(Archive(config, decode)) as archive,
        closing((memory := Memory(config, archive, Components(encoder=encoder))).index),
    ):
        yield archive, memory


def admit(archive: Archive, name: str, texts: Sequence[str], workspace: str | None) -> Pool:
    """Archive a history as the proxy would."""
    roles = ("user", "assistant")
    raws = [json.dumps({"role": roles[at % 2], "content": text}).encode() for at, text in enumerate(texts)]
    with archive.admit(Arrival(Scope(TENANT, name=name, workspace=workspace), raws, time.time())) as match:
        saved = match.save()
    saved.result()
    return Pool(TENANT, "", workspace, "", match.tree.id, match.branch.id, name, match.history.pages)


def _wait(memory: Memory, backlog: int) -> None:
    while True:
        status: dict[str, Any] = memory.index.status()
        if status["index_problems"]:
            raise MemexError(f"Indexing failed: {status['index_problems']}")
        if status["index_backlog"] <= backlog:
            return
        time.sleep(0.1)


def _fill(site: Site, numbers: range, encoder: Encoder, **index: Any) -> None:
    config = site.config(cpu_share=1, embed_after_tokens=_NEVER, **index)
    with opened(config, encoder) as (archive, memory):
        have = {info.name for info in archive.sessions(TENANT)}
        memory.index.start()
        for number in (number for number in numbers if str(number) not in have):
            pool = admit(archive, str(number), site.texts(number), WORKSPACE)
            memory.index.observe(pool, paged=False)
            _wait(memory, 8)
        memory.index.rescan()
        _wait(memory, 0)
        if index:
            memory.index.compact()


def _archive(site: Site) -> None:
    """Archive a single session. It is searched in memory, so it needs no index on disk."""
    with closing(Archive(site.config(), decode)) as archive:
        if not archive.sessions(TENANT):
            admit(archive, "0", site.texts(0), None)


def _cool(site: Site) -> None:
    """A copy of the archive with all of it in the cold tier, under the same index."""
    from memex.store.log.cold import cool_all

    cold = site.folder / "cold"
    shutil.rmtree(cold, ignore_errors=True)
    cold.mkdir(mode=0o700)
    shutil.copy(site.folder / "hot" / FILE_NAME, cold)
    (cold / "index").symlink_to(Path("..", "hot", "index"))
    with closing(Archive(site.config("cold"), decode)) as archive:
        cool_all(archive.log)


def build(site: Site) -> None:
    """Build the archive and its index. Each finished stage is noted in `built.json`, with its CPU seconds."""
    site.folder.mkdir(parents=True, exist_ok=True)
    note, early = site.folder / "built.json", site.sessions - round(site.sessions * _LATE_SHARE)
    done: dict[str, float] = json.loads(note.read_text()) if note.exists() else {}
    with site.vectors_file.open("ab") as record:
        record.truncate(record.tell() - record.tell() % corpus.RECORD.itemsize)
        encoder = BagEncoder(record)
        stages: dict[str, Callable[[], None]] = {
            # Vectors come a hundred times faster than from a model, so each goes straight into a large segment.
            "bulk": lambda: _fill(site, range(early), encoder, segment_chunks=_BULK_CHUNKS),
            "late": lambda: _fill(site, range(early, site.sessions), encoder),
        }
        if site.single:
            stages = {"archive": lambda: _archive(site)}
        if "cold" in site.tiers:
            stages["cold"] = lambda: _cool(site)
        for name, stage in stages.items():
            if name not in done:
                began = sum(os.times()[:4])
                stage()
                done[name] = sum(os.times()[:4]) - began
                note.write_text(json.dumps(done))
