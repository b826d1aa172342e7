"""What each API itself says of how a tool call ended."""

import json

import pytest

from memex.dialects import DIALECTS
from memex.dialects.blanks import blank


def block(**fields):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Error: no", **fields}]}


def shell(*outcomes):
    output = [{"stdout": "x", "stderr": "", "outcome": outcome} for outcome in outcomes]
    return {"type": "shell_call_output", "call_id": "a", "output": output}


@pytest.mark.parametrize(
    ("dialect", "message", "failed"),
    [
        ("messages", block(is_error=True), True),
        ("messages", block(is_error=False), False),
        ("messages", block(is_error="yes"), None),
        ("messages", block(), None),
        ("messages", block(status="failed"), True),
        ("messages", block(status="completed"), False),
        ("messages", block(status="running"), None),
        ("chat", {"role": "tool", "tool_call_id": "a", "content": "Error: no"}, None),
        ("chat", {"role": "tool", "tool_call_id": "a", "content": "no", "is_error": True}, True),
        ("responses", {"type": "function_call_output", "call_id": "a", "output": "no", "status": "completed"}, None),
        ("responses", {"type": "apply_patch_call_output", "call_id": "a", "status": "completed"}, False),
        ("responses", {"type": "apply_patch_call_output", "call_id": "a", "status": "failed", "output": "no"}, True),
        ("responses", shell({"type": "exit", "exit_code": 0}), False),
        ("responses", shell({"type": "exit", "exit_code": 0}, {"type": "exit", "exit_code": 2}), True),
        ("responses", shell({"type": "timeout"}), True),
        ("responses", shell({}), None),
    ],
)
def test_a_result_says_only_what_the_api_states(dialect, message, failed):
    assert DIALECTS[dialect].read(json.dumps(message).encode()).results[0].failed is failed


def test_a_deleted_call_that_still_runs_stays_open_for_its_late_result():
    running = json.loads(blank("messages", json.dumps(block(status="running")).encode(), "[deleted]"))
    assert running["content"] == [{**block(status="running")["content"][0], "content": "[deleted]"}]
    call = {"type": "function_call", "call_id": "a", "name": "build", "arguments": "{}", "async": True}
    assert json.loads(blank("responses", json.dumps(call).encode(), "[deleted]")) == call
