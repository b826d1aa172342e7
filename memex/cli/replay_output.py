"""What `replay` and `demo` print."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memex.cli.output import amount, console, cost_change, counted, plain, print_json, print_table, say, short, warn

if TYPE_CHECKING:
    from memex.engine.rendering import Rendered
    from memex.evals.replay.figures import Replay

Json = dict[str, Any]

_BILL_NOTE = (
    "The whole bill is input at the model's cache prices, with a cache that expires between the logged times, plus "
    "output, plus one more request for each blind step. Its ratios are to the bill without Memex."
)
_COLUMNS_NOTE = (
    "Worst is the dearest history, before its re-reads. A step is blind if it used a name or a line that the view had "
    "lost; blind steps and edits are shares of all requests. The next three are the shares still in view of the user's "
    "messages, of the ends of the replies that those answer, and of the agent's own words in its current task. Stale "
    "quotes are the blocks of file text that held a line which an edit had replaced."
)
_SUMMARY_NOTE = (
    "The rows 'compact' are the client's own compaction. No model writes its summary here, so the user's messages and "
    "the newest steps stand in for that."
)
_LACKS = {
    "blind steps": "blind_step_share",
    "blind edits": "blind_edit_share",
    "user's words": "typed_in_view_share",
    "replies' ends": "answered_in_view_share",
    "agent's prose": "prose_in_view_share",
}
_BAR_CELLS = 44
_LISTED = 20


def print_findings(found: Json, replays: Sequence["Replay"]) -> None:
    """The conversations, the policies side by side, and the verdict."""
    _print_conversations(replays)
    rows = [row for row in found["windows"] if row["policy"] != "compaction" or row["evictions"]]
    parts = {
        f"up to 150k ({found['short']['histories']:,})": "short",
        f"longer ({found['long']['histories']:,})": "long",
    }
    bills = (
        [
            *(_policy(row), amount(row, "cost"), _ratio(row["cost_ratio"])),
            *(_ratio(row[part]["cost_ratio"]) for part in parts.values()),
            *(_ratio(row["worst_cost_ratio"]), row["evictions"]),
        ]
        for row in rows
    )
    columns = ["", ">cost", ">in all", *(f">{name}" for name in parts), ">worst", ">evictions"]
    title = f"The whole bill for {found['requests']:,} requests, by length of session"
    print_table(columns, [["without Memex", amount(found, "direct_cost")], *bills], title)
    lacks = ([_policy(row), *(_percent(row[key]) for key in _LACKS.values()), _stale(row)] for row in rows)
    print_table(
        ["", *(f">{name}" for name in _LACKS), ">stale quotes"],
        lacks,
        "What the model would have lacked, and what it still saw",
    )
    compacts = any(row["policy"] == "compaction" for row in rows)
    say("\n".join([_BILL_NOTE, _COLUMNS_NOTE, *([_SUMMARY_NOTE] if compacts else [])]), "dim")
    if unpriced := sorted({one.model for one in replays if not one.prices.usd_per_mtok}):
        say(f"Costs are in fresh input tokens, since no price is known for {', '.join(unpriced)}. Try --model.", "dim")
    say("\n" + "\n".join(found["verdict"]["lines"]))
    say(found["verdict"]["advice"], "bold")


def print_steps(one: "Replay") -> None:
    """A row for each request of a conversation."""
    rows = (
        [
            *(number, step.messages, step.history_tokens, step.view_tokens, step.cached_tokens, step.action),
            " ".join(filter(None, ("expired" * step.cache_expired, "new" * step.evicts))),
            step.budget,
            " | ".join(text[:40] for text in step.missing[:2]),
        ]
        for number, step in enumerate(one.steps, 1)
    )
    columns = [">request", ">messages", ">history", ">view", ">cached", "action", "prefix", "budget", "missed"]
    print_table(columns, rows, one.name)


def print_demo(result: "Replay", facts: int, recalled: Sequence[tuple[str, str]]) -> None:
    """Print the demo's results. `recalled` holds a question and its answer for each planted fact that came back."""
    found, steps = result.summary(), result.steps
    say(f"A generated agent run of {len(steps) - 1} tool steps was paged by Memex.", "bold")
    say(f"The replies are scripted: no model was called, and costs are modelled at the prices of {result.model}.\n")
    _print_growth(result)
    rows: list[list[object]] = [
        ["largest request, tokens", found["history_tokens"], found["peak_view_tokens"]],
        ["tokens sent in all", *(sum(getattr(s, k) for s in steps) for k in ("history_tokens", "view_tokens"))],
        [
            "whole bill",
            amount(found, "direct_cost"),
            f"{amount(found, 'cost')} ({cost_change(found['cost_ratio'], 0)})",
        ],
    ]
    print_table(["", ">direct", ">through Memex"], rows)
    say(f"Cache reuse {found['cache_reuse']:.0%}: the prefix changed on {found['evictions']} of {len(steps)} requests.")
    say(f"Archive equal to what was sent: {'yes' if result.export_equal else 'NO'}.")
    say("The whole bill is input at cache prices, output, and one more request for each step that lacked text it used.")
    say(f"\nAsked afterwards, {len(recalled)} of {facts} facts from old tool output were in the view.", "bold")
    for question, fact in recalled[:1]:
        say(f"  asked       {question}\n  paged in    {fact}")


def print_view(rendered: "Rendered", as_json: bool) -> None:
    """One request as the model would get it."""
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


def _print_conversations(replays: Sequence["Replay"]) -> None:
    def cells(one: Json) -> list[object]:
        bill = amount(one, "direct_cost"), _ratio(one["cost_ratio"]), _percent(one["blind_step_share"])
        return [one["name"], one["requests"], short(one["history_tokens"]), one["evictions"], *bill]

    summaries = [one.summary() for one in replays]
    listed, title = summaries, "Through Memex"
    if len(listed) > _LISTED:
        title += f": the {_LISTED} costliest of {len(listed):,} conversations"
        listed = sorted(listed, key=lambda one: (-(one["direct_cost_usd"] or 0), -one["direct_cost"]))[:_LISTED]
    columns = ["conversation", ">requests", ">history", ">evictions", ">direct", ">bill", ">blind"]
    print_table(columns, map(cells, listed), title)
    for one in summaries:
        over = [f"{counted(one['over_window'], 'view')} over the window"] if one["over_window"] else []
        if faults := [*one["problems"], *over, *([] if one["export_equal"] else ["the archive differs"])]:
            warn(f"{one['name']}: {', '.join(faults)}.")


def _policy(row: Json) -> str:
    name = {"memex": "Memex", "compaction": "compact"}.get(row["policy"], row["policy"])
    return f"{name} at {short(row['window_tokens'])}" if row["window_tokens"] else f"{name}, by price"


def _stale(row: Json) -> str:
    return f"{row['stale_file_blocks']:,} of {row['file_blocks']:,}" if row["file_blocks"] else "-"


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.3f}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
