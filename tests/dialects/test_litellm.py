"""Chat clients reach Anthropic, Gemini and Bedrock in their own APIs, through the real LiteLLM."""

import json
import subprocess
import sys
from dataclasses import astuple
from importlib.util import find_spec
from itertools import pairwise

import pytest

from tests.dialects import messages_api
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.dialects.provider import unframe
from tests.dialects.task import ANSWER, Task, note
from tests.dialects.test_through_proxy import WINDOW, chat_on, work
from tests.support.chat import assistant, user

CLAUDE = "anthropic/claude-sonnet-4-5"
needs_litellm = pytest.mark.skipif(not find_spec("litellm"), reason="the litellm extra is not installed")


@pytest.fixture
def through(start, provider):
    def through(base_url=provider.url, settings=None, **policy):
        upstream = {"kind": "litellm", "base_url": base_url, "api_key": "the-key", **(settings or {})}
        return start({"main": upstream}, **policy)

    return through


def test_litellm_is_not_imported_until_it_is_used():
    code = "import sys, memex.proxy.server; sys.exit('litellm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.skipif(bool(find_spec("litellm")), reason="the litellm extra is installed")
def test_without_the_extra_the_error_says_what_to_install(through):
    assert ".[litellm]" in Conversation("chat", model=CLAUDE).user("Hi").post(through()).text


@needs_litellm
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "thinking", [{}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}], ids=["", "thinking"]
)
def test_a_chat_client_finishes_a_long_task_on_anthropic_with_caching(through, provider, stream, thinking):
    client, task = Conversation("chat", model=CLAUDE, stream=stream, **thinking), Task(36)

    def script(exchange):
        say = task(exchange)
        return say if "thinking" in exchange.body else Say(say.text, say.calls)

    provider.script = script
    work(client, through(window_tokens=WINDOW))
    assert client.text == ANSWER and "memory_" not in json.dumps(client.history)
    task.check(WINDOW)
    assert {(seen.path, seen.headers["x-api-key"]) for seen in task.seen} == {("/v1/messages", "the-key")}


@needs_litellm
@pytest.mark.parametrize(("dialect", "life"), [("chat", "5m"), ("responses", None), ("messages", "1h")])
def test_claude_is_cached_in_every_api_and_keeps_its_preamble_over_evictions(through, provider, dialect, life):
    fields = {"cache_control": {"type": "ephemeral", "ttl": life}} if life else {}
    client = Conversation(dialect, model="anthropic/claude-opus-4-8", system="Follow the rules. " * 400, **fields)
    http, provider.script = through(window_tokens=WINDOW), lambda _: Say("", (("read", {"path": "1"}),))
    client.user("Read on.").send(http)
    for number in range(14):
        client.results(note(number)).send(http)
    pairs = list(pairwise(provider.exchanges))
    assert all(new.cached == old.tokens for old, new in pairs if new.extends(old))
    evictions = [new for old, new in pairs if not new.extends(old) and new.tools == old.tools]
    assert evictions and all(seen.cached > 1600 for seen in evictions)
    assert all(bool(seen.written_long) == (life == "1h") for seen in provider.exchanges)


@needs_litellm
def test_a_clients_own_markers_get_no_fifth(through, provider):
    client = Conversation("chat", model=CLAUDE)
    client.user([{"type": "text", "text": word, "cache_control": {"type": "ephemeral"}} for word in "abcd"])
    client.send(through())
    assert len(messages_api.breakpoints(provider.exchanges[0].body)) == 4


@needs_litellm
@pytest.mark.parametrize("stream", [False, True])
def test_a_providers_refusal_keeps_its_status_and_retry_time(through, provider, stream):
    provider.script = lambda exchange: (429, messages_api.error("Slow down, the-key."), {"retry-after": "7"})
    response = Conversation("chat", model=CLAUDE, stream=stream).user("Hi").post(through())
    assert (response.status_code, response.headers["retry-after"], len(provider.exchanges)) == (429, "7", 1)
    assert "Slow down" in response.json()["error"]["message"] and "the-key" not in response.text


@needs_litellm
def test_an_overflow_is_recovered_from(through, provider):
    provider.context_tokens = WINDOW
    assert chat_on(Conversation("chat", model=CLAUDE), through(), 20).headers["x-memex-action"] == "paged"


@needs_litellm
def test_a_cut_stream_ends_in_an_error(through, provider):
    provider.before_event = lambda event: event["type"] != "content_block_stop"
    events = unframe(Conversation("chat", model=CLAUDE, stream=True).user("Hi").post(through()).content)
    assert "error" in events[-1]


@needs_litellm
def test_a_client_that_hangs_up_ends_the_providers_stream(through, provider):
    provider.script = lambda exchange: Say("word " * 2000)
    provider.before_event = lambda event: not provider.hung_up.wait(0.01)
    client = Conversation("chat", model=CLAUDE, stream=True).user("Hi")
    with through().stream("POST", client.route, content=client.raw, headers=client.headers) as response:
        next(response.iter_lines())
    assert provider.hung_up.wait(4)


@needs_litellm
def test_a_request_cannot_set_litellms_own_arguments(through, provider):
    own = {"api_base": f"{provider.url}/elsewhere", "api_key": "other", "mock_response": "Mocked."}
    client = Conversation("chat", model=CLAUDE, **own).user("Hi")
    client.send(through())
    assert client.text == "Fine."
    assert (provider.exchanges[0].path, provider.exchanges[0].headers["x-api-key"]) == ("/v1/messages", "the-key")


@needs_litellm
def test_a_model_of_no_known_provider_says_how_to_name_it(through):
    response = Conversation("chat", model="novel").user("Hi").post(through())
    assert response.status_code == 400 and "PROVIDER/MODEL" in response.text


@needs_litellm
@pytest.mark.parametrize("stream", [False, True])
def test_gemini_gets_its_thought_signature_back_in_a_hidden_round(through, provider, stream):
    def script(exchange):
        last = exchange.body["contents"][-1]["parts"][0]
        call = {
            "functionCall": {"name": "memory_search", "args": {"query": "staging port"}},
            "thoughtSignature": "c2ln",
        }
        part = call if last.get("text", "").startswith("Port?") else {"text": "Fine."}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 2, "totalTokenCount": 12}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        reply = {"candidates": [candidate], "usageMetadata": usage}
        return 200, iter([reply]) if "streamGenerateContent" in exchange.path else reply, {}

    provider.script, client = script, Conversation("chat", model="gemini-2.5-pro", stream=stream)
    http = through(provider.url + "beta", {"provider": "gemini"}, window_tokens=WINDOW)
    client.user("Keep my notes.").send(http)
    chat_on(client, http, 12)
    client.user("Port?").send(http)
    assert (client.text, client.calls) == ("Fine.", [])
    asked, answered = (content["parts"][0] for content in provider.exchanges[-1].body["contents"][-2:])
    assert asked["thoughtSignature"] == "c2ln" and "48213" in json.dumps(answered)
    assert provider.exchanges[-1].path.startswith("/v1beta/models/gemini-2.5-pro:")


@needs_litellm
@pytest.mark.parametrize("dialect", ["chat", "responses"])
@pytest.mark.parametrize("fields", [{}, {"cache_control": {"type": "ephemeral"}}], ids=["", "automatic"])
def test_bedrock_gets_a_signed_request_with_cache_points(start, provider, dialect, fields):
    usage = {"inputTokens": 10, "outputTokens": 2, "totalTokens": 12}
    reply = {"output": {"message": {"role": "assistant", "content": [{"text": "Fine."}]}}, "stopReason": "end_turn"}
    provider.script = lambda exchange: (200, {**reply, "usage": usage}, {})
    params = {"aws_region_name": "eu-west-1", "aws_access_key_id": "AKIDUMMY", "aws_secret_access_key": "dummy"}
    http = start({"main": {"kind": "litellm", "base_url": provider.url.removesuffix("/v1"), "params": params}})
    client = Conversation(dialect, model="bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0", **fields)
    client.history = [user("Hi"), assistant("Hello."), user("And?")]
    client.send(http, authorization="Bearer a-placeholder")
    [seen] = provider.exchanges
    assert client.text == "Fine." and seen.path.endswith("/converse")
    assert seen.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIDUMMY")
    assert "cachePoint" in seen.body["messages"][-1]["content"][-1]


@needs_litellm
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", ["responses", "messages"])
def test_the_other_apis_finish_a_long_task_on_an_upstream_that_speaks_only_chat(through, provider, dialect, stream):
    client, task = Conversation(dialect, model="local"), Task(36)
    provider.script = lambda exchange: Say(*astuple(task(exchange))[:2])
    http = through(settings={"provider": "openai"}, window_tokens=WINDOW)
    if stream:
        client.fields["stream"] = True
        response = client.user("Hello.").post(http)
        assert unframe(response.content)[-1]["type"] in ("response.completed", "message_stop")
    else:
        work(client, http)
        assert client.text == ANSWER and "memory_" not in json.dumps(client.history)
    assert {seen.path for seen in task.seen} == {"/v1/chat/completions"}
