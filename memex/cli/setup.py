"""`memex setup`: the command and its options. `setting_up` does the work."""

import os
from typing import Annotated

import typer

from memex.cli.options import ConfigFile, DataDir, FixedWindow, Shadow, policy_flags


def setup(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CLIENT]...", help="claude, codex, opencode or pi. Default: all that you have."),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take it back. The archive stays.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before making the change.")] = False,
    window: FixedWindow = None,
    shadow: Shadow = None,
    service: Annotated[bool, typer.Option(help="Keep a server running. Without this, run one yourself.")] = True,
    config: ConfigFile = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The server's port. Default: 8787, or any if that is taken.")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Point coding clients at Memex for good, in their own settings, and keep a server running as your service."""
    from memex import clients
    from memex.cli import setting_up
    from memex.clients.base import Invocation

    where, chosen = Invocation(os.environ), [*dict.fromkeys(map(clients.named, names or ()))]
    if undo:
        return setting_up.take_back(chosen, where, asks=not yes)
    installation = setting_up.installation_for(where, config, data_dir, port, has_service=service)
    return setting_up.set_up(chosen, installation, where, policy_flags(window, shadow), asks=not yes)
