"""`memex eval recall`."""

import json
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from memex.cli import output
from memex.cli.options import AsJson, ConfigFile

_TITLES = {
    "categories": "Evidence recall in percent, with 95% intervals",
    "matrix": "By budget and top-K",
    "by_turn": "Turn by turn: evidence in the request, what came back of that out of view, and recall on other turns",
    "speed": "Warm selection in the longest conversation",
    "planted": "Planted facts that reach the upstream, of the set that the weights were fitted on",
    "held_out": "Planted facts that reach the upstream, of the set that no fit has seen",
    "gate": "The gate, turn by turn at a window of 8,000; cost is against sending everything",
}


def recall(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="Files or folders of LoCoMo, LongMemEval or BEAM, or labelled chats."),
    ] = None,
    budget: Annotated[list[int] | None, typer.Option(min=64, help="A budget in tokens. Repeat for a matrix.")] = None,
    top_k: Annotated[list[int] | None, typer.Option(min=1, help="A top-K. Repeat for a matrix.")] = None,
    matrix: Annotated[bool, typer.Option("--matrix", help="Add budgets 600 and 3600, and top-K 5 and 20.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many conversations of each path.")] = None,
    speed: Annotated[bool, typer.Option("--speed", help="Time selection in the longest conversation.")] = False,
    gate: Annotated[bool, typer.Option("--gate", help="Replay the first conversation turn by turn.")] = False,
    by_turn: Annotated[
        int | None, typer.Option(min=1000, metavar="WINDOW", help="Instead, replay each chat at this window.")
    ] = None,
    plant_in: Annotated[
        list[Path] | None,
        typer.Option(exists=True, metavar="LOGS", help="Also plant facts in the tool output of an agent's logs."),
    ] = None,
    seed: Annotated[int, typer.Option(help="For the generated conversations.")] = 0,
    keep: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the vectors here for the next run.")] = None,
    config_file: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Measure how much of what a question needs reaches the model, beside three baselines.

    With no path, it plants facts in generated conversations and measures the gate. No model is called.
    """
    from memex.config.loader import load_config
    from memex.config.schema import DEFAULT_TENANT
    from memex.errors import BadInput
    from memex.evals.recall import datasets, evidence, generated
    from memex.evals.recall.by_turn import replay
    from memex.evals.recall.stage import WINDOW_TOKENS, stage

    config = load_config(config_file)
    base = config.defaults.recall.portable(config.data_dir, DEFAULT_TENANT)
    budgets = dict.fromkeys([*(budget or [base.budget_for(WINDOW_TOKENS)]), *((600, 3600) if matrix else ())])
    top_ks = dict.fromkeys([*(top_k or [base.top_k]), *((5, 20) if matrix else ())])
    policies = [base.model_copy(update={"budget_tokens": b, "top_k": k}) for b, k in product(budgets, top_ks)]
    conversations = [conversation for path in paths or () for conversation in datasets.load(path)[:limit]]
    if speed and not (conversations and config.index.encoder):
        raise BadInput("--speed needs a path and an encoder.")
    if gate and not conversations:
        raise BadInput("--gate needs a path; without one, the gate is measured on a generated chat anyway.")
    if plant_in and conversations:
        raise BadInput("--plant-in goes with the planted facts, so it takes no other path.")
    results = [datasets.tool_results(path) for path in plant_in or ()]
    if by_turn and not conversations:
        raise BadInput("--by-turn needs a path.")
    report: dict[str, list[dict[str, Any]]] = {}
    with stage(config.index, keep) as staged:
        if by_turn:
            staged.use(policies[0] if budget or top_k else base, by_turn)
            with output.progress("Replaying", sum(len(one.questions) for one in conversations)) as advance:
                report["by_turn"] = replay(staged, conversations, advance)
        elif conversations:
            total = len(policies) * sum(len(conversation.questions) for conversation in conversations)
            with output.progress("Indexing and asking", total) as advance:
                scores = evidence.measure(staged, conversations, policies, advance)
            report["categories"] = evidence.summarize(scores, policies[0], "category")
            report["conversations"] = evidence.summarize(scores, policies[0], "conversation")
            report["matrix"] = evidence.matrix(scores)
        else:
            samples = generated.samples(seed)
            with output.progress("Indexing and asking", None):
                report["gate"] = [generated.gate(staged, policies[0], samples[0].name, samples[0].messages)]
                report["planted"] = [generated.facts(staged, policies[0], sample) for sample in samples]
                report["held_out"] = [
                    generated.facts(staged, policies[0], one) for one in generated.held_out(seed, results)
                ]
        if gate:
            report["gate"] = [generated.gate(staged, policies[0], conversations[0].name, conversations[0].messages())]
        if speed:
            longest = max(conversations, key=lambda conversation: sum(len(turn.said) for turn in conversation.turns))
            questions = [question.text for question in longest.questions]
            report["speed"] = generated.speed(staged, config.index, longest.messages(), questions)
    if as_json:
        output.print_json(json.loads(json.dumps(report, default=asdict)))
        return
    for name, title in _TITLES.items():
        if (rows := report.get(name)) and (name != "matrix" or len(policies) > 1):
            columns = list(dict.fromkeys(column for row in rows for column in row))
            cells = ([row.get(column, "") for column in columns] for row in rows)
            output.print_table([column.replace("_", " ") for column in columns], cells, title)
