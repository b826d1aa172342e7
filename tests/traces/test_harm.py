"""Harm in live traffic, and caches that expire."""

import time

import pytest
from typer.testing import CliRunner

from memex.cli.app import app
from memex.evals.harness.scripted import Say, tool_call
from memex.proxy import gateway
from tests.engine.test_thread import TASK, call, source, work
from tests.support.chat import long_chat, post, size, user
from tests.traces.traffic import report_of, talk, trace_of, usage

OLD = [user(TASK), *call("sh", {"run": "make"}, f"{'built ok ' * 200}\nthe lock is held by worker_pool_seven\nbye\n\n")]


def acts(**arguments):
    return lambda _: Say(None, [tool_call("next", "sh", arguments)])


@pytest.mark.parametrize(("name", "blind"), [("worker_pool_seven", 1), ("a_new_name", 0)])
def test_shadow_mode_grades_the_planned_view_by_the_real_step(start, upstream, tmp_path, name, blind):
    rig = start(mode="shadow", window_tokens=600, shadow={"window_tokens": 64_000}, keep={"touch_tokens": 0})
    upstream.script = acts(run=f"kill {name}")
    trace = trace_of(rig, post(rig, [*OLD, *work(12)]))
    assert (trace["blind_steps"], trace["served"]["blind_steps"], trace["shadow"]["blind_steps"]) == (
        blind,
        blind,
        None,
    )
    assert (trace["ledger"]["reach_tokens"] > 5000) == blind
    total = report_of(rig)["total"]
    assert (total["graded_steps"], total["blind_steps"], total["blind_step_share"]) == (1, blind, blind)
    assert f"lacked: {blind} of 1" in CliRunner().invoke(app, ["report", "--data-dir", tmp_path / "data"]).stdout


def test_a_step_made_on_a_paged_view_grades_nothing(start, upstream):
    rig, upstream.script = start(), acts(run="kill worker_pool_seven")
    trace = trace_of(rig, post(rig, [*OLD, *work(12)]))
    assert (trace["blind_steps"], trace["ledger"]["reach_tokens"]) == (None, None)


def test_a_window_that_leaves_the_model_blind_pays_for_it_and_is_not_offered(start, upstream, tmp_path):
    chosen = {}
    for back in (0, 4):
        rig = start({"data_dir": tmp_path / str(back)}, mode="shadow", window_tokens=4000, keep={"touch_tokens": 0})
        history = [user(TASK)]
        for n in range(70):
            names = [f"the value of item_{n}_{k} was set by the batch" for k in range(30)]
            history += call("sh", {"run": f"list {n}"}, "\n".join(names))
            upstream.script = acts(run=f"open item_{n - back}_{n % 30}")
            post(rig, history, model="plain")
        chosen[back] = report_of(rig, windows="16k")["what_ifs"][0]
    small = [found["windows"][1] for found in chosen.values()]
    assert small[0]["blind_step_share"] == 0 < small[1]["blind_step_share"]
    assert small[1]["unfit"] and chosen[4]["verdict"]["offer"]["window_tokens"] != 4000
    assert small[1]["cost_ratio"] > small[0]["cost_ratio"] + 0.1, "each blind step is charged a re-read"


def test_rereads_are_counted_before_and_after_the_first_eviction(start):
    rig, reads = start(window_tokens=4000), [call("read", {"path": "a.py", "n": n}, source("a")) for n in range(3)]
    history = [user(TASK), *reads[0], *reads[1]]
    for n in range(24):
        history += call("read", {"path": f"b{n}.py"}, source(f"b{n}"))
    kinds = [trace_of(rig, reply)["read"] for reply in talk(rig, [*history, *reads[2]])]
    assert kinds == [None, "new", "again", *["new"] * 24, "evicted"]
    total = report_of(rig)["total"]
    assert [total[f"rereads_{when}"] for when in ("before_eviction", "after_eviction", "of_evicted")] == [1, 1, 1]
    assert total["steps_before_eviction"] + total["steps_after_eviction"] == 27


@pytest.fixture
def after(start, upstream, monkeypatch):
    """The trace of a request that follows another after a pause."""

    def send(idle_s, cached=None, turns=40, **fields):
        prices = {"cache_life_s": 300, "cache_write": 1.25, "long_cache_life_s": 3600, "long_cache_write": 2}
        rig, history = start({"models": {"plain": prices}}, window_tokens=4000), long_chat(60)
        upstream.script = lambda seen: Say(usage=usage(size(seen.json), 1000))
        talk(rig, history[: 2 * turns], start=60, model="plain", **fields)
        upstream.script = lambda seen: Say(usage=usage(size(seen.json), cached))
        monkeypatch.setattr(gateway, "time", type("Later", (), {**vars(time), "time": lambda: time.time() + idle_s}))
        return trace_of(rig, post(rig, history[: 2 * turns + 2], model="plain", **fields)), report_of(rig)["total"]

    return send


@pytest.mark.parametrize(
    ("idle_s", "cached", "expired"),
    [(200, None, False), (200, 0, False), (400, None, False), (400, 0, True), (700, None, True), (700, 2000, False)],
)
def test_an_expiry_is_named_and_going_direct_pays_for_it_too(after, idle_s, cached, expired):
    trace, total = after(idle_s, cached, turns=35)
    ledger = trace["ledger"]
    assert ledger["cache_expired"] == expired == total["cache_expiries"]
    whole = 1.25 * ledger["history_tokens"] * ledger["prices"]["token_ratio"]
    assert (ledger["direct_cost"] - ledger["output_cost"] == pytest.approx(whole, rel=0.01)) == expired


def test_a_request_for_the_long_cache_has_its_life_and_its_price(after):
    trace, _ = after(700, prompt_cache_options={"ttl": "12h"})
    assert (trace["ledger"]["cache_expired"], trace["ledger"]["prices"]["cache_write"]) == (False, 2)


def test_a_cache_that_has_surely_expired_makes_a_late_eviction_free(after):
    assert after(700, turns=42)[0]["served"]["break_reason"] == "cache_expired"
