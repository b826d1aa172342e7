"""An eviction from end to end: read the history, choose the pages that stay, and write the briefing on the rest."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memex.policies import tokens, tuning, validity
from memex.policies.budget import Budget
from memex.policies.keep import briefing, candidates
from memex.policies.keep.briefing import Briefing
from memex.policies.keep.candidates import Why
from memex.policies.keep.holds import Holder
from memex.policies.keep.pack import Packed, Packer
from memex.policies.keep.shares import Shares, shares
from memex.policies.transcript import turns
from memex.policies.transcript.turns import Transcript
from memex.policies.views import NO_TASK, Edit, History


@dataclass(frozen=True, slots=True)
class Selection:
    """What an eviction has chosen. The fields mean what they do in `views.Epoch` and `views.View`."""

    cut: int
    retained: tuple[int, ...]
    why: tuple[str, ...]
    edits: Mapping[int, Edit]
    lacks: str
    stable: int


def select(history: History, budget: Budget, head: Sequence[str], retained: Sequence[int], *, evict: bool) -> Selection:
    """Keep all that the client sent if it fits and `evict` is false, and else cut it down.

    The blocks of `head` go behind the first message. `retained` is what the last epoch kept ahead of its tail.
    """
    transcript, packer = _begin(history, budget, retained, sum(tokens.count(text) + tuning.GAP_TOKENS for text in head))
    room, evict = packer.room, evict or not packer.fits_whole()
    sizes = shares(budget, room, evict=evict)
    if evict:
        packer.keep_promises(sizes, _stretch(budget))
    else:
        packer.keep_whole()
    packer.keep_wanted(sizes, sizes.recall + sizes.catalog)
    packer.extend_tail(_tail_tokens(transcript, sizes, room, packer.room))
    packer.fill_with_paste(sizes, room)
    packer.mend_gaps(sizes.recall + sizes.catalog)
    packed = packer.result()
    return _selection(history, packed, head, briefing.write(transcript, packed, sizes, budget))


def select_plain(history: History, budget: Budget, retained: Sequence[int]) -> Selection:
    """Select only the promised pages, the user's words and a long tail, with no block of Memex's own."""
    _, packer = _begin(history, budget, retained, 0)
    sizes = shares(budget, packer.room, evict=True)
    packer.keep_promises(sizes, _stretch(budget))
    packer.keep_wanted(sizes, sizes.headroom)
    packer.extend_tail(min(packer.room - sizes.headroom, 2 * sizes.target))
    packer.mend_gaps(0)
    return _selection(history, packer.result(), (), Briefing({}, "", 0))


def _begin(history: History, budget: Budget, retained: Sequence[int], head_tokens: int) -> tuple[Transcript, Packer]:
    transcript = turns.read(history, retained, budget.policy.keep.answer_tools)
    constraints = validity.constraints(history.pages, history.floor)
    found = candidates.find(transcript, constraints, budget.policy.keep)
    with_tools = bool(budget.tool_names)
    room = budget.high_water(with_tools) - budget.preamble_tokens - budget.tool_tokens * with_tools - head_tokens
    return transcript, Packer(transcript, Holder(transcript, budget, found, constraints), found, room)


def _stretch(budget: Budget) -> int:
    """How many tokens past the window the promised pages may go."""
    return budget.thread_tokens - (budget.limit - budget.preamble_tokens)


def _tail_tokens(transcript: Transcript, sizes: Shares, room: int, free: int) -> float:
    """The room for the tail.

    If there are no files to quote, the tail gets half of their share. In a chat without tools it gets all that is left.
    """
    if not transcript.has_actions:
        wanted = max(sizes.target - (room - free), sizes.target * tuning.LEAST_TAIL_SHARE)
        return min(wanted - sizes.catalog, free - sizes.recall - sizes.catalog)
    has_files = any(file.spans for file in transcript.folder.files.values())
    return min(sizes.tail + (0 if has_files else sizes.files // 2), free - sizes.headroom - sizes.trail - sizes.catalog)


def _selection(history: History, packed: Packed, head: Sequence[str], written: Briefing) -> Selection:
    """Attach the head and the briefing to the messages that stay, and turn page indexes into positions."""
    edits = {at: edit for hold in packed.holds.values() for at, edit in hold.edits.items()}
    ahead = sorted(index for index in packed.holds if index < packed.cut)
    retained = [(at, packed.why[index]) for index in ahead for at in packed.holds[index].positions]
    cut, positions = history.pages[packed.cut].position, [at for at, _ in retained]
    first = next((page.position for page in history.pages if page.role == "user"), NO_TASK)
    first = first if (first in positions or first >= cut) and not history.is_absent(first) else NO_TASK
    carriers = [at for at in positions if _carries(history, at, edits.get(at))]
    # A note follows the message before its gap. Where that takes no text, the note is a message in the gap's place.
    placed = [(start - 1 if start - 1 in carriers else start, text) for start, text in sorted(written.trails.items())]
    placed.append((max((*carriers, *(at for at, _ in placed)), default=first), written.closing))
    for at, text in (*((first, block) for block in head), *placed):
        edits |= {at: edits.get(at, Edit()).with_more(text)} if text else {}
    if len(retained) == cut:
        return Selection(0, (), (), edits, packed.lacks, 0)
    # A later eviction may shorten an old answer, and writes a new briefing behind the last message that can carry one.
    changing = (
        *(at for at, why in retained if why in (Why.ANSWERED, Why.ANSWER)),
        *carriers[-1:],
        written.settled,
        *(at for at, _ in placed if at not in carriers),
    )
    stable = bisect_left(positions, min(changing)) if NO_TASK not in edits and not history.rewrite else 0
    return Selection(cut, tuple(positions), tuple(str(why) for _, why in retained), edits, packed.lacks, stable)


def _carries(history: History, position: int, edit: Edit | None) -> bool:
    """Whether text of ours can be appended to this message."""
    message = history.entries[position].message
    takes = message.role == "user" or bool(edit and edit.words_only) or message.takes_more
    return takes and not history.is_absent(position)
