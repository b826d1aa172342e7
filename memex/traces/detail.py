"""Describes one trace as JSON. Its pages are not stored with it, and are worked out from the stored plans."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import msgspec

from memex.policies import tokens
from memex.policies.pages import Page, paginate
from memex.policies.views import History, View
from memex.store import previews
from memex.store.archive import Archive
from memex.store.labels import ViewName
from memex.store.traces import Lane, Record, Trace
from memex.store.tree import plans
from memex.traces import lines

Json = dict[str, Any]
_MAX_LISTED = 400
_QUERY_CHARS = 600


@dataclass(frozen=True, slots=True)
class Scene:
    """A past request's history, and its views by lane. A view is missing once `forget` has taken its plan."""

    history: History
    views: Mapping[str, View]

    @property
    def query(self) -> str:
        newest = self.history.newest_user()
        return newest.message.text if newest else ""

    def page_ids(self, name: str) -> list[str]:
        """The pages that a view holds whole or quotes."""
        if name == "direct":
            return [page.id for page in self.history.pages]
        view = self.views.get(name)
        return list(dict.fromkeys([*(p.id for p in view.whole_pages(self.history)), *view.recalled])) if view else []


def lanes(record: Record) -> dict[str, Lane]:
    found = {"served": record.trace.served, "shadow": record.trace.shadow}
    return {name: lane for name, lane in found.items() if lane}


def pair(trace: Trace) -> tuple[ViewName, ViewName] | None:
    """The two views whose answers are worth comparing, if the request had two that differ."""
    served, shadow, overlap = trace.served, trace.shadow, trace.overlap
    if served is None or trace.ledger.basis == "unbilled":
        return None
    if shadow and overlap and (overlap.only_served or overlap.only_shadow or served.tokens != shadow.tokens):
        return "served", "shadow"
    return ("served", "direct") if served.paged else None


def scene(archive: Archive, record: Record) -> Scene:
    """Read a traced request's history and views from the archive."""
    if not record.tree:
        return Scene(History((), ()), {})
    keys = {name: lane.plan for name, lane in lanes(record).items()}
    entries, found = plans.stored(archive, record.tenant, record.tree, record.node, keys)
    # While the archive was failing, a request extended an older plan.
    views = {name: replace(view, length=len(entries)) for name, view in found.items()}
    return Scene(History(entries, paginate(entries)), views)


def summary(record: Record) -> Json:
    """The part of a trace's description that needs no read of the conversation."""
    trace = record.trace
    plain = {name: value for name, value in msgspec.structs.asdict(trace).items() if name not in ("served", "shadow")}
    place = {"id": record.id, "tenant": record.tenant, "session": record.session, "time": record.time}
    overlap = msgspec.structs.asdict(trace.overlap) if trace.overlap else None
    described = {
        name: _lane(trace, lane, name == "served" and trace.mode != "shadow") for name, lane in lanes(record).items()
    }
    plain["blind_steps"] = trace.served.blind_steps if trace.served else None
    return place | plain | {"ledger": _ledger(trace), "overlap": overlap, "pair": pair(trace)} | described


def brief(record: Record) -> Json:
    """The few fields that a long list of requests shows. `after` is the id of the history's last message."""
    trace, lane = record.trace, record.trace.served
    found = {"id": record.id, "time": record.time, "after": record.node, "status": trace.status, "mode": trace.mode}
    found |= {"action": trace.action, "is_own": trace.is_own}
    found |= {"history_tokens": trace.ledger.history_tokens, "degraded": trace.degraded, "read": trace.read}
    if lane:
        found |= {
            name: getattr(lane, name) for name in ("tokens", "window_tokens", "by_price", "break_reason", "blind_steps")
        }
        found["recalls"] = len(lane.scores)
    return found | ({"shadow_tokens": trace.shadow.tokens} if trace.shadow else {})


def describe(archive: Archive, record: Record, *, picture: bool = False) -> Json:
    """The trace with each view's pages. `picture` adds what the dashboard draws, which quotes the conversation."""
    found, past = summary(record), scene(archive, record)
    placed = {name: states(past.history, view) for name, view in past.views.items()}
    for name in lanes(record):
        view, state = past.views.get(name), placed.get(name, {})
        shown = dict.fromkeys(past.page_ids(name))
        found[name] |= {
            "page_ids": list(shown),
            "omitted_ids": [page for page in state if page not in shown],
            "recalled": dict(view.recalled) if view else {},
            "pages_known": view is not None,
        }
        if picture and view:
            found[name] |= {"parts": _parts(record, past.history, view), "runs": _runs(past.history, state)}
    if picture:
        found |= {"pages": _candidates(record, past, placed), "query": previews.typed(past.query, _QUERY_CHARS)}
    return found


def _ledger(trace: Trace) -> Json:
    """The stored ledger, with the whole bill in place of its input costs."""
    ledger, line, reported = trace.ledger, lines.line(trace), None
    if (counts := ledger.reported) is not None:
        fresh = None if counts.cached_tokens is None else counts.prompt_tokens - counts.cached_tokens
        reported = msgspec.structs.asdict(counts) | {"fresh_tokens": fresh}
    costs = {name: getattr(line, name) for name in ("cost", "direct_cost", "input_cost", "output_cost")}
    costs |= {"saving": line.direct_cost - line.cost, "warm_direct_cost": lines.modelled_direct(trace)}
    more: Json = {"direct_tokens": line.direct_tokens, "direct_compacts": line.direct_compacts}
    more |= {"reported": reported, "prices": msgspec.structs.asdict(ledger.prices)}
    return msgspec.structs.asdict(ledger) | {name: round(cost, 1) for name, cost in costs.items()} | more


def _lane(trace: Trace, lane: Lane, forwarded: bool) -> Json:
    fields = {name: value for name, value in msgspec.structs.asdict(lane).items() if name not in ("plan", "over")}
    fields["cost"] = round(lines.projected(trace.ledger, lane), 1)
    return fields | {"forwarded": forwarded, "budget": "over" if lane.over else "ok", "budget_reason": lane.over}


def states(history: History, view: View) -> dict[str, str]:
    """Where each page stands in a view, by page id: prefix, tail, recall, receipt or archived."""
    whole, present = {page.id for page in view.whole_pages(history)}, set(view.positions())

    def state(page: Page) -> str:
        if page.id in whole:
            return "prefix" if page.position < view.epoch.cut else "tail"
        return "recall" if page.id in view.recalled else "receipt" if page.position in present else "archived"

    return {page.id: state(page) for page in history.pages}


def _parts(record: Record, history: History, view: View) -> dict[str, int]:
    """The view's tokens by purpose. The catalog and the memory tools count as prefix, and touches as recall."""
    fixed, tail = record.trace.ledger.fixed_tokens, 0
    for entry in history.entries[view.epoch.cut :]:
        edit = view.edits.get(entry.position)
        tail += tokens.count_message(replace(edit, append="").apply(entry.message)) if edit else entry.tokens
    tail += sum(splice.tokens for splice in view.splices.values())
    recall = view.recall_tokens + view.touch_tokens
    tail = max(0, min(tail, view.tokens - fixed - recall))
    return {"system": fixed, "prefix": max(0, view.tokens - fixed - recall - tail), "tail": tail, "recall": recall}


def _runs(history: History, state: Mapping[str, str]) -> list[Json]:
    runs = []
    for where, group in groupby(history.pages, lambda page: state[page.id]):
        pages = list(group)
        size = sum(page.tokens for page in pages)
        runs.append({"state": where, "first": pages[0].position, "last": pages[-1].end - 1, "tokens": size})
    return runs


def listed(page: Page) -> Json:
    return {"id": page.id, "position": page.position, "role": page.role, "tokens": page.tokens, "hint": page.hint}


def _candidates(record: Record, past: Scene, placed: Mapping[str, Mapping[str, str]]) -> list[Json]:
    """The pages that a view holds, quotes or nearly quoted, or that the model opened.

    If there are too many, those of the tail are dropped first.
    """
    near = {page for lane in lanes(record).values() for page in lane.omitted_scores}.union(record.trace.opened)

    def rank(page: Page) -> int:
        where = {state[page.id] for state in placed.values()}
        return 2 if page.id in near or where & {"recall", "prefix"} else 1 if where - {"archived"} else 0

    pages = sorted(filter(rank, past.history.pages), key=rank)[-_MAX_LISTED:]
    return [
        listed(page) | {name: state[page.id] for name, state in placed.items()}
        for page in sorted(pages, key=lambda page: page.position)
    ]
