"""`watch` and `status`: what a running server is doing. Neither ever holds the archive itself."""

import json
import sys
import time
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import typer

from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName, UserName
from memex.cli.output import amount, cost_change, counted, plain, say, short
from memex.errors import BadInput, MemexError

Json = dict[str, Any]

OWN_REQUESTS = {"keep_alives": "keep-alive request", "warm_ups": "warm-up request"}
_POLL_S, _POLLED_REQUESTS, _STATUS_TIMEOUT_S = 1.0, 500, 3.0
_LONGEST_REQUEST = "2h"
_EVICTIONS = ("window_full", "price", "cache_expired")


def watch(
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session, by id or name.")] = None,
    last: Annotated[int, typer.Option(min=0, max=_POLLED_REQUESTS, help="Begin with so many past requests.")] = 5,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Print a line for each request as it ends: its size, cache hit and saving, and any eviction or recall."""
    from memex.cli.connection import connect_to_server

    seen: set[str] | None = None
    with suppress(KeyboardInterrupt), connect_to_server(config, data_dir, tenant, user) as server:
        typer.echo("Watching requests. Ctrl-C ends it.", err=True)
        while True:
            asked = {"session": session, "since": _LONGEST_REQUEST, "limit": _POLLED_REQUESTS}
            found = server.send("GET", "requests", body=None, **asked).json()["requests"]
            for one in reversed(found[:last] if seen is None else [one for one in found if one["id"] not in seen]):
                print(json.dumps(one)) if as_json else say(*_event(one))
            sys.stdout.flush()
            seen = {one["id"] for one in found}
            time.sleep(_POLL_S)


def status(
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", help="By default the newest. `-` reads `session_id` from JSON on standard input."),
    ] = None,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Print one line on a session, for a coding client's status bar."""
    from memex.cli.connection import NoServer, Refusal, connect_to_server

    session = _session_on_stdin() if session == "-" else session
    try:
        with connect_to_server(config, data_dir, tenant, user, _STATUS_TIMEOUT_S) as server:
            found = server.send("GET", "glance", session=session).json()
        line = _state(found["request"], found["total"])
    except NoServer:
        line = "not running"
    except MemexError as error:
        line = "no requests yet" if isinstance(error, Refusal) and error.status == 404 else str(error)
    print(f"memex: {' '.join(plain(line).plain.split())}")


def summary(total: Json) -> str:
    """What some requests cost and saved, in a few sentences. `total` is a row of the report."""
    text = f"{counted(total['requests'], 'request')}, {total['paged']:,} paged"
    text += f". The whole bill is {amount(total, 'cost')}"
    if total["shadowed"]:
        projected = f"{amount(total, 'projected_cost')} against {amount(total, 'projected_direct_cost')}"
        text += (
            f". That was shadow mode. Active, it would be {projected} ({cost_change(total['projected_cost_ratio'])})"
        )
        return f"{text}, with a re-read for the {total['blind_step_share']:.1%} of requests that would lack text."
    text += f" against {amount(total, 'direct_cost')} without Memex ({cost_change(total['cost_ratio'])})."
    own = {"hidden_rounds": "memory round", **OWN_REQUESTS}
    if unseen := " and ".join(counted(total[key], what) for key, what in own.items() if total[key]):
        text += f" It includes {unseen}, which the client does not count."
    if compactions := total["direct_compactions"]:
        text += f" The bill without Memex includes {counted(compactions, 'compaction')} by the client."
    return text


def _session_on_stdin() -> str:
    try:
        return str(json.load(sys.stdin)["session_id"])
    except (ValueError, KeyError, TypeError):
        raise BadInput("With --session -, standard input must be a JSON object with 'session_id'.") from None


def _cached(ledger: Json) -> str:
    reported = ledger["reported"]
    if reported and reported["cached_tokens"] is not None and reported["prompt_tokens"]:
        return f"cache {reported['cached_tokens'] / reported['prompt_tokens']:.0%}"
    return f"cache ~{ledger['modelled_cached_tokens'] / max(1, ledger['modelled_prompt_tokens']):.0%}"


def _state(request: Json, total: Json) -> str:
    ledger, lane, shadowed = request["ledger"], request.get("served"), request["mode"] == "shadow"
    saving = cost_change(total["projected_cost_ratio" if shadowed else "cost_ratio"], digits=0)
    parts = [
        "shadow" * shadowed,
        f"{short(lane['tokens'] if lane else ledger['view_tokens'])} of {short(ledger['history_tokens'])} in view",
        _cached(ledger),
        amount(total, "cost") * (total["cost_usd"] is not None),
        f"if active {saving}" if shadowed else saving,
        "degraded" * bool(request["degraded"]),
    ]
    return " | ".join(filter(None, parts))


def _event(request: Json) -> tuple[str, str]:
    """A request's line, and its style."""
    ledger, lane = request["ledger"], request.get("served") or {}
    reason, failed = lane.get("break_reason"), request["status"] >= 400 or request["degraded"]
    breaks = reason and (lane["paged"] or reason != "first_request")
    notes = [
        f"status {request['status']}" * (request["status"] >= 400),
        *(f"{part} degraded" for part in request["degraded"]),
        f"shadow, if active {short(lane.get('tokens', 0))}" * (request["mode"] == "shadow"),
        request["action"].replace("_", "-") * (f"{request['action']}s" in OWN_REQUESTS),
        f"{'evicted' if reason in _EVICTIONS else 'new epoch'}: {reason}".replace("_", " ") * bool(breaks),
        f"pays back in {counted(lane.get('payback_requests') or 0, 'request')}" * bool(lane.get("payback_requests")),
        f"recalled {len(lane.get('scores', ()))}" * bool(lane.get("scores")),
        f"paged in {short(lane.get('touch_tokens', 0))}" * bool(lane.get("touch_tokens")),
        "blind" * bool(request["blind_steps"]),
        f"over budget: {lane.get('budget_reason')}" * bool(lane.get("budget_reason")),
    ]
    sizes = f"{short(ledger['history_tokens']):>5} -> {short(ledger['view_tokens']):>5}"
    change = cost_change(ledger["cost"] / ledger["direct_cost"] if ledger["direct_cost"] else None, digits=0)
    place = f"{datetime.fromtimestamp(request['time']):%H:%M:%S} {request['id']} {request['session'][:9]:9}"
    line = f"{place} {sizes}  {_cached(ledger):11} {change:10} {', '.join(filter(None, notes))}"
    return line.rstrip(), "red" if failed else "yellow" if breaks else ""
