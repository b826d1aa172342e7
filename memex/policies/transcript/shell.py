"""What a shell command does to files, as far as its text shows. A program that is not known may change any of them."""

import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from memex.policies import code, tuning
from memex.policies.transcript import conventions, here_documents
from memex.policies.transcript.here_documents import without_documents

_TOKEN = re.compile(
    r"""\#[^\n]*|[\d&]?>[>|]?(?:&[\d-])?|[;&|\n()`<]|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\;&|<>()`])+"""
)
_REDIRECT = re.compile(r"[\d&]?>[>|]?")
_SETTING = re.compile(r"\w+=")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_VAGUE = re.compile(r"[${][^/]*/?$|(?:^|/)\.{1,3}/?$|^[/~]?$")
_EXPANDS = re.compile(r"[*?$\[{]")
_IN_PLACE = re.compile(r"-[a-zA-Z]*i|--in-place")
_IN_PLACE_EDITORS = frozenset(("sed", "perl"))
_IMPORT = re.compile(r"(?:^|[;\"'])[ \t]*+(?:import (\w+(?:, ?\w+)*)|from (\w+))", re.MULTILINE)
_RANGES = re.compile(r"\d+,\d+p(?:; ?\d+,\d+p)*")
_KINDS = ("unknown", "look", "test", "harmless", "named", "runner")
_SEPARATORS = frozenset(";&|\n()`")


class Range(NamedTuple):
    """Lines of a file that a command prints."""

    path: str
    first: int = 1
    last: int | None = None
    """None for all to the end."""
    numbered: bool = False


@dataclass(frozen=True, slots=True)
class Effects:
    """What a command may do."""

    acts: bool = False
    """Whether it does more than look."""
    tests: bool = False
    names: tuple[str, ...] = ()
    """The files and folders that it may change, by name or by glob."""
    anything: bool = False
    """Whether it may change any file."""
    prints: tuple[Range, ...] = ()
    """All that it prints, where that is nothing but lines of files."""
    writes: tuple[str, str] | None = None
    """A file and its whole new text, where writing that is all that it does."""
    removes: tuple[str, ...] = ()
    """Those of `names` that it deletes or moves away."""
    programs: frozenset[str] = frozenset()
    """The first two words of each of its parts that acts."""

    def __or__(self, other: "Effects") -> "Effects":
        names = (*self.names, *other.names)
        return Effects(
            self.acts or other.acts,
            self.tests or other.tests,
            names,
            self.anything or other.anything,
            removes=(*self.removes, *other.removes),
        )


ANYTHING = Effects(acts=True, anything=True)


def effects(command: str, folder: str = "", output: str = "") -> Effects:
    """Paths in `prints` and `writes` are joined to `folder`, or to the one that the command changes to."""
    if len(command) > tuning.COMMAND_CHARS or len(plain := without_documents(command)) > tuning.SCRIPT_CHARS:
        return ANYTHING
    parts, total = list(_simple_commands(_SUBSTITUTION.sub("$_", plain))), Effects()
    for words, targets in (*parts, *_simple_commands("\n".join(_SUBSTITUTION.findall(plain)))):
        total |= _script(command) if _is_script(words) else _program(words, output)
        total |= _naming(targets) if targets else Effects()
    total |= _hooks(output) if total.acts else Effects()
    programs = frozenset(" ".join(_unwrapped(words)[:2]) for words, _ in parts if _program(words).acts)
    while len(parts) > 1 and parts[0][0][:1] in (["cd"], ["mkdir"]):
        words = parts.pop(0)[0]
        folder = _joined(folder, words[-1]) if words[0] == "cd" else folder
    ranges = () if total.acts else _printed([words for words, _ in parts])
    prints = tuple(one._replace(path=_joined(folder, one.path)) for one in ranges)
    return replace(total, programs=programs, prints=prints, writes=_whole_file(command, parts, folder))


def _simple_commands(script: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each program with its arguments, and the files to which its output is sent."""
    words, targets, before = list[str](), list[str](), ""
    for token in (*_TOKEN.findall(script.replace("\\\n", " ")), ";"):
        if token in _SEPARATORS:
            yield from [(words, targets)] if words or targets else ()
            words, targets = [], []
        elif _REDIRECT.fullmatch(before):
            targets += [] if token.startswith("/dev/") else [_unquoted(token)]
        elif token != "<" != before and token[0] != "#" and not _REDIRECT.match(token):
            words.append(_unquoted(token))
        before = token


def _joined(folder: str, path: str) -> str:
    return path if path[:1] == "~" else posixpath.join(folder, path)


def _unquoted(token: str) -> str:
    return "".join(shlex.split(token)) if "'" in token or '"' in token or "\\" in token else token


def _opening(words: Sequence[str], kinds: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The kind of the longest known phrase with which these words open, and the words after it."""
    for length in range(min(len(words), 3), 0, -1):
        phrase = " ".join((posixpath.basename(words[0]), *words[1:length]))
        if kind := next((kind for kind in kinds if phrase in conventions.commands(kind)), None):
            return kind, words[length:]
    return "", words


def _unwrapped(words: Sequence[str]) -> Sequence[str]:
    """Without the settings and the programs that only run the rest."""
    while words:
        if list(words[:2]) in (["command", "-v"], ["bash", "-n"]):
            return ()
        if words[0] == "git" and words[1:2] in (["-C"], ["-c"]):
            words = ["git", *words[3:]]
        elif _SETTING.match(words[0]) or words[0] == "timeout":
            words = words[1 + (words[0] == "timeout") :]
        elif (found := _opening(words, ["wrapper"]))[0]:
            words = found[1]
        else:
            break
    return words


def _program(words: Sequence[str], output: str = "") -> Effects:
    if not (words := _unwrapped(words)):
        return Effects()
    if words[0] in _IN_PLACE_EDITORS and any(_IN_PLACE.match(word) for word in words):
        return _naming(_edited_in_place(words))
    if words[0] == "find" and "-name" in words[:-1] and "-exec" in words and _IN_PLACE_EDITORS & set(words):
        return _naming([after for word, after in pairwise(words) if word == "-name"])
    if words[0] == "xargs":
        return ANYTHING if _program([word for word in words[1:] if word[:1] != "-"]).acts else Effects()
    if words[0] == "git" and words[1:2] in (["checkout"], ["switch"], ["restore"]):
        return _checkout(words[2:])
    if words[-1] in ("--help", "--version"):
        return Effects()
    kind, rest = _opening(words, _KINDS)
    plain = [word for word in rest if word[:1] != "-"]
    if kind == "named":
        gone = {"rm": plain, "mv": plain[:-1]}.get(words[words[0] == "git"], [])
        return replace(_naming(plain), removes=tuple(gone))
    if not kind and (globs := conventions.rewritten_by(" ".join(words[:2]))):
        return _naming(plain[1:] if plain[1:] and all(map(code.is_path, plain[1:])) else globs)
    if not conventions.commands("writing_flag").isdisjoint(rest) or (words[0] in ("curl", "sort") and "-o" in rest):
        return ANYTHING
    if kind == "runner":
        return _task(plain[0] if plain else "", output)
    return {"look": Effects(), "test": Effects(True, tests=True), "harmless": Effects(True)}.get(kind, ANYTHING)


def _is_script(words: Sequence[str]) -> bool:
    """Whether Python is given its program in the command itself."""
    python = bool(words) and words[0] in ("python", "python3")
    return python and (words[1:2] in (["-c"], ["-"]) or (len(words) == 2 and words[1].isupper()))


def _script(command: str) -> Effects:
    """A script of the standard library's parts writes only the files that it names, unless it looks for more."""
    modules = {name.strip() for found in _IMPORT.findall(command) for name in "".join(found).split(",")}
    if not modules <= sys.stdlib_module_names or conventions.said("script_roams", command):
        return ANYTHING
    return _naming(code.paths(command)) if conventions.said("script_writes", command) else Effects(acts=True)


def _checkout(words: Sequence[str]) -> Effects:
    """A new branch changes no file, and a checkout of files changes only those."""
    if len(words) == 2 and words[0] in ("-b", "-c"):
        return Effects(acts=True)
    paths = words[words.index("--") + 1 :] if "--" in words else [word for word in words if word[:1] != "-"]
    return _naming(paths) if "--" in words or all(map(code.is_path, paths)) else ANYTHING


def _edited_in_place(words: Sequence[str]) -> list[str]:
    """The files among the arguments of sed or perl. The first of the others is the script, unless flags mark those."""
    plain = [(before, word) for before, word in pairwise(words) if word and word[0] != "-"]
    files = [word for before, word in plain if not (before[:1] == "-" and before[-1:] == "e")]
    return files if len(files) < len(plain) else files[1:]


def _task(name: str, output: str) -> Effects:
    """A task that formats is known by the programs that its runner echoes."""
    if name in conventions.commands("formatting_task"):
        return _naming(conventions.rewritten_by(output))
    parts = re.split(r"[:_-]", name)
    checks = parts[0] in conventions.commands("checking_task") and {"fix", "write", "update"}.isdisjoint(parts)
    return Effects(acts=True, tests=name.startswith("test")) if checks else ANYTHING


def _hooks(output: str) -> Effects:
    """A check or a commit may run a formatter, which only its output shows."""
    may = conventions.said("rewrites", output) and not conventions.said("rewrote_none", output)
    return _naming(conventions.rewritten_by(output)) if may or conventions.said("rewrote_some", output) else Effects()


def _naming(names: Sequence[str]) -> Effects:
    return Effects(acts=True, names=tuple(names), anything=not names or any(map(_VAGUE.search, names)))


def _printed(parts: Sequence[Sequence[str]]) -> list[Range]:
    """The ranges that these commands print one after another, or none if they print anything else."""
    match parts:
        case [["cat", path]]:
            found = [Range(path)]
        case [["cat", "-n", path] | ["nl", "-ba", path], *rest] if all(_is_pager(words) for words in rest):
            found = [Range(path, last=0 if rest else None, numbered=True)]
        case [["head", "-n", count, path] | ["head", count, path]] if count.lstrip("-").isdecimal():
            found = [Range(path, 1, int(count.lstrip("-")))]
        case _ if all(len(words) == 4 and _is_pager(words[:3]) and words[0] == "sed" for words in parts):
            spans = ((words[3], span) for words in parts for span in re.findall(r"(\d{1,9}),(\d{1,9})", words[2]))
            found = [Range(path, int(first), int(last)) for path, (first, last) in spans]
        case _:
            found = []
    return [] if any(_EXPANDS.search(one.path) or one.path[:1] in "-" for one in found) else found


def _is_pager(words: Sequence[str]) -> bool:
    """Whether a command passes some of its input's lines on as they are."""
    if list(words[:2]) == ["sed", "-n"]:
        return len(words) == 3 and bool(_RANGES.fullmatch(words[2]))
    return words[0] in ("head", "tail") and all(word == "-n" or word.lstrip("-+").isdecimal() for word in words[1:])


def _whole_file(command: str, parts: Sequence[tuple[list[str], list[str]]], folder: str) -> tuple[str, str] | None:
    document = next(here_documents.find(command), None)
    if document is None or len(parts) != 1 or parts[0][0] != ["cat"] or len(parts[0][1]) != 1:
        return None
    # The shell expands an unquoted document, and an appended one is not the whole file.
    if ">>" in without_documents(command) or not (document.is_quoted or {"$", "`", "\\"}.isdisjoint(document.text)):
        return None
    return _joined(folder, parts[0][1][0]), document.text
