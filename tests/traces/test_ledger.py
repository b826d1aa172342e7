"""The ledger: measured where the upstream reports, modelled elsewhere, and losses shown as losses."""

import pytest

from memex.evals.harness.scripted import Say, tool_call
from tests.support.chat import error, in_turn, long_chat, post, size, system, user
from tests.traces.traffic import FACT, QUESTION, caching, talk, trace_of, usage

PLAIN = {"model": "plain"}


def ledgers(rig, replies):
    return [trace_of(rig, reply)["ledger"] for reply in replies]


def test_modelled_cached_tokens_follow_a_real_prefix_cache(start, upstream):
    rig, upstream.script = start(), caching()
    lines = ledgers(rig, talk(rig, long_chat(45), **PLAIN))
    reported = sum(line["reported"]["cached_tokens"] for line in lines)
    assert sum(line["modelled_cached_tokens"] for line in lines) == pytest.approx(reported, rel=0.03)
    assert {line["basis"] for line in lines} == {"measured"}


def test_a_system_prompt_is_warm_from_another_session_on_both_sides(start, upstream):
    rig, upstream.script = start(), caching()
    first, second = ledgers(rig, [post(rig, [system("Be brief. " * 200), user(text)], **PLAIN) for text in "ab"])
    assert first["modelled_cached_tokens"] == 0
    assert second["modelled_cached_tokens"] == pytest.approx(second["reported"]["cached_tokens"], rel=0.02)
    assert second["warm_direct_cost"] == pytest.approx(second["cost"], rel=0.1)


def test_the_direct_cost_is_what_the_same_traffic_costs_direct(start, upstream):
    history, totals = long_chat(45), {}
    for mode, field in (("active", "direct_cost"), ("shadow", "cost")):
        rig, upstream.script = start(mode=mode), caching()
        totals[mode] = sum(line[field] for line in ledgers(rig, talk(rig, history, **PLAIN)))
    assert totals["active"] == pytest.approx(totals["shadow"], rel=0.03)


def test_an_eviction_shows_as_a_loss_and_an_untouched_request_as_nothing(start, upstream):
    rig, upstream.script = start(), caching()
    replies = talk(rig, long_chat(20), **PLAIN)
    savings = [
        (reply.headers["x-memex-action"], line["saving"])
        for reply, line in zip(replies, ledgers(rig, replies), strict=True)
    ]
    assert {saving for action, saving in savings if action == "passthrough"} == {0}
    assert next(saving for action, saving in savings if action == "paged") < 0


@pytest.mark.parametrize(
    ("reports", "basis"),
    [
        (lambda n: usage(n, 100), "measured"),
        (usage, "modelled"),
        (lambda n: usage(3, 0), "modelled"),
        (lambda n: None, "modelled"),
    ],
)
def test_a_cost_is_measured_only_on_a_credible_count_of_cached_tokens(start, upstream, reports, basis):
    rig = start({"models": {"plain": {"cache_read": 0.25}}})
    upstream.script = lambda seen: Say(usage=reports(size(seen.json)))
    (line,) = ledgers(rig, [post(rig, [*long_chat(4), user("Go on.")], **PLAIN)])
    assert line["basis"] == basis
    if basis == "measured":
        assert (line["input_cost"], line["output_cost"]) == (line["reported"]["fresh_tokens"] + 25, 5 * 5)


def test_no_more_tokens_are_billed_as_cached_than_the_prompt_has(start, upstream):
    rig, upstream.script = start(), lambda seen: Say(usage=usage(size(seen.json), 10**9))
    (line,) = ledgers(rig, [post(rig, [*long_chat(4), user("Go on.")], **PLAIN)])
    assert line["input_cost"] == pytest.approx(0.1 * line["reported"]["prompt_tokens"])


def test_hidden_rounds_are_paid_for(start, upstream):
    rig = start(recall={"selector": "none"})
    search = [tool_call("c1", "memory_search", {"query": "locker combination"})]
    upstream.script = in_turn(Say(None, search, usage(700, 0, output=20)), Say("4417", usage=usage(900, 700)))
    trace = trace_of(rig, post(rig, [*long_chat(40, {5: FACT}), user(QUESTION)], **PLAIN))
    assert trace["ledger"]["hidden_rounds"] == 1 and trace["found"]
    assert trace["ledger"]["cost"] == 700 + 200 + 70 + 5 * (20 + 5)


def test_a_refused_request_costs_and_saves_nothing(start, upstream):
    rig = start()
    upstream.script = lambda _: error(429, "Slow down.")
    trace = trace_of(rig, post(rig, [*long_chat(40), user("Go on.")]))
    assert (trace["status"], trace["ledger"]["basis"], trace["ledger"]["saving"]) == (429, "unbilled", 0)


def test_the_ledger_says_when_going_direct_was_impossible(start):
    rig = start({"models": {"plain": {"context_tokens": 4000}}})
    short, long = ledgers(rig, [post(rig, [*long_chat(turns), user("Go on.")], **PLAIN) for turns in (5, 60)])
    assert short["direct_fits"] and not long["direct_fits"]
