"""Serves the base URLs that `memex run` and `memex setup` give to clients. `memex.config.links` explains them."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from cachetools import LRUCache
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from memex.config import links
from memex.config.schema import Config
from memex.dialects import DIALECTS
from memex.errors import MemexError, NotFound
from memex.proxy.auth import LINKED

_MAX_CACHED = 256
_Headers = list[tuple[bytes, bytes]]


class Linked:
    """Strips `/via/ID/PROVIDER` from a path, and leaves that link's configuration in `scope[LINKED]`."""

    def __init__(self, app: ASGIApp, config: Callable[[], Config]) -> None:
        self._app, self._config = app, config
        self._cache: LRUCache[object, tuple[Config, Config, _Headers]] = LRUCache(_MAX_CACHED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (found := links.PATH.fullmatch(scope["raw_path"].decode("latin-1"))):
            return await self._app(scope, receive, send)
        path = found["rest"] or "/"
        try:
            # The id opens the model's routes only, and never the archive.
            if not path.startswith(("/v1/", "/w/")):
                raise NotFound("A client's base URL serves only the routes under /v1.")
            config, marks = self._resolve(found["link"], found["provider"], _has_chatgpt_login(scope["headers"]))
        except MemexError as error:
            body = DIALECTS["messages" if "/messages" in path else "chat"].error(error)
            return await Response(body, error.status, media_type="application/json")(scope, receive, send)
        changes = {"raw_path": path.encode("latin-1"), "path": unquote(path), "headers": [*scope["headers"], *marks]}
        return await self._app({**scope, **changes, LINKED: config}, receive, send)

    def _resolve(self, link_id: str, provider: str, chatgpt_login: bool) -> tuple[Config, _Headers]:
        base, stamp = self._config(), None
        with suppress(OSError):
            stat = links.file(base.data_dir, link_id).stat()
            stamp = stat.st_ino, stat.st_mtime_ns
        key = link_id, stamp, provider, chatgpt_login
        if (known := self._cache.get(key)) is None or known[0] is not base:
            link = links.load(base.data_dir, link_id)
            marks = {b"x-memex-run": link.run, b"x-memex-compacts-at": link.compacts_at_tokens}
            headers = [(name, str(value).encode()) for name, value in marks.items() if value]
            known = self._cache[key] = base, link.configure(base, provider, chatgpt_login=chatgpt_login), headers
        return known[1:]


def _has_chatgpt_login(headers: _Headers) -> bool:
    """A login is a JSON web token, and an API key is not."""
    return any(
        name == b"chatgpt-account-id" or (name == b"authorization" and value.startswith(b"Bearer eyJ"))
        for name, value in headers
    )
