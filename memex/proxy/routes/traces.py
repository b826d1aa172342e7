"""Routes for traces, reports and labels."""

import heapq
import random
import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request

from memex.config.fields import parse_count
from memex.config.model_specs import LEAST_WINDOW_TOKENS
from memex.dialects import wire
from memex.errors import BadInput, NotFound
from memex.proxy.routes import feedback
from memex.proxy.routes.access import Core, Data, Settings, known_filters
from memex.proxy.routes.admin import Json
from memex.store import labels, traces
from memex.store.traces import Selection
from memex.traces import detail, rebuild, report, sent
from memex.traces.tally import Tally

router = APIRouter(prefix="/memex/v1")

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_SECONDS = re.compile(r"\d{9,11}(\.\d+)?|0")
_MAX_WINDOWS = 16


def _selection(
    access: Data,
    since: str | None = None,
    until: str | None = None,
    session: str | None = None,
    model: str | None = None,
    run: str | None = None,
) -> Selection:
    """Select the traces that the query parameters ask for, once those of finished requests are written."""
    tenants, sessions = access.tenants, None
    start, end = _moment(since, "since"), _moment(until, "until")
    if start is not None and end is not None and start >= end:
        raise BadInput("'since' must be earlier than 'until'.", param="since")
    access.recorder.settle()
    if session is not None:
        found = access.named(session)
        tenants, sessions = (found[0].tenant,), [info.id for info in found]
    elif access.user is not None:
        sessions = [info.id for info in access.sessions()]
    return Selection(tenants, start, end, sessions, model, run)


Wanted = Annotated[Selection, Depends(_selection)]


@router.get("/requests")
def requests(
    access: Data,
    wanted: Wanted,
    limit: Annotated[int, Query(ge=1, le=20_000)] = 100,
    cursor: Annotated[int | None, Query(ge=1, le=1 << 62)] = None,
    differing: bool = False,
    sample: Annotated[int | None, Query(ge=1, le=5000)] = None,
    seed: int = 0,
    brief: bool = False,
) -> Json:
    records = traces.scan(access.archive.log, wanted, newest_first=True, past=cursor)
    records = (record for record in records if not differing or detail.pair(record.trace))
    shown = detail.brief if brief else detail.summary
    if sample:
        # By id, so that new traffic leaves most of a seed's sample as it was.
        found = heapq.nsmallest(sample, records, key=lambda record: random.Random(f"{seed} {record.id}").random())
        return Json({"requests": list(map(shown, found)), "cursor": None})
    found = list(islice(records, limit + 1))
    more = found[limit - 1].seq if len(found) > limit else None
    return Json({"requests": list(map(shown, found[:limit])), "cursor": more})


@router.get("/requests/{request_id}")
def trace(access: Data, request_id: str, picture: bool = False) -> Json:
    return Json(detail.describe(access.archive, access.request(request_id), picture=picture))


@router.get("/requests/{request_id}/views")
def views(access: Data, settings: Settings, request_id: str, memory_tools: bool = False) -> Json:
    record = access.request(request_id)
    spec = settings.spec(record.trace.model)
    return Json(rebuild.views(access.archive, record, spec, with_memory_tools=memory_tools))


@router.get("/requests/{request_id}/sent")
def as_read(access: Data, settings: Settings, request_id: str, view: labels.ViewName | None = None) -> Json:
    record = access.request(request_id)
    return Json(sent.describe(access.archive, record, view, settings.spec(record.trace.model)))


@router.get("/glance")
def glance(access: Data, wanted: Wanted) -> Json:
    """The newest request, and the sums of its session. It is cheap enough for a status bar."""
    log, total = access.archive.log, Tally()
    asked = (one for one in traces.scan(log, wanted, newest_first=True) if not one.trace.is_own)
    if (newest := next(asked, None)) is None:
        raise NotFound("There are no requests yet.")
    for record in traces.scan(log, replace(wanted, sessions=[newest.session])):
        total.add(record.trace)
    return Json({"request": detail.summary(newest), "total": total.row()})


@router.get("/report")
def summed(access: Data, settings: Settings, wanted: Wanted, by: str = "tenant,model", windows: str = "") -> Json:
    groups = _listed(by.lower())
    if unknown := [name for name in groups if name not in report.GROUPS]:
        raise BadInput(f"Cannot group by {unknown[0]!r}. Choose from {', '.join(report.GROUPS)}.", param="by")
    users = {info.id: info.user for info in access.sessions()} if "user" in groups else {}
    log, sizes = access.archive.log, _windows(windows)
    return Json(report.build(log, settings.config, settings.spec, wanted, groups, sizes, users))


@router.post("/feedback")
async def label(access: Data, engine: Core, request: Request) -> Json:
    body = await request.body()  # Not left to FastAPI, which wants a content type that `curl -d` does not send.
    saved = await engine.blocking(lambda: feedback.accept(access, wire.loads(body)))
    return Json({"labels": list(map(feedback.as_json, saved))})


@router.get("/feedback")
def labelled(
    access: Data,
    wanted: Wanted,
    kind: Literal["page", "pair"] | None = None,
    source: labels.Source | None = None,
    request_id: str | None = None,
) -> Json:
    tests = {"kind": kind, "source": source, "request_id": request_id}
    found = map(feedback.as_json, labels.read(access.archive.log, wanted))
    return Json({"labels": [one for one in found if all(want in (None, one[key]) for key, want in tests.items())]})


@router.delete("/feedback/{label_id}", dependencies=[known_filters("tenant")])
def withdraw(access: Data, label_id: str) -> Json:
    access.find(lambda tenant: labels.delete(access.archive.log, tenant, label_id))
    return Json({"deleted": label_id})


def _moment(text: str | None, param: str) -> float | None:
    """An age, seconds since 1970, or an ISO date or time, which is UTC unless it says otherwise."""
    if not text:
        return None
    if age := _AGE.fullmatch(text.strip().lower()):
        return time.time() - float(age[1]) * _UNITS_S[age[2]]
    if _SECONDS.fullmatch(text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        message = f"'{param}' must be an age such as 90m, 24h or 7d, or a date such as 2026-03-01, not {text[:40]!r}."
        raise BadInput(message, param=param) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _listed(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (part.strip() for part in text.split(",")))))


def _windows(text: str) -> list[int]:
    try:
        sizes = [size for part in _listed(text) if isinstance(size := parse_count(part), int)]
    except (ValueError, OverflowError):
        sizes = [0]
    if len(sizes) > _MAX_WINDOWS or not all(LEAST_WINDOW_TOKENS <= size <= 10**9 for size in sizes):
        message = f"'windows' takes up to {_MAX_WINDOWS} sizes of {LEAST_WINDOW_TOKENS} tokens or more, such as 8k,24k."
        raise BadInput(message, param="windows")
    return sizes
