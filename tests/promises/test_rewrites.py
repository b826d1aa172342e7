"""The promises for clients that rewrite their history."""

import json
from itertools import cycle, pairwise, product

import pytest

from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.promises import rewriters
from tests.support.chat import DATA, assistant, needs_data, prose
from tests.support.process import LONG

WINDOW, TURNS = 8000, 52
every_rewrite = pytest.mark.parametrize("rewrite", rewriters.ALL, ids=lambda rewrite: rewrite.__name__)


def chat_through(world, rewrite, turns=TURNS, dialect="chat", **headers):
    """About 200 tokens a turn. Yields what was sent, the reply and the provider's request."""
    world.provider.script = lambda _: Say(prose(world.rng, 150), (), prose(world.rng, 8))
    chat = Conversation(dialect, tools=False)
    for number in range(turns):
        chat.user(f"Turn {number}: {prose(world.rng, 25)}")
        sent, response, (seen,) = rewriters.send(world, chat, rewrite, number, **headers)
        yield sent, response, seen


def sessions(world):
    return world.rig.http.get("/memex/v1/sessions").json()["sessions"]


@pytest.mark.parametrize(
    ("rewrite", "name"),
    [*product(rewriters.ALL, [""]), *product(rewriters.ALL[:: 1 if LONG else 6], ["named"])],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_rewritten_chat_is_one_session_with_few_epochs_and_each_body_once(world, rewrite, name):
    world.start(1, window_tokens=WINDOW)
    headers = {"x-memex-session": name} if name else {}
    run = list(chat_through(world, rewrite, **headers))
    assert len(sessions(world)) == 1
    assert all(seen.tokens <= WINDOW and sent[-1]["content"] in seen.text for sent, _, seen in run)
    assert (
        1
        <= sum(
            old[1].headers["x-memex-prefix"] != new[1].headers["x-memex-prefix"]
            for old, new in pairwise(run)
            if "<memex-" in new[2].text
        )
        <= 3
    )
    fitting = [(sent, seen) for sent, response, seen in run if response.headers["x-memex-action"] == "passthrough"]
    assert len(fitting) > 30 and all(seen.body["messages"][1:] == sent for sent, seen in fitting)
    log = world.rig.services.engine.archive.log
    stored = b"".join(log.bodies(log.select("kind IN ('message', 'notes')")))
    assert [stored.count(b"Turn %d:" % number) for number in range(TURNS)] == [1] * TURNS


def cost_ratio(world, rewrite, name):
    """Of 24 turns that go on with a chat of 1.3 windows, against sending the same requests to the provider."""
    chat, sent = Conversation("chat", tools=False, user=name), []
    world.provider.script = lambda _: Say(prose(world.rng, 150))
    for number in range(TURNS):
        chat.user(f"It is day {number} of the {prose(world.rng, 25)}.").history.append(assistant(prose(world.rng, 150)))
    world.provider.forget()
    for number in range(TURNS, TURNS + 24):
        sent.append(
            rewriters.send(world, chat.user(f"It is day {number} of the {prose(world.rng, 25)}."), rewrite, number)[0]
        )
    paged = sum(exchange.cost for exchange in world.provider.exchanges)
    world.provider.forget()
    for chat.history in sent:
        world.provider.answer(chat.route, {}, chat.raw)
    return paged / sum(exchange.cost for exchange in world.provider.exchanges)


def test_a_rewritten_chat_saves_about_as_much_as_a_plain_one(world):
    world.start(5, window_tokens=WINDOW)
    ratios = {one.__name__: cost_ratio(world, one, one.__name__) for one in (rewriters.unchanged, *rewriters.ALL)}
    print(ratios)
    # A note that moves has the turns behind it cached anew each time, with Memex or without.
    assert ratios["unchanged"] <= 0.45 and max(ratios.values()) <= 0.55


DIALECTS = ["messages", "responses", "chat"]
PAIRS = list(product(DIALECTS, rewriters.ALL) if LONG else zip(cycle(DIALECTS), rewriters.ALL))


@pytest.mark.parametrize(("dialect", "rewrite"), PAIRS, ids=lambda value: getattr(value, "__name__", value))
def test_with_tools_and_restarts_every_view_is_valid_and_the_export_exact(world, dialect, rewrite):
    world.start(400)
    script, chat = world.provider.script, world.chat(dialect, **({"model": "plain"} if dialect == "messages" else {}))

    def talkative(exchange):
        said = script(exchange)
        return Say(f"{said.text} {prose(world.rng, 40)}", said.calls, None if dialect == "messages" else said.thinking)

    world.provider.script, rewrite = talkative, rewriters.sliding(6) if "sliding" in rewrite.__name__ else rewrite
    for number in range(36 if LONG else 24):
        world.speak(chat)
        if number in (15, 27):
            world.start()
        sent, response, exchanges = rewriters.send(world, chat, rewrite, number)
        assert exchanges[0].tokens <= 3000 or response.headers["x-memex-budget"] != "ok"
        assert world.archived(response) == json.loads(json.dumps(sent))
    assert len(sessions(world)) <= 2
    assert world.rig.http.get("/memex/v1/verify").json()["problems"] == []


@needs_data
@pytest.mark.parametrize("name", ["context-on-newest", "sliding-window"])
def test_a_recorded_case_keeps_its_session_and_its_prefix(world, name):
    bodies = [json.loads(line) for line in (DATA.parent / "cases" / f"{name}.jsonl").read_text().splitlines()]
    replies = [body["messages"][-2]["content"] for body in bodies[1:]]
    world.start(window_tokens=6000).provider.script = lambda _: Say(replies.pop(0) if replies else "Fine.")
    answers = [world.rig.http.post("/v1/chat/completions", json=body) for body in bodies]
    reasons = [world.break_reason(answer) for answer in answers]
    assert reasons[:4] == ["first_request", *[None] * 3]
    breaks = list(filter(None, reasons))
    # New turns and their recall fill the window once. No break comes from the client's rewriting.
    assert breaks in (["first_request"], ["first_request", "window_full"])
    assert len({answer.headers["x-memex-session"] for answer in answers}) == 1


def test_a_retry_stays_in_the_session_and_an_edit_is_a_branch_that_recalls_nothing_of_the_other(world):
    world.start(2, window_tokens=3000)
    *_, (sent, last, seen) = chat_through(world, rewriters.time_in_the_first, 20)
    chat = Conversation("chat", tools=False)
    chat.history = list(sent)
    retry, (again,) = world.send(chat)
    assert (retry.headers["x-memex-session"], again.raw) == (last.headers["x-memex-session"], seen.raw)
    chat.history = list(sent[:-1])
    edit, (other,) = world.send(chat.user("What did I say in turn 19?"))
    assert edit.headers["x-memex-session"] != last.headers["x-memex-session"] and "Turn 19:" not in other.text


ANSWERS = ["Fine.", "I am sorry, but I cannot help you with that request today.", "Our shop opens at nine. " * 20]


@every_rewrite
@pytest.mark.parametrize("answer", ANSWERS if LONG else ANSWERS[-1:], ids=len)
def test_two_people_who_get_the_same_answers_never_join(world, rewrite, answer):
    world.start(3, window_tokens=1000).provider.script = lambda _: Say(answer)
    rewrite = rewriters.sliding(3) if "sliding" in rewrite.__name__ else rewrite
    chats = {name: Conversation("chat", tools=False) for name in ("alice", "bob")}
    for number in range(7):
        for name, chat in chats.items():
            chat.user(f"When do you open on day {number}, and what is my code?" + f" It is {name}7." * (number == 0))
            _, _, (seen,) = rewriters.send(world, chat, rewrite, number)
            assert ("bob7" if name == "alice" else "alice7") not in seen.text


@pytest.mark.parametrize("other", [{"user": "bob"}, {"x-memex-session": "two"}, {"x-memex-workspace": "w"}])
def test_a_rewrite_never_reaches_across_a_user_a_name_or_a_workspace(world, other):
    world.start(4, window_tokens=1500)
    *_, (sent, first, _) = chat_through(world, rewriters.unchanged, 12)
    reply = json.loads(first.content)["choices"][0]["message"]
    chat = Conversation("chat", tools=False, **(other if "user" in other else {}))
    chat.history = [*sent[8:], reply]
    _, (seen,) = world.send(chat.user("What did I say in turn 0?"), **({} if "user" in other else other))
    assert "Turn 0:" not in seen.text
    chat = Conversation("chat", tools=False)
    chat.history = [*sent[8:], reply]
    response, (seen,) = world.send(chat.user("What did I say in turn 0?"))
    assert "Turn 0:" in seen.text and response.headers["x-memex-session"] == first.headers["x-memex-session"]
