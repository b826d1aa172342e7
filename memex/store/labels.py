"""Labels record whether a page was useful, or which of two views gave the better answer.

A label belongs to a session, so `forget` deletes it too. It carries its own copy of what it needs from the request, so
it stays usable after the request's trace has expired. These structs are a stored format: give new fields defaults, and
never rename one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from memex.errors import NotFound
from memex.store.archive import Archive
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind, derive_key
from memex.store.traces import Selection

Source = Literal["person", "judge", "opened"]
"""`judge` is a model that was asked; `opened` is the serving model's own call to the open tool."""
ViewName = Literal["served", "shadow", "direct"]
QUERY_CHARS = 4000


class Usefulness(msgspec.Struct, frozen=True, tag_field="kind", tag="page"):
    page_id: str
    useful: bool


class Verdict(msgspec.Struct, frozen=True, tag_field="kind", tag="pair"):
    """Which of two views gave the better answer. The same view on both sides is a control."""

    a: ViewName
    b: ViewName
    winner: Literal["a", "b", "tie"]
    consistent: bool = True
    """False if the judge's verdict changed when the order of the two answers was swapped."""
    only_a: tuple[str, ...] = ()
    only_b: tuple[str, ...] = ()


class _Stored(msgspec.Struct, frozen=True):
    says: Usefulness | Verdict
    source: Source
    by: str
    request_id: str
    model: str


@dataclass(frozen=True, slots=True)
class Occasion:
    """The request, or else the search, that a label is about."""

    tenant: str
    tree: str
    session: str
    query: str
    request_id: str = ""
    model: str = ""
    length: int = 0
    """How many messages the history had."""


@dataclass(frozen=True, slots=True)
class Label:
    occasion: Occasion
    says: Usefulness | Verdict
    source: Source
    by: str
    time: float
    id: str = ""
    """Set when saved. Labels with the same subject, source and author share an id, and the newest one counts."""


def save(archive: Archive, label: Label, question_id: str = "") -> Event:
    """Queue a label for writing. Raises `NotFound` if its session, or the message that its query came from, is gone."""
    at, says = label.occasion, label.says
    subject = says.page_id if isinstance(says, Usefulness) else sorted((says.a, says.b))
    key = "lab_" + derive_key(at.tenant, at.request_id or (at.session, at.query), subject, label.source, label.by)
    body = at.query[:QUERY_CHARS].encode(errors="replace")
    event = Event(Kind.FEEDBACK, key, at.tenant, at.tree, at.session, position=at.length, time=label.time, body=body)
    event.meta = msgspec.to_builtins(_Stored(says, label.source, label.by, at.request_id, at.model))
    if not archive.attach(event, question_id):
        raise NotFound(f"There is no session {at.session!r}.")
    return event


def read(log: EventLog, wanted: Selection, *, queries: bool = True) -> list[Label]:
    """The current version of each selected label, oldest first. With `queries=False`, their text is not loaded."""
    where, params = wanted.condition()
    events = list({event.key: event for event in log.select(f"kind = '{Kind.FEEDBACK}' AND {where}", params)}.values())
    # A label given to a search result has no request and so no model. It passes any filter by model.
    events = [event for event in events if not event.meta["model"] or wanted.model in (None, event.meta["model"])]
    bodies: Sequence[bytes] = log.bodies(events) if queries else [b""] * len(events)
    return [_label(event, body) for event, body in zip(events, bodies, strict=True)]


def delete(log: EventLog, tenant: str, label_id: str) -> None:
    """Withdraw a label. Raises `NotFound`."""
    where = f"kind = '{Kind.FEEDBACK}' AND tenant = ? AND key = ?"
    if not (label_id.isprintable() and (events := log.select(where, [tenant, label_id]))):
        raise NotFound(f"There is no label {label_id!r}.")
    log.delete(events)


def _label(event: Event, body: bytes) -> Label:
    stored = msgspec.convert(event.meta, _Stored)
    place = (event.tenant, event.tree, event.session)
    occasion = Occasion(*place, body.decode(), stored.request_id, stored.model, event.position)
    return Label(occasion, stored.says, stored.source, stored.by, event.time, event.key)
