"""The known text of files, cut into the units that are quoted or left out: whole definitions, or their first lines."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from cachetools import LRUCache, cached

from memex.policies import code, tokens, tuning
from memex.policies.transcript import conventions, readings
from memex.policies.transcript.files import File
from memex.policies.transcript.spans import Span, distinct

_CACHE_CHARS = 3_000_000


@dataclass(frozen=True)
class Text:
    """A run of lines. Its distinct lines, its names and its size are each worked out once."""

    text: str

    @cached_property
    def lines(self) -> frozenset[str]:
        return frozenset(distinct(self.text))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(code.names(self.text))

    @cached_property
    def tokens(self) -> int:
        return tokens.count(self.text)


@dataclass(frozen=True, slots=True)
class Piece:
    """A definition, a run of short ones, or the part of one that was read. An outline is only its first line."""

    file: File
    span: Span
    start: int
    end: int
    """`start` and `end` are line indexes within the span."""
    body: Text
    defines: frozenset[str]
    outline: bool = False


class Shown:
    """The lines and the names that a view holds."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.lines, self.names = set[str](), set[str]()
        for found in map(text_of, filter(None, texts)):
            self.lines |= found.lines
            self.names |= found.names


@cached(LRUCache(_CACHE_CHARS, lambda found: len(found.text) + 100), lock=threading.Lock())
def text_of(text: str) -> Text:
    """A text without its line numbers. It is cached, since one touch reads much the same texts as the last."""
    return Text(readings.unnumbered(text))


def pieces(file: File) -> Iterator[Piece]:
    """Cut a file's known text into pieces, in line order. Each definition also comes as an outline."""
    for span in file.spans:
        for start, end, body, heads in _split(span.text, conventions.is_file(file.path, "document"))[1]:
            # What an edit put in at an unknown place may begin and end anywhere.
            if not (span.first or (heads and start and end < len(span.lines))):
                continue
            yield Piece(file, span, start, end, body, frozenset(name for _, _, name in heads))
            if end - start > 1:
                yield from (Piece(file, span, at, at + 1, line, frozenset([name]), True) for at, line, name in heads)


_Part = tuple[int, int, Text, list[tuple[int, Text, str]]]


@cached(LRUCache(_CACHE_CHARS, lambda found: found[0] + 100), lock=threading.Lock())
def _split(text: str, is_document: bool) -> tuple[int, list[_Part]]:
    lines, parts = text.split("\n")[:-1], []
    starts = [at for at, line in enumerate(lines) if line[:1] == "#"] if is_document else _starts(lines, 0, len(lines))
    for start, end in pairwise(_merged(starts, len(lines))):
        named = ((at, conventions.said("defines", lines[at][: tuning.STATUS_CHARS])) for at in range(start, end))
        heads = [(at, Text(f"{lines[at]}\n"), found["name"]) for at, found in named if found and not is_document]
        parts.append((start, end, Text("\n".join(lines[start:end]) + "\n"), heads))
    return len(text), parts


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _starts(lines: Sequence[str], start: int, end: int) -> list[int]:
    """The lines at which definitions begin: those of least indentation that follow a blank or a deeper line.

    A long class or function is split further in the same way.
    """
    opening = [
        at for at in range(start, end) if lines[at].strip() and not conventions.said("continues", lines[at].lstrip())
    ]
    depth = min((_depth(lines[at]) for at in opening), default=0)
    level = (at for at in opening if _depth(lines[at]) == depth and at > start)
    found = [start, *(at for at in level if not lines[at - 1].strip() or _depth(lines[at - 1]) > depth)]
    for first, stop in pairwise([*found, end]):
        body = next((at for at in opening if first <= at < stop and _depth(lines[at]) > depth), None)
        head = "\n".join(line for line in lines[first:body] if not conventions.said("comment", line.lstrip()))
        most = tuning.CONTAINER_LINES if conventions.said("container", head) else tuning.MOST_PIECE_LINES
        if body is not None and stop - first > most and depth < tuning.DISTINCT_CHARS:
            found += _starts(lines, body, stop)[1:]
    return sorted(found)


def _merged(starts: Sequence[int], end: int) -> list[int]:
    bounds = [0]
    for start in starts:
        bounds += [start] if start - bounds[-1] >= tuning.LEAST_PIECE_LINES else []
    return [*bounds, end]
