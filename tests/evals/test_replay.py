"""Real and generated agent runs, request by request."""

import json

import pytest

from memex.config.profiles import Profile
from memex.dialects import wire
from memex.evals.harness.cost import Meter
from memex.evals.harness.scripted import tool_call
from memex.evals.recall.planted import agent_run
from memex.evals.replay.grading import Grader, Replay
from memex.evals.replay.runner import replayer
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


def assert_sound(summary):
    assert summary["history_tokens"] > 2 * WINDOW
    assert (summary["over_window"], summary["problems"], summary["export_equal"]) == (0, [], True)
    assert summary["prefix_breaks"] * 10 <= summary["requests"]


@needs_data
@pytest.mark.parametrize("which", range(6) if LONG else (0, 4))
def test_a_real_run_survives_a_kill_in_the_middle(tmp_path, upstream, which):
    conversation = real_runs()[which]
    grader, ends, steps = Grader(conversation, Profile()), conversation.request_ends(), []
    with Server(tmp_path, upstream.url, defaults={"window_tokens": WINDOW}) as server:
        for end in ends:
            body = wire.dumps({"model": "gpt-4o", **conversation.fields, "messages": conversation.messages[:end]})
            headers = server.http.post("/v1/chat/completions", content=body).headers
            steps.append(grader.step(end, body, upstream.seen[-1].body, headers["x-memex-action"], "ok"))
            if end == ends[len(ends) * 2 // 3]:
                server.kill()
                server.start()
                server.http.post("/v1/chat/completions", content=body)
                assert upstream.seen[-1].body == upstream.seen[-2].body
        archived = server.http.get(f"/memex/v1/sessions/{headers['x-memex-session']}/messages").json()["messages"]
    assert_sound(Replay(conversation.name, WINDOW, steps, archived == conversation.messages[:end]).summary())


def test_a_result_of_200k_tokens_is_paged_like_any_other():
    conversation = agent_run(40).conversation()
    conversation.messages[41:41] = step("huge", "\n".join(f"row {n} holds {n * 7}" for n in range(24_000)))
    with replayer(conversation, SETTINGS) as player:
        summary = player.run()[0].summary()
    assert summary["history_tokens"] > 260_000
    assert_sound(summary)


def test_a_long_run_is_cheap_and_its_facts_come_back():
    planted = agent_run(seed=7, paraphrases=False)
    conversation, facts = planted.conversation(), planted.probes
    with replayer(conversation, SETTINGS) as player:
        summary = player.run()[0].summary()
        assert_sound(summary)
        assert summary["cost_ratio"] <= 0.28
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
        ({"old_string": LINE, "new_string": "pass"}, (LINE,), True),
    ],
)
def test_a_step_is_blind_if_it_uses_what_the_history_held_and_the_view_lost(arguments, missing, blind_edit):
    history = [user("Go."), *step("a", f"def load_rows():\n    {LINE}"), *step("b", "fine")]
    reply = {"role": "assistant", "tool_calls": [tool_call("c", "act", arguments)]}
    sent, view = (wire.dumps({"messages": messages}) for messages in (history, [history[0], *history[3:]]))
    graded = Grader(Conversation("c", [*history, reply]), Profile()).step(5, sent, view, "paged", "ok")
    assert (graded.graded, graded.missing, graded.blind_edit) == (True, missing, blind_edit)


def test_a_pause_past_the_caches_life_is_billed_in_full_on_both_sides():
    grader = Grader(Conversation("c", TALK, times=[0, 1, 2, 400, 401]), Profile(cache_life_s=300, cache_write=1.25))
    bodies = [wire.dumps({"messages": TALK[:end]}) for end in (2, 4)]
    _, late = (grader.step(end, body, body, "passthrough", "ok") for end, body in zip((2, 4), bodies, strict=True))
    assert late.cache_expired and late.cached_tokens
    assert late.billed_cost == late.billed_direct_cost == pytest.approx(1.25 * late.view_tokens, abs=0.1)


def test_the_command_compares_windows_and_baselines_and_prints_a_view(tmp_path):
    conversation = agent_run(12).conversation()
    (tmp_path / "run.json").write_text(json.dumps({"messages": conversation.messages}))
    found = as_json("replay", tmp_path, "--window", "8k", "--windows", "100k", "--baselines")
    costs = {(row["window_tokens"], row["policy"]): row["cost_ratio"] for row in found["windows"]}
    assert len(costs) == 6 and costs[100_000, "memex"] == 1 and costs[8000, "memex"] == found["cost_ratio"]
    assert found["blind_steps"] == found["conversations"][0]["blind_steps"]
    view = run("replay", tmp_path, "--window", "8k", "--view", "12").stdout
    assert "Audit the services" in view and "<memex-" in view
