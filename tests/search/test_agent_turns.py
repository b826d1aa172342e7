"""What is recalled for the messages of an agent's user, through the real proxy."""

import json

import pytest

from memex.evals.harness.scripted import tool_call
from tests.support.chat import assistant, post, user
from tests.support.recall import REAL_ENCODER, needs_encoder, recalled

MODULES = ["orders", "billing", "stock", "returns", "shipping", "coupons", "reviews", "search"]
OLD, NEW = "zeppelin_retry_limit = 3  # before we give up", "zeppelin_retry_limit = 9  # after the outage"


def called(number, name, arguments, result):
    call = tool_call(f"call_{number}", name, arguments)
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def read(number, path, lines):
    return called(number, "Read", {"file_path": path}, "".join(f"{n:6}→{line}\n" for n, line in enumerate(lines, 1)))


def source(name):
    shapes = ("# The {0} handler {1} checks the queue.", "def handle_{0}_{1}(queue):", "    return queue.pop({1})", "")
    return [shape.format(name, n) for n in range(12) for shape in shapes]


def session(*opening):
    history = [user("Rework the shop's handlers."), *opening]
    for number in range(10, 34):
        history += read(number, f"/shop/{MODULES[number % 8]}_{number}.py", source(MODULES[number % 8]))
    return [*history, assistant("Each handler now checks the queue, and I have removed the second one.")]


def asked(rig, upstream, history, text):
    post(rig, [*history, user(text)]).raise_for_status()
    return recalled(upstream.seen[-1])


@pytest.mark.parametrize("encoder", [None, pytest.param(REAL_ENCODER, marks=needs_encoder)])
def test_a_message_about_the_work_in_view_gets_no_scraps_of_old_output(start, upstream, encoder):
    rig, history = start({"index": {"encoder": encoder}}, window_tokens=8000), session()
    for text in ("Why does the handler check the queue?", "Can we remove the second handler too?", "Fix the queue."):
        assert " tool" not in asked(rig, upstream, history, text), text


@pytest.mark.parametrize("text", ["yes, let's do this", "7042", "commit and push"])
def test_a_go_ahead_brings_no_line_that_happens_to_have_its_words(start, upstream, text):
    log = [f"GET /orders/{n} took {n % 7} ms" for n in range(200)]
    log[40:43] = ['case "yes": let it pass', "GET /orders/7042 took 9 ms", "hook: commit then push"]
    history = session(*called(1, "Bash", {"command": "tail -n 200 /var/log/shop.log"}, "\n".join(log)))
    assert " tool" not in asked(start(window_tokens=8000), upstream, history, text)


def test_a_line_with_the_message_s_own_words_comes_back_with_the_call_that_printed_it(start, upstream):
    log = [f"GET /orders/{n} took {n % 7} ms" for n in range(200)]
    log[120] = "worker quokka ran out of memory while the handler checked the queue"
    history = session(*called(1, "Bash", {"command": "tail -n 200 /var/log/shop.log"}, "\n".join(log)))
    block = asked(start(window_tokens=8000), upstream, history, "Fix the handler that made quokka run out of memory.")
    assert "#1 tool (Bash tail -n 200 /var/log/shop.log): …" in block and log[120] in block


def test_a_file_is_quoted_as_it_was_then_and_without_the_lines_that_an_edit_replaced(start, upstream):
    lines = [*source("settings"), "# How often the zeppelin feed is retried.", OLD, *source("limits")]
    edit = {"file_path": "/shop/conf/settings.py", "old_string": OLD, "new_string": NEW}
    history = session(*read(1, edit["file_path"], lines), *called(2, "Edit", edit, "The file has been updated."))
    block = asked(start(window_tokens=8000), upstream, history, "How often is the zeppelin feed retried?")
    assert "#1 tool (Read conf/settings.py; as it was then):" in block and "zeppelin feed is retried." in block
    assert OLD not in block and json.dumps(OLD)[1:-1] not in block


def test_a_list_that_may_be_incomplete_names_the_tool_that_searches_on(start, upstream):
    log = [*(f"check {n} is quiet" for n in range(40)), "alert: the quokka pager rang twice"]
    history = session(*called(1, "Bash", {"command": "./alerts"}, "\n".join(log + log[:40])))
    block = asked(start(window_tokens=8000), upstream, history, "List all the times that the quokka pager rang.")
    assert "call memory_search with other words" in block


def test_steps_that_waited_for_the_next_ones_are_stored_all_the_same(start):
    rig = start(window_tokens=8000, settings={"index": {"encoder": None, "embed_after_tokens": 1000}})
    history = session()
    for number in range(5):
        history += called(100 + number, "Bash", {"command": "./check"}, f"check {number} is done")
        name = post(rig, history).headers["x-memex-session"]
    rig.wait_for_index()
    engine = rig.services.engine
    assert engine.memory.index._store.marks("default")[name].pages == len(engine.archive.pages("default", name))
