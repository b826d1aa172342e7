"""What a model finds in its view after an eviction."""

import pytest

from memex.config.model_specs import ModelSpec
from memex.policies import pager
from memex.policies.context import Context
from memex.policies.messages import Media, Message
from tests.support.pager import (
    SETUP,
    Seen,
    bash,
    budget_of,
    call,
    edit,
    last_view,
    read,
    reply,
    searches,
    source,
    user,
    views,
)

TASK = user("Move the invoices to the new tax table.")
FILLER = "The refund code calls the ticket code in several places, which all have tests. "


def after(messages, budget=None, steps=20):
    return last_view([*TASK, *messages, *searches(steps)], budget)


def test_a_yes_stands_beside_the_question_at_the_end_of_a_long_reply():
    offer = f"I could rewrite the whole module. {FILLER * 400}May I only rename the column?"
    seen = after([*searches(1), *reply(offer), *user("yes")])
    assert "May I only rename the column?\n</memex-trail>\nyes" in seen.text and "rewrite the whole" not in seen.text


def test_an_accepted_plan_stays_whole_as_the_models_own_reply():
    plan = reply(f"{FILLER * 20}1. Move refunds. {FILLER * 20}")
    assert [*plan, "Do it."] == [(m := after([*plan, *user("Do it.")]).messages)[1], m[2].text[:6]]


def test_options_outlast_a_day_of_heartbeats_which_count_once():
    options = reply(f"First, {FILLER * 3}Second, shard by month. Third, {FILLER * 3}")
    beats = [
        m for n in range(150) for m in (*user(f"[10:{n:03}] Heartbeat: say if anything is due."), *reply("Nothing."))
    ]
    seen = last_view([*TASK, *options, *beats, *user("the second one")], budget_of(3000))
    assert options[0] in seen.messages and len([at for at in seen.view.epoch.retained if at > 1]) <= 2


def test_a_refusals_reason_stays_in_its_result():
    refusal = "The user declined this call. They said:\nthe uploads exist nowhere else"
    seen = after(bash("rm -r uploads", refusal))
    assert seen.messages[2].results[0].text.startswith(refusal)


def test_open_tasks_and_running_jobs_stay_while_they_are_open():
    tasks = [
        m for n in (1, 2, 3) for m in call("TaskCreate", {"subject": f"Convert package {n}"}, f"Task #{n} created")
    ]
    for n, status in ((1, "completed"), (2, "in_progress")):
        tasks += call("TaskUpdate", {"taskId": str(n), "status": status}, "Updated")
    for job in ("j48", "k71"):
        tasks += call(
            "Bash", {"command": "make watch", "run_in_background": True}, f"Running in background with ID: {job}"
        )
    state = after([*tasks, *call("TaskOutput", {"task_id": "k71"}, "<status>completed</status>")]).blocks("state")
    assert "Task 2 [in_progress] Convert package 2" in state and "Task 3 [not started] Convert package 3" in state
    assert "j48" in state and "package 1" not in state and "k71" not in state


def test_the_approved_plan_is_in_force_and_plan_mode_has_ended():
    mode = [Message("system", "Plan mode is active. Change no file.")]
    approved = call("ExitPlanMode", {"plan": "Plan A"}, "User has approved your plan.")
    refused = call(
        "ExitPlanMode",
        {"plan": "Plan B"},
        "The user doesn't want to proceed. STOP and wait for the user to tell you how to proceed.",
        True,
    )
    seen = after([*mode, *approved, *refused])
    assert [c.arguments for m in seen.messages for c in m.calls if "Plan" in c.name] == ['{"plan": "Plan A"}']
    assert "Plan mode ended at #2" in seen.blocks("state")


def test_a_conflict_is_state_until_the_rebase_goes_on():
    stopped = bash("git rebase main", "Exit code 1\nCONFLICT (content): Merge conflict in tax.py")
    assert "Merge conflict in tax.py" in after(stopped).blocks("state")
    assert not after([*stopped, *bash("git rebase --abort", failed=False)]).blocks("state")


def test_the_last_test_run_keeps_its_failing_lines_in_plain_text():
    output = (
        "Exit code 1\n" + "ok\n" * 200 + "\x1b[31mFAILED\x1b[0m test_tax.py::test_march\n  expected 19\n" + "ok\n" * 50
    )
    seen = after([*bash("pytest", output), *edit("tax.py", "a", "b")])
    assert "FAILED test_tax.py::test_march\nexpected 19" in seen.blocks("state") and "\x1b" not in seen.text
    assert "files may have changed since" in seen.blocks("state") and "exit 1" in seen.blocks("state")


def test_the_trail_tells_what_each_edit_did_and_never_calls_a_doubt_a_success():
    work = [
        *read("a.py", source("a")),
        *read("b.py", source("b")),
        *edit("a.py", "x = 1", "def rounded(x):\n    x += 1\n    x += 1"),
    ]
    work += [*edit("a.py", "y", "z", "Kein Treffer."), *edit("b.py", "y", "z", "No match", failed=True)]
    trail = after(work).blocks("trail")
    assert "#1-#3 You read a.py, b.py.\n#5 Edited a.py (+3 -1 lines), adding rounded\n" in trail
    assert "#7 Edit of a.py may or may not have been made. The tool said: Kein Treffer." in trail
    assert "#9 Edit of b.py failed. The tool said: No match" in trail


def test_the_agents_prose_and_a_subagents_report_stay_whole():
    found = f"The rounding happens twice. {FILLER * 4}So fees.py must change."
    frame = "A report follows:\n  Only the Azores round up.\nid: 7\ntokens: 900"
    trail = after(
        [*call("Grep", {"pattern": "round"}, "x", words=found), *call("Agent", {"prompt": "Who rounds?"}, frame)]
    ).blocks("trail")
    assert (
        f"#1 You wrote: {found}\n" in trail and "#3 Agent(Who rounds?) reported:\nOnly the Azores round up.\n#" in trail
    )


@pytest.mark.parametrize(
    ("load", "path"),
    [
        (read("AGENTS.md", "# Error handling\nBe brief.\nUse tabs.\n"), "AGENTS.md"),
        (
            call("Skill", {"skill": "style"}, "Launching", beside="# Style\nBe brief.\nUse tabs.\n"),
            "skills/style/SKILL.md",
        ),
    ],
)
def test_instructions_stay_as_they_are_after_their_edits(load, path):
    text = after([*load, *edit(path, "Use tabs.", "Use spaces.")]).text
    assert "Be brief.\nUse spaces." in text and "Use tabs." not in text


def test_a_rule_that_a_command_added_stays_with_that_command():
    seen = after([*read("AGENTS.md", "Be brief.\n"), *bash("echo 'Use spaces.' >> AGENTS.md")])
    assert any("Use spaces." in c.arguments for m in seen.messages for c in m.calls) and "Be brief." in seen.text


def test_conventions_that_came_as_a_users_message_stay_in_a_long_chat():
    rules = "Here are some READ ONLY files.\n\nCONVENTIONS.md\n```\nPrefer httpx.\n```\n"
    chat = [m for n in range(120) for m in (*user(f"Change number {n}: {FILLER}"), *reply(f"{n}. {FILLER * 3}"))]
    assert (
        "Prefer httpx."
        in last_view([*user("An example."), *reply("Ok."), *user(rules), *reply("Ok."), *chat, *TASK]).text
    )


def test_the_ticket_stays_whole_while_it_is_the_task():
    ticket = f"Invoices round twice. {FILLER * 30}Keep March as it is."
    seen = last_view([*user("Implement ticket 7, please."), *call("tracker", {"number": 7}, ticket), *searches(20)])
    assert seen.messages[2].results[0].text.startswith(ticket)


def test_a_day_of_finished_tasks_can_be_reported():
    day, verdicts = [], [f"Bug {n} is {'still open' if n % 3 else 'fixed'}." for n in range(49)]
    for n, verdict in enumerate(verdicts):
        day += [
            *user(f"Please look into bug {n} of the {'abcdefg'[n % 7]} team."),
            *searches(4),
            *reply(FILLER * 9 + verdict),
        ]
    text = last_view([*day, *user("Which of them are still unfixed?")], budget_of(None)).text
    assert [verdict for verdict in verdicts if verdict not in text] == []


def test_a_long_chat_has_no_cut_or_invented_reply_and_lists_no_loose_words():
    chat = [m for n in range(200) for m in (*user(f"Question {n}: {FILLER}"), *reply(f"Answer {n}. {FILLER * 4}"))]
    seen = last_view([*chat, *TASK])
    assert all(message in chat for message in seen.messages if message.role == "assistant")
    assert all(" The user: Question " in line for line in seen.blocks("catalog").split("\n") if line[:1] == "#")


def test_attached_documents_stay_while_they_are_the_subject():
    scans = user("Compare these.", media=(Media("file", 1_500_000, pages=3),) * 2)
    chat = [m for n in range(40) for m in (*reply(f"{n}. {FILLER * 120}"), *user(f"And what of clause {n} in them?"))]
    held = [
        any(m.media for m in seen.messages) for seen in views([*TASK, *reply("Ok."), *scans, *chat], budget_of(40_000))
    ]
    assert all(held[1:24]) and not held[-1]


def test_files_are_whole_definitions_in_order_and_a_lost_one_is_only_named():
    work = [*read("/s/fee.py", source("fee")), *read("/s/tax.py", source("tax")), *bash("sed -i s/1/2/ fee.py")]
    seen = last_view(
        [*user("Rework tax_part_2 and fee_part_2."), *searches(70), *work, *searches(8)], budget_of(30_000)
    )
    assert source("tax").split("\n\n")[2] in seen.blocks("files") and "\n/s/fee.py" in seen.blocks("files")
    assert "weight_of_fee" not in seen.text


@pytest.mark.parametrize(
    ("answer", "returns"), [("File unchanged since last read.", True), ("File does not exist.", False)]
)
def test_only_a_file_that_is_said_to_be_unchanged_comes_back_behind_a_read(answer, returns):
    work = [*read("tax.py", source("tax", 30)), *read("old/tax.py", source("old")), *searches(40)]
    *_, seen = views([*TASK, *work, *call("Read", {"file_path": "tax.py"}, answer)])
    result = seen.messages[-1].results[0].text
    assert all(line in seen.text for line in source("tax", 30).split("\n")) == returns
    assert ("weight_of_tax" in result) == returns and "weight_of_old" not in result


def test_a_new_result_is_seen_however_large_the_preamble():
    run = [*TASK, *searches(6)]
    for seen in views(run, budget_of(48_000, preamble=47_500)):
        assert TASK[0].text in seen.text and seen.messages[-1].results == run[seen.view.length - 1].results
    assert seen.view.over == "system prompt and tools"


def test_the_plan_records_why_each_message_stayed():
    epoch = after([*read("AGENTS.md", "Be brief.\n"), *reply("Shall I?"), *user("yes")]).view.epoch
    assert epoch.why == ("task", "instructions", "instructions", "answered", "words")


def test_the_view_after_a_refusal_keeps_the_thread_and_has_no_text_of_ours():
    seen = after([*read("AGENTS.md", "Be brief.\n"), *searches(9), *user("Leave March alone.")])
    plain = Seen(seen.history, pager.plain(Context(seen.history, SETUP, budget_of(spec=ModelSpec())), seen.view))
    assert (
        all(text in plain.text for text in (TASK[0].text, "Be brief.", "Leave March alone."))
        and "<memex" not in plain.text
    )


def test_text_that_was_seen_many_turns_ago_is_not_quoted():
    turns = [m for n in range(5) for m in (*reply("Done."), *user(f"Now think about tax_part_{n} once more."))]
    seen = last_view([*TASK, *searches(70), *read("/s/tax.py", source("tax")), *searches(8), *turns], budget_of(30_000))
    assert "/s/tax.py" in seen.blocks("files") and "weight_of_tax" not in seen.text


def test_a_note_stands_in_order_behind_a_kept_result_that_takes_no_text():
    seen = after([*call("update_plan", {"plan": "Plan A"}, ""), *bash("make release", "Released.")])
    assert seen.text.index("Plan A") < seen.text.index("make release → Released.")


def test_an_old_commit_is_state_and_a_passing_test_run_is_told_by_its_verdict():
    turns = [m for n in range(5) for m in (*searches(1), *reply("Done."), *user(f"Now see to the ledger of year {n}."))]
    run = bash("pytest; git status", "12 passed in 1s\n" + "modified: tax.py\n" * 30, failed=False)
    seen = after([*bash("git commit -m 'Round once'", "[main 1a2b3c] Round once"), *turns, *run])
    assert "Your last commit (#1): Bash: git commit -m 'Round once' → [main 1a2b3c]" in seen.blocks("state")
    assert "12 passed" in seen.blocks("state") and "git commit" not in seen.blocks("trail")


def test_an_old_report_keeps_its_end():
    turns = [m for n in range(6) for m in (*searches(1), *reply("Done."), *user(f"Now see to the ledger of year {n}."))]
    report = call("Agent", {"prompt": "Who rounds?"}, f"First I looked. {FILLER * 20}Only the Azores round up.")
    text = after([*report, *turns], budget_of(12_000), steps=30).text
    assert "Only the Azores round up." in text and "First I looked" not in text
