"""What commands print. Text from conversations is never markup, and cannot steer the terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 200


def console(*, stderr: bool = False) -> "Console":
    """A console that takes strings literally, and does not squeeze tables that go to a pipe."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else _PIPE_WIDTH
    )


def plain(text: object, style: str = "") -> "Text":
    """Any value as inert text."""
    from rich.text import Text

    return Text(_UNPRINTABLE.sub("\ufffd", str(text).replace("\r\n", "\n")), style)


def say(text: object = "", style: str = "") -> None:
    console().print(plain(text, style), soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table. Whole numbers get thousands separators, and a column named `>name` is aligned right."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, title=plain(title) if title else None, title_justify="left", pad_edge=False)
    cells = [[plain(f"{cell:,}" if type(cell) is int else cell) for cell in row] for row in rows]
    for at, name in enumerate(columns):
        is_figure, heading = name.startswith(">"), name.lstrip(">")
        # On a narrow terminal only names are folded. No figure and no word of a heading is.
        words = [
            *heading.split(),
            *(word for row in cells for cell in row[at : at + is_figure] for word in cell.plain.split()),
        ]
        width = max(map(len, words), default=0)
        table.add_column(heading, justify="right" if is_figure else "left", overflow="fold", min_width=width)
    for row in cells:
        table.add_row(*row)
    console().print(table)


def short(count: float) -> str:
    """A number in a few characters, such as 950, 9.5k, 95k or 1.2M."""
    scale, unit = (1e6, "M") if count >= 999_500 else (1e3, "k") if count >= 1000 else (1, "")
    return f"{count / scale:.{int(bool(unit) and count < 9.95 * scale)}f}{unit}"


def cost_change(ratio: float | None, digits: int = 1) -> str:
    """A cost against going direct, in words."""
    if ratio is None:
        return "-"
    share = round(abs(1 - ratio), digits + 2)
    return f"{'saves' if ratio < 1 else 'LOSES'} {share:.{digits}%}" if share else "same"


def amount(row: Mapping[str, Any], name: str) -> str:
    """One of a row's costs: in dollars if it has `name_usd`, else in fresh input tokens."""
    dollars = row[f"{name}_usd"]
    return f"{short(row[name])} tokens" if dollars is None else f"${dollars:,.{4 if 0 < dollars < 0.1 else 2}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M")


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Show a progress bar on standard error, if that is a terminal. Yields a function that advances it."""
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps=1: bar.advance(task, steps)


def warn(message: str) -> None:
    console(stderr=True).print(plain("").append("warning: ", "bold yellow").append(plain(message)), soft_wrap=True)


def fail(message: str) -> NoReturn:
    console(stderr=True).print(plain("").append("error: ", "bold red").append(plain(message)), soft_wrap=True)
    raise SystemExit(1)
