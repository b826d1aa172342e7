"""Limits on the shape of a request, checked before any work that grows with it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memex.config.limits import Limits
from memex.dialects.base import Request
from memex.dialects.chat import openai_error
from memex.errors import BadInput, MemexError
from memex.proxy.downstream import ClientGone, Downstream, next_part

_BEFORE_VALUES = (b",", b"[", b"{")
_SLICE_BYTES = 1 << 20
MAX_NAME_CHARS = 512
_MAX_ADMIN_BODY_MIB = 4
_IMPORT_ROUTES = ("/memex/v1/archive", "/memex/v1/sessions")
"""The import routes, which check the key before they read the body, and have size limits of their own."""
_NAME_HEADERS = ("x-memex-session", "x-memex-workspace", "x-memex-agent")


def check_values(body: bytes, limits: Limits) -> None:
    """Raise `BadInput` for JSON with too many values. Once parsed, a run of `{},` takes twenty times its size."""
    cap = limits.max_json_values
    if len(body) > 2 * cap and sum(map(body.count, _BEFORE_VALUES)) > cap and _has_more_values(body, cap):
        raise BadInput(f"The body is over limits.max_json_values ({cap}).")


def _has_more_values(body: bytes, cap: int) -> bool:
    """Estimate the number of values without parsing, by counting `,`, `[` and `{` outside strings."""
    quoted = values = 0
    escape = b""
    for start in range(0, len(body), _SLICE_BYTES):
        plain = (escape + body[start : start + _SLICE_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts, escape = plain.split(b'"'), b"\\" if plain.endswith(b"\\") else b""
        values += sum(map(b"".join(parts[quoted::2]).count, _BEFORE_VALUES))
        quoted = (quoted + len(parts) - 1) % 2
        if values > cap:
            return True
    return False


def check_request(request: Request, headers: Mapping[str, str], limits: Limits) -> None:
    """Raises `BadInput` for a history with too many messages, or a name that is too long."""
    if len(request.messages) > limits.max_messages:
        raise BadInput(f"The history is over limits.max_messages ({limits.max_messages}).", param="messages")
    names = {"model": request.model, "user": request.user, **{name: headers.get(name, "") for name in _NAME_HEADERS}}
    for name, value in names.items():
        if len(value) > MAX_NAME_CHARS:
            raise BadInput(f"'{name}' is over {MAX_NAME_CHARS} characters.", param=name)


class SmallBodies:
    """Limits body sizes on Memex's own routes. FastAPI would read a body of any size before checking the key."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET" or not scope["path"].startswith(("/memex/", "/mcp")):
            return await self._app(scope, receive, send)
        limits: Limits = scope["app"].state.services.settings.config.limits
        if scope["path"] in _IMPORT_ROUTES:
            return await self._app(scope, partial(next_part, receive, limits), send)
        client = Downstream(scope, receive, send, limits)
        with suppress(ClientGone):
            try:
                body = await client.raw_body(_MAX_ADMIN_BODY_MIB, f"{_MAX_ADMIN_BODY_MIB} MiB", trusted=False)
            except MemexError as error:
                return await client.respond(error.status, [(b"content-type", b"application/json")], openai_error(error))
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def again() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, again, send)
        return None
