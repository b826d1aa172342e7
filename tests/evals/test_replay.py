"""Real and generated agent runs, request by request."""

import json
from dataclasses import replace

import pytest

from memex.config.model_specs import ModelSpec
from memex.dialects import DIALECTS, wire
from memex.evals.harness.cost import Meter
from memex.evals.harness.scripted import tool_call
from memex.evals.recall.planted import agent_run
from memex.evals.replay.grading import Grader
from memex.evals.replay.recording import Recording
from memex.evals.replay.runner import replayer
from memex.evals.replay.verdict import verdict
from memex.readers.conversation import Conversation, chain
from memex.readers.files import read_chats
from tests.evals.commands import as_json, run
from tests.support.chat import DATA, assistant, needs_data, size, step, system, user
from tests.support.process import LONG, Server

WINDOW = 24_000
SETTINGS = {"defaults": {"window_tokens": WINDOW}, "index": {"encoder": None}}
TALK = [system(), user("héllo"), assistant("hi"), user("bye"), assistant("bye")]


def real_runs():
    return [*read_chats(DATA / "mini-swe-agent"), chain(read_chats(DATA / "tau-bench" / "gpt-4o-airline.json")[:25])]


def grade(conversation, spec, views):
    """A step for each request, where `views` maps the request's length to the messages that went upstream."""
    recording, parse = Recording(conversation, spec), DIALECTS[conversation.dialect].parse
    grader, steps = Grader(recording), []
    for end, view in views.items():
        sent, forwarded = (parse(wire.dumps({"messages": one})) for one in (conversation.messages[:end], view))
        steps.append(grader.grade(recording.ask(end, sent), forwarded, paged=sent.body != forwarded.body))
    return steps


def assert_sound(summary):
    assert summary["history_tokens"] > 2 * WINDOW
    assert (summary["over_window"], summary["problems"], summary["export_equal"]) == (0, [], True)
    assert summary["evictions"] * 10 <= summary["requests"]


@needs_data
@pytest.mark.parametrize("which", range(6) if LONG else (0, 4))
def test_a_real_run_survives_a_kill_in_the_middle(tmp_path, upstream, which):
    conversation = real_runs()[which]
    ends, views = conversation.request_ends(), {}
    with Server(tmp_path, upstream.url, defaults={"window_tokens": WINDOW}) as server:
        for end in ends:
            body = wire.dumps({"model": "gpt-4o", **conversation.fields, "messages": conversation.messages[:end]})
            headers = server.http.post("/v1/chat/completions", content=body).headers
            views[end] = json.loads(upstream.seen[-1].body)["messages"]
            if end == ends[len(ends) * 2 // 3]:
                server.kill()
                server.start()
                server.http.post("/v1/chat/completions", content=body)
                assert upstream.seen[-1].body == upstream.seen[-2].body
        archived = server.http.get(f"/memex/v1/sessions/{headers['x-memex-session']}/messages").json()["messages"]
    steps = grade(conversation, ModelSpec(), views)
    assert archived == conversation.messages[:end] and not any(one.problems for one in steps)
    assert max(one.view_tokens for one in steps) <= WINDOW < steps[-1].history_tokens / 2
    assert sum(one.evicts for one in steps) * 10 <= len(steps)


def test_a_result_of_200k_tokens_is_paged_like_any_other():
    conversation = agent_run(40).conversation()
    conversation.messages[41:41] = step("huge", "\n".join(f"row {n} holds {n * 7}" for n in range(24_000)))
    with replayer(conversation, SETTINGS) as player:
        summary = player.run()[0].summary()
    assert summary["history_tokens"] > 260_000
    assert_sound(summary)


def test_a_long_run_is_cheap_and_its_facts_come_back():
    planted = agent_run(seed=7, paraphrases=False)
    conversation, facts = replace(planted.conversation(), fields={"model": "gpt-5"}), planted.probes
    with replayer(conversation, SETTINGS) as player:
        (result,) = player.run()
        assert_sound(result.summary())
        # Input alone, with cached tokens at a tenth.
        sizes = [one.history_tokens for one in result.steps]
        paged = sum(one.view_tokens - 0.9 * one.cached_tokens for one in result.steps)
        assert paged / (sum(sizes) - 0.9 * sum(sizes[:-1])) <= 0.28
        for fact in facts:
            body = player.ask(fact.question).outbound().body
            assert fact.fact.encode() in body and size(json.loads(body)) <= WINDOW


def test_the_meter_prices_the_shared_prefix_at_a_tenth():
    meter = Meter()
    first, second, third = (meter.charge(json.dumps({"messages": m}).encode()) for m in (TALK[:2], TALK[:4], TALK[2:4]))
    assert (first.cached_tokens, second.cached_tokens, third.cached_tokens) == (0, first.tokens, 0)
    assert second.cost == pytest.approx(second.tokens - 0.9 * first.tokens)
    assert (second.extends, third.extends) == (True, False)


LINE = "total = sum(row.price for row in rows)"


@pytest.mark.parametrize(
    ("arguments", "missing", "blind_edit"),
    [
        ({"command": "grep load_rows"}, ("load_rows",), False),
        ({"command": "grep never_seen plain words"}, (), False),
        ({"file_path": "a", "old_string": LINE, "new_string": "pass"}, (LINE,), True),
    ],
)
def test_a_step_is_blind_if_it_uses_what_the_history_held_and_the_view_lost(arguments, missing, blind_edit):
    history = [user("Go."), *step("a", f"def load_rows():\n    {LINE}"), *step("b", "fine")]
    reply = {"role": "assistant", "tool_calls": [tool_call("c", "act", arguments)]}
    (graded,) = grade(Conversation("c", [*history, reply]), ModelSpec(), {5: [history[0], *history[3:]]})
    assert (graded.missing, graded.blind_edit) == (missing, blind_edit)


def test_the_whole_bill_is_input_output_and_one_more_request_for_a_blind_step():
    spec = ModelSpec(token_ratio=1, cache_read=0.05, cache_write=1.25)
    history = [user("Go."), *step("a", "def load_rows(): pass"), *step("b", "fine")]
    reply = {"role": "assistant", "tool_calls": [tool_call("c", "act", {"command": "grep load_rows"})]}
    first, blind = grade(Conversation("c", [*history, reply]), spec, {3: history[:3], 5: [history[0], *history[3:]]})
    output = Meter().charge(wire.dumps({"messages": [reply]})).tokens * 5
    new = blind.history_tokens - first.history_tokens
    assert blind.direct_cost == pytest.approx(0.05 * first.history_tokens + 1.25 * new + output)
    assert blind.cost == pytest.approx(1.25 * blind.view_tokens - 1.2 * blind.cached_tokens + output)
    assert blind.reread_cost == pytest.approx(0.05 * blind.view_tokens + 1.25 * 2500 + 5 * 250)
    assert (first.reread_cost, first.cost) == (0, first.direct_cost)


def test_a_pause_past_the_caches_life_is_billed_in_full_on_both_sides():
    spec = ModelSpec(cache_life_s=300, cache_write=1.25, token_ratio=1)
    _, late = grade(Conversation("c", TALK[:4], times=[0, 1, 2, 400]), spec, {2: TALK[:2], 4: TALK[:4]})
    assert late.cache_expired and late.cost == late.direct_cost == pytest.approx(1.25 * late.view_tokens)


@pytest.mark.parametrize(
    ("marked", "breakpoints", "survives"), [(0, 4, True), (1, 4, False), (None, 4, False), (None, 0, True)]
)
def test_an_eviction_keeps_only_the_cache_that_the_providers_rules_allow(marked, breakpoints, survives):
    def body(notes):
        blocks = [{"type": "text", "text": text} for text in ("the task " * 200, notes)]
        if marked is not None:
            blocks[marked]["cache_control"] = {"type": "ephemeral"}
        return wire.dumps({"system": "Be brief.", "messages": [{"role": "user", "content": blocks}]})

    meter = Meter("messages", ModelSpec(cache_breakpoints=breakpoints))
    meter.charge(body("old notes"))
    assert (meter.charge(body("new notes")).cached_tokens > 400) == survives


def test_a_history_past_the_models_window_is_compared_with_a_client_that_compacts():
    conversation = agent_run(60).conversation()
    views = {end: conversation.messages[:end] for end in conversation.request_ends()}
    endless, bounded = (grade(conversation, ModelSpec(context_tokens=window), views) for window in (None, 30_000))
    assert sum(one.direct_cost for one in endless) == pytest.approx(sum(one.cost for one in bounded))
    assert max(one.direct_cost for one in bounded[-15:]) > 20_000 > 3 * min(one.direct_cost for one in bounded[-15:])


def figures(ratio, blind=0, window=None, **more):
    sums = {
        "cost": 1000 * ratio,
        "direct_cost": 1000,
        "cost_usd": 10 * ratio,
        "direct_cost_usd": 10,
        "cost_ratio": ratio,
    }
    counts = {"histories": 2, "evictions": 3, "paged": 9, "blind_steps": blind, "blind_step_share": blind / 100}
    return {**sums, **counts, "window_tokens": window, **more}


@pytest.mark.parametrize(
    ("memex", "compaction", "choice", "words"),
    [
        (figures(0.7, 5), figures(0.8, 2, 200_000), "memex", "would have saved 30%."),
        (figures(0.7, 5), figures(0.6, 9, 100_000), "memex", "100k is cheaper still"),
        (figures(0.7, 5), figures(0.6, 4, 100_000), "compaction", "no better than your client"),
        (figures(1.1, 5), figures(0.9, 9, 100_000), "compaction", "would not lower this bill"),
        (figures(1.0, paged=0), figures(1.0, 0, 100_000, evictions=0), "direct", "No conversation grew long enough"),
        (figures(1.2, 1, 8000), figures(0.99, 1, 100_000), "direct", "Replay with no window"),
    ],
)
def test_the_verdict_says_plainly_when_memex_would_not_help(memex, compaction, choice, words):
    found = verdict(memex, [compaction])
    assert found["choice"] == choice and words in found["advice"] and "$10.00 without Memex" in found["lines"][0]


def test_the_command_compares_windows_and_baselines_and_prints_a_view(tmp_path):
    conversation = agent_run(12).conversation()
    for name in ("run.json", "same.json"):
        (tmp_path / name).write_text(json.dumps({"messages": conversation.messages}))
    found = as_json("replay", tmp_path, "--window", "8k", "--windows", "100k", "--baselines")
    costs = {(row["window_tokens"], row["policy"]): row["cost_ratio"] for row in found["windows"]}
    assert len(costs) == 8 and costs[100_000, "memex"] == costs[200_000, "compaction"] == 1
    assert costs[8000, "memex"] == found["cost_ratio"] == found["short"]["cost_ratio"]
    assert found["typed_in_view_share"] == 1 and found["stale_file_blocks"] == 0
    one, twin = found["conversations"]
    assert one["cost"] == twin["cost"] and one["export_equal"] and twin["export_equal"]
    assert found["blind_step_share"] == round(2 * one["blind_steps"] / found["requests"], 4)
    assert run("replay", tmp_path, "--window", "8k").stdout.strip().endswith(found["verdict"]["advice"])
    view = run("replay", tmp_path, "--window", "8k", "--only", "run.json", "--view", "12").stdout
    assert "Audit the services" in view and "<memex-" in view
