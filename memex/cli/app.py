"""The command tree."""

from typing import Annotated

import typer

from memex import __version__
from memex.cli import doctor, handoff, kv, live, mcp, replaying, run, serving, setup
from memex.cli.archive import maintenance, pins, reading, reindex, transfer
from memex.cli.bench import archive as bench_archive
from memex.cli.bench import kv as bench_kv
from memex.cli.bench import load as bench_load
from memex.cli.bench import search as bench_search
from memex.cli.bench import shadow as bench_shadow
from memex.cli.bench import stalls as bench_stalls
from memex.cli.bench.overhead import overhead
from memex.cli.eval import answers as eval_answers
from memex.cli.eval import fidelity as eval_fidelity
from memex.cli.eval import quality as eval_quality
from memex.cli.eval import recall as eval_recall
from memex.cli.eval import train
from memex.cli.report import report

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
evaluate = typer.Typer(no_args_is_help=True, help="Measure recall and answers.")
bench = typer.Typer()


def _print_version(asked: bool) -> None:
    if asked:
        print(f"memex {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """An OpenAI-compatible proxy that gives any LLM client an endless conversation. Try `memex demo`."""


_RUN, _ARCHIVE, _MEASURE = "Run", "The archive", "Measure"

app.command(rich_help_panel=_RUN)(serving.serve)
app.command(rich_help_panel=_RUN, context_settings={"allow_interspersed_args": False})(run.run)
app.command(rich_help_panel=_RUN)(setup.setup)
app.command(rich_help_panel=_RUN)(doctor.doctor)
app.command(rich_help_panel=_RUN)(live.watch)
app.command(rich_help_panel=_RUN)(live.status)
app.command(rich_help_panel=_RUN)(replaying.demo)
app.command(rich_help_panel=_RUN)(mcp.mcp)
app.command(rich_help_panel=_RUN)(serving.init)
app.command(rich_help_panel=_RUN)(serving.check)
app.add_typer(kv.app, name="kv", rich_help_panel=_RUN)

app.command(rich_help_panel=_ARCHIVE)(reading.sessions)
app.command(rich_help_panel=_ARCHIVE)(reading.show)
app.command(rich_help_panel=_ARCHIVE)(reading.search)
app.command(rich_help_panel=_ARCHIVE)(handoff.handoff)
app.command(rich_help_panel=_ARCHIVE)(pins.pin)
app.command(rich_help_panel=_ARCHIVE)(pins.pins)
app.command(rich_help_panel=_ARCHIVE)(pins.unpin)
app.command(rich_help_panel=_ARCHIVE)(reading.forget)
app.command(rich_help_panel=_ARCHIVE)(reindex.reindex)
app.command(rich_help_panel=_ARCHIVE)(transfer.export)
app.command("import", rich_help_panel=_ARCHIVE)(transfer.import_)
app.command(rich_help_panel=_ARCHIVE)(transfer.backup)
app.command(rich_help_panel=_ARCHIVE)(maintenance.verify)
app.command(rich_help_panel=_ARCHIVE)(maintenance.compact)

app.command(rich_help_panel=_MEASURE)(report)
app.command(rich_help_panel=_MEASURE)(replaying.replay)
app.command(rich_help_panel=_MEASURE)(train.train)
app.add_typer(evaluate, name="eval", rich_help_panel=_MEASURE)
app.add_typer(bench, name="bench", rich_help_panel=_MEASURE)

evaluate.command("recall")(eval_recall.recall)
evaluate.command("long-horizon")(eval_answers.long_horizon)
evaluate.command("qa")(eval_answers.qa)
evaluate.command("quality")(eval_quality.quality)
evaluate.command("fidelity")(eval_fidelity.fidelity)
bench.callback(invoke_without_command=True)(overhead)
bench.command("archive")(bench_archive.archive)
bench.command("kv")(bench_kv.kv)
bench.command("load")(bench_load.load)
bench.command("search")(bench_search.search)
bench.command("shadow")(bench_shadow.shadow)
bench.command("stalls")(bench_stalls.stalls)
bench.command("ledger")(bench_shadow.ledger)
