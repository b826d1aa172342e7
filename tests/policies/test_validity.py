"""Which pages a provider demands of a view."""

import json

from memex.dialects import DIALECTS
from memex.policies.messages import Entry
from memex.policies.pages import paginate
from memex.policies.validity import constraints
from tests.support.chat import assistant, user

TALK = [message for n in range(5) for message in (assistant(f"Answer {n}."), user(f"Question {n}?"))]


def demands(dialect, messages, floor=0):
    """The constraints, and the position at which each page starts."""
    read = [DIALECTS[dialect].read(json.dumps(message).encode()) for message in messages]
    pages = paginate([Entry(f"{at:012x}", at, 0, 1, message) for at, message in enumerate(read)])
    return constraints(pages, floor), [page.position for page in pages]


def required(dialect, messages, floor=0):
    found, starts = demands(dialect, messages, floor)
    return sorted(starts[index] for index in found.required)


def result(status):
    return user([{"type": "tool_result", "tool_use_id": "job", "content": "…", "status": status}])


def test_a_running_call_stays_until_its_last_result_and_then_goes_only_with_it():
    start = [user("Build."), assistant([{"type": "tool_use", "id": "job", "name": "build", "input": {}}])]
    history = [*start, result("running"), *TALK, assistant("Waiting."), result("running"), *TALK]
    assert required("messages", history) == [1, 13]
    found, starts = demands("messages", [*history, assistant("Still waiting."), result("completed")])
    assert not found.required
    assert sorted(starts[index] for index in found.closure([len(starts) - 1])) == [1, 13, 25]


def test_only_the_newest_update_of_a_setting_stays_and_every_change_of_tools():
    def update(**fields):
        return {"type": "configuration_update", **fields}

    updates = [
        update(reasoning={"effort": "low"}),
        update(text={"format": {"type": "text"}}),
        update(tools={"remove": ["a"]}),
        update(reasoning={"effort": "high"}),
        update(tools={"remove": ["b"]}),
    ]
    history = [message for item in updates for message in (user("Go."), item)]
    assert required("responses", history) == [3, 5, 7, 9]
    assert required("responses", history, floor=6) == [7, 9]


def test_the_newest_deadline_and_added_tools_stay():
    deadline = {"type": "reasoning_deadline", "id": "d", "deadline": "2030-01-01T00:00:00Z", "reason": "turn_start"}
    added = {"type": "additional_tools", "role": "developer", "tools": []}
    assert required("responses", [user("A."), deadline, user("B."), added, user("C."), deadline, user("D.")]) == [3, 5]


def test_steps_that_reuse_a_call_id_are_not_tied():
    call = {"id": "call_0", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    step = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_0", "content": "x"}]
    found, _ = demands("chat", [user("Go."), *step, *step])
    assert not found.required and not found.partners
