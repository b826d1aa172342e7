"""The loads. Each puts one kind of traffic on a running server, and returns its figures by name."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import chain, count
from statistics import median

import aiohttp

from memex.errors import MemexError
from memex.evals.bench.servers import Server
from memex.evals.bench.traffic import REPLY_TOKENS, TURN_TOKENS, AgentRun, Chat, logged, new_chat
from memex.readers.conversation import Conversation

Figures = dict[str, float]

MB = 1e6
CONCURRENCY = 16
_SHORT_TURNS = 2000 // TURN_TOKENS
"""A short chat grows from nothing to 2k tokens, so its mean request has 1k."""
_OLD_STEP_TOKENS, _TINY_STEP_TOKENS, _SESSION_STEP_TOKENS = 700, 20, 200
_CHUNK_GAP_S = 0.02
_STEP_S = 0.1
_PULSE_S = 0.004
_SAMPLE_S = 0.01


async def short_chat(server: Server, seed: object) -> list[float]:
    """One whole short conversation. Returns each request's wait."""
    chat = Chat(seed)
    return [await server.turn(chat) for _ in range(_SHORT_TURNS)]


async def short_chats(server: Server, most_requests: int, most_s: float) -> list[float]:
    """Short conversations, one request at a time."""
    waits, deadline = list[float](), time.monotonic() + most_s
    while len(waits) < most_requests and time.monotonic() < deadline:
        waits += await short_chat(server, ("short", len(waits)))
    return waits


async def new_chats(server: Server, most_requests: int, most_s: float) -> list[float]:
    """Requests that each open a new chat, one at a time."""
    waits, deadline = list[float](), time.monotonic() + most_s
    while len(waits) < most_requests and time.monotonic() < deadline:
        waits.append(await _wait(server, new_chat(("new", len(waits)))))
    return waits


async def tiny_steps(server: Server, size_tokens: int, steps: int) -> Figures:
    """An agent's long history arrives and is indexed; then come steps that each add almost nothing."""
    run = AgentRun("tiny steps")
    for _ in range(size_tokens // _OLD_STEP_TOKENS):
        run.add(_OLD_STEP_TOKENS)
    await _steps_cpu_ms(server, run, 2, _TINY_STEP_TOKENS)
    return {"cpu_step_ms": await _steps_cpu_ms(server, run, steps, _TINY_STEP_TOKENS)}


async def long_session(server: Server, steps: int) -> Figures:
    """The CPU for a step in the second twenty-fifth of a long session, and in the last."""
    run, part = AgentRun("long session"), max(1, steps // 25)
    await _steps_cpu_ms(server, run, part, _SESSION_STEP_TOKENS)
    early = await _steps_cpu_ms(server, run, part, _SESSION_STEP_TOKENS)
    for _ in range(steps - 3 * part):
        run.add(_SESSION_STEP_TOKENS)
        if server.contender.archives:  # The others keep nothing from one request to the next.
            await _wait(server, run.body)
    return {"cpu_early_ms": early, "cpu_late_ms": await _steps_cpu_ms(server, run, part, _SESSION_STEP_TOKENS)}


async def _steps_cpu_ms(server: Server, run: AgentRun, steps: int, result_tokens: int) -> float:
    await server.settle()
    before = server.cpu_s()
    for _ in range(steps):
        run.add(result_tokens)
        await _wait(server, run.body)
    await server.settle()
    return 1000 * (server.cpu_s() - before) / steps


async def _wait(server: Server, body: bytes) -> float:
    """Send a request, and return the seconds until all of its reply had come."""
    began = time.perf_counter()
    await (await server.post(body)).read()
    return time.perf_counter() - began


async def throughput(server: Server, seconds: float) -> Figures:
    """Short conversations side by side, each client sending its next request as soon as it has a reply."""
    seeds, done = count(), 0

    async def client(deadline: float) -> None:
        nonlocal done
        # Clients begin at different depths, so that the mean request has 1k tokens however short the run.
        depth = next(seeds) * _SHORT_TURNS // CONCURRENCY % _SHORT_TURNS
        while True:
            chat = Chat(("busy", next(seeds)), depth * TURN_TOKENS)
            for _ in range(depth, _SHORT_TURNS):
                if time.perf_counter() > deadline:
                    return
                await server.turn(chat)
                done += 1
            depth = 0

    await short_chat(server, "warm")
    began = time.perf_counter()
    await asyncio.gather(*(client(began + seconds) for _ in range(CONCURRENCY)))
    return {"requests_per_s": done / (time.perf_counter() - began)}


async def streams(server: Server, number: int) -> Figures:
    """Streams that the upstream holds until all are open, and then feeds as a model would."""
    open_now = most_open = 0

    async def whole(body: bytes) -> bool:
        nonlocal open_now, most_open
        try:
            async with await server.post(body) as reply:
                events = await reply.content.readany()
                open_now += 1
                most_open = max(most_open, open_now)
                try:
                    events += await reply.read()
                finally:
                    open_now -= 1
        except (MemexError, aiohttp.ClientError, TimeoutError):
            return False
        return events.count(b'"content"') >= REPLY_TOKENS and events.rstrip().endswith(b"[DONE]")

    fields = {"stream": True, "max_tokens": REPLY_TOKENS, "temperature": _CHUNK_GAP_S, "seed": number}
    bodies = [Chat(("stream", at), 1000).ask(**fields) for at in range(number)]
    await server.settle()
    before = server.cpu_s()
    results = await asyncio.gather(*map(whole, bodies))
    await server.settle()
    cpu_ms = 1000 * (server.cpu_s() - before) / number
    return {"streams_open": most_open, "stream_errors": results.count(False), "stream_cpu_ms": cpu_ms}


async def agent_log(server: Server, conversations: Sequence[Conversation]) -> Figures:
    """Each request of real histories in turn."""
    await server.settle()
    before, waits = server.cpu_s(), []
    for body in chain.from_iterable(map(logged, conversations)):
        waits.append(await _wait(server, body))
        # An agent takes seconds for a step, so background work does not get to take several at once.
        await asyncio.sleep(_STEP_S * server.contender.archives)
    await server.settle()
    return {"cpu_log_ms": 1000 * (server.cpu_s() - before) / len(waits), "wait_log_ms": 1000 * median(waits)}


async def first_request(server: Server, size_tokens: int) -> float:
    """The wait for a long new history that ends in a question."""
    await server.settle()
    return await server.turn(Chat("first request", size_tokens))


async def long_chat(server: Server, size: str, size_tokens: int, turns: int) -> Figures:
    """A long history arrives and is indexed; then come its next turns, whose mean request has `size_tokens`."""
    figures: Figures = {}
    chat = Chat(size, size_tokens - turns * TURN_TOKENS // 2)
    async with _peak_memory(server, figures, f"peak_{size}_mb"):
        async with _longest_pause(server, figures, f"stall_{size}_ms"):
            figures[f"import_{size}_s"] = await server.turn(chat)
            await server.indexed()
        await server.settle()
        await server.turn(chat)
        await server.settle()
        before = server.cpu_s()
        waits = [await server.turn(chat) for _ in range(turns)]
        await server.settle()
    if server.contender.archives and server.action != "paged":
        cause = (await server.status())["index_problems"]
        raise MemexError(f"Memex's action was '{server.action}', not 'paged', so its figures would mislead: {cause}")
    cpu_ms = 1000 * (server.cpu_s() - before) / turns
    return figures | {f"cpu_{size}_ms": cpu_ms, f"wait_{size}_ms": 1000 * median(waits)}


@asynccontextmanager
async def _longest_pause(server: Server, figures: Figures, name: str) -> AsyncIterator[None]:
    """The longest gap in another client's quick stream. No stall of the event loop can be longer than that."""
    longest = 0.0

    async def listen(reply: aiohttp.ClientResponse) -> None:
        nonlocal longest
        last = time.perf_counter()
        async for _ in reply.content.iter_any():
            now = time.perf_counter()
            longest, last = max(longest, now - last), now

    async with await server.post(Chat("pulse").ask(stream=True, max_tokens=10**7, temperature=_PULSE_S)) as reply:
        await reply.content.readany()
        listener = asyncio.create_task(listen(reply))
        try:
            yield
            if listener.done():
                raise MemexError(f"{server.contender.name} broke off a stream.") from listener.exception()
        finally:
            listener.cancel()
    figures[name] = 1000 * longest


@asynccontextmanager
async def _peak_memory(server: Server, figures: Figures, name: str) -> AsyncIterator[None]:
    peak = 0

    async def sample() -> None:
        nonlocal peak
        while True:
            peak = max(peak, server.own_memory_bytes())
            await asyncio.sleep(_SAMPLE_S)

    sampler = asyncio.create_task(sample())
    try:
        yield
    finally:
        sampler.cancel()
    figures[name] = (peak + server.memory_bytes() - server.own_memory_bytes()) / MB
