"""Reading a client's JSON or TOML settings, and changing one key while every other byte stays as it is."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memex.clients.base import Key
from memex.errors import BadInput

_MARK = "\ufeff"
_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_BETWEEN = re.compile(r"[\s,:]*")


@dataclass(frozen=True, slots=True)
class Layer:
    """Settings from one file, flag or variable."""

    source: str
    values: Mapping[str, Any]

    def get(self, *key: str) -> Any:
        found: Any = self.values
        for part in key:
            found = found.get(part) if isinstance(found, Mapping) else None
        return found

    def table(self, *key: str) -> Mapping[str, Any]:
        return found if isinstance(found := self.get(*key), Mapping) else {}


def strongest(layers: list[Layer], *key: str) -> tuple[Any, str]:
    """A key's value in the last layer that has it, and that layer's source. It is None if no layer has it."""
    found = ((value, layer.source) for layer in reversed(layers) if (value := layer.get(*key)) is not None)
    return next(found, (None, "the default"))


def nested(key: Key, value: object) -> Any:
    return {key[0]: nested(key[1:], value)} if key else value


def read_exactly(path: Path) -> str | None:
    """A file's text with its line ends and byte order mark, or None if it does not exist. Raises `BadInput`."""
    try:
        return path.read_bytes().decode()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text, which is what its client reads. Save it as UTF-8.") from None


def read(path: Path, *, comments: bool = False) -> Layer:
    """A file's settings, which are empty if it does not exist. Raises `BadInput`."""
    return parse(read_exactly(path) or "", str(path), comments=comments)


def parse(text: str, source: str, *, comments: bool = False) -> Layer:
    """Parse settings, as TOML if `source` ends in `.toml` and else as JSON. Raises `BadInput`, which quotes no line."""
    import tomllib

    text, is_toml = text.removeprefix(_MARK), source.endswith(".toml")
    try:
        values = tomllib.loads(text) if is_toml else json.loads((_strict(text) if comments else text).rstrip() or "{}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{source} is not valid {'TOML' if is_toml else 'JSON'}: {error}. Mend it first.") from None
    if not isinstance(values, dict):
        raise BadInput(f"{source} must hold a JSON object. Mend it first.")
    return Layer(source, values)


def changed(text: str, source: str, key: Key, value: str | None) -> str:
    """The settings' text with a key set to `value`, or removed if that is None. Raises `BadInput`."""
    mark, text = _MARK * text.startswith(_MARK), text.removeprefix(_MARK)
    layer = parse(text, source, comments=True)
    for end in range(1, len(key)):
        if key[end - 1] in layer.table(*key[: end - 1]) and not isinstance(layer.get(*key[:end]), Mapping):
            raise BadInput(f"{source}: {'.'.join(key[:end])} must hold keys and values. Mend it first.")
    newline = "\r\n" if "\r\n" in text else "\n"
    return mark + (_changed_toml if source.endswith(".toml") else _changed_json)(text, key, value, newline)


def _changed_toml(text: str, key: Key, value: str | None, newline: str) -> str:
    import tomlkit

    table: Any = (document := tomlkit.parse(text))
    for part in key[:-1]:
        table = table.setdefault(part, tomlkit.table())
    if value is None:
        del table[key[-1]]
    else:
        table[key[-1]] = value
    # tomlkit ends the lines that it adds with a bare line feed.
    return re.sub(r"(?<!\r)\n", newline, tomlkit.dumps(document))


def _changed_json(text: str, key: Key, value: str | None, newline: str) -> str:
    if not _strict(text).strip():
        text += newline * bool(text.strip()) + "{}" + newline
    strict = _strict(text)
    opening = strict.index("{")
    for depth, part in enumerate(key):
        members = list(_members(strict, opening))
        found = next((member for member in reversed(members) if member.name == part), None)
        if found is None:
            unit = indent[1] if (indent := re.search(r'\n([ \t]+)"', strict)) else "  "
            lines = json.dumps(nested(key[depth:], value), indent=unit).splitlines()[1:-1]
            added = "".join(f"{newline}{unit * depth}{line}" for line in lines)
            return text[: opening + 1] + added + ("," if members else newline + unit * depth) + text[opening + 1 :]
        opening = found.value
    assert found is not None
    if value is not None:
        return text[: found.value] + json.dumps(value) + text[found.end :]
    return _without(text, found)


@dataclass(frozen=True, slots=True)
class _Member:
    """A key of a JSON object, with the offsets of its start, of its value and of its end."""

    name: str
    start: int
    value: int
    end: int


def _members(strict: str, opening: int) -> Iterator[_Member]:
    decode, end = json.JSONDecoder().raw_decode, opening + 1
    while strict[start := _skip(strict, end)] != "}":
        name, end = decode(strict, start)
        _, end = decode(strict, value := _skip(strict, end))
        yield _Member(name, start, value, end)


def _skip(strict: str, at: int) -> int:
    found = _BETWEEN.match(strict, at)
    return found.end() if found else at


def _without(text: str, member: _Member) -> str:
    """Remove a member with the comma after it, or else with the one before it. Comments stay."""
    bare = _COMMENT.sub(_blank, text)
    head, tail = text[: member.start], text[member.end :]
    if after := re.match(r"\s*,", bare[member.end :]):
        tail = tail[: after.end() - 1] + tail[after.end() :]
    elif (before := bare[: member.start].rstrip()).endswith(","):
        head = head[: len(before) - 1] + head[len(before) :]
    # The line goes too, if nothing else stood on it.
    return re.sub(r"\r?\n[ \t]*\Z", "", head) + tail if tail.startswith(("\r", "\n")) else head + tail


def _strict(text: str) -> str:
    """JSON with comments and trailing commas turned into spaces, so that every offset stays the same."""
    return _LAST_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _blank(found: re.Match[str]) -> str:
    return found[1] or re.sub(r"[^\n]", " ", found[0])
