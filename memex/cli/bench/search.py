"""`memex bench search`."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from memex.cli import output
from memex.cli.options import AsJson

T = TypeVar("T")

_LEAST_TOKENS = 20_000


def _sizes(text: str) -> list[int]:
    from memex.config.fields import parse_count

    try:
        sizes = [int(str(parse_count(part))) for part in text.split(",")]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--tokens") from None
    if min(sizes) < _LEAST_TOKENS:
        raise typer.BadParameter(f"each must be {_LEAST_TOKENS} or more", param_hint="--tokens")
    return sizes


def alone(work: Callable[..., T], *arguments: object) -> T:
    """Run `work` in a new process, so that its memory and its caches are its own."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def search(
    tokens: Annotated[
        str, typer.Option(help="Sizes to compare, such as 1M,100M. The first is the baseline.")
    ] = "1M,5M",
    session: Annotated[bool, typer.Option("--session", help="One session of each size, not a workspace.")] = False,
    queries: Annotated[int, typer.Option(min=1, help="Timed questions at each size.")] = 200,
    work_dir: Annotated[
        Path | None, typer.Option(file_okay=False, help="Keep the archives here, and use those that are here already.")
    ] = None,
    database_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Measure one size in this empty PostgreSQL database.")
    ] = None,
    build_only: Annotated[bool, typer.Option("--build-only", help="Fill --work-dir, and measure nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Time search in a synthetic workspace or session as it grows, and check it against exact search."""
    from memex.evals.bench.search import building, measuring

    sizes = _sizes(tokens)
    if database_url and len(sizes) > 1:
        raise typer.BadParameter("a database holds one size", param_hint="--tokens")
    if build_only and not work_dir:
        raise typer.BadParameter("it needs --work-dir", param_hint="--build-only")
    rows: list[dict[str, Any]] = []
    with ExitStack() as stack:
        work = (work_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memex-bench-")))).absolute()
        for size in sizes:
            name = f"{'session' if session else 'workspace'}-{size}{'-postgres' if database_url else ''}"
            site = building.Site(work / name, size, session, database_url)
            output.console(stderr=True).print(f"Building {name}.")
            alone(building.build, site)
            if not build_only:
                asked = measuring.questions(site, measuring.WARM_UP + queries)
                row = {tier: alone(measuring.latency, site, tier, asked) for tier in site.tiers}
                exact = {} if session else alone(measuring.exactness, site, [text for text, _, _ in asked])
                rows.append({"tokens": size, "tiers": row, **exact, **measuring.sizes(site)})
    if not build_only:
        result = {"sizes": rows, "embedding_tokens_per_s": alone(measuring.embedding_rate)}
        output.print_json(result) if as_json else _print(result)


def _print(result: dict[str, Any]) -> None:
    rows, timings = result["sizes"], []
    for row in rows:
        for tier, times in row["tiers"].items():
            ratio = times["new_ms"]["p50"] / rows[0]["tiers"][tier]["new_ms"]["p50"]
            new, again = (f"{times[kind]['p50']} / {times[kind]['p95']}" for kind in ("new_ms", "again_ms"))
            timings.append([row["tokens"], tier, new, f"{ratio:.2f}", again, times["first_s"], times["peak_mib"]])
    columns = [">tokens", "text is", ">new question", ">to baseline", ">asked again", ">first, s", ">peak MiB"]
    output.print_table(columns, timings, "memory_search in ms, median / 95th percentile")
    names = ("tokens", "vectors", "top_10_kept", "text_mib", "index_mib", "build_cpu_s")
    columns = [">tokens", ">vectors", ">exact top 10 kept", ">text MiB", ">index MiB", ">build, CPU s"]
    output.print_table(columns, ([row.get(name, "") for name in names] for row in rows))
    output.say("The text and its vectors are synthetic.")
    if rate := result["embedding_tokens_per_s"]:
        output.say(f"The default encoder embeds {rate:,} tokens a second on one core.")
