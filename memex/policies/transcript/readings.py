"""The text of a file in a tool's result, with the numbers of its lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from memex.policies import tuning
from memex.policies.transcript import conventions
from memex.policies.transcript.shell import Range

_NUMBERED = re.compile(r"^ {0,8}(\d{1,7})(?:\t|→|: ?| ?\| ?|$)(.*)$", re.MULTILINE)


class Reading(NamedTuple):
    """Lines that a result shows a file to have."""

    path: str
    first: int
    text: str
    """Each line with its newline."""
    whole: bool = False
    """Whether all of the file was asked for, so that nothing else that was known of it still holds."""
    exact: bool = True
    """Whether `first` is sure."""


def of_tool(path: str, given: Mapping[str, Any], result: str, *, known_tool: bool) -> list[Reading]:
    """What a call that names a file got. From a tool that is not known to read files, only numbered lines count."""
    first = conventions.argument(given, "first_line")
    whole = first is None and conventions.argument(given, "range") is None
    if numbered := list(_numbered(path, result, 1 if known_tool else tuning.LEAST_FILE_LINES)):
        return [numbered[0]._replace(whole=whole), *numbered[1:]]
    if not known_tool:
        return []
    if more := conventions.said("more_follows", result):
        result = result[: more.start()]
    # Tools differ on whether they count lines from 0 or from 1.
    start = first if isinstance(first, int) and first > 1 else 1
    return _unnumbered(Reading(path, start, result, whole, exact=whole or first in (None, 0, 1)))


def of_command(ranges: Sequence[Range], output: str) -> list[Reading]:
    """What a command that prints these ranges got."""
    if ranges[0].numbered:
        return list(_numbered(ranges[0].path, output, 1))
    lines = output.removesuffix("\n").split("\n")
    counts = [len(lines) if one.last is None else one.last - one.first + 1 for one in ranges]
    if len(ranges) == 1:
        # Some clients trim blank lines from both ends of the output.
        one, exact = ranges[0], counts == [len(lines)] or output.endswith("\n")
        return _unnumbered(Reading(one.path, one.first, output, one.last is None, exact))
    if sum(counts) != len(lines):
        return []
    found: list[Reading] = []
    for one, count in zip(ranges, counts, strict=True):
        found, lines = (
            [*found, *_unnumbered(Reading(one.path, one.first, "\n".join(lines[:count]) + "\n"))],
            lines[count:],
        )
    return found


def unnumbered(result: str) -> str:
    """A result without the numbers that its tool put before the lines."""
    return "".join(reading.text for reading in _numbered("", result, tuning.LEAST_FILE_LINES)) or result


def _unnumbered(reading: Reading) -> list[Reading]:
    """A result of a line or two may be any remark, and what follows a cut has no known place."""
    text = reading.text
    if cut := conventions.said("cut", text):
        text = text[: text.rfind("\n", 0, cut.start()) + 1]
    text = text if text.endswith("\n") else f"{text}\n"
    return [reading._replace(text=text)] if text.strip().count("\n") + 1 >= tuning.LEAST_FILE_LINES else []


def _numbered(path: str, result: str, least_lines: int) -> Iterator[Reading]:
    """Each run of consecutive numbers. A line that the tool may have cut short ends a run."""
    found = _NUMBERED.findall(result)
    if len(found) < least_lines or 2 * (len(found) + tuning.FRAME_LINES * (len(found) > 2)) <= result.count("\n"):
        return
    cut = conventions.said("cut", result) is not None
    lines = [
        (int(number), text)
        for number, text in found
        if len(text) < tuning.LONGEST_LINE_CHARS and not (cut and conventions.said("cut", text))
    ]
    runs = [[line for _, line in run] for _, run in groupby(enumerate(lines), lambda item: item[1][0] - item[0])]
    # Hits of a search are numbered too, but seldom run on.
    if len(runs) == 1 or len(lines) >= tuning.LEAST_FILE_LINES * len(runs):
        yield from (Reading(path, run[0][0], "".join(f"{text}\n" for _, text in run)) for run in runs)
