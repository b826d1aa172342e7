"""Checking the whole archive: every body against its checksum, and every reference against what is there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from memex.errors import ArchiveDamaged, BadInput
from memex.policies.pages import page_id
from memex.store.archive import Archive
from memex.store.log.events import Event, Kind
from memex.store.log.reading import Reader, describe
from memex.store.tree.matching import node_id

_MOST_PROBLEMS = 10_000
_ON_MESSAGES = (Kind.HEAD, Kind.PREAMBLE, Kind.SPELLING, Kind.NOTES, Kind.PLAN, Kind.DIGEST)


@dataclass(frozen=True, slots=True)
class Problem:
    tenant: str
    page: str | None
    """The page that is damaged or missing, or on which the damaged record hangs."""
    sessions: tuple[str, ...]
    """The sessions that hold that page."""
    message: str


@dataclass(slots=True)
class Report:
    records: int = 0
    pages: int = 0
    """Messages, each of which has a page id."""
    problem_count: int = 0
    problems: list[Problem] = field(default_factory=list)
    """The first ten thousand."""

    @property
    def ok(self) -> bool:
        return not self.problem_count

    def add(self, problem: Problem) -> None:
        self.problem_count += 1
        if len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(problem)


def verify(archive: Archive, tenants: Sequence[str] | None = None) -> Report:
    """Read everything, as it stood at one moment, and change nothing. Memory grows with the largest tree only."""
    report = Report()
    archive.log.flush()
    with archive.log.database.snapshot() as query:
        reader = Reader(query)
        for tenant, tree_id in query("SELECT DISTINCT tenant, tree FROM events ORDER BY tenant, tree", ()):
            if tenants is not None and tenant not in tenants:
                continue
            try:
                events = reader.of_tree(tenant, tree_id)
            except ArchiveDamaged as error:
                report.add(Problem(tenant, None, (), f"The conversation {tree_id} cannot be read. {error}"))
                continue
            check = _TreeCheck(archive, events)
            report.records += len(events)
            report.pages += len(check.messages)
            for event, body in reader.salvage(events):
                for key, message in check.problems(event, body):
                    report.add(Problem(tenant, page_id(key) if key else None, check.holders(key), message))
    return report


class _TreeCheck:
    def __init__(self, archive: Archive, events: Sequence[Event]) -> None:
        self._decode = archive.decode
        self.messages = {event.key: event for event in events if event.kind == Kind.MESSAGE}
        self._plans = {event.key for event in events if event.kind == Kind.PLAN}
        self._heads = {event.session: event.parent for event in events if event.kind == Kind.HEAD}
        self._holders: dict[str, list[str]] | None = None
        self._missing: set[str] = set()

    def problems(self, event: Event, body: bytes | None) -> Iterator[tuple[str, str]]:
        """The key of the message concerned, and what is wrong."""
        own = event.key if event.kind == Kind.MESSAGE else event.parent
        try:
            if body is None or (event.kind == Kind.MESSAGE and not self._is_itself(event, body)):
                yield own, f"{describe(event)} is damaged."
            for key in self._needs(event):
                if key not in self.messages and key not in self._missing:
                    self._missing.add(key)
                    yield key, f"Page {page_id(key)} is missing. {describe(event)} names it."
            if event.kind == Kind.PLAN and event.meta["base"] and event.meta["base"] not in self._plans:
                yield own, f"{describe(event)} builds on a plan that is missing."
        except (KeyError, ValueError, BadInput):
            yield own, f"{describe(event)} is damaged."

    def _is_itself(self, event: Event, body: bytes) -> bool:
        """Whether a message still hashes to its id.

        The id covers all earlier messages, so this proves their order too.
        """
        message, parent = self._decode(event.meta["dialect"], body), self.messages.get(event.parent)
        placed = parent is None or event.position == parent.position + 1
        if "deleted" in event.meta:
            placed &= message.content_hash.hex() == event.meta["deleted"]
            message = replace(message, content_hash=bytes.fromhex(event.meta["digest"]))
        return (
            placed
            and node_id(event.parent, message) == event.key
            and message.content_hash.hex() == event.meta["digest"]
        )

    def _needs(self, event: Event) -> list[str]:
        """The ids of the messages that must exist for this event.

        A plan needs only its parent. Its receipts and catalog name only earlier messages, so an unbroken chain has all.
        """
        if event.kind == Kind.JUMP:
            return [event.meta["to"]]
        if event.kind in _ON_MESSAGES or (event.kind == Kind.MESSAGE and event.position):
            return [event.parent]
        return []

    def holders(self, key: str) -> tuple[str, ...]:
        if self._holders is None:
            self._holders = {}
            for session, at in self._heads.items():
                while session not in self._holders.setdefault(at, []):
                    self._holders[at].append(session)
                    at = self.messages[at].parent if at in self.messages else at
        return tuple(self._holders.get(key, ()))
