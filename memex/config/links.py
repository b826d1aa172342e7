"""Links, which let one server send each client's requests to that client's own provider.

A link is a file in the data folder. `memex run` writes one for the length of a run, and `memex setup` writes one for
good. It names the providers that the client's settings chose, and any change to the policy, such as `--window`. The
client gets the base URL `/via/ID/PROVIDER`. So a request can select a destination, but only somebody who can write to
the data folder can define one, and a link outlasts a restart of the server.
"""

import json
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationError

from memex.config.fields import Section
from memex.config.schema import Config, Policy
from memex.config.upstreams import ALL_DIALECTS, UpstreamSettings
from memex.errors import ConfigError, NotFound

PATH = re.compile(r"/via/(?P<link>[0-9a-f]{32})/(?P<provider>[\w.~-]+)(?P<rest>/.*)?", re.ASCII | re.DOTALL)
OWN_UPSTREAMS = "upstream"
"""The provider name in a base URL for which the configuration, and not the client's settings, chooses the upstream."""


class Provider(Section):
    """An address to which a client would have sent its requests."""

    url: str
    """The address to which a route such as `/responses` or `/messages` is added."""
    anthropic: bool = False
    chatgpt_url: str | None = None
    """The address for requests that carry a ChatGPT login. Codex picks between the two by its current login."""
    proxy_url: SecretStr | None = None

    def upstream(self, *, chatgpt_login: bool = False) -> UpstreamSettings:
        """Settings that change neither the client's address nor the header in which it sends its key."""
        url = self.chatgpt_url if chatgpt_login and self.chatgpt_url else self.url
        values: dict[str, Any] = {"base_url": url, "dialects": ALL_DIALECTS, "proxy_url": self.proxy_url}
        values |= {"kind": "anthropic"} if self.anthropic else {"key_header": "authorization"}
        return UpstreamSettings.model_validate(values).model_copy(update={"base_url": url})


class Link(Section):
    """What the server does differently for one client."""

    providers: dict[str, Provider] = Field(default_factory=dict)
    upstreams: dict[str, UpstreamSettings] = Field(default_factory=dict)
    """The upstreams of a run's own `--config` or `--upstream`, since the server may have been started with others."""
    policy: dict[str, Any] = Field(default_factory=dict)
    """Keys that replace those of the tenant's policy."""
    tenants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Changes to the policy by tenant name. For those tenants they take the place of `policy`."""
    run: str | None = None
    """An id that marks the traces of one run. Unlike the link's id, it is no secret."""
    compacts_at_tokens: int | None = None
    """The window that the user has set for the client, near which it compacts its own history."""
    hides_shell: bool = False
    """Whether the client took its base URL from the shell, until `memex setup` wrote one into its settings."""

    def configure(self, config: Config, provider: str, *, chatgpt_login: bool = False) -> Config:
        """The server's configuration as it holds for one of this link's base URLs. Raises `NotFound`."""
        upstreams, routing = self.upstreams or config.upstreams, dict[str, Any]()
        if provider != OWN_UPSTREAMS:
            if provider not in self.providers:
                raise NotFound(f"This base URL names no provider of its client: {provider}. Run `memex doctor`.")
            upstreams = {"main": self.providers[provider].upstream(chatgpt_login=chatgpt_login)}
            routing = {"upstream": "main", "routes": {}}
        tenants = {
            name: tenant.model_copy(
                update={"policy": _changed(tenant.policy, self.tenants.get(name, self.policy) | routing)}
            )
            for name, tenant in config.tenants.items()
        }
        return config.model_copy(update={"upstreams": upstreams, "tenants": tenants})


def new_id() -> str:
    return secrets.token_hex(16)


def folder(data_dir: Path) -> Path:
    return data_dir / "links"


def file(data_dir: Path, link_id: str) -> Path:
    return folder(data_dir) / f"{link_id}.json"


def make_folder(data_dir: Path) -> Path:
    """The folder of links, which only its owner can read. Raises `ConfigError`."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder(data_dir).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write to {data_dir}: {error.strerror}.") from None
    return folder(data_dir)


def exist(data_dir: Path) -> bool:
    """Whether any client is linked to this data folder, or holds a lease on its server and is about to be."""
    return any(path.suffix in (".json", ".lease") for path in folder(data_dir).glob("*"))


def save(data_dir: Path, link_id: str, link: Link) -> None:
    """Write a link in one step, so that a server never reads half of it."""
    draft = make_folder(data_dir) / f"{link_id}.draft"
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        json.dump(link.model_dump(exclude_unset=True), stream, indent=2, default=SecretStr.get_secret_value)
    draft.replace(file(data_dir, link_id))


def load(data_dir: Path, link_id: str) -> Link:
    """Read a link.

    Raises `NotFound` if there is no such link, and `ConfigError` if its file is damaged.
    """
    try:
        return Link.model_validate_json(file(data_dir, link_id).read_bytes())
    except FileNotFoundError:
        raise NotFound(
            "This base URL belongs to a `memex run` that has ended, or to a `memex setup` that was undone. "
            "Start the client again, or run `memex doctor`."
        ) from None
    except (OSError, ValidationError):
        raise ConfigError(f"A file in {folder(data_dir)} is damaged. Run `memex doctor`.") from None


def add_provider(providers: dict[str, Provider], provider: Provider) -> str:
    """Add a provider unless it is there, and return its name.

    The name is its host. Some clients adapt their requests when they find a known host in the base URL.
    """
    host = re.sub(r"[^\w.-]", "-", urlsplit(provider.url).hostname or "", flags=re.ASCII)
    names = (host if number == 1 else f"{host}~{number}" for number in range(1, len(providers) + 3))
    name = next(name for name in names if name != OWN_UPSTREAMS and providers.get(name, provider) == provider)
    providers[name] = provider
    return name


def _changed(policy: Policy, changes: Mapping[str, Any]) -> Policy:
    return Policy.model_validate({name: getattr(policy, name) for name in policy.model_fields_set} | dict(changes))
