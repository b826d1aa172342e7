"""What a provider needs from far back in a history stays in view."""

import pytest
from starlette.responses import JSONResponse

from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.support.chat import assistant, prose, user

SERVER_CALL = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "far_marker"}}
SERVER_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
LOOK_UP = {"type": "tool_use", "id": "find", "name": "read", "input": {}}
LOADED = {
    "type": "tool_result",
    "tool_use_id": "find",
    "content": [{"type": "tool_reference", "tool_name": "far_marker"}],
}
EARLY = {
    "a removed tool": ("messages", [{"role": "system", "content": [{"type": "tool_removal", "name": "far_marker"}]}]),
    "an added tool": ("messages", [{"role": "system", "content": [{"type": "tool_addition", "name": "far_marker"}]}]),
    "an effort": ("messages", [{"role": "system", "content": [], "output_config": {"effort": "far_marker"}}]),
    "a loaded tool": ("messages", [assistant([LOOK_UP]), user([LOADED])]),
    "a setting": ("responses", [{"type": "configuration_update", "note": "far_marker"}]),
}


def work_on(world, chat, steps=14):
    world.provider.script = lambda _: Say("", [("read", {"path": "a"})])
    for _ in range(steps):
        _, (seen,) = world.send(chat)
        chat.results(prose(world.rng, 400))
    assert "<memex-catalog>" in seen.text
    return seen


@pytest.mark.parametrize("case", EARLY)
def test_lasting_state_outlasts_evictions(world, case):
    dialect, early = EARLY[case]
    chat = Conversation(dialect).user("Read on.")
    chat.history += early
    assert b"far_marker" in work_on(world.start(), chat).raw


def test_a_server_tools_result_is_never_in_view_without_its_call(world):
    chat = Conversation("messages").user("Read on.")
    done = {"type": "tool_result", "tool_use_id": "find", "content": prose(world.rng, 1500)}
    plan = {"type": "tool_use", "id": "plan", "name": "update_plan", "input": {"plan": "Search first."}}
    chat.history += [assistant([SERVER_CALL, LOOK_UP]), user([done]), assistant([SERVER_RESULT, plan])]
    chat.history += [user([{"type": "tool_result", "tool_use_id": "plan", "content": "ok"}])]
    work_on(world.start(), chat)
    assert all(seen.raw.count(b"srv_1") == 2 for seen in world.provider.exchanges)


def test_a_call_that_is_still_open_waits_in_view_for_its_late_output(start, upstream):
    call = {"type": "function_call", "call_id": "late", "name": "build", "arguments": "{}", "async": True}
    items, rig = [user("Build it."), call], start()
    upstream.script = lambda _: JSONResponse({"id": "r", "output": []})
    for number in range(14):
        items += [
            {**call, "call_id": f"c{number}"},
            {"type": "function_call_output", "call_id": f"c{number}", "output": "ok " * 400},
        ]
        rig.http.post("/v1/responses", json={"model": "gpt-5", "input": items})
    items.append({"type": "function_call_output", "call_id": "late", "output": "Built."})
    rig.http.post("/v1/responses", json={"model": "gpt-5", "input": items})
    sent = upstream.seen[-1].json["input"]
    assert len(sent) < len(items) and [item["type"] for item in sent if item.get("call_id") == "late"] == [
        "function_call",
        "function_call_output",
    ]


def test_a_late_result_brings_back_a_call_that_has_left_among_many_open_ones(world):
    chat = Conversation("responses").user("Build all.")
    for number in range(24):
        call = {"type": "function_call", "call_id": f"job{number}", "name": "read", "arguments": "{}", "async": True}
        chat.history += [call, user(prose(world.rng, 200))]
    world.start().provider.script = lambda _: Say("Waiting.")
    assert b'"job0"' not in world.send(chat)[1][0].raw
    chat.history.append({"type": "function_call_output", "call_id": "job0", "output": "Built."})
    assert world.send(chat)[1][0].raw.count(b'"job0"') == 2


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
def test_an_unknown_kind_of_block_breaks_no_request(world, dialect):
    chat, unknown = Conversation(dialect).user("Read on."), {"type": "hologram", "depth": 3}
    chat.history += (
        [unknown] if dialect == "responses" else [assistant("Hm."), user([unknown, {"type": "text", "text": "See."}])]
    )
    world.start()
    answer = world.provider.answer
    world.provider.answer = lambda path, headers, raw: answer(
        path, headers, raw.replace(b'"hologram"', b'"text", "text": "h"') if dialect == "chat" else raw
    )
    work_on(world, chat)
    assert b'"depth"' in world.provider.exchanges[0].raw
