"""`memex mcp`."""

import threading
from typing import Annotated, Any

import typer

from memex.cli.options import ConfigFile, DataDir, TenantName


def mcp(
    session: Annotated[str | None, typer.Option(metavar="ID", help="Reach only this session.")] = None,
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="Reach only this workspace.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Reach only this end user's data.")] = None,
    tenant: TenantName = None,
    config_file: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Offer `memory_search` and `memory_open` to an MCP client, on standard input and output."""
    from memex.cli.connection import connect
    from memex.config.loader import load_config
    from memex.proxy.routes.mcp import build_server

    load_config(config_file, data_dir=data_dir)
    one_at_a_time = threading.Lock()

    def run(tool: str, arguments: dict[str, Any]) -> str:
        # The archive is held for one call only, so that `memex serve` can start and stop meanwhile.
        with one_at_a_time, connect(config_file, data_dir, tenant) as archive:
            reply = archive.send("POST", "tools", tool, body=arguments, session=session, workspace=workspace, user=user)
            return str(reply.json()["text"])

    build_server(run).run("stdio")
