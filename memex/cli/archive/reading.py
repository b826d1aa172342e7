"""`sessions`, `show`, `search` and `forget`. They work with the server up or down."""

import re
from typing import Annotated, Any

import typer

from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName, UserName
from memex.cli.output import local_time, print_json, print_table, say
from memex.errors import BadInput

PAGE_ID = re.compile(r"p[0-9a-f]{12}")
_REQUEST_ID = re.compile(r"req_[0-9a-f]{24}")


def sessions(
    limit: Annotated[int, typer.Option(min=0, help="The most to list; 0 for all.")] = 50,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List archived sessions, newest first."""
    from memex.cli.connection import connect

    with connect(config, data_dir, tenant, user) as archive:
        answer = archive.send("GET", "sessions", limit=limit or None).json()
    found = answer["sessions"]
    if as_json:
        return print_json(answer)
    if not found:
        return say("No sessions yet.")
    optional = [
        key
        for key in ("name", "tenant", "user", "workspace")
        if any(one[key] not in (None, "", "default") for one in found)
    ]
    rows = (
        [one["id"], *(one[key] or "" for key in optional), one["messages"], one["tokens"], local_time(one["updated"])]
        for one in found
    )
    print_table(["session", *optional, ">messages", ">tokens", "updated"], rows)
    return say(f"{len(found)} of {answer['total']}; --limit 0 lists all.") if len(found) < answer["total"] else None


def show(
    session: Annotated[str, typer.Argument(metavar="ID", help="A session's id or name, or a page's or request's id.")],
    full: Annotated[bool, typer.Option("--full", help="Print every page whole, not one line for each.")] = False,
    view: Annotated[
        str | None, typer.Option(help="Of a request: served, shadow or direct. By default what the model got.")
    ] = None,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Show a session's pages, one page, or a request as the model got it."""
    from memex.cli.connection import connect

    if _REQUEST_ID.fullmatch(session):
        with connect(config, data_dir, tenant, user) as archive:
            answer = archive.send("GET", "requests", session, "sent", view=view).json()
        return print_json(answer) if as_json else _print_view(answer)
    one_page = PAGE_ID.fullmatch(session)
    with connect(config, data_dir, tenant, user) as archive:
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
    return None


def _print_view(view: dict[str, Any]) -> None:
    if not view["forwarded"]:
        say(f"This is the {view['view']} view, which the model did not get.\n", "bold")
    for message in (*view["messages"], *({**one, "why": "a hidden round"} for one in view["rounds"])):
        place = f"#{message['position']}  " if "position" in message else ""
        notes = (message.get("page_id"), message.get("why"), "shortened" * message.get("shortened", False))
        say("  ".join(filter(None, (f"{place}{message['role']}", *notes))), "bold")
        for part in message["parts"]:
            label = f"[{part['kind']} {part.get('name', '')}".strip() + "] "
            labelled = part["kind"] not in ("text", "result", "added")
            say(label * labelled + part["text"].rstrip("\n"), "cyan" * (part["kind"] == "added"))
        say()
    if view["left"]:
        rows = (
            [*(page[key] for key in ("position", "id", "role", "tokens")), _lines_sent(page), page["hint"]]
            for page in view["left"]
        )
        print_table([">#", "page", "role", ">tokens", ">lines sent", "begins"], rows, "What had left")
    for lost in view["missing"]:
        say(f"Blind: the step used {lost['text']!r}, which was in #{lost['position']} ({lost['page_id']}).")


def _lines_sent(page: dict[str, Any]) -> str:
    return f"{page['lines_sent']} of {page['lines']}" if "lines" in page else ""


def search(
    query: Annotated[list[str], typer.Argument(help="Plain words; there is no query syntax.")],
    session: Annotated[str | None, typer.Option(help="Only this session.")] = None,
    workspace: Annotated[str | None, typer.Option(help="Only this workspace.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=200, help="The most results.")] = 10,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Search the archive."""
    from memex.cli.connection import connect

    asked = {"query": " ".join(query), "session": session, "workspace": workspace, "limit": limit}
    with connect(config, data_dir, tenant, user) as archive:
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
    session: Annotated[
        str | None, typer.Argument(metavar="[SESSION_OR_PAGE]", help="A session's id or name, or a page's id.")
    ] = None,
    branches: Annotated[bool, typer.Option("--branches", help="Also the branches that edits have made.")] = False,
    line: Annotated[str | None, typer.Option(metavar="TEXT", help="Of a page, delete only this line.")] = None,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Delete a session, a page, or with only --user all of an end user's data, and every copy that Memex has made."""
    from memex.cli.connection import connect

    if not (session or (session is None and user)):
        raise BadInput("Name a session or a page, or pass --user NAME for all of an end user's data.")
    if line is not None and not PAGE_ID.fullmatch(session or ""):
        raise BadInput("Nothing was deleted: --line needs the id of a page.")
    with connect(config, data_dir, tenant, user if session else None) as archive:
        if session is None:
            answer = archive.send("DELETE", "users", user=user).json()
        elif line is not None:
            answer = archive.send("POST", "pages", session, "delete-line", body={"text": line}).json()
        elif PAGE_ID.fullmatch(session):
            answer = archive.send("DELETE", "pages", session).json()
        else:
            answer = archive.send("DELETE", "sessions", session, branches=branches or None).json()
    return print_json(answer) if as_json else _say_what_went(answer)


def _say_what_went(answer: dict[str, Any]) -> None:
    gone = f"that line of {answer['page_id']}" if "page_id" in answer else answer.get("deleted")
    gone = gone or ", ".join(answer["forgotten"]) or f"{answer['pins']} pins"
    say(f"Forgot {gone}. Run `memex compact` to wipe the freed space on disk.")
    if remaining := answer.get("remaining"):
        say(f"Other branches of that conversation remain: {', '.join(remaining)}.")
        say(f"To delete them too: memex forget {remaining[0]} --branches")
    if namesakes := answer.get("namesakes"):
        say(f"Other people go by that name too, and remain: {', '.join(namesakes)}. Pass each as --user to erase it.")
    if answer.get("shared_messages"):
        say(f"{answer['shared_messages']:,} of its messages remain, since other sessions have them too.")
    if answer["kv_purge_pending"]:
        say("A vLLM server could not be reached. The proxy will purge its KV blocks once it can.")
