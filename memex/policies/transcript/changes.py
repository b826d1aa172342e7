"""What a call asks to write: a replacement, a patch, a search block or a whole file. It may yet have failed."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memex.policies import code
from memex.policies.messages import ToolCall
from memex.policies.transcript import conventions

_OLD_KEY = re.compile(r"old|search|original|find", re.IGNORECASE)
_NEW_KEY = re.compile(r"new|replace", re.IGNORECASE)
_FILE_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File: (.+)")
_MOVE_HEADER = "*** Move to: "


class Change(NamedTuple):
    """Text that a call puts into a file."""

    path: str
    old: str | None
    """What it replaces. None for the whole file, and empty where the place is not given."""
    new: str
    everywhere: bool = False
    """Whether it replaces every match."""
    removes: bool = False
    """Whether the file is deleted or moved away."""


def fields(call: ToolCall) -> dict[str, Any]:
    """A call's arguments by name. A call that gives plain text has that under the empty name."""
    try:
        value = json.loads(call.arguments)
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"": call.arguments}


def path_in(call: ToolCall, given: dict[str, Any]) -> str:
    """The file that a call is about, by its key or else by its looks."""
    if isinstance(path := conventions.argument(given, "path"), str) and "\n" not in path:
        return path
    return next((text for _, text in code.arguments(call.arguments) if code.is_path(text)), "")


def changes(call: ToolCall) -> tuple[Change, ...]:
    """In the order in which the call makes them."""
    texts, given = code.arguments(call.arguments), fields(call)
    path, content = path_in(call, given), conventions.argument(given, "content")
    if path and isinstance(content, str) and conventions.is_tool(call.name, "write"):
        return (Change(path, None, content),)
    olds = [text for key, text in texts if _OLD_KEY.match(key)]
    news = [text for key, text in texts if _NEW_KEY.match(key)]
    if path and olds and len(olds) == len(news) and olds != [path]:
        edits = [edit for edit in given.get("edits") or () if isinstance(edit, dict)] if "edits" in given else []
        flags = map(_is_everywhere, edits if len(edits) == len(olds) else [given] * len(olds))
        return tuple(Change(path, old, new, flag) for old, new, flag in zip(olds, news, flags, strict=True))
    return tuple(change for _, text in texts for change in _written(text, path))


def _is_everywhere(given: dict[str, Any]) -> bool:
    flag = conventions.argument(given, "everywhere")
    return flag is True or flag == "true" or (isinstance(flag, int) and flag > 1)


def _written(text: str, path: str) -> Iterator[Change]:
    if " SEARCH\n" in text:
        for part in text.split(" SEARCH\n")[1:]:
            old, _, new = part.partition("\n=======\n")
            yield Change(path, old, new.partition(" REPLACE")[0].rpartition("\n")[0])
    elif "*** Begin Patch" in text:
        yield from _patch(text.partition("*** Begin Patch")[2].partition("\n*** End Patch")[0].split("\n"))
    elif text.startswith("@@") or "\n@@" in text:
        yield from _diff(text.split("\n"), path)


def _patch(lines: Sequence[str]) -> Iterator[Change]:
    """A patch in Codex's format."""
    starts = [(at, found) for at, line in enumerate(lines) if (found := _FILE_HEADER.match(line))]
    for (start, header), end in zip(starts, [*(at for at, _ in starts[1:]), len(lines)], strict=False):
        path, body = header[2].strip(), lines[start + 1 : end]
        if header[1] == "Add":
            yield Change(path, None, "".join(f"{line[1:]}\n" for line in body if line[:1] == "+"))
        elif header[1] == "Delete":
            yield Change(path, "", "", removes=True)
        elif body and body[0].startswith(_MOVE_HEADER):
            yield from (Change(path, "", "", removes=True), Change(body[0].removeprefix(_MOVE_HEADER).strip(), "", ""))
        else:
            yield from _hunks(body, path)


def _diff(lines: Sequence[str], path: str) -> Iterator[Change]:
    """A unified diff. A removed line may open with two dashes too, so a header is known by all three of its lines."""
    triples = zip(lines, lines[1:], lines[2:], strict=False)
    starts = [at for at, (a, b, c) in enumerate(triples) if (a[:4], b[:4], c[:2]) == ("--- ", "+++ ", "@@")]
    if not starts:
        yield from _hunks(lines[next(at for at, line in enumerate(lines) if line.startswith("@@")) :], path)
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        before, after = (
            line[4:].partition("\t")[0].removeprefix("a/").removeprefix("b/") for line in lines[start:][:2]
        )
        if after == "/dev/null":
            yield Change(before, "", "", removes=True)
        else:
            yield from _hunks(lines[start + 2 : end], after)


def _hunks(lines: Sequence[str], path: str) -> Iterator[Change]:
    old, new = list[str](), list[str]()
    for line in (*(lines[:-1] if lines and not lines[-1] else lines), "@@"):
        if line.startswith("@@"):
            if old != new:
                yield Change(path, "".join(old), "".join(new))
            old, new = [], []
        elif line[:1] in " +-":
            old += [f"{line[1:]}\n"] * (line[:1] != "+")
            new += [f"{line[1:]}\n"] * (line[:1] != "-")
