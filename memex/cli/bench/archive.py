"""`memex bench archive`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from memex.cli.options import AsJson
from memex.cli.output import print_json, print_table, say
from memex.errors import BadInput

_TITLES = {
    "cold": "The cold tier (sizes as a share of the text; reads are of 20 scattered pages; times are CPU)",
    "paged": "A paged chat's file with views and traces, before and after `memex compact`, as a multiple of its text",
    "session": "One long session",
    "sessions": "Resident MB by the number of sessions, each of 4,000 tokens, with both caches at 32 MiB",
    "replicas": "Short chats from 16 clients (CPU for each request)",
}


class Part(StrEnum):
    cold = "cold"
    paged = "paged"
    session = "session"
    sessions = "sessions"
    replicas = "replicas"


def archive(
    text: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Real conversations or a data set, for the sizes; may be repeated."),
    ] = None,
    postgres: Annotated[
        str | None, typer.Option(metavar="URL", help="A server on which scratch databases may be made, for replicas.")
    ] = None,
    only: Annotated[list[Part] | None, typer.Option(help="Run only this part; may be repeated.")] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Tiny loads, to see that it runs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure the archive's size, a session of 10M tokens, memory over many sessions, and a replica's capacity."""
    import asyncio

    from memex.evals.bench import archive as bench

    if {Part.cold, Part.paged} & set(only or ()) and not text:
        raise BadInput("Sizes are measured on real text. Pass --text PATH.")
    scale, parts = bench.SMOKE if smoke else bench.Scale(), only or list(Part)
    result: dict[str, dict[str, bench.Figures]] = {}
    if Part.cold in parts and text:
        result["cold"] = {str(path): bench.cold_tier(path) for path in text}
    if Part.paged in parts and text:
        result["paged"] = {
            f"{path}, window {window:,}": bench.paged_chat(path, scale.chat_turns, window)
            for path in text
            for window in scale.chat_windows
        }
    if Part.session in parts:
        result["session"] = {"embedded": asyncio.run(bench.long_session(scale))}
    if Part.sessions in parts:
        result["sessions"] = {"embedded": asyncio.run(bench.many_sessions(scale))}
    if Part.replicas in parts:
        shared = [("PostgreSQL, 1 replica", postgres, 1), ("PostgreSQL, 2 replicas", postgres, 2)] if postgres else []
        cases = [("embedded", None, 1), *shared]
        result["replicas"] = {name: asyncio.run(bench.replicas(scale, url, count)) for name, url, count in cases}
    if as_json:
        return print_json(result)
    for part, rows in result.items():
        names = list({name: None for figures in rows.values() for name in figures})
        say(_TITLES[part], "bold")
        cells = [[label, *(_number(figures.get(name)) for name in names)] for label, figures in rows.items()]
        print_table(["", *(f">{name}" for name in names)], cells)
    return None


def _number(value: float | None) -> object:
    return "" if value is None else round(value) if value >= 100 else f"{value:.3g}"
