"""`memex run -- COMMAND`: a client with its base URLs set, and a proxy for as long as it needs one."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from memex.cli.options import ConfigFile, DataDir
from memex.errors import BadInput, MemexError

_NOT_FOUND = 127
_SUMMARY_S = 30
_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The client and its arguments.")],
    workspace: Annotated[
        bool, typer.Option("--workspace", help="Share memory between all sessions run from this directory.")
    ] = False,
    config: ConfigFile = None,
    upstream: Annotated[
        str | None, typer.Option(help="Its upstream's URL. Default: where the client would have gone.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The proxy's port. Default: 8787.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Run a client through Memex. A proxy is started if none is up, and stops after the last client that used it."""
    from memex.cli.shared_proxy import ProxyOptions, proxy

    if (program := shutil.which(command[0])) is None:
        typer.echo(f"memex run: {command[0]}: command not found", err=True)
        raise typer.Exit(_NOT_FOUND)
    if advice := login_advice(command[0], os.environ, has_upstream=bool(upstream or config)):
        typer.echo(f"memex run: {advice}", err=True)
    with proxy(ProxyOptions(config, upstream, data_dir), port) as url:
        base = f"{url}/w/{workspace_name(Path.cwd())}" if workspace else url
        arguments, environment = pointed_at(base, command, os.environ)
        typer.echo(f"memex run: the dashboard is at {url}/dashboard", err=True)
        began = time.time()
        status = _wait([program, *arguments[1:]], environment)
        _sum_up(url, began, config, data_dir)
    raise typer.Exit(status)


def _sum_up(url: str, began: float, config: Path | None, data_dir: Path | None) -> None:
    """A proxy with another data folder gives us no key, and then there is nothing to say."""
    from memex.cli.connection import connect_to_server
    from memex.cli.live import summary

    with suppress(MemexError), connect_to_server(config, data_dir, timeout_s=_SUMMARY_S) as server:
        if url.endswith(f":{server.http.base_url.port}"):
            total = server.send("GET", "report", since=f"{began:.3f}", by="").json()["total"]
            line = f"meanwhile the proxy had {summary(total)}" if total["requests"] else "no request was traced."
            typer.echo(f"memex run: {line}", err=True)


def login_advice(program: str, environment: Mapping[str, str], *, has_upstream: bool) -> str | None:
    """What somebody has to know who signs in with a subscription, and has no API key."""
    client = Path(program).stem.lower()
    if client == "codex" and not (has_upstream or environment.get("OPENAI_API_KEY")):
        return f"a ChatGPT login works only at Codex's own server. For one, add --upstream {_CHATGPT_URL}"
    if client == "claude" and not (environment.get("ANTHROPIC_API_KEY") or environment.get("ANTHROPIC_AUTH_TOKEN")):
        return "your Claude login is passed on as it is, unless the upstream has an api_key. Memex does not store it."
    return None


def workspace_name(folder: Path) -> str:
    """The folder's name, and enough of a hash to tell it from others of that name."""
    folder = folder.resolve()
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", folder.name).strip("-")[:40] or "folder"
    return f"{name}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"


def pointed_at(base: str, command: Sequence[str], environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and its environment, with every client that we know of sent to `base`."""
    arguments, v1 = list(command), f"{base}/v1"
    changed = {**environment, "OPENAI_BASE_URL": v1, "OPENAI_API_BASE": v1, "ANTHROPIC_BASE_URL": base}
    changed["ANTHROPIC_API_URL"] = base  # LangChain reads this one first.
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        direct = environment.get("no_proxy") or environment.get("NO_PROXY")
        changed["no_proxy"] = changed["NO_PROXY"] = direct if direct == "*" else f"{direct or 'localhost'},127.0.0.1"
    client = Path(command[0]).stem.lower()
    if client == "codex":
        login = "env_key='OPENAI_API_KEY'" if environment.get("OPENAI_API_KEY") else "requires_openai_auth=true"
        provider = f"model_providers.memex={{name='Memex',base_url='{v1}',wire_api='responses',{login}}}"
        arguments[1:1] = ["-c", "model_provider=memex", "-c", provider]
    elif client == "opencode":
        changed["OPENCODE_CONFIG_CONTENT"] = _opencode_config(environment.get("OPENCODE_CONFIG_CONTENT"), v1)
    return arguments, changed


def _opencode_config(given: str | None, url: str) -> str:
    try:
        config = json.loads(given or "{}")
        for name in ("openai", "anthropic"):
            config.setdefault("provider", {}).setdefault(name, {}).setdefault("options", {})["baseURL"] = url
    except (ValueError, AttributeError, TypeError):
        raise BadInput("OPENCODE_CONFIG_CONTENT must be plain JSON, so that the base URL can be added.") from None
    return json.dumps(config)


def _wait(arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """The exit status, as a shell would give it."""
    try:
        child = subprocess.Popen(arguments, env=environment)
    except OSError as error:
        raise BadInput(f"Cannot run {arguments[0]}: {error.strerror}.") from None
    # The terminal sends Ctrl-C to the client as well, and what it means is for the client to say.
    before = {signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None)}
    before[signal.SIGTERM] = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    try:
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status
