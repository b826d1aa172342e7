"""Time to first token on real servers, in one run.

One server runs at a time, since on a GPU each takes all of the memory. Those with and without Memex take turns, in
alternating order and on the same prompts. After the last round Memex is started again over the folder of a killed
server, and then comes vLLM's ExampleConnector. Every restore is timed next to a native hit on the same server, and
every sample is checked against the server's own count of where its tokens came from.
"""

from __future__ import annotations

import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from memex.evals.bench.kv.server import ServerError, VllmServer
from memex.kvbridge.blockfile import HEADER_BYTES
from memex.kvbridge.folder import Folder
from memex.kvbridge.settings import Settings

QUESTION_TOKENS = 16
RAM_KIB_PER_TOKEN = 64  # Enough for a 7B model with grouped queries; `_restore` tells if it is not.
CACHE_MIB = 1 << 20  # The folder is emptied in every round, so the cap is kept out of the way.
LOADED_BYTES = "memex_kv_loaded_bytes_total"
COMPUTED, NATIVE, EXTERNAL = "local_compute", "local_cache_hit", "external_kv_transfer"
BASELINES = {"memex_first": "no_cache", "example_first": "no_cache", "memex_native": "native"}
"""The arms that are compared with another server. Each restore has a native hit of its own."""

Prompts = list[list[int]]


@dataclass(frozen=True)
class Case:
    prefix_tokens: int
    concurrency: int


@dataclass(frozen=True)
class Plan:
    cases: Sequence[Case]
    rounds: int
    prefills: int  # Samples of a first request in each round.
    repeats: int  # Samples of a hit in each round.


def run(command: str, work: Path, plan: Plan, say: Callable[[str], None]) -> dict[str, Any]:
    """Interrupted, it returns what it has measured so far."""
    bench = _Bench(command, work, plan, say)
    failure, interrupted = None, False
    try:
        for turn in range(plan.rounds):
            for visit in (bench.memex, bench.plain) if turn % 2 else (bench.plain, bench.memex):
                visit(turn)
        bench.restarted(plan.rounds - 1)
        try:
            bench.example(plan.rounds - 1)
        except (ServerError, httpx.HTTPError) as error:
            failure = str(error)  # The ExampleConnector fails under some loads, which costs only its own rows.
    except KeyboardInterrupt:
        interrupted = True
    cases = [bench.summary(case) for case in plan.cases]
    return {"cases": cases, "example_failure": failure, "interrupted": interrupted}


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


def drop_page_cache(paths: Iterable[Path]) -> None:
    """Make the next read of these files come from the disk, where the platform can."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class _Bench:
    def __init__(self, command: str, work: Path, plan: Plan, say: Callable[[str], None]) -> None:
        self._command, self._work, self._plan, self._say = command, work, plan, say
        self._folder = Folder(work / "blocks")
        self._prose: list[int] = []
        self._seconds: defaultdict[Case, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._over_native: defaultdict[Case, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def plain(self, turn: int) -> None:
        with self._serve(f"round {turn + 1}: no connector", None) as server:
            for case in self._plan.cases:
                prompts = self._prefill(server, case, turn, "no_cache")
                self._seconds[case]["native"] += [_sample(server, prompts, NATIVE) for _ in range(self._plan.repeats)]

    def memex(self, turn: int) -> None:
        with self._folder.lock() as usage:
            self._folder.purge(usage, self._folder.blocks())
        most_tokens = max(case.prefix_tokens * case.concurrency for case in self._plan.cases)
        with self._serve(f"round {turn + 1}: Memex", self._memex(most_tokens * RAM_KIB_PER_TOKEN / 1024)) as server:
            for case in self._plan.cases:
                prompts = self._prefill(server, case, turn, "memex_first")
                hits = [_sample(server, prompts, NATIVE) for _ in range(self._plan.repeats)]
                self._seconds[case]["memex_native"] += hits
                for _ in range(self._plan.repeats):
                    self._restore(server, case, prompts, "memex_ram", "ram")

    def restarted(self, turn: int) -> None:
        """With no RAM tier, so that every request meets the server as the first after a restart does."""
        with self._serve("Memex again, from disk", self._memex(ram_mib=0)) as server:
            for case in self._plan.cases:
                prompts, began_ns = self._prompts(case, turn, 0), time.time_ns()
                for _ in range(self._plan.repeats):
                    self._restore(server, case, prompts, "memex_disk", "disk")
                    for block in self._folder.blocks():
                        if block.stamp > began_ns:
                            self._folder.compress(block)  # Using them makes them raw again.
                    self._restore(server, case, prompts, "memex_compressed", "compressed")

    def example(self, turn: int) -> None:
        options = {"shared_storage_path": str(self._work / "example")}
        config = {"kv_connector": "ExampleConnector", "kv_role": "kv_both", "kv_connector_extra_config": options}
        with self._serve("the ExampleConnector", config) as server:
            for case in self._plan.cases:
                prompts = self._prefill(server, case, turn, "example_first", samples=1)
                for _ in range(self._plan.repeats):
                    self._restore(server, case, prompts, "example_hit", tier=None)

    def summary(self, case: Case) -> dict[str, Any]:
        medians = {name: statistics.median(values) for name, values in self._seconds[case].items() if values}
        pairs = [(name, base) for name, base in BASELINES.items() if name in medians and base in medians]
        ratios = {name: medians[name] / medians[base] for name, base in pairs}
        ratios |= {name: statistics.median(values) for name, values in self._over_native[case].items()}
        return {**vars(case), "ttft_s": medians, "ratio": ratios, "samples_s": dict(self._seconds[case])}

    def _memex(self, ram_mib: float) -> dict[str, Any]:
        return Settings(self._folder.root, CACHE_MIB, ram_mib, compress_after_s=None).transfer_config()

    @contextmanager
    def _serve(self, title: str, connector: Mapping[str, Any] | None) -> Iterator[VllmServer]:
        self._say(title)
        with VllmServer(self._command, self._work, connector) as server:
            server.wait_ready()
            self._prose = self._prose or prose(server)
            # Any vLLM is slow on its first request. This one is too short to be stored.
            _first_token_s(server, self._prose[:QUESTION_TOKENS])
            yield server

    def _prompts(self, case: Case, turn: int, sample: int) -> Prompts:
        """Prose behind a few random tokens, so that no two prompts share a block."""
        choose, text, prompts = random.Random(f"{case} {turn} {sample}"), self._prose, []
        for _ in range(case.concurrency):
            start = choose.randrange(len(text))
            body = [text[(start + i) % len(text)] for i in range(case.prefix_tokens + QUESTION_TOKENS - 8)]
            prompts.append([*choose.sample(text, 8), *body])
        return prompts

    def _prefill(self, server: VllmServer, case: Case, turn: int, name: str, samples: int | None = None) -> Prompts:
        """Time first requests. Returns the last prompts, which are the same for every server of a round."""
        self._say(f"  {case.prefix_tokens} tokens, concurrency {case.concurrency}")
        # A sample of several requests is a mean already.
        for sample in reversed(range(samples or -(-self._plan.prefills // case.concurrency))):
            server.drop_native_cache()
            prompts = self._prompts(case, turn, sample)
            self._seconds[case][name].append(_sample(server, prompts, COMPUTED))
        return prompts

    def _restore(self, server: VllmServer, case: Case, prompts: Prompts, name: str, tier: str | None) -> None:
        def other_bytes() -> float:
            metrics = server.metrics()
            return metrics.get(LOADED_BYTES) - metrics.get(LOADED_BYTES, tier=tier) if tier else 0

        server.drop_native_cache()
        if tier != "ram":
            drop_page_cache(self._work.rglob("*.safetensors"))
        before = other_bytes()
        seconds = _sample(server, prompts, EXTERNAL)
        if other_bytes() != before:
            raise ServerError(f"some blocks did not come from the {tier} tier")
        self._seconds[case][name].append(seconds)
        self._over_native[case][name].append(seconds / _sample(server, prompts, NATIVE))


def _sample(server: VllmServer, prompts: Prompts, source: str) -> float:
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
