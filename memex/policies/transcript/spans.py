"""The known runs of one file's lines, and what a reading or an edit makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from memex.policies import tuning
from memex.policies.transcript.changes import Change
from memex.policies.transcript.readings import Reading


@dataclass(frozen=True)
class Span:
    """Consecutive lines of a file, each with its newline."""

    text: str
    first: int = 0
    """The number of its first line, or 0 where only its text is known."""
    exact: bool = False
    """Whether that number is sure. An edit in a part of the file that was never read may have moved it."""
    turn: int = 0
    """In which of the user's turns its oldest part was last read or edited."""

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")[:-1]

    @property
    def end(self) -> int:
        return self.first + len(self.lines)


def distinct(text: str) -> set[str]:
    """The lines that are long enough to identify a place in a file, without their indentation."""
    return {line for line in map(str.strip, text.split("\n")) if len(line) >= tuning.DISTINCT_CHARS}


def contradicts(spans: Sequence[Span], reading: Reading) -> bool:
    """Whether a reading shows other text at the same lines, so that the file has changed unseen."""
    new = Span(reading.text, reading.first, reading.exact)
    return new.exact and any(old.exact and _meets(old, new) and _joined(old, new) is None for old in spans)


def with_reading(spans: Sequence[Span], reading: Reading, turn: int) -> list[Span]:
    """After a reading. If that contradicts what was known, only the reading holds."""
    new = Span(reading.text, reading.first, reading.exact, turn)
    if reading.whole or contradicts(spans, reading):
        return [new]
    seen, others = distinct(new.text), list[Span]()
    for old in spans:
        if not (old.exact and new.exact):
            others += [old] if not _meets(old, new) and seen.isdisjoint(distinct(old.text)) else []
        elif not _meets(old, new):
            others.append(old)
        else:
            new = _joined(old, new) or new
    return sorted((*others, new), key=lambda span: (not span.first, span.first))


def with_change(spans: Sequence[Span], change: Change, turn: int, *, whole: bool) -> list[Span]:
    """After a change that succeeded. `whole` says that the spans were all of the file."""
    if change.old is None:
        return [Span(change.new if change.new.endswith("\n") else f"{change.new}\n", 1, True, turn)]
    old, new = change.old, change.new
    matches = sum(span.text.count(old) for span in spans) if old else 0
    if not old or (whole and not matches):
        return []
    if matches > 1 and not change.everywhere:
        return [part for span in spans if old not in span.text for part in _apart_from(span, change, exact=False)]
    # Where the place of a change is not known, any line may have moved.
    place = None if change.everywhere else next((s.first for s in spans if s.exact and old in s.text), None)
    after = [part for span in spans for part in _changed(span, change, place, turn)]
    return [span for span in (*after, *([] if matches or change.everywhere else _alone(new, turn))) if span.text]


def _changed(span: Span, change: Change, place: int | None, turn: int) -> Iterator[Span]:
    old = change.old or ""
    shift = change.new.count("\n") - old.count("\n")
    stays = span.exact and (not shift or span.first == 1)
    if old in span.text:
        text = span.text.replace(old, change.new)
        yield Span(text[: text.rfind("\n") + 1], span.first, stays if change.everywhere else span.exact, turn)
    elif place is not None and span.exact:
        yield replace(span, first=span.first + shift) if span.first > place else span
    else:
        yield from _apart_from(span, change, exact=stays)


def _meets(one: Span, other: Span) -> bool:
    return one.first <= other.end and other.first <= one.end


def _joined(old: Span, new: Span) -> Span | None:
    """Two spans that meet, as one. None if they disagree."""
    start, end = max(old.first, new.first), min(old.end, new.end)
    if old.lines[start - old.first : end - old.first] != new.lines[start - new.first : end - new.first]:
        return None
    turn = new.turn if end > start else old.turn  # Lines that agree at the same numbers bear the rest out.
    lines = [*old.lines[: start - old.first], *new.lines, *old.lines[end - old.first :]]
    return Span("\n".join(lines) + "\n", min(old.first, new.first), True, turn)


def _apart_from(span: Span, change: Change, *, exact: bool) -> Iterator[Span]:
    """What is left of a span in which the replaced text does not stand whole. That text may still overlap its ends."""
    old, lines = change.old or "", span.lines
    parts = [part for part in map(str.strip, old.split("\n")) if part] or [""]

    def may_overlap(line: str) -> bool:
        return line.strip() in old or line.rstrip().endswith(parts[0]) or line.lstrip().startswith(parts[-1])

    start = next((at for at, line in enumerate(lines) if not may_overlap(line)), len(lines))
    end = next((at for at in range(len(lines), start, -1) if not may_overlap(lines[at - 1])), start)
    text = "".join(f"{line}\n" for line in lines[start:end])
    # Some tools match loosely, so the same lines with other spacing may be what was replaced.
    if 2 * len(distinct(old) & distinct(text)) <= len(distinct(old)):
        yield Span(text, span.first and span.first + start, exact and not start, span.turn)


def _alone(new: str, turn: int) -> list[Span]:
    """The text that an edit put in, without a first and a last line that may be parts of longer ones."""
    lines = new.split("\n")[1:-1]
    return [Span("\n".join(lines) + "\n", turn=turn)] if len(lines) >= tuning.LEAST_FILE_LINES else []
