"""The nine promises, over generated conversations in every dialect. The provider refuses any invalid request."""

import copy
import json
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.dialects.model import Say
from tests.promises.world import SEEDS, WINDOW, named_pages
from tests.support.chat import prose

seeded = pytest.mark.parametrize("seed", SEEDS)


@seeded
def test_lossless_bounded_and_valid(world, dialect, seed):
    world.start(seed)
    actions = set()
    for sent, response, rounds in world.talk(world.chat(dialect), 40):
        actions.add(response.headers["x-memex-action"])
        assert response.headers["x-memex-budget"] == "ok"
        assert max(exchange.tokens for exchange in rounds) <= WINDOW
        assert "memory_" not in response.text
        for message in (sent[0], *[m for m in sent if m.get("role") == "user" and isinstance(m["content"], str)][-1:]):
            assert message["content"] in rounds[0].text
    assert actions == {"passthrough", "paged"}
    world.start()
    assert world.archived(response) == sent
    for page in {page for exchange in world.provider.exchanges for page in named_pages(exchange)}:
        assert world.rig.http.get(f"/memex/v1/pages/{page}").json()["role"] == "tool"


@seeded
def test_append_only_through_edits_forks_retries_restarts_and_policy_changes(world, dialect, seed):
    world.start(seed + 100)
    rng, chat = world.rng, world.chat(dialect)
    trail = []  # For each request on the current branch: the client's state after it, and the last round's prompt.
    breaks = 0
    for _ in range(45):
        event = rng.choice(["restart", "policy", "fork", "retry", *["next"] * 12])
        if event == "restart":
            world.start()
        elif event == "policy":
            world.start(window_tokens=rng.choice([2400, 3000, 4000]), low_water=rng.choice([0.2, 0.5]))
        elif event == "fork" and trail:
            del trail[max(1, len(trail) - rng.randint(1, 6)) :]
            chat = copy.deepcopy(trail[-1][0])
        world.speak(chat)
        if event == "retry":
            response, first = world.send(copy.deepcopy(chat))
            explained = world.break_reason(response)
        sent = copy.deepcopy(chat.history)
        response, rounds = world.send(chat)
        if event == "retry":
            assert rounds[0].blocks == first[0].blocks
        if trail and not rounds[0].extends(trail[-1][1]):
            assert world.break_reason(response) or (event == "retry" and explained)
            breaks += 1
        assert all(later.extends(earlier) for earlier, later in pairwise(rounds))
        assert max(exchange.tokens for exchange in rounds) <= world.policy["window_tokens"]
        assert world.archived(response) == sent
        trail.append((copy.deepcopy(chat), rounds[-1]))
    assert 0 < breaks < 40, "the run must hold both kinds of request"


@seeded
def test_transparent_with_nothing_to_evict(world, dialect, seed):
    world.start(seed, window_tokens=150_000)
    chat = world.chat(dialect, future_field={"kept": [1.0, None, True]})
    for _ in range(8):
        world.speak(chat)
        raw = json.dumps(chat.body, indent=world.rng.choice([None, 1]), ensure_ascii=world.rng.random() < 0.5).encode()
        response = world.rig.http.post(chat.route, content=raw, headers=chat.headers)
        chat.take(response.content)
        assert world.provider.exchanges[-1].raw == raw
        assert response.headers["x-memex-action"] == "passthrough"
        # The scripted model may itself say a closing tag of ours, which a stream can cut short.
        assert b"memex-" not in response.content.replace(b"/memex-", b"")


@seeded
@pytest.mark.parametrize("apart", ["tenant", "session", "user", "fork"])
def test_isolated(world, dialect, seed, apart):
    world.settings = {"tenants": {"a": {"keys": ["key-a"]}, "b": {"keys": ["key-b"]}}}
    world.start(seed)
    ours, theirs = {"x-memex-key": "key-a"}, {"x-memex-key": "key-b" if apart == "tenant" else "key-a"}
    if apart in ("tenant", "user"):
        shared = {"x-memex-workspace": "same", "x-memex-session": "same"}
        ours, theirs = ours | shared, theirs | shared
    elif apart == "session":
        ours, theirs = ours | {"x-memex-session": "one"}, theirs | {"x-memex-session": "two"}
    first = world.chat(dialect, tools=False).user("Hello.")
    world.send(first, **ours)
    second = copy.deepcopy(first)
    if apart == "user":
        second.fields |= {"metadata": {"user_id": "other"}} if dialect == "messages" else {"user": "other"}
    question = "What is the vault passphrase?"
    # Past the start of its message, so that the catalog's hint cannot hold it.
    secret = f"{world.text(3)}{' and so on' * 40}. The vault passphrase is zanzibar."
    for chat, headers, opening in ((first, ours, secret), (second, theirs, "Nice day.")):
        world.provider.forget()
        world.send(chat.user(opening), **headers)
        for _ in range(4):
            world.send(chat.user(world.text(5) + " filler" * 900), **headers)
        _, rounds = world.send(chat.user(question), **headers)
        assert ("zanzibar" in rounds[0].text) == (chat is first)
    assert not any("zanzibar" in exchange.text for exchange in world.provider.exchanges)


@seeded
def test_degrades_in_the_open_and_recovers(world, dialect, seed):
    world.start(seed + 200)
    chat = world.chat(dialect)
    *_, (_, _, healthy) = world.talk(chat, 12)
    world.rig.services.engine.archive.log.flush()
    saved = {page for exchange in world.provider.exchanges for page in named_pages(exchange)}
    world.database.fails = lambda number: True
    for sent, response, rounds in world.talk(chat, 12):
        assert response.headers["x-memex-action"] == "degraded"
        assert named_pages(rounds[0]) <= saved
        whole = sent[len(sent) // 2].get("content")
        assert rounds[0].tokens <= WINDOW or response.headers["x-memex-budget"].startswith("over")
        assert rounds[0].blocks[:3] == healthy[-1].blocks[:3] or not isinstance(whole, str) or whole in rounds[0].text
    assert 'memex_degraded_total{part="archive"} 12' in world.rig.http.get("/metrics").text
    world.database.fails = lambda number: False
    *_, (sent, response, _) = world.talk(chat, 2)
    assert response.headers["x-memex-action"] == "paged"
    world.start()
    assert world.archived(response) == sent


def test_self_contained():
    """A whole run, counting and recall included, connects to nothing but loopback and loads no model library."""
    watch = """
import sys
def audit(event, args):
    host = args[1][0] if event == "socket.connect" else args[0] if event == "socket.getaddrinfo" else "127.0.0.1"
    if host != "127.0.0.1":
        print("reached", host)
sys.addaudithook(audit)
from memex.cli.replaying import demo
demo("6000", 30, 1, None, True)
print("loaded", sorted({"torch", "vllm", "litellm"} & set(sys.modules)))
"""
    output = subprocess.run([sys.executable, "-c", watch], capture_output=True, text=True, check=True).stdout
    assert "reached" not in output
    assert "loaded []" in output


@seeded
def test_keeps_the_thread(world, dialect, seed):
    """Tasks, skills, plans and corrections come at random, among results of any size, with restarts."""
    world.start(seed + 300, window_tokens=6000)
    rng, chat, must_stay, said = world.rng, world.chat(dialect), {}, Say()
    world.provider.script = lambda _: said
    chat.user(must_stay.setdefault("task", f"Task 0: {world.text(40)}"))
    newest, evicted = chat.history[-1]["content"], False
    for number in range(1, 70):
        move = rng.choice(["task", "go on", "plan", "skill", "correction", "restart", *["read"] * 10])
        calls = {
            "plan": ("update_plan", {"plan": f"Plan {number} {prose(rng, 30)}"}),
            "skill": ("load_skill", {"name": f"skill{number % 2}"}),
        }
        asked = () if move in ("task", "go on") else (calls.get(move, ("read", {"path": f"file{number}.py"})),)
        said = Say(world.text(30), asked, prose(rng, 10))
        if move == "restart":
            world.start()
        response, (seen,) = world.send(chat)
        evicted |= "<memex-catalog>" in seen.text
        assert response.headers["x-memex-budget"] == "ok" and seen.tokens <= 6000
        assert [name for name, text in must_stay.items() if text not in seen.text] == []
        assert newest in seen.text or (len(newest) > 9000 and newest[:50] in seen.text and newest[-8:] in seen.text)
        if move == "task":
            must_stay.pop("correction", None)
            must_stay["task"] = newest = f"Task {number}: {world.text(40)}"
            chat.user(newest)
        elif move == "go on":
            chat.user(newest := rng.choice(["yes, continue", "ok", "weiter", "继续"]))
        elif move == "skill":
            chat.results(newest := f"Rule {number}. {prose(rng, 150)}")
            must_stay[f"skill{number % 2}"] = newest
        else:
            chat.results(newest := f"{number} {prose(rng, rng.choice([20, 200, 200, 900, 6000]))}")
            must_stay |= {"plan": asked[0][1]["plan"]} if move == "plan" else {}
        if move == "correction":
            must_stay["correction"] = f"No, {number}: {prose(rng, 12)}"
            chat.user(must_stay["correction"])
    assert evicted
