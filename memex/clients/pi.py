"""pi's settings. It takes base URLs from `models.json` or from an extension, and never from a variable."""

import json
from collections.abc import Mapping
from pathlib import Path

from memex.clients import settings_files
from memex.clients.base import ANTHROPIC_URL, OPENAI_URL, Endpoint, Invocation, Key, Launch, Survey
from memex.clients.settings_files import Layer

_MESSAGES, _CHAT = "anthropic-messages", "openai-completions"
_APIS = {_CHAT, _MESSAGES, "openai-responses"}
_BUILT_IN = {
    "anthropic": (_MESSAGES, ANTHROPIC_URL),
    "openai": ("openai-responses", OPENAI_URL),
    "cerebras": (_CHAT, "https://api.cerebras.ai/v1"),
    "deepseek": (_CHAT, "https://api.deepseek.com"),
    "groq": (_CHAT, "https://api.groq.com/openai/v1"),
    "openrouter": (_CHAT, "https://openrouter.ai/api/v1"),
    "xai": (_CHAT, "https://api.x.ai/v1"),
}
_PACKAGE_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config")


class Pi:
    name, title, takes_comments = "pi", "pi", True

    def settings_file(self, where: Invocation) -> Path:
        return where.path("PI_CODING_AGENT_DIR", where.home / ".pi/agent") / "models.json"

    def survey(self, where: Invocation) -> Survey:
        path = self.settings_file(where)
        models = settings_files.read(path, comments=True)
        chosen = [
            *where.options("--provider"),
            settings_files.read(path.with_name("settings.json")).get("defaultProvider"),
        ]
        names = [*models.table("providers"), *settings_files.read(path.with_name("auth.json")).values, *chosen]
        names += [name for name in _BUILT_IN if where.environment.get(f"{name.upper()}_API_KEY")]
        found = {name: _endpoint(models, str(name)) for name in [*filter(None, names)] or ("anthropic", "openai")}
        bypasses = [
            f"pi's provider {name!r} goes around Memex. It needs one of Memex's three APIs as its `api`, "
            f"and one `baseUrl` for all of its models, in {path}."
            for name, endpoint in found.items()
            if endpoint is None
        ]
        return Survey([*filter(None, found.values())], where.environment, bypasses)

    def redirect(self, launch: Launch, where: Invocation, urls: Mapping[Key, str]) -> None:
        if not urls or (where.arguments and where.arguments[0] in _PACKAGE_COMMANDS):
            return
        calls = (
            f"  pi.registerProvider({json.dumps(key[1])}, {json.dumps({'baseUrl': url})});" for key, url in urls.items()
        )
        extension = "\n".join(["export default function (pi) {", *calls, "}"])
        launch.arguments[:0] = ["--extension", launch.temporary_file(extension, ".js")]


def _endpoint(models: Layer, name: str) -> Endpoint | None:
    key = ("providers", name, "baseUrl")
    api, url = _BUILT_IN.get(name, (None, None))
    api, listed = models.get("providers", name, "api") or api, models.get("providers", name, "models")
    own = [Layer("", model) for model in listed] if isinstance(listed, list) else []
    apis = {str(model.get("api") or api) for model in own} | ({str(api)} if api else set())
    url, source = (models.get(*key), models.source) if models.get(*key) else (url, "the default")
    is_mixed = _MESSAGES in apis and len(apis) > 1
    if not (url and apis and apis <= _APIS) or is_mixed or any(model.get("baseUrl") for model in own):
        return None
    return Endpoint(key, str(url), source, anthropic=_MESSAGES in apis, adds_v1=_MESSAGES in apis)
