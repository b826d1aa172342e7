"""Replies, errors and broken connections, in both directions."""

import asyncio
import json
import socket
import threading

import openai
import pytest
from starlette.responses import HTMLResponse, JSONResponse, StreamingResponse

from memex.evals.harness.scripted import Say, stream, tool_call
from tests.support.chat import error, function, in_turn, long_chat, post, user
from tests.support.process import eventually

CHUNK = b'data: {"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"Hi"}}]}\n\n'


def sdk(rig):
    return openai.OpenAI(base_url=f"{rig.url}/v1", api_key="sk-dummy", max_retries=0)


def drip(first=CHUNK, then=None):
    """A stream that sends `first`, and then `then` without end. `closed` is set when the proxy hangs up."""
    closed = threading.Event()

    async def produce():
        try:
            yield first
            while True:
                await asyncio.sleep(0 if then else 0.01)
                if then:
                    yield then
        finally:
            closed.set()

    return StreamingResponse(produce(), media_type="text/event-stream"), closed


@pytest.mark.parametrize("streaming", [False, True])
def test_the_openai_sdk_runs_a_long_task_with_tools(start, upstream, streaming):
    upstream.script = in_turn(*(Say(None, [tool_call(f"c{n}", "read", {"n": n})]) for n in range(20)), Say("Done."))
    client, history = sdk(start()).chat.completions, [user("Read everything.")]
    while True:
        if streaming:
            with client.stream(model="gpt-4o", messages=history, tools=[function("read")]) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = client.create(model="gpt-4o", messages=history, tools=[function("read")]).choices[0].message
        if not message.tool_calls:
            break
        history += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "text " * 400}]
    assert (message.content, len(history)) == ("Done.", 41)
    assert len(upstream.seen[-1].json["messages"]) < 20
    assert upstream.seen[-1].headers["authorization"] == "Bearer sk-dummy"


@pytest.mark.parametrize("history", [[user("hi")], [*long_chat(), user("hi")]], ids=["short", "paged"])
def test_a_stream_arrives_byte_for_byte_however_it_is_cut(start, upstream, history):
    raw = b": comment\r\n\r\n" + CHUNK.replace(b"Hi", "héllo 世界".encode()) + b"data: [DONE]\n\n"
    upstream.script = lambda seen: stream([raw[at : at + 1] for at in range(len(raw))])
    assert post(start(), history, stream=True).content == raw


def test_a_header_on_several_lines_keeps_every_value(start, upstream):
    post(start(), [user("Hi")], [("anthropic-beta", "one"), ("anthropic-beta", "two")])
    assert upstream.seen[-1].headers["anthropic-beta"] == "one, two"


def test_a_429_keeps_its_status_headers_and_body(start, upstream):
    limits = {"retry-after": "7", "x-ratelimit-remaining-tokens": "0", "x-should-retry": "true"}
    upstream.script = lambda seen: error(429, "Slow down", headers=limits)
    response = post(start(), [*long_chat(), user("hi")], stream=True)
    assert (response.status_code, response.content) == (429, error(429, "Slow down").body)
    assert limits.items() <= dict(response.headers).items()
    assert len(upstream.seen) == 1


@pytest.mark.parametrize("status", [200, 503])
def test_html_is_relayed_as_it_came(start, upstream, status):
    upstream.script = lambda seen: HTMLResponse("<h1>Gateway</h1>", status)
    response = post(start(), [*long_chat(), user("hi")])
    assert (response.status_code, response.text) == (status, "<h1>Gateway</h1>")


@pytest.mark.parametrize("how", ["close", "half an event", "reset", "silence"])
def test_a_stream_that_stops_ends_in_an_error_event(start, upstream, how):
    async def reset():
        yield CHUNK
        await asyncio.sleep(0.05)
        raise ConnectionResetError

    upstream.script = lambda seen: {
        "close": stream([CHUNK]),
        "half an event": stream([CHUNK, CHUNK[:30]]),
        "reset": StreamingResponse(reset(), media_type="text/event-stream"),
        "silence": drip()[0],
    }[how]
    rig = start({"upstreams": {"main": {"base_url": upstream.url, "read_timeout_s": 1}}})
    chunks = sdk(rig).chat.completions.create(model="m", messages=[user("hi")], stream=True)
    assert next(chunks).choices[0].delta.content == "Hi"
    with pytest.raises(openai.APIError, match="upstream 'main'"):
        next(chunks)


def test_a_client_that_hangs_up_cancels_the_upstream_request(start, upstream):
    answer, closed = drip()
    upstream.script = lambda seen: answer
    rig = start()
    with sdk(rig).chat.completions.create(model="m", messages=[user("hi")], stream=True) as chunks:
        next(chunks)
    assert closed.wait(20)
    eventually(lambda: 'status="499"' in rig.http.get("/metrics").text)


def test_a_client_that_stops_reading_is_dropped(start, upstream):
    answer, closed = drip(then=b": " + b"x" * 100_000 + b"\n\n")
    upstream.script = lambda seen: answer
    rig, body = start({"limits": {"client_timeout_s": 0.3}}), json.dumps({"model": "m", "messages": [user("hi")]})
    with socket.create_connection(("127.0.0.1", rig.http.base_url.port)) as client:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}"
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        assert closed.wait(20)
    eventually(lambda: rig.services.quotas.open_requests == 0)


def test_an_unreachable_upstream_is_a_502_that_says_which_and_why(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        rig = start({"upstreams": {"main": {"base_url": url}}})
        response = post(rig, [user("keep me")])
    message = response.json()["error"]["message"]
    assert response.status_code == 502 and "'main'" in message and url in message and "refused" in message.lower()
    assert "keep me" in rig.http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/messages").text


def test_an_upstream_that_never_answers_is_a_504_and_is_not_asked_again(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {"base_url": f"http://127.0.0.1:{silent.getsockname()[1]}", "read_timeout_s": 0.2}
        response = post(start({"upstreams": {"main": settings}}), [user("hi")])
        silent.accept()[0].close()
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert response.status_code == 504 and "read_timeout_s" in response.text


def test_other_routes_pass_through_to_the_configured_upstream_only(start, upstream):
    upstream.script = lambda seen: JSONResponse({"path": seen.path}, 201, {"set-cookie": "a=b"})
    rig, elsewhere = start(), {"x-memex-upstream": "http://127.0.0.1:1", "x-forwarded-host": "127.0.0.1:1"}
    assert rig.http.get("/v1/models?limit=2", headers=elsewhere).json() == {"path": "/v1/models"}
    assert rig.http.post("/v1/files", content=b"\xff\x00binary").status_code == 201
    first, second = upstream.seen
    assert (first.query, second.body) == ("limit=2", b"\xff\x00binary")
    assert "x-memex-upstream" not in first.headers and "cookie" not in second.headers
    assert rig.http.get("/v1/%2e%2e/admin").status_code == 400


@pytest.mark.parametrize("path", ["/chat/completions", "/v1/v1/chat/completions", "/v1//chat/completions/"])
def test_a_base_url_with_or_without_v1_works(start, upstream, path):
    response = start().http.post(path, json={"model": "m", "messages": [*long_chat(), user("hi")]})
    assert (response.headers["x-memex-action"], upstream.seen[0].path) == ("paged", "/v1/chat/completions")


BAD = [
    (b"{not json", None),
    (b"\xff\xfe", None),
    (b"[]", None),
    (b"[" * 100_000, None),
    (b'{"messages":[{"role":"user","content":"a","x":' + b"[" * 5000 + b"]" * 5000 + b"}]}", None),
    ({}, "messages"),
    ({"messages": "hi"}, "messages"),
    ({"messages": []}, "messages"),
    ({"messages": [{"role": "system", "content": 1}, user("a")]}, "messages[0].content"),
    ({"messages": [{"role": "system", "content": ""}, user("a"), {"content": "b"}]}, "messages[2].role"),
    ({"messages": [user("a"), 7]}, "messages[1]"),
    ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
    ({"messages": [user("a"), {"role": "tool", "content": "b"}]}, "messages[1].tool_call_id"),
    ({"messages": [user("a")], "stream": "yes"}, "stream"),
    ({"messages": [user("a")], "tools": [1]}, "tools[0]"),
    ({"messages": [user("a")], "model": "m" * 9999}, "model"),
    ({"messages": [user("a")] * 11}, "messages"),
]


def test_a_malformed_request_gets_a_400_that_names_the_field_and_stores_nothing(start, upstream):
    rig = start({"limits": {"max_messages": 10}})
    for body, param in BAD:
        response = rig.http.post("/v1/chat/completions", content=body if isinstance(body, bytes) else json.dumps(body))
        found = response.json()["error"]
        assert (response.status_code, found["type"]) == (400, "invalid_request_error"), body
        assert param is None or found["param"] == param
    assert upstream.seen == [] and rig.services.engine.archive.tenants() == []
