"""HTTP to the configured upstreams, and to nothing else."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from http.cookiejar import DefaultCookiePolicy

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential

from memex.config.profiles import matches
from memex.config.schema import Config, Policy
from memex.config.upstreams import UpstreamSettings
from memex.errors import ConfigError, UpstreamError, UpstreamTimeout
from memex.proxy.auth import KEY_HEADERS

_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length", "content-encoding"}
)
_NOT_SENT = _HOP | {"host", "accept-encoding", "expect", "proxy-authorization", "cookie", "origin"}
_NOT_RETURNED = _HOP | {"date", "server", "set-cookie", "alt-svc"}
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")
# Under the 5 s after which common servers close an idle connection, so that no request is sent into a closing one.
_KEEP_ALIVE_S = 4.0
_FAILURES = (httpx.HTTPError, aiohttp.ClientError, OSError)


@dataclass(frozen=True, slots=True)
class Upstream:
    """One configured upstream, on the shared connection pool."""

    name: str
    settings: UpstreamSettings
    client: httpx.AsyncClient

    def headers(self, incoming: Mapping[str, str], spent: frozenset[str]) -> dict[str, str]:
        """The client's headers as they go upstream: without keys of ours, and with the upstream's own if it has one."""
        key = self.settings.api_key
        dropped = _NOT_SENT | spent | ({*KEY_HEADERS, *_ACCOUNT_HEADERS} if key else set())
        headers = {name: v for name, v in incoming.items() if name not in dropped and not name.startswith("x-memex-")}
        if key:
            headers["authorization"] = f"Bearer {key.get_secret_value()}"
        return headers | {"accept-encoding": "identity"}

    async def send(
        self, method: str, route: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> httpx.Response:
        """Send a request and return once the reply's headers are in. The caller must close the reply."""
        settings = self.settings
        base, _, fixed = settings.base_url.partition("?")
        query = "&".join(filter(None, (fixed, query)))
        timeout = httpx.Timeout(settings.read_timeout_s, connect=settings.connect_timeout_s)
        request = httpx.Request(
            method,
            f"{base}/{route}" + (f"?{query}" if query else ""),
            headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
            content=body,
            extensions={"timeout": timeout.as_dict()},
        )
        retrying = AsyncRetrying(
            retry=retry_if_exception(_never_arrived),
            stop=stop_after_attempt(3),
            wait=wait_exponential(0.1),
            reraise=True,
        )
        try:
            response: httpx.Response = await retrying(self.client.send, request, stream=True)
        except _FAILURES as error:
            raise self._failure("could not be reached" if _never_arrived(error) else "did not answer", error) from error
        return response

    async def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        """A reply's body as it arrives."""
        try:
            async for chunk in response.aiter_bytes():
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
        return UpstreamError(f"{subject} {what}: {reason}.")


def new_client() -> httpx.AsyncClient:
    """A client on aiohttp's pool: httpx's own costs tens of milliseconds a request with hundreds of streams open."""
    limits = httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_S)
    client = httpx.AsyncClient(transport=AiohttpTransport(limits=limits), trust_env=False)
    # Tenants share this client, so it must remember no cookie.
    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    return client


def choose(config: Config, policy: Policy, model: str, client: httpx.AsyncClient) -> Upstream:
    """The upstream that serves this model for this policy."""
    name = next((name for pattern, name in policy.routes.items() if matches(pattern, model)), policy.upstream)
    if name not in config.upstreams:
        raise ConfigError("No upstream is configured. Start Memex with --upstream URL.")
    return Upstream(name, config.upstreams[name], client)


def returned_headers(response: httpx.Response) -> list[tuple[bytes, bytes]]:
    """The upstream's headers as they go to the client."""
    headers = ((name.lower(), value) for name, value in response.headers.raw)
    return [(n, v) for n, v in headers if n.decode("latin-1") not in _NOT_RETURNED and not n.startswith(b"x-memex-")]


def _never_arrived(error: BaseException) -> bool:
    return isinstance(error, httpx.ConnectTimeout) or isinstance(error.__cause__, aiohttp.ClientConnectorError)
