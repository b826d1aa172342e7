"""The proxy as an ASGI app inside the host's.

A caller's address proves nothing here, since behind a reverse proxy everybody comes from this machine. So a caller
either shows one of Memex's keys, or is an end user whom the host's own login has recognised. The latter may only chat.
"""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from memex.dialects import DIALECTS
from memex.errors import BadInput, ConfigError, Forbidden, MemexError, Unauthorized
from memex.proxy.auth import TRUSTED, Principal
from memex.proxy.embedded.runner import Runner
from memex.proxy.upstream.litellm import check_installed

T = TypeVar("T")
Identify = Callable[[Request], Awaitable[str | None] | str | None]

_OWN_ROUTES = re.compile(r"/(memex/.*|dashboard(/.*)?|mcp|metrics|healthz|readyz|)")
_CHAT_ROUTES = re.compile(
    r"POST (/v1)*/(chat/completions|responses(/input_tokens)?|messages(/count_tokens)?)|GET (/v1)*/models"
)
_END_USERS_HEADERS = frozenset(
    b"accept anthropic-beta anthropic-version content-encoding content-length content-type openai-beta traceparent "
    b"user-agent x-memex-agent x-memex-compacted x-memex-session x-request-id".split()
)
"""The only headers kept from an end user's request.

Any other may hold the host's own credentials, which must not reach the provider, or name another user's workspace.
"""


class MountedApp:
    def __init__(self, runner: Runner, tenant: str, identify: Identify | None) -> None:
        config = runner.config
        if not config.upstreams:
            raise ConfigError("A mounted app needs a provider to send to. Give `upstreams` in the configuration.")
        if identify is None and config.keyless:
            raise ConfigError(
                "Without keys, a mounted app would be open to everybody who can reach yours. Pass `identify`, a "
                "function that names a request's end user, or give `tenants` keys in the configuration."
            )
        check_installed(config.upstreams)
        self._runner, self._tenant, self._identify = runner, tenant, identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return None
        host, inner = asyncio.get_running_loop(), _below_mount(scope)

        async def on_host(work: Callable[[], Awaitable[T]]) -> T:
            async def run() -> T:
                return await work()

            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), host))

        async def inner_receive() -> Message:
            return await on_host(receive)

        async def inner_send(message: Message) -> None:
            await on_host(lambda: send(message))

        try:
            if self._identify and not _OWN_ROUTES.fullmatch(inner["path"]):
                inner.update(await self._vouch(self._identify, Request(scope), inner))
            proxy = await self._runner.open_async()
            served = proxy.submit(proxy.serve(inner, inner_receive, inner_send))
        except MemexError as error:
            body = DIALECTS["messages" if "/messages" in inner["path"] else "chat"].error(error)
            return await Response(body, error.status, media_type="application/json")(scope, receive, send)
        return await asyncio.wrap_future(served)

    async def _vouch(self, identify: Identify, request: Request, inner: Scope) -> Scope:
        """Ask the host who the end user is, and return the scope entries that let that user chat."""
        user = await run_in_threadpool(identify, request)
        user = await user if inspect.isawaitable(user) else user
        if not user:
            raise Unauthorized("Sign in first.")
        if not isinstance(user, str):
            raise TypeError(f"`identify` must return the end user's name as a str, or None, not {type(user).__name__}.")
        if not _CHAT_ROUTES.fullmatch(f"{inner['method']} {inner['path']}"):
            raise Forbidden("End users may chat and list the models, and nothing else.")
        # This blocks cross-site forgery: another site's form can send the user's cookies, but not this type.
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if inner["method"] == "POST" and kind != "application/json":
            raise BadInput("The Content-Type must be application/json.")
        headers = [(name, value) for name, value in inner["headers"] if name in _END_USERS_HEADERS]
        return {"headers": headers, TRUSTED: (Principal("chat", self._tenant, user=user), self._runner.config)}


def _below_mount(scope: Scope) -> Scope:
    """The request with the mount's path prefix removed, and without the caller's address, which is not trusted."""
    root, raw = scope.get("root_path", "").rstrip("/"), scope.get("raw_path") or scope["path"].encode()
    if root and (scope["path"] + "/").startswith(root + "/"):
        raw = b"/" + b"/".join(raw.split(b"/")[root.count("/") + 1 :])
    kept = {
        key: scope[key]
        for key in ("type", "asgi", "http_version", "method", "scheme", "query_string", "headers")
        if key in scope
    }
    return {**kept, "raw_path": raw, "path": unquote(raw.decode("latin-1")), "root_path": "", "client": None}
