"""Which turns get recall."""

import pytest

from memex.config.model_specs import ModelSpec
from memex.config.recall import RecallPolicy
from memex.config.schema import Policy
from memex.policies.budget import Budget
from memex.policies.recall.gate import NeedGate
from memex.policies.recall.packing import ValuePacker
from memex.policies.recall.selector import Selector
from memex.policies.situation import Situation
from tests.support.recall import filler, select

TURNS = filler(said={6: "My dentist is Dr Okoro.", 12: "我的牙医姓欧阳。", 18: "Mein Zahnarzt heißt Vogel."})
MANY = filler(300, {at: f"Note {at} on the dentist: bring form {at * 7} along next time." for at in range(0, 280, 2)})


@pytest.mark.parametrize(
    "question",
    [
        "Who is my dentist?",
        "who's my dentist",
        "dentist name",
        "Remind me of the dentist.",
        "The name of my dentist escapes me.",
        "I can’t find the name of the dentist.",
        "No idea what that dentist is called.",
        "Email my dentist that I am running late.",
        "Draft a note to the dentist.",
        "It has been a long week and the car broke down. I also have a toothache. Which dentist was it again?",
    ],
)
@pytest.mark.parametrize("spent", [0, 5000])
def test_a_need_is_heard_however_it_is_put(question, spent):
    assert "Okoro" in select(TURNS, question, spent_tokens=spent).text


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("我的牙医姓什么", "欧阳"),
        ("我曾和你分享过一位很会安慰紧张病人的牙医，你还能想起来这个人的称呼吗？", "欧阳"),
        ("我的牙医是不是姓王。", "欧阳"),
        ("Sag mir bitte, wie mein Zahnarzt heißt.", "Vogel"),
    ],
)
def test_other_languages_get_through(question, answer):
    assert answer in select(TURNS, question).text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Thanks!",
        "ok, sounds good",
        "Go on.",
        "谢谢",
    ],
)
def test_an_acknowledgement_is_not_even_searched_for(text):
    assert not NeedGate().opens(Situation(text))


def test_a_turn_that_only_tells_something_gets_a_glimpse_at_most():
    assert not select(MANY, "The weather is lovely again.").text
    assert select(MANY, "I walked past the dentist today, on my way to the river. " * 8).tokens <= 160


def test_a_question_that_nothing_matches_gets_nothing():
    assert not select(TURNS, "What is the capital of Peru?").text


def test_a_question_that_the_view_answers_gets_nothing():
    turns = [*TURNS, "The dentist has a chair.", "A dentist chair reclines."]
    assert not select(turns, "How far does a dentist chair recline?").text


def test_recall_slows_down_once_it_has_had_its_share_of_the_window():
    question, fills = "Which forms did the dentist want?", Selector(assembler=ValuePacker(price=0))
    sizes = [select(MANY, question, selector=fills, spent_tokens=spent).tokens for spent in (0, 3000, 4000)]
    assert 1700 < sizes[0] <= 1800 and 900 < sizes[1] <= 1000 and 500 < sizes[2] <= 600


def test_a_summary_gets_more_than_a_question_does_unless_the_budget_is_set():
    wide = {"window_tokens": 32_000, "overview_tokens": 5000}
    assert select(MANY, "Which forms did the dentist want?", **wide).tokens <= 1800
    assert select(MANY, "Can you give me a summary of what we discussed about the dentist?", **wide).tokens > 1800
    limits = [
        Budget(Policy(recall=RecallPolicy(budget_tokens=size)), ModelSpec(), window, 1.0, 0, (), 0).overview_tokens
        for size, window in ((None, 8000), (None, 64_000), (1800, 64_000))
    ]
    assert limits[0] == limits[2] == 1800 and 10_000 < limits[1] <= 64_000 // 6


def test_only_a_clear_match_fills_a_large_budget():
    large = {"budget_tokens": 3600, "window_tokens": 64_000}
    assert select(MANY, "Which dentist forms?", **large).tokens > 1800
    assert 0 < select(MANY, "Did I ever take a kayak, a canoe or a raft to the dentist?", **large).tokens <= 1800


def test_a_small_window_has_no_cache_to_save():
    assert select(MANY, "Which forms did the dentist want?", spent_tokens=1800, window_tokens=4000).tokens > 1700


def test_an_agent_at_work_gets_recall_only_when_an_epoch_starts():
    assert not select(MANY, "Book the dentist.", steps_since=6).text
    assert 0 < select(MANY, "Book the dentist.", steps_since=6, epoch_start=True).tokens <= 450


def test_without_the_gate_every_turn_is_searched_for():
    assert "Okoro" in select(TURNS, "I walked past the dentist today.", policy=RecallPolicy(gate=False)).text


def test_the_budget_follows_the_window_unless_it_is_set():
    assert [RecallPolicy().budget_for(window) for window in (4000, 32_000, 64_800, 10**6)] == [1800, 1800, 3600, 8000]
    assert [RecallPolicy(budget_tokens=size).budget_for(64_000) for size in (0, 1800)] == [0, 1800]


def test_in_a_small_window_chatter_that_asks_nothing_does_not_fill_the_budget():
    turns = filler(120)
    sizes = [select(turns[:at], turns[at], window_tokens=4000, epoch_start=True).tokens for at in range(100, 120, 2)]
    assert max(sizes) < 600
