"""The settings of opencode, and of Kilo, which is built on it. Each provider has a base URL of its own."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from memex.clients import settings_files
from memex.clients.base import ANTHROPIC_URL, OPENAI_URL, Endpoint, Invocation, Key, Launch, Survey
from memex.clients.settings_files import Layer, strongest
from memex.errors import BadInput

_COMPATIBLE, _ANTHROPIC = "@ai-sdk/openai-compatible", "@ai-sdk/anthropic"
_PACKAGES = (_COMPATIBLE, _ANTHROPIC, "@ai-sdk/openai", "@openrouter/ai-sdk-provider")
"""The packages that speak one of Memex's APIs."""
_BUILT_IN = {
    "openai": {"npm": "@ai-sdk/openai", "api": OPENAI_URL},
    "anthropic": {"npm": _ANTHROPIC, "api": f"{ANTHROPIC_URL}/v1"},
    "openrouter": {"npm": _PACKAGES[-1], "api": "https://openrouter.ai/api/v1"},
}
_URL_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
_USERS_FILES = 3
"""How many of the first layers are files in the user's folder. All later layers override them."""
_TAKE_A_VALUE = ("-m", "--model", "-s", "--session", "--agent", "--prompt", "--port", "--hostname", "--log-level")
_REFERENCE = re.compile(r"\{(env|file):([^}]+)\}")


class Opencode:
    takes_comments = True

    def __init__(self, name: str, older_folders: tuple[str, ...] = ()) -> None:
        self.name = self.title = name
        self._folders = (*older_folders, f".{name}")
        self._inline = f"{name.upper()}_CONFIG_CONTENT"

    def settings_file(self, where: Invocation) -> Path:
        *_, usual, with_comments = self._files(self._home(where, "XDG_CONFIG_HOME", ".config"))
        return with_comments if with_comments.exists() else usual

    def survey(self, where: Invocation) -> Survey:
        layers, logins = self._layers(where), self._own_file(where, "XDG_DATA_HOME", ".local/share", "auth.json")
        catalog = self._own_file(where, "XDG_CACHE_HOME", ".cache", "models.json")
        known = [Layer("the default", _BUILT_IN), Layer("the default", catalog.values)]
        managed = [settings_files.read(path, comments=True) for path in self._files(where.root / "etc" / self.name)]
        # With such a login the client fetches more settings, which are weaker than its files.
        remote = any(logins.get(name, "type") == "wellknown" for name in logins.values)
        endpoints, bypasses = [], []
        for name in self._in_use(where, layers, logins):
            # Such a login brings a plugin, which picks the address by itself.
            endpoint = None if logins.get(name, "type") == "oauth" else _endpoint(where, layers, known, name)
            if any(layer.get("provider", name) for layer in managed) or (remote and not _is_in(layers, endpoint)):
                bypasses.append(
                    f"Your organization may set the address of {name!r}, so that provider goes around Memex."
                )
            elif endpoint:
                endpoints.append(endpoint)
            else:
                bypasses.append(
                    f"{self.title}'s provider {name!r} goes around Memex. It needs an API key, one of Memex's three "
                    f"APIs, and one address for all of its models in provider.{name}.options.baseURL."
                )
        if not endpoints and not bypasses:
            bypasses.append(
                f"{self.title} has no provider yet but its own, which goes around Memex. Sign in to one first."
            )
        return Survey(endpoints, where.environment, bypasses)

    def redirect(self, launch: Launch, where: Invocation, urls: Mapping[Key, str]) -> None:
        text = where.environment.get(self._inline, "")
        for key, url in urls.items():
            text = settings_files.changed(text, self._inline, key, url)
        launch.environment[self._inline] = text

    def _in_use(self, where: Invocation, layers: list[Layer], logins: Layer) -> list[str]:
        """The providers that are already in use. Memex must name no other, since that would switch it on."""
        models = [*where.options("-m", "--model"), strongest(layers, "model")[0]]
        recent = self._own_file(where, "XDG_STATE_HOME", ".local/state", "model.json").get("recent")
        chosen = [str(model).partition("/")[0] for model in models if model]
        chosen += [Layer("", each).get("providerID") for each in recent[:1]] if isinstance(recent, list) else []
        names = [name for layer in layers for name in layer.table("provider")]
        # With no model chosen it takes the first provider that the settings name, so another name could change that.
        if chosen or not names:
            names += [*filter(None, chosen), *logins.values]
            names += [name for name in _BUILT_IN if where.environment.get(f"{name.upper()}_API_KEY")]
        disabled = strongest(layers, "disabled_providers")[0] or ()
        return [name for name in dict.fromkeys(names) if name not in disabled]

    def _layers(self, where: Invocation) -> list[Layer]:
        """The settings in force, weakest first."""
        prefix, environment = self.name.upper(), where.environment
        home = self._home(where, "XDG_CONFIG_HOME", ".config")
        project = [] if environment.get(f"{prefix}_DISABLE_PROJECT_CONFIG") else _in_project(where).project_folders()
        folders = [*reversed(project), *(folder / name for folder in (*project, where.home) for name in self._folders)]
        folders += [Path(extra)] if (extra := environment.get(f"{prefix}_CONFIG_DIR")) else []
        paths = [home / "config.json", *self._files(home)]
        paths += [Path(extra)] if (extra := environment.get(f"{prefix}_CONFIG")) else []
        paths += [path for folder in folders for path in self._files(folder)]
        inline = settings_files.parse(environment.get(self._inline, ""), self._inline, comments=True)
        return [*(settings_files.read(path, comments=True) for path in paths), inline]

    def _files(self, folder: Path) -> list[Path]:
        """The settings files in a folder. Kilo reads opencode's file names too, after its own."""
        return [
            folder / f"{name}.{kind}" for name in dict.fromkeys((self.name, "opencode")) for kind in ("json", "jsonc")
        ]

    def _home(self, where: Invocation, variable: str, default: str) -> Path:
        return where.path(variable, where.home / default) / self.name

    def _own_file(self, where: Invocation, variable: str, default: str, name: str) -> Layer:
        """A file that the client writes for itself, and does without if it is damaged."""
        with suppress(BadInput):
            return settings_files.read(self._home(where, variable, default) / name)
        return Layer(name, {})


def _in_project(where: Invocation) -> Invocation:
    """Move to the project's folder: the one that `--dir` names, or the only argument that is no option."""
    if where.folder is None:
        return where
    pairs = pairwise(["", *where.arguments])
    plain = [word for before, word in pairs if not word.startswith("-") and before not in _TAKE_A_VALUE]
    named = [*where.options("--dir"), *(plain if len(plain) == 1 and plain != ["run"] else ())]
    folder = next((path for name in named if os.path.isdir(path := where.folder / name)), where.folder)
    return replace(where, folder=folder.resolve())


def _endpoint(where: Invocation, layers: list[Layer], known: list[Layer], name: str) -> Endpoint | None:
    key = ("provider", name, "options", "baseURL")
    entries = [*known, *(Layer(layer.source, layer.table("provider")) for layer in layers)]
    package = strongest(entries, name, "npm")[0] or _COMPATIBLE
    models = [Layer("", model) for entry in entries for model in entry.table(name, "models").values()]
    url, source = strongest(layers, *key)
    if not (url := _expanded(url, source, where)):
        # A base URL of ours would replace the addresses of single models too.
        if any(model.get("provider", "api") for model in models):
            return None
        url, source = strongest(entries, name, "api")
        variable = _URL_VARIABLES.get(name, "")
        if source == "the default" and where.environment.get(variable):
            url, source = where.environment[variable], f"the variable {variable}"
    if not url or "${" in url or package not in _PACKAGES:
        return None
    outranks = any(source == layer.source for layer in layers[_USERS_FILES:])
    return Endpoint(key, _expanded(url, source, where), source, package == _ANTHROPIC, outranks_settings=outranks)


def _is_in(layers: list[Layer], endpoint: Endpoint | None) -> bool:
    return bool(endpoint and strongest(layers, *endpoint.key)[0])


def _expanded(value: Any, source: str, where: Invocation) -> str:
    """A setting with each `{env:NAME}` and `{file:PATH}` filled in."""

    def filled(found: re.Match[str]) -> str:
        if found[1] == "env":
            return where.environment.get(found[2], "")
        path = Path(source).parent / re.sub(r"^~(?=/)", lambda _: str(where.home), found[2])
        if (text := settings_files.read_exactly(path)) is None:
            raise BadInput(f"{source} refers to {path}, which does not exist.")
        return text.strip()

    return _REFERENCE.sub(filled, value if isinstance(value, str) else json.dumps(value) if value else "")
