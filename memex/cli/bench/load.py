"""`memex bench load`."""

import signal
import sys
from dataclasses import asdict, replace
from enum import StrEnum
from typing import Annotated, Any

import typer

from memex.cli.options import AsJson
from memex.cli.output import print_json, print_table, say

_TEXT_CHARS, _WORST_SHOWN = 5000, 5
_TEXT_CELLS = {
    "": "{name}",
    "Text": "{opening!r} + {piece!r} × n",
    ">Characters": "{chars:,}",
    ">CPU, ms": "{ms:,.0f}",
    ">Over a tenth of the text": "{growth:.0f}",
}
_LABELS = {
    "mean_ms": "A short chat's mean wait, ms",
    "median_ms": "Its median wait, ms",
    "longest_ms": "Its longest wait, ms",
    "long_chat_ms": "Until all of the long chat's requests are answered, ms",
}


class Part(StrEnum):
    fairness = "fairness"
    memory = "memory"
    text = "text"


def load(
    only: Annotated[Part | None, typer.Option(help="Run only this part.")] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="Rounds of `fairness`. Default: 3.")] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Tiny loads, to see that it runs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure what one tenant's load costs another, the memory for a body of images, and the time for hostile text."""
    import asyncio

    from memex.evals.bench import growth, pressure

    def note(text: str) -> None:
        print(text, file=sys.stderr)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are ended too.
    scale = pressure.SMOKE if smoke else pressure.Scale()
    scale = replace(scale, rounds=rounds or scale.rounds)
    result: dict[str, Any] = {}
    if only in (None, Part.fairness):
        result["fairness"] = asyncio.run(pressure.fairness(scale, note))
    if only in (None, Part.memory):
        result["memory"] = asyncio.run(pressure.memory(scale, note))
    if only in (None, Part.text):
        result["text"] = [asdict(each) for each in growth.run(_TEXT_CHARS, note, "quoting" if smoke else "")]
    if as_json:
        return print_json(result)
    if waits := result.get("fairness"):
        rows = [(label, *(f"{column[key]:,.2f}" for column in waits.values())) for key, label in _LABELS.items()]
        print_table(["", ">Beside 1", f">Beside {scale.crowd}", ">Ratio"], rows)
    if used := result.get("memory"):
        say("{body_mib:.0f} MiB of images raise memory by {peak_rise_mib:.0f} MiB: {ratio:.2f} times.".format_map(used))
    if found := result.get("text"):
        steep = sum(each["growth"] > growth.MOST_GROWTH for each in found)
        worst = [[cell.format_map(each) for cell in _TEXT_CELLS.values()] for each in found[: steep + _WORST_SHOWN]]
        print_table(list(_TEXT_CELLS), worst)
        say(f"Of {len(found)} patterns and scanners, {steep} take over {growth.MOST_GROWTH} times as long.")
    return None
