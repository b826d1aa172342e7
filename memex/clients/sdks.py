"""Any other program, which is taken to read the environment variables of OpenAI's and Anthropic's SDKs."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from memex.clients.base import ANTHROPIC_URL, OPENAI_URL, Endpoint, Invocation, Key, Launch, Survey
from memex.config.text import read_text
from memex.errors import BadInput

# The first of each pair is the SDK's own name. LangChain and LiteLLM also read the others.
_VARIABLES = {
    OPENAI_URL: ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ANTHROPIC_URL: ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
}


class Sdks:
    def __init__(self, program: str) -> None:
        self.title = program

    def survey(self, where: Invocation) -> Survey:
        endpoints, bypasses = [], []
        for default, names in _VARIABLES.items():
            given = [name for name in names if where.environment.get(name, "").strip()]
            # The program may load that address together with its own key. A variable of ours would override the
            # address, and
            # send that key to the default provider. Using the file's address is no safer, since the program may not
            # load it.
            if not (given or where.names_upstream) and (place := self._named_elsewhere(where, names)):
                bypasses.append(
                    f"{place} sets {names[0]} or the like, and Memex cannot tell whether {self.title} uses it. "
                    f"Those requests go around Memex. Export {names[0]}, or pass --upstream URL to `memex run`."
                )
                continue
            for name in names:
                chosen = name if name in given else next(iter(given), None)
                url, source = (
                    (where.environment[chosen], f"the variable {chosen}") if chosen else (default, "the default")
                )
                anthropic = default == ANTHROPIC_URL
                endpoints.append(Endpoint((name,), url, source, anthropic=anthropic, adds_v1=anthropic))
        return Survey(endpoints, where.environment, bypasses)

    def redirect(self, launch: Launch, where: Invocation, urls: Mapping[Key, str]) -> None:
        launch.environment |= {key[0]: url for key, url in urls.items()}

    def _named_elsewhere(self, where: Invocation, names: tuple[str, ...]) -> str | None:
        """The flag or the file that sets one of these variables, spelled as in `.env` or in aider's settings."""
        spellings = "|".join(name.replace("_", "[-_]") for name in names)
        setting = re.compile(rf"^[^#\n]*({spellings})\b", re.IGNORECASE | re.MULTILINE)
        if any(setting.match(word) for word in where.arguments if not re.search(r"\s", word)):
            return "An argument"
        paths = [folder / ".env" for folder in where.project_folders()]
        if self.title == "aider":
            folders = [*where.project_folders(), where.home]
            paths += [where.home / ".env", *(folder / ".aider.conf.yml" for folder in folders)]
            paths += map(Path, where.options("--env-file", "--config", "-c"))
        for path in filter(Path.is_file, paths):
            with suppress(BadInput):
                if setting.search(read_text(path)):
                    return str(path)
        return None
