"""The checks of `memex doctor`: the server, then each client from its settings to its provider, then recent traffic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import httpx

from memex import __version__, clients
from memex.cli.connection import connect_to_server
from memex.cli.installation import Installation, present_clients
from memex.cli.shared_proxy import DEFAULT_PORT, Server, find_server
from memex.clients import linking
from memex.clients.base import CodingClient, Endpoint, Invocation, Survey
from memex.config import links
from memex.config.loader import config_path, load_config
from memex.config.model_specs import price_warning
from memex.config.schema import Config
from memex.config.upstreams import LOCAL_HOSTS
from memex.errors import MemexError
from memex.proxy.auth import owner_key

_TIMEOUT_S, _RECENT_REQUESTS = 40, 100
_SERVER = "The server"
_CANNOT_FORWARD = (500, 502, 503, 504)
_NETWORK_FIX = "Check that address and your network. Name a company's certificates in SSL_CERT_FILE, and set up again."


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    level: Literal["ok", "note", "problem"]
    text: str
    fix: str = ""


def diagnose(
    chosen: Sequence[CodingClient], where: Invocation, config: Path | None, data_dir: Path | None
) -> list[Finding]:
    """Run the checks. With no client named, each installed one is checked, and need not use Memex."""
    try:
        installation = Installation.read(where)
        if installation and not (config or data_dir):
            config, data_dir = installation.config, installation.data_dir
        settings = load_config(config, data_dir=data_dir)
    except MemexError as error:
        return [Finding("The configuration", "problem", str(error))]
    if installation and installation.data_dir != settings.data_dir:
        installation = None
    doctor = _Doctor(where, config_path(config), settings, installation, find_server(settings.data_dir))
    linked = [*map(clients.named, installation.clients)] if installation else []
    findings = [*doctor.check_server()]
    for client in chosen or dict.fromkeys([*linked, *present_clients(where)]):
        findings += doctor.check_client(client, is_expected=bool(chosen) or client in linked)
    return findings


@dataclass(frozen=True, slots=True)
class _Doctor:
    where: Invocation
    config_file: Path | None
    settings: Config
    installation: Installation | None
    server: Server | None

    def check_server(self) -> Iterator[Finding]:
        service = self.installation.service(self.where) if self.installation else None
        if self.server is None:
            state = f"No server is running on {self.settings.data_dir}."
            if service is None:
                yield Finding(_SERVER, "note", state, "`memex run` starts one when it needs one.")
            elif service.is_running() is None:
                yield Finding(_SERVER, "problem", state, service.description)
            else:
                yield Finding(_SERVER, "problem", state, f"Run `memex setup`. If it fails, see {service.log}.")
            return
        if service and service.is_running() is False:
            yield Finding(_SERVER, "problem", "Its service is off, so it will not come back.", "Run `memex setup`.")
        try:
            yield from self._ask_server(self.server)
        except MemexError as error:
            yield Finding(_SERVER, "problem", str(error), f"Restart process {self.server.process.pid}.")

    def _ask_server(self, server: Server) -> Iterator[Finding]:
        with connect_to_server(self.config_file, self.settings.data_dir, timeout_s=_TIMEOUT_S) as connection:
            status = connection.send("GET", "status").json()
            recent = connection.send("GET", "requests", since="24h", limit=_RECENT_REQUESTS).json()["requests"]
        restart = f"Restart it: process {server.process.pid}."
        yield Finding(_SERVER, "ok", f"It answers at {server.url}, with its archive in {self.settings.data_dir}.")
        if status["version"] != __version__:
            yield Finding(
                _SERVER, "note", f"It is version {status['version']}, and {__version__} is installed.", restart
            )
        if status["archive"] != "ok":
            fix = "Make room on the disk, or mend the database. Then run `memex verify`."
            yield Finding(_SERVER, "problem", f"The archive is {status['archive']}.", fix)
        for part, problem in status["index_problems"].items():
            yield Finding(_SERVER, "note", f"Requests go on, but recall lacks its {part}: {problem}")
        if status["config_error"]:
            yield Finding(
                _SERVER, "problem", "It refused its edited configuration.", f"Run `memex check {server.config}`."
            )
        for model in dict.fromkeys(request["model"] for request in recent):
            if warning := price_warning(model, self.settings.models):
                yield Finding(_SERVER, "note", warning)
        troubles = Counter(f"were degraded in the part '{part}'" for request in recent for part in request["degraded"])
        troubles.update(f"ended with status {request['status']}" for request in recent if request["status"] >= 400)
        for what, count in troubles.most_common():
            text = f"{count} of the last {len(recent)} requests {what}."
            yield Finding(_SERVER, "note", text, "`memex watch --last 100` lists them, and `memex show ID` opens one.")

    def check_client(self, client: CodingClient, *, is_expected: bool) -> Iterator[Finding]:
        """Check one client. With `is_expected`, it is a problem if the client does not go through Memex."""
        level: Literal["note", "problem"] = "problem" if is_expected else "note"
        try:
            survey = client.survey(self.where)
            for endpoint in (each for each in survey.endpoints if each.is_chosen):
                yield from self._check_endpoint(client, survey, endpoint, level)
        except MemexError as error:
            yield Finding(client.title, "problem", str(error))
            return
        yield from (Finding(client.title, level, bypass) for bypass in survey.bypasses)
        if not any(self._is_memex(each.url) for each in survey.endpoints):
            return
        if exception := linking.proxy_exception(survey.environment, "127.0.0.1"):
            text = "Its requests for Memex go to your outbound proxy, with their keys."
            yield Finding(client.title, "problem", text, f"Set NO_PROXY={exception['NO_PROXY']}.")
        for each in survey.endpoints:
            if each.ignored and self._is_memex(each.url) and not self._same_place(each, survey):
                text = f"{each.source} outranks {each.ignored.source}, so a key meant for that address goes elsewhere."
                fix = "Unset it, or use `memex run`. To switch for good, put it in that file and set up again."
                yield Finding(client.title, "problem", text, fix)

    def _check_endpoint(
        self, client: CodingClient, survey: Survey, endpoint: Endpoint, level: Literal["note", "problem"]
    ) -> Iterator[Finding]:
        name, setup = ".".join(endpoint.key), f"`memex setup {client.name}`"
        if not self._is_memex(endpoint.url):
            linking.destination(endpoint, survey.environment, self.settings.data_dir, self._port)
            text = f"{name} goes around Memex, to {linking.shown(endpoint.url)} (from {endpoint.source})."
            run = f"`memex run -- {client.name}`"
            fix = f"Take it out there, or use {run}." if endpoint.outranks_settings else f"Run {setup}, or use {run}."
            yield Finding(client.title, level, text, fix)
            return
        linked, provider, mode = links.PATH.fullmatch(urlsplit(endpoint.url).path), None, ""
        if linked:
            try:
                link = links.load(self.settings.data_dir, linked["link"])
                link.configure(self.settings, linked["provider"])
            except MemexError:
                text = f"{name} (from {endpoint.source}) names a link that {self.settings.data_dir} does not hold."
                yield Finding(client.title, "problem", text, f"Run `memex setup --undo {client.name}`, then {setup}.")
                return
            provider, mode = link.providers.get(linked["provider"]), link.policy.get("mode", "")
            if not link.run and link.compacts_at_tokens != survey.compacts_at_tokens:
                text = "The size at which it compacts is not the one of the set-up, so reports misjudge the saving."
                yield Finding(client.title, "note", text, f"Run {setup}.")
        if self.server is None or self.server.port != urlsplit(endpoint.url).port:
            text = f"{name} (from {endpoint.source}) names port {urlsplit(endpoint.url).port}, where your Memex is not."
            yield Finding(client.title, "problem", text, "Start the server there, or put the provider's URL back.")
            return
        mode = mode or next(iter(self.settings.tenants.values())).policy.mode
        text = f"{name} goes through Memex to {linking.described(provider)}, which answers."
        text += f" The mode is {mode}, so no request is changed." * (mode != "active")
        yield self._probe(client, endpoint) or Finding(client.title, "ok", text)

    def _probe(self, client: CodingClient, endpoint: Endpoint) -> Finding | None:
        """Send a request with no key, and say why it did not reach the provider.

        The provider's refusal is a success.
        """
        name, key = ".".join(endpoint.key), owner_key(self.settings.data_dir)
        url = endpoint.url.rstrip("/") + ("/v1" if endpoint.adds_v1 else "") + "/models"
        try:
            response = httpx.get(url, headers={"x-memex-key": key} if key else {}, timeout=_TIMEOUT_S, trust_env=False)
        except httpx.HTTPError as error:
            return Finding(
                client.title, "problem", f"{name}: there was no answer ({type(error).__name__}).", _NETWORK_FIX
            )
        message = f"The provider answered with status {response.status_code}."
        with suppress(ValueError, LookupError, TypeError):
            message = str(response.json()["error"]["message"])
        if response.status_code in _CANNOT_FORWARD:
            return Finding(client.title, "problem", f"{name}: {message}", _NETWORK_FIX * (response.status_code > 500))
        if response.status_code == httpx.codes.UNAUTHORIZED and "Memex" in message:
            text = f"{name} reaches Memex, which asks for a key, so the way to the provider was not tried."
            return Finding(client.title, "note", text, "Give the client one of the server's keys.")
        return None

    def _same_place(self, endpoint: Endpoint, survey: Survey) -> bool:
        """Whether the address that the client ignores is where its requests end up anyway."""
        with suppress(MemexError):
            places = [
                linking.destination(each, survey.environment, self.settings.data_dir, self._port)
                for each in (endpoint, endpoint.ignored or endpoint)
            ]
            return not all(places) or len({place.url for place in places if place}) == 1
        return False

    def _is_memex(self, address: str) -> bool:
        with suppress(ValueError):
            url = urlsplit(address)
            return url.hostname in LOCAL_HOSTS and (url.port == self._port or bool(links.PATH.fullmatch(url.path)))
        return False

    @property
    def _port(self) -> int:
        return self.server.port if self.server else self.installation.port if self.installation else DEFAULT_PORT
