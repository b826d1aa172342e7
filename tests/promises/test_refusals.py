"""No conversation is stuck on a refusal that Memex caused, and local servers' windows are learnt."""

import base64
import json
import logging

import pytest
from starlette.responses import JSONResponse

from memex.evals.harness.scripted import Say as Reply
from memex.evals.harness.scripted import tool_call
from tests.dialects.conversation import READ, Conversation
from tests.dialects.model import Say
from tests.dialects.provider import APIS
from tests.support.chat import assistant, error, long_chat, post, prose, size, tool_names, user


def refuse(dialect, message="This is not allowed here.", status=400):
    return status, APIS[dialect].error(message), {}


def paged_chat(world, dialect, **fields):
    world.start(1).provider.script = lambda _: Say(prose(world.rng, 60))
    chat = Conversation(dialect, **fields)
    for number in range(26):
        _, (seen,) = world.send(chat.user(f"It is day {number} of the {prose(world.rng, 50)}."))
    assert "<memex-catalog>" in seen.text
    return chat


def test_a_refused_view_gives_way_to_a_plain_one_that_later_requests_extend(world, dialect):
    chat = paged_chat(world, dialect)
    world.provider.script = lambda seen: refuse(dialect) if "<memex-" in seen.text else Say("Fine.")
    response, (_, plain) = world.send(chat.user("Go on."))
    assert (response.headers["x-memex-degraded"], world.break_reason(response)) == ("view", "upstream_refused")
    assert plain.tokens <= 3000 and "It is day 0 " in plain.text and plain.tools == ["read"]
    _, (after,) = world.start().send(chat.user("And on."))
    assert after.extends(plain)


def test_where_a_plain_view_is_refused_too_the_clients_own_request_goes(world, dialect):
    chat = paged_chat(world, dialect)
    whole = chat.user("Go on.").raw
    world.provider.script = lambda seen: (
        Say("Fine.") if "It is day 9 " in seen.text and "<memex-" not in seen.text else refuse(dialect)
    )
    response, (*_, last) = world.send(chat)
    assert (response.headers["x-memex-degraded"], json.loads(last.raw)) == ("view", json.loads(whole))


@pytest.mark.parametrize(("param", "tries"), [(None, 3), ("temperature", 1)])
def test_the_clients_own_error_comes_back_and_costs_no_epoch(world, param, tries):
    chat, script = paged_chat(world, "chat"), world.provider.script
    before, body = world.provider.exchanges[-1], {"error": {"message": "No.", "param": param}}
    world.provider.exchanges.clear()
    world.provider.script = lambda _: (400, body, {})
    response = chat.user("Go on.").post(world.rig.http)
    assert (response.status_code, response.json(), len(world.provider.exchanges)) == (400, body, tries)
    assert "x-memex-degraded" not in response.headers
    world.provider.script = script
    assert world.send(chat)[1][0].extends(before)


WORDINGS = [
    "Trying to keep the first 3000 tokens when context the overflows. However, the model is loaded with context length"
    " of only 2048 tokens, which is not enough.",
    "The number of tokens to keep from the initial prompt is greater than the context length"
    " (n_keep: 3000 >= n_ctx: 2048).",
    "Cannot truncate prompt with n_keep (3000) >= n_ctx (2048)",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 2048. Given: 3000 `inputs` tokens and 9",
    "Input validation error: `inputs` must have less than 2048 tokens. Given: 3000",
    "input length (3000 tokens) exceeds the model's maximum context length (2048 tokens)",
]


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_local_servers_wording_teaches_its_window(start, upstream, wording):
    rig, history = start(window_tokens=64_000), [*long_chat(24), user("And?")]
    upstream.script = lambda seen: error(400, wording) if size(seen.json) > 2048 else Reply()
    assert post(rig, history, model="local").status_code == 200
    assert post(rig, [user("Another."), *history[2:]], model="local").status_code == 200
    assert len(upstream.seen) == 3


@pytest.mark.parametrize("kind", ["chat", "responses"])
def test_an_overflow_inside_a_stream_is_recovered_before_the_client_sees_it(world, kind):
    chat, failure = paged_chat(world, kind, stream=True), {"code": "context_length_exceeded", "message": "Too long."}
    opening = {"type": "response.created", "response": {"instructions": "x" * 5000}}
    failed = {"type": "response.failed", "response": {"instructions": "x" * 5000, "error": failure}}
    limit = world.provider.exchanges[-1].tokens
    events = [opening, failed] if kind == "responses" else [{"error": failure}]
    world.provider.script = lambda seen: (200, iter(events), {}) if seen.tokens > limit else Say("Fine.")
    response, (_, second) = world.send(chat.user("Go on."))
    assert chat.text == "Fine." and second.tokens <= limit and b"Too long" not in response.content


def usage(prompt_tokens):
    return Reply(usage={"prompt_tokens": prompt_tokens, "completion_tokens": 1})


def test_a_prompt_that_was_cut_in_silence_shows_and_teaches_for_a_while(start, upstream):
    rig, history = start(window_tokens=64_000), [*long_chat(90), user("And?")]
    upstream.script = lambda seen: usage(min(size(seen.json), 4017))
    assert post(rig, history, model="local").headers["x-memex-budget"] == "over; the upstream cut it to 4096 tokens"
    assert post(rig, [*history, assistant("OK."), user("So?")], model="local").headers["x-memex-budget"] == "ok"
    assert size(upstream.seen[-1].json) < 4017
    rig.services.engine.model_limits.doubt_s = 0
    assert post(rig, [user("Another."), *history[2:]], model="local").headers["x-memex-action"] == "passthrough"


@pytest.mark.parametrize("cut_at", [None, 4017])
def test_a_server_that_always_counts_less_shrinks_the_window_only_if_it_also_cuts(start, upstream, cut_at):
    rig, history = start(window_tokens=64_000), long_chat(200)
    upstream.script = lambda seen: usage(min(int(0.55 * size(seen.json)), cut_at or 10**6))
    budgets = [post(rig, history[:end], model="local").headers["x-memex-budget"] for end in range(11, 400, 6)]
    assert set(budgets) == {"ok", *(["over; the upstream cut it to 4096 tokens"] if cut_at else [])}


def test_a_server_that_reports_only_what_was_not_cached_shrinks_no_window(start, upstream):
    rig, history, sizes = start(window_tokens=64_000), long_chat(130), [0]
    upstream.script = lambda seen: sizes.append(size(seen.json)) or usage(sizes[-1] - sizes[-2])
    actions = [post(rig, history[:end], model="local").headers["x-memex-action"] for end in (120, 180, 240)]
    assert actions == ["passthrough"] * 3


def test_a_server_that_counts_tools_and_old_reasoning_as_less_shrinks_no_window(start, upstream):
    rig, upstream.script = start(window_tokens=64_000), lambda _: usage(3900)
    tools = [{"type": "function", "function": {"name": "read", "description": "word " * 6000}}]
    history = [{**m, "reasoning_content": "hm " * 300} if m["role"] == "assistant" else m for m in long_chat(26)]
    assert post(rig, [*history, user("And?")], model="local", tools=tools).headers["x-memex-budget"] == "ok"


LOADED = {
    "ollama": ("/api/ps", {"models": [{"name": "local:latest", "context_length": 2048}]}),
    "lmstudio": ("/api/v0/models", {"data": [{"id": "other"}, {"id": "local", "loaded_context_length": 2048}]}),
    "llamacpp": ("/props", {"default_generation_settings": {"n_ctx": 2048}}),
}


@pytest.mark.parametrize("kind", LOADED)
def test_a_local_server_is_asked_for_its_window_and_the_cap_is_logged(start, upstream, kind, caplog):
    path, card = LOADED[kind]

    upstream.script = lambda seen: Reply() if seen.method == "POST" else JSONResponse(card if seen.path == path else {})
    local = {"kind": kind, "base_url": upstream.url.removesuffix("/v1"), "warm_up": False}
    with caplog.at_level(logging.WARNING):
        rig = start({"upstreams": {"main": local}, "tenants": {kind: {"keys": ["k"]}}}, window_tokens=64_000)
        assert post(rig, [*long_chat(40), user("And?")], {"x-memex-key": "k"}, model="local").status_code == 200
    sizes = [size(seen.json) for seen in upstream.seen if seen.method == "POST"]
    assert sizes[0] < 2048 and len(sizes) == 1 and "caps window_tokens" in caplog.text


def screenshots(count, megabytes):
    image = {"type": "base64", "media_type": "image/png"}
    data = base64.b64encode(b"\x89PNG" + bytes(12) + (200).to_bytes(4) * 2 + bytes(int(megabytes * 786_000))).decode()
    turn = [{"type": "text", "text": "Look."}, {"type": "image", "source": {**image, "data": data}}]
    return [message for _ in range(count) for message in (user(turn), assistant("Seen."))]


def test_images_that_fit_the_window_leave_when_they_pass_the_providers_bytes(world):
    world.settings = {"models": {"claude*": {"max_request_mib": 2}}}
    world.start(window_tokens=64_000).provider.script = lambda _: Say("Fine.")
    chat = Conversation("messages")
    chat.history = screenshots(9, 0.3)
    _, (seen,) = world.send(chat.user("And?"))
    assert 300_000 < len(seen.raw) < 2 << 20


def test_a_413_teaches_the_limit_in_bytes(world):
    world.start(window_tokens=64_000)
    world.provider.script = lambda seen: (
        refuse("messages", "Too big.", 413) if len(seen.raw) > 1 << 20 else Say("Fine.")
    )
    chat = Conversation("messages")
    chat.history = screenshots(20, 0.1)
    world.send(chat.user("And?"))
    assert len(world.send(chat.user("So?"))[1]) == 1
    world.rig.services.engine.model_limits.doubt_s, world.provider.script = 0, lambda _: Say("Fine.")
    chat.history = [user("Another."), *screenshots(20, 0.1)[1:]]
    assert world.send(chat.user("And?"))[0].headers["x-memex-action"] == "passthrough"


def test_deferred_tools_take_no_room(world):
    tools = [
        {"name": f"t{n}", "description": prose(world.rng, 200), "input_schema": READ, "defer_loading": True}
        for n in range(300)
    ]
    chat = Conversation("messages")
    chat.fields["tools"] += tools
    sent = chat.user("Hello.").raw
    response, (seen,) = world.start().send(chat)
    assert (seen.raw, response.headers["x-memex-budget"]) == (sent, "ok")


def test_a_gateway_that_refuses_the_thinking_setting_gets_the_view_without_it(world):
    chat = Conversation("messages").user("Read on.")
    says = Say("", [("read", {"path": "a"})], "Hm.")
    world.start().provider.script = lambda _: says
    answer, refused = world.provider.answer, []

    def gateway(path, headers, raw):
        if b"block_binding" in raw:
            refused.append(raw)
            return refuse("messages", "thinking.block_binding: Extra inputs are not permitted")
        body = json.loads(raw) | {"thinking": {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}}
        return answer(path, headers | {"anthropic-beta": APIS["messages"].BETA}, json.dumps(body).encode())

    world.provider.answer = gateway
    for _ in range(12):
        response, _ = world.send(chat)
        chat.results(prose(world.rng, 400))
    assert len(refused) == 1 and response.headers["x-memex-action"] == "paged"


def test_a_fault_that_mentions_a_function_teaches_nothing(start, upstream):
    rig, history = start(), [*long_chat(), user("And?")]
    upstream.script = lambda _: error(500, "Error in function handle()")
    assert post(rig, history).status_code == 500 and len(upstream.seen) == 1


@pytest.mark.parametrize(
    ("wording", "for_the_model"),
    [
        ("This model does not support tools.", True),
        ("Function calling is not enabled for this model.", True),
        ("messages.4: a tool result is malformed.", False),
        ("tools[1].function.parameters: 'enum' is not supported.", False),
    ],
)
def test_only_a_plain_statement_takes_the_tools_from_other_sessions(start, upstream, wording, for_the_model):
    rig, history = start(), [*long_chat(), user("And?")]
    upstream.script = lambda seen: error(400, wording) if tool_names(seen) else Reply()
    assert post(rig, history).status_code == post(rig, [*history, assistant("OK."), user("So?")]).status_code == 200
    assert [bool(tool_names(seen)) for seen in upstream.seen] == [True, False, False]
    upstream.script = lambda _: Reply()
    post(rig, [user("Another."), *history[2:]])
    assert bool(tool_names(upstream.seen[-1])) != for_the_model


def test_a_limit_that_no_refusal_names_is_tried_again_later(start, upstream):
    rig, history = start(window_tokens=64_000), [*long_chat(40), user("And?")]
    limit = len(json.dumps(history)) * 0.9
    upstream.script = lambda seen: (
        error(400, "The input is too long.") if len(json.dumps(seen.json)) > limit else Reply()
    )
    assert post(rig, history, model="local").headers["x-memex-action"] == "paged"
    upstream.script = lambda _: Reply()
    assert post(rig, [user("Another."), *history[2:]], model="local").headers["x-memex-action"] == "paged"
    rig.services.engine.model_limits.doubt_s = 0
    assert post(rig, [user("A third."), *history[2:]], model="local").headers["x-memex-action"] == "passthrough"


def test_a_model_that_binds_its_thinking_against_its_spec_is_refused_once(world):
    world.settings = {"models": {"claude*": {"binds_thinking": False}}}
    world.start().provider.script = lambda _: Say("", [("read", {"path": "a"})], "Hm.")
    chat = Conversation("messages").user("Read on.")
    for _ in range(14):
        response, _ = world.send(chat)
        chat.results(prose(world.rng, 400))
        assert "x-memex-degraded" not in response.headers
    assert "signature" in world.provider.refusals.pop()


@pytest.mark.parametrize(("effort", "offered"), [("none", True), ("low", False), (None, False)])
def test_a_newer_gpt_gets_tools_on_chat_only_while_it_does_not_reason(world, effort, offered):
    paged_chat(world, "chat", model="gpt-6.2-sol", tools=False, reasoning_effort=effort)
    assert ("memory_search" in world.provider.exchanges[-1].tools) == offered


def test_a_refusal_of_tools_holds_for_one_dialect(world):
    chats = {kind: paged_chat(world, kind) for kind in ("chat", "responses")}
    no_tools = refuse("chat", "Function tools are not supported here.")
    world.provider.script = lambda seen: (
        no_tools if "chat" in seen.path and "memory_search" in seen.tools else Say("Hi.")
    )
    offered = ["memory_search" in world.send(chat.user("Go on."))[1][-1].tools for chat in chats.values()]
    assert offered == [False, True]


def test_a_model_that_searches_on_its_last_round_still_answers(start, upstream):
    search = Reply(None, [tool_call("c", "memory_search", {"query": "river"})])
    upstream.script = lambda seen: search if tool_names(seen) else Reply("Here it is.")
    reply = post(start(max_tool_rounds=1), [*long_chat(), user("And?")])
    assert reply.json()["choices"][0]["message"]["content"] == "Here it is." and len(upstream.seen) == 3


@pytest.mark.parametrize("stream", [False, True])
def test_geminis_signature_goes_with_the_first_call_that_the_client_sees(start, upstream, stream):
    signed = tool_call("a", "memory_search", {"query": "river"}) | {
        "extra_content": {"google": {"thought_signature": "s1"}}
    }
    upstream.script = lambda _: Reply(None, [signed, tool_call("b", "shell", {})])
    reply = post(start(), [*long_chat(), user("And?")], stream=stream)
    assert "memory_search" not in reply.text and reply.text.count('"s1"') == 1


def test_a_window_can_be_set_by_model(start, upstream):
    rig, history = start({"models": {"big*": {"window_tokens": 32_000}}}), [*long_chat(), user("And?")]
    assert [post(rig, history, model=name).headers["x-memex-action"] for name in ("big-1", "small")] == [
        "passthrough",
        "paged",
    ]


def test_a_running_program_stays_for_its_calls(world):
    chat, caller = Conversation("responses").user("Run it."), {"type": "program", "caller_id": "prog"}
    chat.history.append({"type": "program", "id": "p1", "call_id": "prog", "code": "await all()", "fingerprint": "f"})
    for n in range(20):
        call = {"type": "function_call", "call_id": f"c{n}", "name": "read", "arguments": "{}"} | (
            {"caller": caller} if n in (0, 19) else {}
        )
        chat.history += [call, {"type": "function_call_output", "call_id": f"c{n}", "output": prose(world.rng, 400)}]
    world.start().provider.script = lambda _: Say("Done.")
    _, (seen,) = world.send(chat)
    assert "<memex-catalog>" in seen.text and "await all()" in json.dumps(seen.body["input"][1:3])


def test_the_result_of_a_programs_call_takes_no_cache_marker(world):
    chat = paged_chat(world, "messages")
    use = {"type": "tool_use", "id": "c", "name": "read", "input": {}, "caller": {"type": "code", "tool_id": "s"}}
    running = {"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}}
    chat.user("Run it.").history += [
        assistant([running, use]),
        user([{"type": "tool_result", "tool_use_id": "c", "content": "7"}]),
    ]
    _, (seen,) = world.send(chat)
    assert b"cache_control" in seen.raw and "cache_control" not in json.dumps(seen.body["messages"][-1])
