"""The names and lines in a message, and the calls of agents that write them as plain text. Linear in any text."""

import json
import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

from cachetools import LRUCache, cached

from memex.policies.messages import Call, Message

_WORD = re.compile(r"[A-Za-z0-9_]{4,}")
_COMPOUND = re.compile(r"[A-Za-z0-9]_|_[A-Za-z]|[a-z0-9][A-Z]")
_PATH_RUN = re.compile(r"[\w./@~+-]{4,}\(?")
_FILE_END = re.compile(r"[^\W_][\w+-]\.[a-z][a-z0-9]{0,4}$")
# Without a folder before it, only its ending tells `setup.py` from `self.name`.
_ENDINGS = frozenset(
    "bash bat c cc cfg cjs clj conf cpp cs css csv dart el erl ex exs gif go h heex hpp hs htm html ini ipynb "  # noqa: SIM905
    "java jl jpeg jpg js json jsonl jsx kt lock lua md mdx mjs ml nix pdf php pl png proto ps1 py pyi pyx rb rs rst "
    "scala scss sh sql svg swift tex tf toml ts tsv tsx txt vue xml yaml yml zig zsh".split()
)
_NAME_CHARS = 200
_FENCE = re.compile(r"^ {0,3}```+([\w+-]{0,30})[^`\n]*$", re.MULTILINE)
_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:-]{0,40})>")
_FIELD = re.compile(r"<([A-Za-z][\w:-]{0,40})>")
_LABELLED = re.compile(r"^(?:[A-Z]\w{1,20} ){0,2}[A-Z]?\w{1,20}: *(?=\S)", re.MULTILINE)
_OLD_KEY = re.compile(r"old|search|original|find", re.IGNORECASE)
_NEW_KEY = re.compile(r"new|replace", re.IGNORECASE)
_CONTENT_KEY = re.compile(r"content|text|code|body", re.IGNORECASE)
_HEADING = re.compile(
    r"^[^\w\n./]{0,8}(?:[A-Za-z]{1,10}[: ] ?(?:\w{1,8}=)?[`\"']?)?([\w./@~+-]{4,200})[^\w\n(;,]{0,8}$", re.MULTILINE
)
_HERE_DOCUMENT = re.compile(r"<<-? ?['\"]?(\w{1,20})['\"]?[^\n]{0,300}\n")
_REDIRECT = re.compile(r"(?<![\d>])>(>?) ?['\"]?([\w./@~+-]{1,200})")
_CACHE_CHARS = 16_000_000


class Change(NamedTuple):
    """Text that a call puts into a file."""

    path: str
    old: str | None
    """What it replaces. None for the whole file."""
    new: str


def identifiers(text: str) -> set[str]:
    """The words that have an underscore or an inner capital."""
    return {word for word in set(_WORD.findall(text)) if len(word) <= _NAME_CHARS and _COMPOUND.search(word)}


def paths(text: str) -> list[str]:
    """What reads as the name of a file, with its folders, in order."""
    runs = (run.rstrip(".") for run in dict.fromkeys(_PATH_RUN.findall(text)) if "." in run and len(run) <= _NAME_CHARS)
    return [run for run in runs if _ends_as_file(run)]


def _ends_as_file(text: str) -> bool:
    stem, _, ending = text.rpartition(".")
    return (ending in _ENDINGS and stem[-1:] not in "/.") or ("/" in text and bool(_FILE_END.search(text[-9:])))


def is_path(text: str) -> bool:
    """Whether all of `text` is the name of one file. A path from the root may hold spaces."""
    if (
        len(text) > 2 * _NAME_CHARS
        or "\n" in text
        or "*" in text
        or "://" in text
        or "." not in text
        or not _ends_as_file(text)
    ):
        return False
    return " " not in text or ((text[0] == "/" or text[1:3] == ":\\") and " /" not in text and " -" not in text)


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def names(text: str) -> set[str]:
    """Identifiers, and files by their path and by their name alone."""
    files = paths(text)
    return identifiers(text).union(files, map(base_name, files))


def _weight(found: tuple[tuple[str, str], ...]) -> int:
    return 200 + sum(2 * len(text) for _, text in found)


@cached(LRUCache(_CACHE_CHARS, _weight), lock=threading.Lock())
def arguments(raw: str) -> tuple[tuple[str, str], ...]:
    """Each text among a call's arguments, unescaped, with the key that it stands under."""
    try:
        return tuple(_texts("", json.loads(raw)))
    except (ValueError, RecursionError):
        return (("", raw),)


def _texts(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for inner, item in value.items() if isinstance(value, dict) else ((key, item) for item in value):
            yield from _texts(inner, item)


def readable(message: Message) -> str:
    """All that a message says, calls and returns, as the model reads it."""
    if not message.calls:
        return message.searchable
    given = (text for call in message.calls for _, text in arguments(call.arguments))
    return "\n".join((message.text, *given, *(result.text for result in message.results)))


def texts_of(message: Message) -> Iterator[str]:
    """The same, text by text."""
    yield message.text
    yield from (text for call in message.calls for _, text in arguments(call.arguments))
    yield from (result.text for result in message.results)


def code_blocks(text: str) -> list[tuple[str, str]]:
    """The language and the text of each fenced block."""
    fences = list(_FENCE.finditer(text)) if "```" in text else []
    return [(a[1], text[a.end() + 1 : b.start()]) for a, b in zip(fences[::2], fences[1::2], strict=False)]


def text_call(text: str) -> tuple[str, Call] | None:
    """A reply that ends in an element, a code block or labelled fields, as its words and that call."""
    text = text.rstrip()
    if (tag := _CLOSING_TAG.fullmatch(text, text.rfind("</"))) and (start := text.rfind(f"<{tag[1]}")) >= 0:
        body = text[start : tag.start()].partition(">")[2]
        return text[:start], Call("", tag[1], json.dumps(_fields(body) or {"": body}))
    if blocks := code_blocks(text):
        language, code = blocks[-1]
        return text[: text.rfind(code)].rpartition("```")[0], Call("", language or "code", json.dumps({"": code}))
    labels = list(_LABELLED.finditer(text))
    if len(labels) >= 2:
        start = labels[1].start()
        return text[:start], Call("", text[labels[1].end() :].partition("\n")[0][:40], json.dumps({"": text[start:]}))
    return None


def _fields(body: str) -> dict[str, str]:
    found, at = dict[str, str](), 0
    while (opening := _FIELD.search(body, at)) and (end := body.find(f"</{opening[1]}>", opening.end())) >= 0:
        found[opening[1]], at = body[opening.end() : end], end
    return found


def sections(text: str) -> list[tuple[str, int, int]]:
    """The files in a paste: each name that has a line to itself, with where the text under it starts and ends."""
    heads = [found for found in _HEADING.finditer(text) if is_path(found[1])]
    ends = [*(head.start() for head in heads[1:]), len(text)]
    return [(head[1], head.end() + 1, end) for head, end in zip(heads, ends, strict=False) if end > head.end() + 1]


def changes(call: Call) -> tuple[Change, ...]:
    """What a call writes: by keys such as `old_string`, as a patch, a search block, a whole file or a here-document."""
    given = arguments(call.arguments)
    path = next((text for _, text in given if is_path(text)), "")
    olds = [text for key, text in given if _OLD_KEY.match(key)]
    news = [text for key, text in given if _NEW_KEY.match(key)]
    if olds and len(olds) == len(news):
        return tuple(Change(path, old, new) for old, new in zip(olds, news, strict=True))
    found: list[Change] = []
    for key, text in given:
        if " SEARCH\n" in text:
            pairs = (part.partition("\n=======\n") for part in text.split(" SEARCH\n")[1:])
            found += (Change(path, old, new.partition(" REPLACE")[0].rpartition("\n")[0]) for old, _, new in pairs)
        elif "\n@@" in text or "*** Begin Patch" in text:
            found += _hunks(text, path)
        elif path and "\n" in text and _CONTENT_KEY.search(key):
            found.append(Change(path, None, text))
        elif "<<" in text and (start := _HERE_DOCUMENT.search(text)):
            line = text[text.rfind("\n", 0, start.start()) + 1 : start.end()]
            if target := _REDIRECT.search(line):
                body = text[start.end() :].partition(f"\n{start[1]}")[0]
                found.append(Change(target[2], "" if target[1] else None, body))
    return tuple(found)


def _hunks(patch: str, path: str) -> Iterator[Change]:
    old, new, added = list[str](), list[str](), False
    for line in (*patch.splitlines(), "@@"):
        if line.startswith(("@@", "*** ", "+++ ", "--- ")):
            if old != new:
                yield Change(path, None if added else "\n".join(old), "\n".join(new))
            old, new = [], []
            if not line.startswith("@@") and (named := paths(line)):
                path, added = named[0].removeprefix("a/").removeprefix("b/"), "Add File" in line
        elif line[:1] in " +-":
            old += [line[1:]] * (line[:1] != "+")
            new += [line[1:]] * (line[:1] != "-")


def replaced(call: Call) -> list[str]:
    """The lines that an edit expects to find."""
    return [line for change in changes(call) for line in (change.old or "").splitlines()]
