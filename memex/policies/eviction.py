"""Choosing what an epoch keeps: the task, the newest user message, the newest steps, then a trail of receipts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from memex.policies import tokens
from memex.policies.budget import Budget
from memex.policies.catalog import catalog
from memex.policies.materializer import BRIDGE_TOKENS
from memex.policies.pages import Page
from memex.policies.quoting import quote
from memex.policies.receipts import head_and_tail, receipts, shorten
from memex.policies.views import NO_TASK, Edit, History

_VERBATIM_SHARE = 0.75
"""Of the low-water mark; the rest keeps older steps with receipts for their results."""
_CATALOG_SHARE = 0.04
_OPENING_SHARE = 0.25
_OPENING_PAGES = 64


@dataclass(frozen=True, slots=True)
class Selection:
    """The outcome of an eviction."""

    cut: int
    pinned: tuple[int, ...]
    edits: dict[int, Edit]


def select(
    history: History, budget: Budget, facts: Sequence[str], tool_names: tuple[str, ...], *, to_low_water: bool
) -> Selection:
    """Keep all that the client sent if it fits and `to_low_water` is false; else cut to the low-water mark."""
    return _Eviction(history, budget, tool_names).run(facts, to_low_water)


class _Eviction:
    """Works in page indexes. `room` is what is still free below the high-water mark."""

    def __init__(self, history: History, budget: Budget, tool_names: tuple[str, ...]) -> None:
        self.history, self.pages, self.budget, self.tool_names = history, history.pages, budget, tool_names
        self.last = len(self.pages) - 1
        self.floor = min(history.page_index(history.floor), self.last)
        self.edits: dict[int, Edit] = {}
        self.kept: set[int] = set()
        fixed = budget.preamble_tokens + (budget.tool_tokens if tool_names else 0)
        self.room = budget.high_water(bool(tool_names)) - fixed

    def run(self, facts: Sequence[str], to_low_water: bool) -> Selection:
        notes = [quote("facts", "Standing facts for this conversation.", "\n".join(facts))] if facts else []
        self.room -= sum(tokens.count(note) + BRIDGE_TOKENS for note in notes)
        newest = self._keep_newest_user()
        task = self._keep_task(newest)
        movable = self.room + sum(self._size(index) for index in newest if index != task)
        catalog_tokens = max(0, min(self.budget.policy.catalog_tokens, max(int(movable * _CATALOG_SHARE), 100)))
        if not to_low_water and self._all_fits(catalog_tokens if self.floor else 0):
            cut = self.floor
        else:
            self._keep_newest_step(catalog_tokens)
            cut = self._keep_tail(movable, catalog_tokens)
        gone = [page for index, page in enumerate(self.pages[:cut]) if index not in self.kept]
        room = min(catalog_tokens, self.room - BRIDGE_TOKENS)
        notes.append(catalog(gone, room, self.tool_names, self.pages[-1].time, self.history.digests))
        if text := "\n\n".join(filter(None, notes)):
            at = NO_TASK if task is None else self.pages[task].position
            self.edits[at] = replace(self.edits.get(at, Edit()), append=text)
        if not gone:
            return Selection(0, (), self.edits)
        pinned = [entry.position for index in sorted(self.kept) if index < cut for entry in self.pages[index].entries]
        return Selection(self.pages[cut].position, tuple(pinned), self.edits)

    def _size(self, index: int, edits: dict[int, Edit] | None = None) -> int:
        edits = self.edits if edits is None else edits
        return sum(self.budget.size(entry, edits.get(entry.position)) for entry in self.pages[index].entries)

    def _keep(self, index: int) -> None:
        if index not in self.kept:
            self.kept.add(index)
            self.room -= self._size(index) + BRIDGE_TOKENS

    def _keep_newest_user(self) -> list[int]:
        """The newest user message, and any newer words of the user that came beside tool results."""
        found: list[int] = []
        for index in range(self.last, -1, -1):
            page = self.pages[index]
            if _is_user(page):
                found.append(index)
                break
            if not found and index < self.last and any(entry.message.from_user for entry in page.entries):
                self.edits |= receipts(page, self.budget)
                found.append(index)
        for index in found:
            self._keep(index)
        return found

    def _keep_task(self, newest: list[int]) -> int | None:
        """Pin the user messages that open the conversation; return the last of them, which carries the notes."""
        first = next((index for index, page in enumerate(self.pages) if _is_user(page)), None)
        if first is None:
            return None
        page = self.pages[first]
        # A document pasted as the first message must not crowd out all that follows it for ever.
        if first not in newest and self._size(first) > max(self.room * 0.85, self.budget.limit * _OPENING_SHARE):
            stand_in = head_and_tail(page.entries[0].message.text, page, max(self.room * 2 // 5, 200))
            self.edits[page.position] = Edit(text=stand_in)
        self._keep(first)
        # Agents send their context as user messages ahead of the task, and a compaction's summary after it.
        run = self._user_run(first + 1)
        allowance = self.room * _OPENING_SHARE
        for index in reversed([*run, *(self._user_run(self.floor) if self.floor > first else ())]):
            if index not in self.kept and self._size(index) <= allowance:
                allowance -= self._size(index)
                self._keep(index)
        return max((index for index in run if index in self.kept), default=first)

    def _user_run(self, start: int) -> range:
        end = start
        while end <= min(self.last, start + _OPENING_PAGES) and _is_user(self.pages[end]):
            end += 1
        return range(start, end)

    def _all_fits(self, catalog_tokens: int) -> bool:
        room = self.room
        for index in range(self.last, self.floor - 1, -1):
            room -= 0 if index in self.kept else self._size(index)
            if room < catalog_tokens:
                return False
        self.room = room
        return True

    def _keep_newest_step(self, catalog_tokens: int) -> None:
        if self.last not in self.kept and self._size(self.last) + BRIDGE_TOKENS > self.room:
            # Half of the room, so that the next few steps fit behind it.
            self.edits |= shorten(self.pages[-1], (self.room - catalog_tokens) // 2, self.budget)
        self._keep(self.last)

    def _keep_tail(self, movable: int, catalog_tokens: int) -> int:
        """Walk back from the newest page until the low-water mark is reached; return the cut."""
        recall = self.budget.policy.recall
        mark = movable * self.budget.policy.low_water + (recall.budget_tokens if recall.selector == "rule" else 0)
        ceiling = movable - min(self.budget.recall_tokens, movable * 3 // 5) - catalog_tokens
        mark = min(mark - catalog_tokens, ceiling)
        cut, verbatim = self.last, True
        while cut > self.floor:
            index, used = cut - 1, movable - self.room
            if index not in self.kept:
                size = self._size(index)
                # "Do that" needs the message before it, even a long one.
                follows = cut == self.last and _is_user(self.pages[cut]) and used + size <= min(ceiling, movable / 2)
                verbatim = verbatim and (follows or used + size <= mark * _VERBATIM_SHARE)
                edits = {} if verbatim else receipts(self.pages[index], self.budget)
                size = self._size(index, edits)
                if not verbatim and used + size > mark:
                    break
                self.edits |= edits
                self.room -= size
            cut = index
        return cut


def _is_user(page: Page) -> bool:
    return page.entries[0].message.role == "user"
