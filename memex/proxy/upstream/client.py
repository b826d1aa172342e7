"""HTTP to the configured upstreams, and to nothing else."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast
from urllib.parse import quote

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from pydantic import SecretStr
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential

from memex.config.model_specs import ModelSpec, matches
from memex.config.schema import Config, Policy
from memex.config.upstreams import UpstreamSettings
from memex.dialects import DIALECTS
from memex.dialects.base import Outbound
from memex.errors import BadInput, ConfigError, UpstreamError, UpstreamTimeout
from memex.proxy.auth import KEY_HEADERS
from memex.proxy.upstream.litellm import LiteLLMTransport

_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length", "content-encoding"}
)
_NOT_SENT = _HOP | {"host", "accept-encoding", "expect", "proxy-authorization", "cookie", "origin"}
_NOT_RETURNED = frozenset(name.encode() for name in (*_HOP, "date", "server", "set-cookie", "alt-svc"))
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")
# Under the 5 s after which common servers close an idle connection, so that no request is sent into a closing one.
_KEEP_ALIVE_S = 4.0
_RETRY_S = 0.1
_SLICE_BYTES = 1 << 20
_FAILURES = (httpx.HTTPError, aiohttp.ClientError, OSError)
# Azure serves only some routes under a deployment.
_DEPLOYMENT = re.compile(r"(?<=/openai)/deployments/[^/]+$")
_DEPLOYED_ROUTES = ("chat/", "completions", "embeddings", "audio/", "images/")
_ANTHROPIC_VERSION = "2023-06-01"
_ANTHROPIC_RULES = {"cache_breakpoints": 4, "binds_thinking": True}

Screen = Callable[[str, bytes], Awaitable[bytes]]
"""Takes one person's deleted text out of a body, given its route."""


@dataclass(frozen=True, slots=True)
class Upstream:
    """One configured upstream, on the shared connection pool."""

    name: str
    settings: UpstreamSettings
    client: httpx.AsyncClient
    model: str = ""
    """The model that it was chosen for."""
    screen: Screen | None = field(default=None, compare=False)
    """The filter for deleted text. `send` applies it to every body, and is the only way out to an upstream."""

    def spec(self, known: ModelSpec) -> ModelSpec:
        """The model spec with Anthropic's rules added, if this upstream is of that kind.

        They apply whatever the model is called there, unless its model spec says otherwise.
        """
        if self.settings.kind != "anthropic" or known.wants_reasoning:
            return known
        unset = {key: value for key, value in _ANTHROPIC_RULES.items() if key not in known.model_fields_set}
        return known.model_copy(update=unset) if unset else known

    def headers(self, incoming: Mapping[str, str], spent: frozenset[str]) -> dict[str, str]:
        """The client's headers as they go upstream: without keys of ours, and with the upstream's own if it has one."""
        key = self.settings.api_key
        dropped = _NOT_SENT | spent | ({*KEY_HEADERS, *_ACCOUNT_HEADERS} if key else set())
        headers = {name: v for name, v in incoming.items() if name not in dropped and not name.startswith("x-memex-")}
        style, (scheme, _, token) = self.settings.key_style, headers.get("authorization", "").partition(" ")
        if key:
            headers[style] = ("Bearer " if style == "authorization" else "") + key.get_secret_value()
        elif style == "api-key" and scheme.lower() == "bearer" and not token.startswith("eyJ"):
            # Azure treats a bearer token as a login, which is always a JWT. Anything else must go as `api-key`.
            del headers["authorization"]
            headers.setdefault(style, token)
        if self.settings.kind == "anthropic":
            headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
        headers |= {name: secret.get_secret_value() for name, secret in self.settings.headers.items()}
        return headers | {"accept-encoding": "identity"}

    def _url(self, route: str, query: str) -> str:
        base, _, fixed = self.settings.base_url.partition("?")
        base = base if route.startswith(_DEPLOYED_ROUTES) else _DEPLOYMENT.sub("", base)
        if "{model}" in base and not self.model.strip("."):
            raise BadInput(f"The upstream '{self.name}' needs the name of a model in the request.", param="model")
        base = base.replace("{model}", quote(self.model, safe="", errors="replace"))
        taken = {pair.partition("=")[0] for pair in fixed.split("&")}
        query = "&".join(
            filter(None, (fixed, *(pair for pair in query.split("&") if pair.partition("=")[0] not in taken)))
        )
        return f"{base}/{route}" + (f"?{query}" if query else "")

    async def send(
        self, method: str, route: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> httpx.Response:
        """Send a request and return once the reply's headers are in. The caller must close the reply."""
        settings, body = self.settings, await self.screen(route, body) if self.screen and body else body
        timeout = httpx.Timeout(settings.read_timeout_s, connect=settings.connect_timeout_s)
        sliced = len(body) > _SLICE_BYTES and settings.kind != "litellm"
        headers = {**headers, "content-length": str(len(body))} if sliced else headers
        request = httpx.Request(
            method,
            _parsed_url(self._url(route, query)),
            headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
            content=_Slices(body) if sliced else body,
            extensions={"timeout": timeout.as_dict(), "proxy_url": settings.proxy_url},
        )
        if settings.kind == "litellm":
            return await LiteLLMTransport(settings).handle_async_request(request)
        try:
            return await self._deliver(request)
        except _FAILURES as error:
            raise self._failure("could not be reached" if _never_arrived(error) else "did not answer", error) from error

    async def _deliver(self, request: httpx.Request) -> httpx.Response:
        """Send a request, and retry only if it never arrived. The first try bypasses tenacity, which is slower."""
        try:
            return await self.client.send(request, stream=True)
        except _FAILURES as error:
            if not _never_arrived(error):
                raise
        await asyncio.sleep(_RETRY_S)
        retrying = AsyncRetrying(
            retry=retry_if_exception(_never_arrived),
            stop=stop_after_attempt(2),
            wait=wait_exponential(2 * _RETRY_S),
            reraise=True,
        )
        response: httpx.Response = await retrying(self.client.send, request, stream=True)
        return response

    async def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        """A reply's body as it arrives."""
        # httpx's decoder and chunker are two more steps for each chunk, of use only to a compressed reply.
        plain = "content-encoding" not in response.headers
        try:
            async for chunk in cast(httpx.AsyncByteStream, response.stream) if plain else response.aiter_bytes():
                yield chunk
        except _FAILURES as error:
            raise self._failure("broke off its reply", error) from error

    async def read(self, response: httpx.Response, cap_bytes: int) -> bytes:
        """A reply's whole body."""
        body = bytearray()
        try:
            async for chunk in self.chunks(response):
                body += chunk
                if len(body) > cap_bytes:
                    raise UpstreamError(f"The upstream '{self.name}' sent a reply of over {cap_bytes >> 20} MiB.")
        finally:
            await response.aclose()
        return bytes(body)

    def _failure(self, what: str, error: Exception) -> UpstreamError:
        subject = f"The upstream '{self.name}' at {self.settings.base_url.partition('?')[0]}"
        if isinstance(error, httpx.ReadTimeout):
            return UpstreamTimeout(f"{subject} was silent for {self.settings.read_timeout_s:g} s (read_timeout_s).")
        # aiohttp's own wording may quote the whole URL, and a query string can hold a key.
        cause = error.__cause__ or error
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        if isinstance(cause, aiohttp.ClientConnectorError) and isinstance(cause.os_error, ConnectionError):
            reason = os.strerror(cause.errno or 0)  # asyncio's own text names the address, and no cause.
        return UpstreamError(f"{subject} {what}: {reason}.")


@dataclass(frozen=True, slots=True)
class Target:
    """An upstream, with what one client request sends it besides the body."""

    upstream: Upstream
    query: str
    headers: Mapping[str, str] = field(repr=False)
    """As they go upstream, key included: never log or store them."""

    def headers_for(self, outbound: Outbound) -> dict[str, str]:
        """The headers that go with a rendered request."""
        headers = {**self.headers, "content-type": "application/json"}
        for name, value in outbound.headers.items():
            own = [part.strip() for part in headers.get(name, "").split(",") if part.strip()]
            headers[name] = ",".join(dict.fromkeys([*own, value]))
        return headers


@dataclass(frozen=True, slots=True)
class _Slices:
    """A large body as a repeatable stream of slices.

    Given it whole, aiohttp would copy it to join it to the headers.
    """

    body: bytes = field(repr=False)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self.body), _SLICE_BYTES):
            yield self.body[start : start + _SLICE_BYTES]


class _Client(httpx.AsyncClient):
    """An HTTP client that sends straight to a connection pool: one for direct use, and one for each outbound proxy.

    It therefore follows no redirects and keeps no cookies, which matters because all tenants share it.
    """

    def __init__(self) -> None:
        super().__init__(transport=httpx.AsyncBaseTransport(), trust_env=False)
        self._pools: dict[SecretStr | None, AiohttpTransport] = {}
        self._pool(None)  # Loading the certificates is too slow for a request to wait on.

    def _pool(self, proxy_url: SecretStr | None) -> AiohttpTransport:
        if proxy_url not in self._pools:
            limits = httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_S)
            proxy = httpx.Proxy(proxy_url.get_secret_value()) if proxy_url else None
            self._pools[proxy_url] = AiohttpTransport(limits=limits, proxy=proxy)
        return self._pools[proxy_url]

    async def send(self, request: httpx.Request, *, stream: bool = False, **_: Any) -> httpx.Response:
        response = await self._pool(request.extensions.get("proxy_url")).handle_async_request(request)
        if not stream:
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


def new_client() -> httpx.AsyncClient:
    """A client on aiohttp's pool: httpx's own costs tens of milliseconds a request with hundreds of streams open."""
    try:
        return _Client()
    except OSError as error:
        raise ConfigError(f"Cannot load the certificates of SSL_CERT_FILE or SSL_CERT_DIR: {error.strerror}.") from None


_parsed_url = lru_cache(maxsize=256)(httpx.URL)


def choose(config: Config, policy: Policy, model: str, client: httpx.AsyncClient, dialect: str = "") -> Upstream:
    """The upstream that serves this model for this policy, and in this dialect if one is named."""
    name = next((name for route, name in policy.routes.items() if _routes(route, dialect, model)), policy.upstream)
    if name not in config.upstreams:
        raise ConfigError(
            "This server has no upstream. Start it with --upstream URL, or start the client with `memex run`."
        )
    settings = config.upstreams[name]
    if dialect and dialect not in settings.serves:
        raise BadInput(
            f"The model '{model}' goes to the upstream '{name}' (kind: {settings.kind}), which does not serve "
            f"/v1/{DIALECTS[dialect].route}. For a coding client, `memex run` or `memex setup` uses its own provider. "
            f"Otherwise start Memex with an --upstream that serves this API. If this one does, add `{dialect}` to its "
            "`dialects`. To have it translated, use `kind: litellm` with a `provider`, such as openai. Or send the "
            "model to an upstream of "
            f"`kind: {'anthropic' if dialect == 'messages' else 'openai'}` under `routes`.",
            param="model",
        )
    return Upstream(name, settings, client, model)


def _routes(route: str, dialect: str, model: str) -> bool:
    """A route is a pattern of model names. With a dialect's name and a colon before it, it holds for that one only."""
    only, colon, pattern = route.partition(":")
    return only == dialect and matches(pattern, model) if colon and only in DIALECTS else matches(route, model)


def returned_headers(response: httpx.Response) -> list[tuple[bytes, bytes]]:
    """The upstream's headers as they go to the client."""
    headers = ((name.lower(), value) for name, value in response.headers.raw)
    return [(name, value) for name, value in headers if name not in _NOT_RETURNED and not name.startswith(b"x-memex-")]


def _never_arrived(error: BaseException) -> bool:
    return isinstance(error, httpx.ConnectTimeout) or isinstance(error.__cause__, aiohttp.ClientConnectorError)
