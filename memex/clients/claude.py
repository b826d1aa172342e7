"""Claude Code's settings. Its base URL is an environment variable, which `env` in any settings file overrides."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from memex.clients import settings_files
from memex.clients.base import ANTHROPIC_URL, Endpoint, Invocation, Key, Launch, Survey, whole_number
from memex.clients.settings_files import Layer, strongest
from memex.errors import BadInput

_KEY = ("env", "ANTHROPIC_BASE_URL")
_SHELL = "the environment"
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS")
_MANAGED_FOLDERS = ("etc/claude-code", "Library/Application Support/ClaudeCode")


class ClaudeCode:
    name, title, takes_comments = "claude", "Claude Code", False

    def settings_file(self, where: Invocation) -> Path:
        return where.path("CLAUDE_CONFIG_DIR", where.home / ".claude") / "settings.json"

    def survey(self, where: Invocation) -> Survey:
        managed = _managed(where)
        layers = [*self._layers(where), *managed]
        environment = {name: str(value) for layer in layers for name, value in layer.table("env").items()}
        if bypass := _cloud(layers) or _fixed(managed):
            return Survey((), environment, [bypass])
        url, source = strongest(layers, *_KEY)
        endpoint = Endpoint(_KEY, str(url or ANTHROPIC_URL), source, anthropic=True, adds_v1=True)
        if in_shell := where.environment.get(_KEY[1]):
            shell = replace(endpoint, url=in_shell, source=f"the variable {_KEY[1]}")
            endpoint = shell if source == _SHELL else replace(endpoint, ignored=shell)
        endpoint = replace(endpoint, outranks_settings=any(source == layer.source for layer in self._project(where)))
        untrusted = [layer for layer in self._project(where) if layer not in layers and layer.get(*_KEY)]
        bypasses = [
            f"{layer.source} sets ANTHROPIC_BASE_URL, and Claude Code does not trust this folder yet. "
            "If you trust it now, this session may go around Memex: start it again then."
            for layer in untrusted
        ]
        window = environment.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW") or strongest(layers, "autoCompactWindow")[0]
        return Survey([endpoint], environment, bypasses, whole_number(window))

    def redirect(self, launch: Launch, where: Invocation, urls: Mapping[Key, str]) -> None:
        if _KEY not in urls:
            return
        launch.environment[_KEY[1]] = urls[_KEY]
        # Only `--settings` outranks the settings files. It is used where one of them would undo a change of ours.
        changes = {name: value for name, value in launch.environment.items() if where.environment.get(name) != value}
        if not any(name in layer.table("env") for layer in self._layers(where)[1:] for name in changes):
            return
        given, at = _flag(where), 0
        values = {**given.values, "env": {**given.table("env"), **changes}} if given else {"env": changes}
        # Paths in a settings file are relative to it, so a copy of the user's file must stand beside it.
        beside = Path(given.source).parent if given and given.source != "--settings" else None
        path = launch.temporary_file(json.dumps(values), ".json", beside)
        if given:  # Claude Code reads only the last one.
            at = max(at for at, word in enumerate(where.arguments[: where.options_end]) if _is_flag(word))
            del launch.arguments[at : at + (1 if "=" in launch.arguments[at] else 2)]
        launch.arguments[at:at] = ["--settings", path]

    def _layers(self, where: Invocation) -> list[Layer]:
        """The settings in force, weakest first, without the administrator's."""
        state, given = _state(where), _flag(where)
        user = [settings_files.read(self.settings_file(where))] if "user" in _sources(where) else []
        trusted = where.has_flag("-p", "--print") or any(
            state.get("projects", str(folder), "hasTrustDialogAccepted")
            for folder in ([where.folder, *where.folder.parents] if where.folder else [])
        )
        project = self._project(where) if trusted else []
        return [Layer(_SHELL, {"env": where.environment}), state, *user, *project, *([given] if given else [])]

    def _project(self, where: Invocation) -> list[Layer]:
        if where.folder is None:
            return []
        top = where.project_folders()[-1]
        local = [where.folder, top] if (top / ".git").exists() else [where.folder]
        paths = [where.folder / ".claude/settings.json"] * ("project" in _sources(where))
        paths += [folder / ".claude/settings.local.json" for folder in local] * ("local" in _sources(where))
        return [settings_files.read(path) for path in dict.fromkeys(paths) if path != self.settings_file(where)]


def _is_flag(word: str) -> bool:
    return word.partition("=")[0] == "--settings"


def _flag(where: Invocation) -> Layer | None:
    if not (given := [*where.options("--settings")]):
        return None
    if given[-1].lstrip().startswith("{"):
        return settings_files.parse(given[-1], "--settings")
    if not (path := (where.folder or Path()) / given[-1]).is_file():
        raise BadInput(f"--settings: there is no file {path}.")
    return settings_files.read(path)


def _sources(where: Invocation) -> list[str]:
    given = ["user,project,local", *where.options("--setting-sources")][-1]
    return [] if where.has_flag("--restricted") else [name.strip() for name in given.split(",")]


def _state(where: Invocation) -> Layer:
    """The file in which Claude Code notes the trusted folders.

    A damaged one counts as empty, as it does for the client.
    """
    path = where.path("CLAUDE_CONFIG_DIR", where.home) / ".claude.json"
    with suppress(BadInput):
        return settings_files.read(path)
    return Layer(str(path), {})


def _managed(where: Invocation) -> list[Layer]:
    folders = [where.root / name for name in _MANAGED_FOLDERS]
    paths = [p for f in folders for p in (f / "managed-settings.json", *sorted(f.glob("managed-settings.d/*.json")))]
    return [settings_files.read(path) for path in paths]


def _cloud(layers: list[Layer]) -> str | None:
    """A warning if the settings make Claude Code call a cloud's own API."""
    for name in (f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS):
        value, source = strongest(layers, "env", name)
        if str(value).lower() in ("1", "true", "yes", "on"):
            return (
                f"{name} is set in {source}, so Claude Code calls that cloud's own API, and goes around Memex. "
                "Unset it, and give Memex that cloud as an upstream of `kind: litellm`."
            )
    return None


def _fixed(managed: list[Layer]) -> str | None:
    """A warning if an administrator has fixed the base URL."""
    url, source = strongest(managed, *_KEY)
    return f"{source} sets ANTHROPIC_BASE_URL, and only your administrator can change that." if url else None
