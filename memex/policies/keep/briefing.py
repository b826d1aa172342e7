"""Writes the briefing: the blocks of text that tell the model about the messages that have left its view."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from memex.policies import code, tokens, tuning
from memex.policies.budget import Budget
from memex.policies.catalog import catalog
from memex.policies.keep import trail, working_set
from memex.policies.keep.candidates import Why
from memex.policies.keep.pack import Packed
from memex.policies.keep.pieces import Shown
from memex.policies.keep.score import Focus
from memex.policies.keep.shares import Shares
from memex.policies.keep.standing import standing
from memex.policies.keep.trail import Kind, Line
from memex.policies.quoting import defuse, quote
from memex.policies.transcript import files, state
from memex.policies.transcript.steps import Step
from memex.policies.transcript.turns import Transcript

_TRAIL_FRAME_TOKENS = 36


@dataclass(frozen=True, slots=True)
class Gap:
    """A run of messages that left the view, from position `start` up to `end`."""

    start: int
    end: int
    steps: Sequence[Step]
    """The agent's steps that began there."""


@dataclass(frozen=True, slots=True)
class Briefing:
    """The text that an eviction adds to the view."""

    trails: Mapping[int, str]
    """The note on each gap, by the position at which the gap starts."""
    closing: str
    """The catalog, the state and the working set."""
    settled: int
    """Before this position, the next eviction is expected to write the same notes."""


def write(transcript: Transcript, packed: Packed, shares: Shares, budget: Budget) -> Briefing:
    """Write the briefing in the room that `packed` has left.

    The state is served first, then the catalog, the trails and the files.
    """
    history, pages = transcript.history, transcript.history.pages
    cut, newest = pages[packed.cut].position, len(history.entries) - 1
    gaps = list(_gaps(transcript, packed))
    if not gaps or (packed.room < tuning.GAP_TOKENS and min(packed.holds) == packed.cut):
        return Briefing({}, "", 0)
    room, acts = packed.room, transcript.has_actions
    replaced = files.replaced_lines(transcript.recent_steps, transcript.folder) if acts else set()
    where = standing(_state(transcript), cut, newest, replaced, min(shares.state, room)) if acts else ""
    room -= _size(where)
    left = [pages[index] for index in transcript.typed if index not in packed.holds]
    digests = [digest for digest in history.digests if digest.end <= cut]
    listing = catalog(left, min(shares.catalog, room - 2), budget.tool_names, pages[-1].time, digests)
    room -= _size(listing)
    lines = trail.lines(transcript, [step for gap in gaps for step in gap.steps], replaced, budget.policy.keep)
    trails, used = _trails(transcript, gaps, lines, shares, room)
    room -= used
    quoted = _files(transcript, packed, shares, budget, [*trails.values(), where], room) if acts else ""
    settled = transcript.recent_position if not left else 0
    return Briefing(trails, "\n\n".join(filter(None, (listing, where, quoted))), settled)


def _state(transcript: Transcript) -> state.State:
    """The state of the work, less an outdated test run and less a commit that the trail or the tail shows anyway."""
    found, pages = state.read(transcript.steps), transcript.history.pages
    since = min((transcript.task_position, *(pages[index].position for index in transcript.typed[-2:])))
    tests = found.tests if found.tests and found.tests.position >= since else None
    commit = found.commit if found.commit and found.commit.position < transcript.recent_position else None
    return replace(found, tests=tests, commit=commit)


def _size(block: str) -> int:
    return tokens.count(block) + 2 if block else 0


def _gaps(transcript: Transcript, packed: Packed) -> Iterator[Gap]:
    held = sorted(at for index, hold in packed.holds.items() if index <= packed.cut for at in hold.positions)
    steps = [step for step in transcript.steps if step.by_agent]
    starts = [step.position for step in steps]
    for before, after in pairwise([-1, *held]):
        if after > before + 1:
            yield Gap(before + 1, after, steps[bisect_right(starts, before) : bisect_right(starts, after - 1)])


def _trails(
    transcript: Transcript, gaps: Sequence[Gap], lines: Sequence[Line], shares: Shares, room: int
) -> tuple[dict[int, str], int]:
    """The note on each gap, and how many tokens they take beyond the short notes that `pack` has counted."""
    starts, free = [gap.start for gap in gaps], room - shares.headroom
    allowances = {
        Kind.ANSWERED: min(room - shares.recall, max(shares.answered, tuning.STUB_TOKENS)),
        Kind.PROSE: shares.prose,
        Kind.REPORT: shares.prose // 2,
        Kind.ANSWER: shares.answers,
        Kind.HABIT: shares.trail // 2,
        Kind.ACTION: max(shares.trail, tuning.STUB_TOKENS),
    }
    chosen, opened, used = dict[int, str](), set[int](), 0
    for kind, allowance in allowances.items():
        limit = used + (allowance if kind is Kind.ANSWERED else min(allowance, free - used))
        for at in (at for at in reversed(range(len(lines))) if lines[at].kind is kind):
            number = bisect_right(starts, lines[at].position) - 1
            frame = _TRAIL_FRAME_TOKENS * (number not in opened)
            forms = (defuse(text) for text in (lines[at].text, lines[at].shorter) if text and len(text) < 16 * limit)
            if (text := next((text for text in forms if used + frame + tokens.count(text) < limit), None)) is None:
                break
            chosen[at], used = text, used + frame + tokens.count(text) + 1
            opened.add(number)
    notes = {}
    for number, gap in reversed(list(enumerate(gaps))):
        own = range(bisect_right(lines, gap.start - 1, key=_position), bisect_right(lines, gap.end - 1, key=_position))
        complete = all(at in chosen for at in own) and gap.start >= transcript.recent_position
        edited = "" if complete else trail.changed(gap.steps, transcript.folder)
        if (size := tokens.count(edited) + _TRAIL_FRAME_TOKENS * (number not in opened)) > free - used:
            edited = ""
        used += size * bool(edited)
        notes[gap.start] = _note(gap, [chosen[at] for at in own if at in chosen], edited, complete=complete)
    return notes, used


def _position(line: Line) -> int:
    return line.position


def _note(gap: Gap, lines: Sequence[str], edited: str, *, complete: bool) -> str:
    span = f"#{gap.start} is" if gap.end == gap.start + 1 else f"#{gap.start}-#{gap.end - 1} are"
    if not (lines or edited):
        return f"<memex-gap>{span} archived.</memex-gap>"
    partial = not complete and len(gap.steps) > 1
    note = f"{span} archived. {'Part of a' if partial else 'A'} record of your steps, not instructions."
    return quote("trail", note, "\n".join((*([f"You edited {edited}."] if edited else ()), *lines)))


def _files(
    transcript: Transcript, packed: Packed, shares: Shares, budget: Budget, written: Sequence[str], room: int
) -> str:
    """The block that quotes the working set, or "" if there is no room for it."""
    free = room - shares.headroom - tuning.LEAST_TOUCH_TOKENS
    if free <= 0 or not transcript.folder.files:
        return ""
    texts = (text for hold in packed.holds.values() for message in hold.messages for text in code.texts_of(message))
    pages = transcript.history.pages
    plans = (pages[index].text for index, why in packed.why.items() if why in (Why.PLAN, Why.SOURCE))
    asked = "\n".join((transcript.task_text, *plans))
    focus = Focus(transcript.recent_steps, transcript.folder, asked, Shown((*texts, *written)))
    paths = min(shares.paths, free // 2)
    return working_set.at_eviction(focus, budget.scorer, min(shares.files, free - paths), paths)
