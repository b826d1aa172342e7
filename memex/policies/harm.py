"""Measures without a model whether a view lost text that the recorded next step went on to use."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from memex.policies import code
from memex.policies.messages import Message, ToolCall
from memex.policies.transcript.changes import changes

LINE_CHARS = 30
REPLACED_CHARS = 20
"""The shortest lines that count, in a call and in the text that an edit replaces. A model could guess shorter ones."""
_SAMPLE_LINES = 5


@dataclass(frozen=True, slots=True)
class Needs:
    """The names and lines that a step uses, which the model must therefore have known."""

    names: frozenset[str]
    lines: frozenset[str]
    replaced: frozenset[str]
    """The lines that its edits replace."""


@dataclass(frozen=True, slots=True)
class Harm:
    """The verdict on one step."""

    missing: tuple[str, ...]
    """What it needed that the history held and the view did not. A step with any is blind."""
    edits: bool
    """Whether the step replaces text in a file."""
    blind_edit: bool
    """Whether it replaces a line that only the history held."""


def needs(reply: Sequence[Message]) -> Needs | None:
    """What a reply's tool calls use, or its code blocks if it has no calls. None for a reply with neither."""
    calls = [call for message in reply for call in message.calls]
    texts = [text for call in calls for _, text in code.arguments(call.arguments)]
    if not calls:
        texts = [block for message in reply for _, block in code.code_blocks(message.text)]
        calls = [ToolCall("", "", text) for text in texts]
    if not calls:
        return None
    return Needs(
        frozenset(name for text in texts for name in code.names(text)),
        _long((line for text in texts for line in text.splitlines()), LINE_CHARS),
        _long(
            (line for call in calls for change in changes(call) for line in (change.old or "").splitlines()),
            REPLACED_CHARS,
        ),
    )


def harm(needed: Needs, view: str, history: Callable[[], str]) -> Harm:
    """Compare what a step needed with the text of its view.

    `history` returns the whole history's text, and is called only if the view lacks something.
    """
    absent = [text for text in needed.names | needed.lines | needed.replaced if text not in view]
    held = history() if absent else ""
    lost = {text for text in absent if text in held}
    return Harm(
        tuple(sorted(lost & (needed.names | needed.lines))), bool(needed.replaced), bool(lost & needed.replaced)
    )


def reach(needed: Needs, newest_first: Iterable[tuple[str, int]]) -> int:
    """How many tokens back in the history a step's needs go. `newest_first` gives each message's text and size."""
    wanted, passed, farthest = set(needed.names | needed.lines), 0, 0
    for text, size in newest_first:
        passed += size
        if found := {one for one in wanted if one in text}:
            wanted, farthest = wanted - found, passed
        if not wanted:
            break
    return farthest


def sample(result: str) -> list[str]:
    """A few evenly spaced lines by which a tool result can be recognised elsewhere. A short result gives none."""
    lines = [line for line in map(str.strip, result.split("\n")) if len(line) >= LINE_CHARS]
    return (
        [lines[at * len(lines) // _SAMPLE_LINES] for at in range(_SAMPLE_LINES)] if len(lines) >= _SAMPLE_LINES else []
    )


def mostly_in(lines: Sequence[str], texts: Sequence[str]) -> bool:
    """Whether the texts hold more than half of the lines. It stops early, since each miss scans all of the texts."""
    misses = (line for line in lines if not any(line in text for text in texts))
    return len(list(islice(misses, (len(lines) + 1) // 2))) < (len(lines) + 1) // 2


def _long(lines: Iterable[str], least: int) -> frozenset[str]:
    return frozenset(line for line in map(str.strip, lines) if len(line) >= least)
