"""`memex train --keep-score`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from memex.cli import output
from memex.errors import BadInput

if TYPE_CHECKING:
    from memex.config.schema import Config
    from memex.policies.keep.score import Scorer
    from memex.readers.conversation import Conversation

_SESSIONS = 200


def archived(config_file: Path | None, data_dir: Path | None, tenant: str) -> Iterator[tuple[str, "Conversation"]]:
    """The newest sessions, each with the name of its run. Branches open alike, and so count as one run."""
    from memex.cli.connection import connect
    from memex.readers.conversation import Conversation

    with connect(config_file, data_dir, tenant) as archive:
        for session in archive.send("GET", "sessions").json()["sessions"][:_SESSIONS]:
            body = archive.send("GET", "sessions", session["id"], "export").json()
            conversation = Conversation(session["id"], body["messages"], dialect=body["session"]["dialect"])
            yield json.dumps(body["messages"][:3]), conversation


def logged(paths: Sequence[Path]) -> Iterator[tuple[str, "Conversation"]]:
    """The conversations in these logs, each with the name of its run. The parts of one log count as one run."""
    from memex.readers.files import read_conversations

    for path in paths:
        for one in read_conversations(path, output.warn):
            yield f"{path} {one.name.partition('#')[0]}", one


def current(config: "Config", tenant: str) -> "Scorer":
    """The scorer that serves this tenant now."""
    from memex.engine import keep_scores
    from memex.policies.keep import score

    return keep_scores.load(config.tenants[tenant].policy.keep.model_path(config.data_dir)) or score.shipped()


def train(
    named: Iterator[tuple[str, "Conversation"]],
    config: "Config",
    tenant: str,
    save: Path | None,
    *,
    promote: bool,
    as_json: bool,
) -> None:
    """Fit, and write the file only if it beats both the rule and the score in use."""
    from memex.evals.training import keep, promotion
    from memex.policies.keep import score

    runs = defaultdict[str, list[keep.Moment]](list)
    with output.progress("Reading", None):
        for name, conversation in named:
            runs[name] += keep.moments(conversation)
    if len(useful := [run for run in runs.values() if any(moment.used.any() for moment in run)]) < 2:
        raise BadInput(f"The keep score needs two agent runs that come back to older text, and found {len(useful)}.")
    own = config.tenants[tenant].policy.keep.model_path(config.data_dir)
    linear = current(config, tenant).quick
    assert isinstance(linear, score.LinearScore)
    result = keep.fit(useful, {"rule": score.RULE, "current": linear.weights})
    wins = result.kept["fitted"] > max(result.kept["rule"], result.kept["current"])
    path = own if own and not own.is_dir() else config.data_dir / "models" / f"{tenant}.keep.json"
    for place in filter(None, (save, path if wins and promote else None)):
        promotion.install(json.dumps({"weights": result.weights}, indent=2).encode() + b"\n", place)
    if as_json:
        decision = {"wins": wins, "promoted": wins and promote, "path": str(path)}
        return output.print_json({**decision, "runs": result.runs, "kept": result.kept, "weights": result.weights})
    title = f"Of what the next {keep.HORIZON_STEPS} steps needed, the share in the best {keep.BUDGET_TOKENS:,} tokens"
    output.say(f"{title}, over {result.runs} runs:")
    output.print_table(["score", ">kept"], ([name, f"{share:.1%}"] for name, share in result.kept.items()))
    if not (wins and promote):
        return output.say(
            f"Not promoted{', as asked, though it wins' if wins else ': it is no better'}.", "bold yellow"
        )
    return output.say(f"Promoted. It serves wherever `keep.model` is {path}.", "bold green")
