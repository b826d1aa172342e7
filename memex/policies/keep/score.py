"""The keep score: how likely a coming step is to use a line that is out of view.

`memex train --keep-score` fits it, and wrote `score.json`.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain, compress, repeat
from typing import TYPE_CHECKING

from memex.policies import code
from memex.policies.keep.lines import DISTINCT_CHARS, Lines, Shown, lines
from memex.policies.keep.pieces import Paths, Piece
from memex.policies.keep.steps import Step

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Weights = Mapping[str, float]

_OF_PIECE = (
    *("bias", "age", "fresh", "length", "output", "command", "repeated", "opens_task"),
    *(
        "named_age",
        "named_now",
        "named_often",
        "changed",
        "changed_now",
        "changed_often",
        "unused",
        "asked_file",
        "result_file",
    ),
)
_OF_LINE = (
    "short",
    "width",
    "opens",
    "written",
    "repeats",
    "new_names",
    "hot",
    "hot_new",
    "asked",
    "in_result",
    "used_new",
)
_OF_PLACE = (
    "near_hot",
    "near_written",
    "near_asked",
    "after_typed",
    "drawn_on",
    "top",
    "new_and_named",
    "new_in_output",
    "long_in_edited",
)
FEATURES = (*_OF_PIECE, *_OF_LINE, *_OF_PLACE)
RULE: Weights = {"bias": -3.0, "named_age": -0.7, "named_often": 0.7, "output": -1.0, "short": -3.0}
"""Files that were named lately or often. A fitted score has to beat it."""

_COOLING = 0.75
_NEAR = [weight / 25 for weight in (1, 2, 3, 4, 5, 4, 3, 2, 1)]
_AFTER = [0.98**distance / 2 for distance in range(160)]
_RESULT_CHARS = 8000


@cache
def shipped() -> Weights:
    weights: Weights = json.loads(files("memex.policies.keep").joinpath("score.json").read_bytes())["weights"]
    return weights


class Focus:
    """What the agent is working on after these steps. `asked` is the task and the plan."""

    def __init__(self, steps: Sequence[Step], asked: str) -> None:
        self.paths, self._asked = Paths(steps), code.names(asked[:_RESULT_CHARS])
        self._ages = {step.position: age for age, step in enumerate(reversed(steps))}
        self._named, self._changed = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        self._turn = next(
            (age for age, step in enumerate(reversed(steps)) if step.by_user and len(step.words) > 16), len(steps)
        )
        self._typings, self._typed = Counter(chain.from_iterable(step.typed for step in steps)), dict[str, int]()
        """How many steps had each line in their calls, and the age of the last."""
        for step in steps:
            self._typed.update(dict.fromkeys(step.typed, self._ages[step.position]))
        self._heat, self._used = defaultdict[str, float](float), set[str]()
        for age, step in enumerate(reversed(steps)):
            self._used |= step.names
            for name in step.names if age < 24 else ():
                self._heat[name] += _COOLING**age
            spoken = code.paths(step.words[:_RESULT_CHARS]) if age < 3 else []
            for path in {*spoken, *(path for action in step.actions for path in action.files[:8])}:
                self._named[self.paths.full(path)].append(age)
            for change in (change for action in step.actions for change in action.changes):
                self._changed[self.paths.full(change.path)].append(age)
        newest = [action.result[:_RESULT_CHARS] for step in steps[-1:] for action in step.actions]
        self._in_result = code.names("\n".join(newest))

    def features(self, piece: Piece, shown: Shown) -> "NDArray[np.float64]":
        """A row for each line of the piece."""
        import numpy as np

        found, age, name = lines(piece.text), self._ages.get(piece.position, 0), code.base_name(piece.subject)
        named, changed = self._named.get(piece.subject) or [age], self._changed.get(piece.subject, [])
        output = not (piece.subject or piece.commands)
        of_piece = (
            *(1, math.log1p(age), _COOLING ** (age / 4), math.log1p(len(found.keys) / 20)),
            *(output, piece.commands > 0, math.log(piece.commands or 1), 0 < self._turn - age <= 3),
            *(math.log1p(named[0]), named[0] == 0, math.log(len(named))),
            *(bool(changed), _COOLING ** changed[0] if changed else 0, math.log1p(len(changed))),
            *(
                bool(piece.subject) and named[0] >= age and not piece.written,
                name in self._asked,
                name in self._in_result,
            ),
        )
        count, (chars, opens, *_) = len(found.keys), found.columns
        rows = np.zeros((len(FEATURES), count))
        rows[: len(of_piece)] = np.array(of_piece, float)[:, None]
        of = dict(zip(FEATURES, rows, strict=True))
        long = chars >= 2 * DISTINCT_CHARS - 4
        of["short"][:], of["width"][:], of["opens"][:] = ~long, np.log1p(chars / 40), opens
        if piece.written:
            own = set(map(str.strip, piece.written.split("\n")))
            of["written"][:] = long & np.fromiter(map(own.__contains__, found.keys), bool, count)
        self._by_names(found, shown, of)
        typed = np.zeros(count)
        for at, key in compress(enumerate(found.keys), map(self._typed.__contains__, found.keys)):
            if len(key) >= DISTINCT_CHARS:
                of["repeats"][at] = math.log(self._typings[key]) * long[at]
                typed[at] = _COOLING ** (self._typed[key] / 2) * (self._typed[key] < age)
        for kind in ("hot", "written", "asked"):
            of[f"near_{kind}"][:] = np.convolve(of[kind], _NEAR)[4:-4]
        if total := typed.sum():
            # Agents work their way down a file, whether they edit it or copy from it.
            of["after_typed"][:] = np.minimum(1, np.convolve(typed, _AFTER)[:count])
            of["drawn_on"][:] = math.log1p(total)
        of["top"][:24] = piece.first_line < 2 and bool(piece.subject)
        of["new_and_named"][:] = of["new_names"] * _COOLING ** named[0]
        of["new_in_output"][:] = of["new_names"] * output
        of["long_in_edited"][:] = long * bool(changed)
        return rows.T

    def _by_names(self, found: Lines, shown: Shown, of: "Mapping[str, NDArray[np.float64]]") -> None:
        import numpy as np

        if not (names := found.all_names):
            return
        old, asked, in_result, used = (
            np.fromiter(map(some.__contains__, names), bool, len(names))
            for some in (shown.names, self._asked, self._in_result, self._used)
        )
        new, heat = ~old, np.minimum(2, np.fromiter(map(self._heat.get, names, repeat(0)), float, len(names)))
        named, starts = found.columns.named, found.columns.first_names
        of["new_names"][named] = np.log1p(np.add.reduceat(new, starts, dtype=float))
        most = np.maximum.reduceat((heat, heat * new, asked, in_result, used & new), starts, axis=1)
        for kind, values in zip(("hot", "hot_new", "asked", "in_result", "used_new"), most, strict=True):
            of[kind][named] = values


def likelihood(features: "NDArray[np.float64]", weights: Weights) -> "NDArray[np.float64]":
    """By the shipped weights, if none are given."""
    import numpy as np

    vector = np.array([(weights or shipped()).get(name, 0.0) for name in FEATURES])
    return np.asarray(1 / (1 + np.exp(-np.clip(features @ vector, -30, 30))))
