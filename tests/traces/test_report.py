"""The report: its sums, its what-if against real runs, and the command with the server up and down."""

import csv
import io
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from memex.cli.app import app
from memex.cli.live import summary
from memex.evals.harness.rig import run_proxy
from memex.evals.harness.scripted import Say
from memex.evals.recall.planted import agent_run
from memex.store import traces
from memex.traces import advice, queue
from tests.support.chat import error, long_chat, post, user
from tests.traces.traffic import ACME, BOLT, CHEAP_CACHE, FACT, QUESTION, TENANTS, caching, report_of, talk, trace_of

PLAIN = {"model": "plain"}


def test_the_report_is_the_sum_of_the_ledger_by_any_group(start, upstream, monkeypatch):
    monkeypatch.setattr(traces, "SCAN_ROWS", 7)
    rig, upstream.script = start({**TENANTS, "models": {"plain": {"input_usd_per_mtok": 2}}}), caching()
    lines = [trace_of(rig, reply, ACME)["ledger"] for reply in talk(rig, long_chat(25), headers=ACME, **PLAIN)]
    upstream.script = lambda _: Say()
    post(rig, [user("hello")], BOLT, model="unpriced")
    upstream.script = lambda _: error(429, "Slow down.")
    post(rig, [user("again")], BOLT)
    found = report_of(rig, {"x-memex-key": "root"}, by="tenant,day")
    acme, bolt = found["rows"]
    assert (acme["tenant"], acme["requests"], acme["basis"]) == ("acme", 25, "measured")
    assert (bolt["requests"], bolt["unbilled"], bolt["basis"], bolt["cost_usd"]) == (2, 1, "modelled", None)
    for key in ("cost", "direct_cost", "history_tokens", "view_tokens"):
        assert acme[key] == round(sum(line[key] for line in lines))
    assert acme["cost_usd"] == pytest.approx(acme["cost"] * 2 / 1e6, rel=1e-3)
    assert acme["losses"] == sum(line["saving"] < 0 for line in lines) > 0
    assert (found["total"]["basis"], found["total"]["cost_usd"]) == ("mixed", None)
    assert sum(point["requests"] for point in found["timeline"]["points"]) == 27


def test_filters_and_paging_pick_exactly_their_requests(start):
    rig = start()
    replies = talk(rig, long_chat(18), headers={"x-memex-session": "long"}) + talk(rig, long_chat(2), **PLAIN)
    ids = [reply.headers["x-memex-request"] for reply in replies]
    middle = trace_of(rig, replies[5])["time"]
    for params, count in [
        ({"session": "long"}, 18),
        ({"model": "plain"}, 2),
        ({"since": middle}, 15),
        ({"until": middle}, 5),
        ({"since": "1h"}, 20),
        ({"until": "2020-01-01"}, 0),
    ]:
        assert report_of(rig, **params)["total"]["requests"] == count

    def listed(**params):
        return rig.http.get("/memex/v1/requests", params=params).json()

    first = listed(limit=12)
    rest = listed(limit=12, cursor=first["cursor"])
    assert [one["id"] for one in first["requests"] + rest["requests"]] == ids[::-1] and rest["cursor"] is None
    paged = {reply.headers["x-memex-request"] for reply in replies if reply.headers["x-memex-action"] == "paged"}
    sample = listed(differing=True, sample=3, seed=1)
    assert len(paged & {one["id"] for one in sample["requests"]}) == 3
    assert sample == listed(differing=True, sample=3, seed=1)


def test_a_bad_option_is_named(start):
    rig = start()
    bad = [{"by": "colour"}, {"since": "soon"}, {"until": "nan"}, {"windows": "8k,x"}, {"windows": "3"}]
    for params in [*bad, {"since": "1h", "until": "2h"}]:
        assert report_of(rig, **params)["error"]["param"] == next(iter(params))


def test_shadow_mode_claims_no_saving_and_projects_what_active_mode_then_costs(start, upstream, tmp_path):
    totals = {}
    for mode in ("shadow", "active"):
        rig, upstream.script = start({"data_dir": tmp_path / mode}, mode=mode), caching()
        talk(rig, long_chat(50), **PLAIN)
        totals[mode] = report_of(rig)["total"]
    assert (totals["shadow"]["saving"], totals["shadow"]["paged"]) == (0, 0)
    assert totals["shadow"]["projected_cost_ratio"] == pytest.approx(totals["active"]["cost_ratio"], rel=0.05)


@pytest.mark.parametrize(
    ("history", "windows"),
    [(long_chat(90), (2000, 5000)), (agent_run(45).messages, (12_000, 30_000))],
    ids=["chat", "agent"],
)
def test_the_what_if_foretells_a_real_run_under_another_setting(start, upstream, tmp_path, history, windows):
    foretold, real = {}, {}
    for window, other in (windows, windows[::-1]):
        rig, upstream.script = start({"data_dir": tmp_path / str(window)}, window_tokens=window), lambda _: Say()
        talk(rig, history, **PLAIN)
        found = report_of(rig, windows=other)
        rows = {row["window_tokens"]: row for row in found["what_ifs"][0]["windows"]}
        real[window], foretold[other] = found["total"]["cost_ratio"], rows[other]["cost_ratio"]
        assert (rows[window]["basis"], rows[window]["cost_ratio"]) == ("planned", real[window])
    assert foretold == pytest.approx(real, rel=0.12)


def test_a_fixed_window_that_loses_is_advised_to_give_way_to_evicting_by_price(start, upstream):
    rig, upstream.script = start(CHEAP_CACHE), lambda _: Say()
    talk(rig, long_chat(22), **PLAIN)
    by_price, in_force, *_ = report_of(rig, windows="2000")["what_ifs"][0]["windows"]
    assert by_price["cost_ratio"] <= 1.05 < in_force["cost_ratio"]
    assert "Remove window_tokens" in report_of(rig)["what_ifs"][0]["verdict"]["text"]


def test_the_verdict_goes_by_the_mode_and_window_that_the_traffic_had(start, upstream):
    """As after `memex run --shadow --window 2k`, whose settings are not those of the configuration."""
    rig, upstream.script = start(mode="shadow"), lambda _: Say()
    talk(rig, long_chat(45), **PLAIN)
    found = report_of(start(window_tokens=None))
    verdict = found["what_ifs"][0]["verdict"]
    assert verdict["text"].startswith("With window_tokens: 2000, Memex would save")
    assert verdict["offer"]["cost_ratio"] == found["total"]["projected_cost_ratio"]
    assert "That was shadow mode. Active, it would be" in summary(found["total"])


def test_the_verdict_is_about_the_setting_that_it_offers_and_one_tenants_own_traffic(start, upstream):
    rig, upstream.script = start(TENANTS, mode="shadow", window_tokens=64_000), lambda _: Say()
    history = long_chat(120)

    def verdicts(windows):
        found = report_of(rig, {"x-memex-key": "root"}, windows=windows)["what_ifs"]
        return {one["tenant"]: one["verdict"] for one in found}

    talk(rig, history[:21], headers=BOLT, **PLAIN)
    assert verdicts("4k")["bolt"]["helps"] is None
    talk(rig, history[:51], start=21, headers=BOLT, **PLAIN)
    talk(rig, history, headers=ACME, **PLAIN)
    acme, bolt = verdicts("256,4k,12k").values()
    assert (bolt["helps"], bolt["offer"]) == (False, None) and "would not lower this bill" in bolt["text"]
    offer = acme["offer"]
    assert (offer["window_tokens"], offer["basis"]) == (4000, "estimated") and offer["paged"] > 0
    assert f"With window_tokens: 4000, Memex would save about {1 - offer['cost_ratio']:.0%}" in acme["text"]


def setting(window, ratio, current=False, unfit=None):
    row = {"window_tokens": window, "cost_ratio": ratio, "current": current, "unfit": unfit, "paged": ratio != 1}
    return row | {"basis": "planned" if current else "estimated", "blind_step_share": None}


@pytest.mark.parametrize(
    ("rows", "offered", "words"),
    [
        ([setting(None, 0.7, True), setting(8000, 0.5)], 0, "With no window set, Memex would save 30%"),
        ([setting(None, 0.7), setting(8000, 0.9, True)], 0, "about 30%"),
        ([setting(None, 0.89), setting(8000, 0.9, True)], 1, "window_tokens: 8000, Memex would save 10%"),
        ([setting(None, 1, True), setting(4000, 0.5), setting(8000, 0.55), setting(9000, 0.8)], 2, "about 45%"),
        ([setting(None, 1, True), setting(8000, 0.5, unfit="too blind")], None, "has a fault: too blind"),
        ([setting(None, 1, True), setting(8000, 1.2)], None, "too short for an eviction to pay"),
    ],
)
def test_the_verdict_never_contradicts_its_table(rows, offered, words):
    found = advice.verdict(rows, 100, active=False)
    assert found["offer"] == (None if offered is None else rows[offered]) and words in found["text"]


def test_a_request_whose_shadow_plan_was_skipped_is_on_neither_side(start, upstream, monkeypatch):
    rig, history = start(mode="shadow"), long_chat(40)
    talk(rig, history[:41], **PLAIN)
    before = report_of(rig)["total"]
    monkeypatch.setattr(queue, "_BEHIND_S", -1)
    talk(rig, history, start=41, **PLAIN)
    after, projected = report_of(rig)["total"], ("projected_cost", "projected_direct_cost", "projected_cost_ratio")
    assert after["unplanned"] == 20 and after["requests"] == 40
    assert [after[name] for name in projected] == [before[name] for name in projected]


def test_two_policies_are_compared_on_the_requests_that_either_pages(start):
    rig = start(shadow={"recall": {"selector": "none"}})
    lines = [trace_of(rig, reply) for reply in talk(rig, long_chat(26, {3: FACT, 25: QUESTION}))]
    overlaps = [line["overlap"] for line in lines if line["served"]["paged"]]
    (found,) = report_of(rig)["comparisons"]
    assert (found["requests"], found["paged"]) == (26, len(overlaps))
    assert found["overlap"] == round(sum(o["both"] for o in overlaps) / sum(sum(o.values()) for o in overlaps), 4) < 1
    assert found["served"]["recalls"] > 0 == found["shadow"]["recalls"]


def test_the_command_says_the_same_with_the_server_up_and_down_and_keeps_names_inert(upstream, tmp_path):
    def run(*options):
        result = CliRunner().invoke(app, ["report", "--data-dir", str(tmp_path), *options], catch_exceptions=False)
        return result.stdout

    policy = {"window_tokens": 2000, "shadow": {"window_tokens": 1500}}
    settings = {**CHEAP_CACHE, "data_dir": tmp_path, "index": {"encoder": None}, "defaults": policy}
    with run_proxy(upstream.url, settings) as rig:
        assert "No traced requests" in run()
        last = talk(rig, long_chat(21), model='=SUM(A1,"[bold]\x1b[2J")')[-1].headers["x-memex-request"]
        rig.http.post("/memex/v1/feedback", json={"request_id": last, "winner": "a", "source": "judge", "by": "m"})
        up, table = run("--csv"), run()
    assert run("--csv") == up
    (row,) = csv.DictReader(io.StringIO(up))
    assert row["model"] == '\'=SUM(A1,"[bold]\ufffd[2J")' and row["requests"] == "21"
    assert float(row["saving"]) == json.loads(run("--json"))["total"]["saving"] < 0
    assert all(part in table for part in ("LOSES", "[bold]", "not lower", "two policies", "model-labelled: m"))
    assert "\x1b" not in table


def test_metrics_follow_the_ledger_and_no_name_adds_a_series(start, upstream):
    rig, upstream.script = start(TENANTS, shadow={"window_tokens": 1500}), caching()

    def scrape():
        rig.services.recorder.settle()
        families = text_string_to_metric_families(rig.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    talk(rig, long_chat(20), headers=ACME, **PLAIN)
    before, total = scrape(), report_of(rig, ACME)["total"]
    output = before["memex_output_cost_total",]
    assert before["memex_input_cost_total", "measured"] + output == pytest.approx(total["cost"], abs=1)
    assert before["memex_direct_input_cost_total",] + output == pytest.approx(total["direct_cost"], abs=1)
    assert before["memex_upstream_tokens_total", "cached"] == total["reported_cached_tokens"]
    for number in range(5):
        post(rig, [user("hello")], {**BOLT, "x-memex-session": f"s{number}"}, model=f"m{number}", user=f"u{number}")
    assert scrape().keys() == before.keys()
