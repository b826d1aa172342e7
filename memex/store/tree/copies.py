"""Takes forgotten text out of the views and hidden rounds that have copied it.

There is a race: a request may read a page before it is forgotten, and store its copy long afterwards. So forgetting
first leaves a *tombstone* and then looks for copies, while a request first stores its copy and then looks for a
tombstone. Whatever the timing, one of the two sees the other.
"""

import json
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace

import msgspec
from msgspec import structs

from memex.policies.deletion.text import rewritten
from memex.policies.views import Edit, View
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind
from memex.store.log.overwriting import overwrite

_TOMBSTONE_S = 86_400
"""How long a tombstone is kept, which is longer than any reply takes."""
_CLOCK_SKEW_S = 2.0
_TOMBSTONES = f"tenant = ? AND kind = '{Kind.RESET}' AND tree = ''"
Redact = Callable[[str], str]
"""A function that returns a text with the deleted passages cut out."""


class Copies:
    """Removes the copies of forgotten text. Thread-safe. It locks trees, so its caller must hold none."""

    def __init__(self, log: EventLog, rewriting: Callable[[str, str], AbstractContextManager[list[Event]]]) -> None:
        self._log, self._rewriting = log, rewriting
        self._lock = threading.Lock()
        self._tombstones: list[Event] = []
        """The tombstones of a single-process archive. No request outlives the process, so they need not be saved."""

    def remove(
        self, tenant: str, ids: Collection[str], *, but: Collection[str] = (), redact: Redact | None = None
    ) -> set[str]:
        """Remove every copy of these pages and pins, except in the trees `but`. Returns the sessions that had any."""
        gone, sessions = set(ids), set[str]()
        where = f"tenant = ? AND quotes <> '' AND kind IN ('{Kind.PLAN}', '{Kind.ROUNDS}')"
        trees = {event.tree for event in self._log.select(where, [tenant]) if not gone.isdisjoint(event.quotes)}
        for tree_id in sorted(trees.difference(but)):
            with self._rewriting(tenant, tree_id) as events:
                scrub(self._log, events, lambda event: not gone.isdisjoint(event.quotes), redact, gone)
                sessions.update(event.session for event in events if event.kind == Kind.HEAD)
        return sessions

    def bury(self, tenant: str, ids: Collection[str], redact: Redact | None = None) -> set[str]:
        """Leave a tombstone for requests under way, and `remove`. Call it once no new request can find these ids."""
        now = time.time()
        stone = Event(Kind.RESET, secrets.token_hex(16), tenant, time=now, quotes=tuple(ids))
        if self._log.database.has_replicas:
            self._log.append([stone]).result()
            self._log.delete(self._log.select(f"{_TOMBSTONES} AND time < ?", [tenant, now - _TOMBSTONE_S]))
        else:
            with self._lock:
                self._tombstones = [*(old for old in self._tombstones if old.time >= now - _TOMBSTONE_S), stone]
        return self.remove(tenant, ids, redact=redact)

    def now(self) -> float:
        """The current time, less a margin for replicas' clocks, so that no future tombstone can be dated before it."""
        return time.time() - _CLOCK_SKEW_S * self._log.database.has_replicas

    def withdraw_late(self, tenant: str, ids: Collection[str], since: float) -> float | None:
        """Remove a copy that was just stored, if any of `ids` has been forgotten since the time they were read.

        Returns None if the copy may stay. Otherwise it returns the `since` to use for a second attempt.
        """
        if not ids:
            return None
        if self._log.database.has_replicas:
            stones = self._log.select(f"{_TOMBSTONES} AND time >= ?", [tenant, since])
        else:
            stones = [stone for stone in self._tombstones if stone.time >= since and stone.tenant == tenant]
        if not (gone := set(ids).intersection(name for stone in stones for name in stone.quotes)):
            return None
        self.remove(tenant, gone)
        return math.nextafter(max(stone.time for stone in stones), math.inf)


def scrub(
    log: EventLog,
    events: Sequence[Event],
    holds_copy: Callable[[Event], bool],
    redact: Redact | None = None,
    gone: Collection[str] = (),
) -> None:
    """Delete the rounds that `holds_copy` picks, and invalidate the plans that it picks and all that build on them.

    Call it inside `Trees.rewriting`. With `redact`, a plan loses only the deleted text and its mention of the pages
    that are `gone`, so its trace still shows what was sent. Otherwise it is emptied. Its row stays in either case, so
    that the next view on its branch knows why it starts an epoch. Other branches are not affected.
    """
    rounds = [event for event in events if event.kind == Kind.ROUNDS and holds_copy(event)]
    keys, plans = {event.meta["plan"] for event in rounds}, []
    for event in (event for event in events if event.kind == Kind.PLAN and not _is_empty(event)):
        if event.key in keys or event.meta["base"] in keys or holds_copy(event):
            keys.add(event.key)
            plans.append(event)
    bodies = list(log.reader.salvage(plans))
    log.remove([*rounds, *(event for event, body in bodies if body is None)])
    whole = [(event, msgspec.json.decode(body, type=View)) for event, body in bodies if body is not None]
    redacts = redact if len(whole) == len(plans) else None  # A plan cannot be read without those that it builds on.
    overwrite(log, [_redacted(*one, redacts, gone) if redacts else _emptied(*one) for one in whole])


def _is_empty(plan: Event) -> bool:
    return "forgotten" in plan.meta and "redacted" not in plan.meta


def _emptied(plan: Event, view: View) -> Event:
    view = replace(view, epoch=structs.replace(view.epoch, blanks=True), edits={}, splices={}, recalled={})
    meta = {key: value for key, value in plan.meta.items() if key != "redacted"}
    meta |= {"base": "", "adds": False, "withdrawn": True, "forgotten": True}
    return replace(plan, meta=meta, quotes=(), body=msgspec.json.encode(view))


def _redacted(plan: Event, view: View, redact: Redact, gone: Collection[str]) -> Event:
    def edit(old: Edit) -> Edit:
        texts = {
            field.name: redact(value) for field in fields(old) if isinstance(value := getattr(old, field.name), str)
        }
        return replace(old, results=tuple((at, redact(text)) for at, text in old.results), **texts)  # type: ignore[arg-type]

    def message(raw: bytes) -> bytes:
        old = json.loads(raw.decode(errors="surrogatepass"))
        return raw if (new := rewritten(old, redact, lambda _: True)) == old else json.dumps(new).encode()

    view = replace(
        view,
        epoch=structs.replace(view.epoch, blanks=True),
        edits={at: edit(old) for at, old in view.edits.items()},
        splices={at: replace(old, raws=tuple(map(message, old.raws))) for at, old in view.splices.items()},
        recalled={page: score for page, score in view.recalled.items() if page not in gone},
    )
    meta = {**plan.meta, "withdrawn": True, "forgotten": True, "redacted": True}
    quotes = tuple(name for name in plan.quotes if name not in gone)
    return replace(plan, meta=meta, quotes=quotes, body=msgspec.json.encode(view))
