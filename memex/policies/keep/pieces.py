"""The known text of files, cut into the units that are quoted or left out: whole definitions, or their first lines."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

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
        self._texts = list(map(text_of, filter(None, texts)))

    @cached_property
    def lines(self) -> set[str]:
        return set[str]().union(*(found.lines for found in self._texts))

    @cached_property
    def names(self) -> set[str]:
        return set[str]().union(*(found.names for found in self._texts))


@cached(LRUCache(_CACHE_CHARS, lambda found: len(found.text) + 100), lock=threading.Lock())
def text_of(text: str) -> Text:
    """A text without its line numbers. It is cached, since one touch reads much the same texts as the last."""
    return Text(readings.unnumbered(text))


def pieces(file: File) -> Iterator[Piece]:
    """Cut a file's known text into pieces, in line order. Each definition also comes as an outline."""
    for span, start, end, part in _parts(file):
        yield Piece(file, span, start, end, part.body, part.defines)
        for at, line, name in part.heads if end - start > 1 else ():
            yield Piece(file, span, start + at, start + at + 1, line, frozenset([name]), True)


def defines_any(file: File, names: frozenset[str]) -> bool:
    """Whether one of a file's pieces defines one of these names. It runs at every step, so it makes no pieces."""
    return any(not part.defines.isdisjoint(names) for _, _, _, part in _parts(file))


class _Part(NamedTuple):
    """The text of a piece, wherever in a file it stands."""

    body: Text
    heads: list[tuple[int, Text, str]]
    """Each line that opens a definition: its number within the piece, its text, and the name that it defines."""
    defines: frozenset[str]


def _parts(file: File) -> Iterator[tuple[Span, int, int, _Part]]:
    is_document = conventions.is_file(file.path, "document")
    for span in file.spans:
        for start, end, part in _split(span.text, is_document)[1]:
            # What an edit put in at an unknown place may begin and end anywhere.
            if span.first or (part.heads and start and end < len(span.lines)):
                yield span, start, end, part


@cached(LRUCache(_CACHE_CHARS, lambda found: found[0] + 100), lock=threading.Lock())
def _split(text: str, is_document: bool) -> tuple[int, list[tuple[int, int, _Part]]]:
    """The length of a text, for the cache to weigh it by, and its parts with the lines at which they start and end."""
    lines = text.split("\n")[:-1]
    if is_document:
        starts = [at for at, line in enumerate(lines) if line[:1] == "#"]
    else:
        starts = _starts(lines, _opening_depths(lines), 0, len(lines))
    bounds = pairwise(_merged(starts, len(lines)))
    return len(text), [(start, end, _part("\n".join(lines[start:end]), is_document)) for start, end in bounds]


@cached(LRUCache(_CACHE_CHARS, lambda part: len(part.body.text) + 100), lock=threading.Lock())
def _part(text: str, is_document: bool) -> _Part:
    """An edit leaves most of a file's parts as they were, so what has been worked out from each is cached."""
    lines = () if is_document else text.split("\n")
    named = ((at, conventions.said("defines", line[: tuning.STATUS_CHARS])) for at, line in enumerate(lines))
    heads = [(at, Text(f"{lines[at]}\n"), found["name"]) for at, found in named if found]
    return _Part(Text(f"{text}\n"), heads, frozenset(name for _, _, name in heads))


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _opening_depths(lines: Sequence[str]) -> list[int | None]:
    """Each line's indentation, or None for one that is blank or only continues a block, as a closing brace does."""
    return [
        len(line) - len(bare) if (bare := line.lstrip()) and not conventions.said("continues", bare) else None
        for line in lines
    ]


def _starts(lines: Sequence[str], depths: Sequence[int | None], start: int, end: int) -> list[int]:
    """The lines at which definitions begin: those of least indentation that follow a blank or a deeper line.

    A long class or function is split further in the same way.
    """
    depth = min((one for one in depths[start:end] if one is not None), default=0)
    level = (at for at in range(start + 1, end) if depths[at] == depth)
    found = [start, *(at for at in level if not lines[at - 1].strip() or _depth(lines[at - 1]) > depth)]
    for first, stop in pairwise([*found, end]):
        if stop - first <= min(tuning.CONTAINER_LINES, tuning.MOST_PIECE_LINES) or depth >= tuning.DISTINCT_CHARS:
            continue
        if (body := next((at for at in range(first, stop) if (depths[at] or 0) > depth), None)) is None:
            continue
        head = "\n".join(line for line in lines[first:body] if not conventions.said("comment", line.lstrip()))
        if stop - first > (tuning.CONTAINER_LINES if conventions.said("container", head) else tuning.MOST_PIECE_LINES):
            found += _starts(lines, depths, body, stop)[1:]
    return sorted(found)


def _merged(starts: Sequence[int], end: int) -> list[int]:
    bounds = [0]
    for start in starts:
        bounds += [start] if start - bounds[-1] >= tuning.LEAST_PIECE_LINES else []
    return [*bounds, end]
