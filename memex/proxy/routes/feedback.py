"""Validates the feedback labels that callers send, and formats the ones that they read back."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError

from memex.errors import ArchiveError, BadInput, NotFound
from memex.proxy.routes.access import Access
from memex.store import labels
from memex.store.labels import Label, Occasion, Usefulness, Verdict, ViewName
from memex.traces import detail

_MAX_LABELS = 1000
_MAX_PAGE_IDS = 400


class _Signed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: Literal["person", "judge"] = "person"
    by: str = Field("", max_length=200)


class _PageLabel(_Signed):
    page_id: str
    useful: StrictBool
    request_id: str | None = None
    session: str | None = None
    query: str = Field("", max_length=100_000)


class _PairLabel(_Signed):
    request_id: str
    winner: Literal["a", "b", "tie"]
    a: ViewName = "served"
    b: ViewName = "shadow"
    consistent: StrictBool = True


def accept(access: Access, body: object) -> list[Label]:
    """Check one label or a list of them, then save them all or none. Blocking."""
    items = body if isinstance(body, list) else [body]
    if len(items) > _MAX_LABELS:
        raise BadInput(f"Send at most {_MAX_LABELS} labels at once.")
    given = [_parse(item, f"[{at}]." if items is body else "") for at, item in enumerate(items)]
    access.recorder.settle()
    intake, archive = _Intake(access), access.archive
    checked = [Label(*intake.subject(one), one.source, one.by, time.time()) for one in given]
    events = [labels.save(archive, label) for label in checked]
    archive.log.flush()
    if not all(event.seq for event in events):
        raise ArchiveError("The archive is not taking writes, so the labels were not saved.")
    return [replace(label, id=event.key) for label, event in zip(checked, events, strict=True)]


def as_json(label: Label) -> dict[str, Any]:
    signed = {"id": label.id, "time": label.time, "source": label.source, "by": label.by}
    return signed | msgspec.to_builtins(label.says) | asdict(label.occasion)  # type: ignore[no-any-return]


def _parse(item: object, place: str) -> _PageLabel | _PairLabel:
    if not isinstance(item, dict) or not item.keys() & {"page_id", "useful", "winner"}:
        raise BadInput("A label is an object with 'page_id' and 'useful', or with 'request_id' and 'winner'.")
    try:
        given = _PairLabel.model_validate(item) if "winner" in item else _PageLabel.model_validate(item)
    except ValidationError as error:
        first = error.errors()[0]
        param = place + ".".join(map(str, first["loc"]))
        raise BadInput(f"'{param}': {first['msg']}.", param=param) from None
    if isinstance(given, _PageLabel):
        fields = (bool(given.request_id), bool(given.session), bool(given.query))
        if fields not in ((True, False, False), (False, True, True)):
            message = "Say what the page was useful for: either 'request_id', or 'query' and 'session'."
            raise BadInput(message, param=f"{place}request_id")
    return given


class _Intake:
    """Looks up the requests, sessions and pages that labels name, within the tenants that the caller may see.

    The last request is cached, because several labels in a row tend to be about the same one.
    """

    def __init__(self, access: Access) -> None:
        self._access, self._archive = access, access.archive
        self._last: tuple[Occasion, detail.Scene] | None = None

    def subject(self, given: _PageLabel | _PairLabel) -> tuple[Occasion, Usefulness | Verdict]:
        if isinstance(given, _PairLabel):
            occasion, scene = self._request(given.request_id)
            for name in {given.a, given.b} - {"direct", *scene.views}:
                raise BadInput(
                    f"Request {given.request_id} has no '{name}' view.", param="a" if name == given.a else "b"
                )
            a, b = scene.page_ids(given.a), scene.page_ids(given.b)
            return occasion, Verdict(given.a, given.b, given.winner, given.consistent, _only(a, b), _only(b, a))
        occasion = self._request(given.request_id)[0] if given.request_id else self._search(given)
        tenant, page_id = occasion.tenant, given.page_id
        if not self._archive.page(tenant, page_id):
            raise NotFound(f"There is no page {page_id!r}.")
        return occasion, Usefulness(page_id, given.useful)

    def _request(self, request_id: str) -> tuple[Occasion, detail.Scene]:
        if self._last is None or self._last[0].request_id != request_id:
            record = self._access.request(request_id)
            scene = detail.scene(self._archive, record)
            if not (length := len(scene.history.entries)):
                raise NotFound(f"The history of request {request_id!r} is not in the archive.")
            place = (record.tenant, record.tree, record.session)
            self._last = Occasion(*place, scene.query, record.id, record.trace.model, length), scene
        return self._last

    def _search(self, given: _PageLabel) -> Occasion:
        info = self._access.named(given.session or "")[0]
        return Occasion(info.tenant, info.tree, info.id, given.query)


def _only(these: Sequence[str], those: Sequence[str]) -> tuple[str, ...]:
    shared = set(those)
    return tuple(page for page in these if page not in shared)[-_MAX_PAGE_IDS:]
