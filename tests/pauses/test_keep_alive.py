"""Refreshing a provider's cache in a pause, against providers that bill by their real rules."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from memex.proxy.pauses import keep_alive
from tests.dialects.conversation import Conversation
from tests.support.process import eventually

LONG = "word " * 6000
MARKED = {"cache_control": {"type": "ephemeral"}}
KEY = "dummy-key-of-the-client"


class Clock:
    """The wall clock of the proxy and the provider alike, which a test can put forward."""

    def __init__(self, monkeypatch, provider):
        self.ahead_s, self.alarms, real = 0.0, [], time.time
        monkeypatch.setattr(time, "time", lambda: real() + self.ahead_s)
        monkeypatch.setattr(keep_alive, "asyncio", SimpleNamespace(sleep=self.sleep))
        provider.clock = time.time

    async def sleep(self, seconds):
        self.alarms.append(alarm := time.time() + seconds)
        try:
            while time.time() < alarm:  # noqa: ASYNC110
                await asyncio.sleep(0.002)
        finally:
            self.alarms.remove(alarm)

    def pause(self, rig, seconds):
        """Let so much time pass, stopping for each refresh on the way."""
        pauses, end = rig.services.pauses, time.time() + seconds

        def at_rest():
            if any(server.requests for server in list(pauses._servers.values())):
                return False
            working = sum(not pause.task.done() for pause in list(pauses._pauses.values()))
            return working == sum(alarm > time.time() for alarm in list(self.alarms))

        while eventually(at_rest) and (alarm := min(self.alarms, default=end)) < end:
            self.ahead_s += alarm - time.time()
        self.ahead_s += max(0, end - time.time())


@pytest.fixture
def clock(monkeypatch, provider):
    return Clock(monkeypatch, provider)


def talk(rig, client, turns=1, **headers):
    for _ in range(turns):
        client.user("And then?" if client.history else LONG).send(rig.http, **{"x-api-key": KEY, **headers})
    return client


def refreshes(provider):
    limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return [each for each in provider.exchanges if any(each.body.get(limit, 99) <= 16 for limit in limits)]


@pytest.mark.parametrize(
    ("dialect", "fields", "life_s"),
    [
        ("messages", {**MARKED, "stream": True}, 300),
        ("messages", {**MARKED, "tool_choice": {"type": "any"}}, 300),
        ("responses", {"model": "gpt-6.2-sol", "stream": True}, 1800),
        ("chat", {"model": "gpt-6.2-sol", "tools": False}, 1800),
    ],
)
def test_a_refresh_carries_the_cache_over_a_pause_and_lowers_the_bill(start, provider, clock, dialect, fields, life_s):
    bills = []
    for most in (0, 3):
        provider.forget()
        rig = start({}, keep_alive=most)
        client = talk(rig, Conversation(dialect, **fields), turns=10, **{"x-memex-session": f"run {most}"})
        clock.pause(rig, 1.5 * life_s)
        talk(rig, client, **{"x-memex-session": f"run {most}"})
        assert (len(refreshes(provider)), provider.exchanges[-1].cached > 6000) == (min(most, 1), most > 0)
        bills.append(provider.usd)
    [refresh] = refreshes(provider)
    assert refresh.cached > 6000 and refresh.headers["x-api-key"] == KEY and not refresh.body.get("store")
    assert bills[1] < bills[0]
    rig.services.recorder.settle()
    total = rig.http.get("/memex/v1/report").json()["total"]
    assert (total["keep_alives"], total["own_cost_usd"]) == (1, pytest.approx(refresh.usd, rel=0.02))


def test_refreshes_stop_at_the_limit_and_start_again_in_the_next_pause(start, provider, clock):
    rig = start({}, keep_alive=1)
    client = talk(rig, Conversation("messages", **MARKED), turns=10)
    for pauses in (1, 2):
        clock.pause(rig, 3600)
        assert len(refreshes(provider)) == pauses
        talk(rig, client)


def test_a_conversation_that_never_resumes_costs_at_most_a_twentieth_more(start, provider, clock):
    rig = start({}, keep_alive=24)
    talk(rig, Conversation("messages", **MARKED), turns=36)
    direct = provider.usd
    clock.pause(rig, 86_400)
    assert 1 < len(refreshes(provider)) < 24 and provider.usd <= 1.05 * direct


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ({}, {}),  # With no marker, nothing is cached.
        ({**MARKED, "model": "claude-sonnet-4-5", "thinking": {"type": "enabled", "budget_tokens": 500}}, {}),
        (MARKED, {"authorization": "Bearer sk-ant-oat01-dummy"}),
    ],
)
def test_nothing_is_sent_where_a_refresh_could_not_pay(start, provider, clock, fields, headers):
    rig = start({}, keep_alive=3)
    talk(rig, Conversation("messages", **fields), turns=10, **headers)
    clock.pause(rig, 3600)
    assert len(provider.exchanges) == 10


@pytest.mark.parametrize("event", ["forget", "delete a page", "reload", "sleep"])
def test_no_refresh_follows_a_deletion_a_new_configuration_or_a_machines_sleep(start, provider, clock, event):
    rig = start({}, keep_alive=3)
    talk(rig, Conversation("messages", **MARKED), turns=10, **{"x-memex-session": "chat"})
    clock.pause(rig, 10)
    assert clock.alarms
    if event == "forget":
        rig.http.delete("/memex/v1/sessions/chat").raise_for_status()
    elif event == "delete a page":
        page = rig.http.get("/memex/v1/sessions/chat/pages").json()["pages"][0]
        rig.http.delete(f"/memex/v1/pages/{page['id']}").raise_for_status()
    elif event == "reload":
        rig.services.configure(rig.services.settings.config.model_copy())
    else:
        clock.ahead_s += 1000
    clock.pause(rig, 3600)
    assert len(provider.exchanges) == 10


def test_a_refresh_that_misses_the_cache_is_the_last(start, provider, clock):
    rig = start({}, keep_alive=3)
    talk(rig, Conversation("messages", **MARKED), turns=36)
    provider.forget()
    clock.pause(rig, 3600)
    assert len(provider.exchanges) == 1


def test_the_key_reaches_no_file_and_no_log(start, provider, clock, tmp_path, caplog):
    rig = start({}, keep_alive=3)
    talk(rig, Conversation("messages", **MARKED, tool_choice={"type": "any"}), turns=10)
    provider.script = lambda exchange: (401, {"error": {"message": f"The key {KEY} has been revoked."}}, {})
    clock.pause(rig, 3600)
    start({})
    assert len(refreshes(provider)) == 1 and "own failed" in caplog.text
    assert KEY not in repr([vars(record) for record in caplog.records])
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
