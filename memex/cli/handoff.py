"""`memex handoff`: a session as a brief, for leaving Memex with a history that no model could take whole."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memex.cli.options import ConfigFile, DataDir, TenantName, UserName, window_size
from memex.cli.output import local_time, plain, short
from memex.errors import BadInput, NotFound

if TYPE_CHECKING:
    from memex.cli.connection import Connection

_LISTED = 200


def handoff(
    session: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A session's id or name. Default: the newest.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file, in place of standard output.")
    ] = None,
    window: Annotated[
        str, typer.Option(metavar="TOKENS", help="A longer history is shortened, as it would be for this window.")
    ] = "64k",
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Write a session's view as a brief in Markdown, so that a fresh session can go on from it without Memex."""
    from memex.cli.connection import connect

    size = window_size(window)
    with connect(config, data_dir, tenant, user) as archive:
        answer = archive.send("GET", "handoff", session=session or _newest(archive), window_tokens=size).json()
    brief = plain(answer["brief"]).plain
    if output is None:
        print(brief, end="")
    else:
        _write(output, brief)
    sizes = f"{short(answer['tokens'])} tokens, from a history of {short(answer['history_tokens'])}"
    typer.echo(
        f"The brief of {answer['session']} has {sizes}. Give it to a new session as its first message.", err=True
    )


def _newest(archive: "Connection") -> str:
    """The newest session, leaving out those of subagents and a client's requests for a title."""
    found = archive.send("GET", "sessions", limit=_LISTED).json()["sessions"]
    if (newest := next((one for one in found if not (one["agent"] or one["side_call"])), None)) is None:
        raise NotFound("The archive has no session yet.")
    when = local_time(newest["updated"])
    typer.echo(f"Taking the newest session, last used at {when}. `memex sessions` lists the others.", err=True)
    return str(newest["id"])


def _write(path: Path, text: str) -> None:
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(text)
    except FileExistsError:
        raise BadInput(f"{path} exists, and is left as it is. Name another file.") from None
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
