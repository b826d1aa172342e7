"""What the archive remembers of its deletions, so that neither a client nor an import brings the text back.

A deleted page leaves a *fingerprint*, by which `policies.deletion` recognises its text. Every deletion that a user asks
for also leaves an *erasure*, which lists the ids that were deleted. Both hold only hashes and ids.
"""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from cachetools import LRUCache

from memex.errors import ArchiveError
from memex.policies import people
from memex.policies.deletion.fingerprints import Fingerprint
from memex.policies.deletion.screen import Blank, Decode, Screen
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind, derive_key

_SCREENS = 64
_Known = dict[str, tuple[Fingerprint, ...]]
"""A tenant's fingerprints, keyed by the hash of the end user that they belong to."""


class Erasure(msgspec.Struct, frozen=True):
    """A record of what one deletion removed. It is a stored format: give new fields defaults, and rename none."""

    time: float
    user: str = ""
    """The hash of the end user, if all of their data went."""
    sessions: tuple[str, ...] = ()
    heads: tuple[str, ...] = ()
    """The id of each session's last message, by which the same session is recognised in an imported log."""
    pages: tuple[str, ...] = ()
    """Pages that were deleted one by one."""
    trees: tuple[str, ...] = ()


def user_key(tenant: str, user: str) -> str:
    """A hash that identifies an end user in the records that remain after their data is erased."""
    return derive_key("user", tenant, user)


class Deletions:
    """The archive's fingerprints and erasures. It is thread-safe.

    Fingerprints are held in memory, so that deleted text stays out of requests even while the archive is failing.
    """

    def __init__(self, log: EventLog, person: Callable[[str], str], decode: Decode, blank: Blank | None) -> None:
        self._log, self._person, self._decode, self._blank = log, person, decode, blank
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._known: dict[str, _Known] = {}
        self._stamps: dict[str, str] = {}
        self._screens = LRUCache[tuple[str, str], Screen](_SCREENS)
        self.reread()

    def may_have(self, tenant: str) -> bool:
        """False if it is known, without a read, that no page of this tenant has been deleted."""
        return tenant in self._known or self._log.database.has_replicas

    def screen(self, tenant: str, user: str) -> Screen | None:
        """The screen that finds this end user's deleted pages, or None if they have none.

        It blocks only in a shared archive, where it checks for other replicas' deletions.
        """
        if self._log.database.has_replicas and self._log.state == "ok":
            with suppress(ArchiveError):  # No replica can delete anything while the database is down.
                self._catch_up(tenant)
        if tenant not in self._known:
            return None
        with self._lock:
            if (tenant, user) not in self._screens:
                # Format 1 stored a person under any one of their names, and knew no chat keys.
                keys = [self._key(tenant, user), *(f"old {self._key(tenant, name)}" for name in people.names(user))]
                own = [one for key in keys for one in self._known[tenant].get(key, ())]
                if not own:
                    return None
                self._screens[tenant, user] = Screen(own, self._decode, self._blank)
            return self._screens[tenant, user]

    def add(self, tenant: str, user: str, page_id: str, kept: Fingerprint, *, old_at: float | None = None) -> None:
        """Save a page's fingerprint. `old_at` is the time of a page that was deleted under format 1."""
        body = msgspec.json.encode(kept)
        key, owner = (
            derive_key("fingerprint", tenant, page_id, [one.key for one in kept.clauses]),
            "old " * bool(old_at) + self._key(tenant, user),
        )
        if not self._log.select(f"key = ? AND kind = '{Kind.FINGERPRINT}'", [key]):
            event = Event(Kind.FINGERPRINT, key, tenant, meta={"user": owner}, body=body)
            event.time = old_at or time.time()
            self._log.append([event]).result()
        self.reread(tenant)

    def note(self, tenant: str, erasure: Erasure) -> None:
        """Save an erasure."""
        body = msgspec.json.encode(erasure)
        self._log.append([Event(Kind.ERASURE, secrets.token_hex(16), tenant, time=erasure.time, body=body)]).result()

    def erasures(self, tenant: str) -> list[Erasure]:
        """A tenant's erasures. A damaged one is left out, and `verify` reports it."""
        events = self._log.select(f"kind = '{Kind.ERASURE}' AND tenant = ?", [tenant])
        return [msgspec.json.decode(body, type=Erasure) for _, body in self._log.reader.salvage(events) if body]

    def reread(self, tenant: str | None = None) -> None:
        """Take in the fingerprints that have been added to the archive, for one tenant or for all."""
        where = f"kind = '{Kind.FINGERPRINT}'" + " AND tenant = ?" * bool(tenant)
        with self._reading:
            events = self._log.reader.select(where, [tenant] if tenant else [])
            found = _by_owner(list(self._log.reader.salvage(events)))
            with self._lock:
                self._known = self._known | found
                self._screens.clear()

    def _catch_up(self, tenant: str) -> None:
        if self._stamps.get(tenant, "") != (stamp := self._log.stamp(Kind.FINGERPRINT, tenant)):
            self.reread(tenant)
            self._stamps[tenant] = stamp

    def _key(self, tenant: str, user: str) -> str:
        return user_key(tenant, self._person(user))


def _by_owner(bodies: Sequence[tuple[Event, bytes | None]]) -> dict[str, _Known]:
    found: dict[str, _Known] = {}
    for event, body in bodies:
        if body:
            known, owner = found.setdefault(event.tenant, {}), event.meta["user"]
            known[owner] = (*known.get(owner, ()), msgspec.json.decode(body, type=Fingerprint))
    return found
