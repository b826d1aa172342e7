"""Routes for operators: health, and searching the archive."""

from contextlib import suppress
from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field

from memex import __version__
from memex.dialects import wire
from memex.errors import NotFound
from memex.proxy.routes.access import Access, Data, Health, Search
from memex.store import previews
from memex.store.log.database import FORMAT_VERSION

router = APIRouter()


class Json(Response):
    """JSON that survives lone surrogates. Bytes are taken as JSON already."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return content if isinstance(content, bytes) else wire.dumps(content)


class SearchQuery(BaseModel):
    """The body of a search. With neither a session nor a workspace, the whole tenant is searched."""

    model_config = ConfigDict(extra="forbid")

    query: str = Field(min_length=1, max_length=100_000)
    session: str | None = None
    workspace: str | None = None
    user: str | None = None
    limit: int = Field(10, ge=1, le=200)


@router.get("/healthz")
async def live() -> Json:
    return Json({"status": "ok"})


@router.get("/readyz")
async def ready(request: Request) -> Json:
    """Report ready even when degraded, since taking every replica out for a database fault would help nobody."""
    return Json({"status": "ok" if request.app.state.services.engine.archive.log.state == "ok" else "degraded"})


@router.get("/metrics")
def metrics(services: Health) -> Response:
    services.metrics.open_requests.set(services.quotas.open_requests)
    backlog = services.engine.memory.index.status(waiting=False)["index_backlog"]
    services.metrics.index_backlog.set(backlog if isinstance(backlog, int) else 0)
    return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/memex/v1/status")
def status(services: Health) -> Json:
    return Json(
        {
            "version": __version__,
            "format_version": FORMAT_VERSION,
            "archive": services.engine.archive.log.state,
            "open_requests": services.quotas.open_requests,
            "config_error": services.settings.reload_error,
            **services.engine.memory.index.status(),
        }
    )


@router.post("/memex/v1/search")
def search(access: Data, memory: Search, asked: SearchQuery) -> Json:
    access = access.of_user(asked.user)
    session, tenants = None, access.tenants
    if (name := asked.session) is not None:
        info = access.named(name)[0]
        session, tenants = info.id, (info.tenant,)
    scope = {"session": session, "workspace": asked.workspace, "user": access.user}
    hits = [
        (hit, tenant) for tenant in tenants for hit in memory.search(tenant, asked.query, limit=asked.limit, **scope)
    ]
    if len(tenants) > 1:
        hits.sort(key=lambda pair: pair[0].confidence, reverse=True)
    results = [{**asdict(hit), "tenant": tenant} for hit, tenant in hits[: asked.limit]]
    sessions = {(one["tenant"], one["session"]) for one in results}
    owners = {place: _owner(access, *place) for place in sessions}
    return Json({"results": [one | owners[one["tenant"], one["session"]] for one in results]})


def _owner(access: Access, tenant: str, session: str) -> dict[str, str]:
    """A session's end user, and its name or else its first words. All are empty if it has just been deleted."""
    with suppress(NotFound):
        info = access.archive.named(tenant, session)[0]
        opening = "" if info.name else previews.openings(access.archive, [info])[info.id]
        return {"session_name": info.name, "session_opening": opening, "user": info.user}
    return {"session_name": "", "session_opening": "", "user": ""}
