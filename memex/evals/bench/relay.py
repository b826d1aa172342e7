"""The floor: a FastAPI route that passes bytes on. It parses nothing, checks no key, logs nothing and stores nothing."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse


def create_app(upstream_url: str) -> FastAPI:
    """On aiohttp's client, like Memex. With httpx's own the floor would be several times higher."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as app.state.http:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/v1/chat/completions")
    async def relay(request: Request) -> Response:
        headers = {"content-type": "application/json"}
        reply = await app.state.http.post(
            f"{upstream_url}/chat/completions", data=await request.body(), headers=headers
        )
        if reply.content_type != "text/event-stream":
            return Response(await reply.read(), reply.status, media_type=reply.content_type)

        async def chunks() -> AsyncIterator[bytes]:
            async with reply:
                async for chunk in reply.content.iter_any():
                    yield chunk

        return StreamingResponse(chunks(), reply.status, media_type=reply.content_type)

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(sys.argv[2]), port=int(sys.argv[1]), access_log=False, timeout_keep_alive=600)
