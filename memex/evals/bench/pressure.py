"""Memex under pressure: what one tenant's load costs another, and the memory that a large body takes."""

import asyncio
import base64
import random
import statistics
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import aiohttp
import msgspec

from memex.errors import MemexError
from memex.evals.bench import servers
from memex.evals.bench.servers import Contender, Server
from memex.evals.bench.traffic import MODEL, Chat

_CROWD_KEY = "sk-crowd"
_PAUSE_S = 0.02
_SAMPLE_S = 0.001
_IMAGE_BYTES = 3 << 19
_PNG_HEAD = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1280, 800)


@dataclass(frozen=True, slots=True)
class Scale:
    """How large the loads are."""

    history_tokens: int = 800_000
    crowd: int = 16
    rounds: int = 3
    images: int = 38


SMOKE = Scale(history_tokens=20_000, crowd=3, rounds=1, images=2)


async def fairness(scale: Scale, say: Callable[[str], None]) -> dict[str, dict[str, float]]:
    """How long new short chats wait while another tenant's requests on one new long chat are open.

    The two loads take turns, each on a new server. Each figure is the median over the rounds.
    """
    rounds: dict[str, list[dict[str, float]]] = {"beside_one": [], "beside_many": []}
    async with servers.running(servers.UPSTREAM) as upstream:
        for number in range(scale.rounds):
            body = Chat(number, scale.history_tokens).ask()
            for name, requests in zip(rounds, (1, scale.crowd), strict=True):
                say(f"round {number + 1}: short chats beside {requests}")
                async with servers.running(_memex(), upstream.url) as server:
                    rounds[name].append(await _beside(server, [body] * requests))
    figures = {
        name: {key: statistics.median(each[key] for each in found) for key in found[0]}
        for name, found in rounds.items()
    }
    one, many = figures.values()
    return figures | {"ratio": {key: many[key] / one[key] for key in one}}


async def memory(scale: Scale, say: Callable[[str], None]) -> dict[str, float]:
    """How far a new server's resident memory rises for a history in which each question has an image."""
    say("a body of images")
    body = _album(scale.images)
    async with servers.running(servers.UPSTREAM) as upstream, servers.running(_memex(), upstream.url) as server:
        await server.settle()
        with _sampled(server) as samples:
            await (await server.post(body)).read()
            await server.settle()
    rise = max(samples) - samples[0]
    return {"body_mib": len(body) / 2**20, "peak_rise_mib": rise / 2**20, "ratio": rise / len(body)}


def _memex() -> Contender:
    def launch(place: servers.Place) -> tuple[Sequence[str], Mapping[str, str]]:
        tenants = {"bench": {"keys": [place.key]}, "crowd": {"keys": [_CROWD_KEY]}}
        return servers.memex("memex", {"tenants": tenants, "index": {"encoder": None}}).launch(place)

    return Contender("memex", launch, archives=True)


async def _beside(server: Server, bodies: Sequence[bytes]) -> dict[str, float]:
    await server.settle()
    waits, began = list[float](), time.perf_counter()
    # Send the load from a loop of its own, so that the sending does not delay the short chats being timed.
    crowd = asyncio.create_task(asyncio.to_thread(asyncio.run, _send_all(server.url, bodies)))
    while not crowd.done():
        waits.append(await server.turn(Chat(len(waits))) * 1000)
        await asyncio.sleep(_PAUSE_S)
    await crowd
    return {
        "mean_ms": statistics.mean(waits),
        "median_ms": statistics.median(waits),
        "longest_ms": max(waits),
        "long_chat_ms": (time.perf_counter() - began) * 1000,
    }


async def _send_all(url: str, bodies: Sequence[bytes]) -> None:
    async def send(body: bytes) -> None:
        async with http.post(f"{url}/chat/completions", data=aiohttp.BytesPayload(body)) as reply:
            if reply.status != 200:
                raise MemexError(f"Memex answered {reply.status}: {await reply.text()}")

    async with aiohttp.ClientSession(headers={"x-memex-key": _CROWD_KEY}, timeout=aiohttp.ClientTimeout()) as http:
        await asyncio.gather(*map(send, bodies))


def _album(images: int) -> bytes:
    noise, messages = random.Random(0), list[object]()
    for number in range(images):
        url = "data:image/png;base64," + base64.b64encode(_PNG_HEAD + noise.randbytes(_IMAGE_BYTES)).decode()
        parts = [{"type": "text", "text": f"And picture {number}?"}, {"type": "image_url", "image_url": {"url": url}}]
        messages += [{"role": "user", "content": parts}, {"role": "assistant", "content": "It shows noise."}]
    return msgspec.json.encode({"model": MODEL, "messages": messages[:-1]})


@contextmanager
def _sampled(server: Server) -> Iterator[list[int]]:
    """The server's resident bytes, from the start of the block to its end."""
    samples, over = [server.own_memory_bytes()], threading.Event()

    def sample() -> None:
        while not over.wait(_SAMPLE_S):
            samples.append(server.own_memory_bytes())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        over.set()
        sampler.join()
