"""From files, flags and the environment to one resolved `Config`."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import platformdirs
from pydantic import BaseModel, ValidationError

from memex.config.document import Document, KeyPath
from memex.config.schema import DEFAULT_TENANT, Config, Policy
from memex.errors import ConfigError

_TENANT_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_HASHED_KEY = re.compile(r"sha256:[0-9a-fA-F]{64}")


def load_config(
    path: Path | None = None,
    *,
    upstream: str | None = None,
    data_dir: Path | None = None,
    policy: Mapping[str, Any] | None = None,
) -> Config:
    """Load the configuration from a file, flags and the environment.

    Flags win over the file. MEMEX_CONFIG, MEMEX_UPSTREAM, MEMEX_DATA_DIR and MEMEX_KEY fill in what neither says.

    `policy` holds the keys that flags set, for every tenant.
    """
    path = config_path(path)
    document = Document.read(path) if path else Document()
    values = _without_nulls(document.values)
    if upstream or (not values.get("upstreams") and (upstream := os.environ.get("MEMEX_UPSTREAM"))):
        name = str(_block(values, "defaults").get("upstream", Policy().upstream))
        values = _merge(values, {"upstreams": {name: {"base_url": upstream}}})
    folder = path.parent if path else Path()
    for key in ("data_dir", "tenants_dir"):
        if isinstance(values.get(key), str):
            values[key] = (folder / Path(values[key]).expanduser()).absolute()
    fallback = os.environ.get("MEMEX_DATA_DIR") or platformdirs.user_data_dir("memex", appauthor=False)
    values["data_dir"] = data_dir.absolute() if data_dir else values.get("data_dir") or Path(fallback).absolute()
    if not values.get("tenants") and not values.get("tenants_dir") and (secret := os.environ.get("MEMEX_KEY")):
        values["tenants"] = {DEFAULT_TENANT: {"keys": [secret]}}
    return _Resolver(document).resolve(values, policy or {})


def config_path(path: Path | None) -> Path | None:
    """The file that `load_config` reads."""
    return path or (Path(found) if (found := os.environ.get("MEMEX_CONFIG")) else None)


def build_config(values: Mapping[str, Any]) -> Config:
    """A configuration from values in the file's shape. The environment is not read."""
    return _Resolver(Document()).resolve(dict(values), {})


def tenant_files(folder: Path) -> list[Path]:
    """The files of `tenants_dir`, without those that editors and macOS leave beside them."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in (".yaml", ".yml") and p.name[0] not in ".~#")


class _Resolver:
    """Merges the layers of a configuration, validates the result, and says on which line of which file a mistake is."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.files: dict[str, Document] = {}

    def resolve(self, values: dict[str, Any], flags: Mapping[str, Any]) -> Config:
        if flags and isinstance(values.get("defaults", {}), dict):
            values = _merge(values, {"defaults": dict(flags)})
        if len(upstreams := _block(values, "upstreams")) == 1:
            values = _merge({"defaults": {"upstream": next(iter(upstreams))}}, values)
        # Validate without tenants first, so that a mistake in `defaults` is not reported for each tenant.
        defaults = _block(values, "defaults")
        base = self._validate({**values, "defaults": _with_shadow(values.get("defaults", {})), "tenants": {}})
        if not isinstance(values.get("tenants", {}), dict):
            raise self._error(("tenants",), "expected one block for each tenant, under its name")
        tenants = self._with_files(_block(values, "tenants"), base.tenants_dir)
        for name, tenant in tenants.items():
            if isinstance(tenant, dict) and isinstance(tenant.get("policy", {}), dict):
                tenants[name] = {
                    **tenant,
                    "policy": _with_shadow(_merge(defaults, tenant.get("policy", {})) | dict(flags)),
                }
        if not tenants and base.tenants_dir:
            raise self._error(("tenants_dir",), f"{base.tenants_dir} holds no NAME.yaml, so nobody could connect")
        tenants = tenants or {DEFAULT_TENANT: {"policy": base.defaults}}
        config = self._validate({**values, "defaults": base.defaults, "tenants": tenants})
        self._check(config)
        return config

    def _with_files(self, listed: dict[str, Any], folder: Path | None) -> dict[str, Any]:
        tenants = dict(listed)
        try:
            paths = tenant_files(folder) if folder else []
        except OSError as error:
            raise self._error(("tenants_dir",), f"cannot read {folder}: {error.strerror}") from None
        for path in paths:
            if path.stem in tenants:
                raise ConfigError(f"{path}: the tenant '{path.stem}' is defined twice.")
            self.files[path.stem] = Document.read(path)
            tenants[path.stem] = _without_nulls(self.files[path.stem].values)
        return tenants

    def _validate(self, values: dict[str, Any]) -> Config:
        try:
            return Config.model_validate(values)
        except ValidationError as failure:
            problems: dict[KeyPath, ConfigError] = {}
            for error in failure.errors():
                key = error["loc"]
                if error["type"] == "extra_forbidden":
                    problem = _unknown(str(key[-1]), _valid_keys(key[:-1]), "key")
                elif error["type"] == "missing":
                    problem = "this key is required"
                else:
                    problem = error["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
                    problem = re.sub(r"a valid dictionary.*", "a block of keys", problem.replace("valid tuple", "list"))
                # A shadow policy inherits the served one's mistakes, which are reported only once.
                if tuple(part for part in key if part != "shadow") not in problems:
                    problems[key] = self._error(key, problem)
            raise ConfigError("\n".join(map(str, problems.values()))) from None

    def _check(self, config: Config) -> None:
        owners = {config.admin_key.get_secret_value(): "admin_key"} if config.admin_key else {}
        for name, tenant in config.tenants.items():
            at = ("tenants", name)
            if not _TENANT_NAME.fullmatch(name):
                raise self._error(at, "a tenant's name is up to 64 letters, digits and ._@+-")
            if not tenant.all_keys and len(config.tenants) > 1:
                raise self._error(at, "with several tenants, each needs `keys` or `chat_keys`")
            for key in (secret.get_secret_value() for secret in tenant.all_keys):
                if not key.strip() or (key.startswith("sha256:") and not _HASHED_KEY.fullmatch(key)):
                    raise self._error((*at, "keys"), "a key is empty, or is `sha256:` without 64 hex digits")
                if key in owners:
                    raise self._error((*at, "keys"), f"one of these keys is also used by {owners[key]}")
                owners[key] = f"tenant '{name}'"
            policy = tenant.policy
            for upstream in (policy.upstream, *policy.routes.values()) if config.upstreams else ():
                if upstream not in config.upstreams:
                    key_name = "upstream" if upstream == policy.upstream else "routes"
                    inherited = getattr(policy, key_name) == getattr(config.defaults, key_name)
                    place = ("defaults", key_name) if inherited else (*at, "policy", key_name)
                    raise self._error(place, _unknown(upstream, list(config.upstreams), f"upstream '{upstream}'"))

    def _error(self, key: KeyPath, problem: str) -> ConfigError:
        document = self.document
        if key[0] == "tenants" and len(key) > 1 and key[1] in self.files:
            document, key = self.files[str(key[1])], key[2:]
        return ConfigError(f"{document.where(key)}: {'.'.join(map(str, key)) or 'tenant'}: {problem}.")


def _unknown(name: str, valid: list[str], what: str) -> str:
    nearest = difflib.get_close_matches(name.lower(), valid, n=1, cutoff=0.5)
    hint = f"the nearest valid one is '{nearest[0]}'" if nearest else f"valid ones are {', '.join(valid)}"
    return f"unknown {what}; {hint}"


def _valid_keys(key: KeyPath) -> list[str]:
    kind: Any = Config
    for part in key:
        kind = get_args(kind)[-1] if get_origin(kind) is dict else kind.model_fields[part].annotation
        if get_origin(kind) is not dict:
            kind = next((k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel)), kind)
    return list(kind.model_fields)


def _block(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    found = values.get(key)
    return found if isinstance(found, dict) else {}


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """Drop empty blocks. A block whose lines are all commented out reads as null, and means the same as no block."""
    blocks = {
        "defaults",
        "policy",
        "recall",
        "quota",
        "keys",
        "chat_keys",
        "named_chat_keys",
        "core_facts",
        "routes",
        *Config.model_fields,
    }
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None or key not in blocks
    }


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two blocks recursively. The values of `over` win."""
    merged = dict(under)
    for key, value in over.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if nested else value
    # The upper layer's routes are tried first.
    return {key: merged[key] for key in (*over, *under)}


def _with_shadow(policy: Any) -> Any:
    """Complete a policy's `shadow:` block from the policy itself."""
    if not isinstance(policy, dict) or not isinstance(policy.get("shadow"), dict):
        return policy
    return {**policy, "shadow": {**_merge(policy, policy["shadow"]), "shadow": None}}
