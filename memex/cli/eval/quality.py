"""`memex eval quality`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memex.cli import output
from memex.cli.eval.model_options import (
    ApiKey,
    Concurrency,
    DryRun,
    Out,
    Params,
    Target,
    Upstream,
    parse_params,
    spending,
)
from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName
from memex.errors import BadInput, NotFound

if TYPE_CHECKING:
    from memex.cli.connection import Connection
    from memex.evals.answers.quality import Case, Comparison


def _cases(
    archive: "Connection", found: list[dict[str, Any]], limit_tokens: int, controls: set[str]
) -> Iterator["Case"]:
    """Fetch each request's two views, one request at a time, since a whole history can be large."""
    from memex.evals.answers.quality import Case, transcript

    for request in found:
        scope, (a, b) = {"tenant": request["tenant"]}, request["pair"]
        past = archive.send("GET", "requests", request["id"], "views", **scope).json()
        if a in past["views"] and b in past["views"]:
            trace = archive.send("GET", "requests", request["id"], **scope).json()
            pages = archive.send("GET", "sessions", past["session"], "pages", **scope).json()["pages"]
            text = transcript([page for page in pages if page["position"] < past["length"]], trace, limit_tokens)
            bodies = past["views"][a], past["views"][b]
            yield Case(request["id"], past["dialect"], (a, b), bodies, text, request["id"] in controls)


def quality(
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="The model that compares the answers.")] = None,
    sample: Annotated[int, typer.Option(min=1, max=5000, help="How many past requests.")] = 50,
    controls: Annotated[
        int | None, typer.Option(min=0, help="How many of them also get an A/A control. By default half.")
    ] = None,
    since: Annotated[str | None, typer.Option(help="An age such as 7d, or a date.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only requests to this model.")] = None,
    seed: Annotated[int, typer.Option(help="Another number gives another sample.")] = 0,
    judge_tokens: Annotated[int, typer.Option(min=100, help="The most of a history that the judge reads.")] = 24_000,
    save: Annotated[bool, typer.Option(help="Store the verdicts, for `memex report` and `memex train`.")] = True,
    upstream: Upstream = None,
    api_key: ApiKey = None,
    params: Params = None,
    concurrency: Concurrency = 4,
    dry_run: DryRun = False,
    out: Out = None,
    tenant: TenantName = None,
    config_file: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Do answers hold on your own traffic? Answers past requests under two views and has a model judge them blind.

    It spends tokens. The served view meets the shadow policy's, or else the whole history.
    """
    from itertools import islice

    from memex.cli.connection import connect
    from memex.evals.answers.arms import in_parallel
    from memex.evals.answers.quality import compare, conclusions, summarize
    from memex.evals.answers.report import Report, public_name

    if not (judge or dry_run):
        raise BadInput("This spends tokens. Name the judge with --judge MODEL, or see how many with --dry-run.")
    target = Target(config_file, upstream, api_key, parse_params(params), dry_run, out)
    comparisons, spent = list["Comparison"](), []
    with connect(config_file, data_dir, tenant) as archive, output.progress("Answering and judging", sample) as advance:
        asked = {"differing": True, "sample": sample, "seed": seed, "since": since, "model": model}
        sampled = archive.send("GET", "requests", **asked).json()["requests"]
        found = [one for one in sampled if "direct" not in one["pair"] or one["ledger"]["direct_fits"]]
        if not found:
            raise NotFound("No traced request has two views that a model could take. Page some traffic first.")
        controlled = {one["id"] for one in found[: (len(found) + 1) // 2 if controls is None else controls]}
        # A tenant's conversations go to no upstream but its own.
        for name in dict.fromkeys(one["tenant"] for one in found):
            cases = _cases(archive, [one for one in found if one["tenant"] == name], judge_tokens, controlled)
            with target.open(name) as endpoint:
                while batch := list(islice(cases, 4 * concurrency)):
                    spent += [case.spending() for case in batch]
                    if endpoint and judge:
                        for done in in_parallel(lambda case: compare(case, endpoint, judge), batch, concurrency):
                            comparisons += done
                            if save and (labels := [one.label(public_name(judge)) for one in done if one.readable]):
                                archive.send("POST", "feedback", body=labels, tenant=name)
                            advance()
    rows = summarize(comparisons)
    notes = ["Model-labelled. Win rates count a tie as half, with 95% intervals.", *conclusions(rows)] if rows else []
    if skipped := len(sampled) - len(spent):
        notes.append(f"{skipped} requests were left out: a view is forgotten, or too long for the model.")
    about = {"judge": public_name(judge) if judge else None, "requests": len(spent), "seed": seed}
    results = [{name: value for name, value in row.items() if name != "control"} for row in rows]
    target.publish(Report("Answer quality", about, results, [*notes, spending(spent, dry_run)]), as_json)
