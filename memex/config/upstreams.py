"""Settings for upstreams."""

from typing import Annotated, Literal
from urllib.parse import urlsplit, urlunsplit

from pydantic import Field, SecretStr, field_validator

from memex.config.fields import AnyCase, Section

_ROUTES = ("/chat/completions", "/responses", "/messages")


class UpstreamSettings(Section):
    """One entry of `upstreams:`."""

    kind: Annotated[Literal["openai", "anthropic", "vllm", "litellm"], AnyCase] = "openai"
    base_url: str
    api_key: SecretStr | None = None
    connect_timeout_s: float = Field(10, gt=0)
    read_timeout_s: float = Field(600, gt=0)

    @field_validator("base_url")
    @classmethod
    def _normalize(cls, value: str) -> str:
        url = urlsplit(value.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("expected a URL such as https://api.openai.com/v1")
        if url.username or url.password:
            raise ValueError("put credentials in api_key, not in the URL, which appears in logs and errors")
        path = url.path.rstrip("/")
        for route in _ROUTES:
            path = path.removesuffix(route)
        return urlunsplit((url.scheme, url.netloc, path or "/v1", url.query, ""))
