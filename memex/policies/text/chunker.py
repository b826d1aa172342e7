"""Cutting a page's text into the pieces that are indexed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from memex.policies.messages import Role
from memex.policies.text import dates
from memex.policies.text.analyzer import UNSPACED
from memex.policies.text.output import survey

_LINE = re.compile(r"\S[^\n]*")
# Ends of sentences, then of records and of escaped lines in one-line JSON. The one group that matches is the gap.
# It opens with a set of characters, which lets the engine skip all others.
_BREAK = re.compile(
    r"[.!?。！？；,\\](?:(?<=[^\d\s][.!?])(\s+)(?=[^a-z])|(?<=\d\d[.!?])(\s+)|(?<=[。！？；])()|(?<=[}\]],)(\s*)|(?<=\\)n())"
)
_VARYING = re.compile(r"\b[^\W\d]*+\d\w*")
_FOUR_WORDS, _UNSPACED_RUN = re.compile(r"\s" + r"[^\W\d_]++[,:]? " * 4), re.compile(f"[{UNSPACED}]" * 6)
# A name and its value, or a few plain words and one.
_SETTING = re.compile(
    r"(?:[#*-] )?[^\W\d_][\w.-]*(?: [^\W\d_]+){0,3}(?:: | ?= ?)[^\s(\[{][^(\[{]*|(?:[^\W\d_]+ ){3}\S+"
)
_TAGGED = re.compile(
    r"\s*(?:<[\w-]*(?:returncode|output|stdout|result|response|observation)|observation:|exit code)", re.I
)
_SMALLEST_TOKENS = 8
_BRIEF_CHUNKS = 3
_SHORT_ANSWER_TOKENS, _TYPED_END_TOKENS = 48, 300


class Chunk(NamedTuple):
    """Character offsets into a page's text. Repeats are searched by their words, but are not worth a vector."""

    start: int
    end: int
    embed: bool = True
    bulk: bool = False
    """Whether a rough vector will do: in tool output, a long answer, or the middle of a long paste."""
    novelty: int = 0
    """In tool output, how many more words of its own this line has than the lines around it."""
    margins: tuple[int, int] = (0, 0)
    """How many characters at its start and at its end are boilerplate, such as the prefix of every line of a log."""

    @property
    def core(self) -> tuple[int, int]:
        """The offsets of the part that its vector is made from."""
        return self.start + self.margins[0], self.end - self.margins[1]


class Chunker(Protocol):
    def split(self, text: str, role: Role) -> list[Chunk]:
        """Chunks in order, which together cover all of `text` but its white space."""


def is_output(text: str) -> bool:
    """Whether a program wrote this, whatever role it came under: some agents send command output as the user."""
    if _TAGGED.match(text):
        return True
    if "```" in text[:2000] or (text.count("\n", 0, 4000) < 8 and text[:1] not in "{["):
        return False
    lines = _LINE.findall(text, 0, 4000)
    if len(lines) < 8:
        return text.startswith(('{"', '[{"', "{\n", "[\n"))
    shapes = {_VARYING.sub("0", line) for line in lines}
    return len(shapes) < len(lines) / 2 or sum(map(_is_sentence, lines)) < len(lines) / 4


def _is_sentence(text: str) -> bool:
    return bool(_FOUR_WORDS.search(f" {text}") or (not text.isascii() and _UNSPACED_RUN.search(text)))


def _pieces(text: str, start: int, end: int, limit: int) -> Iterator[tuple[int, int]]:
    """The sentences or records of one line, none longer than `limit` characters."""
    breaks = [found.span(found.lastindex or 0) for found in _BREAK.finditer(text, start, end)]
    for stop, after in (*breaks, (end, end)):
        while stop - start > limit:
            comma = text.rfind(", ", start + limit // 2, start + limit) + 1
            cut = max(comma or text.rfind(" ", start + limit // 2, start + limit), 0) or start + limit
            # Not in the middle of an escape such as `\u00fc`.
            cut = max(text.rfind("\\", max(start + 1, cut - 5), cut), 0) or cut
            yield start, cut
            start = cut
        if stop > start:
            yield start, stop
        start = after


@dataclass(frozen=True, slots=True)
class LineChunker:
    """Chunks that end where lines and sentences do.

    People mention a fact in passing and programs print it on one line, so both are cut finely, and so is a brief
    answer. A long one would take many vectors for one subject, and is cut into overlapping runs of `tokens`.
    """

    tokens: int = 128
    overlap_tokens: int = 24
    fine_tokens: int = 24

    def split(self, text: str, role: Role) -> list[Chunk]:
        sample = text[:2000]
        per_token = 4 * len(sample) / max(1, len(sample.encode("utf-8", "replace")))
        limit = max(8, int(self.tokens * per_token))
        if role == "tool" or (role == "user" and is_output(text)):
            return _output_chunks(text, limit, per_token)
        # A timestamp is searched by its words, but stays out of the vectors: it says nothing of the subject.
        label = text[: dates.stamp(text).end]
        stamp = [Chunk(len(label) - len(label.lstrip()), len(label.rstrip()), embed=False)] if label else []
        chunks = self._prose(text, len(label), role, limit, per_token)
        if role != "user":
            return stamp + [chunk._replace(bulk=len(text) > _SHORT_ANSWER_TOKENS * per_token) for chunk in chunks]
        typed = _TYPED_END_TOKENS * per_token
        return stamp + [chunk._replace(bulk=typed < chunk.start and chunk.end < len(text) - typed) for chunk in chunks]

    def _prose(self, text: str, offset: int, role: Role, limit: int, per_token: float) -> list[Chunk]:
        fine = len(text) <= _BRIEF_CHUNKS * limit or role == "user"
        target = int(self.fine_tokens * per_token) if fine else limit
        overlap = 0 if fine else self.overlap_tokens * per_token
        chunks: list[Chunk] = []
        start, last, end, fenced = -1, 0, 0, False
        for line in _LINE.finditer(text, offset):
            fenced ^= text.startswith("```", line.start())
            room = limit if fenced else target
            short = line.end() - line.start() <= target // 2
            for low, high in (
                (line.span(),)
                if short or (not fine and line.end() - start <= room)
                else _pieces(text, *line.span(), limit)
            ):
                if start < 0:
                    start = low
                elif high - start > room and end - start >= _SMALLEST_TOKENS * per_token:
                    chunks.append(Chunk(start, end))
                    start = last if start < last and end - last <= overlap and high - last <= limit else low
                last, end = low, high
        return [*chunks, Chunk(start, end)] if start >= 0 else chunks


def _records(text: str, limit: int) -> Iterator[tuple[int, int]]:
    """The lines of tool output. A long one, such as a JSON reply, gives its records and sentences."""
    for line in _LINE.finditer(text):
        start, end = line.span()
        yield from ((start, end),) if end - start <= limit // 3 else _pieces(text, start, end, limit // 2)


def _output_chunks(text: str, limit: int, per_token: float) -> list[Chunk]:
    """Novel lines, sentences and settings stand alone. Code goes in short runs, and repeated lines in long ones."""
    spans = list(_records(text, limit))
    lines = survey([text[start:end] for start, end in spans])
    chunks: list[Chunk] = []
    shapes: set[str] = set()
    before = ""
    for (low, high), novelty, stale in zip(spans, lines.novelty, lines.stale, strict=True):
        piece = text[low:high]
        shape = "" if stale else _VARYING.sub("0", piece)
        setting = not stale and shape not in shapes and text[low - 1 : low] in "\n" and _SETTING.fullmatch(piece)
        if high - low < 3 * per_token and not setting and chunks and high - chunks[-1].start <= limit:
            kind, room = before, limit
        elif stale or (shape in shapes and high - low > _SMALLEST_TOKENS * per_token):
            kind, room = "repeat", limit
        elif novelty or setting or _is_sentence(piece):
            kind, room = "statement", 0
        else:
            kind, room = "other", limit // 2
        shapes.add(shape)
        if chunks and kind == before and high - chunks[-1].start <= room:
            chunks[-1] = chunks[-1]._replace(end=high)
        else:
            margins = lines.margins(piece) if kind == "statement" else (0, 0)
            chunks.append(Chunk(low, high, kind != "repeat", True, novelty, margins))
        before = kind
    return chunks
