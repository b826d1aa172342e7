"""Several proxies on one PostgreSQL."""

import copy
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import psycopg
import pytest

import memex
from memex.errors import ArchiveError, ConfigError
from memex.evals.harness.rig import run_proxy
from memex.evals.harness.scripted import Say, tool_call
from memex.policies import pager
from tests.promises.world import World
from tests.store.archives import everything, held, open_archive, put
from tests.store.wire import Wire
from tests.support.chat import assistant, long_chat, post, prose, strict, system, tool_names, user
from tests.support.process import LONG, Server, eventually

POLICY = {"window_tokens": 2000}


@pytest.fixture
def replicas(database_url, upstream):
    """Two proxies that share nothing but the database."""
    settings = {"database_url": database_url, "index": {"encoder": None}, "defaults": POLICY}
    with run_proxy(upstream.url, settings) as one, run_proxy(upstream.url, settings) as other:
        yield one, other


def extends(view, previous):
    return view[: len(previous)] == previous


def test_two_processes_keep_one_append_only_view_and_killing_one_loses_nothing(database_url, upstream, tmp_path):
    rng, history, previous, epochs, sessions = random.Random(7), [system()], [], [], set()

    def script(seen):
        last = seen.json["messages"][-1]
        if "memory_search" in tool_names(seen) and last["role"] == "user" and "Search" in last["content"][:20]:
            return Say(
                None, [tool_call(f"call_{len(upstream.seen)}", "memory_search", {"query": "violin", "limit": 1})]
            )
        return Say(prose(rng, 40))

    upstream.script = strict(script, check_schema=False)
    with ExitStack() as stack:
        for name in "ab":
            (tmp_path / name).mkdir()
        servers = [Server(tmp_path / name, upstream.url, database_url=database_url, defaults=POLICY) for name in "ab"]
        servers = list(ThreadPoolExecutor().map(stack.enter_context, servers))
        for turn in range(40):
            history.append(user(f"{'Search' if turn % 5 == 4 else 'Turn'} {turn}: {prose(rng, 50)}"))
            before, server = len(upstream.seen), servers[turn % len(servers)]
            response = post(server, history)
            if turn == 25:
                servers.pop().kill()
                kept = servers[0].http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/export").json()
                assert kept["messages"] == history
                assert kept["reply"][0]["content"] == response.json()["choices"][0]["message"]["content"]
            assert response.headers["x-memex-action"] != "degraded"
            if epochs[-1:] == [response.headers["x-memex-prefix"]]:
                assert extends(upstream.seen[before].json["messages"], previous), turn
            previous = upstream.seen[-1].json["messages"]
            epochs.append(response.headers["x-memex-prefix"])
            sessions.add(response.headers["x-memex-session"])
            history.append(assistant(response.json()["choices"][0]["message"]["content"]))
        assert len(sessions) == 1 and 2 < len(set(epochs)) < 14 and len(upstream.seen) > 43
        assert servers[0].http.get("/memex/v1/verify").json()["ok"]


@pytest.mark.parametrize("seed", range(6 if LONG else 1))
@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
def test_forks_retries_and_hidden_rounds_are_append_only_on_any_replica(database_url, tmp_path, dialect, seed):
    with World(tmp_path) as world:
        url, rng, placement = world.provider.url, world.rng, []
        settings = {
            "database_url": database_url,
            "index": {"encoder": None},
            "upstreams": {"main": {"base_url": url, "kind": "anthropic" if dialect == "messages" else "openai"}},
            "defaults": {"window_tokens": 3000},
        }
        rigs = [world.enter_context(run_proxy(url, settings)) for _ in range(2)]
        rng.seed(seed)
        chat, extended = world.chat(dialect), 0
        for _ in range(40 if LONG else 18):
            if placement and rng.random() < 0.1:
                del placement[max(1, len(placement) - 3) :]
                chat = copy.deepcopy(placement[-1][0])
            world.speak(chat)
            sent, order = copy.deepcopy(chat.history), rng.sample(rigs, 2)
            world.rig = order[0]
            response, first = world.send(copy.deepcopy(chat))
            reason = world.break_reason(response)
            world.rig = order[1]
            response, rounds = world.send(chat)
            assert rounds[0].blocks == first[0].blocks and response.headers["x-memex-action"] != "degraded"
            extends_last = bool(placement) and rounds[0].extends(placement[-1][1])
            assert extends_last or reason
            assert world.archived(response) == sent
            extended += extends_last
            placement.append((copy.deepcopy(chat), rounds[-1]))
        assert extended > 5 and not world.provider.refusals


def test_a_workspace_is_shared_across_replicas_and_so_is_forgetting(replicas, upstream):
    (one, other), team = replicas, {"x-memex-workspace": "team"}
    session = post(one, [user("The vault code is xylophone7431.")], team).headers["x-memex-session"]
    asking = [user("What is the vault code?")]
    eventually(
        lambda: (
            post(other, [user(f"What is the vault code? {len(upstream.seen)}")], team)
            and "xylophone" in upstream.seen[-1].text
        )
    )
    post(other, asking, team)
    assert "xylophone" in upstream.seen[-1].text
    one.http.delete(f"/memex/v1/sessions/{session}").raise_for_status()
    post(other, [*asking, assistant("OK."), user("The vault code, again?")], team)
    assert "xylophone" not in upstream.seen[-1].text
    assert "xylophone" not in other.http.post("/memex/v1/search", json={"query": "vault code"}).text
    assert b"xylophone" not in b"".join(event[-1] for event in everything(one.services.engine.archive))


def test_of_two_replicas_that_plan_the_same_step_the_first_decides(replicas, upstream, monkeypatch):
    history, meeting = [*long_chat(20), user("And now?")], threading.Barrier(2)
    facts, start_epoch = ["One thinks so.", "The other differs."], pager.start_epoch

    def differing(context, reason, **more):
        return start_epoch(replace(context, head={"core facts": facts[meeting.wait(30)]}), reason, **more)

    monkeypatch.setattr(pager, "start_epoch", differing)
    responses = list(ThreadPoolExecutor().map(lambda rig: post(rig, history), replicas))
    assert {response.headers["x-memex-action"] for response in responses} == {"paged"}
    assert len({response.headers["x-memex-session"] for response in responses}) == 1
    assert upstream.seen[0].body == upstream.seen[1].body
    assert len(replicas[0].services.engine.archive.log.select("kind = 'message'")) == len(history) - 1


def test_chats_that_open_alike_on_both_replicas_at_once_all_survive(replicas):
    def chat(number):
        history = [user("Hi"), assistant("OK.")]
        for turn in range(4):
            history.append(user(f"Chat {number}, turn {turn}"))
            response = post(replicas[(number + turn) % 2], history)
            assert response.headers["x-memex-action"] == "passthrough"
            history.append(assistant("OK."))
        return response.headers["x-memex-session"], history[:-1]

    for session, history in ThreadPoolExecutor(8).map(chat, range(8)):
        assert [held(rig.services.engine.archive, session) for rig in replicas] == [history] * 2


def test_an_export_is_exact_when_another_replica_saw_another_spelling(replicas):
    one, other = replicas
    history = [user("Hi"), assistant("OK."), user("More")]
    session = post(one, history[:1]).headers["x-memex-session"]
    post(other, [user([{"type": "text", "text": "Hi"}])])
    post(one, history)
    assert held(other.services.engine.archive, session) == history


def test_what_one_replica_forgets_another_neither_serves_nor_writes_back(replicas, upstream):
    one, other = replicas
    history = [user("A secret."), assistant("OK."), user("Repeat it.")]
    session = post(one, history[:1]).headers["x-memex-session"]

    def forget_in_mid_reply(_):
        other.http.delete(f"/memex/v1/sessions/{session}").raise_for_status()
        return Say("A secret.")

    upstream.script = forget_in_mid_reply
    assert post(one, history).is_success
    assert b"secret" not in b"".join(event[-1] for event in everything(one.services.engine.archive))
    upstream.script = lambda _: Say()
    again = post(one, history).headers["x-memex-session"]
    assert again != session and held(other.services.engine.archive, again) == history


@pytest.mark.parametrize("fault", [Wire.cut, Wire.freeze])
def test_a_database_that_is_down_or_silent_degrades_in_the_open_and_recovers(database_url, start, upstream, fault):
    with closing(Wire(database_url)) as wire:
        models = {"tiny": {"context_tokens": 2500}}
        rig = start({"database_url": wire.url, "storage": {"timeout_s": 2}, "models": models}, tools=False)
        history = [*long_chat(20), user("Go on.")]
        eventually(lambda: post(rig, history).headers["x-memex-action"] == "paged")
        committed = upstream.seen[-1].json["messages"]
        fault(wire)
        history += [assistant("OK."), user("Thanks.")]
        response = post(rig, history)
        assert response.headers["x-memex-action"] == "degraded" and "archive" in response.headers["x-memex-degraded"]
        assert upstream.seen[-1].json["messages"] == [*committed, *history[-2:]]
        unknown = [*long_chat(30), user("Who are you?")]
        assert post(rig, unknown).headers["x-memex-action"] == "degraded"
        assert upstream.seen[-1].json["messages"] == unknown
        assert post(rig, unknown, model="tiny").status_code == 503
        assert rig.http.get("/readyz").json() == {"status": "degraded"}
        assert 'memex_degraded_total{part="archive"} 3' in rig.http.get("/metrics").text
        wire.mend()
        eventually(lambda: post(rig, history).headers["x-memex-action"] == "paged")
        assert json.loads(
            rig.http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/messages").content
        ) == {"messages": history}
        assert rig.http.get("/readyz").json() == {"status": "ok"} and rig.http.get("/memex/v1/verify").json()["ok"]
        start()


def test_connections_that_the_server_has_ended_cost_no_query(database_url, tmp_path):
    with open_archive(tmp_path, database_url=database_url) as archive, psycopg.connect(database_url) as admin:
        session = put(archive, [user("Hi")])
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        assert admin.execute(f"SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE {others}").rowcount
        assert held(archive, session) == [user("Hi")]


@pytest.mark.parametrize(
    ("url", "kind"),
    [("mysql://u:hunter2@db/x", ConfigError), ("postgresql://u:hunter2@/x?host=/nowhere/at/all", ArchiveError)],
)
def test_a_bad_url_is_refused_without_its_password(tmp_path, url, kind):
    with pytest.raises(kind, match="database_url") as raised:
        open_archive(tmp_path, database_url=url)
    assert "hunter2" not in str(raised.value)


def test_a_rewritten_history_goes_on_at_another_replica(replicas, upstream):
    history, seen = long_chat(20), set()
    for number in range(5):
        answer = f"This is the long and careful answer to question number {number}."
        upstream.script = lambda _, answer=answer: Say(answer)
        response = post(replicas[number % 2], [*history, user(f"<context>{number}</context> And now, {number}?")])
        history += [user(f"And now, {number}?"), assistant(answer)]
        seen.add(response.headers["x-memex-session"])
    assert len(seen) == 1


def test_a_replica_reads_the_pins_only_after_another_has_changed_them(replicas, upstream, monkeypatch):
    (one, other), reads = replicas, []
    reader = other.services.engine.archive.log.reader
    query = reader.query
    monkeypatch.setattr(reader, "query", lambda sql, params: reads.append(sql) or query(sql, params))

    def ask():
        reads.clear()
        post(other, [user(f"Hello {len(upstream.seen)}.")], user="ann")
        return "eu-west-7" in upstream.seen[-1].text, any("'pin'" in sql for sql in reads)

    ask()
    pin = one.http.post("/memex/v1/pins", json={"text": "Deploy to eu-west-7.", "user": "ann"}).json()
    exported = one.http.get("/memex/v1/archive").content
    assert [ask(), ask()] == [(True, True), (True, False)]
    one.http.delete(f"/memex/v1/pins/{pin['id']}").raise_for_status()
    assert [ask(), ask()] == [(False, True), (False, False)]
    one.http.post("/memex/v1/archive", content=exported).raise_for_status()
    assert ask() == (True, True)


def test_two_libraries_that_add_to_one_session_in_turn_lose_nothing(database_url, tmp_path):
    config, said = {"database_url": database_url, "index": {"encoder": None}}, long_chat(4)[1:]
    with memex.Archive(tmp_path / "a", config=config) as one, memex.Archive(tmp_path / "b", config=config) as other:
        for at, message in enumerate(said):
            (other if at % 3 == 2 else one).add("home", [message])
        assert one.window("home").messages == said
