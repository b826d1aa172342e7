"""A history that the provider accepts gives a view that it accepts, whatever the client puts between the turns."""

import pytest

from tests.dialects.conversation import Conversation
from tests.dialects.provider import APIS
from tests.promises.unruly import ChatClient, Client, MessagesClient, ResponsesClient
from tests.support.process import LONG

CASES = {
    "claude": (MessagesClient, "messages", {"model": "claude-opus-5-6"}),
    "older claude": (MessagesClient, "messages", {"model": "claude-opus-4-8"}),
    "gpt": (ResponsesClient, "responses", {"model": "gpt-6.3-astra"}),
    "gpt by chat": (ChatClient, "chat", {"model": "gpt-6.2-sol", "reasoning_effort": "none"}),
    "claude by chat": (ChatClient, "chat", {"model": "anthropic/claude-opus-5.5"}),
    "mistral": (Client, "chat", {"model": "mistral-large-latest"}),
    "gemma": (Client, "chat", {"model": "gemma-4-31b-it"}),
    "deepseek": (Client, "chat", {"model": "deepseek-v4-pro"}),
}


@pytest.mark.parametrize("seed", range(20 if LONG else 1))
@pytest.mark.parametrize("case", CASES)
def test_no_view_is_refused_loses_the_providers_state_or_breaks_its_prefix_unannounced(world, case, seed):
    kind, dialect, fields = CASES[case]
    client = kind(world.start(seed, window_tokens=5000), Conversation(dialect, **fields))
    before, breaks = None, 0
    for _ in range(70 if LONG else 45):
        client.speak()
        response, seen = world.send(client.chat, **{"x-memex-session": "unruly"})
        assert not world.provider.refusals and "x-memex-degraded" not in response.headers
        assert [word for word in client.state.values() if word.encode() not in seen[0].raw] == []
        if before and not seen[0].extends(before):
            assert world.break_reason(response)
            breaks += 1
        before = seen[0]
    assert breaks


@pytest.mark.parametrize("seed", range(5 if LONG else 1))
@pytest.mark.parametrize("case", ["claude", "gpt", "mistral"])
def test_the_plain_view_after_a_refusal_is_valid_and_keeps_the_providers_state_too(world, case, seed):
    kind, dialect, fields = CASES[case]
    client, model = kind(world.start(seed, window_tokens=5000), Conversation(dialect, **fields)), world.provider.script
    refusal = 400, APIS[dialect].error("This is not allowed here."), {}
    world.provider.script = lambda seen: refusal if "<memex-" in seen.text else model(seen)
    plain = []
    for _ in range(60 if LONG else 25):
        client.speak()
        response, seen = world.send(client.chat, **{"x-memex-session": "unruly"})
        assert not world.provider.refusals
        assert [word for word in client.state.values() if word.encode() not in seen[-1].raw] == []
        plain += [len(seen)] if "x-memex-degraded" in response.headers else []
    assert set(plain) == {2}
