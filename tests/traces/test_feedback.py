"""Labels: kept with their source, counted once, private to a tenant, and gone with their session."""

import pytest

from memex.evals.harness.scripted import Say, tool_call
from memex.traces.verdicts import win_rate
from tests.store.archives import texts_in
from tests.support.chat import in_turn, long_chat, post, user
from tests.traces.traffic import ACME, BOLT, FACT, QUESTION, TENANTS, report_of, trace_of


def ask(rig, headers=None, turns=40):
    trace = trace_of(rig, post(rig, [*long_chat(turns, {5: FACT}), user(QUESTION)], headers), headers)
    return trace, next(iter(trace["served"]["scores"]))


def send(rig, label, headers=None):
    return rig.http.post("/memex/v1/feedback", json=label, headers=headers)


def labels(rig, headers=None, **params):
    return rig.http.get("/memex/v1/feedback", params=params, headers=headers).json()["labels"]


def test_a_page_label_keeps_its_question_and_outlives_its_trace(start):
    rig = start()
    trace, page = ask(rig)
    send(rig, {"request_id": trace["id"], "page_id": page, "useful": True}).raise_for_status()
    rig = start({"traces": {"retention_days": 1e-9}})
    rig.services.recorder.prune(rig.services.settings.config)
    (label,) = labels(rig)
    assert report_of(rig)["total"]["requests"] == 0
    wanted = {"kind": "page", "page_id": page, "useful": True, "source": "person", "query": QUESTION, "length": 81}
    assert wanted.items() <= label.items() and label["session"] == trace["session"]


def test_a_label_given_again_replaces_only_its_authors_own_and_can_be_withdrawn(start):
    rig = start()
    trace, page = ask(rig)
    about = {"session": trace["session"], "query": "locker", "page_id": page}
    send(rig, [{**about, "useful": True}, {**about, "useful": True, "source": "judge", "by": "m"}])
    (newest,) = send(rig, {**about, "useful": False}).json()["labels"]
    assert report_of(rig)["page_labels"] == [
        {"source": "judge", "useful": 1, "not_useful": 0},
        {"source": "person", "useful": 0, "not_useful": 1},
    ]
    rig.http.delete(f"/memex/v1/feedback/{newest['id']}").raise_for_status()
    assert [label["source"] for label in labels(rig)] == ["judge"]


def test_a_page_that_the_model_opens_is_labelled_as_such(start, upstream):
    rig = start(recall={"selector": "none"})
    upstream.script = in_turn(Say(None, [tool_call("c1", "memory_open", {"page_id": "10"})]), Say("4417"))
    trace = trace_of(rig, post(rig, [*long_chat(40, {5: FACT}), user(QUESTION)]))
    (label,) = labels(rig, source="opened")
    assert (label["request_id"], label["query"], [label["page_id"]]) == (trace["id"], QUESTION, trace["opened"])
    assert rig.http.get(f"/memex/v1/pages/{label['page_id']}").json()["text"] == FACT


def test_a_question_that_is_deleted_while_the_model_works_leaves_no_label(start, upstream):
    rig = start(recall={"selector": "none"})
    replies = in_turn(Say(None, [tool_call("c1", "memory_open", {"page_id": "10"})]), Say("4417"))

    def script(seen):
        if len(upstream.seen) == 2:
            question = rig.http.get("/memex/v1/sessions/s/pages").json()["pages"][-1]["id"]
            rig.http.delete(f"/memex/v1/pages/{question}").raise_for_status()
        return replies(seen)

    upstream.script = script
    trace = trace_of(rig, post(rig, [*long_chat(40, {5: FACT}), user(QUESTION)], {"x-memex-session": "s"}))
    assert trace["opened"] and labels(rig) == [] and QUESTION not in texts_in(rig.services.engine.archive)


def test_win_rates_keep_judges_people_and_controls_apart(start):
    rig = start(shadow={"recall": {"selector": "none"}})
    asked = [ask(rig, turns=turns) for turns in (30, 31, 32, 33)]
    ids, judge = [trace["id"] for trace, _ in asked], {"source": "judge", "by": "m"}
    given = [
        {"request_id": ids[0], "winner": "a", **judge},
        {"request_id": ids[1], "a": "shadow", "b": "served", "winner": "b", **judge},
        {"request_id": ids[2], "winner": "b", **judge},
        {"request_id": ids[3], "winner": "tie", "consistent": False, **judge},
        {"request_id": ids[0], "b": "served", "winner": "tie", **judge},
        {"request_id": ids[0], "winner": "b"},
    ]
    assert asked[0][1] in send(rig, given).json()["labels"][0]["only_a"]
    keys = ("source", "control", "wins", "losses", "ties", "inconsistent", "win_rate")
    assert [tuple(row[key] for key in keys) for row in report_of(rig)["win_rates"]] == [
        ("judge", False, 2, 1, 1, 1, 0.625),
        ("person", False, 0, 1, 0, 0, 0),
        ("judge", True, 0, 0, 1, 0, 0.5),
    ]


def test_the_interval_is_wilsons():
    assert win_rate(8, 2, 0) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert win_rate(0, 0, 0) == (0.5, 0, 1)


def test_a_bad_label_names_its_fault_and_saves_none_of_its_list(start):
    rig = start()
    trace, page = ask(rig)
    good = {"request_id": trace["id"], "page_id": page, "useful": True}
    for bad, status, named in [
        ({**good, "useful": "yes"}, 400, "[1].useful"),
        ({**good, "source": "opened"}, 400, "source"),
        ({**good, "usefull": True}, 400, "usefull"),
        ({**good, "by": "x" * 201}, 400, "by"),
        ({"page_id": page, "useful": True}, 400, "request_id"),
        ({**good, "page_id": "p000000000000"}, 404, "no page"),
        ({**good, "request_id": "req_\0"}, 404, "no trace"),
        ({"page_id": page, "useful": True, "query": "q", "session": "nobody"}, 404, "no session"),
        ({"request_id": trace["id"], "winner": "a"}, 400, "no 'shadow' view"),
        ({"request_id": trace["id"], "winner": "served"}, 400, "winner"),
        (7, 400, "A label is"),
    ]:
        reply = send(rig, [good, bad])
        assert (reply.status_code, named in reply.json()["error"]["message"]) == (status, True), reply.text
    assert rig.http.post("/memex/v1/feedback", content=b"{").status_code == 400
    assert labels(rig) == []


def test_a_tenant_can_neither_read_nor_label_nor_withdraw_anothers(start):
    rig = start(TENANTS)
    trace, page = ask(rig, ACME)
    own, _ = ask(rig, BOLT, turns=35)
    (label,) = send(rig, {"request_id": trace["id"], "page_id": page, "useful": True}, ACME).json()["labels"]
    refused = [
        *(send(rig, {"request_id": one["id"], "page_id": page, "useful": False}, BOLT) for one in (trace, own)),
        rig.http.delete(f"/memex/v1/feedback/{label['id']}", headers=BOLT),
        rig.http.get(f"/memex/v1/requests/{trace['id']}", headers=BOLT),
        rig.http.get(f"/memex/v1/requests/{trace['id']}/views", headers=BOLT),
        rig.http.get("/memex/v1/report", params={"session": trace["session"]}, headers=BOLT),
    ]
    assert {reply.status_code for reply in refused} == {404}
    assert labels(rig, BOLT) == [] and labels(rig, ACME) == [label]
    assert [one["id"] for one in rig.http.get("/memex/v1/requests", headers=BOLT).json()["requests"]] == [own["id"]]
    assert [row["tenant"] for row in report_of(rig, BOLT)["rows"]] == ["bolt"]


def test_labels_go_with_their_session(start):
    rig = start()
    trace, page = ask(rig)
    send(rig, {"request_id": trace["id"], "page_id": page, "useful": True}).raise_for_status()
    send(rig, {"session": trace["session"], "query": "locker", "page_id": page, "useful": True}).raise_for_status()
    send(rig, {"request_id": trace["id"], "b": "direct", "winner": "a"}).raise_for_status()
    rig.http.delete(f"/memex/v1/sessions/{trace['session']}").raise_for_status()
    assert rig.services.engine.archive.log.select("kind IN ('feedback', 'trace')") == []
