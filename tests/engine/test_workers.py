"""No conversation and no tenant can take all of the workers."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from memex.engine.workers import Workers, working_for
from tests.support.chat import assistant, post, user
from tests.support.process import eventually

TENANTS = {"tenants": {"a": {"keys": ["a"]}, "b": {"keys": ["b"]}}}
CROWD = 60


def chat(name, tenant):
    return {"x-memex-key": tenant, "x-memex-session": name}


def test_requests_that_wait_on_one_conversation_hold_up_no_other(start):
    rig = start(TENANTS)
    post(rig, [user("hi")], chat("busy", "a"))
    archive, history = rig.services.engine.archive, [user("hi"), assistant("OK."), user("and?")]
    with ThreadPoolExecutor(CROWD) as pool:
        with archive.trees.open("a", archive.named("a", "busy")[0].tree):
            waiting = [pool.submit(post, rig, history, chat("busy", "a")) for _ in range(CROWD)]
            eventually(lambda: rig.services.quotas.open_requests == CROWD)
            assert [post(rig, [user("hello")], chat("other", tenant)).status_code for tenant in "ab"] == [200, 200]
            assert not any(request.done() for request in waiting)
        assert {request.result().status_code for request in waiting} == {200}


def test_a_tenant_with_many_stuck_conversations_holds_up_no_other_tenant(start):
    rig = start(TENANTS)
    post(rig, [user("hi")], {"x-memex-key": "a"})
    archive = rig.services.engine.archive
    with ThreadPoolExecutor(CROWD) as pool:
        # Chats that open alike share a tree, and so all of these wait for its lock.
        with archive.trees.open("a", archive.sessions("a")[0].tree):
            histories = ([user("hi"), assistant("OK."), user(f"question {n}")] for n in range(CROWD))
            waiting = [pool.submit(post, rig, history, {"x-memex-key": "a"}) for history in histories]
            eventually(lambda: rig.services.quotas.open_requests == CROWD)
            assert post(rig, [user("hello")], {"x-memex-key": "b"}).status_code == 200
        assert {request.result().status_code for request in waiting} == {200}


async def test_hanging_up_wins_a_tenant_no_more_workers():
    workers, release, begun = Workers(), threading.Event(), []

    def work():
        begun.append(True)
        release.wait()

    try:
        with working_for("a"):
            for _ in range(CROWD):
                request = asyncio.create_task(workers.run(work))
                await asyncio.sleep(0)
                request.cancel()
        with working_for("b"):
            assert await asyncio.wait_for(workers.run(lambda: "served"), 20) == "served"
    finally:
        release.set()
        workers.close()
    assert len(begun) == 2
