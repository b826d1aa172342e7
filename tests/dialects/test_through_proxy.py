"""What each dialect's clients see, and what its providers get, with the whole proxy between them."""

import json
import threading

import pytest

from tests.dialects import messages_api
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.dialects.provider import APIS, unframe
from tests.dialects.task import ANSWER, PROMPT, Task, note
from tests.engine.test_paging import png

WINDOW = 6000
SEARCH = ("memory_search", {"query": "staging port"})
every_dialect = pytest.mark.parametrize("name", list(APIS))
newer_dialects = pytest.mark.parametrize("name", ["responses", "messages"])


def chat_on(client, http, turns, first=0, **headers):
    """Talk until the history is well past the window."""
    for number in range(first, first + turns):
        response = client.user(note(number)).send(http, **headers)
    return response


def page(client, http, **headers):
    """Talk until the first eviction, which leaves the view with room to grow."""
    assert any(chat_on(client, http, 1, turn, **headers).headers["x-memex-action"] == "paged" for turn in range(40))


def work(client, http, before=lambda: None, **headers):
    """Run the client's side of a `Task`."""
    client.user(PROMPT).send(http, **headers)
    while client.calls:
        client.results(*(note(int(arguments["path"])) for _, _, arguments in client.calls))
        before()
        client.send(http, **headers)


@pytest.mark.parametrize(("workload", "asks_for_caching"), [("agent", True), ("chat", True), ("agent", False)])
def test_one_conversation_costs_the_same_in_every_dialect(start, provider, workload, asks_for_caching):
    """One model's name for all three, so that the dialect alone differs.

    Until its first eviction a request goes as it came, so a client that asks for no caching gets none.
    """
    http, costs = start(window_tokens=12_000), {}
    for name in APIS:
        provider.forget()
        client, task = Conversation(name, model="claude-opus-5"), Task(70)
        client.fields |= {"cache_control": {"type": "ephemeral"}} if asks_for_caching else {}
        if workload == "agent":
            provider.script = lambda exchange, task=task: Say((say := task(exchange)).text, say.calls)
            work(client, http)
        else:
            chat_on(client, http, 70)
        counted = [seen for seen in provider.exchanges if asks_for_caching or "memory_search" in seen.tools]
        costs[name] = round(sum(seen.cost for seen in counted))
    print(workload, asks_for_caching, costs)
    assert max(costs.values()) <= 1.1 * min(costs.values()), costs


@every_dialect
def test_text_arrives_while_the_upstream_is_still_talking(start, provider, name):
    http, client, heard = start(window_tokens=WINDOW), Conversation(name, stream=True), threading.Event()
    chat_on(client, http, 14)
    says, waits = iter([Say("First part, and the rest.", (SEARCH,)), Say("Later part, and the rest.")]), []
    provider.script = lambda exchange: next(says)

    def hold(event):
        if "delta" in json.dumps(event) and "the rest" in json.dumps(event) and "part" not in json.dumps(event):
            waits.append(heard.wait(5))
            heard.clear()
        return True

    provider.before_event = hold
    with http.stream("POST", client.route, content=client.user("Port?").raw, headers=client.headers) as response:
        for line in response.iter_lines():
            if '"First part, "' in line or '"Later part, "' in line:
                heard.set()
    assert "memory_search" in provider.exchanges[-1].tools
    assert waits == [True, True]


@newer_dialects
def test_a_short_request_and_its_reply_pass_byte_for_byte(start, provider, name):
    client = Conversation(name, novel={"x": [1.50, None]}).user("Hi")
    response = client.send(start())
    assert provider.exchanges[0].raw == json.dumps({**client.body, **history(client, 1)}).encode()
    assert response.headers["x-memex-action"] == "passthrough"


def history(client, length):
    return {"input" if client.dialect == "responses" else "messages": client.history[:length]}


@newer_dialects
def test_a_providers_error_keeps_its_status_headers_and_wording(start, provider, name):
    error, headers = APIS[name].error("Slow down."), {"retry-after": "7", "anthropic-ratelimit-tokens-remaining": "0"}
    provider.script = lambda exchange: (429, error, headers)
    response = Conversation(name).user("Hi").post(start())
    assert (response.status_code, response.content) == (429, json.dumps(error).encode())
    assert headers.items() <= response.headers.items()


@newer_dialects
def test_a_cut_stream_ends_in_an_error_event(start, provider, name):
    provider.before_event = lambda event: "delta" not in event
    events = unframe(Conversation(name, stream=True).user("Hi").post(start()).content)
    assert "closed the stream" in next(event for event in events if event["type"] == "error")["error"]["message"]


@newer_dialects
def test_an_overflow_is_recovered_from(start, provider, name):
    provider.context_tokens = WINDOW
    assert chat_on(Conversation(name), start(), 20).headers["x-memex-action"] == "paged"


@pytest.mark.parametrize(
    ("route", "body", "shape", "cause"),
    [
        ("messages", {"messages": [{"role": "user", "content": 5}], "system": "x"}, {"type", "error"}, "messages[0]"),
        ("messages/count_tokens", {"model": "m"}, {"type", "error"}, "'messages' is required"),
        ("responses", {"input": [{"role": "user", "content": "x"}, {}], "instructions": "x"}, {"error"}, "input[1]"),
    ],
)
def test_bad_input_gets_the_dialects_error_with_the_cause(start, route, body, shape, cause):
    response = start().post(f"/v1/{route}", json=body)
    assert response.status_code == 400 and set(response.json()) == shape
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(("name", "counter"), [("responses", "input_tokens"), ("messages", "count_tokens")])
def test_counting_a_long_history_counts_its_view_and_stores_nothing(start, provider, name, counter):
    http, client = start(window_tokens=WINDOW), Conversation(name)
    session = chat_on(client, http, 20).headers["x-memex-session"]
    counted = http.post(f"{client.route}/{counter}", content=client.user("Only counted").raw, headers=client.headers)
    assert 0 < counted.json()["input_tokens"] <= WINDOW
    assert "Only counted" not in http.get(f"/memex/v1/sessions/{session}/messages").text
    client.send(http)
    assert provider.exchanges[-1].tokens == counted.json()["input_tokens"]


def test_a_stateful_request_passes_through_and_says_so(start, provider):
    client = Conversation("responses", previous_response_id="resp_0").user(note(0, 400))
    sent, response = client.raw, client.send(start(window_tokens=1000))
    assert provider.exchanges[0].raw == sent and response.headers["x-memex-action"] == "passthrough"


@pytest.mark.parametrize("stream", [False, True])
def test_a_follow_up_by_id_continues_from_the_last_hidden_round(start, provider, stream):
    http, client = start(window_tokens=WINDOW), Conversation("responses", stream=stream, store=True)
    page(client, http)
    says = iter([Say("", (SEARCH,)), Say("", (("read", {"path": "1"}), SEARCH)), Say("Done.")])
    provider.script = lambda exchange: next(says)
    client.user("Port?").send(http)
    last = provider.exchanges[-1].number
    client.fields["previous_response_id"], client.history = client.reply["id"], []
    client.results("text").send(http)
    sent = provider.exchanges[-1].body
    assert "previous_response_id" not in sent
    assert sorted(item["call_id"] for item in sent["input"][-2:]) == [f"call_{last}_0", f"call_{last}_1"]


def test_a_chain_passes_while_it_fits_and_is_paged_when_it_does_not(start, provider):
    http, client = start(window_tokens=WINDOW), Conversation("responses", store=True)
    client.history, provider.script, sent = [{"role": "developer", "content": "Use tabs."}], lambda _: Say("Noted."), []
    for number in range(16):
        sent.append(client.user(note(number)).raw)
        response = client.send(http)
        client.fields["previous_response_id"], client.history = client.reply["id"], []
    assert [seen.raw for seen in provider.exchanges[:4]] == sent[:4]
    assert all(seen.tokens <= WINDOW and "Use tabs." in seen.text for seen in provider.exchanges)
    session = f"/memex/v1/sessions/{response.headers['x-memex-session']}"
    assert len(http.get(f"{session}/messages").json()["messages"]) == 1 + 1 + 31
    http.delete(session)
    assert client.user("And?").raw == (client.send(http), provider.exchanges[-1].raw)[1]


def test_compact_is_relayed_and_a_websocket_is_told_to_use_http(start, provider):
    http, provider.script = start(), lambda exchange: (200, {"object": "response.compaction"}, {})
    assert http.post("/v1/responses/compact", json={"input": "x"}).json() == {"object": "response.compaction"}
    assert http.get("/v1/responses", headers={"upgrade": "websocket", "connection": "upgrade"}).status_code == 426


@pytest.mark.parametrize("model", ["claude-opus-5-5", "a-gateways-alias"])
def test_thinking_stays_valid_over_turns_tool_rounds_and_evictions(start, provider, model):
    http = start(window_tokens=WINDOW)
    client = Conversation("messages", model=model, thinking={"type": "enabled", "budget_tokens": 1024})
    provider.script = lambda exchange: Say("Noted.", (), "Hm.")
    chat_on(client, http, 20, first=100)
    assert not any("block_binding" in exchange.body["thinking"] for exchange in provider.exchanges)
    provider.script = Task(30)
    work(client, http)
    assert client.text == ANSWER
    provider.script = lambda exchange: Say("Noted.", (), "Hm.")
    chat_on(client, http, 12, first=200)
    assert messages_api.BETA in provider.exchanges[-1].headers["anthropic-beta"]
    assert provider.exchanges[-1].cached


def test_many_parallel_calls_do_not_lose_the_cache(start, provider):
    http, client = start(window_tokens=WINDOW), Conversation("messages")
    page(client, http)
    provider.script = lambda exchange: Say("", (("read", {"path": "1"}),) * 15)
    client.user("Go").send(http)
    client.results(*["ok"] * 15).send(http)
    assert "memory_search" in provider.exchanges[-2].tools
    assert provider.exchanges[-1].cached == provider.exchanges[-2].tokens


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
@pytest.mark.parametrize(("pixels", "fits"), [(700, True), (4000, False)])
def test_an_opened_page_comes_with_its_image_where_that_fits(start, provider, dialect, pixels, fits):
    url = png(pixels, pixels, 600)["image_url"]["url"]
    data = url.partition(",")[2]
    image = {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url, "detail": "auto"},
        "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    }[dialect]
    http, client = start(window_tokens=6000 if fits else 1500), Conversation(dialect)
    # A newer picture takes over as the subject.
    newer = json.loads(json.dumps(image).replace(data, png(20, 20, 10)["image_url"]["url"].partition(",")[2]))
    for content in ("Hello.", [image], [newer], *(f"{n} {'filler ' * 500}" for n in range(30))):
        client.user(content).send(http)
        if len(client.history) > 6 and data.encode() not in provider.exchanges[-1].raw:
            break
    assert data.encode() not in provider.exchanges[-1].raw
    answers = [Say("A chart."), Say("", (("memory_open", {"page_id": "2"}),))]
    provider.script = lambda _: answers.pop()
    client.user("Look again.").send(http)
    raw = provider.exchanges[-1].raw
    assert (client.text, data.encode() in raw, b"An image did not fit" in raw) == ("A chart.", fits, not fits)
