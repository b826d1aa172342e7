"""Settings for upstreams."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit, urlunsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from memex.config.fields import AnyCase, Section
from memex.errors import ConfigError

DialectName = Literal["chat", "responses", "messages"]
ALL_DIALECTS: tuple[DialectName, ...] = ("chat", "responses", "messages")
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")

_ROUTES = ("/chat/completions", "/responses", "/messages")
_ANTHROPIC_URL = "https://api.anthropic.com/v1"
_ANTHROPIC_ADDRESS = re.compile(r"https://api\.anthropic\.com.*|https?://[^/]+(/.*)?/anthropic/?")
_AZURE_HOST = re.compile(r".*\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_LOCAL_PORT = re.compile(r"https?://[^/]+:(11434|1234)(?:/|$)")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_DIALECTS: Mapping[str, tuple[DialectName, ...]] = {
    "openai": ("chat", "responses"),
    "anthropic": ("messages",),
    **dict.fromkeys(("vllm", "ollama", "lmstudio", "llamacpp", "litellm"), ALL_DIALECTS),
}


class UpstreamSettings(Section):
    """One entry of `upstreams:`."""

    kind: Annotated[Literal["openai", "anthropic", "vllm", "ollama", "lmstudio", "llamacpp", "litellm"], AnyCase] = (
        "openai"
    )
    base_url: str = ""
    """With `kind: litellm` it may be empty, for the provider's usual one. `{model}` stands for the request's model."""
    api_key: SecretStr | None = None
    key_header: Annotated[Literal["authorization", "x-api-key", "api-key"] | None, AnyCase] = None
    """The header that carries the key, if it is not the usual one for this kind and host."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    dialects: tuple[Annotated[DialectName, AnyCase], ...] = ()
    """The APIs that it serves, if not those usual for its kind."""
    provider: str | None = None
    """LiteLLM's name for the provider. Without it, each request's model names one."""
    params: dict[str, SecretStr] = Field(default_factory=dict)
    """More arguments for LiteLLM, such as a region or credentials."""
    proxy_url: SecretStr | None = None
    """An outbound HTTP proxy, which may hold a user and a password."""
    connect_timeout_s: float = Field(10, gt=0)
    read_timeout_s: float = Field(600, gt=0)
    warm_up: bool | None = None
    """Whether the server computes an eviction's view ahead of time. Left out, local kinds do and others do not."""

    @property
    def warms_up(self) -> bool:
        """Whether evictions are planned ahead, and their views sent to this upstream in a pause."""
        return self.kind in ("vllm", "ollama", "lmstudio", "llamacpp") if self.warm_up is None else self.warm_up

    @property
    def serves(self) -> tuple[DialectName, ...]:
        """The APIs that may be sent to it. An address of no stated kind may be a gateway, which serves them all."""
        is_known = "kind" in self.model_fields_set or urlsplit(self.base_url).hostname == "api.openai.com"
        return self.dialects or (_DIALECTS[self.kind] if is_known else ALL_DIALECTS)

    @property
    def key_style(self) -> str:
        """The header that carries the key."""
        if self.key_header or self.kind == "anthropic":
            return self.key_header or "x-api-key"
        return "api-key" if _is_azure(self.base_url) else "authorization"

    @model_validator(mode="before")
    @classmethod
    def _infer(cls, values: Any) -> Any:
        """Fill in `kind` from an address for Anthropic's API or from a local server's port, and the reverse."""
        if not isinstance(values, dict):
            return values
        address = str(values.get("base_url")).strip()
        if "kind" not in values and _ANTHROPIC_ADDRESS.fullmatch(address):
            return {**values, "kind": "anthropic"}
        if "kind" not in values and (port := _LOCAL_PORT.match(address)):
            return {**values, "kind": "ollama" if port[1] == "11434" else "lmstudio"}
        if str(values.get("kind")).strip().lower() == "anthropic" and "base_url" not in values:
            return {**values, "base_url": _ANTHROPIC_URL}
        return values

    @field_validator("base_url")
    @classmethod
    def _normalize(cls, value: str, info: ValidationInfo) -> str:
        kind = info.data.get("kind")
        if not value and kind == "litellm":
            return value
        url = urlsplit(value.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("expected a URL such as https://api.openai.com/v1")
        if url.username or url.password:
            raise ValueError("put credentials in api_key, not in the URL, which appears in logs and errors")
        if "{" in url.netloc:
            raise ValueError("{model} may stand only in the path, so that no request can choose the host")
        path = url.path.rstrip("/")
        for route in _ROUTES:
            path = path.removesuffix(route)
        if kind != "litellm" and not path:
            dated = "api-version=2" in url.query
            path = "/openai/deployments/{model}" if dated else "/openai/v1" if _is_azure(value) else "/v1"
        elif kind == "anthropic" and path.endswith("/anthropic"):
            path += "/v1"  # Gateways publish the address for Anthropic's SDK, which adds this part itself.
        return urlunsplit((url.scheme, url.netloc, path, url.query, ""))

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, secret: SecretStr | None) -> SecretStr | None:
        key = secret.get_secret_value().strip() if secret else ""
        if not (key.isascii() and key.isprintable()):
            raise ValueError("expected one line of ASCII; a pasted key may have brought a quote or a line break along")
        return SecretStr(key) if key else None

    @field_validator("proxy_url")
    @classmethod
    def _check_proxy(cls, value: SecretStr | None) -> SecretStr | None:
        if value and not re.fullmatch(r"https?://[^\s/]+/?", value.get_secret_value()):
            raise ValueError("expected a URL such as http://proxy.example.com:3128")
        return value or None

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, secret in headers.items():
            value = secret.get_secret_value()
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ValueError(f"{name!r} is no valid header: expected a plain name and one line of ASCII")
        return {name.lower(): secret for name, secret in headers.items()}

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind != "litellm":
            if not self.base_url:
                raise ValueError("base_url is required, such as https://api.openai.com/v1")
            if self.provider or self.params:
                raise ValueError("provider and params are for kind: litellm")
        elif self.proxy_url:
            raise ValueError("LiteLLM takes its outbound proxy from HTTPS_PROXY, not from proxy_url")
        elif self.api_key and not (self.provider or self.base_url):
            raise ValueError("add provider (such as anthropic or gemini), or a model's name could send api_key to any")
        return self


def check_not_memex(upstreams: Mapping[str, UpstreamSettings], host: str, port: int) -> None:
    """Raises `ConfigError` if an upstream is the address at which Memex itself listens."""
    own = LOCAL_HOSTS if host in LOCAL_HOSTS else (host,)
    for name, upstream in upstreams.items():
        if (url := urlsplit(upstream.base_url)).port == port and url.hostname in own:
            raise ConfigError(
                f"The upstream '{name}' is Memex's own address. Give the provider's URL, or another --port."
            )


def _is_azure(address: str) -> bool:
    """Private endpoints and gateways have other hosts, and keep Azure's paths."""
    url = urlsplit(address.strip())
    return (
        bool(_AZURE_HOST.fullmatch(url.hostname or ""))
        or "/openai/deployments/" in url.path
        or "api-version=" in url.query
    )
