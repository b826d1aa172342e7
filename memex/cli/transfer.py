"""`export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName
from memex.errors import BadInput


def export(
    session: Annotated[str, typer.Argument(help="A session's id or name.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here.")] = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = True,
) -> None:
    """Print a session's newest history as JSON, exactly as the client sent it."""
    from memex.cli.connection import connect

    with connect(config, data_dir, tenant) as archive:
        body = archive.send("GET", "sessions", session, "export").content + b"\n"
    try:
        output.write_bytes(body) if output else sys.stdout.buffer.write(body)
    except OSError as error:
        raise BadInput(f"Cannot write {output}: {error.strerror}.") from None
