"""Checks that text processing takes linear time, by timing it on hostile texts and on ten times as much of them.

It tests every regular expression and every *scanner*, which is a function of the pure modules whose arguments are text
and numbers. Both are found by walking the package, so a new one needs no entry here. Code that takes other arguments is
covered by timing whole requests.
"""

import ast
import inspect
import pkgutil
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import count
from types import ModuleType
from typing import Any

import msgspec

import memex
from memex.errors import MemexError
from memex.evals.harness.rig import Rig, stage
from memex.evals.harness.scripted import tool_call
from memex.policies.transcript import conventions

MOST_GROWTH = 30
"""The highest ratio that passes. Linear time grows 10 times and quadratic 100; the margin is for caches and noise."""
_SEES_NO_TEXT = ("memex.__main__", "memex.cli", "memex.config", "memex.evals", "memex.kvbridge")
_PURE = ("memex.policies", "memex.dialects", "memex.search.secrets", "memex.store.log.blobs", "memex.engine.refusals")
_ANCHORED = {"match", "fullmatch", "pattern"}
_INLINE = {"search", "match", "fullmatch", "findall", "finditer", "split", "sub"}
_FILLS = (*" \t\n\raA1._-/:=,<>[(\"'`#@\\é我", "a ", "Aa", "a.", "a1", ". ", "a\n", "\n ", "\r\n", "<a>", "a_", "a/")
_KEY_SHAPES = ("sk-" + "aB3dE5fG7h" * 3 + "/", "AKIA" + "B" * 16 + "/", "password=a1", "://a:b", "eyJa.", "```\n")
_MOST_WORDS, _FINALISTS, _REPEATS = 60, 3, 3
_NOISE_S, _SLOW_S = 0.0005, 0.1
_NUMBER = 200
_WINDOW_TOKENS = 2000


@dataclass(frozen=True, slots=True)
class Hostile:
    """A text of any length: an opening, one piece over and over, and an end that spoils the match."""

    opening: str
    piece: str

    def text(self, chars: int) -> str:
        return f"{self.opening}{self.piece * (chars // len(self.piece))}\1"


@dataclass(frozen=True, slots=True)
class Subject:
    """Something that reads users' text."""

    name: str
    read: Callable[[str], object]
    texts: Sequence[Hostile]


@dataclass(frozen=True, slots=True)
class Growth:
    """A subject's worst case. `chars` and `ms` are the size of the larger text, and the CPU time for it."""

    name: str
    opening: str
    piece: str
    chars: int
    ms: float
    growth: float


def run(chars: int, say: Callable[[str], None], within: str = "") -> list[Growth]:
    """Measure the subjects with `within` in their names, at `chars` and ten times that. The worst comes first."""
    say("patterns and scanners")
    found = [measure(subject, chars) for subject in subjects() if within in subject.name]
    if within in "whole requests":
        say("whole requests")
        with stage({"index": {"encoder": None}, "defaults": {"window_tokens": _WINDOW_TOKENS}}) as (_, rig):
            texts = [Hostile("", piece) for piece in (*_FILLS, *_KEY_SHAPES)] + [Hostile("<", " ")]
            found.append(measure(Subject("whole requests", partial(_converse, rig, count()), texts), chars))
    return sorted(found, key=lambda each: -each.growth)


def measure(subject: Subject, chars: int) -> Growth:
    """Find the texts on which a subject is slowest, and report the one on which its time grows most."""

    def cpu_s(hostile: Hostile, size: int, repeats: int = 1) -> float:
        text, times = hostile.text(size), list[float]()
        while len(times) < repeats and sum(times) < 1:
            began = time.process_time()
            subject.read(text)
            times.append(time.process_time() - began)
        return min(times)

    cpu_s(subject.texts[0], chars)  # It may have something to load.
    found = []
    for hostile in sorted(subject.texts, key=lambda hostile: -cpu_s(hostile, chars // 4))[:_FINALISTS]:
        # If it is slow already, try a smaller text first, since the larger one could take minutes.
        for size in (chars,) if cpu_s(hostile, chars) < _SLOW_S else (chars // 10, chars):
            small, large = cpu_s(hostile, size, _REPEATS), cpu_s(hostile, 10 * size, _REPEATS)
            growth = large / max(small, _NOISE_S)
            found.append(Growth(subject.name, hostile.opening, hostile.piece, 10 * size, large * 1000, growth))
            if growth > MOST_GROWTH:
                return found[-1]
    return max(found, key=lambda each: each.growth)


def subjects() -> Iterator[Subject]:
    """Every compiled or literal pattern, and every scanner."""
    modules = list(_modules())
    trees = {
        module: list(ast.walk(ast.parse(inspect.getsource(module)))) for module in modules if _may_hold_patterns(module)
    }
    for kind, patterns in conventions.all_patterns().items():
        for at, pattern in enumerate(patterns):
            yield Subject(f"conventions.yaml: {kind}[{at}]", _matcher(pattern, False), _texts([pattern]))
    for module in modules:
        own = list(_patterns(module, trees)) if module in trees else []
        for name, pattern, anchored in own:
            yield Subject(f"{module.__name__}.{name}", _matcher(pattern, anchored), _texts([pattern]))
        if module.__name__.startswith(_PURE):
            texts = _texts([pattern for _, pattern, _ in own])
            for name, value in vars(module).items():
                if getattr(value, "__module__", None) == module.__name__ and (read := _scanner(value)):
                    yield Subject(f"{module.__name__}.{name}()", read, texts)


def _modules() -> Iterator[ModuleType]:
    for found in pkgutil.walk_packages(memex.__path__, "memex."):
        if not found.name.startswith(_SEES_NO_TEXT):
            with suppress(ImportError):  # It needs an extra that is not installed.
                yield import_module(found.name)


def _may_hold_patterns(module: ModuleType) -> bool:
    return any(value is re or any(_within(value)) for value in vars(module).values())


def _patterns(
    module: ModuleType, trees: dict[ModuleType, list[ast.AST]]
) -> Iterator[tuple[str, re.Pattern[Any], bool]]:
    """Each with its name, and whether the code only ever tries it at one place in a text."""
    assigned = {node.id for node in trees[module] if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for name, value in vars(module).items():
        if name in assigned and (patterns := list(_within(value))):
            users = (tree for other, tree in trees.items() if vars(other).get(name) is value)
            methods = {method for tree in users for method in _methods(name, tree)}
            for at, pattern in enumerate(patterns):
                yield name if pattern is value else f"{name}[{at}]", pattern, bool(methods) and methods <= _ANCHORED
    for node in trees[module]:
        match node:
            case ast.Call(ast.Attribute(ast.Name("re"), method), [ast.Constant(str(source)), *_]) if method in _INLINE:
                yield f"line {node.lineno}", re.compile(source), method in _ANCHORED


def _methods(name: str, nodes: Sequence[ast.AST]) -> set[str]:
    """The methods that are called on a name, or on the variable of a loop over it."""
    loops = (node for node in nodes if isinstance(node, ast.For | ast.comprehension))
    names = {name, *(ast.unparse(loop.target) for loop in loops if getattr(loop.iter, "id", "") == name)}
    return {node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in names}


def _within(value: object) -> Iterator[re.Pattern[Any]]:
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _within(item)


def _matcher(pattern: re.Pattern[Any], anchored: bool) -> Callable[[str], object]:
    def read(text: str) -> object:
        data = text.encode() if isinstance(pattern.pattern, bytes) else text
        return (pattern.match(data), pattern.fullmatch(data)) if anchored else deque(pattern.finditer(data), 0)

    return read


def _scanner(value: Any) -> Callable[[str], object] | None:
    if not inspect.isfunction(function := inspect.unwrap(value)):
        return None
    required = [each for each in inspect.signature(function).parameters.values() if each.default is each.empty]
    kinds = {each.name: each.annotation for each in required if each.kind != each.VAR_POSITIONAL}
    if not all(kind in (str, bytes, int, bool) for kind in kinds.values()) or not {str, bytes} & {*kinds.values()}:
        return None

    def read(text: str) -> None:
        values = {str: text, bytes: text.encode(), int: _NUMBER, bool: False}
        with suppress(MemexError, ValueError, LookupError, RecursionError):  # Refusing a text is one way to read it.
            result = function(**{name: values[kind] for name, kind in kinds.items()})
            if isinstance(result, Iterator):
                deque(result, 0)

    return read


def _texts(patterns: Sequence[re.Pattern[Any]]) -> list[Hostile]:
    """Runs of one kind of character, alone and behind each of the patterns' own words; and runs of those words."""
    sources = (each.pattern.decode("latin-1") if isinstance(each.pattern, bytes) else each.pattern for each in patterns)
    plain = re.sub(r"\\[a-zA-Z]|\{[\d,]+\}|\(\?(?:P<\w+>|<?[=!:]|i[:)])|\[(?:\\.|[^\]])*\]", "|", "|".join(sources))
    words = list(dict.fromkeys(re.findall(r"[^|()?*+^$\\]+", plain)))
    words = words[:: 1 + len(words) // _MOST_WORDS]
    texts = [Hostile("", piece) for piece in (*_FILLS, *_KEY_SHAPES)]
    texts += [Hostile("", word + gap) for word in words for gap in ("", " ", " a ")]
    return texts + [Hostile(word, fill) for word in words for fill in " a1\n"]


def _converse(rig: Rig, numbers: Iterator[int], text: str) -> None:
    """The text is typed, sent to a tool and returned by it. Then it leaves the view, and is asked about."""
    name = f"chat {next(numbers)}"
    history: list[object] = [
        {"role": "user", "content": f"{name}\n{text}"},
        {"role": "assistant", "content": None, "tool_calls": [tool_call("call_1", "shell", {"command": text})]},
        {"role": "tool", "tool_call_id": "call_1", "content": text},
    ]
    more = [
        {"role": "assistant", "content": "Noted. " * _WINDOW_TOKENS},
        {"role": "user", "content": f"What did I say earlier? {text}"},
    ]
    for messages in (history, history + more):
        body = msgspec.json.encode({"model": "gpt-4o", "messages": messages})
        reply = rig.http.post("/v1/chat/completions", content=body, headers={"x-memex-workspace": name})
        if not reply.is_success or "x-memex-degraded" in reply.headers:
            raise MemexError(f"Memex failed on a hostile text, with status {reply.status_code}: {text[:40]!r}")
    rig.services.recorder.settle()
    rig.wait_for_index()
