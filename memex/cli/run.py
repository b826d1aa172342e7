"""`memex run -- COMMAND`: a client pointed at Memex for one run, and a proxy for as long as it needs one."""

import hashlib
import os
import re
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from memex.cli.options import ConfigFile, DataDir, FixedWindow, Shadow, policy_flags
from memex.cli.output import plain
from memex.errors import BadInput, MemexError

if TYPE_CHECKING:
    from memex.clients.base import Key, Survey
    from memex.config.links import Link
    from memex.config.schema import Config

_NOT_FOUND = 127
_SUMMARY_S = 30


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The client and its arguments.")],
    workspace: Annotated[
        bool, typer.Option("--workspace", help="Share memory between all sessions run from this directory.")
    ] = False,
    window: FixedWindow = None,
    shadow: Shadow = None,
    config: ConfigFile = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="The provider's URL. Default: where the client would have gone.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The proxy's port. Default: 8787, or any if that is taken.")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Run a client through Memex. A proxy is started if none is up, and stops after the last client that used it."""
    from memex import clients
    from memex.cli.shared_proxy import ProxyOptions, proxy
    from memex.clients import linking
    from memex.clients.base import Invocation, Launch
    from memex.config import links
    from memex.config.loader import config_path, load_config
    from memex.proxy.auth import dashboard_link

    client, own = clients.of_command(command)
    if (program := shutil.which(command[0])) is None:
        _tell(f"{command[0]}: command not found")
        raise typer.Exit(_NOT_FOUND)
    flags = policy_flags(window, shadow)
    settings = load_config(config, upstream=upstream, data_dir=data_dir, policy=flags)
    where = Invocation(os.environ, Path.cwd(), command[own:], names_upstream=bool(settings.upstreams))
    survey, link_id, run_id = client.survey(where), links.new_id(), secrets.token_hex(6)
    for bypass in survey.bypasses:
        _tell(f"warning: {bypass}")
    launch = Launch(list(where.arguments), dict(os.environ))
    with proxy(ProxyOptions(config, upstream, settings.data_dir), port, link_id) as shared, launch.cleanup:
        url, whole = shared.server.url, config_path(config) is not None or shared.belongs_to_a_run
        policy = _policy(settings, flags, whole=whole)
        link, names = _link(settings, survey, shared.server.port, run=run_id, **policy)
        links.save(settings.data_dir, link_id, link)
        urls = linking.base_urls(
            survey, names, f"{url}/via/{link_id}", workspace_name(Path.cwd()) if workspace else None
        )
        launch.environment |= linking.proxy_exception(survey.environment, urlsplit(url).hostname or "")
        client.redirect(launch, where, urls)
        chosen = [names[each.key] for each in survey.endpoints if each.is_chosen]
        _tell(f"{_destinations(link, chosen)}The dashboard is at {dashboard_link(url, settings)}")
        began = time.time()
        status = _wait([program, *command[1:own], *launch.arguments], launch.environment)
        if shared.restarts:
            _tell(f"the proxy died, and was started again. Its log is {settings.data_dir / 'proxy.log'}.")
        _sum_up(run_id, began, config, settings.data_dir)
    raise typer.Exit(status)


def workspace_name(folder: Path) -> str:
    """The folder's name, and enough of a hash to tell it from others of that name."""
    folder = folder.resolve()
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", folder.name).strip("-")[:40] or "folder"
    return f"{name}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"


def _policy(settings: "Config", flags: dict[str, Any], *, whole: bool) -> dict[str, Any]:
    """The link's policy fields: all of this run's policy if `whole`, and else only what its flags set."""
    if not whole:
        routing = {"upstream": settings.defaults.upstream, "routes": {}} if settings.upstreams else {}
        return {"policy": flags | routing}
    tenants = {name: tenant.policy.model_dump(mode="json") for name, tenant in settings.tenants.items()}
    return {"policy": settings.defaults.model_dump(mode="json"), "tenants": tenants}


def _link(settings: "Config", survey: "Survey", port: int, **fields: Any) -> "tuple[Link, dict[Key, str]]":
    """The run's link, and the name of each endpoint's provider. Upstreams that the user named win over the client's."""
    from memex.clients import linking
    from memex.config.links import OWN_UPSTREAMS, Link
    from memex.config.upstreams import check_not_memex

    fields["compacts_at_tokens"] = survey.compacts_at_tokens
    if settings.upstreams:
        check_not_memex(settings.upstreams, "127.0.0.1", port)
        return Link(upstreams=settings.upstreams, **fields), {each.key: OWN_UPSTREAMS for each in survey.endpoints}
    providers, names = linking.providers(linking.before_setup(survey, settings.data_dir, port), settings.data_dir, port)
    return Link(providers=providers, **fields), names


def _destinations(link: "Link", names: Sequence[str]) -> str:
    providers = [link.providers[name] for name in names if name in link.providers]
    hosts = ["OpenAI" if each.chatgpt_url else urlsplit(each.url).netloc for each in providers]
    hosts += [urlsplit(each.base_url).netloc for each in link.upstreams.values() if each.base_url]
    return f"requests go on to {' or '.join(dict.fromkeys(hosts))}. " if hosts else ""


def _sum_up(run_id: str, began: float, config: Path | None, data_dir: Path) -> None:
    from memex.cli.connection import connect_to_server
    from memex.cli.live import summary

    with suppress(MemexError), connect_to_server(config, data_dir, timeout_s=_SUMMARY_S) as server:
        total = server.send("GET", "report", run=run_id, since=f"{began:.3f}", by="").json()["total"]
        _tell(summary(total) if total["requests"] else "no request was traced. If you made any, run `memex doctor`.")


def _tell(line: str) -> None:
    typer.echo(f"memex run: {plain(line).plain}", err=True)


def _wait(arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """Wait for the client, and return its exit status as a shell would give it."""
    try:
        child = subprocess.Popen(arguments, env=environment)
    except OSError as error:
        raise BadInput(f"Cannot run {arguments[0]}: {error.strerror}.") from None
    # The terminal sends Ctrl-C to the client as well, and the client decides what it means.
    before = {signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None)}
    before[signal.SIGTERM] = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    try:
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status
