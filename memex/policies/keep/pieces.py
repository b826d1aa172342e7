"""The newest known text of each file and result: what was read or written, with the agent's edits made."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from cachetools import FIFOCache, cached

from memex.policies import code
from memex.policies.code import Change
from memex.policies.keep.lines import DISTINCT_CHARS, unnumbered
from memex.policies.keep.steps import Action, Step

_PIECE_CHARS = 120_000
_READ_CHARS = 1_200_000
_LEAST_CHARS = 80
_COMMAND_CHARS = 30
_CACHE_PAIRS = 16_384


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive lines."""

    subject: str
    """The file, by its longest known path. Empty for other output."""
    position: int
    action: Action
    text: str
    first_line: int = 0
    """The number of its first line, where that is known."""
    written: str = ""
    """What the agent has put into it."""
    commands: int = 0
    """For the text of a call and not its result: how often the agent made that call."""


class Paths:
    """Knows a file under each of the paths by which steps name it."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._known: dict[str, list[str]] = {}
        self._full: dict[str, str] = {}
        for path in dict.fromkeys(path for step in reversed(steps) for action in step.actions for path in action.files):
            self._known.setdefault(code.base_name(path), []).append(path)

    def full(self, path: str) -> str:
        """The longest path that ends as this one does; of several files, the one that was named last."""
        if (full := self._full.get(path)) is None:
            full = path
            for other in self._known.get(code.base_name(path), ())[:64]:
                if other.endswith("/" + full.removeprefix("./")):
                    full = other
            self._full[path] = full
        return full


def recent(steps: Sequence[Step]) -> Sequence[Step]:
    """As many of the newest steps as are worth reading."""
    size = 0
    for at in range(len(steps) - 1, -1, -1):
        size += 200 + sum(min(len(a.result) + len(a.call.arguments), _PIECE_CHARS) for a in steps[at].actions)
        if size > _READ_CHARS:
            return steps[at + 1 :]
    return steps


def pieces(actions: Iterable[tuple[int, Action]], paths: Paths) -> list[Piece]:
    """From actions with their positions, oldest first. Of a call that was repeated only the newest result counts."""
    files: dict[str, list[Piece]] = {}
    outputs: dict[object, Piece] = {}
    for position, action in actions:
        for change in action.changes:
            subject = paths.full(change.path)
            files[subject] = _changed(files.get(subject, []), change, Piece(subject, position, action, change.new))
        given = (text for text in action.given if text != action.subject)
        if not action.changes and len(command := "\n".join(given)[:_PIECE_CHARS]) >= _COMMAND_CHARS:
            before = outputs.pop(command, None)
            outputs[command] = Piece("", position, action, command, commands=before.commands + 1 if before else 1)
        if len(action.result) < _LEAST_CHARS or (action.changes and action.subject):
            continue
        text, first = unnumbered(action.result[:_PIECE_CHARS])
        piece = Piece(action.subject and paths.full(action.subject), position, action, text, first)
        if piece.subject and not action.failed:
            known = (old for old in files.get(piece.subject, []) if not _repeats(action, old.action))
            files[piece.subject] = [*(rest for old in known for rest in _outside(old, piece)), piece]
        else:
            outputs[action.call.name, action.call.arguments] = replace(piece, subject="")
    return [*(piece for group in files.values() for piece in group), *outputs.values()]


def _repeats(new: Action, old: Action) -> bool:
    """Whether it is the same call, and got text and not a remark that nothing has changed."""
    return (new.call.name, new.call.arguments) == (old.call.name, old.call.arguments) and new.result.count("\n") > 2


def _changed(known: list[Piece], change: Change, written: Piece) -> list[Piece]:
    """The file's pieces after an edit. Where its place is unknown, the new text stands by itself."""
    written = replace(written, written=change.new)
    if change.old is None:
        return [replace(written, first_line=1)]
    old, gone = change.old, {key for line in change.old.split("\n") if len(key := line.strip()) >= DISTINCT_CHARS}
    gone.difference_update(map(str.strip, change.new.split("\n")))
    after, placed = [], False
    for piece in known:
        if old and old in piece.text:
            text, placed = piece.text.replace(old, change.new, 1), True
            piece = replace(piece, text=text, written=f"{piece.written}\n{change.new}"[-4000:])
        elif any(key in piece.text for key in gone):
            kept = (line for line in piece.text.split("\n") if line.strip() not in gone)
            piece = replace(piece, text="\n".join(kept), first_line=0)
        after.append(piece)
    return after if placed else [*after, written]


def _outside(old: Piece, new: Piece) -> list[Piece]:
    """What a newer reading of the file does not cover."""
    if (spans := _uncovered(old.text, new.text)) is None:
        return [old]
    return [replace(old, text=old.text[span], first_line=old.first_line and old.first_line + at) for at, span in spans]


@cached(FIFOCache(_CACHE_PAIRS), lambda old, new: (hash(old), hash(new)), threading.Lock())
def _uncovered(old: str, new: str) -> list[tuple[int, slice]] | None:
    """Each part by its line and place, or None for all. A line between two that `new` shares has been changed since."""
    before, now = old.split("\n"), set(map(str.strip, new.split("\n")))
    distinct = {at: key for at, key in enumerate(map(str.strip, before)) if len(key) >= DISTINCT_CHARS}
    shared = [at for at, key in distinct.items() if key in now]
    if not shared or 2 * len(shared) <= sum(shared[0] <= at <= shared[-1] for at in distinct):
        return None
    spans = [(0, shared[0])] * (min(distinct) < shared[0])
    spans += [(shared[-1] + 1, len(before))] * (max(distinct) > shared[-1])
    starts = [0, *accumulate(len(line) + 1 for line in before)]
    return [(first, slice(starts[first], starts[end] - 1)) for first, end in spans]
