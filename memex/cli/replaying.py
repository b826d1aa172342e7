"""`replay` and `demo`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memex.cli import replay_output
from memex.cli.options import AsJson, ConfigFile, Window
from memex.cli.output import print_json, progress, warn
from memex.errors import BadInput

if TYPE_CHECKING:
    from memex.evals.replay.figures import Replay
    from memex.evals.replay.runner import Lane
    from memex.readers.conversation import Conversation

_BASELINE_WINDOW_TOKENS = 64_000
_DEMO_MODEL = "claude-opus-5-5"


def replay(
    files: Annotated[list[Path], typer.Argument(help="Agent logs, chat exports or request bodies: files or folders.")],
    window: Window = None,
    windows: Annotated[
        str | None, typer.Option(metavar="LIST", help="Fixed windows to compare with, such as 64k,128k.")
    ] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Compare with cutting off old messages, and with masking old results.")
    ] = False,
    view: Annotated[
        int | None, typer.Option(min=1, metavar="REQUEST", help="Print this request's view, in place of the figures.")
    ] = None,
    only: Annotated[str | None, typer.Option(metavar="NAME", help="Take the conversation that has this name.")] = None,
    config: ConfigFile = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Use this tenant's policy.")] = None,
    model: Annotated[str | None, typer.Option(help="The model whose spec applies, in place of the file's.")] = None,
    chain: Annotated[bool, typer.Option("--chain", help="Join all conversations into one long history.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only the first so many conversations.")] = None,
    vectors: Annotated[
        bool, typer.Option("--vectors", help="Recall with the encoder too, and wait for it at each step. Slow.")
    ] = False,
    each: Annotated[bool, typer.Option("--requests", help="Also list every request.")] = False,
    as_json: AsJson = False,
) -> None:
    """Replay saved conversations, with no model: what they would have cost through Memex, and what it would lose."""
    from memex.evals.replay.runner import MEMEX, replay_all, replayer
    from memex.readers.files import size_of

    settings = trial_settings(config, tenant, window, vectors)
    own = settings["defaults"]["window_tokens"]
    lanes = _lanes(own, [_count(item, "--windows") for item in (windows or "").split(",") if item.strip()], baselines)
    if view:
        first, *others = islice(_chosen(files, only, limit, model, chain), 2)
        if others:
            raise BadInput(f"--view takes one conversation, and these are more. Name one: --only '{first.name}'.")
        with replayer(first, settings) as player:
            return replay_output.print_view(player.view(view), as_json)
    results = defaultdict["Lane", list["Replay"]](list)
    read_bytes = list[int]()  # The bar moves once what was read has been replayed.
    with progress("Replaying", sum(map(size_of, files))) as advance:
        for one in replay_all(_chosen(files, only, limit, model, chain, read_bytes.append), settings, lanes):
            lane = one.policy, one.window_tokens
            results[lane].append(one if lane == (MEMEX, own) and (each or as_json) else replace(one, steps=()))
            advance(sum(read_bytes))
            read_bytes.clear()
    found = _findings(results, (MEMEX, own))
    if as_json:
        listed = [{**one.summary(), "steps": list(map(asdict, one.steps))} for one in results[MEMEX, own]]
        return print_json({**found, "conversations": listed})
    for one in results[MEMEX, own] if each else ():
        replay_output.print_steps(one)
    return replay_output.print_findings(found, results[MEMEX, own])


def demo(
    window: Window = None,
    steps: Annotated[int, typer.Option(min=30, max=2000, help="Tool steps in the run.")] = 150,
    seed: Annotated[int, typer.Option(help="Another number gives another run.")] = 1,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the run, for `memex replay`.")] = None,
    as_json: AsJson = False,
) -> None:
    """Watch Memex page a long agent run. Needs no key and no network: the model is a script."""
    from memex.evals.recall.planted import agent_run
    from memex.evals.replay.runner import replayer

    run = agent_run(steps, seed, paraphrases=False)  # It has no encoder, which would need a download.
    conversation, facts = replace(run.conversation(), fields={"model": _DEMO_MODEL}), run.probes
    try:
        if save:
            save.write_text(json.dumps({**conversation.fields, "messages": conversation.messages}))
    except OSError as error:
        raise BadInput(f"Cannot write {save}: {error.strerror}.") from None
    settings = trial_settings(None, None, window, False)
    with replayer(conversation, settings) as player, progress("Running", steps + 1) as advance:
        (result,) = player.run(on_step=advance)
        back = [fact for fact in facts if fact.fact.encode() in player.ask(fact.question).outbound().body]
    if as_json:
        print_json(
            {**result.summary(), "upstream": "scripted", "facts_planted": len(facts), "facts_recalled": len(back)}
        )
    else:
        replay_output.print_demo(result, len(facts), [(fact.question, fact.fact) for fact in back])


def trial_settings(config: Path | None, tenant: str | None, window: str | None, vectors: bool) -> dict[str, Any]:
    """The settings for a replay: the policy to try, with nothing of the real archive or upstreams."""
    from memex.config.loader import build_config, load_config
    from memex.config.schema import DEFAULT_TENANT

    loaded = load_config(config) if config else build_config({"data_dir": "."})
    if tenant and tenant not in loaded.tenants:
        raise BadInput(f"There is no tenant '{tenant}'; there are {', '.join(loaded.tenants)}.")
    chosen = loaded.tenants[tenant].policy if tenant else loaded.defaults
    recall = chosen.recall.portable(loaded.data_dir, tenant or DEFAULT_TENANT)
    policy = chosen.model_dump(exclude={"upstream", "routes"})
    policy |= {"mode": "active", "shadow": None, "recall": recall.model_dump()}
    policy |= {"keep": chosen.keep.portable(loaded.data_dir).model_dump()}
    policy |= {"window_tokens": _count(window, "--window")} if window else {}
    index = loaded.index.model_dump() | ({} if vectors else {"encoder": None})
    return {"defaults": policy, "index": index, "models": loaded.models}


def _count(text: str, flag: str) -> int:
    from memex.config.fields import parse_count
    from memex.config.model_specs import LEAST_WINDOW_TOKENS

    try:
        count = int(str(parse_count(text)))
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.") from None
    if count < LEAST_WINDOW_TOKENS:
        raise BadInput(f"{flag}: a window is at least {LEAST_WINDOW_TOKENS} tokens.")
    return count


def _lanes(own: int | None, windows: Sequence[int], baselines: bool) -> list["Lane"]:
    """The policies to compare: Memex as configured, the client's compaction, and each fixed window with baselines."""
    from memex.evals.replay import compacting
    from memex.evals.replay.baselines import BASELINES
    from memex.evals.replay.runner import COMPACTION, MEMEX

    fixed = sorted({*windows, *([own] if own else [])}) or [_BASELINE_WINDOW_TOKENS] * baselines
    others = [(name, window) for window in fixed for name in (MEMEX, *(BASELINES if baselines else ()))]
    return list(dict.fromkeys([(MEMEX, own), *((COMPACTION, window) for window in compacting.WINDOWS), *others]))


def _chosen(
    files: Sequence[Path],
    only: str | None,
    limit: int | None,
    model: str | None,
    chain: bool,
    advance: Callable[[int], None] = lambda _: None,
) -> Iterator["Conversation"]:
    """The conversations that the options ask for, read as they are needed. Raises `BadInput` if there is none."""
    from memex.readers import conversation
    from memex.readers.files import read_conversations

    read = islice(
        (one for path in files for one in read_conversations(path, warn, advance) if only in (None, one.name)), limit
    )
    if (first := next(read, None)) is None:
        raise BadInput(f"No conversation is named '{only}'. Replay without --only to see their names.")
    for part in [[conversation.chain([first, *read])]] if chain else [[first], read]:
        yield from (replace(one, fields={**one.fields, "model": model}) if model else one for one in part)


def _findings(results: dict["Lane", list["Replay"]], own: "Lane") -> dict[str, Any]:
    from memex.evals.replay.figures import with_lengths
    from memex.evals.replay.runner import COMPACTION
    from memex.evals.replay.verdict import verdict

    rows = {lane: {"policy": lane[0], "window_tokens": lane[1], **with_lengths(one)} for lane, one in results.items()}
    compactions = [row for lane, row in rows.items() if lane[0] == COMPACTION]
    return {**rows[own], "windows": list(rows.values()), "verdict": verdict(rows[own], compactions)}
