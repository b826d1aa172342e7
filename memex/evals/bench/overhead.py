"""One run of the overhead benchmark: the same loads on each contender in turn, and the ratios between them."""

import asyncio
import math
import os
import platform
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import psutil

from memex.evals.bench import loads, servers, targets
from memex.evals.bench.loads import MB, Figures
from memex.evals.bench.servers import Contender, Server
from memex.evals.bench.targets import MEMEX, NO_RECALL, WORDS_ONLY
from memex.readers.conversation import Conversation


@dataclass(frozen=True, slots=True)
class Scale:
    """How large each load is."""

    starts: int = 3
    short_requests: int = 3000
    busy_s: float = 5
    streams: int = 500
    long_tokens: int = 100_000
    long_turns: int = 200
    huge_turns: int = 60
    session_steps: int = 2500
    deferred_s: float = 62
    """Memex indexes short chats a minute after their requests. Their account stays open for that."""
    settings: dict[str, object] = field(default_factory=dict)
    logs: Sequence[Conversation] = ()


SMOKE = Scale(
    starts=1,
    short_requests=20,
    busy_s=0.3,
    streams=20,
    long_tokens=3000,
    long_turns=4,
    huge_turns=2,
    session_steps=4,
    deferred_s=0,
    settings={"defaults": {"window_tokens": 2000}, "index": {"encoder": None}},
)
"""Shows that everything runs. Its figures mean nothing."""


def run(scale: Scale, parts: Collection[str], peers: Sequence[Contender], say: Callable[[str], None]) -> dict[str, Any]:
    """Figures by contender, and each target with its ratio."""
    figures = asyncio.run(_run(scale, parts, peers, say))
    machine = {
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    return {"machine": machine, "figures": figures, "targets": targets.judge(figures)}


async def _run(
    scale: Scale, parts: Collection[str], peers: Sequence[Contender], say: Callable[[str], None]
) -> dict[str, Figures]:
    entries = [(contender, parts) for contender in (*peers, servers.RELAY, servers.memex(MEMEX, scale.settings))]
    if "index" not in scale.settings and (paged := {"long", "step", "log"}.intersection(parts)):
        entries.append((servers.memex(WORDS_ONLY, {**scale.settings, "index": {"encoder": None}}), paged))
    if "defaults" not in scale.settings and "first" in parts:
        entries.append((servers.memex(NO_RECALL, {"defaults": {"recall": {"selector": "none"}}}), ["first"]))
    async with servers.running(servers.UPSTREAM) as upstream:
        return {one.name: await _Trial(one, upstream.url, scale, say).run(its) for one, its in entries}


@dataclass
class _Trial:
    """One contender's measurements. Loads that would disturb each other's accounts get a process each."""

    contender: Contender
    upstream_url: str
    scale: Scale
    say: Callable[[str], None]
    figures: Figures = field(default_factory=dict)

    async def run(self, parts: Collection[str]) -> Figures:
        async with AsyncExitStack() as deferred:
            if "start" in parts:
                await self._start()
            if "busy" in parts:
                await self._busy()
            if "short" in parts:
                await self._short(deferred, "short", loads.short_chats)
            if "new" in parts:
                await self._short(deferred, "new", loads.new_chats)
            if "step" in parts:
                async with self._running("tiny steps on a long history") as server:
                    self.figures |= await loads.tiny_steps(server, self.scale.long_tokens, self.scale.long_turns)
            if "session" in parts:
                async with self._running(f"a session of {self.scale.session_steps:,} steps") as server:
                    self.figures |= await loads.long_session(server, self.scale.session_steps)
            if "long" in parts or "huge" in parts:
                await self._long("huge" in parts)
            if "log" in parts and self.scale.logs:
                async with self._running("real logs") as server:
                    self.figures |= await loads.agent_log(server, self.scale.logs)
            if "first" in parts:
                self.figures["first_huge_s"] = median([await self._first() for _ in range(self.scale.starts)])
        return self.figures

    def _running(self, load: str) -> AbstractAsyncContextManager[Server]:
        self.say(f"{self.contender.name}: {load}")
        return servers.running(self.contender, self.upstream_url)

    async def _start(self) -> None:
        times, starts = [], self.scale.starts
        for number in range(1, starts + 1):
            async with self._running(f"start {number} of {starts}") as server:
                times.append(server.start_s)
                if number == starts:
                    await server.settle()
                    self.figures |= {"start_s": median(times), "idle_mb": server.memory_bytes() / MB}

    async def _first(self) -> float:
        async with self._running("the first request of a long history") as server:
            return await loads.first_request(server, 10 * self.scale.long_tokens)

    async def _busy(self) -> None:
        async with self._running(f"{loads.CONCURRENCY} clients, then {self.scale.streams} streams") as server:
            self.figures |= await loads.throughput(server, self.scale.busy_s)
            self.figures |= await loads.streams(server, self.scale.streams)

    async def _short(
        self, deferred: AsyncExitStack, name: str, load: Callable[[Server, int, float], Awaitable[list[float]]]
    ) -> None:
        server = await deferred.enter_async_context(self._running(f"{name} chats"))
        await loads.short_chat(server, "warm")
        await server.settle()
        before = server.cpu_s()
        # Memex gets them all: it indexes short chats only once there are many.
        most_s = math.inf if self.contender.archives else 2 * self.scale.busy_s
        waits = await load(server, self.scale.short_requests, most_s)
        due = time.monotonic() + self.scale.deferred_s

        async def close_account() -> None:
            await server.settle()
            cpu_ms = 1000 * (server.cpu_s() - before) / len(waits)
            self.figures |= {f"cpu_{name}_ms": cpu_ms, f"wait_{name}_ms": 1000 * median(waits)}

        async def close_later(failure: object, *_: object) -> None:
            if failure is None:
                await asyncio.sleep(due - time.monotonic())
                await close_account()

        await close_account()
        if self.contender.archives:
            self.figures[f"cpu_{name}_prompt_ms"] = self.figures[f"cpu_{name}_ms"]
            deferred.push_async_exit(close_later)

    async def _long(self, huge: bool) -> None:
        scale = self.scale
        async with self._running("long histories") as server:
            self.figures |= await loads.long_chat(server, "long", scale.long_tokens, scale.long_turns)
            if huge:
                self.say(f"{self.contender.name}: a history of {10 * scale.long_tokens:,} tokens")
                self.figures |= await loads.long_chat(server, "huge", 10 * scale.long_tokens, scale.huge_turns)
