"""`pin`, `pins` and `unpin`. They work with the server up or down."""

from typing import Annotated, Any

import typer

from memex.cli.archive.reading import PAGE_ID
from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName, UserName
from memex.cli.output import print_json, print_table, say

Session = Annotated[str | None, typer.Option(metavar="ID", help="This session, by id or name.")]
Workspace = Annotated[str | None, typer.Option(metavar="NAME", help="This workspace.")]
_LISTED_CHARS = 80


def pin(
    text: Annotated[list[str], typer.Argument(metavar="TEXT_OR_PAGE", help="A note, or a page's id.")],
    session: Session = None,
    user: UserName = None,
    workspace: Workspace = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Keep a note or a page in every view of a session, an end user or a workspace, from the next request on."""
    from memex.cli.connection import connect

    words = " ".join(text)
    body = {"page_id" if PAGE_ID.fullmatch(words) else "text": words, "session": session, "workspace": workspace}
    with connect(config, data_dir, tenant, user) as archive:
        made = archive.send("POST", "pins", body=body).json()
    return print_json(made) if as_json else say(f"Pinned for {_scope(made)}. To undo: memex unpin {made['id']}")


def pins(
    session: Session = None,
    user: UserName = None,
    workspace: Workspace = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List pins."""
    from memex.cli.connection import connect

    with connect(config, data_dir, tenant, user) as archive:
        answer = archive.send("GET", "pins", session=session, workspace=workspace).json()
    if as_json:
        return print_json(answer)
    rows = [[one["id"], _scope(one), " ".join(one["text"].split())[:_LISTED_CHARS]] for one in answer["pins"]]
    return print_table(["pin", "for", "text"], rows) if rows else say("No pins.")


def unpin(
    pin: Annotated[str, typer.Argument(help="A pin's id.")],
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Take a pin out of the views, from the next request on."""
    from memex.cli.connection import connect

    with connect(config, data_dir, tenant) as archive:
        archive.send("DELETE", "pins", pin)
    say(f"Unpinned {pin}.")


def _scope(pin: dict[str, Any]) -> str:
    named = {"session": pin["name"] or pin["session"], "workspace": pin["workspace"], "user": pin["user"]}
    return ", ".join(f"{kind} {name}" for kind, name in named.items() if name) or "sessions that name no user"
