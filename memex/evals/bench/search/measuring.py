"""Timing `memory_search` as the proxy runs it, and comparing the index's nearest chunks with the exact ones."""

import json
import resource
import sqlite3
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from memex.config.recall import IndexSettings
from memex.errors import MemexError
from memex.evals.bench.search import corpus
from memex.evals.bench.search.building import Site, opened
from memex.evals.bench.search.corpus import TENANT, WORKSPACE, BagEncoder
from memex.policies.text.chunker import LineChunker
from memex.policies.tokens import count
from memex.search import Pool
from memex.search.disk.sqlite import FILE_NAME
from memex.search.gather import FAR_CHUNKS
from memex.search.indexes import open_store
from memex.search.models.encoder import OnnxEncoder, locate
from memex.search.workspaces import shelf_of

WARM_UP, _TOP, _BUDGET_TOKENS = 30, 10, 4000
_REPEAT_AFTER = 10
_ASKER = Pool(TENANT, "", WORKSPACE, "", "asker", "asker", "asker", ())
_SCAN_ROWS = 50_000
EMBED_S, _CATCH_UP_S = 10, 3600


def questions(site: Site, number: int) -> list[tuple[str, str, int]]:
    """Questions to search for, each with the session and position of the message that it is drawn from."""
    rng, found = np.random.default_rng(3), []
    sessions = rng.integers(site.sessions, size=number)
    for session in np.unique(sessions).tolist():
        texts = site.texts(session)
        for text, at in (corpus.question(rng, texts) for _ in range(np.count_nonzero(sessions == session))):
            found.append((text, str(session), at))
    return [found[at] for at in rng.permutation(len(found))]


def _spread(seconds: Sequence[float]) -> dict[str, float]:
    return {f"p{at}": round(1000 * float(np.percentile(seconds, at)), 1) for at in (50, 95, 99)}


def latency(site: Site, tier: str, asked: Sequence[tuple[str, str, int]]) -> dict[str, Any]:
    """Time searches, in a fresh process. Each question is asked once, and again a few questions later."""
    texts = [text for text, _, _ in asked]
    with opened(site.config(tier, catch_up_s=_CATCH_UP_S), BagEncoder()) as (archive, memory):
        sessions, pool = archive.sessions(TENANT), _ASKER
        if site.single:
            info = sessions[0]
            pool = replace(pool, workspace=None, tree=info.tree, session=info.id, pages=archive.pages(TENANT, info.id))

        def search(text: str) -> tuple[float, float]:
            arguments, began, cpu = json.dumps({"query": text, "limit": _TOP}), time.perf_counter(), time.process_time()
            output = memory.run_tool(pool, "search", arguments, _BUDGET_TOKENS, frozenset())
            times = time.perf_counter() - began, time.process_time() - cpu
            if not output.page_ids or memory.index.status()["degraded"]:
                raise MemexError(f"Search failed: {output.text[:200]} {memory.index.status()['index_problems']}")
            found[text] = output.page_ids
            return times

        found: dict[str, Sequence[str]] = {}
        began = time.perf_counter()
        if site.single:
            # This one waits until every chunk has its vector.
            memory.search(TENANT, texts[0], session=pool.session)
        search(texts[0])
        first_s = time.perf_counter() - began
        for text in texts[1:WARM_UP]:
            search(text)
        new, again = [], []
        for at in range(WARM_UP, len(texts)):
            new.append(search(texts[at]))
            again.append(search(texts[at - _REPEAT_AFTER]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        ids = {info.name: info.id for info in sessions}
        sample = asked[:100]
        pages = (pool.pages if site.single else archive.pages(TENANT, ids[name]) for _, name, _ in sample)
        hits = [own[at].id in found[text] for own, (text, _, at) in zip(pages, sample, strict=True)]
    return {
        "tokens": sum(info.tokens for info in sessions),
        "first_s": round(first_s, 1),
        "new_ms": _spread([wall for wall, _ in new]),
        "again_ms": _spread([wall for wall, _ in again]),
        "new_cpu_ms": _spread([cpu for _, cpu in new]),
        "again_cpu_ms": _spread([cpu for _, cpu in again]),
        "peak_mib": round(peak),
        "source_in_top_10": round(float(np.mean(hits)), 3),
    }


def exactness(site: Site, texts: Sequence[str]) -> dict[str, Any]:
    """The share of each question's ten nearest chunks, by a full scan, that the index hands to ranking."""
    vectors, records = BagEncoder().encode(texts), np.memmap(site.vectors_file, corpus.RECORD, "r")
    rows = np.sort(np.unique(records["key"], return_index=True)[1])
    scores, keys = [], []
    for start in range(0, len(rows), _SCAN_ROWS):
        some = records[rows[start : start + _SCAN_ROWS]]
        near = vectors @ some["vector"].astype(np.float32).T
        best = np.argpartition(-near, _TOP - 1, axis=1)[:, :_TOP] if len(some) > _TOP else np.argsort(near, axis=1)
        scores.append(np.take_along_axis(near, best, axis=1))
        keys.append(some["key"][best])
    exact = np.take_along_axis(np.hstack(keys), np.argsort(-np.hstack(scores), axis=1)[:, :_TOP], axis=1)
    with closing(open_store(site.config())) as store:
        found = [store.search(TENANT, {shelf_of(_ASKER)}, (), vector, FAR_CHUNKS).by_vector for vector in vectors]
    kept = [len(set(truth.tolist()).intersection(some)) / _TOP for truth, some in zip(exact, found, strict=True)]
    return {"vectors": len(rows), "top_10_kept": round(float(np.mean(kept)), 3)}


def _mib(*paths: Path) -> float:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return round(sum(file.stat().st_size for file in files) / (1 << 20), 1)


def sizes(site: Site) -> dict[str, Any]:
    """The sizes of the text and the index on disk. The text's is extrapolated from ten sessions."""
    sample = min(10, site.sessions)
    text = sum(len(text) for number in range(sample) for text in site.texts(number)) * site.sessions / sample
    found: dict[str, Any] = {"text_mib": round(text / (1 << 20), 1)}
    found["build_cpu_s"] = round(sum(json.loads((site.folder / "built.json").read_text()).values()))
    if site.single:
        return found
    if site.database_url:
        import psycopg

        with psycopg.connect(site.database_url) as connection:
            sql = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname ^@ 'search_'"
            return found | {"index_mib": round(int(connection.execute(sql).fetchall()[0][0]) / (1 << 20), 1)}
    index = site.folder / "hot" / "index"
    with closing(sqlite3.connect(index / FILE_NAME)) as tables:
        found["segment_rows"] = [rows for (rows,) in tables.execute("SELECT rows FROM segments WHERE kind = 'vectors'")]
    parts = {f"{part}_mib": _mib(*index.glob(f"{part}*")) for part in ("vectors", "words", "ledger")}
    return found | {"index_mib": _mib(index), **parts}


def embedding_rate() -> float | None:
    """Tokens of archive that the default encoder indexes in a CPU second; None unless it is downloaded already."""
    settings = IndexSettings()
    try:
        encoder = OnnxEncoder(settings, *locate(settings, download=False))
    except FileNotFoundError:
        return None
    chunker, tokens, began = LineChunker(settings.chunk_tokens, settings.overlap_tokens), 0, time.process_time()
    for at, text in enumerate(corpus.conversation(0)):
        encoder.encode([text[c.start : c.end] for c in chunker.split(text, "assistant" if at % 2 else "user")])
        tokens += count(text)
        if time.process_time() > began + EMBED_S:
            break
    return round(tokens / (time.process_time() - began))
