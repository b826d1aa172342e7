"""How much of the provider's cache outlasts a request, an eviction and a memory round, by the provider's own bill."""

import json
from dataclasses import replace
from itertools import pairwise

import httpx
import pytest

from memex.config.model_specs import resolve_spec
from memex.dialects import DIALECTS
from memex.dialects.base import Changes
from memex.dialects.caching import Caching
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.dialects.provider import APIS
from tests.dialects.task import note
from tests.dialects.test_through_proxy import SEARCH, WINDOW, chat_on, page

RULES = "Follow the house rules. " * 300
MINUTES, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
ROUTES = {
    "claude": ("messages", {"model": "claude-opus-5-6"}),
    "claude by chat": ("chat", {"model": "anthropic/claude-opus-5.5"}),
    "claude by responses": ("responses", {"model": "anthropic/claude-opus-5.5"}),
    "gpt": ("responses", {"model": "gpt-6.3-astra"}),
    "gpt by chat": ("chat", {"model": "gpt-6.2-sol", "reasoning_effort": "none"}),
}
every_route = pytest.mark.parametrize(("dialect", "fields"), ROUTES.values(), ids=ROUTES)


def text(words, **more):
    return {"type": "text", "text": words, **more}


def paged(provider):
    return [seen for seen in provider.exchanges if "memory_search" in seen.tools]


@every_route
def test_each_view_reads_the_one_before_and_the_preamble_outlasts_evictions(start, provider, dialect, fields):
    chat_on(Conversation(dialect, system=RULES, **fields), start(window_tokens=WINDOW), 24)
    pairs = list(pairwise(paged(provider)))
    evictions = [new for old, new in pairs if not new.extends(old)]
    assert all(new.cached == old.tokens for old, new in pairs if new.extends(old))
    assert evictions and all(seen.cached > 1500 for seen in evictions)


@every_route
def test_a_stable_head_outlasts_an_eviction_that_adds_much_to_it(provider, dialect, fields):
    """The client's two markers on its system prompt leave only two, and the new head ends 40 messages further on."""
    system = [text("Rules.", cache_control=MINUTES), text(RULES, cache_control=MINUTES)]
    client = Conversation(dialect, system=system if dialect == "messages" else RULES, **fields)
    kept = [{"role": ("user", "assistant")[at % 2], "content": f"Kept {at}. " * 30} for at in range(49)]
    changes = Changes(resolve_spec(fields["model"], {}))

    def send(messages, **outline):
        client.history = messages
        request = DIALECTS[dialect].parse(client.raw)
        body = DIALECTS[dialect].render(request, request.messages, replace(changes, **outline)).body
        httpx.post(provider.url + client.route[3:], content=body, headers=client.headers).raise_for_status()
        return provider.exchanges[-1]

    def tail(name, turns):
        return [{"role": ("assistant", "user")[at % 2], "content": f"{name} {at}."} for at in range(2 * turns)]

    def size_of_head(seen, length):
        end = next(at for at, block in enumerate(seen.blocks) if block.text == kept[length - 1]["content"])
        return sum(block.tokens for block in seen.blocks[: end + 1])

    send([*kept[:9], *tail("First", 15)], stable_messages=9, first_request=True)
    second = send([*kept, *tail("Second", 15)], stable_messages=49, reused_messages=9, first_request=True)
    assert second.cached == size_of_head(second, 9)
    assert send([*kept, *tail("Second", 16)], stable_messages=49, reused_messages=9).cached == second.tokens
    third = send([*kept, *tail("Third", 15)], stable_messages=49, reused_messages=49, first_request=True)
    assert third.cached == size_of_head(third, 49)


@pytest.mark.parametrize("route", ["claude", "claude by chat"])
@pytest.mark.parametrize("obeys", [True, False])
def test_claudes_last_memory_round_keeps_the_cache_and_the_clients_tools(start, provider, route, obeys):
    http, client = start(window_tokens=12_000, max_tool_rounds=1), Conversation(ROUTES[route][0], **ROUTES[route][1])
    page(client, http)

    def script(seen):
        if seen.body.get("tool_choice"):
            return Say("Made to.")
        told = "no more lookups" in (seen.answered("memory_search") or "")
        return Say("", (("read", {"path": "1"}),) if told and obeys else (SEARCH,), "Hm.")

    provider.script, before = script, len(provider.exchanges)
    client.user("Port?").send(http)
    first, second, *more = provider.exchanges[before:]
    assert second.cached == first.tokens
    assert (len(more), client.text, len(client.calls)) == ((0, "", 1) if obeys else (1, "Made to.", 0))
    assert all(seen.tools == first.tools for seen in more)


def test_a_reminder_for_one_turn_outlasts_a_memory_round(start, provider):
    http, client = start(window_tokens=12_000), Conversation("messages")
    page(client, http)
    says = iter([Say("", (SEARCH,), "Hm."), Say("Oui.", (), "Hm."), Say("Yes.")])
    provider.script = lambda _: next(says)
    client.user("Port?").history.append({"role": "system", "content": "In French.", "clear_at": "next_user_message"})
    client.send(http)
    client.user("And?").send(http)
    shown = [sum(b.text == "In French." and not b.hidden for b in seen.blocks) for seen in provider.exchanges[-3:]]
    assert shown == [1, 1, 0] and provider.exchanges[-1].extends(provider.exchanges[-2])


def test_tools_added_along_the_way_break_no_cache(start, provider):
    http, client = start(window_tokens=12_000), Conversation("responses", model="gpt-6.3-astra")
    page(client, http)
    tool = {"type": "function", "name": "late", "parameters": {}, "strict": False}
    client.history.append({"type": "additional_tools", "role": "developer", "tools": [tool]})
    client.user("Use it.").send(http)
    assert provider.exchanges[-1].cached == provider.exchanges[-2].tokens
    chat_on(client, http, 25, first=50)
    assert "late" in provider.exchanges[-1].tools


@pytest.mark.parametrize("marks", [True, False])
def test_explicit_caching_goes_on_after_the_clients_only_breakpoint_has_left(start, provider, marks):
    http = start(window_tokens=WINDOW)
    client = Conversation("responses", model="gpt-6.3-astra", system=RULES, prompt_cache_options={"mode": "explicit"})
    provider.script = lambda _: Say("", (("read", {"path": "1"}),))
    client.user("Read on.").send(http)
    marker = {"prompt_cache_breakpoint": {"mode": "explicit"}} if marks else {}
    client.results([{"type": "input_text", "text": note(0), **marker}]).send(http)
    for number in range(1, 20):
        client.results(note(number)).send(http)
    old, new = next((old, new) for old, new in pairwise(paged(provider)) if new.extends(old))
    assert new.cached == (old.tokens if marks else 0)


@pytest.mark.parametrize("route", ["gpt", "claude by chat"])
def test_a_gateway_that_refuses_markers_gets_the_same_view_without_them(start, provider, route):
    (dialect, fields), answer, refused = ROUTES[route], provider.answer, []

    def gateway(path, headers, raw):
        if field := next((key for key in ("cache_control", "prompt_cache_breakpoint") if key.encode() in raw), None):
            refused.append(raw)
            return 400, APIS[dialect].error(f"Unknown parameter: '{field}'."), {}
        return answer(path, headers, raw)

    provider.answer = gateway
    response = chat_on(Conversation(dialect, **fields), start(window_tokens=WINDOW), 18)
    assert (len(refused), response.headers["x-memex-action"]) == (1, "paged") and paged(provider)


def test_markers_beside_a_chat_messages_content_count_towards_the_limit():
    messages = [{"role": ("user", "assistant")[at % 2], "content": "m", "cache_control": HOUR} for at in range(9)]
    request = DIALECTS["chat"].parse(json.dumps({"messages": messages}).encode())
    body = DIALECTS["chat"].render(request, request.messages, Changes(resolve_spec("claude-opus-5-5", {}))).body
    assert body.count(b"cache_control") == body.count(b'"1h"') == 4


@pytest.mark.parametrize(
    ("dialect", "system", "content", "fields", "asked"),
    [
        ("messages", "Rules.", "Hi", {}, Caching("none", "none")),
        ("messages", [text("Rules.", cache_control=HOUR)], "Hi", {}, Caching("long", "none")),
        ("messages", [text("Rules.", cache_control=HOUR)], "Hi", {"cache_control": MINUTES}, Caching("long", "short")),
        ("messages", "Rules.", [text("Hi", cache_control=HOUR)], {}, Caching("long", "long")),
        ("chat", [text("Rules.", cache_control=HOUR)], "Hi", {}, Caching("long", "none")),
        ("chat", "Rules.", [text("Hi", cache_control=MINUTES)], {"metadata": {"ttl": "9h"}}, Caching("short", "short")),
        ("responses", "Rules.", "Hi", {"prompt_cache_options": {"ttl": "12h"}}, Caching("long", "long")),
    ],
)
def test_a_long_life_counts_only_for_the_part_that_asks_for_it(dialect, system, content, fields, asked):
    raw = Conversation(dialect, system=system, **fields).user(content).raw
    assert DIALECTS[dialect].parse(raw).caching == asked
    assert DIALECTS[dialect].parse(raw).asks_long_cache == (asked.messages == "long")
