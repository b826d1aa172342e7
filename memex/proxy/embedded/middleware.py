"""The public `memex.Middleware` class."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import httpx2
from starlette.types import ASGIApp

from memex.api.archive import Archive
from memex.api.backend import configuration
from memex.api.requests import checked_name
from memex.config.schema import DEFAULT_TENANT
from memex.proxy.embedded.clients import AsyncTransport, Names, Sender, Transport
from memex.proxy.embedded.mounted import Identify, MountedApp
from memex.proxy.embedded.runner import Runner


class Middleware:
    """Memex's proxy inside your own program, with no server. Make one, and share it between threads and tasks.

    The archive opens at the first request, or at once in a `with` block. It closes at the block's end, or at exit.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        tenant: str = DEFAULT_TENANT,
    ) -> None:
        """Set up the proxy. `config` is a configuration file, or values in its shape."""
        self._runner, self._tenant = Runner(configuration(data_dir, config, tenant)), tenant
        self._names = ContextVar[Names | None]("memex.conversation", default=None)
        self._sender = Sender(self._runner, tenant, lambda: self._names.get() or Names())
        self.archive = Archive.on(self._runner, tenant)
        """The same conversations, to search, pin and erase while requests go on."""

    def http_client(self) -> httpx2.Client:
        """A client to pass as `http_client` to `openai.OpenAI` or `anthropic.Anthropic`."""
        return httpx2.Client(transport=Transport(self._sender), follow_redirects=True, trust_env=False)

    def async_http_client(self) -> httpx2.AsyncClient:
        """A client to pass as `http_client` to `openai.AsyncOpenAI` or `anthropic.AsyncAnthropic`."""
        return httpx2.AsyncClient(transport=AsyncTransport(self._sender), follow_redirects=True, trust_env=False)

    @contextmanager
    def conversation(
        self, session: str | None = None, *, user: str | None = None, workspace: str | None = None
    ) -> Iterator[None]:
        """Name the session, end user and workspace of the requests that the HTTP clients send within the block.

        Tasks that are started in the block inherit the names, and so does a block within it, unless it gives its own.
        """
        outer = self._names.get() or Names()
        token = self._names.set(
            Names(
                outer.session if session is None else checked_name(session, "session"),
                outer.user if user is None else checked_name(user, "user"),
                outer.workspace if workspace is None else checked_name(workspace, "workspace"),
            )
        )
        try:
            yield
        finally:
            self._names.reset(token)

    def asgi_app(self, identify: Identify | None = None) -> ASGIApp:
        """The proxy's routes, to mount in FastAPI or Starlette.

        `identify` takes a Starlette request, and returns the name of its end user, or None to refuse it. It may be
        async. Without it, callers need one of the configuration's keys.
        """
        return MountedApp(self._runner, self._tenant, identify)

    def close(self) -> None:
        """Let open replies finish, and close the archive."""
        self._runner.close()

    def __enter__(self) -> Self:
        self._runner.open(again=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
