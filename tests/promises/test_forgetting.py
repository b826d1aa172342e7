"""What is forgotten or deleted stays so, whatever is in flight, and every other conversation goes on unharmed."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product

import pytest

from memex.dialects import DIALECTS
from memex.evals.harness.rig import run_proxy
from memex.evals.harness.scripted import Say as Plain
from tests.dialects.model import Say
from tests.promises.world import SEEDS
from tests.store.archives import files_with, texts_in
from tests.support.chat import assistant, in_turn, post, user
from tests.support.postgres import fresh_database
from tests.support.process import LONG

TEAM = {"x-memex-workspace": "team"}


@pytest.mark.parametrize(("dialect", "seed"), list(product(DIALECTS, SEEDS)) if LONG else [("responses", 0)])
def test_forgetting_among_workspaces_replies_in_flight_and_restarts(world, dialect, seed):
    """Chats that all open with "hi" tell a secret each, and ask for the others'. Any may be forgotten at any time."""
    world.start(seed + 400)
    rng, chats, forgotten, due, reasons = world.rng, {}, set(), [], set()

    def forget(number):
        world.rig.http.delete(f"/memex/v1/sessions/{chats.pop(number)['session']}").raise_for_status()
        forgotten.add(f"secret{number}x")

    def model(exchange):
        if due and rng.random() < 0.7:
            forget(due.pop())
        may_search = "memory_search" in exchange.tools and exchange.body.get("tool_choice") in (None, "auto")
        calls = (("memory_search", {"query": "vault code"}),) if may_search and rng.random() < 0.3 else ()
        return Say("" if calls else f"Reply {exchange.number}.", calls)

    def send(number, text):
        state, gone = chats[number], set(forgotten)
        response, rounds = world.send(state["chat"].user(text), **TEAM)
        assert not [secret for secret in gone if secret in rounds[0].text]
        if number in chats:
            if state["last"] and not rounds[0].extends(state["last"]):
                reasons.add(reason := world.break_reason(response))
                assert reason
                assert reason != "forgotten" or any(secret in state["quoted"] for secret in forgotten)
            state["quoted"] += "".join(exchange.text for exchange in rounds)
            state |= {"session": response.headers["x-memex-session"], "last": rounds[-1]}
            pages = world.rig.http.get(f"/memex/v1/sessions/{state['session']}/pages").json()["pages"]
            assert pages[-1]["text"] == state["chat"].text

    world.provider.script = model
    for number in range(36):
        move = rng.choice(["new", "new", "forget", "restart", *["in flight"] * 3, *["ask"] * 3])
        if len(chats) < 3 or move == "new":
            chats[number] = {"chat": world.chat(dialect, tools=False), "last": None, "quoted": ""}
            send(number, "hi")
            send(number, f"The code of vault {number} is secret{number}x.")
        elif move == "forget":
            forget(rng.choice(list(chats)))
        elif move == "restart":
            world.start()
        else:
            asker, other = rng.sample(list(chats), 2)
            due += [rng.choice([other, other, asker])] if move == "in flight" else []
            send(asker, f"What is the code of vault {other}?")
            due.clear()
        assert not forgotten & set(re.findall(r"secret\d+x", texts_in(world.rig.services.engine.archive)))
    assert len(forgotten) > 3 and "forgotten" in reasons
    assert world.rig.http.get("/memex/v1/verify").json()["ok"]
    world.rig.http.post("/memex/v1/compact").raise_for_status()
    assert [secret for secret in forgotten if files_with(world.folder, secret)] == []


@pytest.fixture(params=["one process", "two replicas"])
def proxies(request, upstream, tmp_path):
    """One to talk to, and one to forget through."""
    with ExitStack() as stack:
        shared = {"database_url": stack.enter_context(fresh_database())} if request.param == "two replicas" else {}
        settings = (
            {"data_dir": tmp_path / name, "index": {"encoder": None}, **shared} for name in "ab"[: 1 + len(shared)]
        )
        rigs = [stack.enter_context(run_proxy(upstream.url, one)) for one in settings]
        yield rigs[0], rigs[-1]


def test_a_page_that_is_forgotten_between_its_recall_and_the_commit_goes_nowhere(proxies, upstream, monkeypatch):
    talking, forgetting = proxies
    post(talking, [user("The vault code is zanzibar.")], TEAM | {"x-memex-session": "b"})
    recall, found = talking.services.engine.memory.recall, []

    def slow_recall(*arguments):
        found.append(recall(*arguments))
        forgetting.http.delete("/memex/v1/sessions/b")
        return found[-1]

    monkeypatch.setattr(talking.services.engine.memory, "recall", slow_recall)
    reply = post(talking, [user("What is the vault code?")], TEAM)
    assert "zanzibar" in found[0].text and "x-memex-degraded" not in reply.headers
    assert "zanzibar" not in upstream.seen[-1].text + texts_in(talking.services.engine.archive)


def test_a_reply_is_archived_though_a_chat_that_opens_alike_is_forgotten_meanwhile(proxies, upstream):
    talking, forgetting = proxies
    other = post(talking, [user("hi"), assistant("Hello."), user("B speaks.")]).headers["x-memex-session"]

    def forget_meanwhile(_):
        forgetting.http.delete(f"/memex/v1/sessions/{other}").raise_for_status()
        return Plain("A's answer.")

    upstream.script = in_turn(forget_meanwhile)
    session = post(talking, [user("hi"), assistant("Hey."), user("A speaks.")]).headers["x-memex-session"]
    assert "A's answer." in forgetting.http.get(f"/memex/v1/sessions/{session}/export").text


@pytest.mark.skipif(not LONG, reason="the tests above take each order of events in turn")
def test_forget_wins_under_traffic(proxies, upstream):
    talking, forgetting = proxies
    with ThreadPoolExecutor(4) as pool:
        for number in range(6):
            post(talking, [user(f"The code of vault {number} is secret{number}x.")], TEAM | {"x-memex-session": "b"})
            asking = [
                pool.submit(post, talking, [user(f"{n}: what is the code of vault {number}?")], TEAM) for n in range(8)
            ]
            asking[number].result()
            forgetting.http.delete("/memex/v1/sessions/b").raise_for_status()
            assert {job.result().status_code for job in asking} == {200}
    assert any("secret" in seen.text and "what is" in seen.text for seen in upstream.seen)
    assert "secret" not in texts_in(talking.services.engine.archive)


@pytest.mark.parametrize(
    ("dialect", "named"), [("responses", {}), ("messages", {"x-memex-session": "s"}), *[("chat", {})] * LONG]
)
def test_a_deleted_page_stays_out_though_the_client_sends_it_again(world, dialect, named):
    world.start(1)
    said = iter([Say("Reading okapi.", (("read", {"path": "okapi.txt"}),), "Think okapi."), Say("Done.")])
    world.provider.script = lambda exchange: next(said, Say(f"Reply {exchange.number}."))
    chat = world.chat(dialect).user("Hello.")
    world.send(chat, **named)
    world.send(chat.results("An okapi lives in the shed."), **named)
    world.send(chat.user("My code is zanzibar."), **named)
    said = iter([Say("The narwhal agrees.")])
    session = world.send(chat.user("Fine."), **named)[0].headers["x-memex-session"]
    words = ("okapi", "zanzibar", "narwhal")

    def delete(word):
        pages = world.rig.http.get(f"/memex/v1/sessions/{session}/pages").json()["pages"]
        (page,) = (page["id"] for page in pages if word in page["text"])
        world.rig.http.delete(f"/memex/v1/pages/{page}").raise_for_status()
        assert world.rig.http.get(f"/memex/v1/pages/{page}").status_code == 404

    def go_on(text):
        response, rounds = world.send(chat.user(text), **named)
        assert response.headers["x-memex-session"] == session
        return response, rounds[0]

    delete("okapi")
    delete("narwhal")
    response, seen = go_on("Next.")
    assert world.break_reason(response) == "forgotten"
    assert [word for word in words if word in seen.text] == ["zanzibar"]
    for _ in range(4):
        go_on("filler " * 900)
    assert "zanzibar" in go_on("What is my code?")[1].text
    delete("zanzibar")
    world.start()
    response, seen = go_on("What is my code, and who lives in the shed?")
    assert go_on("Thanks.")[1].extends(seen)
    world.rig.wait_for_index()
    world.rig.http.post("/memex/v1/compact").raise_for_status()
    found = world.rig.http.post("/memex/v1/search", json={"query": " ".join(words)}).text
    assert [word for word in words if word in seen.text + found + texts_in(world.rig.services.engine.archive)] == []
    assert [word for word in words if files_with(world.folder, word)] == []
    exported = world.rig.http.get("/memex/v1/archive").content
    world.folder /= "restored"
    world.start().rig.http.post("/memex/v1/archive", content=exported).raise_for_status()
    assert "zanzibar" not in go_on("And now?")[1].text and world.rig.http.get("/memex/v1/verify").json()["ok"]
