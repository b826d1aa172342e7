"""Routes that read and delete sessions, pages and end users."""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request

from memex.dialects import wire
from memex.errors import BadInput, NotFound
from memex.policies import people
from memex.policies.pages import Page
from memex.proxy.routes.access import Access, Core, Data, Keeping, Search, known_filters
from memex.proxy.routes.admin import Json
from memex.search import Memory
from memex.store import previews
from memex.store.archive import SessionInfo, Transcript
from memex.store.maintenance import forgetting
from memex.store.maintenance.forgetting import Forgotten

router = APIRouter(prefix="/memex/v1")

Limit = Annotated[int | None, Query(ge=1)]
Offset = Annotated[int, Query(ge=0)]
_MOST_PREVIEWS = 200
_SEARCHED_PAGES = 100


@router.get("/sessions")
def sessions(
    access: Data,
    memory: Search,
    limit: Limit = None,
    offset: Offset = 0,
    q: Annotated[str, Query(max_length=2000)] = "",
    workspace: str | None = None,
    preview: bool = False,
) -> Json:
    found = [info for info in access.sessions() if workspace in (None, info.workspace)]
    found, matches = _matching(access, memory, found, q.strip()) if q.strip() else (found, {})
    listed = found[offset:][:limit]
    if preview and len(listed) > _MOST_PREVIEWS:
        raise BadInput(f"With 'preview', 'limit' can be {_MOST_PREVIEWS} at most.", param="limit")
    openings = previews.openings(access.archive, listed) if preview else {}
    rows = [
        asdict(info) | matches.get(info.id, {}) | ({"opening": openings.get(info.id, "")} if preview else {})
        for info in listed
    ]
    return Json({"sessions": rows, "total": len(found)})


def _matching(
    access: Access, memory: Memory, found: list[SessionInfo], query: str
) -> tuple[list[SessionInfo], dict[str, dict[str, object]]]:
    """Filter sessions by a request id, session id, name, user or workspace, or else by a search of their text.

    Returns the sessions, and for each one what matched.
    """
    if query.startswith("req_"):
        try:
            record = access.request(query)
        except NotFound:
            return [], {}
        return [info for info in found if info.id == record.session], {record.session: {"request_id": record.id}}
    folded, matches = query.casefold(), dict[str, dict[str, object]]()
    named = [info for info in found if folded in f"{info.name}\0{info.user}\0{info.workspace or ''}".casefold()]
    named += [info for info in found if folded.startswith("mx_") and info.id.startswith(folded) and info not in named]
    if folded.startswith("mx_") or any(query in (info.name, info.user) for info in named):
        return named, {}
    hits = [hit for t in access.tenants for hit in memory.search(t, query, user=access.user, limit=_SEARCHED_PAGES)]
    for hit in sorted(hits, key=lambda hit: -hit.confidence):
        matches.setdefault(hit.session, {"match": {"page_id": hit.page_id, "text": hit.text}})
    by_id = {info.id: info for info in found}
    ids = dict.fromkeys([*(info.id for info in named), *matches])
    return [by_id[one] for one in ids if one in by_id], matches


@router.get("/sessions/{session:path}/messages")
def messages(access: Data, session: str) -> Json:
    transcript = _transcript(access, session)
    return Json(wire.join_object({"messages": [*transcript.system, *transcript.messages]}))


@router.get("/sessions/{session:path}/export")
def export(access: Data, session: str) -> Json:
    """A request body that `memex replay` reads, with the session's particulars beside it."""
    transcript = _transcript(access, session)
    fields = {
        "session": wire.dumps(asdict(transcript.session)),
        "model": wire.dumps(transcript.session.model),
        "messages": wire.join_array([*transcript.system, *transcript.messages]),
        "tools": transcript.tools,
        "reply": wire.join_array(transcript.reply),
    }
    return Json(wire.join_object({key: value for key, value in fields.items() if value}))


@router.get("/sessions/{session:path}/pages")
def pages(access: Data, session: str, limit: Limit = None, offset: Offset = 0, around: str | None = None) -> Json:
    """List a session's pages. `around` names one, and moves `offset` to the stretch of `limit` that holds it."""
    archive, named = access.archive, access.named(session)
    found = archive.pages(named[0].tenant, named[0].id, refused=True)
    if (at := next((at for at, page in enumerate(found) if page.id == around), None)) is not None:
        offset = at - at % (limit or len(found))
    others = [info.id for info in forgetting.other_branches(archive, named[:1])]
    about = {"session": asdict(named[0]), "branches": others, "total": len(found), "offset": offset}
    return Json({"pages": [_page(page) for page in found[offset:][:limit]], **about})


@router.get("/pages/{page_id}")
def page(access: Data, page_id: str) -> Json:
    found = access.page(page_id)
    return Json(_page(found.page) | {"session": found.session.id, "tenant": found.session.tenant})


@router.get("/users")
def users(access: Data) -> Json:
    """List the end users, the one with the newest request first, and then those who have only pins."""
    grouped = defaultdict[tuple[str, str], list[SessionInfo]](list)
    for info in access.sessions():
        grouped[info.tenant, info.user].append(info)
    pinned = defaultdict[tuple[str, str], list[float]](list)
    for pin in (pin for tenant in access.tenants for pin in access.archive.pins.of(tenant)):
        if pin.user is not None and access.user in (None, pin.user):
            pinned[pin.tenant, pin.user].append(pin.time)

    def row(tenant: str, user: str) -> dict[str, object]:
        own, pins = grouped[tenant, user], pinned[tenant, user]
        counts = {"sessions": len(own), "pins": len(pins), "updated": own[0].updated if own else max(pins)}
        workspaces = sorted({info.workspace for info in own if info.workspace})
        return {"tenant": tenant, "user": user, **counts, "workspaces": workspaces}

    return Json({"users": [row(*who) for who in dict.fromkeys([*grouped, *pinned])]})


@router.get("/profile")
def profile(access: Data, memory: Search, workspace: str | None = None) -> Json:
    """The user profile: the lasting statements that `user` has made, for each workspace, strongest first."""
    user = access.user or ""
    own = {(info.tenant, info.workspace) for info in access.of_user(user).sessions()}
    rows = [
        {"tenant": tenant, "user": user, "workspace": name}
        | {"statements": list(map(asdict, memory.profile(tenant, user, name)))}
        for tenant, name in sorted((tenant, name) for tenant, name in own if name and workspace in (None, name))
    ]
    return Json({"profiles": rows})


@router.delete("/sessions/{session:path}", dependencies=[known_filters("tenant", "user", "branches")])
async def forget(access: Data, engine: Core, keeper: Keeping, session: str, branches: bool = False) -> Json:
    found = await engine.blocking(lambda: access.named(session))
    others = await engine.blocking(lambda: forgetting.other_branches(access.archive, found))
    gone, purged = await keeper.forget(found[0].tenant, [*found, *others] if branches else found)
    return Json(_gone(gone, purged) | {"remaining": [] if branches else [info.id for info in others]})


@router.delete("/users", dependencies=[known_filters("tenant", "user")])
async def erase_by_filter(access: Data, engine: Core, keeper: Keeping) -> Json:
    """Erase the end user in `?user=`. A name such as `..` needs this form, since clients rewrite it in a path."""
    return await erase(access, engine, keeper, access.user or "")


@router.delete("/users/{name:path}", dependencies=[known_filters("tenant")])
async def erase(access: Data, engine: Core, keeper: Keeping, name: str) -> Json:
    """Erase an end user. The reply's `namesakes` lists other people of the same name, who were kept."""
    if not name:
        raise BadInput("Name the end user.", param="user")

    def lookup(tenant: str) -> tuple[str, str, list[str]]:
        user, known = access.archive.user(tenant, name), access.archive.users(tenant)
        if user not in known:
            raise NotFound(f"There is no end user {name!r}.")
        return tenant, user, people.namesakes(user, known)

    await engine.blocking(access.recorder.settle)
    tenant, user, namesakes = await engine.blocking(lambda: access.find(lookup))
    return Json(_gone(*await keeper.erase(tenant, user)) | {"user": user, "namesakes": namesakes})


@router.delete("/pages/{page_id}", dependencies=[known_filters("tenant", "user")])
async def delete_page(access: Data, engine: Core, keeper: Keeping, page_id: str) -> Json:
    found = await engine.blocking(lambda: access.page(page_id))
    gone, purged = await keeper.delete_page(found)
    return Json({"deleted": page_id, "pins": len(gone.pins), "kv_purge_pending": not purged})


@router.post("/pages/{page_id}/delete-line", dependencies=[known_filters("tenant", "user")])
async def delete_line(access: Data, engine: Core, keeper: Keeping, page_id: str, request: Request) -> Json:
    """Delete one line of a page. The line comes as `text` in the body, to keep it out of logs of URLs."""
    found = await engine.blocking(lambda: access.page(page_id))
    line = wire.field(wire.split_object(await request.body()), "text", str)
    gone, purged = await keeper.delete_page(found, line or "")
    return Json({"page_id": page_id, "pins": len(gone.pins), "kv_purge_pending": not purged})


def _gone(gone: Forgotten, purged: bool) -> dict[str, object]:
    counts = {"pages": len(gone.page_ids), "pins": len(gone.pins), "shared_messages": gone.shared_messages}
    return {"forgotten": gone.sessions, **counts, "kv_purge_pending": not purged}


def _transcript(access: Access, session: str) -> Transcript:
    return access.find(lambda tenant: access.archive.transcript(tenant, session, access.user))


def _page(page: Page) -> dict[str, object]:
    fields = ("id", "position", "role", "time", "tokens", "hint", "text", "deleted")
    return {name: getattr(page, name) for name in fields} | {"last_message": page.entries[-1].id}
