"""How commands reach the archive: through the server that holds it, or else through one of their own."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import httpx

from memex.config.loader import load_config
from memex.config.schema import Config
from memex.errors import ArchiveError, ArchiveInUse, MemexError, NotFound
from memex.proxy import peers

if TYPE_CHECKING:
    from memex.store.log.duck import DuckDatabase

_ADDRESS_FILE = "server.json"


class NoServer(ArchiveError):
    """No server answers for the data folder."""


class Refusal(MemexError):
    """An error that a route answered, with its HTTP status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Connection:
    """The `/memex/v1` routes, with the admin's rights."""

    http: httpx.Client
    config: Config

    def send(self, method: str, *path: str, body: object = None, **params: Any) -> httpx.Response:
        """Call a route, with one segment for each part of `path`. Raises `Refusal` with the server's message."""
        url = "/memex/v1/" + "/".join(quote(part, safe="", errors="replace") for part in path)
        given = {name: value for name, value in params.items() if value is not None}
        content = None if body is None else json.dumps(body)
        try:
            response = self.http.request(method, url, content=content, params={**self.http.params, **given})
        except httpx.HTTPError as error:
            raise NoServer(f"The server at {self.http.base_url} does not answer: {error}") from None
        if not response.is_success:
            try:
                raise Refusal(response.json()["error"]["message"], response.status_code)
            except (ValueError, LookupError, TypeError):
                raise NoServer(f"What answers at {self.http.base_url} is not Memex.") from None
        return response


@contextmanager
def connect(
    config_file: Path | None,
    data_dir: Path | None,
    tenant: str | None = None,
    user: str | None = None,
    *,
    create: bool = False,
) -> Iterator[Connection]:
    """Reach the archive, whether a server has it or not. Raises `NotFound` where there is none, unless `create`."""
    from memex.store.log.duck import FILE_NAME

    config = load_config(config_file, data_dir=data_dir)
    if not (create or config.database_url or (config.data_dir / FILE_NAME).exists()):
        raise NotFound(
            f"There is no archive in {config.data_dir}. Pass the --config or --data-dir that the server has."
        )
    with ExitStack() as stack:
        try:
            database = None if config.database_url else _open(config.data_dir, stack)
        except ArchiveInUse as in_use:
            url, key = _address(config.data_dir, in_use)
        else:
            from memex.proxy.server import in_background
            from memex.proxy.services import Services

            # A command seldom reads a conversation twice, so a server-sized cache would only waste memory.
            storage = config.storage.model_copy(update={"cache_mib": min(config.storage.cache_mib, 32)})
            services = Services(config.model_copy(update={"storage": storage}), database)
            # On PostgreSQL a real server may be running beside this one, so leave its address file alone.
            server = in_background(services, upkeep=False, announce=database is not None)
            url, key = stack.enter_context(server), services.settings.local_key
        yield Connection(stack.enter_context(_client(url, key, {"tenant": tenant, "user": user}, None)), config)


@contextmanager
def connect_to_server(
    config_file: Path | None,
    data_dir: Path | None,
    tenant: str | None = None,
    user: str | None = None,
    timeout_s: float | None = None,
) -> Iterator[Connection]:
    """Reach a running server only, so that the command keeps none from starting. Raises `NoServer`."""
    config = load_config(config_file, data_dir=data_dir)
    missing = NoServer(f"No server is running on {config.data_dir}. Pass the --config or --data-dir that it has.")
    with _client(*_address(config.data_dir, missing), {"tenant": tenant, "user": user}, timeout_s) as http:
        yield Connection(http, config)


def _client(url: str, key: str, scope: dict[str, str | None], timeout_s: float | None) -> httpx.Client:
    headers = {"x-memex-key": key, "content-type": "application/json"}
    params = {name: value for name, value in scope.items() if value or (name, value) == ("user", "")}
    return httpx.Client(base_url=url, headers=headers, params=params, timeout=timeout_s, trust_env=False)


def _open(data_dir: Path, stack: ExitStack) -> "DuckDatabase":
    """Open the embedded archive, and make other commands wait until `stack` closes.

    If a server has the archive, this raises `ArchiveInUse` and holds nothing: a server takes many commands at once.
    """
    from memex.store.log.duck import DuckDatabase
    from memex.store.log.open_lock import turn

    with ExitStack() as waiting:
        waiting.enter_context(turn(data_dir))
        database = DuckDatabase(data_dir)
        stack.push(waiting.pop_all())
        return database


def _address(data_dir: Path, missing: ArchiveError) -> tuple[str, str]:
    try:
        address = json.loads((data_dir / _ADDRESS_FILE).read_text())
        url, key = httpx.URL(address["url"]), address["key"]
    except (OSError, ValueError, KeyError, httpx.InvalidURL):
        raise missing from None
    # A server that was killed leaves its address behind, and another user may have taken the port since.
    if peers.is_other_users((url.host, url.port or 80)):
        raise missing
    return address["url"], key
