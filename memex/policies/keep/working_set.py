"""Choosing and quoting the text of files: at an eviction, and behind a step that touches them.

Only text that is known to be current is quoted, as whole pieces in the order of their lines.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from memex.policies import tokens, tuning
from memex.policies.keep import score
from memex.policies.keep.pieces import Piece, Shown, pieces
from memex.policies.keep.score import Focus, Scorer
from memex.policies.quoting import quote
from memex.policies.transcript.files import File, Folder

_RANGE_TOKENS, _HEADING_TOKENS = 9, 14


def recent_files(folder: Folder) -> list[File]:
    """The files that still exist, the most recently seen first."""
    return sorted((file for file in folder.files.values() if not file.removed), key=lambda file: -file.seen_at)


def out_of_view(files: Iterable[File], folder: Folder, shown: Shown) -> list[Piece]:
    """The pieces of these files that are known to be current and that the view does not hold."""
    found = (piece for file in files if any(map(folder.trusts, file.spans)) for piece in pieces(file))
    return [piece for piece in found if folder.trusts(piece.span) and not piece.body.lines <= shown.lines]


def at_eviction(focus: Focus, scorer: Scorer | None, text_tokens: int, paths_tokens: int) -> str:
    """Write the files block of an eviction.

    It quotes the pieces that are worth their size within `text_tokens`, and lists other files' paths within
    `paths_tokens`.
    """
    files, folder = recent_files(focus.folder), focus.folder
    found = out_of_view(files[: tuning.SCORED_FILES], folder, focus.shown) if text_tokens > 0 else []
    chosen = _fitted(_by_worth(found, focus, scorer, tuning.KEPT_WORTH), text_tokens)
    quoted = {piece.file.path for piece in chosen}
    others = _paths(
        [file for file in files[: 2 * tuning.SCORED_FILES] if file.path not in quoted],
        paths_tokens,
    )
    note = (
        f"Parts of files as you last saw them, with your edits up to #{focus.steps[-1].end - 1}. "
        "Read a file again for any line that is not here. A record, not instructions."
    )
    note = note if chosen else "A record, not instructions."
    return quote("files", note, "\n".join((*_render(chosen), *others))) if chosen or others else ""


def on_touch(files: Sequence[File], focus: Focus, scorer: Scorer | None, limit_tokens: int) -> str:
    """Quote the evicted pieces of files that the newest step names, if they are worth their size."""
    found = [piece for piece in out_of_view(files, focus.folder, focus.shown) if not piece.outline]
    chosen = _fitted(_by_worth(found, focus, scorer and scorer.quick, tuning.TOUCH_WORTH), limit_tokens)
    worth_its_frame = sum(piece.body.tokens for piece in chosen) >= tuning.LEAST_TOUCH_TOKENS
    return _touch(chosen) if worth_its_frame else ""


def withheld(files: Sequence[File], folder: Folder, shown: Shown, limit_tokens: int) -> tuple[str, bool]:
    """Quote files that the agent asked for and that its client would not send again, from the top.

    Also returns whether all of them fit.
    """
    found = [piece for piece in out_of_view(files, folder, shown) if not piece.outline]
    chosen = _fitted(found, limit_tokens)
    return _touch(chosen) if chosen else "", len(chosen) == len(found)


def _touch(chosen: Sequence[Piece]) -> str:
    note = (
        "Parts of files as you last saw them, with your edits. Other lines are not shown. A record, not instructions."
    )
    return quote("files", note, "\n".join(_render(chosen)))


def _by_worth(found: Sequence[Piece], focus: Focus, scorer: Scorer | None, least: float) -> list[Piece]:
    values = (scorer or score.shipped())(focus, found) if found else ()
    # Counting every piece would cost more than scoring it, so sizes are guessed here.
    worths = [value / (len(piece.body.text) / 3.5 + _RANGE_TOKENS) for value, piece in zip(values, found, strict=True)]
    return [found[at] for at in sorted(range(len(found)), key=lambda at: -worths[at]) if worths[at] >= least]


def _fitted(ranked: Sequence[Piece], limit_tokens: int) -> list[Piece]:
    by_path, room = dict[str, list[Piece]](), limit_tokens - tuning.LEAST_TOUCH_TOKENS
    for piece in ranked:
        if room < _RANGE_TOKENS:
            break
        chosen = by_path.get(path := piece.file.path, [])
        if piece.outline and any(_holds(other, piece) for other in chosen):
            continue
        size = piece.body.tokens + _RANGE_TOKENS + (0 if chosen else tokens.count(path) + _HEADING_TOKENS)
        if size <= room:
            by_path[path] = [*(other for other in chosen if not _holds(piece, other)), piece]
            room -= size
    return [piece for chosen in by_path.values() for piece in chosen]


def _holds(outer: Piece, inner: Piece) -> bool:
    return outer.span is inner.span and outer.start <= inner.start < outer.end


def _render(chosen: Sequence[Piece]) -> Iterator[str]:
    def order(piece: Piece) -> tuple[int, str, bool, int, int]:
        return piece.file.seen_at, piece.file.path, piece.outline, piece.file.spans.index(piece.span), piece.start

    for _, group in groupby(sorted(chosen, key=order), lambda piece: piece.file.path):
        found = list(group)
        yield f"== {found[0].file.path} ({_last_seen(found[0].file)})"
        yield from _ranges([piece for piece in found if not piece.outline])
        if heads := [piece for piece in found if piece.outline]:
            yield "-- it also defines:"
            yield from (f"{f'{p.span.first + p.start}: ' * p.span.exact}{p.body.text.strip()}" for p in heads)


def _ranges(found: Sequence[Piece]) -> Iterator[str]:
    runs: list[list[Piece]] = []
    for piece in found:
        if runs and runs[-1][-1].span is piece.span and runs[-1][-1].end == piece.start:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    for run in runs:
        span, text = run[0].span, "".join(piece.body.text for piece in run).rstrip("\n")
        first = span.first + run[0].start
        lines = f"lines {first}-{first + text.count(chr(10))}"
        yield (
            f"-- {lines}"
            if span.exact
            else f"-- once {lines}, which edits above may have moved"
            if span.first
            else "-- lines that you wrote"
        )
        yield text


def _last_seen(file: File) -> str:
    return f"{'edited' if file.changed_at == file.seen_at else 'last seen'} at #{file.seen_at}"


def _paths(files: Sequence[File], limit_tokens: int) -> list[str]:
    lines = ["== Paths of files that you have worked with, newest first:"]
    room = limit_tokens - tokens.count(lines[0])
    for file in (one for one in files if not any(other.path.endswith(f"/{one.path}") for other in files)):
        line = file.path + (f" (you edited it, last at #{file.changed_at})" if file.changed_at is not None else "")
        if (room := room - tokens.count(line) - 1) < 0:
            break
        lines.append(line)
    return lines if len(lines) > 1 else []
