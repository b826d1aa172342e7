"""What Memex knows about the programs that call it: where their settings send requests, and how to change that.

An *endpoint* is one base URL in a client's settings. A *survey* lists a client's endpoints, and any ways in which
its requests would go around Memex. `memex run` overrides the endpoints for one process, `memex setup` writes them into
the user's settings file, and `memex doctor` checks them.

- `base`: those types, and the `Client` interface
- `claude`, `codex`, `opencode`, `pi`: one coding client each
- `sdks`: any other program, which is taken to read the SDKs' environment variables
- `linking`: from a survey to a link (`memex.config.links`) and new base URLs
- `settings_files`: reading JSON and TOML settings, and changing one key without touching the rest
- `changes`: what `memex setup` did to such a file, and how to take it back

It imports only `config` and `errors`.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from memex.clients.base import Client, CodingClient
from memex.clients.claude import ClaudeCode
from memex.clients.codex import Codex
from memex.clients.opencode import Opencode
from memex.clients.pi import Pi
from memex.clients.sdks import Sdks
from memex.errors import BadInput

CODING_CLIENTS: dict[str, CodingClient] = {
    "claude": ClaudeCode(),
    "codex": Codex(),
    "opencode": Opencode("opencode"),
    "pi": Pi(),
}
_RUN_ONLY = {"kilo": Opencode("kilo", older_folders=(".kilocode",))}
_OTHER_NAMES = {
    "claude-code": "claude",
    "opencode-ai": "opencode",
    "pi-coding-agent": "pi",
    "kilocode": "kilo",
    "gemini-cli": "gemini",
}
_OTHER_APIS = {"gemini": "Gemini CLI speaks Google's own API", "cursor-agent": "Cursor's agent calls Cursor's servers"}
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx")


def named(name: str) -> CodingClient:
    """The coding client of that name. Raises `BadInput`."""
    if (client := CODING_CLIENTS.get(_usual_name(name))) is None:
        raise BadInput(f"Memex does not know the settings of {name!r}. Choose from {', '.join(CODING_CLIENTS)}.")
    return client


def of_command(command: Sequence[str]) -> tuple[Client, int]:
    """The client that a command line starts, and the index at which its own arguments begin. Raises `BadInput`."""
    at = 0
    if Path(command[0]).stem in _PACKAGE_RUNNERS:
        at = next((at for at, word in enumerate(command) if at and not word.startswith("-")), 0)
    name = _usual_name(Path(command[at]).name)
    return (CODING_CLIENTS | _RUN_ONLY).get(name, Sdks(name)), at + 1


def _usual_name(spelled: str) -> str:
    name = re.sub(r"(?<=.)@.*|\.(exe|cmd|js)$", "", spelled.strip().lower()).replace(" ", "-")
    name = _OTHER_NAMES.get(name, name)
    if name in _OTHER_APIS:
        raise BadInput(
            f"{_OTHER_APIS[name]}, so its requests cannot go through Memex. "
            "Memex speaks OpenAI's Chat Completions and Responses, and Anthropic's Messages."
        )
    return name
