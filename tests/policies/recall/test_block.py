"""What a recall says besides its evidence: where it stops, its dates, its warnings, and the outline."""

import random
import re

import pytest

from memex.config.recall import RecallPolicy
from tests.support.chat import prose
from tests.support.recall import filler, select

KEY, WHERE = "The spare key is under the blue flowerpot.", "Where is the spare key?"


def quoted(recall):
    """Each quoted position with the heading that it stands under."""
    heading, found = None, {}
    for line in recall.text.splitlines():
        if re.fullmatch(r"\d+ [A-Z]\w+.*", line):
            heading = line
        elif label := re.match(r"#(\d+) ", line):
            found[int(label[1])] = heading
    return found


def test_one_plain_fact_takes_a_small_part_of_the_budget():
    others = {at: f"I need a spare {prose(random.Random(at), 25)}." for at in range(30, 190, 4)}
    recall = select(filler(200, others | {20: KEY}), WHERE)
    assert KEY in recall.text and recall.tokens < 1800 / 3


def test_one_line_of_a_log_comes_back_without_the_log():
    lines = [f"12:{n:02} INFO worker {n} finished batch {n * 7}" for n in range(60)]
    turns = [("user", "Go."), *(("tool", "\n".join(lines[: 40 + n])) for n in range(20)), ("assistant", "Done.")]
    turns[7] = ("tool", "\n".join([*lines[:30], "the replica listens on port 6543", *lines[30:]]))
    recall = select(turns, "Which port does the replica listen on?")
    assert "port 6543" in recall.text and recall.tokens < 250


@pytest.mark.parametrize("word", ["Continue", "ok, thanks!", "[3 May 2024 10:00] go on", "继续"])
def test_filler_is_not_quoted_however_close_it_stands(word):
    recall = select(filler(said={19: KEY, 20: word}), f"{WHERE} I cannot continue without it.")
    assert 19 in quoted(recall) and 20 not in quoted(recall)


def test_a_bare_answer_comes_back_with_its_question():
    text = select(filler(said={19: "Are you allergic to shellfish?", 20: "No."}), "Am I allergic to shellfish?").text
    assert "shellfish?\n#20 user: No." in text


@pytest.mark.parametrize("stamp", ["[Fri 2024-10-04 09:{:02} UTC] ", "2024-10-04T09:{:02}:00Z ", "[09:{:02}] "])
def test_a_question_that_opens_with_a_timestamp_is_searched_by_its_subject(stamp):
    stamped = {at: stamp.format(at) + filler(60)[at] for at in range(24, 56, 4)}
    turns = filler(60, stamped | {10: KEY})
    assert select(turns, stamp.format(59) + WHERE).text == select(turns, WHERE).text
    assert set(quoted(select(turns, stamp.format(59) + WHERE))).isdisjoint(stamped)


def test_an_excerpt_that_drops_its_timestamp_stands_under_its_own_date():
    rng = random.Random(0)
    long = " ".join(f"{prose(rng, 12).capitalize()}." for _ in range(10))
    said = {
        2: "[30 December 2022] I lost the spare key.",
        6: f"[2 January 2023] {long} {KEY} {long}",
        8: "The spare key is brass.",
        12: f"[9 January 2023] {long} The spare key is bent. {long}",
    }
    recall = select(filler(said=said), WHERE, policy=RecallPolicy(page_tokens=60))
    days = quoted(recall)
    assert "[30 December 2022] I lost" in recall.text and "[2 January" not in recall.text
    assert (days[6], days[8], days[12]) == ("2 January 2023", "2 January 2023", "9 January 2023")


@pytest.mark.parametrize("question", ["How many keys do I have?", "List all my keys.", "我一共有几个 key？"])
def test_a_list_is_said_to_be_possibly_incomplete_with_the_way_to_search_on(question):
    turns = filler(said={4: "I have a brass key.", 20: KEY})
    assert "may be incomplete: call find_old " in select(turns, question, search_tool="find_old").text
    assert "may be incomplete: say so" in select(turns, question).text
    assert "incomplete" not in select(turns, WHERE, search_tool="find_old").text


SUBJECTS = ["sourdough", "mortgages", "Portuguese", "kayaks", "tax returns", "beekeeping"]


def six_subjects():
    rng, turns = random.Random(0), []
    for subject in SUBJECTS:
        for turn in range(30):
            turns += ["Continue" if turn % 3 else f"About {subject}: {prose(rng, 60)}.", prose(rng, 60)]
    return turns


@pytest.mark.parametrize(
    "question", ["Summarize our conversation so far.", "What have we covered?", "总结一下我们的对话"]
)
def test_a_question_about_the_whole_conversation_gets_its_outline(question):
    recall = select(six_subjects(), question, policy=RecallPolicy(budget_tokens=700))
    assert list(dict.fromkeys(re.findall(r"user: About ([^:]+):", recall.text))) == SUBJECTS
    assert "An outline" in recall.text and "Continue" not in recall.text and recall.tokens <= 700


def test_a_summary_of_one_subject_or_of_the_last_reply_is_no_outline():
    text = select(six_subjects(), "Summarize what I said about kayaks.").text
    assert "An outline" not in text and text.count("About kayaks") >= 5
    assert "An outline" not in select(six_subjects(), "Summarize that.").text
