"""The archive at scale: its size, one very long session, thousands of sessions, and replicas."""

import asyncio
import random
import secrets
import statistics
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from memex.config.loader import build_config
from memex.dialects import decode, wire
from memex.errors import BadInput, ConfigError, MemexError
from memex.evals.bench.servers import UPSTREAM, Contender, Server, memex, running
from memex.evals.bench.traffic import Chat
from memex.evals.harness.rig import stage
from memex.evals.harness.scripted import Say
from memex.evals.recall import datasets
from memex.readers.conversation import Conversation
from memex.readers.files import read_chats
from memex.store.archive import Archive
from memex.store.log import cold
from memex.store.tree import plans
from memex.store.tree.arrival import Arrival, Scope

Figures = dict[str, float]

_CLIENTS = 16
_READ_PAGES = 20
_MESSAGE_CHARS = 280


@dataclass(frozen=True, slots=True)
class Scale:
    session_tokens: int = 10_000_000
    sessions: int = 4000
    turns: int = 60
    """For each of the clients of a replica."""
    chat_turns: int = 200
    chat_windows: tuple[int, ...] = (4000, 8000, 16_000)


SMOKE = Scale(100_000, 16, 2, 30, (2000,))


def cold_tier(path: Path) -> Figures:
    """Archive real conversations request by request, with their replies, then move them all to the cold tier."""
    with TemporaryDirectory() as folder, closing(Archive(build_config({"data_dir": folder}), decode)) as archive:
        text_bytes = sum(_archive(archive, str(number), one) for number, one in enumerate(_conversations(path)))
        log, places = archive.log, list[tuple[int, ...]]()
        for info in archive.sessions("bench"):
            places += archive.places("bench", info.tree, archive.pages("bench", info.id))
        log.compact()
        figures = {"text_mb": text_bytes / 1e6, "hot_file": log.database.size_bytes() / text_bytes}
        figures["hot_read_ms"] = _read_ms(archive, places)
        began = time.process_time()
        cold.cool_all(log)
        figures["cooling_mb_s"] = text_bytes / 1e6 / (time.process_time() - began)
        log.compact()
        figures |= {
            "cold_text": log.stored_bytes("bench") / text_bytes,
            "cold_file": log.database.size_bytes() / text_bytes,
        }
        return figures | {"cold_read_ms": _read_ms(archive, places)}


def paged_chat(path: Path, turns: int, window_tokens: int) -> Figures:
    """One chat through the proxy, with its views and traces. Its words are the file's, cut into short messages."""
    said = (wire.text(m.get("content") or "") for one in _conversations(path) for m in one.messages)
    texts = textwrap.wrap(" ".join(said)[: 2 * turns * _MESSAGE_CHARS], _MESSAGE_CHARS)[: 2 * turns]
    with stage({"index": {"encoder": None}, "defaults": {"window_tokens": window_tokens}}) as (upstream, rig):
        history, answers = list[dict[str, str]](), iter(texts[1::2])
        upstream.script = lambda _: Say(next(answers))
        for asked in texts[: len(texts) - 1 : 2]:
            history.append({"role": "user", "content": asked})
            reply = rig.chat({"model": "gpt-5", "messages": history}, {"x-memex-session": "chat"})
            history.append({"role": "assistant", "content": reply.json()["choices"][0]["message"]["content"]})
        if not history or reply.headers["x-memex-action"] != "paged":
            raise BadInput(f"{path} holds too little text to be paged at {window_tokens:,} tokens.")
        rig.services.recorder.settle()
        sizes = rig.http.post("/memex/v1/compact").json()
    text_bytes = sum(len(message["content"].encode(errors="replace")) for message in history)
    shares = {name: sizes[f"bytes_{name}"] / text_bytes for name in ("before", "after")}
    return {"turns": len(history) // 2, "text_kb": text_bytes / 1e3, **shares}


def _conversations(path: Path) -> list[Conversation]:
    """A data set that `memex eval recall` reads, or what `memex replay` reads."""
    with suppress(BadInput):
        return [
            Conversation(one.name, [{"role": turn.role, "content": turn.said} for turn in one.turns])
            for one in datasets.load(path)
        ]
    files = sorted(path.rglob("*.json*")) if path.is_dir() else [path]
    if not (found := [one for file in files for one in read_chats(file)]):
        raise BadInput(f"{path} holds no conversation.")
    return found


def _archive(archive: Archive, name: str, conversation: Conversation) -> int:
    """Archive a conversation turn by turn. Returns the UTF-8 size of its text, without JSON or system prompt."""
    messages = [decode("chat", wire.dumps(message)) for message in conversation.messages]
    history = [message for message in messages if message.role != "system"]
    raws = [message.raw for message in history]
    for end in (at for at in range(1, len(raws) + 1) if at == len(raws) or history[at].role == "assistant"):
        with archive.admit(Arrival(Scope("bench", name=name), raws[:end], time.time())) as match:
            if reply := history[end : end + 1]:
                plans.record_reply(match, None, reply, time.time())
    match.save().result()
    return sum(len(message.searchable.encode(errors="replace")) for message in history)


def _read_ms(archive: Archive, places: Sequence[tuple[int, ...]]) -> float:
    rng, times = random.Random(0), []
    for _ in range(30):
        wanted, began = rng.choices(places, k=_READ_PAGES), time.process_time()
        if None in archive.pages_at("bench", wanted):
            raise MemexError("A page did not come back.")
        times.append(time.process_time() - began)
    return 1000 * statistics.median(times)


def _memex(**settings: object) -> Contender:
    """A Memex server that searches by words alone.

    Embedding has its own benchmark, and would swamp the archive's cost.
    """
    return memex("memex", {"index": {"encoder": None}, **settings})


async def _cpu_of_turn(server: Server, chat: Chat) -> float:
    before = server.cpu_s()
    await server.turn(chat)
    if server.action != "paged":
        raise MemexError(f"A long history was not paged, but {server.action}: {await server.status()}")
    return server.cpu_s() - before


async def long_session(scale: Scale) -> Figures:
    """One history of `session_tokens` through a server: when it is new, warm, and after a kill."""
    chat = Chat("long", scale.session_tokens)
    with TemporaryDirectory() as folder:
        async with running(UPSTREAM) as upstream:
            async with running(_memex(data_dir=folder), upstream.url) as server:
                figures = {"tokens": scale.session_tokens, "first_cpu_s": await _cpu_of_turn(server, chat)}
                await server.settle()
                figures["warm_cpu_s"] = statistics.median([await _cpu_of_turn(server, chat) for _ in range(9)])
                figures["memory_mb"] = server.memory_bytes() / 1e6
            async with running(_memex(data_dir=folder), upstream.url) as server:
                figures["restarted_cpu_s"] = await _cpu_of_turn(server, chat)
            # Restart again without recall, to show the cost apart from the index that recall builds in memory.
            async with running(
                _memex(data_dir=folder, defaults={"recall": {"selector": "none"}}), upstream.url
            ) as server:
                return figures | {"restarted_without_recall_cpu_s": await _cpu_of_turn(server, chat)}


async def many_sessions(scale: Scale) -> Figures:
    """Resident memory after each quarter of the sessions, under small caps, so that they fill early."""
    settings = {"storage": {"cache_mib": 32}, "index": {"encoder": None, "hot_mib": 32}}
    async with running(UPSTREAM) as upstream, running(_memex(**settings), upstream.url) as server:
        figures, step = {"0": server.memory_bytes() / 1e6}, scale.sessions // 4
        for number in range(1, 4 * step + 1):
            await server.turn(Chat(number, 4000))
            if number % step == 0:
                figures[str(number)] = server.memory_bytes() / 1e6
        return figures


async def replicas(scale: Scale, server_url: str | None, count: int) -> Figures:
    """Short chats from 16 clients, each request to the next replica. Without a URL, the embedded archive."""
    async with AsyncExitStack() as stack:
        url = stack.enter_context(scratch_database(server_url)) if server_url else None
        upstream = await stack.enter_async_context(running(UPSTREAM))
        servers = [
            await stack.enter_async_context(running(_memex(database_url=url), upstream.url)) for _ in range(count)
        ]

        async def client(chat: Chat, turns: int) -> None:
            for turn in range(turns):
                await (server := servers[turn % count]).turn(chat)
                if server.action == "degraded":
                    raise MemexError("A replica could not use its archive.")

        chats = [Chat(number, 800) for number in range(_CLIENTS)]
        await asyncio.gather(*(client(chat, 2 * count) for chat in chats))
        backends = _backends(url) if url else []

        def used() -> tuple[float, ...]:
            database = sum(sum(process.cpu_times()[:2]) for process in backends)
            return time.perf_counter(), sum(server.cpu_s() for server in servers), database

        before, requests = used(), _CLIENTS * scale.turns
        await asyncio.gather(*(client(chat, scale.turns) for chat in chats))
        wall_s, own_s, database_s = (after - earlier for after, earlier in zip(used(), before, strict=True))
        figures = {"requests_s": requests / wall_s, "cpu_ms": 1000 * own_s / requests}
        return figures | ({"database_cpu_ms": 1000 * database_s / requests} if backends else {})


def _backends(url: str) -> list[psutil.Process]:
    """The server's processes that serve the replicas, if it runs on this machine."""
    import psycopg

    with psycopg.connect(url) as connection, suppress(psutil.Error):
        sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'memex'"
        if connection.info.host.startswith("/"):
            return [psutil.Process(pid) for (pid,) in connection.execute(sql)]
    return []


@contextmanager
def scratch_database(server_url: str) -> Iterator[str]:
    """The URL of a new database on that PostgreSQL server, which is dropped after the block."""
    import psycopg

    name = "memex_scratch_" + secrets.token_hex(8)
    with ExitStack() as stack:
        try:
            admin = stack.enter_context(psycopg.connect(server_url, autocommit=True))
            admin.execute(f"CREATE DATABASE {name}")
        except psycopg.Error as error:
            raise ConfigError(f"Cannot create a database on that server ({type(error).__name__}).") from None
        stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
        yield f"{server_url}{'&' if '?' in server_url else '?'}dbname={name}"
