"""The test providers cache and bill by the rules that the real ones document. Other tests rest on that."""

import httpx
import pytest

from tests.dialects.conversation import Conversation

LONG = "word " * 1500
FIVE_MINUTES, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


@pytest.fixture
def send(provider):
    """Send a conversation straight to the provider, so many seconds after the request before."""
    now = [0]
    provider.clock = lambda: now[0]
    with httpx.Client(base_url=provider.url.removesuffix("/v1")) as http:

        def send(client, after_s=0):
            now[0] += after_s
            client.send(http)
            return provider.exchanges[-1]

        yield send


def test_claude_caches_only_at_a_marker_and_a_read_prolongs_its_life(send):
    client = Conversation("messages", model="claude-opus-5-5").user(LONG)
    assert send(client).written == send(client.user("And?")).cached == 0
    client.fields["cache_control"] = FIVE_MINUTES
    first = send(client.user("And?"))
    assert first.usd == pytest.approx((first.tokens * 1.25 * 4 + 7 * 20) / 1e6)
    assert send(client.user("And?"), 290).cached == first.tokens
    assert send(client.user("And?"), 290).cached > first.tokens
    assert send(client.user("And?"), 310).cached == 0


def test_only_the_part_ahead_of_an_hour_marker_costs_double_and_outlives_a_tool_choice(send):
    system = [{"type": "text", "text": LONG, "cache_control": HOUR}]
    client = Conversation("messages", system=system, cache_control=FIVE_MINUTES).user(LONG)
    first = send(client)
    assert first.written == first.tokens == pytest.approx(2 * first.written_long, rel=0.05)
    client.fields["tool_choice"] = {"type": "none"}
    assert send(client.user("And?")).cached == first.written_long


@pytest.mark.parametrize(("dialect", "kind"), [("chat", "text"), ("responses", "input_text")])
@pytest.mark.parametrize("marked", [False, True])
def test_a_newer_gpt_keeps_a_shared_opening_only_behind_a_breakpoint(send, dialect, kind, marked):
    opening = {"type": kind, "text": LONG} | ({"prompt_cache_breakpoint": {"mode": "explicit"}} if marked else {})
    for ending in ("One.", "Two."):
        seen = send(
            Conversation(dialect, model="gpt-6.2-sol", tools=False).user([opening, {"type": kind, "text": ending}])
        )
    assert (seen.cached > 1500) == marked
