"""Setting clients up, and taking that back.

Each change is planned in full and shown before any file is written. The order then keeps every client working if the
command is cut short: a client's settings point at the server only while the server runs, and only after the way back
has been saved.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import typer

from memex import clients
from memex.cli import shared_proxy
from memex.cli.installation import Installation, LinkedClient, present_clients
from memex.cli.output import say, warn
from memex.cli.service import available_manager
from memex.clients import linking, settings_files
from memex.clients.base import CodingClient, Invocation, Key, Survey
from memex.clients.changes import Change
from memex.clients.settings_files import Layer
from memex.config import links
from memex.config.links import OWN_UPSTREAMS, Link
from memex.config.loader import config_path, load_config
from memex.errors import BadInput, ConfigError, MemexError
from memex.proxy.auth import dashboard_link

_START_S, _STOP_S, _POLL_S = 90, 10, 0.1


class _NoProvider(BadInput):
    """A client has no provider that Memex can serve. That stops the setup only if the user named this client."""


@dataclass(frozen=True, slots=True)
class _Plan:
    """What is about to be done for one client."""

    client: CodingClient
    linked: LinkedClient
    link: Link
    old_text: str | None
    new_text: str
    lines: list[str]


def installation_for(
    where: Invocation, config: Path | None, data_dir: Path | None, port: int | None, *, has_service: bool
) -> Installation:
    """The existing installation, or a new one. Raises `ConfigError` if the flags contradict an existing one."""
    file = found.absolute() if (found := config_path(config)) else None
    if known := Installation.read(where):
        asked = {"--config": (file, known.config), "--port": (port, known.port)}
        asked["--data-dir"] = data_dir and data_dir.absolute(), known.data_dir
        for flag, (value, before) in asked.items():
            if value and value != before:
                raise ConfigError(f"Memex is set up with another {flag}. To change it, run `memex setup --undo` first.")
        if has_service and known.manager == "none":
            return known.model_copy(update={"manager": available_manager()})
        return known
    folder = load_config(config, data_dir=data_dir).data_dir
    server = shared_proxy.find_server(folder)
    if server and port not in (None, server.port):
        raise ConfigError(f"The server at {server.url} has {folder} open. Leave out --port to use that port.")
    port = server.port if server else shared_proxy.free_port(port)
    return Installation(data_dir=folder, port=port, config=file, manager=available_manager() if has_service else "none")


def set_up(
    chosen: Sequence[CodingClient], before: Installation, where: Invocation, policy: Mapping[str, Any], *, asks: bool
) -> None:
    settings = load_config(before.config, data_dir=before.data_dir)
    if not settings.keyless:
        raise ConfigError("This configuration asks for keys, which the clients would not send. Use one without keys.")
    is_named = bool(chosen)
    chosen = chosen or [*map(clients.named, before.clients)] or present_clients(where)
    if not chosen:
        raise BadInput(f"No coding client was found. Name yours: {', '.join(clients.CODING_CLIENTS)}.")
    plans = []
    for client in chosen:
        try:
            plans.append(_plan(client, before, where, policy, has_upstreams=bool(settings.upstreams)))
        except _NoProvider as error:
            if is_named:
                raise
            warn(str(error))
    if not plans:
        raise BadInput("Nothing was changed.")
    for plan in plans:
        say(f"{plan.client.title}: {plan.linked.change.path}", "bold")
        say("\n".join(f"  {line}" for line in plan.lines))
    say(f"The server: {before.url}, with its archive in {before.data_dir}", "bold")
    say(f"  {before.service(where).description}")
    _confirm(asks)
    try:
        _apply(plans, before, where)
    except OSError as error:
        raise ConfigError(f"Cannot write {error.filename}: {error.strerror}.") from None
    say(f"Done. Start {' and '.join(plan.client.title for plan in plans)} again to use Memex.")
    say(f"The dashboard is at {dashboard_link(before.url, settings)}")
    say("`memex doctor` checks the path, and `memex setup --undo` takes this back.")


def _plan(
    client: CodingClient, known: Installation, where: Invocation, policy: Mapping[str, Any], *, has_upstreams: bool
) -> _Plan:
    path, earlier = client.settings_file(where), known.clients.get(client.name)
    text = settings_files.read_exactly(path)
    if earlier and earlier.change.path != path:
        raise BadInput(
            f"{client.title} is set up in {earlier.change.path}. Run `memex setup --undo {client.name}` first."
        )
    survey = _changeable(client, where)
    link_id = earlier.link if earlier else links.new_id()
    old = _old_link(client, known, link_id) if earlier else Link()
    providers, names = linking.providers(survey, known.data_dir, known.port, old.providers)
    if OWN_UPSTREAMS in names.values() and not has_upstreams:
        raise BadInput(
            f"{client.title}'s base URL is Memex's own, so its provider is unknown. Put the provider's URL back in "
            f"{next(each.source for each in survey.endpoints if names[each.key] == OWN_UPSTREAMS)}, or pass --config."
        )
    urls = linking.base_urls(survey, names, f"{known.url}/via/{link_id}")
    change, new_text = (earlier.change if earlier else Change(path=path)).with_values(text, urls)
    link = Link(
        providers=providers,
        policy=old.policy | dict(policy),
        compacts_at_tokens=survey.compacts_at_tokens,
        hides_shell=any(setting.key[0] == "env" and setting.old is None for setting in change.settings),
    )
    lines = _describe(survey, settings_files.parse(text or "", str(path), comments=True), link, names, urls)
    return _Plan(client, LinkedClient(link=link_id, change=change), link, text, new_text, lines)


def _changeable(client: CodingClient, where: Invocation) -> Survey:
    """The endpoints that a change to the user's settings file can bring through Memex. It warns of the others."""
    survey, path = client.survey(where), client.settings_file(where)
    for outranked in (each for each in survey.endpoints if each.outranks_settings):
        warn(f"{outranked.source} outranks {path}, so {'.'.join(outranked.key)} is left alone, and goes around Memex.")
    # Providers that the user has defined are redirected too, even if they are not chosen now.
    wanted = [each for each in survey.endpoints if each.is_chosen or each.source == str(path)]
    survey = replace(survey, endpoints=[each for each in wanted if not each.outranks_settings])
    for bypass in survey.bypasses:
        warn(bypass)
    if not survey.endpoints:
        raise _NoProvider(f"{client.title} has no provider that can go through Memex, so it is not set up.")
    if exception := linking.proxy_exception(survey.environment, "127.0.0.1"):
        raise BadInput(
            f"{client.title} would send its requests for Memex to your outbound proxy. "
            f"Set NO_PROXY={exception['NO_PROXY']} wherever that proxy is set, and run this again."
        )
    return survey


def _describe(survey: Survey, now: Layer, link: Link, names: Mapping[Key, str], urls: Mapping[Key, str]) -> list[str]:
    """The change, key by key. A diff of the file's lines could show a key that stands on one of them."""
    lines = []
    for each in survey.endpoints:
        name, was, provider = ".".join(each.key), now.get(*each.key), link.providers.get(names[each.key])
        lines += [f"- {name} = {linking.shown(was)}"] if was not in (None, urls[each.key]) else []
        lines += [f"{' ' if was == urls[each.key] else '+'} {name} = {urls[each.key]}"]
        origin = "" if was == urls[each.key] else f" (from {each.source})"
        lines += [f"  Memex sends these requests on to {linking.described(provider)}{origin}."]
    if link.hides_shell:
        lines += ["  This outranks the shell's variable. To use another provider for one run, use `memex run`."]
    shown = {name: "auto" if value is None else value for name, value in link.policy.items() if name != "active_share"}
    return lines + [f"  Policy: {name} = {value}" for name, value in shown.items()]


def _old_link(client: CodingClient, known: Installation, link_id: str) -> Link:
    try:
        return links.load(known.data_dir, link_id)
    except MemexError:
        raise BadInput(
            f"The note of {client.title}'s providers is gone from {links.folder(known.data_dir)}, or damaged. "
            f"Run `memex setup --undo {client.name}`, and then set it up again."
        ) from None


def _apply(plans: Sequence[_Plan], installation: Installation, where: Invocation) -> None:
    service, data_dir = installation.service(where), installation.data_dir
    with ExitStack() as rollback:
        for plan in plans:
            if plan.client.name not in installation.clients:
                rollback.callback(links.file(data_dir, plan.linked.link).unlink, missing_ok=True)
            links.save(data_dir, plan.linked.link, plan.link)
        shared_proxy.note_port(data_dir, installation.port)
        if not installation.clients:
            rollback.callback(service.stop)
        service.start()
        if installation.manager != "none":
            _await_server(installation, service.log)
        rollback.callback(installation.write, where)
        for plan in plans:
            installation = installation.with_client(plan.client.name, plan.linked)
            installation.write(where)
            plan.linked.change.write(plan.old_text, plan.new_text)
            rollback.callback(plan.linked.change.write, plan.new_text, plan.old_text)
        rollback.pop_all()


def _await_server(installation: Installation, log: str) -> None:
    say("Waiting for the server.")
    deadline = time.monotonic() + _START_S
    while (server := shared_proxy.find_server(installation.data_dir)) is None:
        if time.monotonic() > deadline:
            raise ConfigError(f"The server did not start, so no client's settings were changed. See {log}.")
        time.sleep(_POLL_S)
    if server.port != installation.port:
        raise ConfigError(f"The server at {server.url} has the archive, and clients need {installation.url}. Stop it.")


def take_back(chosen: Sequence[CodingClient], where: Invocation, *, asks: bool) -> None:
    installation = Installation.read(where)
    known = installation.clients if installation else {}
    names = [name for name in known if not chosen or clients.named(name) in chosen]
    if not installation or not names:
        return say(f"There is nothing to undo: {'that client is not' if known else 'no client is'} set up.")
    texts = {name: _plan_undoing(clients.named(name), known[name].change) for name in names}
    is_last = len(names) == len(known)
    if is_last and installation.manager != "none":
        say(f"The server stops. Its archive stays in {installation.data_dir}.", "bold")
    _confirm(asks)
    for name, (old, new) in texts.items():
        known[name].change.write(old, new)
        links.file(installation.data_dir, known[name].link).unlink(missing_ok=True)
        if is_last and name == names[-1]:
            _stop(installation, where)
        installation = installation.with_client(name, None)
        installation.write(where)
    say(f"Done. Start {' and '.join(clients.named(name).title for name in names)} again. Sessions resume as they were.")
    return say("If one has outgrown its model, `memex handoff` writes a brief for a fresh session.")


def _plan_undoing(client: CodingClient, change: Change) -> tuple[str | None, str | None]:
    """Show what will be done to a file, and return its text now and after that."""
    say(f"{client.title}: {change.path}", "bold")
    if (text := settings_files.read_exactly(change.path)) is None:
        say("  The file is gone, so there is nothing to restore.")
        return None, None
    settings_files.parse(text, str(change.path), comments=client.takes_comments)
    ours = change.still_set(text)
    for setting in change.settings:
        name = ".".join(setting.key)
        say(f"  - {name} = {setting.new}" if setting in ours else f"  {name} was changed after the set-up, and stays.")
        if setting in ours and setting.old is not None:
            say(f"  + {name} = {linking.shown(setting.old)}")
    if change.spans is None or not change.is_as_written(text):
        say("  The file was changed after the set-up, so it is not overwritten. Only Memex's own values are taken out.")
    return text, change.undone(text)


def _stop(installation: Installation, where: Invocation) -> None:
    if remark := installation.service(where).stop():
        warn(remark)
    server, deadline = shared_proxy.find_server(installation.data_dir), time.monotonic() + _STOP_S
    is_needed = installation.manager == "none" or links.exist(installation.data_dir)
    while server and server.is_alive and not is_needed and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def _confirm(asks: bool) -> None:
    try:
        if not asks or typer.confirm("Make this change?"):
            return
    except typer.Abort:
        say()
    raise BadInput("Nothing was changed. To make the change without this question, pass --yes.")
