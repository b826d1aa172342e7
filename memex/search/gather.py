"""Gathering what a query may see of many sessions: the newest in memory, and the best of the rest from disk."""

import time
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memex.policies.pages import Page
from memex.policies.recall.matches import OUTPUT, Floats, Ints
from memex.search.disk.base import Held, VectorStore, key_of
from memex.search.health import Health
from memex.search.hot.cache import HotIndexes
from memex.search.hot.index import Index
from memex.search.hot.scoring import Part
from memex.search.models.embedding import Embeddings
from memex.search.scope import Pool
from memex.search.workspaces import NEAR_SESSIONS, REPLY_S, Group, Member

FAR_CHUNKS = 12
"""How many chunks a search takes from disk by words, and how many by vector. Each costs the reading of a page."""
_FAR_TERMS = 12
_PAGES_PER_CHUNK, _PAGES_PER_SUBJECT = 2, 64
_PROMPT_S = 10
"""How long after a request the archive is likely to get its reply."""
_FAR_TOKENS = 3_000_000


@dataclass(frozen=True, slots=True)
class OtherSessions:
    """The sessions that one query may see beside its own."""

    group: Group
    name: object
    """The key of its in-memory index among the tenant's indexes."""
    in_workspace: bool
    """True for a workspace, which hides secrets and abandoned branches. False for all of a tenant's sessions."""
    asker: Pool | None = None
    output: bool = True
    """Whether tool output may come back."""
    only: Callable[[Member], bool] = lambda _: True

    def admits(self, member: Member | None) -> bool:
        return (
            member is not None
            and self.only(member)
            and (not self.in_workspace or self.group.shares(member, self.asker))
        )


class _Held(NamedTuple):
    owner: "weakref.ref[Index]"
    numbers: Ints
    tokens: int
    whole: bool
    answered: bool
    read: float


@dataclass(frozen=True, slots=True)
class Gatherer:
    store: VectorStore
    hot: HotIndexes
    embeddings: Embeddings
    health: Health
    hot_tokens: int

    def _hold(self, others: OtherSessions, member: Member, index: Index) -> _Held:
        held: _Held | None = member.held
        now = time.monotonic()
        # The longer a reply has been awaited, the less often the archive is asked for it.
        awaited = held and not held.answered and held.read < member.moved + REPLY_S
        awaited = awaited and held and now - held.read >= (held.read - member.moved - _PROMPT_S) / 8
        if held is None or held.owner() is not index or awaited:
            pages = others.group.pages(member)
            start, tokens = len(pages), 0
            while start and tokens < self.hot_tokens:
                start -= 1
                tokens += pages[start].tokens
            answered = bool(pages) and pages[-1].messages[-1].role == "assistant"
            held = member.held = _Held(weakref.ref(index), index.add(pages[start:]), tokens, not start, answered, now)
        return held

    def _near(self, others: OtherSessions, index: Index) -> tuple[list[tuple[Member, Ints]], bool]:
        """Return the sessions that are searched in memory, newest first, and whether they hold all that may be seen."""
        near, tokens, whole = list[tuple[Member, Ints]](), 0, True
        for member in others.group.newest():
            if others.admits(member):
                if tokens >= self.hot_tokens or len(near) >= NEAR_SESSIONS:
                    return near, False
                held = self._hold(others, member, index)
                near.append((member, held.numbers))
                tokens, whole = tokens + held.tokens, whole and held.whole
        return near, whole

    def _load(self, others: OtherSessions, rows: Sequence[Held], index: Index) -> list[tuple[Member, Page]]:
        """Each page that the query may see, with the newest session through which it may."""
        group, wanted = others.group, []
        for row, sessions in rows:
            members = sorted(filter(None, map(group.members.get, sessions)), key=lambda member: -member.moved)
            if member := next(filter(others.admits, members), None):
                known = index.page(row.id)
                wanted.append((member, row, known if known and known.entries[-1].id.startswith(row.version) else None))
        placed = [row for _, row, known in wanted if not known and row.place]
        read = group.source.pages_at(group.tenant, [row.place for row in placed]) if placed else []
        pages = {page.id: page for page in read if page}
        loaded = []
        for member, row, known in wanted:
            if not (known or row.id in pages):
                # Its place was a hint, and the archive has moved it.
                pages |= {page.id: page for page in group.pages(member)}
            if page := known or pages.get(row.id):
                loaded.append((member, page))
        return loaded

    def _far(
        self,
        others: OtherSessions,
        index: Index,
        terms: Sequence[int],
        vector: Floats | None,
        subjects: Collection[str],
        depth: int,
    ) -> list[tuple[Member, Ints]]:
        tenant, shelves = others.group.tenant, others.group.shelves
        rows: list[Held] = []
        with self.health.guard("index"):
            found = self.store.search(tenant, shelves, index.rarest(terms, _FAR_TERMS), vector, depth)
            rows += self.store.linked(tenant, list({*found.by_words, *found.by_vector}), shelves, _PAGES_PER_CHUNK)
            keys = [key_of(tenant, "subject", subject) for subject in subjects]
            rows += self.store.linked(tenant, keys, shelves, _PAGES_PER_SUBJECT)
        loaded = self._load(others, rows, index)
        loaded.sort(key=lambda pair: (pair[1].time, pair[1].position), reverse=True)
        numbers = index.add([page for _, page in loaded])
        self.embeddings.fill(tenant, index, numbers, 0)
        return [(member, numbers[at : at + 1]) for at, (member, _) in enumerate(loaded)]

    def _index(self, others: OtherSessions) -> Index:
        # Sessions that have aged out and pages from disk pile up in it, until it starts afresh.
        cap_tokens = 4 * self.hot_tokens + _FAR_TOKENS
        return self.hot.of_group(others.group.tenant, others.name, others.in_workspace, cap_tokens)

    def part(
        self,
        others: OtherSessions,
        terms: Sequence[int],
        vector: Floats | None,
        seconds: float,
        subjects: Collection[str] = (),
        hits: int = 0,
    ) -> Part:
        """Collect the other sessions' pages, oldest first, enough for `hits` results. Embedding gets `seconds`."""
        tenant, index = others.group.tenant, self._index(others)
        found, whole = self._near(others, index)
        if found:
            self.embeddings.fill(tenant, index, np.concatenate([some for _, some in reversed(found)]), seconds)
        if not whole:
            found += self._far(others, index, terms, vector, subjects, max(FAR_CHUNKS, hits))
        self.hot.weigh(tenant, others.name, in_workspace=others.in_workspace)
        found.reverse()
        numbers = np.concatenate([np.empty(0, np.intp), *(some for _, some in found)])
        owners = np.arange(len(found)).repeat([len(some) for _, some in found])
        # A page that several sessions hold counts once, as the newest one's.
        last = np.full(len(index.pages), -1)
        last[numbers] = np.arange(len(numbers))
        keep = last[numbers] == np.arange(len(numbers))
        if not others.output:
            keep &= index.kinds(numbers) != OUTPUT
        if (asker := others.asker) and any(member.tree == asker.tree for member, _ in found):
            keep &= ~np.isin(numbers, index.numbers(frozenset(page.id for page in asker.pages)))
        owners = owners[keep]
        return Part(index, numbers[keep], lambda at: found[owners[at]][0].session)

    def find(self, others: OtherSessions, page_id: str) -> tuple[Member, Page] | None:
        index = self._index(others)
        near, whole = self._near(others, index)
        wanted = index.numbers(frozenset([page_id]))
        for member, numbers in near:
            if number := [number for number in wanted if number in numbers]:
                return member, index.pages[number[-1]]
        if not whole:
            with self.health.guard("index"):
                return next(iter(self._load(others, self.store.held(others.group.tenant, page_id), index)), None)
        return None
