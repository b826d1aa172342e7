"""Choosing what an epoch keeps: the newest step, the thread, the tail, and then what is known of all that left."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from statistics import median_low

from memex.policies import tokens
from memex.policies.budget import Budget
from memex.policies.catalog import catalog
from memex.policies.keep import thread, working_set
from memex.policies.keep.excerpts import named_sections
from memex.policies.keep.holds import LEAD_TOKENS, Hold, Holder
from memex.policies.keep.lines import Shown, texts_of
from memex.policies.keep.thread import Claim
from memex.policies.keep.trail import trail
from memex.policies.materializer import BRIDGE_TOKENS
from memex.policies.views import NO_TASK, Edit, History

_FIRM_SHARE = 0.7
"""Of the room. The thread may take this much, so that the newest step has the rest."""
WORDS_SHARE = 0.25
_STUB_TOKENS = 300
"""Every message that stays gets this much before any gets more."""
_CATALOG_SHARE = 0.04
_BRIEF_TOKENS = 240
LEAST_REST_SHARE = 0.5
"""Of the low-water mark, for the tail and what left, however large the user's words and the newest step are."""
TAIL_SHARE, _TRAIL_SHARE = 0.25, 0.2
"""Of that. The working set has the remainder."""
_PASTE_SHARE = 0.75
_MOST_SHARE = 0.65
"""Of the room. Lines that are very likely to be used may fill it this far past the low-water mark."""
_EPOCH_STEPS = 10
"""But they leave room for so many steps of the usual size."""
_TRAILING_PAGES = 8


@dataclass(frozen=True, slots=True)
class Selection:
    """The outcome of an eviction."""

    cut: int
    pinned: tuple[int, ...]
    edits: dict[int, Edit]
    lacks: str = ""
    """The part of the thread that did not fit, if any."""


def select(
    history: History, budget: Budget, head: Sequence[str], pinned: Sequence[int], *, to_low_water: bool
) -> Selection:
    """Keep all that the client sent if it fits and `to_low_water` is false; else cut to the low-water mark.

    The blocks of `head` go behind the first message. `pinned` is what the last epoch kept ahead of its tail.
    """
    return _Eviction(history, budget, pinned).run(head, to_low_water)


class _Eviction:
    """Works in page indexes. `room` is what is still free below the high-water mark."""

    def __init__(self, history: History, budget: Budget, pinned: Sequence[int]) -> None:
        self.history, self.pages, self.budget = history, history.pages, budget
        self.thread = thread.read(history, pinned, budget.policy.keep)
        self.holder = Holder(history, budget, self.thread)
        self.last = len(self.pages) - 1
        self.floor = min(history.page_index(history.floor), self.last)
        self.held: dict[int, Hold] = {}
        self.cut = self.last + 1
        with_tools = bool(budget.tool_names)
        self.room = budget.high_water(with_tools) - budget.preamble_tokens - budget.tool_tokens * with_tools

    def run(self, head: Sequence[str], to_low_water: bool) -> Selection:
        self.room -= sum(tokens.count(block) + BRIDGE_TOKENS for block in head)
        policy, firm = self.budget.policy, [claim for claim in self.thread.claims if claim.firm]
        sizes = (self.holder.whole(index).size for index in range(self.last, self.floor - 1, -1))
        totals = accumulate(sizes, initial=LEAD_TOKENS if self.floor else 0)
        if whole := not to_low_water and all(total <= self.room for total in totals):
            self._extend_tail(self.floor, self.room)
        elif self.thread.newest is not None:
            self._hold(self.thread.newest, self.holder.whole(self.thread.newest))
        start, newest = self._newest_step(), self.held.get(self.thread.newest or 0)
        reserve = 0 if whole else min(self._unheld(range(start, self.last + 1)), self.room * (1 - _FIRM_SHARE))
        reserve = max(reserve, 0 if whole else sum(self.holder.least(i) for i in range(start, self.last + 1)))
        self._admit(firm, self.room - int(reserve))
        movable = self.room + (newest.size if newest and self.thread.newest == self.last else 0)
        mark = movable * policy.low_water + self.budget.longer_tail_tokens
        spare = min(self.budget.recall_tokens, movable * 3 // 5)
        catalog_tokens = max(0, min(policy.catalog_tokens, max(int(movable * _CATALOG_SHARE), 100)))
        if not whole:
            self._keep_newest_step(start, catalog_tokens, movable)
        words = min(max(movable * WORDS_SHARE, mark / 2), self.room - spare - catalog_tokens)
        self._admit([claim for claim in self.thread.claims if not claim.firm], int(words))
        rest = max(mark - (movable - self.room), mark * LEAST_REST_SHARE) - catalog_tokens
        rest = min(rest, movable * _CATALOG_SHARE * 2) if whole else rest
        rest = max(0, int(min(rest, self.room - spare - catalog_tokens)))
        headroom = max(spare, int(movable * (1 - _MOST_SHARE)), _EPOCH_STEPS * self._usual_step())
        archive = self._archive(rest, min(catalog_tokens, self.room - LEAD_TOKENS), self.room if whole else headroom)
        self._fill_with_paste(movable, spare, rest - tokens.count(archive))
        return self._selection(head, archive, firm)

    def _usual_step(self) -> int:
        starts = [self.history.page_at(step.position) for step in self.thread.steps[-4 * _EPOCH_STEPS :]]
        sizes = [sum(page.tokens for page in self.pages[start:end]) for start, end in pairwise(starts)]
        return median_low(sizes or [0])

    def _unheld(self, indexes: Iterable[int]) -> int:
        return sum(self.holder.whole(index).size for index in indexes if index not in self.held)

    def _cost(self, index: int, hold: Hold | None) -> int:
        """A page ahead of the tail may need a message of ours before it."""
        return 0 if hold is None else hold.size + (hold.lead_tokens if index < self.cut else 0)

    def _hold(self, index: int, hold: Hold) -> None:
        self.room -= self._cost(index, hold) - self._cost(index, self.held.get(index))
        self.held[index] = hold
        for other in self.holder.partners(index):
            if other not in self.held:
                self._hold(other, self.holder.bare(other))

    def _price(self, index: int, hold: Hold) -> int:
        partners = (other for other in self.holder.partners(index) if other not in self.held and other != index)
        more = sum(self._cost(other, self.holder.bare(other)) for other in partners)
        return self._cost(index, hold) - self._cost(index, self.held.get(index)) + more

    def _admit(self, claims: Sequence[Claim], allowance: int) -> None:
        """In order of worth: a stub of each, then as many as possible whole, then more of the firm ones."""
        floor, admitted, misses = self.room - allowance, [], 0
        for claim in (claim for claim in claims if claim.index < self.cut):
            if claim.index not in self.held:
                if self._price(claim.index, stub := self.holder.part(claim, _STUB_TOKENS)) > self.room - floor:
                    if (misses := misses + 1) > _TRAILING_PAGES and not claim.firm:
                        break
                    continue
                self._hold(claim.index, stub)
            admitted.append(claim)
        for claim in admitted:
            wanted = self.holder.part(claim)
            if not self.held[claim.index].complete and self._price(claim.index, wanted) <= self.room - floor:
                self._hold(claim.index, wanted)
        for claim in (claim for claim in admitted if claim.firm and not self.held[claim.index].complete):
            larger = self.holder.part(claim, self.held[claim.index].size + (self.room - floor) // 2)
            if 0 < self._price(claim.index, larger) <= self.room - floor:
                self._hold(claim.index, larger)

    def _newest_step(self) -> int:
        """Its first page: the last call, with any notices that trail its results; or the newest user message."""
        index = self.last
        while index > max(self.floor, self.last - _TRAILING_PAGES) and self.pages[index].role in ("user", "system"):
            index -= 1
        page = self.pages[index]
        is_step = page.role == "tool" or page.end in self.thread.outputs
        return index if is_step or index == self.last or page.role != "assistant" else index + 1

    def _keep_newest_step(self, start: int, catalog_tokens: int, movable: int) -> None:
        indexes = range(start, self.last + 1)
        free = self.room + sum(self._cost(index, self.held.get(index)) for index in indexes) - LEAD_TOKENS
        holds = {index: self.holder.whole(index) for index in indexes}
        for index in sorted(indexes, key=lambda index: -holds[index].size):
            others = sum(hold.size for other, hold in holds.items() if other != index)
            if others + holds[index].size > free and index != self.thread.newest:
                # Half of the room, so that the next few steps fit behind it.
                holds[index] = self.holder.shortened(index, max(free - others - catalog_tokens, free // 4) // 2)
        self._move_cut(start, holds)
        if self.pages[start].role == "user" and start > self.floor:
            # "Do that" needs the message before it, even a long one.
            spare = min(self.budget.recall_tokens, movable * 3 // 5) + catalog_tokens
            self._extend_tail(start - 1, min(self.room - spare, self.room - movable // 2))

    def _move_cut(self, cut: int, holds: dict[int, Hold]) -> None:
        self.room += sum(self._cost(index, self.held.pop(index, None)) for index in holds)
        self.room += self._opening_tokens(self.cut) - self._opening_tokens(cut)
        self.cut = cut
        self.held |= holds
        self.room -= sum(hold.size for hold in holds.values())
        for index, hold in holds.items():
            self._hold(index, hold)

    def _opening_tokens(self, cut: int) -> int:
        return self.holder.whole(cut).lead_tokens if 0 < cut <= self.last else 0

    def _extend_tail(self, stop: int, allowance: float) -> int:
        """Walk back a step at a time, no further than `stop`. Returns the tokens that this took."""
        before, holds, price = self.room, dict[int, Hold](), 0
        for index in range(self.cut - 1, stop - 1, -1):
            page, holds[index] = self.pages[index], self.holder.whole(index)
            price += self._price(index, holds[index]) - holds[index].lead_tokens * (index not in self.held)
            if before - self.room + price > allowance:
                break
            if index == stop or not (page.role == "system" or page.position in self.thread.outputs):
                self._move_cut(index, holds)
                holds, price = {}, 0
        return before - self.room

    def _archive(self, rest: int, catalog_tokens: int, headroom: int) -> str:
        """Share `rest` between the tail and the blocks on what has left. Returns those blocks."""
        before = self.pages[self.cut].position
        acted = any(step.actions and not step.by_user for step in self.thread.steps if step.position < before)
        rest -= self._extend_tail(self.floor, (rest - LEAD_TOKENS) * (TAIL_SHARE if acted else 1))
        if acted and not self.history.digests:
            # The trail and the working set say more for their size.
            rest, catalog_tokens = rest + max(0, catalog_tokens - _BRIEF_TOKENS), min(catalog_tokens, _BRIEF_TOKENS)
        text = self._blocks(rest if acted else 0, catalog_tokens, headroom)
        unused = rest + catalog_tokens - tokens.count(text) - LEAD_TOKENS
        if (
            acted
            and unused > rest / 4 + catalog_tokens
            and (took := self._extend_tail(self.floor, unused - catalog_tokens))
        ):
            text = self._blocks(rest - took, catalog_tokens, headroom)
        self.room -= tokens.count(text) + 2
        return text

    def _blocks(self, rest: int, catalog_tokens: int, headroom: int) -> str:
        """The catalog, the trail and the working set. What the last takes beyond `rest` leaves `headroom` free."""
        history, budget, cut = self.history, self.budget, self.pages[self.cut].position
        steps = [step for step in self.thread.steps if step.position < cut]
        told, since = (
            trail(steps, int(rest * _TRAIL_SHARE / (1 - TAIL_SHARE)), budget.policy.keep) if rest else ("", None)
        )
        gone = [page for index, page in enumerate(self.pages[: self.cut]) if not self._is_whole(index)]
        older = [page for page in gone if since is None or page.position < since] or gone[:1]
        listed = catalog(older, catalog_tokens, budget.tool_names, self.pages[-1].time, history.digests)
        room = min(rest + catalog_tokens - tokens.count(f"{listed}\n\n{told}") - 4, rest)
        if not steps or room <= 0:
            return "\n\n".join(filter(None, (listed, told)))
        most = max(room, self.room - headroom - tokens.count(told) - catalog_tokens)
        shown = Shown([told, *(text for hold in self.held.values() for m in hold.messages for text in texts_of(m))])
        plan = (self.pages[claim.index].text for claim in self.thread.claims if claim.kind == "plan")
        asked = "\n".join((*plan, self.thread.task))
        files = working_set.at_eviction(self.thread.steps, shown, asked, (room, most), budget.weights)
        return "\n\n".join(filter(None, (listed, told, files)))

    def _is_whole(self, index: int) -> bool:
        return index in self.held and not self.held[index].edits

    def _fill_with_paste(self, movable: int, spare: int, unused: int) -> None:
        """Give the newest message that was cut what is left. While it is being worked on, give it much more."""
        typed = sorted({c.index: c for c in self.thread.claims if self.pages[c.index].role == "user"}.items())
        for index, claim in reversed(typed):
            if index < self.cut and index in self.held and not self.held[index].complete:
                in_use = index >= typed[-2:][0][0] or named_sections(self.pages[index].text, self.thread.task)
                more = min(self.room - spare, self.room - int(movable * (1 - _PASTE_SHARE)) if in_use else unused)
                larger = self.holder.part(claim, self.held[index].size + more)
                if more > _STUB_TOKENS and self._price(index, larger) <= self.room:
                    self._hold(index, larger)
                return

    def _selection(self, head: Sequence[str], archive: str, firm: Sequence[Claim]) -> Selection:
        edits = {at: edit for hold in self.held.values() for at, edit in hold.edits.items()}
        ahead = sorted(index for index in self.held if index < self.cut)
        pinned = [at for index in ahead for at in self.held[index].positions]
        cut = self.pages[self.cut].position
        for before, at in zip(pinned, [*pinned[1:], cut], strict=True) if pinned else ():
            room = self.held[self.history.page_at(at)].lead_tokens
            if at > before + 1 and room and (lead := self.holder.lead(before + 1, at, room)):
                edits[at] = replace(edits.get(at, Edit()), lead=lead)
        first = next((page.position for page in self.pages if page.role == "user"), NO_TASK)
        first = first if (first in pinned or first >= cut) and not self.history.is_absent(first) else NO_TASK
        carriers = [at for at in pinned if self.holder.carries(at, edits.get(at))]
        for at, text in (*((first, block) for block in head), (carriers[-1] if carriers else first, archive)):
            edits |= {at: edits.get(at, Edit()).with_more(text)} if text else {}
        short = (c for c in firm if c.kind != "words" and not self.holder.meets(c, self.held.get(c.index)))
        lacks = next((claim.kind for claim in short if claim.kind != "task" or claim is firm[0]), "")
        lost = any(claim.index > firm[0].index and claim.index not in self.held for claim in firm)
        lacks = lacks or "task" * lost
        if len(pinned) == cut:
            return Selection(0, (), edits, lacks)
        return Selection(cut, tuple(pinned), edits, lacks)
