"""The shape of the configuration file."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from memex.config.fields import AnyCase, Count, Names, OneOrMany, Section
from memex.config.keep import KeepPolicy
from memex.config.limits import Limits, Quota
from memex.config.model_specs import LEAST_WINDOW_TOKENS, ModelSpec
from memex.config.recall import IndexSettings, RecallPolicy
from memex.config.storage import Retention, StorageSettings
from memex.config.traces import TraceSettings
from memex.config.upstreams import UpstreamSettings

DEFAULT_TENANT = "default"


class Policy(Section):
    """How one tenant's requests are paged."""

    upstream: str = "main"
    routes: dict[str, str] = Field(default_factory=dict)
    """Upstream names by model pattern. The first match wins over `upstream`."""
    mode: Annotated[Literal["active", "shadow", "off"], AnyCase] = "active"
    active_share: float = Field(0, ge=0, le=1)
    """In mode `shadow`: the share of sessions that are served as if it were `active`."""
    window_tokens: Count | None = Field(None, ge=LEAST_WINDOW_TOKENS)
    """The most that one request may hold. Without it, Memex evicts when that lowers the bill."""
    keep_alive: int = Field(0, ge=0, le=24)
    """How often in one pause Memex may refresh a provider's cache that is about to expire."""
    low_water: float = Field(0.3, gt=0, le=0.9)
    """The share of the window, behind the preamble, that an eviction aims to keep."""
    catalog_tokens: Count = 800
    tools: bool = True
    max_tool_rounds: int = Field(3, ge=1, le=16)
    core_facts: Names = ()
    """Lines that open every view."""
    workspace: str | None = None
    stateful_routes: bool = False
    """Whether routes that read state at the provider, such as stored responses, are passed through."""
    keep: KeepPolicy = KeepPolicy()
    recall: RecallPolicy = RecallPolicy()
    shadow: "Policy | None" = None
    """A second policy to plan beside this one. The loader completes it from this one's keys."""

    def for_model(self, spec: ModelSpec) -> "Policy":
        """This policy with the model's own `window_tokens`, if its spec has one."""
        return self.model_copy(update={"window_tokens": spec.window_tokens}) if spec.window_tokens else self

    @cached_property
    def version(self) -> str:
        """A short hash that changes with any key."""
        return hashlib.sha256(self.model_dump_json(exclude={"shadow"}).encode()).hexdigest()[:12]


class Tenant(Section):
    """One entry of `tenants:`, or one file of `tenants_dir`."""

    keys: Annotated[tuple[SecretStr, ...], OneOrMany] = ()
    chat_keys: Annotated[tuple[SecretStr, ...], OneOrMany] = ()
    named_chat_keys: dict[str, Annotated[tuple[SecretStr, ...], OneOrMany]] = Field(default_factory=dict)
    """Chat keys by their holder's name, so that a key can be replaced and its holder keep their sessions."""
    policy: Policy = Policy()
    quota: Quota = Quota()
    retention: Retention = Retention()

    @property
    def all_keys(self) -> tuple[SecretStr, ...]:
        return (*self.keys, *self.chat_keys, *(key for keys in self.named_chat_keys.values() for key in keys))


class Config(Section):
    """The whole file, resolved: every tenant's policy has the defaults merged in."""

    data_dir: Path
    database_url: SecretStr | None = None
    admin_key: SecretStr | None = None
    upstreams: dict[str, UpstreamSettings] = Field(default_factory=dict)
    defaults: Policy = Policy()
    tenants: dict[str, Tenant] = Field(default_factory=dict)
    tenants_dir: Path | None = None
    models: dict[str, ModelSpec] = Field(default_factory=dict)
    limits: Limits = Limits()
    index: IndexSettings = IndexSettings()
    storage: StorageSettings = StorageSettings()
    traces: TraceSettings = TraceSettings()

    def sessions_days(self, tenant: str) -> float | None:
        """For how long a tenant's idle sessions are kept; None for ever."""
        own = self.tenants[tenant].retention.sessions_days if tenant in self.tenants else None
        return self.storage.delete_after_days if own is None else own

    def traces_days(self, tenant: str) -> float:
        """For how long a tenant's traces are kept."""
        own = self.tenants[tenant].retention.traces_days if tenant in self.tenants else None
        return self.traces.retention_days if own is None else own

    @cached_property
    def keyless(self) -> bool:
        """Whether requests need no key, which is allowed on loopback only."""
        return not any(tenant.all_keys for tenant in self.tenants.values())
