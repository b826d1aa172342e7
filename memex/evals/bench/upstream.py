"""A stand-in for the model. It answers at once and uses as little CPU as it can, since it shares the machine.

Three ordinary request fields control a stream, because every proxy passes them on. It has `max_tokens` chunks
(TensorZero sends that as `max_completion_tokens`), `temperature` seconds apart. After the first chunk, it waits until
`seed` streams are open.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
import uvicorn
from starlette.types import Receive, Scope, Send

from memex.evals.bench.traffic import MODEL, REPLY_TOKENS, Writer

_GATHER_S = 60
_PROSE_BYTES, _CODE_BYTES = 6, 4
"""About what a token takes, in a generated chat and in an agent's log."""
_HEAD = {"id": "chatcmpl-bench", "created": 1, "model": MODEL}


class _Asked(msgspec.Struct):
    stream: bool = False
    max_tokens: int = REPLY_TOKENS
    max_completion_tokens: int = 0
    temperature: float = 0
    seed: int = 0


class Upstream:
    """An ASGI application."""

    def __init__(self) -> None:
        self._writer = Writer("upstream")
        self._waiting, self._all_open = 0, asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, more = bytearray(), True
        while more:
            message = await receive()
            body += message.get("body", b"")
            more = message.get("more_body", False)
        asked = msgspec.json.decode(body or b"{}", type=_Asked)
        if not asked.stream:
            reply = self._completion(len(body) // (_CODE_BYTES if b'"tool_calls"' in body else _PROSE_BYTES))
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            return await send({"type": "http.response.body", "body": reply})
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        left = asyncio.ensure_future(receive())
        async for event in self._events(asked):
            if left.done():
                return None
            await send({"type": "http.response.body", "body": event, "more_body": True})
        return await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    def _completion(self, prompt_tokens: int) -> bytes:
        message = {"role": "assistant", "content": self._writer.text(REPLY_TOKENS)}
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": REPLY_TOKENS}
        usage["total_tokens"] = sum(usage.values())
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return msgspec.json.encode({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": usage})

    async def _events(self, asked: _Asked) -> AsyncIterator[bytes]:
        yield _chunk({"role": "assistant", "content": "So"})
        await self._gather(asked.seed)
        for _ in range((asked.max_completion_tokens or asked.max_tokens) - 1):
            await asyncio.sleep(asked.temperature)
            yield _chunk({"content": " " + self._writer.text(2, "")})
        yield _chunk({}, "stop")

    async def _gather(self, streams: int) -> None:
        self._waiting += 1
        all_open = self._all_open
        if self._waiting < streams:
            with suppress(TimeoutError):
                await asyncio.wait_for(all_open.wait(), _GATHER_S)
        if not all_open.is_set():
            self._waiting, self._all_open = 0, asyncio.Event()
            all_open.set()


def _chunk(delta: dict[str, str], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return b"data: %s\n\n" % msgspec.json.encode({**_HEAD, "object": "chat.completion.chunk", "choices": [choice]})


if __name__ == "__main__":
    uvicorn.run(
        Upstream(), port=int(sys.argv[1]), interface="asgi3", lifespan="off", access_log=False, timeout_keep_alive=600
    )
