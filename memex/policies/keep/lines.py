"""A text as lines and names. A touch reads much the same texts as the one before, so what they hold is cached."""

import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache, cached

from memex.policies import code
from memex.policies.messages import Message
from memex.policies.views import NO_TASK, History, View

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_NUMBER = re.compile(r"^ {0,8}(\d{1,7})(?:\t|→|: ?| ?\| ?)", re.MULTILINE)
_LINE_CHARS = 400
_BLOCK_LINES, _BLOCK_CHARS = 3, 600
_CACHE_CHARS, _CACHE_LINES = 3_000_000, 32_768
DISTINCT_CHARS = 12
"""A shorter line may be anywhere."""


class Columns(NamedTuple):
    """A text's lines as arrays."""

    chars: "NDArray[np.intp]"
    opens: "NDArray[np.bool_]"
    """Whether a line opens a function or the like."""
    named: "NDArray[np.intp]"
    """The lines that have names."""
    first_names: "NDArray[np.intp]"
    """Where the names of each of those start in `Lines.all_names`."""
    blocks: "NDArray[np.intp]"
    """Where each of the runs starts that are quoted or left as one, and where the last ends."""


@dataclass(frozen=True)
class Lines:
    texts: tuple[str, ...]
    keys: tuple[str, ...]
    """Each without its indentation."""
    size: int

    @cached_property
    def distinct(self) -> tuple[str, ...]:
        return tuple(key for key in self.keys if len(key) >= DISTINCT_CHARS)

    @cached_property
    def names(self) -> tuple[tuple[str, ...], ...]:
        return tuple(map(_names, self.keys))

    @cached_property
    def all_names(self) -> tuple[str, ...]:
        return tuple(chain.from_iterable(self.names))

    @cached_property
    def columns(self) -> Columns:
        import numpy as np

        chars, counts = list(map(len, self.keys)), np.array(list(map(len, self.names)))
        blocks, size = [0], 0
        for end, width in enumerate(chars, 1):
            size, count = size + width, end - blocks[-1]
            if count == _BLOCK_LINES or size > _BLOCK_CHARS or end == len(chars):
                blocks.append(end)
                size = 0
        opens, named = [key[-1:] in ("{", ":") and "(" in key for key in self.keys], np.flatnonzero(counts)
        return Columns(np.array(chars), np.array(opens), named, (counts.cumsum() - counts)[named], np.array(blocks))


@lru_cache(_CACHE_LINES)
def _names(key: str) -> tuple[str, ...]:
    return tuple(sorted(code.names(key)))


@cached(LRUCache(_CACHE_CHARS, lambda found: found.size), lock=threading.Lock())
def lines(text: str) -> Lines:
    """A very long line counts as several."""
    texts = text.split("\n")
    if max(map(len, texts)) > _LINE_CHARS:
        texts = [line[at : at + _LINE_CHARS] for line in texts for at in range(0, len(line) or 1, _LINE_CHARS)]
    return Lines(tuple(texts), tuple(map(str.strip, texts)), len(text) + 100)


@cached(LRUCache(_CACHE_CHARS, lambda found: len(found[0]) + 100), lock=threading.Lock())
def unnumbered(text: str) -> tuple[str, int]:
    """The text without the numbers that a tool put before its lines, and the first of them if they run on."""
    numbers = _NUMBER.findall(text)
    if (
        len(numbers) < 3
        or 2 * len(numbers) < text.count("\n")
        or int(numbers[-1]) - int(numbers[0]) != len(numbers) - 1
    ):
        return text, 0
    found = list(_NUMBER.finditer(text))
    end = text.find("\n", found[-1].end())
    return _NUMBER.sub("", text[found[0].start() : None if end < 0 else end]), int(numbers[0])


class Shown:
    """The lines and the names that a view holds."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.lines, self.names = set[str](), set[str]()
        for text in texts:
            if len(text) <= _LINE_CHARS and "\n" not in text:
                self.lines.add(key := text.strip())
                self.names.update(_names(key))
            else:
                found = lines(unnumbered(text)[0])
                self.lines.update(found.keys)
                self.names.update(found.all_names)


def texts_of(message: Message) -> Iterator[str]:
    yield message.text
    yield from (text for call in message.calls for _, text in code.arguments(call.arguments))
    yield from (result.text for result in message.results)


def view_texts(history: History, view: View) -> Iterator[str]:
    """All that the model can read in a view, behind its system prompt."""
    for position in view.positions():
        message, edit = history.entries[position].message, view.edits.get(position)
        yield from texts_of(edit.apply(message) if edit and edit.takes_out else message)
        yield from (edit.append, edit.lead) if edit else ()
    if notes := view.edits.get(NO_TASK):
        yield notes.append
