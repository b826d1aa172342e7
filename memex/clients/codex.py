"""Codex's settings.

Codex resumes a thread only under the provider name that it began with, so Memex changes base URLs and adds no provider.
"""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from memex.clients import settings_files
from memex.clients.base import OPENAI_URL, Endpoint, Invocation, Key, Launch, Survey, whole_number
from memex.clients.settings_files import Layer, nested, strongest

_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_BUILT_IN = ("openai_base_url",)
_COMPACTS_AT = 0.9
"""The share of its window at which Codex compacts, unless a limit of its own is set."""


class Codex:
    name, title, takes_comments = "codex", "Codex", False

    def settings_file(self, where: Invocation) -> Path:
        return where.path("CODEX_HOME", where.home / ".codex") / "config.toml"

    def survey(self, where: Invocation) -> Survey:
        managed = settings_files.read(where.root / "etc/codex/managed_config.toml")
        layers = [*self._layers(where), managed]
        # Every provider gets its endpoint, since a resumed thread may use another than the one now chosen.
        keys: dict[str, Key] = {"openai": _BUILT_IN}
        for layer in layers:
            keys |= {name: ("model_providers", name, "base_url") for name in layer.table("model_providers")}
        # A flag cannot spell a name with a dot, and AWS's signature covers the body that Memex would change.
        keys = {
            name: key
            for name, key in keys.items()
            if "." not in name
            and not managed.get(*key)
            and strongest(layers, "model_providers", name, "aws")[0] is None
        }
        chosen = (
            "a local server" if where.has_flag("--oss") else str(strongest(layers, "model_provider")[0] or "openai")
        )
        bypass = (
            f"Codex uses {chosen!r}, whose address Memex cannot change, so it goes around Memex. "
            f"Define a provider with a plain name and a `base_url` in {self.settings_file(where)}, and choose that."
        )
        endpoints = [
            replace(self._endpoint(where, layers, key), is_chosen=name == chosen) for name, key in keys.items()
        ]
        limit = whole_number(strongest(layers, "model_auto_compact_token_limit")[0])
        windows = [whole_number(strongest(layers, "model_context_window")[0]), limit and round(limit / _COMPACTS_AT)]
        window = min(filter(None, windows), default=None)
        return Survey(endpoints, where.environment, [] if chosen in keys else [bypass], window)

    def redirect(self, launch: Launch, where: Invocation, urls: Mapping[Key, str]) -> None:
        flags = [word for key, url in urls.items() for word in ("-c", f"{'.'.join(key)}={json.dumps(url)}")]
        # The last flag for a key wins.
        launch.arguments[where.options_end : where.options_end] = flags
        if self._borrows_the_sdks_key(where):
            launch.environment["CODEX_API_KEY"] = where.environment["OPENAI_API_KEY"]

    def _endpoint(self, where: Invocation, layers: list[Layer], key: Key) -> Endpoint:
        url, source = strongest(layers, *key)
        if not url and key == _BUILT_IN and self._borrows_the_sdks_key(where):
            url, source = where.environment.get("OPENAI_BASE_URL"), "the variable OPENAI_BASE_URL"
        return Endpoint(key, str(url), source) if url else Endpoint(key, OPENAI_URL, source, chatgpt_url=_CHATGPT_URL)

    def _borrows_the_sdks_key(self, where: Invocation) -> bool:
        """Whether this is `codex exec` with no login, which is then given OPENAI_API_KEY and OPENAI_BASE_URL."""
        layers = self._layers(where)
        signed_in = (
            where.environment.get("CODEX_API_KEY")
            or self.settings_file(where).with_name("auth.json").exists()
            or strongest(layers, "cli_auth_credentials_store")[0] not in (None, "file")
        )
        has_provider = strongest(layers, *_BUILT_IN)[0] or strongest(layers, "model_provider")[0] not in (
            None,
            "openai",
        )
        return (
            where.has_flag("exec") and bool(where.environment.get("OPENAI_API_KEY")) and not (signed_in or has_provider)
        )

    def _layers(self, where: Invocation) -> list[Layer]:
        """The settings in force, weakest first. Codex lets no project's file name a provider."""
        user = self.settings_file(where)
        paths = [where.root / "etc/codex/config.toml", *([] if where.has_flag("--ignore-user-config") else [user])]
        paths += [user.with_name(f"{Path(name).name}.config.toml") for name in where.options("-p", "--profile")]
        return [*map(settings_files.read, paths), *map(_override, where.options("-c", "--config"))]


def _override(flag: str) -> Layer:
    """Parse one `-c KEY=VALUE` flag. The value is TOML, or else a plain string."""
    key, _, text = flag.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip().strip("\"'")
    return Layer(f"the flag -c {key}", nested(tuple(key.strip().split(".")), value))
