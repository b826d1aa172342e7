"""`memex train --encoder`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from memex.cli import output
from memex.errors import BadInput, ConfigError

if TYPE_CHECKING:
    from memex.config.recall import RecallPolicy
    from memex.evals.training.examples import Example
    from memex.evals.training.promotion import Comparison
    from memex.evals.training.salience import Choice, Eviction
    from memex.policies.keep.score import Scorer
    from memex.policies.recall.selector import Selector
    from memex.readers.conversation import Conversation

BASE = "cross-encoder/ms-marco-MiniLM-L6-v2"
_PASSES, _MOST_STEPS = 3, 3000
_REPORTS = 10


@dataclass(frozen=True, slots=True)
class Options:
    """What the command line has asked for."""

    base: str
    steps: int | None
    held_out: float
    seed: int
    folder: Path
    """Where a promoted encoder goes."""
    save: Path | None
    promote: bool
    as_json: bool


def require_torch() -> None:
    """Fail before the labels are read, which takes a while."""
    if missing := [name for name in ("torch", "transformers", "onnx") if not find_spec(name)]:
        raise ConfigError(f"Training the encoder needs {missing[0]}: pip install '.[salience]' in Memex's folder")


def _require_a_use(unseen: Sequence["Example | Eviction"], options: Options) -> None:
    """Fail before the training, which takes many minutes, if the model could only be thrown away."""
    from memex.evals.training import promotion

    reason = promotion.too_few(len(unseen), len({(one.source, one.conversation) for one in unseen}))
    if reason and options.promote and not options.save:
        raise BadInput(f"Too few labels: {reason}. Give more, or pass --save or --no-promote to train all the same.")


@contextmanager
def _trained(choices: Sequence["Choice"], options: Options) -> Iterator[tuple[dict[str, bytes], Path]]:
    """The model's files, and a folder that holds them, so that the trial runs the very model that would serve."""
    from memex.evals.training import encoder, salience

    steps, losses = options.steps or min(_PASSES * len(choices), _MOST_STEPS), list[float]()
    every = max(1, steps // _REPORTS)
    with output.progress("Training", steps) as advance:

        def report(loss: float) -> None:
            losses.append(loss)
            advance()
            if len(losses) % every == 0:
                output.console(stderr=True).print(f"Step {len(losses)} of {steps}: loss {fmean(losses[-every:]):.3f}")

        files = encoder.train(choices, options.base, steps, report)
    with TemporaryDirectory(prefix="memex-") as folder:
        salience.install(files, Path(folder))
        yield files, Path(folder)


def _evictions(named: Iterable[tuple[str, "Conversation"]]) -> list["Eviction"]:
    from memex.evals.training import keep
    from memex.evals.training.salience import Eviction

    with output.progress("Reading", None):
        return [Eviction("runs", name, one) for name, log in named for one in keep.labelled(log) if any(one.used)]


def for_the_pager(
    runs: Iterable[tuple[str, "Conversation"]],
    test_runs: Iterable[tuple[str, "Conversation"]] | None,
    current: "Scorer",
    options: Options,
) -> None:
    """Train on whether later steps used a piece of a file. Given `test_runs`, those are the ones held out."""
    from memex.engine.keep_scores import SCORE_FILE
    from memex.evals.training import promotion, salience
    from memex.policies.keep.score import LinearScore
    from memex.policies.learned.salience import SalienceScore
    from memex.search.models.learned import CrossEncoder

    seen = _evictions(runs)
    if test_runs is None:
        seen, unseen = promotion.split(seen, options.held_out, options.seed)
    elif not (unseen := _evictions(test_runs)):
        raise BadInput("In the logs of --test, no step comes back to older text, so there is nothing to measure.")
    if {one.conversation for one in seen} & {one.conversation for one in unseen}:
        raise BadInput("--test names conversations that are also to be trained on.")
    linear = current.quick
    assert isinstance(linear, LinearScore)
    choices = salience.of_evictions(seen, linear)
    _require_a_use(unseen, options)
    with _trained(choices, options) as (files, folder), output.progress("Measuring", None):
        result = salience.trial(current, SalienceScore(linear, CrossEncoder(str(folder))), unseen)
    files[SCORE_FILE] = json.dumps({"weights": linear.weights}, indent=2).encode()
    title = f"Of what later steps needed, the percentage in the best {salience.TRIAL_TOKENS:,} tokens"
    _conclude(files, {promotion.HELD_OUT: result}, salience.decide(result), title, "keep.model", options)


def for_recall(
    labelled: Sequence["Example"],
    apart: Sequence["Example"],
    current: "Selector",
    policy: "RecallPolicy",
    options: Options,
) -> None:
    """Train on whether a page was opened or helped. `current` is the selector in use, with any cross-encoder."""
    from memex.evals.training import promotion, salience
    from memex.policies.learned.models import SalienceReranker
    from memex.search.models.learned import CrossEncoder

    first = current.reranker.first if isinstance(current.reranker, SalienceReranker) else current.reranker
    seen, unseen = promotion.split(labelled, options.held_out, options.seed)
    choices = salience.of_questions(seen, first, policy.rerank_top)
    _require_a_use(unseen, options)
    with _trained(choices, options) as (files, folder), output.progress("Measuring", None):
        new = replace(current, reranker=SalienceReranker(first, CrossEncoder(str(folder)), policy.rerank_top))
        parts = promotion.trial(current, new, unseen, apart, policy)
    _conclude(files, parts, promotion.decide(parts), "Evidence recall in percent", "recall.reranker", options)


def _conclude(
    files: Mapping[str, bytes],
    parts: Mapping[str, "Comparison"],
    decision: tuple[bool, str],
    title: str,
    setting: str,
    options: Options,
) -> None:
    from memex.evals.training import salience

    wins, reason = decision
    promoted, rows = wins and options.promote, [{"data": label, **part.row()} for label, part in parts.items()]
    for folder in filter(None, (options.save, options.folder if promoted else None)):
        salience.install(files, folder)
    if options.as_json:
        results = [{**row, "gain": asdict(row["gain"])} for row in rows]
        about = {"wins": wins, "promoted": promoted, "reason": reason, "path": str(options.folder)}
        return output.print_json({**about, "results": results})
    columns = [name.replace("_", " ") for name in rows[0]]
    output.print_table(columns, (list(row.values()) for row in rows), f"{title}, with a 95% interval of the gain")
    if options.save:
        output.say(f"Saved. To try it, set `{setting}` to {options.save.absolute()}.")
    if not promoted:
        return output.say(f"Not promoted{', as asked, though it wins' if wins else ''}: {reason}.", "bold yellow")
    output.say(f"Promoted: {reason}.", "bold green")
    return output.say(f"It serves wherever `{setting}` is {options.folder}.")
