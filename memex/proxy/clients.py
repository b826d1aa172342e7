"""How clients name their conversation, and the paths on which they look for the API."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote, unquote_to_bytes

from starlette.types import ASGIApp, Receive, Scope, Send

from memex.engine.turn import Caller, Origin

_SESSION_HEADERS = (
    "x-memex-session",
    "x-claude-code-session-id",
    "thread-id",  # Codex. Its subagents share `session-id`, and each has a thread of its own.
    "x-session-id",  # opencode
    "x-session-affinity",
    "x-openwebui-chat-id",
    "session-id",
    "session_id",
)
# Codex numbers its context windows, and each compaction opens the next.
_LATER_WINDOW = re.compile(r".*:[1-9]\d*")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_REQUEST_ID = re.compile(r"[\w.:=+/@-]{1,128}", re.ASCII)
_ALIAS = re.compile(rb"(?=/w/|/openai/)(?:/w/(?P<workspace>[^/]+))?(?:/openai(?:/deployments/[^/]+)?)?(?P<route>/.+)")


def identify(headers: Mapping[str, str]) -> Caller:
    """Read headers whose names are in lower case."""
    return Caller(
        session=_first(headers, *_SESSION_HEADERS),
        agent=_first(headers, "x-memex-agent", "x-claude-code-agent-id"),
        compacted=_first(headers, "x-memex-compacted").lower() in ("1", "true", "yes")
        or bool(_LATER_WINDOW.fullmatch(_first(headers, "x-codex-window-id"))),
    )


def origin(headers: Mapping[str, str]) -> Origin:
    """The caller's own ids for a request. They go into logs, so anything not shaped like an id is dropped."""
    parent, request_id = headers.get("traceparent", ""), _first(headers, "x-request-id", "x-client-request-id")
    return Origin(
        parent if _TRACEPARENT.fullmatch(parent) else None, request_id if _REQUEST_ID.fullmatch(request_id) else None
    )


def end_user(headers: Mapping[str, str]) -> str:
    """The person behind a request whose body names none."""
    return _first(headers, "x-memex-user", "x-openwebui-user-id")


class PathAliases:
    """Serves `/v1` under `/w/WORKSPACE`, for clients that can set no header, and under Azure's `/openai` paths."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (alias := _ALIAS.fullmatch(scope["raw_path"])):
            path, headers = b"/v1" + alias["route"].removeprefix(b"/v1"), list(scope["headers"])
            if alias["workspace"] and all(name != b"x-memex-workspace" for name, _ in headers):
                headers.append((b"x-memex-workspace", unquote_to_bytes(alias["workspace"])))
            scope = {**scope, "raw_path": path, "path": unquote(path), "headers": headers}
        await self._app(scope, receive, send)


def named(headers: Mapping[str, str], header: str) -> str:
    """A header's value as text: UTF-8 where it is that, so that it equals the same name in a URL or in the config."""
    value = headers.get(header, "")
    with suppress(UnicodeError):
        value = value.encode("latin-1").decode()
    return value.strip()


def _first(headers: Mapping[str, str], *names: str) -> str:
    return next((value for name in names if (value := named(headers, name))), "")
