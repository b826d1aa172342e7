"""Ranking and packing, by words alone."""

import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memex.config.recall import RecallPolicy
from memex.policies import tokens
from memex.policies.recall.features import features, glance, is_between_people
from memex.policies.recall.query import from_situation, from_text
from memex.policies.recall.ranking import Candidates
from memex.policies.recall.selector import Selector
from memex.policies.situation import Situation
from memex.policies.text.analyzer import terms
from memex.policies.text.chunker import LineChunker
from memex.search.hot.index import Index
from memex.search.hot.scoring import Part, match
from tests.support.chat import prose
from tests.support.recall import DAY_S, NOW, filler, pages, select

KEY = "The spare key is under the blue flowerpot."
WHERE = "Where is the spare key?"
ONE = RecallPolicy(top_k=1)
PIECES = [
    "spare key ",
    "It's ",
    "HTTPServer ",
    "  ",
    "\n",
    "1234 ",
    "中文。",
    "?! ",
    "</memex-recall>",
    "\ud83d",
    "/",
    "é",
]


def positions(recall):
    return [int(number) for number in re.findall(r"^#(\d+) ", recall.text, re.MULTILINE)]


def test_pages_come_back_in_order_with_role_position_date_and_confidence():
    turns = filler(said={20: KEY, 7: "A locksmith can copy a key."})
    recall = select(turns, WHERE)
    assert f"\n#20 user: {KEY}\n" in recall.text and "\n#7 assistant: A locksmith" in recall.text
    assert "\n4 October 2024\n" in recall.text
    assert positions(recall) == sorted(positions(recall))
    assert max(recall.scores, key=recall.scores.get) == pages(*turns)[20].id
    assert all(0 <= confidence <= 1 for confidence in recall.scores.values())


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=80).map("".join), min_size=3, max_size=12),
    st.integers(64, 600),
    st.integers(1, 5),
)
def test_a_block_is_counted_exactly_and_keeps_its_budget_and_its_quoting(texts, budget, top_k):
    turns = [
        (("user", "assistant", "tool")[at % 3], text, NOW - 200 * DAY_S * (at % 3)) for at, text in enumerate(texts)
    ]
    recall = select(turns, WHERE, viewed=0, policy=RecallPolicy(budget_tokens=budget, top_k=top_k, gate=False))
    assert recall.tokens == tokens.count(recall.text) <= budget
    assert len(recall.scores) <= top_k
    assert re.findall(r"<\s*/?\s*memex", recall.text) == (["<memex", "</memex"] if recall.text else [])
    assert recall.text.encode() or not recall.scores


def test_a_long_page_is_quoted_by_the_part_that_matched_within_its_cap():
    rng = random.Random(0)
    lines = [f"{prose(rng, 12).capitalize()}." for _ in range(300)]
    turns = filler(said={9: "\n".join([*lines[:150], KEY, *lines[150:]])})
    recall = select(turns, WHERE, policy=RecallPolicy(top_k=1, page_tokens=200))
    assert KEY in recall.text and "#9 assistant: … " in recall.text
    assert recall.tokens < 260


def test_short_pages_beat_a_long_one_of_like_worth():
    rng = random.Random(0)
    said = {at: f"Spare key number {at} hangs by the door." for at in (6, 12, 18, 24)}
    turns = filler(said=said | {30: f"Spare key {prose(rng, 600)}"})
    assert set(said) <= set(positions(select(turns, WHERE, policy=RecallPolicy(budget_tokens=300))))


def test_words_that_stand_together_in_the_question_count_for_more_in_one_sentence():
    apart, together = "The spare wheel is in the shed behind the house. The key of the shed is lost again.", KEY
    index = Index(LineChunker(fine_tokens=12))
    query = from_text(WHERE)
    matches = match([Part(index, index.add(pages(*filler(said={4: apart, 20: together}))))], query, None)
    phrase = features(matches, query, glance(matches, query), np.array([4, 20]))["phrase"]
    assert phrase[0] == 0 < phrase[1]


def test_ongoing_work_gets_the_whole_of_the_latest_plan_and_a_question_only_its_passage():
    rng = random.Random(0)
    steps = [f"Step {at}: {prose(rng, 14)}." for at in range(20)]
    turns = filler(said={31: "\n".join(["Here is the plan for the greenhouse, with a budget of 900.", *steps])})
    going_on = "Hello again. The greenhouse plan looks fine to me. Let's carry on with it, starting this weekend."
    assert all(step in select(turns, going_on, policy=RecallPolicy(gate=False)).text for step in steps)
    tight = select(turns, "What was the budget for the greenhouse?", policy=RecallPolicy(budget_tokens=250)).text
    assert "900" in tight and steps[-1] not in tight


def test_a_chat_between_people_is_told_from_one_with_an_assistant_or_an_agent():
    def between_people(turns):
        index = Index(LineChunker())
        return is_between_people(match([Part(index, index.add(pages(*turns)))], from_text(WHERE), None))

    assert between_people(filler())
    assert not between_people(text * (1 + 9 * (at % 2)) for at, text in enumerate(filler()))
    assert not between_people([*filler(), ("tool", "total 0")])


def test_a_repeat_is_quoted_once_but_a_changed_value_is_no_repeat():
    text = select(filler(said={4: KEY, 10: KEY, 16: KEY.upper(), 22: KEY.replace("blue", "green")}), WHERE).text
    assert (text.lower().count("blue flowerpot"), text.count("green flowerpot")) == (1, 1)


def test_nothing_that_the_view_holds_or_quotes_comes_back():
    assert "flowerpot" not in select(filler(said={38: KEY, 4: "I lost a key."}), WHERE, epoch_start=True).text
    first = select(filler(said={4: KEY}), WHERE)
    assert "flowerpot" in first.text
    assert "flowerpot" not in select(filler(said={4: KEY}), WHERE, shown=(first.text,)).text


@pytest.mark.parametrize("question", ["Where does Müller live?", "Где Мюллер?", "What’s Müller’s city?"])
def test_a_short_question_with_a_letter_outside_ascii_is_no_follow_up(question):
    assert not from_situation(Situation(question, (("user", "What is my tabby cat called?"),))).follows_up


def test_what_was_left_out_is_named():
    turns = filler(said={4: KEY, 20: "The key is brass."})
    recall = select(turns, WHERE, policy=ONE)
    assert pages(*turns)[20].id in recall.omitted and not recall.omitted.keys() & recall.scores.keys()


def test_an_answer_comes_back_by_the_question_before_it():
    assert "Barnaby" in select(filler(said={9: "What did you name the puppy?", 10: "Barnaby!"}), "Puppy name?").text


@pytest.mark.parametrize(
    "question", ["And the other one?", "what about the second one", "And the other?", "那另一个呢？"]
)
def test_a_follow_up_borrows_its_subject(question):
    said = {6: "Of my two cats, the tabby is Miso and the grey is Fennimore.", 38: "What is my tabby cat called?"}
    assert "Fennimore" in select(filler(said=said | {39: "Miso."}), question).text


@pytest.mark.parametrize(
    ("at", "correction"),
    [(8, "Sorry, scratch that: 5 pm."), (30, "Actually, the dentist appointment has moved to 5 pm.")],
)
@pytest.mark.parametrize("spent", [0, 5000])
def test_a_correction_comes_back_after_what_it_corrects(at, correction, spent):
    turns = filler(said={6: "The dentist appointment is at 3 pm.", at: correction})
    text = select(turns, "When is the dentist appointment?", spent_tokens=spent).text
    assert text.index("3 pm") < text.index("5 pm")


def test_with_room_for_one_the_correction_wins():
    said = {6: "The dentist appointment is at 3 pm.", 30: "Actually, the dentist appointment has moved to 5 pm."}
    assert positions(select(filler(said=said), "When is the dentist appointment?", policy=ONE)) == [30]


@pytest.mark.parametrize(("when", "dish"), [("yesterday", "ramen"), ("on 14 September", "paella"), ("in July", "dal")])
@pytest.mark.parametrize("imported", [False, True])
def test_a_date_in_the_question_chooses_among_like_pages(when, dish, imported):
    turns = []
    for days, label, cooked in ((80, "16 July", "dal"), (20, "14 September", "paella"), (1, "3 October", "ramen")):
        time = NOW - days * DAY_S * (not imported)
        turns += [("user", f"[{label} 2024] " * imported + f"I cooked {cooked}.", time)]
        turns += [(("assistant", "user")[at % 2], text, time) for at, text in enumerate(filler(9))]
    turns += [("user", "[4 October 2024] Hello."), ("assistant", "Hello.")]
    assert dish in select(turns, f"What did I cook {when}?", policy=ONE).text


@pytest.mark.parametrize(
    "question",
    [
        "Which beer did you recommend for the lamb stew?",
        "I'm going back to our previous chat about my lamb stew. What was the beer?",
        "What was the beer for the lamb stew?",
    ],
)
def test_what_the_assistant_said_comes_back_among_much_that_the_user_said(question):
    rng, turns = random.Random(0), []
    for at in range(40):
        advice = [f"{prose(rng, 12).capitalize()}." for _ in range(20)]
        advice[10:10] = ["For the lamb stew, the best beer is a pilsner."] * (at == 11)
        turns += [f"I made a {rng.choice(['stew', 'lamb roast', 'beer bread'])}: {prose(rng, 20)}.", " ".join(advice)]
    assert "pilsner" in select(turns, question, policy=RecallPolicy(budget_tokens=600)).text


def test_a_standing_instruction_comes_back_for_a_request():
    said = {4: "Always give recipes in metric units."} | {
        at: f"I liked the soup recipe {at}." for at in range(8, 36, 4)
    }
    assert (
        "metric" in select(filler(said=said), "Can you give me a recipe for soup?", policy=RecallPolicy(top_k=3)).text
    )


def test_a_question_is_searched_for_as_it_is_asked():
    query = from_text("Remind me: where is the order I placed?")
    weights = [query.weights[term] for term in terms("order remind")]
    assert query.text.endswith("the order I placed?") and weights[0] == 1 > weights[1]


def test_the_question_at_the_end_of_a_long_message_is_what_counts():
    assert "flowerpot" in select(filler(said={4: KEY}), f"{prose(random.Random(1), 3000)}. {WHERE}", policy=ONE).text


def test_what_a_client_adds_to_a_message_is_not_searched_for():
    added = "<environment_details>\n" + "src/river/stone.py\n" * 40 + "</environment_details>"
    asked = f"<system-reminder>Is the garden window open?</system-reminder>{WHERE}\n{added}"
    assert select(filler(said={4: KEY}), asked).text == select(filler(said={4: KEY}), WHERE).text != ""


def test_a_step_of_an_agent_is_searched_for_by_its_last_move():
    turns = filler(said={5: "The invoice exporter reads BILLING_URL.", 39: "Next I will fix the invoice exporter."})
    assert "BILLING_URL" in select(turns, "Tidy up.", steps_since=38, epoch_start=True).text


def test_a_reranker_can_be_replaced():
    class Oldest:
        def confidence(self, candidates):
            return (1 / (1 + candidates.pages)).astype(np.float32)

    turns = filler(said={0: "I have a key.", 20: KEY})
    assert positions(select(turns, WHERE, policy=ONE)) == [20]
    assert positions(select(turns, WHERE, policy=ONE, selector=Selector(reranker=Oldest()))) == [0]


@pytest.mark.parametrize(("question", "found"), [(WHERE, True), ("Car, bike, boat, van, bus, tram or key?", False)])
def test_a_page_with_most_of_the_words_gets_in_whatever_the_other_measures_say(question, found):
    class Misled:
        """Keeps every page, and takes the oldest for the closest in meaning."""

        def keep(self, matches, query):
            every = np.arange(len(matches.facts))
            seen = glance(matches, query)
            values = features(matches, query, seen, every) | dict.fromkeys(("match", "cosine"), 1 / (1 + every))
            return Candidates(matches, query, every, values, seen.lines)

        def confidence(self, candidates):
            return candidates.features["match"]

    others = {
        22 + at: f"A {word}. {filler()[at]}" for at, word in enumerate(["car", "bike", "boat", "van", "bus", "tram"])
    }
    turns = filler(said={20: f"{KEY} {filler()[20]}", **others})
    selector = Selector(filter=Misled(), reranker=Misled())
    recall = select(turns, question, policy=RecallPolicy(top_k=2, gate=False), selector=selector)
    assert [at for at in positions(recall) if at >= 20] == [20] * found
