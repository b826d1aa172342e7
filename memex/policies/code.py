"""Finds identifiers, paths and code in a message, and tool calls that an agent writes as plain text.

Every function takes time linear in the length of its text.
"""

import json
import re
import threading
from collections.abc import Iterator

from cachetools import LRUCache, cached

from memex.policies.messages import Message, ToolCall

_WORD = re.compile(r"[A-Za-z0-9_]{4,}")
_COMPOUND = re.compile(r"[A-Za-z0-9]_|_[A-Za-z]|[a-z0-9][A-Z]")
_PATH_RUN = re.compile(r"[\w./@~+-]{4,}\(?")
_FILE_END = re.compile(r"[^\W_][\w+-]\.[a-z][a-z0-9]{0,4}$")
# Without a folder before it, only the extension tells a file such as `setup.py` from code such as `self.name`.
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
_HEADING = re.compile(
    r"^[^\w\n./]{0,8}(?:[A-Za-z]{1,10}[: ] ?(?:\w{1,8}=)?[`\"']?)?([\w./@~+-]{4,200})[^\w\n(;,]{0,8}$", re.MULTILINE
)
_CACHE_CHARS = 16_000_000


def identifiers(text: str) -> set[str]:
    """The words that have an underscore or an inner capital."""
    return {word for word in set(_WORD.findall(text)) if len(word) <= _NAME_CHARS and _COMPOUND.search(word)}


def paths(text: str) -> list[str]:
    """The words in `text` that look like file paths, in order."""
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
    """The identifiers and file paths in `text`, and the base name of each path."""
    files = paths(text)
    return identifiers(text).union(files, map(base_name, files))


def _weight(found: tuple[tuple[str, str], ...]) -> int:
    return 200 + sum(2 * len(text) for _, text in found)


@cached(LRUCache(_CACHE_CHARS, _weight), lock=threading.Lock())
def arguments(raw: str) -> tuple[tuple[str, str], ...]:
    """Each string among a tool call's JSON arguments, unescaped, with its key."""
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
    """The parts of a message one by one: its text, its calls' arguments and its results."""
    yield message.text
    yield from (text for call in message.calls for _, text in arguments(call.arguments))
    yield from (result.text for result in message.results)


def code_blocks(text: str) -> list[tuple[str, str]]:
    """The language and the text of each fenced block."""
    fences = list(_FENCE.finditer(text)) if "```" in text else []
    return [(a[1], text[a.end() + 1 : b.start()]) for a, b in zip(fences[::2], fences[1::2], strict=False)]


def text_call(text: str) -> tuple[str, ToolCall] | None:
    """Split a reply into its prose and a tool call that it writes as text, or return None if it has none.

    Such a call is a closing XML element, a fenced code block, or labelled lines such as `Action: search`.
    """
    text = text.rstrip()
    if (tag := _CLOSING_TAG.fullmatch(text, text.rfind("</"))) and (start := text.rfind(f"<{tag[1]}")) >= 0:
        body = text[start : tag.start()].partition(">")[2]
        return text[:start], ToolCall("", tag[1], json.dumps(_fields(body) or {"": body}))
    if blocks := code_blocks(text):
        language, code = blocks[-1]
        return text[: text.rfind(code)].rpartition("```")[0], ToolCall("", language or "code", json.dumps({"": code}))
    labels = list(_LABELLED.finditer(text))
    if len(labels) >= 2:
        start = labels[1].start()
        return text[:start], ToolCall(
            "", text[labels[1].end() :].partition("\n")[0][:40], json.dumps({"": text[start:]})
        )
    return None


def _fields(body: str) -> dict[str, str]:
    found, at = dict[str, str](), 0
    while (opening := _FIELD.search(body, at)) and (end := body.find(f"</{opening[1]}>", opening.end())) >= 0:
        found[opening[1]], at = body[opening.end() : end], end
    return found


def sections(text: str) -> list[tuple[str, int, int]]:
    """Find the files in a paste: each path that has a line to itself, and the start and end of the text under it."""
    heads = [found for found in _HEADING.finditer(text) if is_path(found[1])]
    ends = [*(head.start() for head in heads[1:]), len(text)]
    return [(head[1], head.end() + 1, end) for head, end in zip(heads, ends, strict=False) if end > head.end() + 1]
