"""`sessions`, `show`, `search` and `forget`. They work with the server up or down."""

import re
from typing import Annotated, Any

import typer

from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName
from memex.cli.output import local_time, print_json, print_table, say

Session = Annotated[str, typer.Argument(help="A session's id, or the name that its client gave it.")]
_PAGE_ID = re.compile(r"p[0-9a-f]{12}")


def sessions(
    limit: Annotated[int, typer.Option(min=0, help="The most to list; 0 for all.")] = 50,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List archived sessions, newest first."""
    from memex.cli.connection import connect

    with connect(config, data_dir, tenant) as archive:
        answer = archive.send("GET", "sessions", limit=limit or None).json()
    found = answer["sessions"]
    if as_json:
        return print_json(answer)
    if not found:
        return say("No sessions yet.")
    optional = [
        key for key in ("name", "tenant", "workspace") if any(one[key] not in (None, "", "default") for one in found)
    ]
    rows = (
        [one["id"], *(one[key] or "" for key in optional), one["messages"], one["tokens"], local_time(one["updated"])]
        for one in found
    )
    print_table(["session", *optional, ">messages", ">tokens", "updated"], rows)
    return say(f"{len(found)} of {answer['total']}; --limit 0 lists all.") if len(found) < answer["total"] else None


def show(
    session: Annotated[str, typer.Argument(metavar="SESSION_OR_PAGE", help="A session's id or name, or a page's id.")],
    full: Annotated[bool, typer.Option("--full", help="Print every page whole, not one line for each.")] = False,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Show a session's pages, or one page."""
    from memex.cli.connection import connect

    one_page = _PAGE_ID.fullmatch(session)
    with connect(config, data_dir, tenant) as archive:
        answer = archive.send("GET", *(("pages", session) if one_page else ("sessions", session, "pages"))).json()
    pages: list[dict[str, Any]] = [answer] if one_page else answer["pages"]
    if as_json:
        print_json(answer)
    elif full or one_page:
        for page in pages:
            say(f"#{page['position']}  {page['role']}  {page['id']}  {local_time(page['time'])}", "bold")
            say(page["text"] + "\n")
    else:
        rows = ([page[key] for key in ("position", "id", "role", "tokens", "hint")] for page in pages)
        print_table([">#", "page", "role", ">tokens", "begins"], rows)


def search(
    query: Annotated[list[str], typer.Argument(help="Plain words; there is no query syntax.")],
    session: Annotated[str | None, typer.Option(help="Only this session.")] = None,
    workspace: Annotated[str | None, typer.Option(help="Only this workspace.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=200, help="The most results.")] = 10,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Search the archive."""
    from memex.cli.connection import connect

    asked = {"query": " ".join(query), "session": session, "workspace": workspace, "limit": limit}
    with connect(config, data_dir, tenant) as archive:
        answer = archive.send("POST", "search", body=asked).json()
    if as_json:
        print_json(answer)
        return
    for hit in answer["results"]:
        say(f"{hit['page_id']}  {hit['session']} #{hit['position']}  {hit['role']}  {hit['confidence']:.2f}", "bold")
        say(f"{hit['text'].strip()}\n")
    if not answer["results"]:
        say("Nothing found.")


def forget(
    session: Session,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Delete a session for good: its pages, their recalled copies, its traces, index entries and KV blocks."""
    from memex.cli.connection import connect

    with connect(config, data_dir, tenant) as archive:
        answer = archive.send("DELETE", "sessions", session).json()
    if as_json:
        print_json(answer)
        return
    say(f"Forgot {', '.join(answer['forgotten'])}. Run `memex compact` to wipe the freed space on disk.")
    if answer["kv_purge_pending"]:
        say("A vLLM server could not be reached. The proxy will purge its KV blocks once it can.")
