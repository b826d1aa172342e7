"""`replay` and `demo`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memex.cli.options import AsJson, ConfigFile, Window
from memex.cli.output import console, plain, print_json, print_table, progress, say, warn
from memex.errors import BadInput

if TYPE_CHECKING:
    from memex.engine.rendering import Rendered
    from memex.evals.replay.grading import Replay

_COST_NOTE = "Cost: fresh tokens plus 0.1 for each cached one, against sending the whole history with the same cache."
_HARM_NOTE = (
    "Billed: the same at the model's own cache prices, with a cache that expires between the logged times.\n"
    "Blind: the step that really came next used a name or a line that the view had lost. Words: the user's, in view."
)
_WINDOWS = "48k,64k,96k,128k"
_BAR_CELLS = 44
_LISTED = 20


def replay(
    files: Annotated[list[Path], typer.Argument(help="Agent logs, chat exports or request bodies: files or folders.")],
    window: Window = None,
    windows: Annotated[
        str | None, typer.Option(metavar="LIST", help=f"Windows to compare. For a folder, by default {_WINDOWS}.")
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
    model: Annotated[str | None, typer.Option(help="The model whose profile applies, in place of the file's.")] = None,
    chain: Annotated[bool, typer.Option("--chain", help="Join all conversations into one long history.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only the first so many conversations.")] = None,
    vectors: Annotated[
        bool, typer.Option("--vectors", help="Recall with the encoder too, and wait for it at each step. Slow.")
    ] = False,
    each: Annotated[bool, typer.Option("--requests", help="Also list every request.")] = False,
    as_json: AsJson = False,
) -> None:
    """Page saved conversations, with no model: what Memex would have saved, and what the model would have missed."""
    from memex.evals.replay.grading import totals
    from memex.evals.replay.runner import replayer
    from memex.readers import conversation
    from memex.readers.files import read_conversations

    settings = trial_settings(config, tenant, window, vectors)
    own = settings["defaults"]["window_tokens"]
    others = windows or (_WINDOWS if not window and any(path.is_dir() for path in files) else "")
    compared = sorted({own, *(_count(item, "--windows") for item in others.split(",") if item.strip())})
    read = (one for path in files for one in read_conversations(path, warn) if only in (None, one.name))
    if not (found := list(islice(read, limit))):
        raise BadInput(f"No conversation is named '{only}'. Replay without --only to see their names.")
    found = [conversation.chain(found)] if chain else found
    for one in found if model else ():
        one.fields["model"] = model
    if view:
        if len(found) > 1:
            raise BadInput(f"--view takes one conversation of these {len(found)}, such as --only '{found[0].name}'.")
        with replayer(found[0], settings) as player:
            return _print_view(player.view(view, own), as_json)
    lanes: dict[tuple[int, str], list[Replay]] = {}
    with progress("Replaying", sum(len(one.request_ends()) for one in found)) as advance:
        for one in found:
            with replayer(one, settings) as player:
                for result in player.run(compared, baselines=baselines, on_step=advance):
                    lanes.setdefault((result.window_tokens, result.policy), []).append(result)
    curve = [{"window_tokens": size, "policy": name, **totals(results)} for (size, name), results in lanes.items()]
    replays = lanes[own, "memex"]
    if as_json:
        listed = [{**one.summary(), "steps": list(map(asdict, one.steps))} for one in replays]
        return print_json({**totals(replays), "conversations": listed, "windows": curve})
    for result in replays if each else ():
        _print_steps(result)
    return _print_summaries([one.summary() for one in replays], curve)


def demo(
    window: Window = "24000",
    steps: Annotated[int, typer.Option(min=30, max=2000, help="Tool steps in the run.")] = 150,
    seed: Annotated[int, typer.Option(help="Another number gives another run.")] = 1,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the run, for `memex replay`.")] = None,
    as_json: AsJson = False,
) -> None:
    """Watch Memex page a long agent run. Needs no key and no network: the model is a script."""
    from memex.evals.recall.planted import agent_run
    from memex.evals.replay.runner import replayer

    run = agent_run(steps, seed, paraphrases=False)  # It has no encoder, which would need a download.
    conversation, facts = run.conversation(), run.probes
    try:
        if save:
            save.write_text(json.dumps({**conversation.fields, "messages": conversation.messages}))
    except OSError as error:
        raise BadInput(f"Cannot write {save}: {error.strerror}.") from None
    settings = trial_settings(None, None, window, False)
    with replayer(conversation, settings) as player, progress("Running", steps + 1) as advance:
        (result,) = player.run(on_step=advance)
        back = [fact for fact in facts if fact.fact.encode() in player.ask(fact.question).outbound().body]
    summary = result.summary()
    if as_json:
        print_json({**summary, "upstream": "scripted", "facts_planted": len(facts), "facts_recalled": len(back)})
        return
    say(f"A generated agent run of {steps} tool steps was paged by Memex.", "bold")
    say("The replies are scripted: no model was called, and costs are modelled.\n")
    _print_growth(result)
    rows = [
        ["largest request, tokens", summary["history_tokens"], summary["peak_view_tokens"]],
        ["tokens sent in all", *(sum(getattr(s, k) for s in result.steps) for k in ("history_tokens", "view_tokens"))],
        ["modelled input cost", summary["direct_cost"], f"{summary['cost']:,} ({summary['cost_ratio']:.0%})"],
    ]
    print_table(["", ">direct", ">through Memex"], rows)
    reuse, breaks = summary["cache_reuse"], summary["prefix_breaks"]
    say(f"Cache reuse {reuse:.0%}: the prefix changed on {breaks} of {steps + 1} requests.")
    say(f"Archive equal to what was sent: {'yes' if result.export_equal else 'NO'}.\n{_COST_NOTE}\n")
    say(f"Asked afterwards, {len(back)} of {len(facts)} facts from old tool output were in the view.", "bold")
    if back:
        say(f"  asked       {back[0].question}\n  paged in    {back[0].fact}")


def trial_settings(config: Path | None, tenant: str | None, window: str | None, vectors: bool) -> dict[str, Any]:
    """The policy to try, and nothing of the real archive or upstreams."""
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
    from memex.config.profiles import LEAST_WINDOW_TOKENS

    try:
        count = int(str(parse_count(text)))
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.") from None
    if count < LEAST_WINDOW_TOKENS:
        raise BadInput(f"{flag}: a window is at least {LEAST_WINDOW_TOKENS} tokens.")
    return count


def _print_summaries(summaries: list[dict[str, Any]], curve: Sequence[dict[str, Any]]) -> None:
    def checks(one: dict[str, Any]) -> str:
        problems = [*one["problems"], *([] if one["export_equal"] else ["export differs"])]
        return ", ".join([*problems, *([f"{one['over_window']} over"] if one["over_window"] else [])]) or "ok"

    def shares(one: dict[str, Any], *keys: str) -> list[str]:
        return ["-" if one[key] is None else f"{one[key]:.1%}" for key in keys]

    counts = ("name", "requests", "history_tokens", "peak_view_tokens", "prefix_breaks")
    listed = sorted(summaries, key=lambda one: -one["direct_cost"])[:_LISTED] if len(summaries) > _LISTED else summaries
    rows = (
        [*(one[key] for key in counts), f"{one['cost_ratio']:.3f}", *shares(one, "blind_step_share"), checks(one)]
        for one in listed
    )
    columns = ["conversation", ">requests", ">history", ">peak view", ">breaks", ">cost", ">blind", "checks"]
    part = f", the {_LISTED} costliest of {len(summaries):,} conversations" if len(summaries) > _LISTED else ""
    print_table(columns, rows, f"Window: {summaries[0]['window_tokens']:,} tokens{part}")
    costs = ("cost_ratio", "billed_cost_ratio")
    harm = ("blind_step_share", "blind_edit_share", "typed_in_view_share")
    pooled = (
        [one["window_tokens"], one["policy"], *(f"{one[key]:.3f}" for key in costs), *shares(one, *harm)]
        for one in curve
    )
    print_table([">window", "policy", ">cost", ">billed", ">blind steps", ">blind edits", ">words"], pooled, "In all")
    say(f"{_COST_NOTE}\n{_HARM_NOTE}")


def _print_steps(one: "Replay") -> None:
    rows = (
        [
            *(number, step.messages, step.history_tokens, step.view_tokens, step.cached_tokens, step.action),
            "expired" if step.cache_expired else "new" if step.prefix_broken else "",
            step.budget,
            " | ".join(text[:40] for text in step.missing[:2]),
        ]
        for number, step in enumerate(one.steps, 1)
    )
    columns = [">request", ">messages", ">history", ">view", ">cached", "action", "prefix", "budget", "missed"]
    print_table(columns, rows, one.name)


def _print_view(rendered: "Rendered", as_json: bool) -> None:
    if as_json:
        return print_json(json.loads(rendered.outbound().body))
    for message in map(rendered.call.dialect.read, rendered.messages):
        say(f"[{message.role}]", "bold")
        calls = (f"{call.name}({call.arguments})" for call in message.calls)
        say("\n".join(filter(None, (*(result.text for result in message.results), message.text, *calls))) + "\n")
    return None


def _print_growth(result: "Replay") -> None:
    """The history and the view on one scale."""
    steps = result.steps
    cell = steps[-1].history_tokens / _BAR_CELLS
    say("request  history     view")
    for number in sorted({round(part * (len(steps) - 1) / 7) for part in range(1, 8)}):
        step = steps[number]
        sent = max(1, round(step.view_tokens / cell))
        line = plain(f"{number + 1:>7} {step.history_tokens:>8,} {step.view_tokens:>8,}  ")
        console().print(
            line + plain("#" * sent, "green") + plain("." * (round(step.history_tokens / cell) - sent), "dim")
        )
