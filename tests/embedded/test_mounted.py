"""The ASGI app, mounted in a host's FastAPI on a real socket."""

from contextlib import ExitStack

import httpx
import openai
import pytest
import uvicorn
from fastapi import FastAPI

import memex
from memex.proxy.server import listen, run_thread, url_of
from tests.dialects.model import Say
from tests.support.chat import long_chat, user

KEY = "The spare key is under the blue flowerpot."
LOGINS = {"Bearer anns-login": "ann", "Bearer bobs-login": "bob"}
HELLO = {"model": "gpt-5", "messages": [user("Hello.")]}


async def identify(request):
    return LOGINS.get(request.headers.get("authorization"))


@pytest.fixture
def mount(embed, provider):
    """Returns the middleware, and a client for the path at which it is mounted."""
    with ExitStack() as stack:

        def serve(identify=None, **settings):
            upstreams = {"main": {"base_url": provider.url, "api_key": "operators-key"}}
            middleware, host = embed({"upstreams": upstreams, **settings}, window_tokens=3000), FastAPI()
            host.middleware("http")(lambda request, call_next: call_next(request))
            host.mount("/api/llm", middleware.asgi_app(identify))
            sock = stack.enter_context(listen("127.0.0.1", 0))
            stack.enter_context(run_thread(uvicorn.Server(uvicorn.Config(host, log_config=None)), sock))
            return middleware, stack.enter_context(httpx.Client(base_url=f"{url_of(sock)}/api/llm", trust_env=False))

        yield serve


def test_the_hosts_user_streams_a_paged_chat_with_the_memory_tools(mount, provider):
    def script(exchange):
        found = exchange.answered("memory_search")
        return Say(calls=(("memory_search", {"query": "flowerpot"}),)) if found is None else Say(str(KEY in found))

    provider.script, (_, http) = script, mount(identify)
    client = openai.OpenAI(base_url=f"{http.base_url}v1", api_key="anns-login")
    history = [*long_chat(facts={4: KEY}), user("Go on.")]
    chunks = list(client.chat.completions.create(model="gpt-5", messages=history, stream=True))
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "True"
    assert "memory_" not in repr(chunks) and all(seen.tokens <= 3000 for seen in provider.exchanges)


def test_an_end_user_is_whom_the_host_names_and_the_hosts_secrets_stay_with_it(mount, provider):
    middleware, http = mount(lambda request: LOGINS.get(request.headers.get("authorization")))
    middleware.archive.pin("The merger is in May.", workspace="board")
    claims = {"x-memex-user": "bob", "x-memex-workspace": "board", "x-memex-session": "chat"}
    secrets = {"authorization": "Bearer anns-login", "cookie": "sid=anns-login", "x-csrf-token": "anns-login"}
    http.post("/v1/chat/completions", json=HELLO | {"user": "bob"}, headers=claims | secrets).raise_for_status()
    assert [(one.name, one.user, one.workspace) for one in middleware.archive.sessions()] == [("chat", "ann", None)]
    (seen,) = provider.exchanges
    assert seen.headers["authorization"] == "Bearer operators-key"
    assert "anns-login" not in repr(seen.headers) and "merger" not in seen.text


def test_an_end_user_may_only_chat_and_a_stranger_not_even_that(mount, provider):
    _, http = mount(identify, admin_key="admins-key")
    ann, admin = {"authorization": "Bearer anns-login"}, {"x-memex-key": "admins-key"}
    assert http.post("/v1/chat/completions", json=HELLO).status_code == 401
    assert http.post("/v1/chat/completions", content=b"{}", headers=ann).status_code == 400
    for path in ("/v1/files", "/w/board/v1/models", "/memex/v1/sessions", "/memex/v1/status", "/metrics"):
        assert http.get(path, headers=ann).status_code == 403, path
    assert http.post("/mcp", json={}, headers=ann).status_code == 403
    assert not provider.exchanges
    assert http.get("/memex/v1/sessions", headers=admin).json()["total"] == 0


def test_with_keys_it_is_the_whole_server_under_a_path(mount):
    _, http = mount(tenants={"default": {"keys": ["tenants-key"]}})
    assert http.post("/v1/chat/completions", json=HELLO).status_code == 401
    assert http.get("/metrics").status_code == 401
    http.headers["authorization"] = "Bearer tenants-key"
    http.post("/w/home/v1/chat/completions", json=HELLO, headers={"x-memex-session": "a/b c"}).raise_for_status()
    assert http.get("/memex/v1/sessions/a%2Fb%20c/export").json()["session"]["workspace"] == "home"
    page = http.get("/", follow_redirects=True)
    assert page.url.path == "/api/llm/dashboard" and http.get("/dashboard/app.js").is_success


def test_a_client_that_leaves_stops_the_provider(mount, provider, held_stream):
    _, http = mount(identify)
    ann = {"authorization": "Bearer anns-login"}
    with http.stream("POST", "/v1/chat/completions", json=HELLO | {"stream": True}, headers=ann) as reply:
        assert next(reply.iter_lines()).startswith("data: ")
    held_stream.set()
    assert provider.hung_up.wait(20)


def test_an_app_that_would_be_open_to_all_or_has_no_provider_is_not_made(embed, provider):
    with pytest.raises(memex.MemexError, match="identify"):
        embed({"upstreams": {"main": {"base_url": provider.url}}}).asgi_app()
    with pytest.raises(memex.MemexError, match="upstreams"):
        embed().asgi_app(identify)
