"""`memex bench stalls`."""

import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from memex.cli.options import AsJson
from memex.cli.output import print_json, print_table


class _Kind(StrEnum):
    VLLM = "vllm"
    LLAMACPP = "llamacpp"
    OLLAMA = "ollama"
    LMSTUDIO = "lmstudio"


def stalls(
    upstream: Annotated[str, typer.Option(metavar="URL", help="A running local server's base URL.")],
    kind: Annotated[_Kind, typer.Option(help="Which server it is.")],
    model: Annotated[str, typer.Option(help="The model that it serves.")],
    window: Annotated[int, typer.Option(min=1000, help="The window, in tokens.")] = 3500,
    step_words: Annotated[int, typer.Option(min=1, help="The length of each user message.")] = 150,
    evictions: Annotated[int, typer.Option(min=1, help="Evictions to time in each arm.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Time a local server's first token after an eviction, with and without the warm-up."""
    from memex.evals.bench import stalls as bench

    plan = bench.Plan(upstream, kind.value, model, window, step_words, evictions)
    rows = bench.run(plan, lambda text: print(text, file=sys.stderr))
    if as_json:
        return print_json(rows)
    cells = (
        [row["arm"], _cell(row, "ordinary"), _cell(row, "evicted"), f"{row['ratio']:.2f}", f"{row['pause_s']:.1f} s"]
        for row in rows
    )
    columns = ["", ">ordinary step", ">after an eviction", ">ratio", ">pause before it"]
    return print_table(columns, cells, "Median time to the first token (tokens computed)")


def _cell(row: dict[str, Any], name: str) -> str:
    computed = row[f"{name}_computed_tokens"]
    return f"{1000 * row[f'{name}_s']:,.0f} ms" + ("" if computed is None else f" ({computed:,.0f})")
