"""Parsing, reading, editing and rendering in the Responses and Messages dialects."""

import json
import random
from dataclasses import replace

import pytest

from memex.config.model_specs import resolve_spec
from memex.dialects import DIALECTS
from memex.dialects.base import Changes, Tool
from memex.errors import BadInput, Unauthorized
from memex.policies import tokens
from memex.policies.messages import Entry
from memex.policies.pages import paginate
from memex.policies.views import Edit
from tests.dialects import messages_api
from tests.dialects.conversation import Conversation
from tests.support import openai_schema

MESSAGES, RESPONSES = DIALECTS["messages"], DIALECTS["responses"]
CLAUDE = Changes(resolve_spec("claude-opus-5", {}))
PLAIN = Changes(resolve_spec("gpt-5", {}))
OURS = (Tool("memory_search", "Search.", {"type": "object"}),)
MARK = {"cache_control": {"type": "ephemeral"}}
VERSION = {"anthropic-version": "2023-06-01"}
USER = {"role": "user", "content": "Hi"}


def raw(value):
    return json.dumps(value).encode()


def text(words, **more):
    return {"type": "text", "text": words, **more}


def rendered(dialect, body, changes, keep=slice(None)):
    request = dialect.parse(raw(body))
    return json.loads(dialect.render(request, request.messages[keep], changes).body)


@pytest.mark.parametrize(
    ("name", "body", "param"),
    [
        ("messages", {}, "messages"),
        ("messages", {"messages": []}, "messages"),
        ("messages", {"messages": [USER], "system": 5}, "system"),
        ("messages", {"messages": [USER], "tools": [1]}, "tools[0]"),
        ("messages", {"messages": [USER], "max_tokens": "many"}, "max_tokens"),
        ("messages", {"messages": [{"content": "x"}]}, "role"),
        ("messages", {"messages": [{"role": "user"}]}, "content"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "content[0].text"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}, "content[0].tool_use_id"),
        ("responses", {}, "input"),
        ("responses", {"input": 5}, "input"),
        ("responses", {"input": "x", "instructions": []}, "instructions"),
        ("responses", {"input": "x", "tools": {}}, "tools"),
        ("responses", {"input": [{"content": "x"}]}, "role"),
        ("responses", {"input": [{"role": "user", "content": 5}]}, "content"),
        ("responses", {"input": [{"type": "function_call", "name": "f"}]}, "call_id"),
    ],
)
def test_bad_input_names_its_field(name, body, param):
    with pytest.raises(BadInput) as caught:
        [DIALECTS[name].read(message) for message in DIALECTS[name].parse(raw(body)).messages]
    assert caught.value.param == param and param in str(caught.value)


def mangled(value, rng):
    if rng.random() < 0.07:
        return rng.choice([None, 0, True, "", "\ud83d", [], {}, [None], {"type": []}, [{"type": {}}]])
    if isinstance(value, dict):
        return {key: mangled(item, rng) for key, item in value.items() if rng.random() > 0.03}
    return [mangled(item, rng) for item in value] if isinstance(value, list) else value


CALL = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a"}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": [text("long", **MARK)], "is_error": True}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
STEP = [USER, {"role": "assistant", "content": [THOUGHT, CALL]}, {"role": "user", "content": [RESULT]}]
ITEMS = [
    {"type": "additional_tools", "role": "developer", "tools": [{"type": "namespace", "tools": [{"name": "exec"}]}]},
    {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "A" * 1600},
    {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "q"}},
    {"type": "custom_tool_call", "call_id": "c1", "name": "exec", "input": "ls"},
    {"type": "novel_call", "call_id": "c2", "action": {"x": 1}},
    {"type": "custom_tool_call_output", "call_id": "c1", "output": "files"},
    {"type": "novel_call_output", "call_id": "c2", "output": {"y": 2}},
    {"type": "message", "role": "assistant", "phase": "final_answer", "content": "Done."},
]


@pytest.mark.parametrize("name", ["messages", "responses"])
def test_any_malformed_request_is_bad_input_or_goes_through(name):
    dialect, rng, refused = DIALECTS[name], random.Random(5), 0
    body = {**Conversation(name).body, dialect.history_field: STEP if name == "messages" else ITEMS}
    for _ in range(1500):
        try:
            request = dialect.parse(raw(mangled(body, rng)))
            [dialect.read(message) for message in request.system]
            edits = [
                Edit(((0, "gone"),) if message.results else (), append="more" if message.role == "user" else "")
                for message in map(dialect.read, request.messages)
            ]
            view = [dialect.edit(*pair) for pair in zip(request.messages, edits, strict=True)]
            json.loads(dialect.render(request, view, replace(CLAUDE, tools=OURS, loose_thinking=True)).body)
        except BadInput:
            refused += 1
    assert 100 < refused < 1400


def test_errors_take_each_dialects_shape():
    error = Unauthorized("No key.")
    assert json.loads(MESSAGES.error(error))["error"] == {"type": "authentication_error", "message": "No key."}
    assert json.loads(RESPONSES.error(error))["error"]["code"] == "invalid_api_key"


def test_reasoning_and_unknown_items_stay_in_one_span_with_their_calls():
    request = RESPONSES.parse(raw({"input": ITEMS}))
    entries = [Entry(f"{at:012x}", at, 0, 1, RESPONSES.read(item)) for at, item in enumerate(request.messages)]
    assert [len(page.entries) for page in paginate(entries)] == [1, 6, 1]
    assert tokens.count(entries[1].message.thinking) == 300
    assert rendered(RESPONSES, {"input": ITEMS, "novel": 1}, PLAIN) == {"input": ITEMS, "novel": 1}


def test_memory_tools_join_the_list_that_the_client_uses():
    assert RESPONSES.parse(raw({"input": ITEMS})).tool_names == ("exec",)
    body = rendered(RESPONSES, {"input": ITEMS}, replace(PLAIN, tools=OURS))
    assert "tools" not in body and body["input"][0]["tools"][-1]["name"] == "memory_search"
    body = rendered(RESPONSES, {"input": "Hi", "tools": [{"type": "web_search"}]}, replace(CLAUDE, tools=OURS))
    assert [tool["type"] for tool in body["tools"]] == ["web_search", "function"]
    assert not openai_schema.problem("Tool", body["tools"][1])


def test_tools_added_along_the_way_stay_where_they_are_and_change_no_preamble():
    items = [USER, ITEMS[0], ITEMS[-1], USER]
    assert rendered(RESPONSES, {"input": items}, replace(PLAIN, tools=OURS))["input"] == items
    assert RESPONSES.parse(raw({"input": items})).tools == b""


def test_the_schema_check_can_fail():
    if not openai_schema.PATH.exists():
        pytest.skip("OpenAI's schema is not beside the repository")
    assert openai_schema.problem("InputItem", {"type": "function_call_output", "call_id": "c"})
    assert openai_schema.chat_problems({"model": "m", "messages": [{"role": "tool", "content": "?"}]})


@pytest.mark.parametrize(
    ("name", "body", "reason"),
    [
        ("responses", {"previous_response_id": "resp_1", "input": "x"}, "previous_response_id"),
        ("responses", {"conversation": {"id": "conv_1"}}, "conversation"),
        ("responses", {"background": True, "input": "x"}, "background"),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ("responses", {"input": [{"id": "msg_1"}]}, "item_reference"),
        ("responses", {"previous_response_id": None, "background": False, "input": ITEMS}, None),
        ("messages", {"thread": {"type": "create"}, "messages": [USER]}, "thread"),
    ],
)
def test_state_held_upstream_is_noticed(name, body, reason):
    assert DIALECTS[name].parse(raw(body)).stateful == reason


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("responses", {"tool_choice": "required"}),
        ("responses", {"text": {"format": {"type": "json_object"}}}),
        ("messages", {"tool_choice": {"type": "any"}}),
        ("messages", {"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
    ],
)
def test_a_forced_call_or_format_takes_no_tools(name, fields):
    assert DIALECTS[name].parse(Conversation(name).user("x").raw).takes_tools
    assert not DIALECTS[name].parse(Conversation(name, **fields).user("x").raw).takes_tools


@pytest.mark.parametrize(
    ("item", "output"),
    [
        ({"type": "function_call_output", "output": [{"type": "input_text", "text": "long"}]}, "gone"),
        ({"type": "apply_patch_call_output", "status": "completed", "output": "long"}, "gone"),
        (
            {"type": "shell_call_output", "output": [{"stdout": "long", "stderr": "", "outcome": {"type": "timeout"}}]},
            [{"stdout": "gone", "stderr": "", "outcome": {"type": "timeout"}}],
        ),
    ],
)
def test_a_receipt_keeps_the_outputs_shape(item, output):
    item = {**item, "call_id": "c1"}
    assert RESPONSES.read(raw(item)).results[0].text == "long"
    edited = json.loads(RESPONSES.edit(raw(item), Edit(results=((0, "gone"),))))
    assert edited == {**item, "output": output} and not openai_schema.problem("InputItem", edited)


def test_spellings_of_one_message_hash_alike():
    def content_hash(dialect, message):
        return dialect.read(raw(message)).content_hash

    assert content_hash(MESSAGES, USER) == content_hash(
        MESSAGES, {"content": [text("Hi", citations=None, **MARK)], "role": "user"}
    )
    assert content_hash(RESPONSES, USER) == content_hash(RESPONSES, {**ITEMS[1], "type": "message", "id": "msg_9"})
    assert content_hash(RESPONSES, ITEMS[2]) != content_hash(RESPONSES, {**ITEMS[2], "id": "rs_2"})
    one, two = ([text(f"x-anthropic-billing-header: cch={n};"), text("Be good.")] for n in (1, 2))
    assert content_hash(MESSAGES, {"role": "system", "content": one}) == content_hash(
        MESSAGES, {"role": "system", "content": two}
    )


@pytest.mark.parametrize("user_id", ['{"device_id":"d","session_id":"%s"}', "user_ab12_account__session_%s"])
def test_a_session_id_inside_the_user_id_does_not_make_a_new_user(user_id):
    users = [user_id % "aa", user_id % "bb", (user_id % "aa").replace('"d"', '"e"').replace("ab12", "cd34")]
    first, second, other = (MESSAGES.parse(raw({"messages": [USER], "metadata": {"user_id": u}})).user for u in users)
    assert first == second != other


def test_paged_in_text_goes_inside_the_result_and_a_receipt_keeps_the_error_flag():
    edited = json.loads(MESSAGES.edit(raw(STEP[2]), Edit(results=((0, "gone"),), append="recall")))
    assert edited["content"] == [{**RESULT, "content": [text("gone"), text("recall")]}]


def test_stripping_thinking_never_leaves_a_message_empty():
    for content, kinds in (([THOUGHT, CALL], ["tool_use"]), ([{"type": "redacted_thinking", "data": "x"}], ["text"])):
        edited = json.loads(MESSAGES.edit(raw({"role": "assistant", "content": content}), Edit(strip_thinking=True)))
        assert [block["type"] for block in edited["content"]] == kinds


@pytest.mark.parametrize(
    ("model", "setting", "kept"),
    [
        ("claude-opus-5", {"type": "enabled", "budget_tokens": 2000}, True),
        ("claude-opus-5", None, True),
        ("claude-opus-5", {"type": "disabled"}, False),
        ("claude-sonnet-4-5", None, False),
    ],
)
def test_thinking_bound_to_an_old_prefix_is_never_refused(model, setting, kept):
    request = MESSAGES.parse(raw({"messages": STEP, **({"thinking": setting} if setting else {})}))
    sent = MESSAGES.render(request, request.messages, Changes(resolve_spec(model, {}), loose_thinking=True))
    body = json.loads(sent.body)
    messages_api.read(body, VERSION | sent.headers)
    assert (THOUGHT in body["messages"][1]["content"]) == kept
    assert kept or body.get("thinking") == setting


@pytest.mark.parametrize("seed", range(150))
def test_breakpoints_stay_within_the_limit_and_cover_the_end(seed):
    rng = random.Random(seed)
    messages = [
        {"role": ("user", "assistant")[at % 2], "content": [text(f"m{at}")]} for at in range(rng.choice([1, 9]))
    ]
    messages[-1]["content"] += [text("more")] * rng.choice([0, 25])
    body = json.loads(raw({"tools": [{"name": "read"}], "system": [text("a"), text("b")], "messages": messages}))
    places = [*body["tools"], *body["system"], *(message["content"][-1] for message in body["messages"]), body]
    chosen = sorted(rng.sample(range(len(places)), rng.randint(0, 4)))
    hours = rng.randint(0, len(chosen))
    for rank, at in enumerate(chosen):
        places[at]["cache_control"] = {"type": "ephemeral", "ttl": "1h" if rank < hours else "5m"}
    sent = rendered(MESSAGES, body, replace(CLAUDE, prefix_messages=1))
    blocks = messages_api.read(sent, VERSION)
    assert blocks == messages_api.read(body, VERSION)
    assert blocks[-1].marked or "cache_control" in body
    assert (sent["system"], sent["tools"]) == (body["system"], body["tools"])
    if len(messages) > 1 and len(messages[-1]["content"]) > 20 and sum(at < 3 for at in chosen) < 3:
        assert "cache_control" in sent["messages"][-3]["content"][-1]


def test_markers_that_the_archive_still_holds_do_not_add_up():
    messages = [{"role": ("user", "assistant")[at % 2], "content": [text("m", **MARK)]} for at in range(15)]
    assert len(messages_api.breakpoints(rendered(MESSAGES, {"messages": messages}, CLAUDE))) == 4
