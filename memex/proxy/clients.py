"""How clients name their conversation and their end user, and the paths on which they look for the API."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote, unquote_to_bytes

from starlette.types import ASGIApp, Receive, Scope, Send

from memex.dialects import wire
from memex.dialects.base import Request
from memex.engine.turn import Caller, Origin
from memex.errors import BadInput
from memex.policies import people
from memex.proxy.auth import Principal
from memex.proxy.guards import MAX_NAME_CHARS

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
_USER_HEADERS = ("x-memex-user", "x-openwebui-user-id")
# Codex numbers its context windows, and each compaction opens the next.
_LATER_WINDOW = re.compile(r".*:[1-9]\d*")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_REQUEST_ID = re.compile(r"[\w.:=+/@-]{1,128}", re.ASCII)
_SIZE = re.compile(r"[1-9][0-9]{3,8}")
_ALIAS = re.compile(rb"(?=/w/|/openai/)(?:/w/(?P<workspace>[^/]+))?(?:/openai(?:/deployments/[^/]+)?)?(?P<route>/.+)")


def identify(headers: Mapping[str, str]) -> Caller:
    """Read the session, the subagent and the compaction flag from headers, whose names must be in lower case."""
    return Caller(
        session=_first(headers, *_SESSION_HEADERS),
        agent=_first(headers, "x-memex-agent", "x-claude-code-agent-id"),
        compacted=_first(headers, "x-memex-compacted").lower() in ("1", "true", "yes")
        or bool(_LATER_WINDOW.fullmatch(_first(headers, "x-codex-window-id"))),
    )


def origin(headers: Mapping[str, str]) -> Origin:
    """The caller's own ids for a request. They go into logs, so anything not shaped like an id is dropped."""
    traceparent, size = _shaped(headers, _TRACEPARENT, "traceparent"), _shaped(headers, _SIZE, "x-memex-compacts-at")
    request_id = _shaped(headers, _REQUEST_ID, "x-request-id", "x-client-request-id")
    return Origin(traceparent, request_id, _shaped(headers, _REQUEST_ID, "x-memex-run"), int(size) if size else None)


def end_user(principal: Principal, headers: Mapping[str, str], request: Request, *, keyless: bool) -> str:
    """The stored name of the end user that a request is from. This is the only place that decides it.

    Raises `BadInput` for a name that is too long.
    """
    if principal.user:
        return people.spell([principal.user])
    given = (*(named(headers, header) for header in _USER_HEADERS), *_names_in(request))
    names = [name for name in given if name and isinstance(name, str)]
    if any(len(name) > MAX_NAME_CHARS for name in names):
        raise BadInput(f"The end user's name is over {MAX_NAME_CHARS} characters.", param="user")
    # Claude Code's id of its machine counts only where nothing names a person.
    persons = [name for name in names if not people.machine(name)]
    return people.spell(persons or [people.person(name, keyless=keyless) for name in names], principal.chat_key)


def _names_in(request: Request) -> tuple[object, ...]:
    """The body's names, most specific first. Applications often put their own name into `user`."""
    if request.user and not request.fields.keys() & {"user", "safety_identifier"}:
        return (request.user,)  # Anthropic's `metadata.user_id`, which the dialect has freed of any session id.
    metadata = wire.field(request.fields, "metadata")
    user_id = metadata.get("user_id") if isinstance(metadata, dict) else None
    return wire.field(request.fields, "safety_identifier"), user_id, request.user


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
    if not (value := headers.get(header, "")).isascii():
        with suppress(UnicodeError):
            value = value.encode("latin-1").decode()
    return value.strip()


def _first(headers: Mapping[str, str], *names: str) -> str:
    return next((value for name in names if (value := named(headers, name))), "")


def _shaped(headers: Mapping[str, str], shape: re.Pattern[str], *names: str) -> str | None:
    return value if shape.fullmatch(value := _first(headers, *names)) else None
