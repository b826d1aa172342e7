"""What an agent needs to carry on stays in view, and what a step touches comes back."""

import json
import random
import re

import pytest

from memex.evals.harness.scripted import Say as Reply
from memex.evals.harness.scripted import tool_call
from memex.readers.conversation import Conversation
from tests.dialects.conversation import Conversation as Client
from tests.dialects.model import Say
from tests.promises.world import World
from tests.support.chat import DATA, assistant, needs_data, post, prose, size, step, system, user

WINDOW = 6000
TASK = "Move the invoices to the new tax table."


def call(name, arguments, result):
    key = f"call_{random.Random(json.dumps([name, arguments, result])).randrange(10**9)}"
    asked = {"role": "assistant", "content": None, "tool_calls": [tool_call(key, name, arguments)]}
    return [asked, {"role": "tool", "tool_call_id": key, "content": result}]


def work(count, start=0):
    rng = random.Random(start)
    return [message for number in range(start, start + count) for message in step(number, prose(rng, 450))]


def source(name, functions=12):
    return "\n".join(
        f"def {name}_part_{n}(rows, limit):\n    return sorted(rows, key=weight_of_{name})[: limit + {n}]\n"
        for n in range(functions)
    )


def views(rig, upstream, history, **fields):
    """Send the history request by request. Gives each one's length, reply and what the upstream got."""
    for end in Conversation("", history).request_ends():
        reply = post(rig, history[:end], **fields)
        assert reply.status_code == 200, reply.text
        yield end, reply, upstream.seen[-1]


@needs_data
@pytest.mark.parametrize("path", sorted((DATA.parent / "cases").glob("*.json")), ids=lambda path: path.stem)
def test_a_recorded_case_keeps_what_must_stay_and_quotes_nothing_false(start, upstream, path):
    case = json.loads(path.read_text())
    upstream.script, history, must_stay = lambda _: Reply(), case["messages"], case.get("must_stay", [])
    for end, reply, seen in views(start(window_tokens=WINDOW), upstream, history, model=case["model"]):
        said = [text for text in must_stay if text in json.dumps(history[:end])]
        quoted = "".join(re.findall("<memex-(?:files|trail)>(.*?)</memex-", seen.text, re.DOTALL))
        assert all(text in seen.text for text in said) and not any(
            text in quoted for text in case.get("never_quoted", [])
        )
        assert reply.headers["x-memex-budget"] == "ok" or path.stem == "large-message"
    assert said == must_stay and reply.headers["x-memex-action"] == "paged"


PLAN = {"items": [{"step": "Map the rates", "status": "done"}, {"step": "Backfill March", "status": "open"}]}
HOLDERS = {
    "a second task": [assistant("Done."), user("Now backfill March."), assistant("Shall I?"), user("yes, continue")],
    "a correction in mid-run": [user("Nein, Backfill March nur für Österreich.")],
    "a plan, by its shape": call("agenda", PLAN, "ok"),
    "a skill, by its shape": call("fetch", {"name": "back-fill"}, "# Back fill\n\nBackfill March first.\n" * 9),
    "a conventions file": call("open", {"path": "docs/AGENTS.md"}, "Be brief.\n" * 30 + "Backfill March by hand."),
    "a tool that the operator names": call("handbook", {"page": 3}, "Be brief.\n" * 30 + "Backfill March by hand."),
    "words at the end of a result": call("sh", {}, "x\n" * 300 + "<user-note>\nBackfill March too.\n</user-note>"),
    "an answer to the agent's question": call("ask_user", {"q": "Which?"}, "Well. " * 40 + "Backfill March."),
    "a later system message": [system("Backfill March is forbidden.")],
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_it_stays_in_every_view_under_the_role_that_it_came_with(start, upstream, holder):
    upstream.script = lambda _: Reply()
    rig, held = start(window_tokens=WINDOW, keep={"instruction_tools": "hand*"}), HOLDERS[holder]
    history = [system(), user(TASK), *work(5), *held, *work(30, 5)]

    def roles(messages):
        own = (re.sub(r"<memex-(\w+)>.*?</memex-\1>", "", json.dumps(m)) for m in messages)
        return [m["role"] for m, text in zip(messages, own, strict=True) if "ackfill March" in text]

    for end, _, seen in views(rig, upstream, history):
        assert roles(seen.json["messages"]) == roles(history[:end]) and TASK in seen.text
        assert size(seen.json) <= WINDOW
    assert len(seen.json["messages"]) < len(history) / 2


def test_only_the_newest_plan_and_the_newest_of_a_reminder_stay(start, upstream):
    upstream.script, history = lambda _: Reply(), [user(TASK)]
    for n in range(3):
        history += [
            *call("update_plan", {"plan": f"Plan {'ABC'[n]}"}, "ok"),
            system(f"{n}0 tokens left."),
            *work(9, 9 * n),
        ]
    post(start(window_tokens=WINDOW), history)
    kept = [json.dumps(m).partition("<memex-")[0] for m in upstream.seen[-1].json["messages"]]
    assert [text for text in ("Plan A", "Plan B", "Plan C", "00 t", "10 t", "20 t") if text in str(kept)] == [
        "Plan C",
        "20 t",
    ]


def test_a_large_paste_gives_the_file_that_is_named_and_fills_the_window(start, upstream):
    files = "".join(f"src/{name}.py\n```\n{source(name, 60)}```\n\n" for name in ("rates", "quota", "fees", "tolls"))
    history = [user(files), assistant("I have the files."), user("Rename the helper in src/fees.py.")]
    post(start(window_tokens=4000), history)
    seen = upstream.seen[-1]
    assert source("fees", 60) in seen.text and 2400 < size(seen.json) <= 4000


def test_one_large_result_does_not_push_out_the_trail(start, upstream):
    finding = [assistant("The rounding happens twice, in fees.py."), user("Go on.")]
    history = [user(TASK), *work(10), *finding, *work(33, 10), *step("big", prose(random.Random(1), 4000))]
    post(start(window_tokens=24_000), history)
    seen = upstream.seen[-1]
    assert seen.json["messages"][-1] == history[-1]
    assert "The rounding happens twice" in seen.text and "shell: run 30 →" in seen.text


def test_an_agent_whose_calls_are_text_keeps_its_words_and_loses_its_output(start, upstream):
    rng, history = random.Random(1), [system(), user(TASK)]
    for n in range(40):
        output = f"<returncode>0</returncode>\n<output>\n{prose(rng, 400)}\n</output>"
        history += [assistant(f"Next.\n\n```bash\nmake part{n}\n```"), user(output)]
        history += [assistant("Shall I go on?"), user("Oui, mais sans toucher à mars.")] * (n == 4)
    post(start(window_tokens=WINDOW), history)
    text = upstream.seen[-1].text
    assert "sans toucher à mars" in text and "make part35 →" in text and text.count("<returncode>0</returncode>\n") < 5


def test_what_must_stay_and_cannot_is_named_in_the_header(start, upstream):
    skill = call("use_skill", {"name": "tax"}, prose(random.Random(1), 9000))
    reply = post(start(window_tokens=WINDOW), [user(TASK), *skill, *work(3)])
    assert reply.headers["x-memex-budget"] == "over; instructions cut short"
    assert size(upstream.seen[-1].json) <= WINDOW


def edited_run():
    history = [user(TASK)]
    for name in ("rates", *(f"other{n}" for n in range(24))):
        history += call("read", {"path": f"src/{name}.py"}, source(name))
        old = f"    return sorted(rows, key=weight_of_{name})[: limit + 3]"
        history += call(
            "edit", {"path": f"src/{name}.py", "old": old, "new": f"    return rows  # {name} is flat"}, "ok"
        )
    return history


def test_a_file_that_is_unchanged_comes_back_behind_the_result_and_is_replayed_after_a_restart(start, upstream):
    history = edited_run()
    post(start(window_tokens=WINDOW), history)
    before = upstream.seen[-1]
    assert "def rates_part_9(" not in before.text
    history += call("read", {"path": "src/rates.py"}, "The file has not changed since you read it.")
    post(start(window_tokens=WINDOW), history)
    touched = upstream.seen[-1].json["messages"]
    assert touched[:-2] == before.json["messages"] and touched[-1]["content"].startswith("The file has not")
    assert "def rates_part_9(" in touched[-1]["content"] and "return rows  # rates is flat" in touched[-1]["content"]
    assert "weight_of_rates)[: limit + 3]" not in touched[-1]["content"]
    post(start(window_tokens=WINDOW), [*history, *step("next", "ok")])
    assert upstream.seen[-1].json["messages"][:-2] == touched


def test_a_fresh_reading_brings_back_no_stale_one_and_touches_can_be_turned_off(start, upstream):
    fresh = call("read", {"path": "src/rates.py"}, source("renamed"))
    unchanged = call("read", {"path": "src/rates.py"}, "The file has not changed since you read it.")
    for last, keep in ((fresh, {}), (unchanged, {"touch_tokens": 0})):
        rig = start(window_tokens=WINDOW, keep=keep)
        post(rig, edited_run())
        post(rig, [*edited_run(), *last])
        assert upstream.seen[-1].json["messages"][-1] == last[-1]


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as running:
        running.provider.script = lambda _: Say("", (("read", {"path": "notes"}),), "I will read on.")
        yield running.start(window_tokens=WINDOW)
    assert not running.provider.refusals


def run(world, client, steps):
    for _ in range(steps):
        world.send(client)
        client.results(prose(world.rng, 450))


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
def test_a_new_result_is_read_whole_though_a_notice_follows_it(world, dialect):
    client, result = Client(dialect).user(TASK), prose(world.rng, 3000)
    run(world, client, 8)
    world.send(client)
    _, (seen,) = world.send(client.results(result).user("<context>3 files are open.</context>"))
    assert "<memex-catalog>" in seen.text and result in seen.text and TASK in seen.text
    if dialect == "messages":
        assert [block["type"] for block in seen.body["messages"][-3]["content"]] == ["thinking", "tool_use"]


def test_a_correction_beside_a_result_outlasts_the_boilerplate_beside_others(world):
    client = Client("messages").user(TASK)
    for beside in ("Stop: leave March alone.", *["Tool loaded."] * 12):
        run(world, client, 2)
        client.history[-1]["content"].append({"type": "text", "text": beside})
    run(world, client, 12)
    blocks = world.provider.exchanges[-1].blocks
    assert [block.kind for block in blocks if "leave March alone" in block.text] == ["user"]
    assert sum(block.text.count("Tool loaded.") for block in blocks) <= 1


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
def test_the_clients_own_call_for_a_summary_sees_the_thread(world, dialect):
    client = Client(dialect).user("Set the project up.")
    run(world, client, 6)
    world.provider.script, script = lambda _: Say("Done."), world.provider.script
    world.send(client)
    world.provider.script = script
    run(world, client.user(TASK), 25)
    _, (seen,) = world.send(client.user(f"Summarise this conversation in detail. {prose(world.rng, 1200)}"))
    assert TASK in seen.text and "Set the project up." in seen.text and "<memex-trail>" in seen.text


def test_a_message_that_is_carried_over_a_compaction_keeps_its_id_once(world):
    client, session = Client("responses").user(TASK), {"x-memex-session": "one"}
    first = client.history[-1]
    first["id"], summary = "msg_first", "The invoices of all months but March have been moved to the new table."
    for _ in range(12):
        world.send(client, **session)
        client.results(prose(world.rng, 450))
    world.provider.script = lambda _: Say(summary)
    world.send(client.user("Sum this up, and call no tool."), **session)
    client.history[:] = [{"role": "user", "content": "It is Monday."}, first]
    response, (seen,) = world.send(client.user(summary), **session)
    assert response.status_code == 200 and seen.text.count(TASK) == 2 and seen.raw.count(b"msg_first") == 1
    assert not any(block.text.startswith("Sum this up") for block in seen.blocks)
