"""`memex doctor`: the command and its output. `diagnosis` makes the checks."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from memex.cli.options import AsJson, ConfigFile, DataDir
from memex.cli.output import console, plain, print_json, say

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


def doctor(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CLIENT]...", help="claude, codex, opencode or pi. Default: all that you have."),
    ] = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Check the path from each client's settings to its provider, as seen from this directory, and name each fix.

    It sends no key and no prompt. The exit status is 1 if there is a problem.
    """
    from memex import clients
    from memex.cli.diagnosis import diagnose
    from memex.clients.base import Invocation

    chosen = [*dict.fromkeys(map(clients.named, names or ()))]
    findings = diagnose(chosen, Invocation(os.environ, Path.cwd()), config, data_dir)
    if as_json:
        print_json({"findings": list(map(asdict, findings))})
    for at, finding in enumerate(() if as_json else findings):
        if not at or finding.subject != findings[at - 1].subject:
            say(finding.subject, "bold")
        console().print(plain(f"  {finding.level:8}", _STYLES[finding.level]) + plain(finding.text), soft_wrap=True)
        if finding.fix:
            say(f"          {finding.fix}")
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)
