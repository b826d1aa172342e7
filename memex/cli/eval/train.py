"""`memex train`."""

from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memex.cli import output
from memex.cli.eval import train_encoder, train_keep
from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName
from memex.errors import BadInput, ConfigError

if TYPE_CHECKING:
    from memex.config.recall import RecallPolicy
    from memex.config.schema import Config
    from memex.evals.training.examples import Example, Labelled
    from memex.policies.recall.selector import Selector

_LICENCES = {"LoCoMo": "LoCoMo is for non-commercial use (CC BY-NC 4.0). Treat a model trained on it the same."}


class Goal(StrEnum):
    TOKENS = "tokens"
    RECALL = "recall"


def _tenant(config: "Config", name: str | None) -> str:
    if (name := name or (next(iter(config.tenants)) if len(config.tenants) == 1 else "")) not in config.tenants:
        raise BadInput(f"A model belongs to one tenant. Name one of {', '.join(config.tenants)} with --tenant.")
    return name


def _feedback(config_file: Path | None, data_dir: Path | None, tenant: str) -> list["Labelled"]:
    from memex.cli.connection import connect
    from memex.evals.training.examples import from_feedback

    with connect(config_file, data_dir, tenant) as archive:
        labels = archive.send("GET", "feedback").json()["labels"]
        return list(from_feedback(labels, lambda name: archive.send("GET", "sessions", name, "pages").json()["pages"]))


def _current(path: Path) -> tuple["Selector", str]:
    """The model that the selector `learned` would use now."""
    from memex.policies.recall.selector import Selector
    from memex.search.models.learned import load_selector

    try:
        return load_selector(path), "the promoted model"
    except ConfigError:
        return Selector(), "hybrid"


def train(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="Labelled sets, as for `memex eval recall`. Default: the archive's feedback."),
    ] = None,
    feedback: Annotated[bool, typer.Option("--feedback", help="Use the archive's feedback beside the sets.")] = False,
    test: Annotated[
        list[Path] | None, typer.Option(exists=True, help="A set to measure on and never train on. Repeat for more.")
    ] = None,
    goal: Annotated[Goal, typer.Option(help="Fewer tokens at the same recall, or the most recall.")] = Goal.TOKENS,
    tolerance: Annotated[
        float, typer.Option(min=0, max=20, metavar="POINTS", help="Evidence recall that may be given up for tokens.")
    ] = 0,
    held_out: Annotated[float, typer.Option(min=0.1, max=0.9, help="The share of conversations held out.")] = 0.35,
    seed: Annotated[int, typer.Option(help="Another number gives another split.")] = 0,
    promote: Annotated[bool, typer.Option(help="Put the model in place if it wins.")] = True,
    save: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Also write it here (an encoder as a folder), whether it wins or not."),
    ] = None,
    keep: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the vectors here for the next run.")] = None,
    keep_score: Annotated[
        bool, typer.Option("--keep-score", help="Fit what an eviction keeps instead, from agents' logs or the archive.")
    ] = False,
    encoder: Annotated[
        bool,
        typer.Option("--encoder", help="Fine-tune a transformer: the reranker, or with --keep-score the keep score."),
    ] = False,
    base: Annotated[
        str, typer.Option(metavar="MODEL", help="With --encoder: the hub model or folder to start from.")
    ] = train_encoder.BASE,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="With --encoder: how many steps, of one example each. Default: 3 for each."),
    ] = None,
    tenant: TenantName = None,
    config_file: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Train a model, by default the selector `learned`, and promote it only if it wins on held-out conversations."""
    from memex.config.loader import load_config

    config = load_config(config_file, data_dir=data_dir)
    tenant = _tenant(config, tenant)
    folder = config.data_dir.absolute() / "models" / f"{tenant}.{'keep' if keep_score else 'reranker'}"
    options = train_encoder.Options(base, steps, held_out, seed, folder, save, promote, as_json)
    if encoder:
        train_encoder.require_torch()
    if keep_score:
        runs = train_keep.logged(paths) if paths else train_keep.archived(config_file, data_dir, tenant)
        if encoder:
            scorer = train_keep.current(config, tenant)
            return train_encoder.for_the_pager(runs, train_keep.logged(test) if test else None, scorer, options)
        return train_keep.train(runs, config, tenant, save, promote=promote, as_json=as_json)
    try:
        from memex.evals.training import trainer  # noqa: F401
    except ModuleNotFoundError as error:
        raise ConfigError(f"Training needs {error.name}: pip install '.[train]' in Memex's folder") from None
    policy = config.tenants[tenant].policy.recall
    labels = _feedback(config_file, data_dir, tenant) if feedback or not paths else []
    found = _examples(config, policy, labels, paths or (), test or (), keep)
    if encoder:
        from memex.policies.recall.selector import Selector
        from memex.search.models.learned import Selectors

        serving = Selectors(config.data_dir).choose(tenant, policy, Selector())[0]
        return train_encoder.for_recall(*found, serving, policy, options)
    return _train_selector(found, policy, policy.model_path(config.data_dir, tenant), goal, tolerance, options)


def _examples(
    config: "Config",
    policy: "RecallPolicy",
    feedback: Sequence["Labelled"],
    paths: Sequence[Path],
    test: Sequence[Path],
    vectors: Path | None,
) -> tuple[list["Example"], list["Example"]]:
    """The labelled questions with their candidates: those to learn from, and those only to measure on."""
    from memex.evals.recall import datasets
    from memex.evals.recall.stage import stage
    from memex.evals.training import examples

    given, apart = ([examples.from_set(c) for path in group for c in datasets.load(path)] for group in (paths, test))
    if {(one.source, one.conversation) for one in given} & {(one.source, one.conversation) for one in apart}:
        raise BadInput("--test names conversations that are also to be trained on.")
    if not (given := [*given, *feedback]):
        raise BadInput("No feedback names a useful page yet. Send some to /memex/v1/feedback, or name a labelled set.")
    found: tuple[list[Example], list[Example]] = [], []
    with stage(config.index, vectors) as staged, output.progress("Indexing", len(given) + len(apart)) as advance:
        for group, into in zip((given, apart), found, strict=True):
            for labelled in group:
                into += examples.collect(staged, labelled, policy)
                advance()
    return found


def _train_selector(
    found: tuple[list["Example"], list["Example"]],
    policy: "RecallPolicy",
    path: Path,
    goal: Goal,
    tolerance: float,
    options: train_encoder.Options,
) -> None:
    from memex.evals.training import promotion, trainer
    from memex.search.models.learned import load_selector

    promote = options.promote
    (current, name), (seen, unseen) = _current(path), promotion.split(found[0], options.held_out, options.seed)
    with output.progress("Training", None):
        model, card = trainer.train(seen, current, policy, tolerance if goal is Goal.TOKENS else None)
        parts = promotion.trial(current, load_selector(model), unseen, found[1], policy)
    wins, reason = promotion.decide(parts, tolerance)
    for place in filter(None, (options.save, path if wins and promote else None)):
        promotion.install(model, place)
    rows = [{"data": label, **part.row()} for label, part in parts.items()]
    notes = [note for source, note in _LICENCES.items() if source in card["trained_on"]]
    if options.as_json:
        results = [{**row, "gain": asdict(row["gain"])} for row in rows]
        decision = {"current": name, "wins": wins, "promoted": wins and promote, "reason": reason, "path": str(path)}
        output.print_json({**decision, "model": card, "results": results, "notes": notes})
        return
    _print(rows, card, name)
    if wins and promote:
        output.say(f"Promoted: {reason}.", "bold green")
        output.say(f"It is in {path}, and serves wherever `recall.selector` is `learned`.")
    else:
        output.say(f"Not promoted{', as asked, though it wins' if wins else ''}: {reason}.", "bold yellow")
    for note in notes:
        output.say(note)


def _print(rows: list[dict[str, Any]], card: dict[str, Any], current: str) -> None:
    output.say("Trained on questions from " + ", ".join(f"{name} ({n:,})" for name, n in card["trained_on"].items()))
    columns = [name.replace("_", " ") for name in rows[0]]
    title = f"Against {current}: evidence recall in percent, with a 95% interval, and tokens for each question"
    output.print_table(columns, (list(row.values()) for row in rows), title)
