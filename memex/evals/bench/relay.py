"""The baseline for overhead: a FastAPI route that passes bytes on, and neither parses, authenticates nor records."""

import sys
from collections.abc import AsyncIterator
from contextlib import aclosing

import httpx
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from httpx_aiohttp import AiohttpTransport


def create_app(upstream_url: str) -> FastAPI:
    """The relay, on Memex's own client libraries: httpx on aiohttp's pool."""
    http = httpx.AsyncClient(transport=AiohttpTransport(limits=httpx.Limits()), timeout=600, trust_env=False)
    app = FastAPI()

    @app.post("/v1/chat/completions")
    async def relay(request: Request) -> Response:
        url, headers = f"{upstream_url}/chat/completions", {"content-type": "application/json"}
        outgoing = http.build_request("POST", url, content=await request.body(), headers=headers)
        reply = await http.send(outgoing, stream=True)
        kind = reply.headers["content-type"]
        if not kind.startswith("text/event-stream"):
            return Response(await reply.aread(), reply.status_code, media_type=kind)

        async def chunks() -> AsyncIterator[bytes]:
            async with aclosing(reply):
                async for chunk in reply.aiter_raw():
                    yield chunk

        return StreamingResponse(chunks(), reply.status_code, media_type=kind)

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(sys.argv[2]), port=int(sys.argv[1]), access_log=False, timeout_keep_alive=600)
