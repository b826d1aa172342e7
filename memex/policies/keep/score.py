"""The keep score: how much a piece of a file is worth to the coming steps, if it is out of view.

`memex train --keep-score` fits it, and wrote `score.json`.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Protocol

from memex.policies import code, tuning
from memex.policies.keep.pieces import Piece, Shown, text_of
from memex.policies.transcript import conventions
from memex.policies.transcript.files import Folder
from memex.policies.transcript.steps import Step

Weights = Mapping[str, float]

RULE: Weights = {"bias": -5.0, "named_age": -0.7, "named_often": 0.7}
"""The baseline that a fitted score has to beat: it prefers files that were named lately or often."""

_PLACE = re.compile(r"([\w.-]{1,100}\.\w{1,8})[:(](\d{1,6})")


class Focus:
    """What the agent is working on after these steps. `asked` is the task and the plan, and `shown` is the view."""

    def __init__(self, steps: Sequence[Step], folder: Folder, asked: str, shown: Shown) -> None:
        self.steps, self.folder, self.asked, self.shown = steps, folder, asked, shown
        self._asked = text_of(asked[: 2 * tuning.NAMED_CHARS]).names
        self._turn = next((age for age, step in enumerate(reversed(steps)) if not step.by_agent), len(steps))
        self._named, self._changed = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        self._seen = defaultdict[str, list[tuple[int, str, bool]]](list)
        """By file, newest first: each text that was read or written, with its age and whether it was written."""
        self._lines_seen: dict[str, list[frozenset[str]]] = {}
        """The distinct lines of each of those texts, for the files whose pieces have been scored."""
        self._heat, self._met, self._spoken = defaultdict[str, float](float), dict[str, float](), set[str]()
        for age, step in enumerate(reversed(steps)):
            self._note_files(age, step, folder)
            if age < tuning.HOT_STEPS:
                self._note_names(age, step)
        outputs = (action.output[: tuning.NAMED_CHARS] for step in steps[-1:] for action in step.actions)
        self._places = [(name, int(line)) for text in outputs for name, line in _PLACE.findall(text)]
        self._in_result = steps[-1].result_names if steps else frozenset()

    def features(self, piece: Piece) -> dict[str, float]:
        """The features of a piece, by name. A feature that is left out counts as zero."""
        body, path, name = piece.body, piece.file.path, code.base_name(piece.file.path)
        if path not in self._lines_seen:
            self._lines_seen[path] = [text_of(text).lines for _, text, _ in self._seen[path]]
        pairs = zip(self._seen[path], self._lines_seen[path], strict=True)
        seen = [sight for sight, lines in pairs if not body.lines.isdisjoint(lines)]
        age, written = seen[0][0] if seen else len(self.steps), [age for age, _, own in seen if own]
        named, changed = self._named.get(path) or [age], self._changed.get(path, [])
        new, count = body.names - self.shown.names, piece.end - piece.start
        first = piece.span.first + piece.start
        heats = [self._heat[one] for one in body.names & self._heat.keys()]
        found = {
            "bias": 1,
            "age": math.log1p(age),
            "fresh": tuning.COOLING ** (age / 4),
            "size": math.log(count),
            "this_turn": age <= self._turn,
            "run_length": math.log1p(self._turn),
            "named_age": math.log1p(named[0]),
            "named_now": named[0] == 0,
            "named_often": math.log(len(named)),
            "changed": bool(changed),
            "changed_now": tuning.COOLING ** changed[0] if changed else 0,
            "changed_often": math.log1p(len(changed)),
            "asked_file": name in self._asked,
            "result_file": name in self._in_result,
            "spoken_file": name in self._spoken,
            "document": conventions.is_file(path, "document"),
            "test": "test" in name,
            "written": bool(written),
            "written_now": tuning.COOLING ** (written[0] / 4) if written else 0,
            "seen_often": math.log1p(len(seen)),
            "narrow": bool(seen) and len(seen[0][1]) < tuning.NAMED_CHARS // 2,
            "top": first == 1,
            "in_view": len(body.lines & self.shown.lines) / (len(body.lines) or 1),
            "new_names": math.log1p(len(new) / count),
            "hot": _hottest(heats),
            "hot_share": math.fsum(min(1, heat) for heat in heats) / (len(body.names) + 2),
            "hot_head": _hottest(self._heat.get(one, 0) for one in piece.defines),
            "met_head": max((self._met.get(one, 0) for one in piece.defines), default=0),
            "met_share": math.fsum(self._met[one] for one in body.names & self._met.keys()) / (len(body.names) + 2),
            "asked": not self._asked.isdisjoint(body.names),
            "asked_head": not self._asked.isdisjoint(piece.defines),
            "spoken": not self._spoken.isdisjoint(body.names),
            "in_result": not self._in_result.isdisjoint(body.names),
            "pointed_at": any(one == name and first <= line < first + count for one, line in self._places),
        }
        return found | {"outline": 1, "outline_new": not new.isdisjoint(piece.defines)} if piece.outline else found

    def _note_files(self, age: int, step: Step, folder: Folder) -> None:
        for action in step.actions:
            for path in {action.path, *(change.path for change in action.changes)} - {""}:
                self._named[folder.full(path)].append(age)
            for reading in action.readings:
                self._seen[folder.full(reading.path)].append((age, reading.text, False))
            for change in action.changes:
                self._changed[folder.full(change.path)].append(age)
                self._seen[folder.full(change.path)].append((age, change.new, True))

    def _note_names(self, age: int, step: Step) -> None:
        for name in step.names:
            self._heat[name] += tuning.COOLING**age
        for name in step.result_names:
            self._met.setdefault(name, tuning.COOLING ** (age / 2))
        if age < tuning.REPEATS:
            self._spoken |= text_of(step.words[: tuning.NAMED_CHARS]).names


def _hottest(heats: Iterable[float]) -> float:
    return min(2, max(heats, default=0))


class Scorer(Protocol):
    """Values pieces of files. The keep score is one, and a trained encoder may be another."""

    def __call__(self, focus: Focus, pieces: Sequence[Piece]) -> Sequence[float]:
        """For each piece, how many of the coming steps it is expected to save from being blind."""

    @property
    def quick(self) -> "Scorer":
        """The scorer for a touch, which may come at every step and so must cost next to nothing."""


@dataclass(frozen=True, slots=True)
class LinearScore:
    """A linear keep score.

    The weights give the log-odds that one line of a piece is used. A feature that they do not name has no weight.
    """

    weights: Weights

    def __call__(self, focus: Focus, pieces: Sequence[Piece]) -> Sequence[float]:
        return [self._chance(focus.features(piece)) * (piece.end - piece.start) for piece in pieces]

    @property
    def quick(self) -> Scorer:
        return self

    def _chance(self, features: Mapping[str, float]) -> float:
        odds = sum(self.weights.get(name, 0) * value for name, value in features.items())
        return 1 / (1 + math.exp(min(30, -odds)))


@cache
def shipped() -> LinearScore:
    return LinearScore(json.loads(files("memex.policies.keep").joinpath("score.json").read_bytes())["weights"])
