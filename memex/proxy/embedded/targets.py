"""Which of an SDK's requests are paged, and the configuration that sends each where the SDK addressed it.

The SDK's `base_url` alone chooses the upstream, never the policy's `upstream` or `routes`: the request carries the key
for that address.
"""

import logging
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx2
from pydantic import ValidationError

from memex.config.schema import Config
from memex.config.upstreams import UpstreamSettings
from memex.dialects import DIALECTS
from memex.errors import ConfigError

logger = logging.getLogger(__name__)

_PAGED = re.compile(
    r"(?P<base>.*?)/(?P<route>chat/completions|responses(/input_tokens)?|(?P<anthropic>messages)(/count_tokens)?)"
)
_MAX_ADDRESSES = 256
_NEVER_S = 86_400
"""A read timeout so long that the SDK's own always ends a silent request first."""


class Target(NamedTuple):
    route: str
    """The path after the base URL."""
    config: Config


class Targets:
    """Decides where each of one tenant's SDK requests goes. It is thread-safe."""

    def __init__(self, config: Config, tenant: str) -> None:
        self._config, self._tenant = config, tenant
        self._config_for = lru_cache(_MAX_ADDRESSES)(self._with_upstream)

    def of(self, request: httpx2.Request) -> Target | None:
        """The request's target, or None if it goes to its provider untouched, as those for embeddings or files do."""
        url, headers = request.url, request.headers
        found = _PAGED.fullmatch(url.raw_path.partition(b"?")[0].decode("latin-1"))
        # Other APIs have paths that end in /messages too, such as OpenAI's threads.
        if request.method != "POST" or not found or (found["anthropic"] and "anthropic-version" not in headers):
            return None
        base_url = f"{url.scheme}://{url.netloc.decode()}{found['base']}"
        if headers.get("authorization", "").startswith("AWS4-"):
            logger.warning("Memex does not page requests to %s: their signature covers the body.", base_url)
            return None
        return Target(found["route"], self._config_for(base_url, bool(found["anthropic"])))

    def _with_upstream(self, base_url: str, anthropic: bool) -> Config:
        config, tenant = self._config, self._config.tenants[self._tenant]
        known = (name for name, one in config.upstreams.items() if one.base_url == base_url and one.kind != "litellm")
        name = next(known, base_url)
        settings = config.upstreams.get(name) or _guess(base_url, anthropic)
        policy = tenant.policy.model_copy(update={"upstream": name, "routes": {}})
        tenants = {**config.tenants, self._tenant: tenant.model_copy(update={"policy": policy})}
        upstreams = {**config.upstreams, name: settings.model_copy(update={"dialects": tuple(DIALECTS)})}
        return config.model_copy(update={"upstreams": upstreams, "tenants": tenants})


def _guess(base_url: str, anthropic: bool) -> UpstreamSettings:
    """Settings for an address that the configuration does not list, through the proxy that the SDK would have used."""
    url, proxies = httpx2.URL(base_url), getproxies()
    proxy = None if proxy_bypass(url.netloc.decode()) else proxies.get(url.scheme) or proxies.get("all")
    values = {"base_url": base_url, "read_timeout_s": _NEVER_S}
    try:
        settings = UpstreamSettings.model_validate(
            values | ({"proxy_url": proxy if "://" in proxy else f"http://{proxy}"} if proxy else {})
        )
    except ValidationError as error:
        first = error.errors()[0]
        culprit = "the proxy named in the environment" if "proxy_url" in first["loc"] else "the SDK's base_url"
        raise ConfigError(f"Memex cannot use {culprit}: {first['msg'].removeprefix('Value error, ')}.") from None
    kind = "anthropic" if anthropic and settings.kind == "openai" else settings.kind
    # Validation adds /v1 to a bare host, and Azure's kind moves the key. The SDK has already got both right.
    return settings.model_copy(update={"base_url": base_url, "kind": kind, "key_header": "authorization"})
