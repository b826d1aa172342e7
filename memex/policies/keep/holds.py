"""The forms in which a page can stay in a view: whole, only its wanted part, shortened, or bare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from memex.policies import tokens, tuning
from memex.policies.budget import Budget
from memex.policies.keep.candidates import Candidate
from memex.policies.keep.excerpts import excerpt
from memex.policies.messages import Entry, Message
from memex.policies.quoting import defuse
from memex.policies.receipts import head_and_tail, receipt, receipts, shorten
from memex.policies.transcript.turns import Transcript
from memex.policies.validity import Constraints
from memex.policies.views import Edit


@dataclass(frozen=True, slots=True)
class Hold:
    """One form of a page: its messages after their edits, and their size in tokens."""

    positions: tuple[int, ...]
    messages: tuple[Message, ...]
    edits: dict[int, Edit]
    size: int
    complete: bool
    """Whether it has all the text for which the page is kept."""


class Holder:
    """Builds the forms of a history's pages. Every method takes a page's index."""

    def __init__(
        self, transcript: Transcript, budget: Budget, candidates: Sequence[Candidate], constraints: Constraints
    ) -> None:
        self._transcript, self._pages, self._budget = transcript, transcript.history.pages, budget
        self._constraints, self._whole = constraints, dict[int, Hold]()
        self._besides = {one.index: one.beside for one in candidates if one.beside}
        self._results: dict[int, dict[str, str]] = {}
        for one in (one for one in candidates if one.results is not None):
            self._results.setdefault(one.index, {}).update(one.results or {})

    def whole(self, index: int) -> Hold:
        """The page as it was sent."""
        if index not in self._whole:
            self._whole[index] = self._hold(index, {}, complete=True)
        return self._whole[index]

    def bare(self, index: int) -> Hold:
        """The smallest form that makes sense: receipts for a step's results, or both ends of a user's long message."""
        if self._pages[index].role == "user":
            program = self._pages[index].position in self._transcript.outputs
            return self.shortened(index, 0) if program else self.part(index, tuning.STUB_TOKENS)
        edits = receipts(self._pages[index], self._budget)
        return self._hold(index, edits, complete=not edits)

    def shortened(self, index: int, limit_tokens: int) -> Hold:
        """The page with its results, or its user's text, cut to their two ends."""
        page, limit = self._pages[index], max(limit_tokens, tuning.LEAST_CUT_TOKENS)
        if page.role == "tool":
            return self._hold(index, shorten(page, limit_tokens, self._budget), complete=False)
        if page.role != "user" or page.tokens <= limit:
            return self.whole(index)
        text = head_and_tail(page.entries[0].message.text, page, limit)
        return self._hold(index, {page.position: Edit(text=text)}, complete=False)

    def part(self, index: int, limit_tokens: int | None = None) -> Hold:
        """The part for which the page is kept, cut to about `limit_tokens` if it can be cut.

        A reply is never cut, since a model copies what it seems to have said.
        """
        page = self._pages[index]
        if page.role == "tool" and (index in self._results or index in self._constraints.partners):
            return self._step(index, limit_tokens)
        entry = next((entry for entry in reversed(page.entries) if entry.message.from_user), None)
        if entry is None:
            return self.whole(index)
        edit = Edit(words_only=page.role == "tool")
        hold = self._hold(index, {entry.position: edit}, entry, complete=True) if edit.words_only else self.whole(index)
        if limit_tokens is None or hold.size <= limit_tokens + tuning.LEAST_CUT_TOKENS:
            return hold
        text = entry.message.text
        if _is_longer(text, limit_tokens):
            text = excerpt(text, page, limit_tokens, self._transcript.task_text)
        else:
            text = f"{defuse(text)}\n[archived as page {page.id}: its attachments]"
        return self._hold(index, {entry.position: replace(edit, text=text)}, entry, complete=False)

    def meets(self, one: Candidate, hold: Hold | None) -> bool:
        """Whether `hold` has all that the candidate asks for. Other results of the same step may have been cut."""
        if hold is None or hold.complete:
            return hold is not None
        if one.results is None or any(edit.text is not None for edit in hold.edits.values()):
            return False
        shown = {result.call_id: result.text for message in hold.messages for result in message.results}
        return all(text in shown.get(call_id, "") for call_id, text in one.results.items())

    def partners(self, index: int) -> Iterator[int]:
        """The pages without which this one is invalid or makes no sense, such as the message that follows a reply."""
        page, outputs = self._pages[index], self._transcript.outputs
        yield from self._constraints.partners.get(index, ())
        if page.position in outputs:
            yield index - 1
        elif page.role == "assistant" and index + 1 < len(self._pages):
            # The last page before a client's compaction may be its order to compact, which must never be sent again.
            after = self._pages[index + 1]
            yield index + 1 + (after.end == self._transcript.history.floor and after.role in ("user", "system"))

    def _step(self, index: int, limit_tokens: int | None) -> Hold:
        """A step with receipts for all results but the wanted ones."""
        page, complete = self._pages[index], True
        edits = receipts(page, self._budget)
        for entry in (entry for entry in page.entries if entry.message.results):
            stand_ins, words = dict(edits.pop(entry.position, Edit()).results), self._besides.get(index)
            for at, result in enumerate(entry.message.results):
                if (text := self._results.get(index, {}).get(result.call_id)) is None or entry.message.lasting:
                    continue
                if text != result.text and result.text.endswith(text):
                    text = f"{receipt(page, result.text)}\n{text}" if len(result.text) >= 2 * len(text) else result.text
                if limit_tokens is not None and _is_longer(text, limit_tokens + tuning.LEAST_CUT_TOKENS):
                    text, complete = head_and_tail(result.text, page, limit_tokens), False
                stand_ins[at] = text
            if limit_tokens is not None and _is_longer(entry.message.text, limit_tokens + tuning.LEAST_CUT_TOKENS):
                words, complete = head_and_tail(entry.message.text, page, limit_tokens), False
            changed = sorted((at, text) for at, text in stand_ins.items() if text != entry.message.results[at].text)
            if changed or words:
                edits[entry.position] = Edit(results=tuple(changed), text=words)
        return self._hold(index, edits, complete=complete)

    def _hold(self, index: int, edits: dict[int, Edit], only: Entry | None = None, *, complete: bool) -> Hold:
        entries = (only,) if only else self._pages[index].entries
        messages = tuple(edits[e.position].apply(e.message) if e.position in edits else e.message for e in entries)
        size = sum(self._budget.size(entry, edits.get(entry.position)) for entry in entries)
        return Hold(tuple(entry.position for entry in entries), messages, edits, size, complete)


def _is_longer(text: str, limit_tokens: int) -> bool:
    """Whether `text` has more than `limit_tokens`. Only its start is counted, at 16 characters a token at most."""
    return len(text) > limit_tokens and tokens.count(text[: 16 * (limit_tokens + 1)]) > limit_tokens
