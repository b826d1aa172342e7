"""The block store alone, on the cache shape of Qwen2.5-7B. It needs torch, and no vLLM."""

from __future__ import annotations

import hashlib
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from memex.evals.bench.kv.server import wait_until
from memex.evals.bench.kv.serving import drop_page_cache
from memex.kvbridge.device import TorchDevice
from memex.kvbridge.folder import namespace_of
from memex.kvbridge.jobs import Blocks, Load, Save
from memex.kvbridge.settings import MIB, Settings
from memex.kvbridge.store import BlockStore

LAYERS, KV_HEADS, HEAD_SIZE, BLOCK_TOKENS = 28, 4, 128, 16


def run(work: Path, lengths: Sequence[int], repeats: int, say: Callable[[str], None]) -> dict[str, Any]:
    cuda = torch.cuda.is_available()
    results = []
    for tokens in lengths:
        say(f"{tokens} tokens")
        results.append(_measure(work / str(tokens), tokens, repeats, cuda))
        shutil.rmtree(work / str(tokens))
    return {"device": torch.cuda.get_device_name() if cuda else "cpu", "cases": results}


def _measure(work: Path, tokens: int, repeats: int, cuda: bool) -> dict[str, Any]:
    count = -(-tokens // BLOCK_TOKENS)
    shape = (LAYERS, count, KV_HEADS, BLOCK_TOKENS, 2 * HEAD_SIZE)
    cache = torch.randn(shape, dtype=torch.bfloat16, device="cuda" if cuda else "cpu")
    original = cache.to("cpu", copy=True)
    original = original.pin_memory() if cuda else original
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    keys = [hashlib.sha256(str(i).encode()).digest() for i in range(count)]
    blocks = Blocks(keys, order.tolist(), [0] * count, list(range(count)), time.time_ns())
    index = order.to(cache.device)
    layer_files = [work / f"layer{i}.safetensors" for i in range(LAYERS)]
    work.mkdir(parents=True)
    for layer, path in zip(cache, layer_files, strict=True):
        save_file({"kv": layer[index].cpu()}, path)

    def per_layer() -> None:
        for layer, path in zip(cache, layer_files, strict=True):
            layer[index] = load_file(path)["kv"].to(cache.device)

    def timed(restore: Callable[[], object], cold: bool) -> float:
        if cold:
            drop_page_cache(work.rglob("*.safetensors"))
        cache.zero_()
        _synchronize(cuda)
        started = time.perf_counter()
        restore()
        _synchronize(cuda)
        seconds = time.perf_counter() - started
        if not torch.equal(cache.cpu(), original):
            raise RuntimeError("a restore did not bring back the bytes that were saved")
        return seconds

    with ExitStack() as stack:
        size_mib = 2 * cache.nbytes / MIB + 256

        def store(ram_mib: float) -> BlockStore:
            device = stack.enter_context(closing(TorchDevice([list(cache)], count)))
            return stack.enter_context(closing(BlockStore(Settings(work, size_mib, ram_mib), namespace_of({}), device)))

        warm, cold = store(size_mib), store(0)
        warm.submit([Save(0, blocks)])
        wait_until(lambda: warm.poll().report.finished, "the save")
        methods: dict[str, tuple[Callable[[], object], bool]] = {
            "plain_copy": (lambda: cache.copy_(original, non_blocking=True), False),
            "memex_ram": (lambda: _load(warm, blocks), False),
            "per_layer_disk": (per_layer, True),
            "memex_disk": (lambda: _load(cold, blocks), True),
        }
        # The first round only warms up.
        rounds = [{name: timed(*method) for name, method in methods.items()} for _ in range(repeats + 1)][1:]
    return {
        "prefix_tokens": tokens,
        "bytes": cache.nbytes,
        "seconds": {name: statistics.median(times[name] for times in rounds) for name in methods},
        "ram_over_plain_copy": statistics.median(times["memex_ram"] / times["plain_copy"] for times in rounds),
        "disk_speedup": statistics.median(times["per_layer_disk"] / times["memex_disk"] for times in rounds),
    }


def _load(store: BlockStore, blocks: Blocks) -> None:
    store.submit([Load("bench", blocks)])
    wait_until(lambda: store.poll().loaded, "the load", interval_s=0.0002)


def _synchronize(cuda: bool) -> None:
    if cuda:
        torch.cuda.synchronize()
