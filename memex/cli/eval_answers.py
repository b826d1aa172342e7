"""`memex eval long-horizon` and `memex eval qa`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from memex.cli import output
from memex.cli.model_options import (
    ApiKey,
    Budget,
    Concurrency,
    DryRun,
    Model,
    Out,
    Params,
    Target,
    Upstream,
    parse_params,
)
from memex.cli.options import AsJson, ConfigFile, Window
from memex.cli.replaying import _settings as trial_settings
from memex.errors import BadInput


class Variant(StrEnum):
    RECALL = "recall"
    TOOLS = "tools"
    NO_ANCHOR = "no-anchor"


def _settings(config_file: Path | None, window: str, budget: int | None, *, tools: bool) -> dict[str, Any]:
    settings = trial_settings(config_file, None, window, True)
    policy = settings["defaults"]
    policy["recall"] |= {"budget_tokens": budget} if budget else {}
    # Core facts are the operator's own text, and say nothing of these conversations.
    policy |= {"tools": tools, "core_facts": (), "workspace": None}
    if tools:
        policy["recall"]["selector"] = "none"
        settings["models"] = {**settings["models"], "*": {"tools": True}}
    return settings


def _spending(rows: Sequence[dict[str, Any]], dry_run: bool) -> str:
    requests, tokens = (sum(row[key] for row in rows) for key in ("requests", "prompt_tokens"))
    lead = "Dry run: no model was called. A real one sends about" if dry_run else "The run comes to"
    return f"{lead} {requests:,} requests with {tokens:,} prompt tokens."


def long_horizon(
    upstream: Upstream = None,
    model: Model = None,
    variant: Annotated[
        Variant,
        typer.Option(
            help="`tools`: no recall, the model must search. `no-anchor`: no word of a fact is in its question."
        ),
    ] = Variant.RECALL,
    seeds: Annotated[int, typer.Option(min=1, help="How many conversations.")] = 3,
    first_seed: Annotated[int, typer.Option(help="Another number gives other conversations.")] = 1,
    turns: Annotated[int, typer.Option(min=5, help="Turns in each.")] = 300,
    probes: Annotated[int, typer.Option(min=1, help="Facts planted in each, and asked for at its end.")] = 20,
    window: Window = "4000",
    budget: Budget = None,
    force_search: Annotated[
        bool, typer.Option("--force-search", help="With `tools`: force the first call, for a model that makes none.")
    ] = False,
    api_key: ApiKey = None,
    params: Params = None,
    concurrency: Concurrency = 4,
    dry_run: DryRun = False,
    out: Out = None,
    config_file: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Can a model answer from turns that left its window long ago? Recent tail, Memex and a decoy archive, side by side."""
    from memex.evals.answers.arms import open_arms
    from memex.evals.answers.report import Report, describe
    from memex.evals.long_horizon import run
    from memex.evals.long_horizon.story import story

    if force_search and variant is not Variant.TOOLS:
        raise BadInput("--force-search goes with --variant tools.")
    target = Target(config_file, upstream, api_key, parse_params(params), dry_run, out)
    model, numbers = target.model(model), range(first_seed, first_seed + seeds)
    stories = {seed: story(seed, turns, probes, anchored=variant is not Variant.NO_ANCHOR) for seed in numbers}
    settings = _settings(config_file, window or "4000", budget, tools=variant is Variant.TOOLS)
    total = len(run.ARMS) * sum(len(one.probes) for one in stories.values())
    with (
        target.open() as endpoint,
        output.progress("Talking and asking", total) as advance,
        open_arms(
            settings, endpoint, model, concurrency=concurrency, force_search=force_search, advance=advance
        ) as arms,
    ):
        rows = [row for seed, one in stories.items() for row in run.run_seed(arms, seed, one)]
        about = describe(arms.rig.services.config, model, target.params)
    about |= {"variant": variant.value, "seeds": list(numbers), "turns": turns}
    about |= {"forced_search": force_search} if variant is Variant.TOOLS else {}
    notes = [
        "Percent of the evicted facts, graded by exact value, with 95% intervals. Controls are facts still in the tail.",
        _spending(rows, dry_run),
    ]
    target.publish(Report("Long-horizon memory", about, run.summarize(rows), notes, {"probes": rows}), as_json)
