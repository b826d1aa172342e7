"""Time to first token on real servers, side by side.

Four servers run at once and take turns: one without a connector, one with Memex, one with vLLM's ExampleConnector,
and one with Memex that shares the folder and keeps nothing in RAM. That last one never computes the prefixes, so it
meets each request as a restarted server would. Every sample is checked against the server's own count of where its
tokens came from, and every ratio is the median over samples taken next to each other.
"""

from __future__ import annotations

import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from memex.evals.bench_kv.server import ServerError, VllmServer
from memex.kvbridge.blockfile import HEADER_BYTES
from memex.kvbridge.folder import Folder
from memex.kvbridge.settings import Settings

QUESTION_TOKENS = 16
RAM_KIB_PER_TOKEN = 160  # Enough for an 8B model with grouped queries.
CACHE_MIB = 1 << 20  # The folder is emptied after every case, so the cap is kept out of the way.
LOADED_BYTES = "memex_kv_loaded_bytes_total"
BASELINES = {
    "memex_first": "no_cache",
    "example_first": "no_cache",
    "memex_native": "native",
    "memex_ram": "native",
    "memex_disk": "native",
    "memex_compressed": "native",
    "example_hit": "native",
}


@dataclass(frozen=True)
class Case:
    prefix_tokens: int
    concurrency: int


def run(
    command: str, work: Path, cases: Sequence[Case], prefills: int, repeats: int, say: Callable[[str], None]
) -> list[dict[str, Any]]:
    def memex(ram_mib: int) -> dict[str, Any]:
        return Settings(work / "blocks", CACHE_MIB, ram_mib, compress_after_s=None).transfer_config()

    example = {
        "kv_connector": "ExampleConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"shared_storage_path": str(work / "example")},
    }
    most_tokens = max(case.prefix_tokens * case.concurrency for case in cases)
    connectors = [None, memex(ram_mib=most_tokens * RAM_KIB_PER_TOKEN // 1024), memex(ram_mib=0), example]
    with ExitStack() as stack:
        say("starting four servers")
        # One by one: on a GPU each measures the free memory as it starts.
        servers = [stack.enter_context(VllmServer(command, work, config)).wait_ready() for config in connectors]
        bench = _Bench(servers, Folder(work / "blocks"))
        bench.measure(Case(512, 1), prefills=1, repeats=1)  # Warms every path up.
        results = []
        for case in cases:
            say(f"{case.prefix_tokens} tokens, concurrency {case.concurrency}")
            results.append(bench.measure(case, prefills, repeats))
        return results


def compression(command: str, work: Path, tokens: int) -> dict[str, Any]:
    """How small the blocks of real text become, in bfloat16."""
    settings = Settings(work / "bf16", CACHE_MIB, 0, compress_after_s=None)
    with VllmServer(command, work, settings.transfer_config(), ["--dtype", "bfloat16"]) as server:
        _first_token_s(server.wait_ready(), prose(server)[: tokens + QUESTION_TOKENS])
        server.settle()
    folder = Folder(settings.path)
    raw = sum(block.size - HEADER_BYTES for block in folder.blocks())
    if not raw:
        raise ServerError("the connector stored no bfloat16 blocks")
    for block in folder.blocks():
        folder.compress(block)
    stored = sum(block.size for block in folder.blocks())
    return {"dtype": "bfloat16", "tokens": tokens, "raw_bytes": raw, "stored_bytes": stored, "ratio": stored / raw}


def drop_page_cache(paths: Sequence[Path]) -> None:
    """Make the next read of these files come from the disk, where the platform can."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class _Bench:
    def __init__(self, servers: Sequence[VllmServer], folder: Folder) -> None:
        self._plain, self._memex, self._restarted, self._example = servers
        self._folder = folder
        self._prose = prose(self._plain)
        self._random = random.Random(0)
        self._example_failure: str | None = None

    def measure(self, case: Case, prefills: int, repeats: int) -> dict[str, Any]:
        samples: defaultdict[str, list[float]] = defaultdict(list)
        for turn in range(prefills):
            with self._folder.lock() as ledger:
                self._folder.purge(ledger, self._folder.blocks())
            prompts = [self._prompt(case.prefix_tokens + QUESTION_TOKENS) for _ in range(case.concurrency)]
            pair = [("no_cache", self._plain), ("memex_first", self._memex)]
            for name, server in reversed(pair) if turn % 2 else pair:
                server.drop_native_cache()
                samples[name].append(_sample(server, prompts, "local_compute"))
        samples["example_first"] = self._try_example(prompts, "local_compute")
        for _ in range(repeats):
            pair = [("native", self._plain), ("memex_native", self._memex)]
            self._random.shuffle(pair)
            for name, server in (*pair, *reversed(pair)):  # Going first costs a little, so each does.
                samples[name].append(_sample(server, prompts, "local_cache_hit"))
            samples["memex_ram"].append(self._restore(self._memex, prompts, "ram"))
            samples["memex_disk"].append(self._restore(self._restarted, prompts, "disk"))
            for block in self._folder.blocks():
                self._folder.compress(block)  # Using them makes them raw again.
            samples["memex_compressed"].append(self._restore(self._restarted, prompts, "compressed"))
            samples["example_hit"] += self._try_example(prompts, "external_kv_transfer")
        taken = {name: values for name, values in samples.items() if values}
        return {
            **vars(case),
            "ttft_s": {name: statistics.median(values) for name, values in taken.items()},
            "ratio": {name: _ratio(taken[name], taken[base]) for name, base in BASELINES.items() if name in taken},
            "samples_s": taken,
            "example_failure": self._example_failure,
        }

    def _prompt(self, tokens: int) -> list[int]:
        """Prose behind a few random tokens, so that no two prompts share a block."""
        start = self._random.randrange(len(self._prose))
        text = [self._prose[(start + i) % len(self._prose)] for i in range(tokens)]
        return [*self._random.sample(self._prose, 8), *text][:tokens]

    def _restore(self, server: VllmServer, prompts: list[list[int]], tier: str) -> float:
        server.drop_native_cache()
        drop_page_cache(list(self._folder.root.glob("*/*.safetensors")))

        def other_bytes() -> float:
            metrics = server.metrics()
            return metrics.get(LOADED_BYTES) - metrics.get(LOADED_BYTES, tier=tier)

        before = other_bytes()
        seconds = _sample(server, prompts, "external_kv_transfer")
        if other_bytes() != before:
            raise ServerError(f"some blocks did not come from the {tier} tier")
        return seconds

    def _try_example(self, prompts: list[list[int]], source: str) -> list[float]:
        """The ExampleConnector is a teaching aid that some loads break. That ends its column only."""
        if self._example_failure is None:
            try:
                self._example.drop_native_cache()
                drop_page_cache(list(self._folder.root.parent.glob("example/*/*.safetensors")))
                return [_sample(self._example, prompts, source)]
            except (ServerError, httpx.HTTPError) as error:
                self._example_failure = str(error)
        return []


def _ratio(samples: list[float], baseline: list[float]) -> float:
    """Each sample is divided by the baseline's share of the same round."""
    share = max(1, len(baseline) // len(samples))
    bases = [statistics.median(baseline[i : i + share]) for i in range(0, len(baseline), share)]
    return statistics.median(sample / base for sample, base in zip(samples, bases, strict=False))


def _sample(server: VllmServer, prompts: list[list[int]], source: str) -> float:
    """The mean time to first token of requests sent together, most of whose tokens must come from `source`."""
    before = server.metrics().tokens(source)
    with ThreadPoolExecutor(len(prompts)) as pool:
        seconds = statistics.mean(pool.map(lambda prompt: _first_token_s(server, prompt), prompts))
    server.settle()
    got, sent = server.metrics().tokens(source) - before, sum(map(len, prompts))
    if got < 0.75 * sent:
        raise ServerError(f"only {got:.0f} of {sent} tokens came from {source}; is vLLM's cache large enough for them?")
    return seconds


def _first_token_s(server: VllmServer, prompt: list[int]) -> float:
    body = {"model": server.model, "prompt": prompt, "max_tokens": 1, "temperature": 0}
    started = time.perf_counter()
    reply = server.http.post("/v1/completions", json=body)
    seconds = time.perf_counter() - started
    if not reply.is_success:
        raise ServerError(f"vLLM answered {reply.status_code}: {reply.text[:500]}")
    return seconds


def prose(server: VllmServer) -> list[int]:
    """English that every Python has: the text of its interactive help."""
    from pydoc_data.topics import topics

    text = " ".join(" ".join(topics.values()).split())[:100_000]
    return [token for start in range(0, len(text), 2000) for token in server.tokenize(text[start : start + 2000])]
