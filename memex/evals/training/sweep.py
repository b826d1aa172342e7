"""Fitting the pager's numbers: replay agent logs under several values of each, and print the bill and the blind steps.

    python -m memex.evals.training.sweep MODEL LOG... [NAME=VALUE,VALUE...]...

A name is one of `memex.policies.tuning`. Each is varied alone. With none given, the fitted numbers are halved and
doubled. The shipped values are those with the lowest whole bill that leave at most 6% of requests blind.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from memex.evals.replay import figures
from memex.evals.replay.runner import replay_all
from memex.policies import tuning
from memex.readers.files import read_conversations

FITTED = ("RENT_PER_PRICE", "LEAST_DROP_TOKENS", "TAIL_TOKENS", "FILES_TOKENS", "KEPT_WORTH", "TOUCH_WORTH")


def measure(model: str, paths: Sequence[Path]) -> str:
    found = [one for path in paths for one in read_conversations(path, print)]
    for one in found:
        one.fields["model"] = model
    totals = figures.totals(list(replay_all(found, {"index": {"encoder": None}}, [("memex", None)])))
    return f"bill {totals['cost_ratio']:.3f}, blind {totals['blind_step_share']:.1%}, {totals['evictions']} evictions"


def main(model: str, *arguments: str) -> None:
    paths = [Path(argument) for argument in arguments if "=" not in argument]
    given = (argument.partition("=") for argument in arguments if "=" in argument)
    trials = {name: [float(value) for value in values.split(",")] for name, _, values in given}
    print(f"as shipped: {measure(model, paths)}")
    for name, values in (trials or {name: [getattr(tuning, name) * by for by in (0.5, 2)] for name in FITTED}).items():
        for value in map(type(getattr(tuning, name)), values):
            with patch.object(tuning, name, value):
                print(f"{name} = {value}: {measure(model, paths)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
