"""The saving that Memex states, against the two bills of a provider that charges by the published rules."""

import tarfile
from dataclasses import replace

import pytest

from memex.cli.live import summary
from memex.evals.harness import scripted
from memex.evals.harness.rig import run_proxy
from memex.traces.bill import Compaction
from tests.dialects import billing
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say, count
from tests.dialects.provider import Provider
from tests.dialects.task import note
from tests.store.test_formats import FOLDER, KEEP
from tests.support.chat import post, size, step, system, user
from tests.support.process import LONG
from tests.traces.traffic import report_of, trace_of, usage

STEPS, OUTPUT_TOKENS = 36, 150


def reads(exchange):
    if "Sum up." in exchange.blocks[-1].text:
        return Say(note(-1, 280), output_tokens=4000)
    return Say("", [("read", {"path": str(exchange.number)})], output_tokens=OUTPUT_TOKENS)


def work(rig, provider, dialect, *, compacts_at=None, headers=None, steps=STEPS, **fields):
    """An agent that reads a file at each step, and like a real one compacts when its reported usage gets too large."""
    chat = Conversation(dialect, **{"system": note(-2, 100), **fields}).user("Read all of the notes.")
    for number in range(steps):
        chat.send(rig.http, **(headers or {}))
        chat.results(note(number, 200))
        if compacts_at and provider.exchanges[-1].tokens + 2800 > compacts_at:
            chat.user("Sum up.").send(rig.http)
            chat.history = []
            chat.user(chat.text + note(-3, 350))


@pytest.fixture
def billed(tmp_path):
    """Runs a task through a proxy with this policy, and gives the provider's bill and the report's total."""

    def run(policy, dialect="chat", terms=None, script=reads, models=None, **task):
        with Provider(script) as provider:
            provider.terms = terms
            upstreams = {"main": {"base_url": provider.url, "dialects": [dialect]}}
            settings = {"upstreams": upstreams, "defaults": policy, "index": {"encoder": None}, "models": models or {}}
            with run_proxy(provider.url, settings) as rig:
                work(rig, provider, dialect, **task)
                run.reports.append(report_of(rig))
                run.requests = rig.http.get("/memex/v1/requests").json()["requests"]
                return provider.usd, run.reports[-1]["total"]

    run.reports = []
    return run


PAGED, DIRECT = {"window_tokens": 30_000, "recall": {"selector": "none"}}, {"mode": "off"}
LONG_LIVED = [{"type": "text", "text": note(-2, 300), "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
MARKED = {"dialect": "messages", "cache_control": {"type": "ephemeral"}}


TASKS = {
    "a client that marks its messages": MARKED,
    "one that marks only its system prompt, for an hour": {"dialect": "messages", "system": LONG_LIVED},
    "an upstream that caches nothing": {"dialect": "chat", "terms": replace(billing.Terms(), min_tokens=10**9)},
}
if LONG:
    TASKS["a client that marks nothing"] = {"dialect": "messages"}
    TASKS["explicit breakpoints"] = {"dialect": "responses", "model": "gpt-6.2-sol"}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_stated_saving_is_the_difference_between_the_two_real_bills(billed, task):
    (direct, _), (paged, total) = (billed(policy, steps=20, **task) for policy in (DIRECT, PAGED))
    assert total["cost_usd"] == pytest.approx(paged, rel=0.005)
    assert total["cost_ratio"] == pytest.approx(paged / direct, abs=0.03)


@pytest.mark.parametrize("known_by", ["setting", "model"])
def test_going_direct_includes_the_compactions_that_the_client_would_have_made(billed, known_by):
    told = {"headers": {"x-memex-compacts-at": "60000"}} if known_by == "setting" else {}
    told |= {"models": {"claude*": {"context_tokens": 60_000}}} if known_by == "model" else {}
    direct, _ = billed(DIRECT, compacts_at=40_000, **MARKED)
    paged, total = billed(PAGED, compacts_at=40_000, **MARKED, **told)
    assert total["cost_ratio"] == pytest.approx(paged / direct, abs=0.05)
    assert total["direct_compactions"] in (2, 3) and "compactions by the client" in summary(total)


def test_by_price_shadow_mode_foretells_the_real_saving_and_each_eviction_says_when_it_pays_back(billed):
    task = {"steps": 60, **MARKED, "model": "claude-opus-5"}
    direct, shadow = billed({"mode": "shadow"}, **task)
    paged, total = billed({}, **task)
    assert shadow["projected_cost_ratio"] == pytest.approx(paged / direct, abs=0.03) and total["cost_ratio"] < 0.9
    estimate = billed.reports[0]["what_ifs"][0]["windows"][0]
    assert (estimate["basis"], estimate["cost_ratio"]) == ("planned", shadow["projected_cost_ratio"])
    lanes = [one["served"] for one in billed.requests if one["served"]["break_reason"] == "price"]
    assert lanes and all((lane["eviction_cost"] > 0) == (lane["payback_requests"] > 0) for lane in lanes)
    assert any(lane["payback_requests"] for lane in lanes)


@pytest.mark.parametrize("offset", [-2500, 4000])
def test_tokens_that_the_upstream_adds_to_every_prompt_move_no_compaction(start, upstream, offset):
    """Its tokens for each of ours then change with the size of the view, though the history's real size does not."""
    rig, sizes = start(window_tokens=22_000, recall={"selector": "none"}), []
    upstream.script = lambda seen: scripted.Say(usage=usage(size(seen.json) + offset, size(seen.json) // 2))
    history = [system(note(-2, 300)), user("Read all of the notes.")]
    for number in range(40):
        history += step(f"call{number}", note(number, 100))
        reply = post(rig, history, {"x-memex-compacts-at": "45000"}, model="plain")
        sizes.append((size({"messages": history}) + offset, trace_of(rig, reply)["ledger"]["direct_compacts"]))
    client = Compaction.of(45_000, "chat", size({"messages": history[:1]}) + offset, 1)
    assert sum(compacts for _, compacts in sizes) == client.count(sizes[-1][0]) >= 2
    assert next(tokens for tokens, compacts in sizes if compacts) == pytest.approx(30_700, abs=1000)


def test_a_compacting_clients_prompt_is_a_sawtooth_that_loses_nothing():
    client = Compaction.of(200_000, "messages", 20_000, 1)
    assert [client.prompt_tokens(size) for size in (167_000, 167_001, 305_000, 305_001)] == [167_000, 29_001] * 2
    assert [client.count(size) for size in (0, 167_000, 167_001, 305_001)] == [0, 0, 1, 2]
    assert Compaction.of(200_000, "responses", 0, 1).at_tokens == pytest.approx(180_000)
    cramped = Compaction.of(8000, "chat", 9000, 1)
    assert all(9000 < cramped.prompt_tokens(size) <= 10_000 for size in range(9001, 50_000, 997))


def test_a_runs_closing_line_has_its_memory_rounds_and_nothing_of_another_run():
    def searches(exchange):
        if "memory_search" in exchange.tools and exchange.answered("memory_search") is None:
            return Say("", [("memory_search", {"query": "staging port"})], output_tokens=40)
        return reads(exchange)

    with (
        Provider(searches) as provider,
        run_proxy(provider.url, {"defaults": PAGED, "index": {"encoder": None}}) as rig,
    ):
        work(rig, provider, "chat", headers={"x-memex-run": "other"}, steps=2, user="bob")
        before = provider.usd
        work(rig, provider, "chat", headers={"x-memex-run": "ours"}, steps=12)
        total = report_of(rig, run="ours")["total"]
    assert total["requests"] == 12 and total["cost_usd"] == pytest.approx(provider.usd - before, rel=0.005)
    assert total["hidden_rounds"] > 1 and f"{total['hidden_rounds']} memory rounds" in summary(total)


def test_the_output_of_a_stream_without_usage_is_counted_and_marked(start, upstream):
    rig, upstream.script = start(), lambda _: scripted.Say(note(0, 10))
    post(rig, [user("Write it down.")], model="plain", stream=True)
    total = report_of(rig)["total"]
    assert total["output_cost"] == pytest.approx(5 * 1.1 * count(note(0, 10)), rel=0.05)
    assert (total["basis"], total["output_counted"]) == ("modelled", 1)


def test_traces_of_the_first_format_are_reported_by_the_whole_bill(start, tmp_path):
    with tarfile.open(FOLDER / "1.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    rig = start(KEEP)
    found, listed = report_of(rig), rig.http.get("/memex/v1/requests").json()["requests"]
    assert found["total"]["requests"] == len(listed) > 0 and found["what_ifs"][0]["windows"]
    assert found["total"]["cost"] == pytest.approx(sum(one["ledger"]["cost"] for one in listed), abs=1)
    for route in ("", "/sent", "/views"):
        rig.http.get(f"/memex/v1/requests/{listed[0]['id']}{route}").raise_for_status()
