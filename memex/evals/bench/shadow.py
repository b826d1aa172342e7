"""What a shadow policy adds to a request's latency. The upstream answers at once, so all of the wait is Memex's."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from statistics import median, quantiles
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from memex.errors import MemexError
from memex.evals.bench import servers
from memex.evals.bench.servers import Server
from memex.evals.bench.traffic import Chat

_WINDOW_TOKENS = 8000
_HISTORY_TOKENS = 12_000
_SHADOWS: dict[str, object] = {
    "none": None,
    "rule": {"recall": {"selector": "rule"}},
    "hybrid": {"window_tokens": 6000, "recall": {"selector": "hybrid"}},
}


async def run(rounds: int, turns: int, pause_s: float, vectors: bool, say: Callable[[str], None]) -> dict[str, Any]:
    """Each round gives every server the same new conversation, one server at a time, in rotating order."""
    index = {} if vectors else {"encoder": None}
    async with AsyncExitStack() as stack:
        upstream, running = await stack.enter_async_context(servers.running(servers.UPSTREAM)), {}
        for name, shadow in _SHADOWS.items():
            settings = {"index": index, "defaults": {"window_tokens": _WINDOW_TOKENS, "shadow": shadow}}
            running[name] = await stack.enter_async_context(
                servers.running(servers.memex(name, settings), upstream.url)
            )
        names, waits = list(running), {name: list[float]() for name in running}
        cpu_s = dict.fromkeys(names, 0.0)
        for number in range(rounds):
            say(f"round {number + 1} of {rounds}")
            chats = {name: Chat(("shadow", number), _HISTORY_TOKENS) for name in names}
            for name in names:
                await running[name].turn(chats[name])
            await asyncio.gather(*(server.settle() for server in running.values()))
            for name in names[number % len(names) :] + names[: number % len(names)]:
                server, before = running[name], running[name].cpu_s()
                for _ in range(turns):
                    waits[name].append(await server.turn(chats[name]))
                    await asyncio.sleep(pause_s)
                await server.settle()
                cpu_s[name] += server.cpu_s() - before
        for name in names[1:]:
            await _check_planned(running[name], len(waits[name]))
    rows = [
        {
            "shadow": name,
            "median_ms": round(1000 * median(waits[name]), 2),
            "p95_ms": round(1000 * quantiles(waits[name], n=20)[-1], 2),
            "cpu_ms": round(1000 * cpu_s[name] / len(waits[name]), 2),
            "median_ratio": round(median(waits[name]) / median(waits["none"]), 3),
            "round_ratios": sorted(
                round(median(waits[name][at : at + turns]) / median(waits["none"][at : at + turns]), 2)
                for at in range(0, rounds * turns, turns)
            ),
        }
        for name in names
    ]
    return {"requests": rounds * turns, "pause_s": pause_s, "vectors": vectors, "rows": rows}


async def _check_planned(server: Server, requests: int) -> None:
    """Fail unless every shadow view was planned. A recorder that dropped work under load would look fast."""
    async with httpx.AsyncClient(trust_env=False) as http:
        families = text_string_to_metric_families((await http.get(server.url.removesuffix("/v1") + "/metrics")).text)
    samples = (sample for family in families for sample in family.samples if sample.name == "memex_shadow_plans_total")
    if (planned := sum(sample.value for sample in samples if sample.labels["outcome"] == "planned")) < requests:
        raise MemexError(f"Only {planned:.0f} of {requests} shadow views were planned, so the figures would mislead.")
