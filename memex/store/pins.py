"""Pins: texts and pages that every view of a session, an end user or a workspace holds.

`Pin` is a stored format: add fields with defaults, and rename none.
"""

import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from memex.errors import ArchiveError, NotFound
from memex.policies.messages import Entry
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind
from memex.store.tree.cache import Trees
from memex.store.tree.matching import Match
from memex.store.tree.tree import Node

_PINS = f"kind = '{Kind.PIN}'"


class Pin(msgspec.Struct, frozen=True):
    """A text that a user has pinned. It applies to the sessions that match all of `user`, `workspace` and `session`."""

    id: str
    tenant: str
    time: float
    text: str = ""
    page_id: str | None = None
    """The page that `text` was taken from."""
    user: str | None = None
    workspace: str | None = None
    session: str | None = None
    name: str = ""
    """The session's name. All of that name's branches and subagents have the pin."""
    opening: tuple[int, str] | None = None
    """For an unnamed session: the position and id of a reply that no other chat has.

    An edited branch of the chat keeps the pin as long as it still holds that reply.
    """

    @property
    def scope(self) -> tuple[str | None, ...]:
        return self.user, self.workspace, self.name or self.session

    def holds_in(self, workspace: str | None, name: str, session: str, path: Sequence[Entry | Node]) -> bool:
        """Whether the pin applies to this session. The caller checks the end user, with `Pins.is_for`."""
        if self.workspace not in (None, workspace):
            return False
        if self.name:
            return self.name == name
        at, reply = self.opening or (0, "")
        return self.session in (None, session) or any(message.id == reply for message in path[at : at + 1])


def new_pin_id() -> str:
    return "pin_" + secrets.token_hex(12)


class Pins:
    """All pins. Thread-safe. One process reads them once; a replica reads them again when another has changed them."""

    def __init__(self, log: EventLog, trees: Trees, person: Callable[[str], str]) -> None:
        self._person = person
        self._log, self._copies, self._lock = log, trees.copies, threading.Lock()
        self._known: dict[str, tuple[Pin, ...]] | None = None
        self._stamps: dict[str, str] = {}
        """In a shared archive, each tenant's stamp from just before its pins were read."""

    @property
    def are_at_hand(self) -> bool:
        """Whether `of` can answer from memory, without reading the database."""
        return self._known is not None and not self._log.database.has_replicas

    def of(self, tenant: str) -> Sequence[Pin]:
        """A tenant's pins, oldest first."""
        if self._log.database.has_replicas:
            self._catch_up(tenant)
        elif self._known is None:
            self.reread()
        return (self._known or {}).get(tenant, ())

    def _catch_up(self, tenant: str) -> None:
        if self._stamps.get(tenant) != (stamp := self._log.stamp(Kind.PIN, tenant)):
            with self._lock:
                if self._stamps.get(tenant) != stamp:
                    pins = self._read(self._log.reader.select(f"{_PINS} AND tenant = ?", [tenant]))
                    self._known = {**(self._known or {}), tenant: pins}
                    self._stamps[tenant] = stamp

    def holding_in(self, match: Match) -> list[Pin]:
        """The pins for this request. While the archive cannot be read, it goes by those that were last known."""
        pins: Sequence[Pin] = (self._known or {}).get(match.scope.tenant, ())
        with suppress(ArchiveError):
            pins = pins if self._log.stalled else self.of(match.scope.tenant)
        place = match.workspace, match.name, match.branch.id, match.history.entries
        return [pin for pin in pins if self.is_for(pin, match.scope.user) and pin.holds_in(*place)]

    def is_for(self, pin: Pin, user: str) -> bool:
        """Whether a pin is this end user's, or everybody's."""
        return pin.user is None or self._person(pin.user) == self._person(user)

    def now(self) -> float:
        """The time to give to `add`. Take it before the pin's page and session are looked up."""
        return self._copies.now()

    def add(self, pin: Pin, since: float) -> None:
        """Save a pin. Raises `NotFound` if its page or its session has been forgotten since that time."""
        meta = {key: value for key, value in msgspec.structs.asdict(pin).items() if key != "text"}
        event = Event(Kind.PIN, pin.id, pin.tenant, time=pin.time, meta=meta, body=pin.text.encode(errors="replace"))
        self._log.append([event]).result()
        self.reread()
        if self._copies.withdraw_late(pin.tenant, list(filter(None, (pin.page_id, pin.session))), since):
            self.remove(pin.tenant, lambda other: other.id == pin.id)
            raise NotFound("That has just been forgotten.")

    def remove(self, tenant: str, chosen: Callable[[Pin], bool]) -> list[str]:
        """Delete the chosen pins, and return their ids."""
        if ids := [pin.id for pin in self.of(tenant) if chosen(pin)]:
            self._log.delete([e for e in self._log.select(f"{_PINS} AND tenant = ?", [tenant]) if e.key in ids])
            self.reread()
        return ids

    def reread(self) -> None:
        """Reload the pins after a change. In a shared archive this is not needed, since `of` checks the stamp."""
        if self._log.database.has_replicas:
            return
        with self._lock:
            found: dict[str, list[Pin]] = {}
            for pin in self._read(self._log.reader.select(_PINS)):
                found.setdefault(pin.tenant, []).append(pin)
            self._known = {tenant: tuple(pins) for tenant, pins in found.items()}

    def _read(self, events: Sequence[Event]) -> tuple[Pin, ...]:
        """Decode pin events. A damaged one is left out, and `verify` reports it."""
        bodies = self._log.reader.salvage(events)
        return tuple(
            msgspec.structs.replace(msgspec.convert(event.meta, Pin), text=body.decode())
            for event, body in bodies
            if body
        )
