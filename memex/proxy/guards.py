"""Limits on the shape of a request, checked before any work that grows with it."""

from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memex.config.limits import Limits
from memex.dialects.base import Request
from memex.errors import BadInput

_BEFORE_VALUES = (b",", b"[", b"{")
_SLICE_BYTES = 1 << 20
_MAX_NAME_CHARS = 512
_MAX_ADMIN_BODY_MIB = 4
_IMPORT_ROUTES = ("/memex/v1/archive", "/memex/v1/sessions")
"""They check the key before they read, and have limits of their own."""
_NAME_HEADERS = ("x-memex-session", "x-memex-workspace", "x-memex-agent")


def check_values(body: bytes, limits: Limits) -> None:
    """Raises `BadInput` for JSON with too many values: parsed, `{},` takes twenty times its size."""
    cap = limits.max_json_values
    if len(body) > 2 * cap and sum(map(body.count, _BEFORE_VALUES)) > cap and _has_more_values(body, cap):
        raise BadInput(f"The body is over limits.max_json_values ({cap}).")


def _has_more_values(body: bytes, cap: int) -> bool:
    """Counts the marks that lead to a value, outside strings, a slice at a time."""
    plain, quoted, values = body.replace(b"\\\\", b"").replace(b'\\"', b""), 0, 0
    for start in range(0, len(plain), _SLICE_BYTES):
        parts = plain[start : start + _SLICE_BYTES].split(b'"')
        values += sum(map(b"".join(parts[quoted::2]).count, _BEFORE_VALUES))
        quoted = (quoted + len(parts) - 1) % 2
        if values > cap:
            return True
    return False


def check_request(request: Request, headers: Mapping[str, str], limits: Limits) -> None:
    """Raises `BadInput`, naming the limit."""
    if len(request.messages) > limits.max_messages:
        raise BadInput(f"The history is over limits.max_messages ({limits.max_messages}).", param="messages")
    names = {"model": request.model, "user": request.user, **{name: headers.get(name, "") for name in _NAME_HEADERS}}
    for name, value in names.items():
        if len(value) > _MAX_NAME_CHARS:
            raise BadInput(f"'{name}' is over {_MAX_NAME_CHARS} characters.", param=name)


class SmallBodies:
    """Caps bodies on the routes that FastAPI reads whole, which it does before it looks at the key."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def capped() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > _MAX_ADMIN_BODY_MIB << 20:
                raise HTTPException(413, f"The body is over {_MAX_ADMIN_BODY_MIB} MiB")
            return message

        guarded = scope["type"] == "http" and scope["path"].startswith(("/memex/", "/mcp"))
        guarded = guarded and scope["path"] not in _IMPORT_ROUTES
        await self._app(scope, capped if guarded else receive, send)
