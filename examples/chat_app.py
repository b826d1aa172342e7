"""A chat app for many users, with Memex embedded. Each user has a memory of their own, and can erase it.

export OPENAI_API_KEY=... CHAT_TOKENS='{"secret-1": "ann", "secret-2": "bob"}'
uvicorn examples.chat_app:app
curl -N localhost:8000/chats/trip -H 'Authorization: Bearer secret-1' --json '{"text": "Hello"}'
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from openai import AsyncOpenAI

import memex

TOKENS: dict[str, str] = json.loads(os.environ["CHAT_TOKENS"])  # Stands in for your own login.

memory = memex.Middleware("./memex-data")
openai = AsyncOpenAI(http_client=memory.async_http_client())


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with memory:  # A data folder that cannot be opened stops the app here, not at a user's request.
        yield


app = FastAPI(lifespan=lifespan)


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if bearer.credentials not in TOKENS:
        raise HTTPException(401, "Sign in first.")
    return TOKENS[bearer.credentials]


User = Annotated[str, Depends(signed_in)]


@app.get("/chats")
async def chats(user: User) -> list[str]:
    return list(dict.fromkeys(session.name for session in await memory.archive.aio.sessions(user=user)))


@app.get("/chats/{chat}")
async def history(chat: str, user: User) -> list[Any]:
    """Memex's archive is this app's only database."""
    try:
        return await memory.archive.aio.messages(chat, user=user)
    except memex.NotFound:
        return []


@app.post("/chats/{chat}")
async def say(chat: str, user: User, text: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    earlier = await history(chat, user) or [{"role": "system", "content": "You are a helpful assistant."}]
    # The app sends the whole history, however long. The workspace lets one user's chats recall each other.
    with memory.conversation(chat, user=user, workspace="personal"):
        stream = await openai.chat.completions.create(
            model="gpt-5", messages=[*earlier, {"role": "user", "content": text}], stream=True
        )

    async def words() -> AsyncIterator[str]:
        async with stream:
            async for chunk in stream:
                yield "".join(choice.delta.content or "" for choice in chunk.choices)

    return StreamingResponse(words(), media_type="text/plain")


@app.delete("/me")
async def erase(user: User) -> dict[str, int]:
    deleted = await memory.archive.aio.erase(user)
    return {"chats": len(deleted.sessions)}
