"""The order of a view's messages where some have been left out. In the cases below, `|` stands for a gap."""

import json
from itertools import product

import pytest

from memex.config.model_specs import ModelSpec
from memex.dialects import DIALECTS
from memex.dialects.base import Changes
from memex.dialects.gaps import NOTICE
from memex.evals.harness.rules import violations
from memex.policies.views import Edit
from tests.dialects import messages_api

SUMMARY = {"type": "compaction", "content": "So far.", "signature": "c2ln"}
SPECIAL = {
    "reminder": {"role": "system", "content": "reminder", "clear_at": "next_user_message"},
    "summary": {"role": "assistant", "content": [SUMMARY]},
    "call": {"role": "assistant", "content": "call", "tool_calls": [{"id": "c", "function": {"name": "f"}}]},
    "result": {"role": "tool", "tool_call_id": "c", "content": "result"},
    "output": {"type": "function_call_output", "call_id": "c", "output": "output"},
    "block": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "block"}]},
    "config": {"type": "configuration_update"},
}


def render(dialect, view, lenient=None):
    messages, gaps = [], set()
    for word in view.split():
        if word == "|":
            gaps.add(len(messages))
        else:
            role = {"u": "user", "a": "assistant", "s": "system"}.get(word[0])
            messages.append(json.dumps(SPECIAL.get(word) or {"role": role, "content": word}).encode())
    field = DIALECTS[dialect].history_field
    request = DIALECTS[dialect].parse(json.dumps({field: [{"role": "user", "content": "Hi"}]}).encode())
    spec = ModelSpec(any_role_order=dialect != "chat" if lenient is None else lenient)
    body = DIALECTS[dialect].render(request, messages, Changes(spec, gaps=frozenset(gaps))).body
    return json.loads(body)[field]


def spelled(dialect, messages):
    texts = (DIALECTS[dialect].read(json.dumps(message).encode()).searchable or "config" for message in messages)
    return " ".join("+".join(text.replace(NOTICE, "~").replace("So far.", "summary").split()) for text in texts)


@pytest.mark.parametrize(
    ("dialect", "view", "sent"),
    [
        ("messages", "u1 s1 | u2 a2", "u1 u2 s1 a2"),
        ("messages", "u1 s1 | u2 u3", "u1 u2 u3 s1"),
        ("messages", "u1 s1 | u2 s2 a2", "u1 u2 s1+s2 a2"),
        ("messages", "u1 a1 | s1 | a2 u2", "u1 a1 ~ s1 a2 u2"),
        ("messages", "u1 reminder | u2", "u1 u2"),
        ("messages", "u1 | a1 u2 s1 reminder", "u1 a1 u2 s1 reminder"),
        ("messages", "u1 a1 | a2 u2", "u1 a1 ~ a2 u2"),
        ("messages", "| a1 u2", "~ a1 u2"),
        ("messages", "u1 | summary u2", "summary u1 u2"),
        ("messages", "| summary u2", "summary u2"),
        ("messages", "u1 summary | u2 s1 | summary u3", "summary u1 u2 u3 s1"),
        ("chat", "u1 | u2 | u3 a3 u4 u5", "u1+u2+u3 a3 u4 u5"),
        ("chat", "u1 s1 | u2 u3", "u1+u2 s1 u3"),
        ("chat", "u1 call result | u2", "u1 call+f() result ~ u2"),
        ("chat", "u1 | a1 s1 u2", "u1 a1 s1 u2"),
        ("responses", "u1 config | config u2", "u1 config ~ config u2"),
        ("responses", "u1 config | u2 | u3", "u1 config u2 u3"),
    ],
)
def test_a_gap_is_repaired_and_the_clients_own_order_is_left_alone(dialect, view, sent):
    assert spelled(dialect, render(dialect, view)) == sent


@pytest.mark.parametrize(
    ("dialect", "pages"), [("messages", ["u", "a", "s", "reminder", "summary"]), ("chat", ["u", "a", "call result"])]
)
def test_any_choice_of_pages_is_valid_and_later_messages_only_extend_it(dialect, pages):
    for kept, tail in product(product(pages, repeat=4), ("u", "a u")):
        view = "| " + " | ".join((*kept, tail))
        sent = render(dialect, view)
        if dialect == "messages":
            messages_api.read({"messages": sent}, {"anthropic-version": "2023-06-01"})
        else:
            assert not violations(sent), view
        assert render(dialect, f"{view} a u")[: len(sent)] == sent, view


@pytest.mark.parametrize(("dialect", "result"), [("responses", "output"), ("messages", "block")])
def test_only_a_model_that_needs_it_gets_a_message_in_its_own_role(dialect, result):
    view = f"u1 | u2 a2 {result} | u3"
    assert spelled(dialect, render(dialect, view, lenient=False)) == f"u1+u2 a2 {result} ~ u3"
    assert "~" not in spelled(dialect, render(dialect, view, lenient=True))


def test_messages_of_two_people_are_not_joined():
    raws = [json.dumps({"role": "user", "name": name, "content": "Hi"}).encode() for name in ("ann", "bob")]
    request = DIALECTS["chat"].parse(b'{"messages":[%s]}' % raws[1])
    body = DIALECTS["chat"].render(request, raws, Changes(ModelSpec(), gaps=frozenset({1}))).body
    assert [message.get("name") for message in json.loads(body)["messages"]] == ["ann", None, "bob"]


def test_nothing_is_added_inside_a_search_result():
    found = {"type": "search_result", "source": "s", "title": "t", "content": [{"type": "text", "text": "Found."}]}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [found]}
    raw = json.dumps({"role": "user", "content": [result]}).encode()
    assert not DIALECTS["messages"].read(raw).takes_more
    assert json.loads(DIALECTS["messages"].edit(raw, Edit(append="More.")))["content"][0] == result
