"""Finding the here-documents of a shell command, in linear time however many of them are never closed."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_OPENING = re.compile(r"<<-? ?(['\"]?)(\w{1,32})\1")
_CLOSING = re.compile(r"^[ \t]*+(\w{1,32})$", re.MULTILINE)


class HereDocument(NamedTuple):
    """The text between `<<NAME` and a line that has only that name."""

    start: int
    end: int
    """Where it stands in the command, from the `<<` to the end of the closing line."""
    name: str
    is_quoted: bool
    """Whether the name is in quotes, so that the shell expands nothing in the text."""
    rest: str
    """What follows the name on the opening line."""
    text: str


def find(command: str) -> Iterator[HereDocument]:
    """In order. A `<<` that no line closes is taken for something else, such as a shift."""
    if "<<" not in command:
        return
    closings = defaultdict[str, list[re.Match[str]]](list)
    for line in _CLOSING.finditer(command):
        closings[line[1]].append(line)
    done = 0
    for opening in _OPENING.finditer(command):
        lines = closings.get(opening[2], [])
        if opening.start() >= done and (at := bisect_right(lines, opening.end(), key=re.Match.start)) < len(lines):
            rest, _, text = command[opening.end() : lines[at].start()].partition("\n")
            done = lines[at].end()
            yield HereDocument(opening.start(), done, opening[2], bool(opening[1]), rest, text)


def without_documents(command: str) -> str:
    """The command without the text of its here-documents."""
    parts, done = [], 0
    for document in find(command):
        parts.append(f"{command[done : document.start]}<<{document.name}{document.rest}")
        done = document.end
    return "".join((*parts, command[done:]))
