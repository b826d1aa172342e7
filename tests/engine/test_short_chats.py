"""What is planned on the event loop: only what cannot keep it waiting."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.chat import assistant, long_chat, post, user
from tests.support.process import eventually

OPENING = [user("hi")]
NEXT = [*OPENING, assistant("OK."), user("and then?")]


def on_the_loop(rig, monkeypatch):
    """For each plan from now on, whether the event loop made it."""
    planner, seen = rig.services.engine.planner, []
    plan = planner.plan

    def watched(*args, **kwargs):
        seen.append(threading.current_thread().name == "memex-server")
        return plan(*args, **kwargs)

    monkeypatch.setattr(planner, "plan", watched)
    return seen


def test_the_next_turn_of_a_short_chat_needs_no_worker_and_is_archived(start, monkeypatch):
    rig = start()
    seen = on_the_loop(rig, monkeypatch)
    post(rig, OPENING)
    rig.services.recorder.settle()
    session = post(rig, NEXT).headers["x-memex-session"]
    assert seen == [False, True]
    assert start().http.get(f"/memex/v1/sessions/{session}/messages").json()["messages"] == NEXT


def test_a_new_chat_needs_no_worker_once_the_archive_s_chats_are_known(start, monkeypatch):
    post(start(), [user("from before the restart")])
    rig = start()
    seen = on_the_loop(rig, monkeypatch)
    post(rig, OPENING)
    session = post(rig, [user("a new chat")]).headers["x-memex-session"]
    post(rig, [user("from before the restart")])
    post(rig, [user("in a workspace")], headers={"x-memex-workspace": "team"})
    post(rig, [user("with a past"), assistant("That another chat may have."), user("So?")])
    assert seen == [False, True, False, False, False]
    assert start().http.get(f"/memex/v1/sessions/{session}/messages").json()["messages"] == [user("a new chat")]


@pytest.mark.parametrize(
    ("history", "headers", "policy"),
    [
        ([*NEXT[:2], *long_chat(20)[1:], user("paged")], {}, {}),
        ([*NEXT[:2], user("word " * 8000)], {}, {"window_tokens": 64_000}),
        (NEXT, {"x-memex-workspace": "team"}, {}),
        (NEXT, {}, {"core_facts": ["Be brief."]}),
    ],
    ids=["recall", "much text", "workspace", "core facts"],
)
def test_what_may_search_read_or_take_long_goes_to_a_worker(start, monkeypatch, history, headers, policy):
    rig = start(**policy)
    seen = on_the_loop(rig, monkeypatch)
    assert [post(rig, messages, headers=headers).status_code for messages in (OPENING, history)] == [200, 200]
    assert seen == [False, False]


def test_a_locked_tree_holds_up_its_own_chat_only(start):
    rig = start()
    session = post(rig, OPENING).headers["x-memex-session"]
    archive = rig.services.engine.archive
    with ThreadPoolExecutor(1) as pool:
        with archive.trees.open("default", archive.named("default", session)[0].tree):
            waiting = pool.submit(post, rig, NEXT)
            eventually(lambda: rig.services.quotas.open_requests)
            assert post(rig, [user("another chat")]).status_code == 200 and not waiting.done()
        assert waiting.result().status_code == 200


def test_a_forgotten_chat_starts_afresh(start):
    rig = start()
    session = post(rig, OPENING).headers["x-memex-session"]
    rig.http.delete(f"/memex/v1/sessions/{session}").raise_for_status()
    again = post(rig, NEXT).headers["x-memex-session"]
    assert again != session and rig.http.get(f"/memex/v1/sessions/{again}/messages").json()["messages"] == NEXT
