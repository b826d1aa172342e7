"""Evictions that are planned ahead, and computed by a local server in a pause."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from memex.policies import tuning
from memex.proxy.pauses.pace import Pace
from tests.dialects import billing
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.support.chat import prose
from tests.support.process import eventually

LOCAL, WINDOW = {"kind": "llamacpp"}, 3000


def is_warm_up(exchange):
    return 1 in (exchange.body.get("max_tokens"), exchange.body.get("max_output_tokens"))


def settle(rig):
    """Wait until the pause has nothing more to do."""
    eventually(lambda: not rig.services.pauses.busy)


class Agent(Conversation):
    """It is told to read files, and the model does nothing else."""

    def __init__(self, provider, dialect="chat", **fields):
        super().__init__(dialect, model="qwen3", **fields)
        self.provider, self.rng, self.words = provider, random.Random(1), 150
        self.on_warm_up = lambda: Say("")
        provider.terms = billing.Terms()  # It caches any prefix, as a local server does.
        provider.script = self.model
        self.user("Read every file of the project.")

    def model(self, exchange):
        if is_warm_up(exchange):
            return self.on_warm_up()
        return Say(f"Next is file {len(self.history)}.", calls=[("read", {"path": f"f{len(self.history)}.txt"})])

    def step(self, rig):
        if self.calls:
            self.results(prose(self.rng, self.words))
        return self.send(rig.http, **{"x-memex-session": "run"})

    def until_warm_up(self, rig, wait=settle):
        """Take steps until one is followed by a warm-up, and return that."""
        for _ in range(60):
            self.step(rig)
            wait(rig)
            if is_warm_up(self.provider.exchanges[-1]):
                return self.provider.exchanges[-1]
        pytest.fail("no warm-up was sent")


def extends(exchange, warm_up):
    """Whether a request begins with all of a warm-up but its stand-in for the client's answer."""
    key = "input" if "input" in exchange.body else "messages"
    sent, warmed = exchange.body[key], warm_up.body[key][:-1]
    return sent[: len(warmed)] == warmed and exchange.body["tools"] == warm_up.body["tools"]


def pause_requests(rig, outcome):
    labels = {"purpose": "warm_up", "outcome": outcome}
    return rig.services.metrics.registry.get_sample_value("memex_pause_requests_total", labels) or 0


@pytest.mark.parametrize(("dialect", "stream"), [("chat", True), ("responses", False), ("messages", True)])
def test_every_eviction_extends_the_view_that_was_warmed_up(start, provider, dialect, stream):
    rig, agent, prefixes = start(LOCAL, window_tokens=WINDOW), Agent(provider, dialect, stream=stream), []
    for _ in range(32):
        before = provider.exchanges[-1:]
        prefixes.append(agent.step(rig).headers["x-memex-prefix"])
        sent = next(exchange for exchange in reversed(provider.exchanges) if not is_warm_up(exchange))
        if before:
            evicted = prefixes[-1] != prefixes[-2]
            assert is_warm_up(before[0]) == evicted and (not evicted or extends(sent, before[0]))
            assert sent.tokens - sent.cached < 2 * agent.words and sent.tokens <= WINDOW
        settle(rig)
    assert 3 <= len(set(prefixes)) <= 6


@pytest.mark.parametrize("upstream", [{}, {**LOCAL, "warm_up": False}])
def test_other_upstreams_get_the_clients_requests_and_no_more(start, provider, upstream):
    rig, agent = start(upstream, window_tokens=WINDOW), Agent(provider)
    prefixes = {(agent.step(rig).headers["x-memex-prefix"], settle(rig)) for _ in range(20)}
    assert len(prefixes) > 1 and len(provider.exchanges) == 20


def test_the_plan_survives_a_restart_and_a_retry_keeps_its_own_view(start, provider):
    rig, agent = start(LOCAL, window_tokens=WINDOW), Agent(provider)
    warm_up = agent.until_warm_up(rig)
    answered = provider.exchanges[-2]
    rig = start(LOCAL, window_tokens=WINDOW)
    del agent.history[-1]
    agent.send(rig.http, **{"x-memex-session": "run"})
    settle(rig)
    assert [exchange.raw for exchange in provider.exchanges[-2:-1]] == [answered.raw]
    assert provider.exchanges[-1].body["messages"][:-2] == warm_up.body["messages"][:-2]
    warm_up = provider.exchanges[-1]
    agent.step(start(LOCAL, window_tokens=WINDOW))
    assert extends(provider.exchanges[-1], warm_up)


def test_a_history_that_is_edited_meanwhile_gets_a_view_of_its_own(start, provider):
    rig, agent = start(LOCAL, window_tokens=WINDOW), Agent(provider)
    agent.until_warm_up(rig)
    old = agent.history[-2]["content"]
    agent.history[-2:] = [{**agent.history[-2], "content": "The file is empty now."}]
    agent.send(rig.http, **{"x-memex-session": "run"})
    sent = next(exchange for exchange in reversed(provider.exchanges) if not is_warm_up(exchange))
    assert sent.body["messages"][-1]["content"] == "The file is empty now." and old not in sent.raw.decode()


def test_a_result_too_large_for_the_warmed_view_is_evicted_as_usual(start, provider):
    rig, agent = start(LOCAL, window_tokens=WINDOW), Agent(provider)
    agent.until_warm_up(rig)
    agent.words, sent = 1700, len(provider.exchanges)
    assert agent.step(rig).headers["x-memex-budget"] == "ok"
    assert provider.exchanges[sent].tokens <= WINDOW


def test_a_failed_warm_up_costs_nothing_but_the_stall(start, provider):
    rig, agent = start(LOCAL, window_tokens=WINDOW), Agent(provider)
    agent.on_warm_up = lambda: (500, {"error": {"message": "out of memory"}}, {})
    warm_up = agent.until_warm_up(rig)
    assert agent.step(rig).headers["x-memex-action"] == "paged"
    assert extends(provider.exchanges[-1], warm_up) and pause_requests(rig, "failed") == 1


@pytest.fixture
def stuck(start, provider):
    """An agent whose warm-up is at the server, and stays there until the event is set."""
    rig, agent, free = start(LOCAL, window_tokens=WINDOW), Agent(provider), threading.Event()

    def hang():
        provider._lock.release()  # So that the provider serves other requests meanwhile.
        free.wait(60)
        provider._lock.acquire()
        return Say("")

    def settled_or_stuck(rig):
        eventually(lambda: is_warm_up(provider.exchanges[-1]) or not rig.services.pauses.busy)

    agent.on_warm_up = hang
    agent.until_warm_up(rig, settled_or_stuck)
    yield rig, agent, free
    free.set()


def test_a_warm_up_that_hangs_does_not_hold_up_its_own_conversation(stuck):
    rig, agent, _ = stuck
    agent.step(rig)
    assert eventually(lambda: pause_requests(rig, "interrupted")) == 1


def test_a_request_waits_for_the_warm_up_of_its_own_view_while_that_is_on_time(stuck, provider):
    rig, agent, free = stuck
    [pause] = rig.services.pauses._pauses.values()
    pause.warm_up.overdue_at = time.monotonic() + 60
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(agent.step, rig)
        eventually(lambda: not rig.services.pauses._pauses)
        assert is_warm_up(provider.exchanges[-1])
        free.set()
        reply.result()
    assert (pause_requests(rig, "ok"), pause_requests(rig, "interrupted")) == (1, 0)


@pytest.mark.parametrize("route", ["chat/completions", "embeddings"])
def test_another_request_interrupts_a_warm_up_which_is_then_sent_again(stuck, provider, route):
    rig, agent, _ = stuck
    warm_up, agent.on_warm_up = provider.exchanges[-1], lambda: Say("")
    provider.script = lambda exchange: Say("") if exchange.blocks else (200, {"data": []}, {})
    body = {"model": "qwen3", "messages": [{"role": "user", "content": "Hello"}]}
    rig.http.post(f"/v1/{route}", json=body).raise_for_status()
    settle(rig)
    assert (pause_requests(rig, "interrupted"), pause_requests(rig, "ok")) == (1, 1)
    assert provider.exchanges[-1].raw == warm_up.raw and provider.exchanges[-2].body == body


def test_what_is_deleted_after_the_plan_was_made_is_not_sent(start, provider):
    rig, agent = start(LOCAL, window_tokens=WINDOW), Agent(provider)
    agent.step(rig)
    pin = rig.http.post("/memex/v1/pins", json={"text": "The vault code is 9931.", "session": "run"}).json()
    assert b"9931" in agent.until_warm_up(rig).raw
    rig.http.delete(f"/memex/v1/pins/{pin['id']}").raise_for_status()
    sent = len(provider.exchanges)
    agent.step(rig)
    settle(rig)
    assert not any(b"9931" in exchange.raw for exchange in provider.exchanges[sent:])


@pytest.mark.parametrize("tools_are_slow", [False, True])
def test_a_late_view_leaves_while_the_user_types_if_the_tools_are_too_quick_to_hide_it(
    start, provider, monkeypatch, tools_are_slow
):
    monkeypatch.setattr(Pace, "hides", lambda self, for_tools, tokens: tools_are_slow or not for_tools)
    rig, agent = start(LOCAL, window_tokens=2 * WINDOW, recall={"selector": "none"}), Agent(provider)
    agent.words = 300
    agent.until_warm_up(rig)
    while int(agent.step(rig).headers["x-memex-tokens-out"]) < 0.56 * 2 * WINDOW:
        settle(rig)
    settle(rig)
    assert not is_warm_up(provider.exchanges[-1])
    provider.script = lambda exchange: Say("I have read them all.")
    agent.step(rig)
    settle(rig)
    assert is_warm_up(provider.exchanges[-1]) != tools_are_slow


def test_with_no_window_an_eviction_comes_sooner_where_the_pause_hides_it(start, provider, monkeypatch):
    monkeypatch.setattr(tuning, "DEAREST", 3)  # As in a conversation that has saved enough to pay for any eviction.

    def first_eviction(hidden):
        monkeypatch.setattr(Pace, "hides", lambda self, for_tools, tokens: hidden)
        rig, agent = start(LOCAL), Agent(provider, user=str(hidden))
        agent.words = 6000
        warm_up = agent.until_warm_up(rig)
        sent = len(provider.exchanges)
        agent.step(rig)
        assert (
            extends(provider.exchanges[sent], warm_up) and warm_up.tokens < provider.exchanges[sent - 2].tokens - 16_000
        )
        return len(agent.history)

    assert first_eviction(hidden=True) < first_eviction(hidden=False)


def test_a_pause_hides_a_prefill_only_where_such_pauses_have_been_long_enough():
    pace = Pace()
    assert (pace.hides(True, 1000), pace.prefill_s(1000)) == (None, 0)
    pace.note_prefill(4000, 8.0)
    for seconds in (0.1, 0.2, 30):
        pace.note_pause(True, seconds)
    assert (pace.hides(True, 1000), pace.hides(False, 1000)) == (False, None)
    pace.note_pause(False, 12)
    assert (pace.hides(False, 1000), pace.hides(False, 10_000)) == (True, False)
