"""The memory tools, out of the client's sight."""

import json

import openai
import pytest
from starlette.responses import JSONResponse, Response

from memex.evals.harness.scripted import Say, tool_call
from tests.support.chat import assistant, error, function, in_turn, long_chat, post, size, strict, tool_names, user

HISTORY = [*long_chat(facts={3: "My locker code is 4471."}), user("Go on.")]
SEARCH = tool_call("m1", "memory_search", {"query": "locker code"})
both_ways = pytest.mark.parametrize("streaming", [False, True])


def ask(rig, messages, streaming, **more):
    client = openai.OpenAI(base_url=f"{rig.url}/v1", api_key="sk-dummy", max_retries=0).chat.completions
    if not streaming:
        return client.create(model="gpt-4o", messages=messages, **more)
    with client.stream(model="gpt-4o", messages=messages, stream_options={"include_usage": True}, **more) as events:
        return events.get_final_completion()


def usage(prompt):
    return {"prompt_tokens": prompt, "completion_tokens": 5, "total_tokens": prompt + 5}


@both_ways
def test_the_client_sees_only_the_answer_and_the_round_is_replayed_after_a_restart(start, upstream, streaming):
    upstream.script = in_turn(Say("One moment. ", [SEARCH], usage(500)), Say("It is 4471.", usage=usage(600)))
    reply = ask(start(), HISTORY, streaming)
    choice = reply.choices[0]
    assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == (
        "One moment. It is 4471.",
        None,
        "stop",
    )
    assert (reply.usage.prompt_tokens, reply.usage.memex_total["prompt_tokens"]) == (600, 1100)
    second = upstream.seen[1].json["messages"]
    assert "4471" in second[-1]["content"]
    ask(start(), [*HISTORY, choice.message, user("Thanks")], streaming)
    assert upstream.seen[2].json["messages"] == [
        *second,
        {"role": "assistant", "content": "It is 4471."},
        user("Thanks"),
    ]


@both_ways
def test_beside_a_client_call_our_result_is_spliced_in_next_time(start, upstream, streaming):
    upstream.script = in_turn(Say(None, [SEARCH, tool_call("c1", "read", {"path": "a"})]))
    rig, tools = start(), [function("read")]
    choice = ask(rig, HISTORY, streaming, tools=tools).choices[0]
    assert ([call.id for call in choice.message.tool_calls], choice.finish_reason) == (["c1"], "tool_calls")
    ask(
        rig,
        [*HISTORY, choice.message, {"role": "tool", "tool_call_id": "c1", "content": "text"}],
        streaming,
        tools=tools,
    )
    call, ours, theirs = upstream.seen[1].json["messages"][-3:]
    assert [one["id"] for one in call["tool_calls"]] == ["m1", "c1"]
    assert "4471" in ours["content"] and theirs["content"] == "text"


def test_rounds_replay_only_with_the_reply_that_they_produced(start, upstream):
    upstream.script = in_turn(Say(None, [SEARCH]), Say("It is 4471."), Say("No idea."))
    rig = start()
    ask(rig, HISTORY, False)
    regenerated = ask(rig, HISTORY, False).choices[0].message
    ask(rig, [*HISTORY, regenerated, user("Pity")], False)
    assert "m1" not in upstream.seen[-1].text.split("\n")


def test_a_client_that_owns_the_name_keeps_it(start, upstream):
    upstream.script = in_turn(Say(None, [SEARCH]))
    reply = ask(start(), HISTORY, True, tools=[function("memory_search")])
    assert tool_names(upstream.seen[0]) == ["memory_search", "memex_memory_search", "memory_open"]
    assert reply.choices[0].message.tool_calls[0].function.name == "memory_search"


@both_ways
@pytest.mark.parametrize("obeys", [True, False])
def test_a_model_that_never_stops_searching_is_made_to_answer_inside_the_window(start, upstream, streaming, obeys):
    def restless(seen):
        if obeys and seen.json.get("tool_choice") == "none":
            return Say("Fine.")
        return Say(None, [tool_call(f"m{len(upstream.seen)}{n}", "memory_search", {"query": "river"}) for n in "ab"])

    upstream.script = strict(restless)
    choice = ask(start(), HISTORY, streaming).choices[0]
    assert (choice.message.content or "", choice.message.tool_calls, choice.finish_reason) == (
        "Fine." * obeys,
        None,
        "stop",
    )
    assert 2 <= len(upstream.seen) <= 4
    assert max(size(seen.json) for seen in upstream.seen) <= 2000


@pytest.mark.parametrize("arguments", ["{oops", "[]", {"page_id": "p000000000000"}, {"page_id": 7, "offset": "x"}])
def test_bad_arguments_give_the_model_a_short_error(start, upstream, arguments):
    upstream.script = in_turn(Say(None, [tool_call("m1", "memory_open", arguments)]))
    assert post(start(), HISTORY).json()["choices"][0]["message"]["content"] == "OK."
    assert 0 < len(upstream.seen[1].json["messages"][-1]["content"]) < 300


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2},
        {"response_format": {"type": "json_object"}},
        {"tools": [function("read")], "tool_choice": "required"},
        {"tools": [function(f"t{n}") for n in range(127)]},
    ],
)
def test_no_tools_are_added_where_they_would_do_harm(start, upstream, fields):
    assert post(start(window_tokens=5000), HISTORY, **fields).headers["x-memex-action"] == "paged"
    assert upstream.seen[0].json.get("tools") == fields.get("tools")


def test_an_upstream_that_refuses_tools_is_asked_without_them_from_then_on(start, upstream):
    refusal = error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
    upstream.script = strict(lambda seen: refusal if tool_names(seen) else Say())
    rig = start()
    assert [post(rig, HISTORY[:end]).status_code for end in (60, 70, 82)] == [200] * 3
    assert [bool(tool_names(seen)) for seen in upstream.seen] == [True, False, False, False]


@both_ways
def test_an_error_in_a_later_round_reaches_the_client(start, upstream, streaming):
    upstream.script = in_turn(Say(None, [SEARCH]), error(429, "Slow down"))
    with pytest.raises(openai.APIError, match="Slow down"):
        ask(start(), HISTORY, streaming)


@pytest.mark.parametrize("kind", [None, "text/plain", "application/x-ndjson", "Text/Event-Stream; charset=utf-8"])
def test_a_stream_under_another_content_type_hides_its_call_all_the_same(start, upstream, kind):
    choice = {"index": 0, "delta": {"role": "assistant", "tool_calls": [SEARCH]}, "finish_reason": "tool_calls"}
    events = f"data: {json.dumps({'id': 'c', 'choices': [choice]})}\n\ndata: [DONE]\n\n"
    upstream.script = in_turn(Response(events, media_type=kind), Say("It is 4471."))
    shown = post(start(), HISTORY, stream=True).text
    assert "memory_search" not in shown and "It is 4" in shown and "4471" in upstream.seen[1].text


@pytest.mark.parametrize("before", [None, "One moment. "])
def test_an_answer_in_parts_survives_a_hidden_round(start, upstream, before):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "4471."}]
    answer = JSONResponse({"choices": [{"message": {"role": "assistant", "content": parts}, "finish_reason": "stop"}]})
    upstream.script = in_turn(Say(before, [SEARCH]), answer)
    message = post(rig := start(), HISTORY).json()["choices"][0]["message"]
    assert message["content"] == [{"type": "text", "text": before}] * bool(before) + parts
    post(rig, [*HISTORY, message, user("Thanks")])
    assert upstream.seen[2].json["messages"][:-2] == upstream.seen[1].json["messages"]


def test_an_epoch_keeps_the_wording_of_the_tools_with_which_it_began(start, upstream):
    def offered():
        return [list(tool["function"]["parameters"]["properties"]) for tool in upstream.seen[-1].json["tools"]]

    history = [*long_chat(), user("Go on.")]
    post(start(), history)
    post(rig := start(window_tokens=8000), [*history, assistant("OK."), user("Go on.")])
    assert offered() == [["query", "limit"], ["page_id", "offset"]]
    post(rig, [*long_chat(80), user("Go on.")])
    assert offered() == [["query", "limit", "since", "until", "session", "role"], ["page_id", "offset", "around"]]
