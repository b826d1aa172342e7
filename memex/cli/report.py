"""`memex report`."""

import csv
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from memex.cli.live import OWN_REQUESTS
from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName, UserName
from memex.cli.output import amount, cost_change, counted, plain, print_json, print_table, say
from memex.errors import BadInput

Json = dict[str, Any]
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_SOURCES = {"judge": "model-labelled", "person": "person", "opened": "opened by the model"}


def report(
    by: Annotated[
        str,
        typer.Option(
            metavar="KEYS", help="Group by any of tenant, user, model, session, mode, hour, day, month (UTC)."
        ),
    ] = "tenant,model",
    since: Annotated[str | None, typer.Option(metavar="TIME", help="An age such as 24h or 7d, or an ISO date.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only requests before this.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only this model.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session, by id or name.")] = None,
    windows: Annotated[str | None, typer.Option(metavar="SIZES", help="Windows to try, such as 8k,24k,48k.")] = None,
    user: UserName = None,
    tenant: TenantName = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the groups as CSV.")] = False,
) -> None:
    """Show what your traffic cost beside going direct, what other settings would cost, and a verdict on them."""
    from memex.cli.connection import connect

    if as_json and as_csv:
        raise BadInput("Choose one of --json and --csv.")
    with connect(config, data_dir, tenant, user) as archive:
        asked = {"by": by, "since": since, "until": until, "model": model, "session": session, "windows": windows}
        found = archive.send("GET", "report", body=None, **asked).json()
    if as_json:
        print_json(found)
    elif as_csv:
        writer = csv.DictWriter(sys.stdout, [*found["by"], *found["total"]], lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in found["rows"])
    else:
        _print_ledger(found)
        _print_harm(found["total"])
        for trial in found["trials"]:
            _print_trial(trial)
        for comparison in found["comparisons"]:
            _print_comparison(comparison)
        _print_labels(found["win_rates"], found["page_labels"])
        for what_if in found["what_ifs"]:
            _print_what_if(what_if)


def _inert(value: object) -> object:
    """Escape a CSV cell that a spreadsheet would run as a formula. Clients choose the model names in a report."""
    if not isinstance(value, str):
        return value
    text = plain(value).plain
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text[:1].isspace() else text


def _percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def _print_ledger(found: Json) -> None:
    total, keys = found["total"], found["by"] or [""]
    if not total["requests"]:
        off = [policy["tenant"] for policy in found["policies"] if policy["mode"] == "off"]
        say("No traced requests match.")
        if off:
            say(f"Nothing is recorded in mode off, which is set for {', '.join(off)}.")
        return
    projects = bool(total["shadowed"])

    def cells(names: Sequence[str], row: Json) -> list[object]:
        changes = [cost_change(row["cost_ratio"]), *([cost_change(row["projected_cost_ratio"])] if projects else [])]
        costs = amount(row, "cost"), amount(row, "direct_cost")
        return [*names, row["requests"], _percent(row["cache_reuse"]), *costs, *changes, row["basis"]]

    rows = [cells([row[key] for key in found["by"]], row) for row in found["rows"] if found["by"]]
    rows += [cells(["total", *[""] * (len(keys) - 1)], total)] if len(rows) != 1 else []
    columns = [">requests", ">cached", ">cost", ">direct", ">result", *([">if active"] if projects else []), "basis"]
    print_table([*keys, *columns], rows, "The whole bill: input at cache prices, and output")
    say("Direct is what the clients would have paid without Memex: modelled, unless the request went as it came.")
    if total["direct_compactions"]:
        say(f"It includes {counted(total['direct_compactions'], 'compaction')} that they would have made themselves.")
    _print_notes(total)


def _print_notes(total: Json) -> None:
    say(f"Clients sent {total['history_tokens']:,} tokens, and {total['view_tokens']:,} went upstream.")
    if total["first_byte_ms_p50"] is not None:
        waits = [total[key] for key in ("first_byte_ms_p50", "first_byte_ms_p95", "plan_ms_p50")]
        say("First byte: median {:,.0f} ms, 95th percentile {:,.0f} ms. Planning: median {:,.1f} ms.".format(*waits))
    if total["measured"]:
        counts = total["measured"], total["reported_cached_tokens"], total["modelled_cached_tokens"]
        say(
            "On {:,} measured requests the upstream reported {:,} cached tokens; the model expected {:,}.".format(
                *counts
            )
        )
    notes = {
        "paged": total["paged"],
        "dearer than direct": total["losses"],
        "too long to go direct": total["too_long_for_direct"],
        "after the cache had expired": total["cache_expiries"],
        "over budget": total["over_budget"],
        "degraded": total["degraded"],
        "unanswered": total["unbilled"],
        "without their shadow plan, and so left out of both sides of its comparison": total["unplanned"],
        "whose output Memex counted itself, as the upstream reported none": total["output_counted"],
    }
    if any(notes.values()):
        say("Requests: " + ", ".join(f"{count:,} {what}" for what, count in notes.items() if count) + ".")
    if total["hidden_rounds"]:
        say(f"Rounds of the memory tools, which the cost includes: {total['hidden_rounds']:,}.")
    if own := [counted(total[key], what) for key, what in OWN_REQUESTS.items() if total[key]]:
        say(f"The cost includes {' and '.join(own)}, for {amount(total, 'own_cost')}.")


def _of(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.1%})" if whole else "-"


def _print_harm(total: Json) -> None:
    if total["graded_steps"]:
        steps, edits = (_of(total[name], total["shadowed"]) for name in ("blind_steps", "blind_edits"))
        say(f"Requests whose step used text that the planned view lacked: {steps}. With a blind edit: {edits}.")
    if total["steps_after_eviction"]:
        after = _of(total["rereads_after_eviction"], total["steps_after_eviction"])
        before = _of(total["rereads_before_eviction"], total["steps_before_eviction"])
        say(f"Steps that read text again: {before} before the first eviction, {after} after it.")
        say(f"Of those after it, {total['rereads_of_evicted']:,} read text that had left the view.")
    if total["rereads_of_evicted"]:
        result = cost_change(total["cautious_cost_ratio"])
        say(f"Both bills include those. If going direct had needed none of them: {result}.")


def _print_what_if(what_if: Json) -> None:
    verdict = what_if["verdict"]

    def cells(row: Json) -> list[object]:
        marks = ["in use" * row["current"], "offered" * (row == verdict["offer"]), row["unfit"]]
        counts = (row[key] for key in ("mean_view_tokens", "paged", "evictions"))
        figures = cost_change(row["cost_ratio"]), _percent(row["blind_step_share"], 1), row["basis"]
        return [row["window_tokens"] or "by price", *counts, *figures, ", ".join(filter(None, marks))]

    if what_if["windows"]:
        say()
        columns = [">window", ">mean view", ">paged", ">evictions", ">against direct", ">blind", "basis", ""]
        print_table(columns, map(cells, what_if["windows"]), f"{what_if['tenant']}: the whole bill under each setting")
        say(verdict["text"], "bold")


def _print_trial(found: Json) -> None:
    def cells(name: str, row: Json, form: str) -> list[object]:
        def shown(key: str, sign: str = "") -> str:
            return "-" if row[key] is None else format(row[key], sign + form)

        interval = "-" if row["low"] is None else f"{shown('low', '+')} to {shown('high', '+')}"
        return [name, shown("active"), shown("shadow"), shown("difference", "+"), interval]

    unit, form = ("dollars", ",.4f") if found["cost_unit"] == "usd" else ("fresh input tokens", ",.0f")
    rows = [
        ["sessions", found["sessions"]["active"], found["sessions"]["shadow"], "", ""],
        cells(f"billed, in {unit}", found["cost"], form),
        cells("steps", found["steps"], ",.1f"),
        cells("re-reads", found["rereads"], ",.2f"),
    ]
    say()
    columns = ["", ">active", ">shadow", ">difference", ">95% interval"]
    print_table(columns, rows, f"{found['tenant']}: active and shadow sessions, means")
    if found["cost"]["low"] is None:
        say(f"An interval needs {found['least_sessions']} sessions in each group.")
    if found["switched"]:
        say(f"{counted(found['switched'], 'session')} changed mode. Each counts in the group that it began in.")


def _print_comparison(found: Json) -> None:
    sides = found["served"], found["shadow"]
    names = {
        "selector": "selector",
        "window": "window_tokens",
        "config version": "config_version",
        "mean view, tokens": "mean_view_tokens",
        "requests with recall": "recalls",
        "recall tokens": "recall_tokens",
        "prefix breaks": "prefix_breaks",
        "over budget": "over_budget",
        "pages only here, mean": "mean_own_pages",
    }
    rows = [[name, *("by price" if side[key] is None else side[key] for side in sides)] for name, key in names.items()]
    rows.append(
        ["blind steps", *(_of(side["blind_steps"], found["requests"] * bool(side["graded_steps"])) for side in sides)]
    )
    rows.append(["against direct (modelled)", *(cost_change(side["cost_ratio"]) for side in sides)])
    say()
    print_table(["", ">served", ">shadow"], rows, f"{found['tenant']}: two policies on {found['requests']:,} requests")
    if found["paged"]:
        differ = f"The selections differ on {found['differing']:,} of {found['paged']:,} paged requests"
        say(f"{differ}. Overlap: {_percent(found['overlap'])} of their pages.")


def _print_labels(win_rates: Sequence[Json], page_labels: Sequence[Json]) -> None:
    if win_rates:
        rows = (
            [
                f"{row['a']} vs {row['b']}" + (" (control)" if row["control"] else ""),
                ": ".join(filter(None, (_SOURCES[row["source"]], row["by"]))),
                *(row[key] for key in ("wins", "losses", "ties")),
                _percent(row["win_rate"]),
                f"{_percent(row['low'])} to {_percent(row['high'])}",
            ]
            for row in win_rates
        )
        say()
        print_table(["pair", "source", ">wins", ">losses", ">ties", ">win rate", ">95% interval"], rows, "Answers")
    if page_labels:
        counts = ([_SOURCES[row["source"]], row["useful"], row["not_useful"]] for row in page_labels)
        print_table(["source", ">useful", ">not useful"], counts, "Page labels")
