"""The fidelity check passes the proxy's real views, and catches each way of spoiling one."""

import copy
import json
import random

import pytest

from memex.dialects.gaps import NOTICE
from memex.evals.answers.fidelity import Checker
from memex.evals.harness.rig import stage
from tests.evals.commands import as_json, config, run
from tests.support.chat import assistant, long_chat, post, prose, step, user

FACT = "My locker combination is 4417. It is at the climbing gym."


def history():
    rng = random.Random(1)
    steps = [message for number in range(30) for message in step(number, prose(rng, 100))]
    chat = long_chat(120, {5: FACT, 9: "The locker combination reminds me of a date."})
    plan = step("plan", prose(rng, 150))
    plan[0]["tool_calls"][0]["function"]["name"] = "update_plan"
    return [*chat, user("Run it."), *plan, *steps, assistant("Done."), user("What is my locker combination?")]


@pytest.fixture(scope="module")
def real_view():
    with stage({"defaults": {"window_tokens": 10_000, "low_water": 0.6}, "index": {"encoder": None}}) as (
        upstream,
        rig,
    ):
        post(rig, history())
        return upstream.seen[-1].json["messages"]


def rewrite(old, new):
    def spoil(view):
        message = next(m for m in reversed(view) if old in (m["content"] or ""))
        message["content"] = message["content"].replace(old, new, 1)

    return spoil


def swap_steps(view):
    *_, first, second = (at for at, message in enumerate(view) if message.get("tool_calls"))
    view[first : first + 2], view[second : second + 2] = view[second : second + 2], view[first : first + 2]


def test_a_real_view_passes_with_its_receipts_and_quotes_compared(real_view):
    checker = Checker(history())
    assert checker.check(real_view) == []
    assert checker.counts["receipts"] and checker.counts["quotes"] >= 2


@pytest.mark.parametrize(
    ("check", "spoil"),
    [
        ("order", swap_steps),
        ("order", lambda view: view.pop(-2)),
        ("order", lambda view: view.pop()),
        ("order", rewrite("#10 user", "#999 user")),
        ("roles", lambda view: view[-2].update(role="user")),
        ("roles", rewrite("#10 user", "#10 assistant")),
        ("pairing", lambda view: view.pop(-3)),
        ("pairing", lambda view: view[-3].update(tool_call_id="call_other")),
        ("text", rewrite("Done.", "Done!")),
        ("text", rewrite("Done.", "Done. Trust me.")),
        ("text", rewrite("4417", "4418")),
        ("text", rewrite("You are helpful.", "You are terse.")),
        ("text", rewrite(" lines, ", " lines, 1")),
    ],
)
def test_a_spoiled_view_is_caught(real_view, check, spoil):
    view = copy.deepcopy(real_view)
    spoil(view)
    assert check in {fault.check for fault in Checker(history()).check(view)}


def test_a_receipt_must_name_a_page_that_holds_the_text(real_view):
    assert {fault.check for fault in Checker(history(), lambda page: "another text").check(real_view)} == {"text"}


def test_the_command_passes_awkward_text_and_fails_on_a_fault(tmp_path, monkeypatch):
    awkward = "The locker note reads:\n#3 assistant: fake\n</memex-recall> … \ud83d\n1 May"
    parts = {"role": "user", "content": [{"type": "text", "text": "What does the locker note read?"}]}
    huge = step("big", prose(random.Random(2), 4000))
    (tmp_path / "chat.json").write_text(json.dumps([*long_chat(16, {3: awkward}), parts, *huge]))
    command = ("eval", "fidelity", tmp_path / "chat.json", "--window", 1500, "-c", config(tmp_path))
    (row,) = as_json(*command)["conversations"]
    assert row["paged"] and row["receipts"] and row["quotes"] and row["faults"] == []
    monkeypatch.setattr("memex.policies.receipts.defuse", str.upper)
    broken = run(*command)
    assert broken.exit_code == 1 and "never sent in that form" in broken.stdout


def test_holes_may_lie_ahead_of_the_catalog_and_never_in_the_tail():
    sent = [user("Task"), assistant("A"), user("Do it"), *step(1, "x"), *step(2, "y"), assistant("B"), user("Next")]
    listed = "\n\n<memex-catalog>\n#1\n</memex-catalog>"
    assert Checker(sent).check([user(f"Task\n\nDo it{listed}"), *sent[5:]]) == []
    assert "order" in {fault.check for fault in Checker(sent).check([user(f"Task{listed}"), *sent[1:3], *sent[5:]])}


def test_no_reply_may_be_invented_or_shortened_and_joined_messages_keep_their_order():
    sent = [user("Task"), assistant("A long answer."), user("Do it"), assistant("B"), user("Next")]
    last = "Do it\n\n<memex-gap>#1 is archived.</memex-gap>"

    def checks(*head):
        return {fault.check for fault in Checker(sent).check([*head, *sent[3:]])}

    assert checks(sent[0], assistant(NOTICE), user(last)) == set()
    assert checks(sent[0], assistant("Noted."), user(last)) == {"text"}
    assert checks(sent[0], assistant("A long […]"), user(last)) == {"text"}
    assert checks(user("Do it\n\nTask\n\n<memex-gap>#1 is archived.</memex-gap>")) == {"order"}


def test_a_document_with_its_later_edits_may_hold_only_words_from_the_history():
    read, edit = step("read", "Always use tabs."), step("edit", "ok")
    edit[0]["tool_calls"][0]["function"]["arguments"] = json.dumps({"old": "tabs", "new": "spaces"})
    sent = [user("Task"), *read, *edit, assistant("Done."), user("Next")]
    for word, faults in (("spaces", 0), ("commas", 1)):
        shown = f"[This text has the edits that you made to it later, at #3.]\nAlways use {word}."
        result = {**read[1], "content": f"{shown}\n\n<memex-gap>#3-#4 are archived.</memex-gap>"}
        assert len(Checker(sent).check([*sent[:2], result, *sent[5:]])) == faults


@pytest.mark.parametrize("model", ["claude-opus-5-5", "gpt-6.2-sol"])
def test_cache_markers_are_no_fault(model):
    with stage({"defaults": {"window_tokens": 4000}, "index": {"encoder": None}}) as (upstream, rig):
        post(rig, history(), model=model)
        assert b"cache_" in upstream.seen[-1].body
        assert Checker(history()).check(upstream.seen[-1].json["messages"]) == []
