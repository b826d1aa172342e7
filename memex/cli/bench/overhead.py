"""`memex bench`, with no subcommand: the overhead of a request."""

import shutil
import signal
import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from memex.cli.options import AsJson
from memex.cli.output import print_json, print_table, say
from memex.errors import ConfigError

_INSTALL = "python -m venv litellm-env && litellm-env/bin/pip install 'litellm[proxy]>=1.108'"
_INSTALL_TENSORZERO = "python -m venv tensorzero-env && tensorzero-env/bin/pip install tensorzero"


class Part(StrEnum):
    start = "start"
    short = "short"
    new = "new"
    busy = "busy"
    long = "long"
    step = "step"
    session = "session"
    huge = "huge"
    first = "first"
    log = "log"


def overhead(
    context: typer.Context,
    litellm: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="LiteLLM's proxy to compare with: its program, or its virtual environment."),
    ] = None,
    tensorzero: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A virtual environment with the package `tensorzero`, likewise.")
    ] = None,
    log: Annotated[
        list[Path] | None, typer.Option(exists=True, help="An agent's log to send as well; may be repeated.")
    ] = None,
    only: Annotated[
        list[Part] | None,
        typer.Option(help="Run only this part; may be repeated. `short` is 1k tokens, `long` 100k and `huge` 1M."),
    ] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Tiny loads and no encoder, to see that it runs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure speed and size, beside a baseline. With no subcommand: what Memex adds to a request."""
    if context.invoked_subcommand:
        return
    from memex.evals.bench import overhead, servers
    from memex.readers import files

    peers = [servers.litellm(_program(litellm, "litellm", _INSTALL))] if litellm else []
    if not peers:
        _note(f"To compare with LiteLLM, pass --litellm litellm-env after: {_INSTALL}")
    peers += [servers.tensorzero(_program(tensorzero, "python", _INSTALL_TENSORZERO))] if tensorzero else []
    if Part.log in (only or ()) and not log:
        raise ConfigError("--only log needs a --log.")
    logs = [conversation for path in log or () for conversation in files.read_conversations(path)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are ended too.
    scale = replace(overhead.SMOKE if smoke else overhead.Scale(), logs=logs)
    result = overhead.run(scale, only or list(Part), peers, _note)
    if as_json:
        print_json(result)
    else:
        _print(result)


def _program(path: Path, name: str, install: str) -> Path:
    places = (path / "bin" / name, path / "Scripts" / name) if path.is_dir() else (path,)
    found = next(filter(None, map(shutil.which, places)), None)
    if found is None:
        raise ConfigError(f"There is no program {name} at {path}. Install one with: {install}")
    return Path(found).absolute()


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _print(result: dict[str, Any]) -> None:
    from memex.evals.bench.targets import LABELS

    figures = result["figures"]
    names = [name for name in LABELS if any(name in its for its in figures.values())]
    rows = [(LABELS[name], *(_number(its.get(name)) for its in figures.values())) for name in names]
    print_table(["", *(f">{name}" for name in figures)], rows)
    verdicts = []
    for target in result["targets"]:
        side = "at_least" if "at_least" in target else "at_most"
        aim = f"{side.replace('_', ' ')} {_number(target[side])}"
        verdicts.append((target["name"], _number(target["value"]), aim, "met" if target["met"] else "missed"))
    if verdicts:
        print_table(["Target", ">Measured", "Aim", ""], verdicts)
    say("{cores} cores, {memory_gb} GB, {system}, Python {python}".format_map(result["machine"]), "dim")
