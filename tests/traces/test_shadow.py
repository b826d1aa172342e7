"""Shadow mode and shadow policies: recorded in full, and never felt by a reply."""

import re
import threading

import pytest

from memex.engine.planner import Planner
from memex.evals.harness.scripted import Say
from memex.store.tree import plans
from memex.traces.queue import Backlog
from tests.support.chat import in_turn, long_chat, post, user
from tests.support.faults import FlakyDatabase
from tests.traces.traffic import FACT, QUESTION, talk, trace_of


def test_shadow_mode_forwards_the_bytes_and_records_what_it_would_have_served(start, upstream):
    rig = start(mode="shadow")
    upstream.script = in_turn(Say("It is 4417."))
    history = [*long_chat(40, {5: FACT}), user(QUESTION)]
    reply = post(rig, history)
    assert upstream.seen[-1].body == reply.request.content
    assert reply.headers["x-memex-action"] == "shadow"
    trace = trace_of(rig, reply)
    would = trace["served"]
    assert not would["forwarded"] and would["tokens"] <= 2000 < trace["ledger"]["view_tokens"]
    assert would["omitted_ids"] and would["scores"] and "shadow" not in trace
    assert trace["ledger"]["saving"] == 0

    session = reply.headers["x-memex-session"]
    exported = rig.http.get(f"/memex/v1/sessions/{session}/export").json()
    assert exported["messages"] == history and exported["reply"][0]["content"] == "It is 4417."


def test_a_shadow_policy_leaves_every_forwarded_byte_alone(start, upstream, tmp_path):
    def forwarded(folder, **policy):
        upstream.seen.clear()
        talk(start({"data_dir": tmp_path / folder}, **policy), long_chat(30, {3: FACT, 28: QUESTION}))
        return [seen.body for seen in upstream.seen]

    assert forwarded("with", shadow={"window_tokens": 900}) == forwarded("without")


def test_a_shadow_policy_has_epochs_of_its_own_across_a_restart(start):
    history, policy = long_chat(30), {"shadow": {"window_tokens": 1000, "recall": {"selector": "rule"}}}
    rig = start(**policy)
    replies = talk(rig, history[:41])
    rig = start(**policy)
    replies += talk(rig, history, start=41)
    traces = [trace_of(rig, reply) for reply in replies]
    served, shadow = ([trace[lane]["epoch"] for trace in traces] for lane in ("served", "shadow"))
    assert shadow == sorted(shadow) and 0 < served[-1] < shadow[-1]
    last = traces[-1]
    assert last["shadow"]["tokens"] <= 1000 and last["shadow"]["selector"] == "rule"
    assert last["served"]["config_version"] != last["shadow"]["config_version"]
    assert last["served"]["prefix"] == replies[-1].headers["x-memex-prefix"]
    first, second = (set(last[lane]["page_ids"]) for lane in ("served", "shadow"))
    assert last["overlap"] == {
        "both": len(first & second),
        "only_served": len(first - second),
        "only_shadow": len(second - first),
    }


def test_every_page_is_either_shown_or_omitted(start, upstream):
    rig = start()
    reply = post(rig, [*long_chat(40, {5: FACT}), user(QUESTION)])
    served = trace_of(rig, reply)["served"]
    pages = rig.http.get(f"/memex/v1/sessions/{reply.headers['x-memex-session']}/pages").json()["pages"][:-1]
    assert sorted(served["page_ids"] + served["omitted_ids"]) == sorted(page["id"] for page in pages)
    # A trail quotes the end of a reply that has left, which may be all of a short one.
    shown = re.sub("<memex-trail>.*?</memex-trail>", "", upstream.seen[-1].text, flags=re.DOTALL)
    for page in pages:
        assert (page["text"] in shown) == (page["id"] in served["page_ids"])


@pytest.mark.parametrize("policy", [{"mode": "shadow"}, {"shadow": {"window_tokens": 900}}])
@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_a_broken_shadow_cannot_touch_the_reply(start, monkeypatch, policy, fault):
    released, real = threading.Event(), Planner.plan

    def plan(self, call, match, wanted, lane=plans.SERVED, force=None):
        if lane == plans.SERVED and wanted.mode == "active":
            return real(self, call, match, wanted, lane, force)
        if fault == "hangs":
            released.wait(30)
        raise RuntimeError("broken")

    monkeypatch.setattr(Planner, "plan", plan)
    rig = start(**policy)
    replies = talk(rig, long_chat(20))
    released.set()
    assert {(reply.status_code, "x-memex-degraded" in reply.headers) for reply in replies} == {(200, False)}
    assert trace_of(rig, replies[-1])["unplanned"] == "failed"


def test_shadow_mode_answers_while_the_archive_is_down(start, upstream, tmp_path):
    database = FlakyDatabase(tmp_path / "data")
    rig, database.unreadable = start(database=database, mode="shadow"), True
    replies = talk(rig, long_chat(20))
    database.unreadable = False
    assert {reply.status_code for reply in replies} == {200}
    assert [seen.body for seen in upstream.seen] == [reply.request.content for reply in replies]


def test_shadow_mode_passes_on_a_history_that_it_cannot_read(start, upstream):
    rig = start(mode="shadow")
    upstream.script = lambda _: Say()
    reply = post(rig, [user("hello"), {"role": 7, "content": [3]}])
    assert reply.status_code == 200
    assert trace_of(rig, reply)["unplanned"] == "not archived"


def test_a_stored_trace_holds_no_text_and_does_not_grow_with_the_history(start):
    rig = start(shadow={"window_tokens": 1200})
    for turns in (40, 600):
        post(rig, [*long_chat(turns, {5: FACT}), user(QUESTION)], {"authorization": "Bearer sk-private"})
    rig.services.recorder.settle()
    log = rig.services.engine.archive.log
    short, long = (body.decode() for body in log.bodies(log.select("kind = 'trace'")))
    assert len(long) < 1.3 * len(short)
    assert "locker" not in long and "sk-private" not in long


def test_traces_go_with_their_session_and_at_their_retention(start):
    rig = start()
    kept, forgotten = (post(rig, [user(text)]) for text in ("one", "two"))
    rig.http.delete(f"/memex/v1/sessions/{forgotten.headers['x-memex-session']}").raise_for_status()
    assert "error" in trace_of(rig, forgotten) and "served" in trace_of(rig, kept)
    rig = start({"traces": {"retention_days": 1e-9}})
    rig.services.recorder.prune(rig.services.settings.config)
    assert "error" in trace_of(rig, kept)


def test_forgetting_one_session_spares_the_trace_of_its_sibling_in_flight(start, upstream):
    rig, opening = start(), long_chat(2)
    post(rig, [*opening, user("one")])
    doomed = post(rig, [*opening, user("two")]).headers["x-memex-session"]

    def forget_meanwhile(_):
        rig.http.delete(f"/memex/v1/sessions/{doomed}").raise_for_status()
        return Say()

    upstream.script = forget_meanwhile
    assert "served" in trace_of(rig, post(rig, [*opening, user("three")]))


@pytest.mark.parametrize(("settings", "policy"), [({"traces": {"retention_days": 0}}, {}), ({}, {"mode": "off"})])
def test_nothing_is_traced_where_that_is_turned_off(start, settings, policy):
    rig = start(settings, **policy)
    assert "error" in trace_of(rig, post(rig, [user("hello")]))


def test_a_full_backlog_sheds_work_and_then_refuses_it():
    backlog, released, told = Backlog(), threading.Event(), []
    backlog.put(lambda _: released.wait(30), 0)
    taken = [backlog.put(told.append, 200 << 20) for _ in range(4)]
    released.set()
    backlog.close()
    assert taken == [True, True, True, False] and told == [True, True, False]
