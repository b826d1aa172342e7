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

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")[:-1]

    @property
    def end(self) -> int:
        return self.first + len(self.lines)


def distinct(text: str) -> set[str]:
    """The lines that are long enough to identify a place in a file, without their indentation."""
    return {line for line in map(str.strip, text.split("\n")) if len(line) >= tuning.DISTINCT_CHARS}


def with_reading(spans: Sequence[Span], reading: Reading) -> list[Span]:
    """A reading that contradicts what was known shows that the file has changed unseen, so only the reading holds."""
    new = Span(reading.text, reading.first, reading.exact)
    if reading.whole:
        return [new]
    seen, others = distinct(new.text), []
    for old in spans:
        meets = old.first <= new.end and new.first <= old.end
        if not (old.exact and new.exact):
            others += [old] if not meets and seen.isdisjoint(distinct(old.text)) else []
        elif not meets:
            others.append(old)
        elif (joined := _joined(old, new)) is None:
            return [Span(reading.text, reading.first, reading.exact)]
        else:
            new = joined
    return sorted((*others, new), key=lambda span: (not span.first, span.first))


def with_change(spans: Sequence[Span], change: Change, *, whole: bool) -> list[Span]:
    """After a change that succeeded. `whole` says that the spans were all of the file."""
    if change.old is None:
        return [Span(change.new if change.new.endswith("\n") else f"{change.new}\n", 1, True)]
    old, new = change.old, change.new
    matches = sum(span.text.count(old) for span in spans) if old else 0
    if not old or (whole and not matches):
        return []
    if matches > 1 and not change.everywhere:
        return [part for span in spans if old not in span.text for part in _apart_from(span, change, exact=False)]
    shift = new.count("\n") - old.count("\n")
    # Where the place of a change is not known, any line may have moved.
    place = None if change.everywhere else next((s.first for s in spans if s.exact and old in s.text), None)
    after: list[Span] = []
    for span in spans:
        if old in span.text:
            text = span.text.replace(old, new)
            sure = span.exact and (not shift or not change.everywhere or span.first == 1)
            after.append(Span(text[: text.rfind("\n") + 1], span.first, sure))
        elif place is not None and span.exact:
            after.append(replace(span, first=span.first + shift) if span.first > place else span)
        else:
            after += _apart_from(span, change, exact=span.exact and (not shift or span.first == 1))
    if not matches and not change.everywhere:
        after += _alone(new)
    return [span for span in after if span.text]


def _joined(old: Span, new: Span) -> Span | None:
    """Two spans that meet, as one. None if they disagree."""
    start, end = max(old.first, new.first), min(old.end, new.end)
    if old.lines[start - old.first : end - old.first] != new.lines[start - new.first : end - new.first]:
        return None
    lines = [*old.lines[: start - old.first], *new.lines, *old.lines[end - old.first :]]
    return Span("\n".join(lines) + "\n", min(old.first, new.first), True)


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
        yield Span(text, span.first and span.first + start, exact and not start)


def _alone(new: str) -> list[Span]:
    """The text that an edit put in, without a first and a last line that may be parts of longer ones."""
    lines = new.split("\n")[1:-1]
    return [Span("\n".join(lines) + "\n")] if len(lines) >= tuning.LEAST_FILE_LINES else []
