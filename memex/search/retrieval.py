"""From a question to a recall, a list of hits or a page."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from memex.config.recall import IndexSettings, RecallPolicy
from memex.errors import BadInput
from memex.policies.pages import Page
from memex.policies.recall import lines
from memex.policies.recall import query as queries
from memex.policies.recall.matches import Floats, Matches
from memex.policies.recall.query import Query
from memex.policies.recall.selector import Selector, hits
from memex.policies.recall.shortlist import shortlist
from memex.policies.recall.subjects import worth_searching
from memex.policies.recall.tools import Filters, Hit, Opened, Opening
from memex.policies.situation import Recall, Situation
from memex.policies.text import dates
from memex.policies.text.triples import Fact, normal, resolve, subjects_in
from memex.search.gather import Gatherer, OtherSessions
from memex.search.hot.scoring import Part, match
from memex.search.scope import Pool
from memex.search.secrets import redact

_TOP_UP_S = 0.05
_IMPORT_PAGES, _TURN_PAGES = 16, 2
_FILTERED_CHUNKS = 100
_READ_CHARS, _SKIMMED_CHARS = 6000, 600
"""How much tool output the encoder reads for a search or a plain question, and for any other turn that asks."""
_AWAITED_TOKENS, _SHORTLIST_TOKENS = 250_000, 20_000


def _stated(parts: Sequence[Part], subjects: Sequence[str]) -> list[Fact]:
    return resolve(pair for part in parts for pair in part.index.triples(part.numbers, subjects))


def _without_idle_output(part: Part, query: Query, in_view: frozenset[str]) -> Part:
    is_step = np.array([part.index.pages[number].role == "tool" for number in part.numbers.tolist()], np.bool_)
    if not is_step.any():
        return part
    worth = worth_searching(match([part], query, None, in_view), query)
    return replace(part, numbers=part.numbers[worth | ~is_step])


@dataclass(frozen=True, slots=True)
class Retrieval:
    settings: IndexSettings
    gatherer: Gatherer

    def _own(self, pool: Pool, seconds: float, *, always: bool = True) -> Part:
        """The pool's own pages, with up to `seconds` spent on the vectors that they lack.

        Unless `always`, vectors are left to the background indexer where it has kept up: little has come in since the
        last question, and no more than the newest turn is new to the index.
        """
        hot = self.gatherer.hot
        index = hot.of_tree(pool.tenant, pool.tree, len(pool.pages))
        indexed = len(index.pages)
        numbers = index.follow(pool.pages)
        before, index.pages_when_asked = index.pages_when_asked, len(index.pages)
        if always or len(index.pages) - before >= _IMPORT_PAGES or len(index.pages) - indexed > _TURN_PAGES:
            self.gatherer.embeddings.fill(pool.tenant, index, numbers, seconds)
            hot.weigh(pool.tenant, pool.tree)
        return Part(index, numbers)

    def _early(self, pool: Pool, question: str) -> Part | None:
        """If too much is unindexed to wait for, return the indexed pages and those that have the question's words."""
        index = self.gatherer.hot.of_tree(pool.tenant, pool.tree, len(pool.pages))
        missing = index.missing(pool.pages)
        if sum(page.tokens for page in missing) <= _AWAITED_TOKENS:
            return None
        index.add([missing[at] for at in shortlist(missing, question, _SHORTLIST_TOKENS)])
        self.gatherer.hot.weigh(pool.tenant, pool.tree)
        return Part(index, index.add([page for page in pool.pages[:-1] if index.has(page)] + [pool.pages[-1]]))

    def _match(
        self,
        tenant: str,
        parts: list[Part],
        others: OtherSessions | None,
        query: Query,
        vector: Floats | None,
        seconds: float,
        in_view: frozenset[str],
        limit: int = 0,
    ) -> Matches | None:
        subjects = subjects_in(query.text) if self.settings.triples else []
        if others:
            parts = [self.gatherer.part(others, list(query.weights), vector, seconds, subjects, limit), *parts]
        if not (parts := [part for part in parts if len(part.numbers)]):
            return None
        matches = match(parts, query, vector, in_view)
        # Only a search has a limit, and it always asks.
        if vector is not None and seconds and (limit or query.asks) and len(lines.output_chunks(matches)):
            closely = limit or (query.looks_up and not lines.has_the_words(matches))
            for part in parts:
                self.gatherer.embeddings.sharpen(
                    tenant, part.index, part.numbers, vector, _READ_CHARS if closely else _SKIMMED_CHARS
                )
            matches = match(parts, query, vector, in_view)
        if subjects and (facts := _stated(parts, subjects)):
            standing = {
                fact.page_id: 1 if fact.current else -1 for fact in sorted(facts, key=lambda fact: fact.current)
            }
            ids = (part.index.pages[number].id for part in parts for number in part.numbers.tolist())
            matches = replace(matches, standing=np.array([standing.get(page_id, 0) for page_id in ids], np.float32))
        return matches

    def matches(
        self, pool: Pool, others: OtherSessions | None, situation: Situation, *, gated: bool = False
    ) -> tuple[Matches, Query] | None:
        """All pages in reach against the newest message. If `gated`, without the tool output that it has no use for."""
        query = queries.from_situation(situation)
        early = self._early(pool, query.text)
        query, vector = self.gatherer.embeddings.of_query(
            pool.tenant, query, self.gatherer.hot.chunker, load=early is None
        )
        patience_s = 0 if early or queries.is_step(situation) else self.settings.catch_up_s
        own = early or self._own(pool, patience_s, always=False)
        if pool.pages and pool.pages[-1].id in situation.in_view:
            # The question would be its own best match.
            own = replace(own, numbers=own.numbers[:-1])
        if gated and not queries.is_step(situation):
            own = _without_idle_output(own, query, situation.in_view)
        seconds = patience_s if len(pool.pages) == 1 else min(patience_s, _TOP_UP_S)
        matches = self._match(pool.tenant, [own], others, query, vector, seconds, situation.in_view)
        return (matches, query) if matches else None

    def recall(
        self, pool: Pool, others: OtherSessions | None, situation: Situation, policy: RecallPolicy, selector: Selector
    ) -> Recall:
        opens = not policy.gate or selector.gate.opens(situation)
        found = self.matches(pool, others, situation, gated=policy.gate) if opens else None
        return selector.select(*found, situation, policy) if found else Recall()

    def search(
        self,
        tenant: str,
        pool: Pool | None,
        others: OtherSessions | None,
        text: str,
        limit: int,
        filters: Filters,
        in_view: frozenset[str],
        patient: bool,
    ) -> list[Hit]:
        session = pool.session if pool else ""
        if named := filters.session:
            pool = pool if pool and named in (pool.session, pool.name) else None
            others = others and replace(others, only=lambda member: named in (member.session, member.name))
            if not (pool or (others and any(map(others.admits, others.group.newest())))):
                raise BadInput("there is no such session within reach; a search's results name theirs")
        query, vector = self.gatherer.embeddings.of_query(
            tenant, queries.from_text(text, time.time()), self.gatherer.hot.chunker
        )
        seconds = self.settings.catch_up_s if patient else _TOP_UP_S
        # The persistent index knows no filters, so it is asked for more.
        depth = limit if filters == Filters() else max(limit, _FILTERED_CHUNKS)
        own = [(not patient and self._early(pool, text)) or self._own(pool, seconds)] if pool else []
        matches = self._match(tenant, own, others, query, vector, seconds, in_view, depth)
        return hits(matches, query, limit, session, filters) if matches else []

    def facts(self, pool: Pool | None, others: OtherSessions | None, subject: str) -> list[Fact]:
        subjects = [normal(subject)]
        parts = [self.gatherer.part(others, (), None, 0, subjects)] if others else []
        return _stated([*parts, *([self._own(pool, 0)] if pool else [])], subjects)

    def open(self, pool: Pool | None, others: OtherSessions | None, asked: Opening) -> Opened:
        if pool and (own := _named(pool.pages, asked)):
            return Opened([(page, page.text) for page in own], "", _day_said(own[0], pool.pages))
        if others and isinstance(asked.name, str) and (found := self.gatherer.find(others, asked.name)):
            member, page = found
            session = others.group.pages(member)
            pages = (asked.around and _named(session, asked)) or [page]
            texts = [(page, redact(page.text) if others.in_workspace else page.text) for page in pages]
            return Opened(texts, member.session, _day_said(pages[0], session))
        raise BadInput("there is no such page; search to find one")


def _day_said(page: Page, session: Sequence[Page]) -> int:
    """The day of the newest timestamp up to this page, among those that were archived with it, or else that day."""
    archived = int(page.time // dates.DAY_S)
    before = (one for one in reversed(session) if one.position <= page.position)
    together = takewhile(lambda one: one.time // dates.DAY_S == archived, before)
    stamps = (dates.stamp(one.messages[0].text).day for one in together if one.role != "tool" and not one.deleted)
    return next(filter(None, stamps), archived)


def _named(pages: Sequence[Page], asked: Opening) -> Sequence[Page]:
    name = asked.name
    places = [
        at
        for at, page in enumerate(pages)
        if (page.id == name if isinstance(name, str) else page.position < name.stop and page.end > name.start)
    ]
    return pages[max(0, places[0] - asked.around) : places[-1] + asked.around + 1] if places else ()
