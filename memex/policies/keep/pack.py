"""Chooses the pages that stay as messages.

The promised pages, which every view must hold, and the newest step come first. Then come the other candidates in order
of worth, and then the tail. `eviction.select` calls the methods of `Packer` in that order.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from memex.policies import tuning
from memex.policies.keep.candidates import Candidate, Why
from memex.policies.keep.excerpts import named_sections
from memex.policies.keep.holds import Hold, Holder
from memex.policies.keep.shares import Shares
from memex.policies.transcript.turns import Transcript, reply_before


@dataclass(frozen=True, slots=True)
class Packed:
    """The pages that stay, by index."""

    cut: int
    """The index of the tail's first page."""
    holds: Mapping[int, Hold]
    why: Mapping[int, Why]
    room: int
    """The tokens that are still free, after allowing for a short note on each gap."""
    lacks: str
    """The promised part that did not fit, if any."""


class Packer:
    """Fills one view. `room` is the number of tokens that are still free."""

    def __init__(self, transcript: Transcript, holder: Holder, candidates: Sequence[Candidate], room: int) -> None:
        history = transcript.history
        self._transcript, self._pages, self._holder, self._candidates = transcript, history.pages, holder, candidates
        self._last = len(self._pages) - 1
        self._floor = min(history.page_index(history.floor), self._last)
        self._newest = transcript.typed[-1] if transcript.typed else None
        self._holds, self._why = dict[int, Hold](), dict[int, Why]()
        self._cut, self.room = self._last + 1, room

    def fits_whole(self) -> bool:
        """Whether all that the client sent fits."""
        sizes = (self._holder.whole(index).size for index in range(self._last, self._floor - 1, -1))
        return all(total <= self.room for total in accumulate(sizes, initial=tuning.GAP_TOKENS * bool(self._floor)))

    def keep_whole(self) -> None:
        """Keep all that the client sent, and the promised pages among those that the client has dropped."""
        self.extend_tail(self.room)
        self._admit([one for one in self._candidates if one.must], self.room)

    def keep_promises(self, shares: Shares, stretch: int) -> None:
        """Keep the newest user message, the promised pages and the newest step.

        These alone may exceed the room, by `stretch` tokens.
        """
        self.room += stretch
        if self._newest is not None:
            self._hold(self._newest, self._holder.whole(self._newest), Why.WORDS)
        step = [index for index in range(self._newest_step(), self._last + 1) if index not in self._holds]
        wholes = [self._holder.whole(index).size for index in step]
        least = (self._holder.shortened(index, 0).size + tuning.LEAST_CUT_TOKENS for index in step)
        reserve = max(min(sum(wholes), self.room * (1 - tuning.FIRM_SHARE)), sum(map(min, wholes, least)))
        self._admit([one for one in self._candidates if one.must], self.room - int(reserve))
        self._keep_newest_step(shares)
        self.room -= stretch

    def keep_wanted(self, shares: Shares, reserve: int) -> None:
        """Keep the optional candidates, each kind within its share. Documents and words leave `reserve` tokens free."""
        self._admit(self._wanted(Why.DOCUMENT), min(shares.documents, self.room - reserve))
        self._admit(self._wanted(Why.WORDS, Why.STATE), min(shares.words, self.room - reserve))
        for kinds, share in (
            ((Why.ANSWERED,), shares.answered),
            ((Why.INSTRUCTIONS, Why.SOURCE), shares.sources),
            ((Why.ANSWER,), shares.answers // 2),
        ):
            self._admit(self._wanted(*kinds), min(share, self.room - shares.headroom - shares.tail), whole=True)

    def extend_tail(self, allowance: float, stop: int | None = None) -> None:
        """Extend the tail backwards by whole steps, within `allowance` tokens.

        It goes no further than the page `stop`, or than the start of what the client still sends.
        """
        before, holds, price = self.room, dict[int, Hold](), 0
        stop = self._floor if stop is None else stop
        for index in range(self._cut - 1, stop - 1, -1):
            page, holds[index] = self._pages[index], self._holder.whole(index)
            price += holds[index].size - self._cost(index, self._holds.get(index))
            price += self._price_of_partners(index, self._holder.partners(index), ahead_of=index - 1)
            if before - self.room + price > allowance:
                break
            if index == stop or not (page.role == "system" or page.position in self._transcript.outputs):
                self._move_cut(index, holds)
                holds, price = {}, 0

    def fill_with_paste(self, shares: Shares, room_tokens: int) -> None:
        """If the conversation is working on a long paste that was cut, give that message most of the free room."""
        typed = sorted({one.index for one in self._candidates if self._pages[one.index].role == "user"})
        index = next(
            (i for i in reversed(typed) if i < self._cut and i in self._holds and not self._holds[i].complete), None
        )
        if index is None or not (
            index >= typed[-2:][0] or named_sections(self._pages[index].text, self._transcript.task_text)
        ):
            return
        more = min(
            self.room - max(shares.recall, int(room_tokens * (1 - tuning.PASTE_SHARE))), shares.documents * 3 // 2
        )
        larger = self._holder.part(index, self._holds[index].size + more) if more > tuning.STUB_TOKENS else None
        if larger and self._price(index, larger) <= self.room:
            self._hold(index, larger, Why.WORDS)

    def mend_gaps(self, reserve: int) -> None:
        """Keep the real reply between a tool result and a user message, since some chat templates refuse that order."""
        for index, after in pairwise([*sorted(index for index in self._holds if index < self._cut), self._cut]):
            roles = self._holds[index].messages[-1].role, self._holds[after].messages[0].role
            if roles == ("tool", "user") and (reply := reply_before(self._pages, after)) and reply > index:
                self._admit([Candidate(reply, Why.NEEDED)], min(self.room - reserve, tuning.PASTE_TOKENS))

    def result(self) -> Packed:
        must = [one for one in self._candidates if one.must and one.why is not Why.ANSWERED]
        short = (one for one in must if not self._holder.meets(one, self._holds.get(one.index)))
        lacks = next((one.why for one in short if one.why not in (Why.WORDS, Why.TASK) or one is must[0]), "")
        if not lacks and any(one.index > must[0].index and one.index not in self._holds for one in must):
            lacks = Why.TASK
        return Packed(self._cut, self._holds, self._why, self.room, str(lacks))

    def _wanted(self, *kinds: Why) -> list[Candidate]:
        return [one for one in self._candidates if not one.must and one.why in kinds]

    def _cost(self, index: int, hold: Hold | None) -> int:
        """The tokens that a page takes, with a note on the gap that may follow it. No gap can follow a reply."""
        gap = index < self._cut and self._pages[index].role != "assistant"
        return 0 if hold is None else hold.size + tuning.GAP_TOKENS * gap

    def _price(self, index: int, hold: Hold) -> int:
        """How many more tokens the view takes if the page stays in this form, its partners included."""
        more = self._price_of_partners(index, self._holder.partners(index))
        return self._cost(index, hold) - self._cost(index, self._holds.get(index)) + more

    def _price_of_partners(self, index: int, partners: Iterable[int], ahead_of: int | None = None) -> int:
        missing = (other for other in partners if other not in self._holds and (ahead_of is None or other < ahead_of))
        return sum(self._cost(other, self._holder.bare(other)) for other in missing if other != index)

    def _hold(self, index: int, hold: Hold, why: Why) -> None:
        self.room -= self._cost(index, hold) - self._cost(index, self._holds.get(index))
        self._holds[index] = hold
        if self._why.get(index, Why.NEEDED) is Why.NEEDED or why is Why.TASK:
            self._why[index] = why
        for other in self._holder.partners(index):
            if other not in self._holds:
                self._hold(other, self._holder.bare(other), Why.NEEDED)

    def _admit(self, candidates: Sequence[Candidate], allowance: int, *, whole: bool = False) -> None:
        """Keep candidates within `allowance` tokens, in three passes.

        Each gets a stub first. Then as many as possible are made whole, and then the promised ones that are still cut
        get more of their text.
        """
        floor, admitted, misses = self.room - allowance, [], 0
        for one in (one for one in candidates if one.index < self._cut):
            hold = self._holds.get(one.index) or self._holder.part(one.index, None if whole else tuning.STUB_TOKENS)
            if one.index in self._holds or self._price(one.index, hold) <= self.room - floor:
                self._hold(one.index, hold, one.why)
                admitted.append(one)
            elif one.why is Why.ANSWER or ((misses := misses + 1) > tuning.TRAILING_PAGES and not one.must):
                break
        for one in (one for one in admitted if not (one.stub or self._holds[one.index].complete)):
            if self._price(one.index, wanted := self._holder.part(one.index)) <= self.room - floor:
                self._hold(one.index, wanted, one.why)
        for one in (one for one in admitted if one.must and not self._holds[one.index].complete):
            larger = self._holder.part(one.index, self._holds[one.index].size + (self.room - floor) // 2)
            if 0 < self._price(one.index, larger) <= self.room - floor:
                self._hold(one.index, larger, one.why)

    def _newest_step(self) -> int:
        """The index at which the newest step begins.

        That is the last tool call if only notices follow it, and else the user's newest turn.
        """
        index, first = self._last, max(self._floor, self._last - tuning.TRAILING_PAGES)
        while index > first and self._pages[index].role in ("user", "system"):
            index -= 1
        page = self._pages[index]
        is_step = page.role == "tool" or page.end in self._transcript.outputs
        return index if is_step or index == self._last or page.role != "assistant" else index + 1

    def _keep_newest_step(self, shares: Shares) -> None:
        start = self._newest_step()
        holds = {index: self._holder.whole(index) for index in range(start, self._last + 1)}
        free = self.room + sum(self._cost(index, self._holds.get(index)) for index in holds)
        for index in sorted(holds, key=lambda index: -holds[index].size):
            others = sum(hold.size for other, hold in holds.items() if other != index)
            if others + holds[index].size > free and index != self._newest:
                # Half of the room, so that the next few steps fit behind it.
                holds[index] = self._holder.shortened(index, max(free - others - shares.catalog, free // 4) // 2)
        self._move_cut(start, holds)
        if self._pages[start].role == "user" and start > self._floor:
            # "Do that" needs the message before it, even a long one.
            self.extend_tail(min(self.room - shares.recall - shares.catalog, self.room // 2), start - 1)

    def _move_cut(self, cut: int, holds: dict[int, Hold]) -> None:
        self.room += sum(self._cost(index, self._holds.pop(index, None)) for index in holds)
        self._cut = cut
        self._holds |= holds
        self.room -= sum(hold.size for hold in holds.values())
        for index, hold in holds.items():
            self._hold(index, hold, Why.NEEDED)
