"""The HTTP clients, in the makers' SDKs, against a provider on a real socket."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest

import memex
from tests.dialects.cli_sandbox import free_port
from tests.dialects.model import Say
from tests.dialects.provider import Provider
from tests.dialects.task import ANSWER, PROMPT, Task, note
from tests.support.chat import user
from tests.support.process import environment, eventually

WINDOW, STEPS = 6000, 36
RULES = "Be careful. " * 100
"""Providers cache no prompt under 1,024 tokens."""
HELLO = {"model": "gpt-5", "messages": [user("Hello.")]}


def sdk(middleware, url, **options):
    return openai.OpenAI(
        base_url=url, api_key="own-key", http_client=middleware.http_client(), max_retries=0, **options
    )


def async_sdk(middleware, url):
    return openai.AsyncOpenAI(
        base_url=url, api_key="own-key", http_client=middleware.async_http_client(), max_retries=0
    )


async def test_async_anthropic_streams_a_task_of_three_windows_with_the_memory_tools(embed, provider):
    @anthropic.beta_async_tool(name="read")
    async def reader(path: str) -> str:
        """Read a note."""
        return note(int(path))

    provider.script, http = Task(STEPS), embed(window_tokens=WINDOW).async_http_client()
    client = anthropic.AsyncAnthropic(base_url=provider.url.removesuffix("/v1"), api_key="own-key", http_client=http)
    runner = client.beta.messages.tool_runner(
        model="claude-opus-5", max_tokens=4000, system=RULES, tools=[reader], messages=[user(PROMPT)], stream=True
    )
    replies = [await stream.get_final_message() async for stream in runner]
    assert replies[-1].content[-1].text == ANSWER and "memory_" not in repr(replies)
    assert "own-key" in repr(provider.exchanges[-1].headers)
    provider.script.check(WINDOW)


async def test_one_middleware_serves_every_api_from_threads_and_loops_at_once(embed, provider):
    middleware = embed()
    claude = anthropic.Anthropic(
        base_url=provider.url.removesuffix("/v1"), api_key="own-key", http_client=middleware.http_client()
    )

    def ask_claude():
        with middleware.conversation("chat", user="ann"):
            return claude.messages.create(model="claude-opus-5", max_tokens=99, messages=[user("Hi.")]).content[0].text

    async def ask_gpt(name):
        with middleware.conversation(user=name), middleware.conversation("chat", workspace="Büro"):
            stream = await async_sdk(middleware, provider.url).responses.create(model="gpt-5", input="Hi.", stream=True)
        return [event async for event in stream][-1].response.output_text

    elsewhere = asyncio.to_thread(asyncio.run, ask_gpt("Zoë"))
    assert await asyncio.gather(asyncio.to_thread(ask_claude), ask_gpt("bob"), elsewhere) == ["Fine."] * 3
    found = {(one.name, one.user, one.workspace) for one in await middleware.archive.aio.sessions()}
    assert found == {("chat", "ann", None), ("chat", "bob", "Büro"), ("chat", "Zoë", "Büro")}
    assert not [name for seen in provider.exchanges for name in seen.headers if name.startswith("x-memex")]


def test_a_request_and_its_key_go_exactly_where_the_sdk_addressed_them(embed, provider):
    with Provider() as configured:
        upstreams = {"main": {"base_url": configured.url, "api_key": "operators-key"}}
        middleware, bare = embed({"upstreams": upstreams}), provider.url.removesuffix("/v1")
        sdk(middleware, bare, default_query={"team": "a b"}).chat.completions.create(**HELLO)
        azure = {"azure_endpoint": bare, "api_version": "2026-01-01", "api_key": "own-key"}
        openai.AzureOpenAI(**azure, http_client=middleware.http_client()).chat.completions.create(**HELLO)
        openai.OpenAI(base_url=bare, api_key="own-key").chat.completions.create(**HELLO)
    ours, from_azure, direct = provider.exchanges
    assert (ours.path, ours.headers["authorization"]) == ("/chat/completions?team=a+b", "Bearer own-key")
    assert from_azure.path == "/openai/deployments/gpt-5/chat/completions?api-version=2026-01-01"
    assert from_azure.headers["api-key"] == "own-key"
    assert ours.raw == direct.raw and not configured.exchanges


def test_the_environments_outbound_proxy_is_used_as_the_sdk_would(embed, provider, monkeypatch):
    with Provider() as outbound:
        monkeypatch.setenv("http_proxy", outbound.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "localhost")
        middleware = embed()
        for url in (provider.url, provider.url.replace("127.0.0.1", "localhost")):
            sdk(middleware, url).chat.completions.create(**HELLO)
    assert [seen.path for seen in outbound.exchanges] == [f"{provider.url}/chat/completions"]
    assert len(provider.exchanges) == 1


def test_other_routes_go_straight_to_the_provider_and_open_no_archive(embed, provider, tmp_path):
    provider.script = lambda exchange: (200, {"data": [{"embedding": [0.5], "index": 0}]}, {})
    client = sdk(embed(), provider.url, default_headers={"x-memex-user": "ann"})
    assert client.embeddings.create(model="small", input="heron").data[0].embedding == [0.5]
    assert "x-memex-user" not in provider.exchanges[0].headers and not (tmp_path / "data").exists()


def test_a_stream_arrives_as_it_is_written_and_closing_it_hangs_up(embed, provider, held_stream):
    with sdk(embed(), provider.url).chat.completions.create(**HELLO, stream=True) as stream:
        assert next(stream).choices
    held_stream.set()
    assert provider.hung_up.wait(20)


@pytest.mark.parametrize("ending", ["the SDK's timeout", "a cancelled task"])
async def test_a_caller_who_gives_up_hangs_up(embed, provider, held_stream, ending):
    middleware, timeout = embed(), 1 if "SDK" in ending else None

    async def read_all():
        client = async_sdk(middleware, provider.url)
        return [chunk async for chunk in await client.chat.completions.create(**HELLO, stream=True, timeout=timeout)]

    async with middleware:
        reading = asyncio.create_task(read_all())
        await asyncio.to_thread(eventually, lambda: provider.exchanges or reading.done())
        if timeout is None:
            reading.cancel()
        with pytest.raises((openai.APITimeoutError, httpx2.ReadTimeout) if timeout else asyncio.CancelledError):
            await reading
        held_stream.set()
        # On a busy machine the timeout may come before the request has left.
        assert not provider.exchanges or await asyncio.to_thread(provider.hung_up.wait, 20)


def test_errors_reach_the_caller_as_the_sdks_own_with_their_cause(embed, provider):
    middleware = embed()
    client = sdk(middleware, provider.url)
    provider.script = lambda exchange: (429, {"error": {"message": "Slow down."}}, {"retry-after": "7"})
    with pytest.raises(openai.RateLimitError, match="Slow down") as limited:
        client.chat.completions.create(**HELLO)
    assert limited.value.response.headers["retry-after"] == "7"
    with pytest.raises(openai.BadRequestError, match=r"messages\[0\]"):
        client.chat.completions.create(model="gpt-5", messages=[{"content": "no role"}])
    with pytest.raises(openai.InternalServerError, match="in use"):
        sdk(embed(), provider.url).chat.completions.create(**HELLO)
    with pytest.raises(memex.MemexError, match="'user'"), middleware.conversation("chat", user=""):
        pass
    middleware.close()
    with pytest.raises(openai.InternalServerError, match="closed"):
        client.chat.completions.create(**HELLO)


def test_a_host_whose_tests_start_it_again_and_again_keeps_its_client(embed, provider):
    middleware = embed()
    client = sdk(middleware, provider.url)
    for chat in ("one", "two"):
        with middleware, middleware.conversation(chat):
            client.chat.completions.create(**HELLO)
            names = [one.name for one in middleware.archive.sessions()]
    assert names == ["two", "one"]


def test_closing_lets_an_open_request_finish(embed, provider):
    asked, closing, middleware = threading.Event(), threading.Event(), embed()
    provider.script = lambda exchange: (asked.set(), closing.wait(20), Say("Late."))[-1]
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(lambda: sdk(middleware, provider.url).chat.completions.create(**HELLO))
        assert asked.wait(20)
        threading.Timer(0.1, closing.set).start()
        middleware.close()
        assert reply.result().choices[0].message.content == "Late."


def test_a_program_that_never_closes_it_is_told_of_faults_and_exits_with_the_reply_archived(provider, tmp_path):
    program = f"""
import memex
http = memex.Middleware("data", config={{"index": {{"encoder": None}}}}).http_client()
http.post("{provider.url}/chat/completions", json={HELLO}, headers={{"x-memex-session": "chat"}}).raise_for_status()
assert http.post("http://127.0.0.1:{free_port()}/v1/chat/completions", json={HELLO}).status_code == 502
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment(), capture_output=True)
    (warning,) = done.stderr.decode().splitlines()
    assert done.returncode == 0 and warning.startswith("Memex: request not served") and "refused" in warning
    with memex.Archive(tmp_path / "data", config={"index": {"encoder": None}}) as archive:
        assert [message["content"] for message in archive.messages("chat")] == ["Hello.", "Fine."]
