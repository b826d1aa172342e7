"""The interface to a client's settings."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from memex.errors import BadInput

Key = tuple[str, ...]
OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com"


@dataclass(frozen=True, slots=True)
class Invocation:
    """How a client is started: the environment, folder and arguments that decide which settings it reads."""

    environment: Mapping[str, str]
    folder: Path | None = None
    """The working directory. With None, no project's settings are read."""
    arguments: Sequence[str] = ()
    names_upstream: bool = False
    """Whether the user has told Memex where requests go, so that the client's own addresses need not be known."""
    root: Path = Path("/")
    """The folder that holds /etc, for the settings that an administrator has made."""

    @property
    def home(self) -> Path:
        return Path(self.environment.get("HOME") or Path.home())

    def path(self, variable: str, default: Path) -> Path:
        """The path in an environment variable."""
        return Path(value).expanduser() if (value := self.environment.get(variable)) else default

    def project_folders(self) -> list[Path]:
        """The working directory and its parents, up to the root of its Git repository if it is in one."""
        folders = [self.folder, *self.folder.parents] if self.folder else []
        top = next((at for at, folder in enumerate(folders) if (folder / ".git").exists()), len(folders))
        return folders[: top + 1]

    @property
    def options_end(self) -> int:
        """The index of the `--` that ends the options, or the number of arguments if there is none."""
        return self.arguments.index("--") if "--" in self.arguments else len(self.arguments)

    def has_flag(self, *names: str) -> bool:
        return any(word in names for word in self.arguments[: self.options_end])

    def options(self, *names: str) -> Iterator[str]:
        """The values of an option, written as `--name VALUE`, `--name=VALUE` or `-nVALUE`."""
        words = iter(self.arguments[: self.options_end])
        for word in words:
            name, equals, value = word.partition("=")
            if word in names:
                yield next(words, "")
            elif equals and name in names:
                yield value
            elif word[:2] in names:
                yield word[2:]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One base URL in a client's settings."""

    key: Key
    """The path of its key in the user's settings file."""
    url: str
    source: str
    """The file, variable or flag that sets it, or "the default"."""
    anthropic: bool = False
    adds_v1: bool = False
    """Whether the client adds `/v1` to it, as Anthropic's SDK does."""
    chatgpt_url: str | None = None
    """The URL that the client uses instead while it is signed in with ChatGPT."""
    is_chosen: bool = True
    """False for a provider that is defined, but used only if a flag or a resumed session asks for it."""
    outranks_settings: bool = False
    """Whether `source` wins over the user's settings file, as a project's file does."""
    ignored: "Endpoint | None" = None
    """An address in the shell that `source` overrides, though the user may not know it."""


@dataclass(frozen=True, slots=True)
class Survey:
    """Where a client sends its requests."""

    endpoints: Sequence[Endpoint]
    environment: Mapping[str, str]
    """The variables in force in the client, which its settings may add to."""
    bypasses: Sequence[str] = ()
    """A sentence for each way in which requests go around Memex, with the fix if there is one."""
    compacts_at_tokens: int | None = None
    """The window that the user has set for the client, near which it compacts its own history."""


@dataclass(slots=True)
class Launch:
    """A client's arguments and environment, while they are changed to point it at Memex."""

    arguments: list[str]
    environment: dict[str, str]
    cleanup: ExitStack = field(default_factory=ExitStack)

    def temporary_file(self, text: str, suffix: str, folder: Path | None = None) -> str:
        """The path of a private file, which lasts until `cleanup` is closed. Raises `BadInput`."""
        try:
            descriptor, name = tempfile.mkstemp(suffix, ".memex-", folder)
        except OSError as error:
            raise BadInput(f"Cannot write the client's settings for this run: {error}.") from None
        self.cleanup.callback(Path(name).unlink, missing_ok=True)
        with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
            stream.write(text)
        return name


class Client(Protocol):
    """A program that `memex run` can start."""

    title: str

    def survey(self, where: Invocation) -> Survey:
        """Read its settings as it would. Raises `BadInput` if that cannot be done."""

    def redirect(self, launch: Launch, where: Invocation, urls: Mapping[Key, str]) -> None:
        """Give endpoints new base URLs for one run, and change none of the user's files."""


class CodingClient(Client, Protocol):
    """A client with a settings file, which `memex setup` can change."""

    name: str
    takes_comments: bool
    """Whether that file, if it is JSON, may hold comments and trailing commas."""

    def settings_file(self, where: Invocation) -> Path:
        """The user's own file, which need not exist."""


def whole_number(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None
