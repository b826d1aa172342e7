"""Look-ups in `conventions.yaml`, the one place that knows clients' tool names and wordings."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def _table() -> dict[str, dict[str, list[str]]]:
    text = files("memex.policies.transcript").joinpath("conventions.yaml").read_text("utf-8")
    table: dict[str, dict[str, list[str]]] = yaml.safe_load(text)
    return table


@lru_cache(4096)
def is_tool(name: str, kind: str, more: tuple[str, ...] = ()) -> bool:
    """Whether a tool is of this kind, or fits one of the operator's own patterns in `more`."""
    plain = name.lower().rpartition("__")[2]
    return any(fnmatchcase(plain, pattern.lower()) for pattern in (*_table()["tools"][kind], *more))


@lru_cache(4096)
def is_file(path: str, kind: str, more: tuple[str, ...] = ()) -> bool:
    """The same for a file, by its name without its folders."""
    name = path.replace("\\", "/").rpartition("/")[2].lower()
    return any(fnmatchcase(name, pattern.lower()) for pattern in (*_table()["files"][kind], *more))


def argument(fields: Mapping[str, Any], kind: str) -> Any:
    """What a call gives under any of the keys for this kind of argument, or None."""
    return next((fields[key] for key in _table()["keys"][kind] if key in fields), None)


def said(kind: str, text: str) -> re.Match[str] | None:
    """Where the text has one of the wordings of this kind, if it does."""
    for pattern in _patterns(kind):
        if found := pattern.search(text):
            return found
    return None


def without(kind: str, text: str) -> str:
    """The text with every wording of this kind taken out."""
    for pattern in _patterns(kind):
        text = pattern.sub("", text)
    return text


def all_said(kind: str, text: str) -> Iterator[re.Match[str]]:
    return (found for pattern in _patterns(kind) for found in pattern.finditer(text))


@cache
def commands(kind: str) -> frozenset[str]:
    return frozenset(_table()["commands"][kind])


def all_patterns() -> dict[str, list[re.Pattern[str]]]:
    """The pattern of every wording, by its kind."""
    return {kind: _patterns(kind) for kind in _table()["wordings"]}


@cache
def _patterns(kind: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.MULTILINE) for pattern in _table()["wordings"][kind]]


def rewritten_by(text: str) -> tuple[str, ...]:
    """Globs for the files that the rewriting programs which this text names can touch."""
    found = (globs for name, globs in _table()["rewriters"].items() if re.search(rf"(?<![\w.-]){name}(?![\w.-])", text))
    return tuple(glob for globs in found for glob in globs)
