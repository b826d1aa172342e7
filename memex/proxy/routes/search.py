"""The memory tools for callers outside a conversation, and rebuilding the index."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends

from memex.dialects import wire
from memex.policies.recall import tools
from memex.proxy.routes.access import ADMIN_ONLY, Access, Data, Search
from memex.proxy.routes.admin import Json
from memex.search import Memory
from memex.search.secrets import redact, without
from memex.search.sharing import secrets_in

router = APIRouter()

Tool = Literal["memory_search", "memory_open"]
_BUDGET_TOKENS = 4000


@dataclass(frozen=True, slots=True)
class ToolScope:
    """The scope that the memory tools may see. If no field is set, they see all of the tenant's data."""

    session: str | None = None
    workspace: str | None = None
    user: str | None = None


def answer(access: Access, memory: Memory, within: ToolScope, tool: Tool, arguments: dict[str, Any]) -> str:
    """Run one memory tool, and return the text that a model would get. Blocking."""
    tenant, given = access.tenant, wire.dumps(arguments).decode()
    user = within.user and access.archive.user(tenant, within.user)
    session = access.archive.named(tenant, within.session, user)[0].id if within.session else None
    scope = {"session": session, "workspace": within.workspace or None, "user": user}

    @cache
    def secrets_of(other: str) -> list[str]:
        return secrets_in(access.archive.pages(tenant, other))

    def masked(text: str, other: str) -> str:
        """Mask secrets in a tenant-wide result. A workspace's are masked already, and a named session keeps its own."""
        return text if session or within.workspace else redact(without(text, secrets_of(other)))

    if tool == "memory_open":
        opened = memory.open(tenant, tools.open_arguments(given), _BUDGET_TOKENS, **scope)
        found = next((access.archive.locate(tenant, page_id) for page_id in opened.page_ids), None)
        return masked(opened.text, found.session.id) if found else opened.text
    query, limit, filters = tools.search_arguments(given)
    hits = memory.search(tenant, query, filters, limit=limit, **scope)
    hits = [replace(hit, text=masked(hit.text, hit.session)) for hit in hits]
    return tools.render_hits(hits, session or "", _BUDGET_TOKENS).text


@router.post("/memex/v1/tools/{tool}")
def run_tool(
    access: Data, memory: Search, tool: Tool, arguments: dict[str, Any], within: Annotated[ToolScope, Depends()]
) -> Json:
    return Json({"text": answer(access, memory, within, tool, arguments)})


@router.post("/memex/v1/reindex", dependencies=[ADMIN_ONLY])
def reindex(memory: Search) -> Json:
    memory.index.reindex()
    return Json(memory.index.status(), 202)
