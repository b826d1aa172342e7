"""Routes that check, compact, export and import the archive."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import asdict
from itertools import takewhile

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect, empty_send

from memex.config.limits import Limits
from memex.dialects import DIALECTS, decode, wire
from memex.dialects.base import Request as Parsed
from memex.errors import ArchiveError, BadInput
from memex.proxy.downstream import ClientGone, Downstream
from memex.proxy.guards import check_request, check_values
from memex.proxy.routes.access import ADMIN_ONLY, Core, Data, Keeping, Settings
from memex.proxy.routes.admin import Json
from memex.store.archive import Archive
from memex.store.log import cold
from memex.store.maintenance import erased, importing, portable, verification
from memex.store.tree import plans
from memex.store.tree.arrival import Arrival, Scope

_CLOCK_SKEW_S = 86_400

router = APIRouter(prefix="/memex/v1")


@router.get("/verify")
def verify(access: Data) -> Json:
    report = verification.verify(access.archive, access.tenants)
    return Json({"ok": report.ok, **asdict(report)})


@router.post("/compact", dependencies=[ADMIN_ONLY])
def compact(engine: Core, settings: Settings) -> Json:
    log = engine.archive.log
    log.flush()
    before = log.database.size_bytes()
    cooled = 0 if settings.config.storage.cold_after_days is None else cold.cool_all(log)
    log.compact()
    engine.memory.index.compact()
    return Json({"bytes_before": before, "bytes_after": log.database.size_bytes(), "cooled": cooled})


@router.get("/archive", dependencies=[ADMIN_ONLY])
def export_archive(engine: Core, tenant: str | None = None, user: str | None = None) -> StreamingResponse:
    if user is not None:
        raise BadInput("The archive is exported by tenant. Export an end user's sessions one by one.", param="user")
    engine.archive.log.flush()

    async def chunks() -> AsyncIterator[bytes]:
        parts = portable.dump(engine.archive.log.database, tenant)
        while (chunk := await asyncio.to_thread(next, parts, None)) is not None:
            yield chunk

    return StreamingResponse(chunks(), media_type="application/zstd")


@router.post("/archive", dependencies=[ADMIN_ONLY])
async def import_archive(
    engine: Core, settings: Settings, keeper: Keeping, request: Request, restore_erased: bool = False
) -> Json:
    folder = settings.config.data_dir
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            async for chunk in request.stream():
                await asyncio.to_thread(file.write, chunk)
            imported = await asyncio.to_thread(importing.load, engine.archive, file, restore_erased=restore_erased)
    except OSError as error:
        raise ArchiveError(f"Cannot hold the upload in {folder}: {error.strerror}.") from None
    except ClientDisconnect:
        raise BadInput("The upload was cut short.") from None
    keeper.archive_imported()
    return Json(asdict(imported))


@router.post("/sessions")
async def import_conversation(
    access: Data, engine: Core, settings: Settings, keeper: Keeping, request: Request, restore_erased: bool = False
) -> Json:
    """Import one conversation, in the shape that `GET sessions/{id}/export` gives. Only `messages` is required."""
    tenant = access.tenant
    await keeper.check_storage(tenant)
    try:
        body = await Downstream(request.scope, request.receive, empty_send, settings.config.limits).body()
    except ClientGone:
        raise BadInput("The upload was cut short.") from None
    answer = await engine.blocking(
        lambda: _archive(access.archive, settings.config.limits, tenant, access.user, body, restore_erased)
    )
    engine.memory.index.rescan()
    return Json(answer)


def _archive(
    archive: Archive, limits: Limits, tenant: str, access_user: str | None, body: bytes, restore_erased: bool
) -> dict[str, object]:
    check_values(body, limits)
    fields = wire.split_object(body)
    about = wire.field(fields, "session", dict) or {}
    name, user, agent, workspace, dialect = (
        wire.expect(about.get(key) or "", str, f"session.{key}")
        for key in ("name", "user", "agent", "workspace", "dialect")
    )
    user = user if access_user is None else access_user
    if (dialect := dialect or "chat") not in DIALECTS:
        raise BadInput(f"'session.dialect' must be one of {', '.join(DIALECTS)}.", param="session.dialect")
    raws, model = wire.history(fields, "messages"), wire.field(fields, "model", str) or ""
    system = tuple(takewhile(lambda raw: decode(dialect, raw).role == "system", raws))
    if not (messages := raws[len(system) :]):
        raise BadInput("'messages' holds nothing but the system prompt.", param="messages")
    names = {"x-memex-session": name, "x-memex-workspace": workspace, "x-memex-agent": agent}
    check_request(Parsed(body, fields, model, system, messages, user=user), names, limits)
    echo = [decode(dialect, raw) for raw in wire.split_array(fields.get("reply", b"[]"), "reply")]
    scope, now = Scope(tenant, user, name, agent, workspace or None, dialect), time.time()
    times = (wire.field(fields, "times", list) or [])[len(system) :]
    if not all(at is None or (isinstance(at, int | float) and 0 <= at <= now + _CLOCK_SKEW_S) for at in times):
        raise BadInput("'times' must hold a past time in seconds since 1970, or null, for each message.", param="times")
    arrival = Arrival(scope, messages, now, system, fields.get("tools", b""), model, times=times)
    updated = about.get("updated") if isinstance(about.get("updated"), int | float) else None
    said_at = updated or max(filter(None, times), default=0)
    if not restore_erased and erased.is_erased(archive, arrival, str(about.get("id")), said_at):
        return {"session": None, "tenant": tenant, "messages": 0, "skipped": True}
    with archive.admit(arrival) as match:
        known = match.branch.reply
        if echo and not (known and known.parent == match.history.entries[-1].id):
            plans.record_reply(match, None, echo, now)
        saved = match.save()
    saved.result()
    return {"session": match.branch.id, "tenant": tenant, "messages": len(messages)}
