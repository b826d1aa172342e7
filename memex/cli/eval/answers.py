"""`memex eval long-horizon` and `memex eval qa`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from memex.cli import output
from memex.cli.eval.model_options import (
    AnswerCommand,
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
    spending,
)
from memex.cli.options import AsJson, ConfigFile, Window
from memex.cli.replaying import trial_settings
from memex.errors import BadInput


class Variant(StrEnum):
    RECALL = "recall"
    TOOLS = "tools"
    NO_ANCHOR = "no-anchor"


class Arm(StrEnum):
    TAIL = "tail"
    MEMEX = "memex"
    DECOY = "decoy"
    FULL = "full"


def _settings(config_file: Path | None, window: str | None, budget: int | None, *, tools: bool) -> dict[str, Any]:
    settings = trial_settings(config_file, None, window, vectors=True)
    policy = settings["defaults"]
    policy["recall"] |= {"budget_tokens": budget} if budget else {}
    # Core facts are the operator's own text, and say nothing of these conversations.
    policy |= {"tools": tools, "core_facts": (), "workspace": None}
    settings["models"] = {**settings["models"], **({"*": {"tools": True}} if tools else {})}
    return settings


def long_horizon(
    upstream: Upstream = None,
    model: Model = None,
    command: AnswerCommand = None,
    variant: Annotated[
        Variant,
        typer.Option(help="`tools`: the model must search. `no-anchor`: a question has no word of its fact."),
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
    """Test whether a model can answer from turns that left its window, with Memex and under two controls."""
    from memex.evals.answers.arms import open_arms
    from memex.evals.answers.report import Report, describe
    from memex.evals.long_horizon import run
    from memex.evals.long_horizon.story import story

    if force_search and variant is not Variant.TOOLS:
        raise BadInput("--force-search goes with --variant tools.")
    target = Target(config_file, upstream, api_key, parse_params(params), dry_run, out, command)
    target.check(tools=variant is Variant.TOOLS)
    model, numbers = target.model(model), range(first_seed, first_seed + seeds)
    stories = {seed: story(seed, turns, probes, anchored=variant is not Variant.NO_ANCHOR) for seed in numbers}
    settings = _settings(config_file, window, budget, tools=variant is Variant.TOOLS)
    settings["defaults"]["recall"] |= {"selector": "none"} if variant is Variant.TOOLS else {}
    total = len(run.ARMS) * sum(len(one.probes) for one in stories.values())
    with (
        target.open() as endpoint,
        output.progress("Talking and asking", total) as advance,
        open_arms(
            settings, endpoint, model, concurrency=concurrency, force_search=force_search, advance=advance
        ) as arms,
    ):
        rows = [row for seed, one in stories.items() for row in run.run_seed(arms, seed, one)]
        about = describe(arms.rig.services.settings.config, model, target.params)
    about |= {"variant": variant.value, "seeds": list(numbers), "turns": turns}
    about |= {"forced_search": force_search} if variant is Variant.TOOLS else {}
    notes = [
        "Percent of the evicted facts, by exact value, with 95% intervals. Controls are facts of the last two turns.",
        spending(rows, dry_run),
    ]
    target.publish(Report("Long-horizon memory", about, run.summarize(rows), notes, {"probes": rows}), as_json)


def qa(
    paths: Annotated[
        list[Path], typer.Argument(exists=True, help="Files or folders of LoCoMo, LongMemEval or BEAM, as published.")
    ],
    upstream: Upstream = None,
    model: Model = None,
    command: AnswerCommand = None,
    arm: Annotated[
        list[Arm] | None, typer.Option(help="Repeat for several. Default: all but `full`, the whole history.")
    ] = None,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="Also have this model grade the answers.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many conversations of each path.")] = None,
    questions: Annotated[int | None, typer.Option(min=1, help="Only this many questions of each, at random.")] = None,
    seed: Annotated[int, typer.Option(help="For that choice.")] = 0,
    window: Window = "4000",
    budget: Budget = None,
    tools: Annotated[bool, typer.Option("--tools", help="Offer the memory tools beside recall.")] = False,
    api_key: ApiKey = None,
    params: Params = None,
    concurrency: Concurrency = 4,
    dry_run: DryRun = False,
    out: Out = None,
    config_file: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Score a model's answers to the questions of public data sets, with Memex and under two controls."""
    from memex.evals.answers.arms import open_arms
    from memex.evals.answers.judge import Judge
    from memex.evals.answers.qa import ask, sample, summarize
    from memex.evals.answers.report import Report, describe, public_name
    from memex.evals.recall import datasets

    target = Target(config_file, upstream, api_key, parse_params(params), dry_run, out, command)
    target.check(tools=tools)
    model, names = target.model(model), [one.value for one in dict.fromkeys(arm or (Arm.TAIL, Arm.MEMEX, Arm.DECOY))]
    loaded = [datasets.load(path) for path in paths]
    everyone = [conversation for group in loaded for conversation in group]
    chosen = [sample(conversation, questions, seed) for group in loaded for conversation in group[:limit]]
    if not (chosen := [conversation for conversation in chosen if conversation.questions]):
        raise BadInput("No question in this data has an answer to grade by.")
    settings = _settings(config_file, window, budget, tools=tools)
    with (
        target.open() as endpoint,
        output.progress("Indexing and asking", len(names) * sum(len(one.questions) for one in chosen)) as advance,
        open_arms(settings, endpoint, model, concurrency=concurrency, advance=advance) as arms,
    ):
        grader = Judge(endpoint, judge) if endpoint and judge else None
        rows = [row for conversation in chosen for row in ask(arms, names, conversation, everyone, grader)]
        about = describe(arms.rig.services.settings.config, model, target.params) | {"seed": seed}
    notes = ["Percent, with 95% intervals, against the answers that the data sets' publishers give."]
    notes += [f"Judged grades are model-labelled, by {public_name(judge)}."] if judge and grader else []
    details = {"categories": summarize(rows, "dataset", "category", "arm"), "answers": rows}
    results = summarize(rows, "dataset", "arm")
    target.publish(Report("Question answering", about, results, [*notes, spending(rows, dry_run)], details), as_json)
