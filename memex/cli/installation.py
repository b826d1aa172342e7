"""What `memex setup` has done for this user, as `setup --undo` and `doctor` read it."""

import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from memex import clients
from memex.cli.service import MANAGERS, Manager, Service, state_folder
from memex.clients import settings_files
from memex.clients.base import CodingClient, Invocation
from memex.clients.changes import Change, replace_file
from memex.config.fields import Section
from memex.errors import ConfigError


class LinkedClient(Section):
    """A client whose settings point at Memex."""

    link: str
    change: Change


class Installation(Section):
    """One server, and the clients that use it. This is a stored format: add fields with defaults, and rename none."""

    data_dir: Path
    port: int
    config: Path | None = None
    manager: Manager
    clients: dict[str, LinkedClient] = Field(default_factory=dict)

    @classmethod
    def read(cls, where: Invocation) -> "Installation | None":
        """Read the record, or return None if no client is set up. Raises `ConfigError`."""
        text = settings_files.read_exactly(_file(where))
        try:
            return None if text is None else cls.model_validate_json(text)
        except ValidationError:
            raise ConfigError(
                f"{_file(where)} is damaged, so Memex cannot tell what it has set up. Take the base URLs with /via/ "
                "out of your clients' settings, and delete that file."
            ) from None

    def write(self, where: Invocation) -> None:
        """Save it, or delete its file once no client is left."""
        if self.clients:
            return replace_file(_file(where), self.model_dump_json(indent=2, by_alias=True))
        _file(where).unlink(missing_ok=True)
        with suppress(OSError):
            _file(where).parent.rmdir()
        return None

    def with_client(self, name: str, client: LinkedClient | None) -> "Installation":
        others = {key: value for key, value in self.clients.items() if key != name}
        return self.model_copy(update={"clients": others | ({name: client} if client else {})})

    def service(self, where: Invocation) -> Service:
        return MANAGERS[self.manager](self.data_dir, self.port, self.config, where)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def present_clients(where: Invocation) -> list[CodingClient]:
    """The coding clients that this user seems to have. One that came with an editor has only its folder."""
    return [
        client
        for client in clients.CODING_CLIENTS.values()
        if shutil.which(client.name) or client.settings_file(where).parent.is_dir()
    ]


def _file(where: Invocation) -> Path:
    return state_folder(where) / "setup.json"
