"""Tool output and passing remarks through the real proxy: by meaning, by escaped words, and in search results."""

import json
import random

from memex.evals.harness.scripted import Say, tool_call
from tests.support.chat import assistant, in_turn, long_chat, post, step, user
from tests.support.recall import REAL_ENCODER, needs_encoder, recalled, write_encoder

NOUNS = ["server", "file", "customer", "limit", "money", "region", "machine", "person", "address", "size"]
FACTS = {
    "Whose desk has the fire extinguisher?": ("the fire extinguisher is behind the desk of Wanjiru", "Wanjiru"),
    "Which machine is overheating?": ("temperature on box zirconia reached 97 degrees", "zirconia"),
    "How much money does a customer get back?": ("refunds are capped at 340 dollars", "340 dollars"),
    "Which person is on holiday?": ("Ambrose is away on vacation until June", "Ambrose"),
}


def search(rig, query):
    return rig.http.post("/memex/v1/search", json={"query": query}).json()["results"]


def logs():
    """Every line has one frame, and the ordinary ones have the words of the questions."""
    rng, history = random.Random(0), [user("Read the logs.")]
    facts = dict(zip(range(3, 30, 6), FACTS.values(), strict=False))
    for at in range(36):
        said = [f"checked the {rng.choice(NOUNS)} of this {rng.choice(NOUNS)}" for _ in range(40)]
        said[17] = facts[at][0] if at in facts else said[17]
        lines = (f'ts=17{rng.getrandbits(24)} level=info caller=main.go:{n} msg="{one}"' for n, one in enumerate(said))
        history += step(f"tail{at}", "\n".join(lines))
    return [*history, assistant("I have read them.")]


@needs_encoder
def test_a_line_of_a_log_is_found_in_other_words_among_lines_that_have_those_words(start, upstream):
    rig, history = start({"index": {"encoder": REAL_ENCODER}}, window_tokens=8000), logs()
    post(rig, [*history, user("Thanks.")])
    rig.wait_for_search()
    for question, (_, answer) in FACTS.items():
        post(rig, [*history, user(question)])
        assert answer in recalled(upstream.seen[-1]), question
        assert any(answer in hit["text"] for hit in search(rig, question)[:3]), question
    assert search(rig, "qzxv wrrkt plmfh") == []


@needs_encoder
def test_a_passing_remark_is_found_in_a_long_message_on_another_subject(start, upstream):
    query = "My query is slow when it joins the orders table. I added an index on the date, and the plan ignores it. "
    remark = f"{query * 4}Sorry for the delay, I was walking our greyhound Pistachio. {query * 4}"
    rig, history = start({"index": {"encoder": REAL_ENCODER}}, window_tokens=4000), long_chat(60, {9: remark})
    post(rig, [*history, user("Thanks.")])
    rig.wait_for_search()
    post(rig, [*history, user("What is my dog called?")])
    assert "Pistachio" in upstream.seen[-1].text


def test_escaped_json_is_found_by_the_text_that_it_stands_for_and_a_result_says_whose_it_is(start):
    rig = start()
    history = [
        user("Look her up."),
        *step("crm", json.dumps({"name": "Jördis Müller", "city": "北京"})),
        assistant("Done."),
    ]
    post(rig, [*history, user("Thanks.")], {"x-memex-session": "billing"}, user="ann")
    rig.wait_for_index()
    for query in ("Müller", "jordis", "北京"):
        hit = search(rig, query)[0]
        assert (hit["role"], hit["session_name"], hit["user"]) == ("tool", "billing", "ann")


def test_the_memory_tools_date_an_imported_page_by_its_timestamp(start, upstream):
    history = long_chat(60, {3: "[8 May 2023] Hello again.", 5: "The locker code is 4417."})
    position = next(at for at, message in enumerate(history) if "4417" in message["content"]) - 1
    calls = [
        tool_call("c1", "memory_search", {"query": "locker"}),
        tool_call("c2", "memory_open", {"page_id": position}),
    ]
    upstream.script = in_turn(Say(None, calls), Say("4417"))
    post(start(window_tokens=4000, recall={"selector": "rule"}), [*history, user("Go on.")])
    found, opened = (message["content"] for message in upstream.seen[-1].json["messages"][-2:])
    assert " 2023-05-08" in found and " 2023-05-08" in opened


def source_code(rng):
    """Lines with many words that no other line has, as in real source code, and a few ordinary ones."""

    def word():
        return "".join(rng.choices("bcdfgklmnprst", k=2)) + rng.choice(["ami", "oru", "eko", "ilo"])

    lines = [f"// The {word()} of a {word()} has a {word()} {word()} for each {word()}." for _ in range(8)]
    return lines + [f"if err := check(ctx, {n}); err != nil {{ return err }}" for n in range(60)]


@needs_encoder
def test_a_line_in_ordinary_words_is_found_among_many_novel_ones(start, upstream):
    rng, history = random.Random(0), [user("Read the code.")]
    for at in range(40):
        lines = ["ping: one packet in five is lost on the link to Ushuaia", "done"] if at == 9 else source_code(rng)
        history += step(f"read{at}", "\n".join(lines))
    history.append(assistant("I have read it."))
    rig = start({"index": {"encoder": REAL_ENCODER, "catch_up_s": 60}}, window_tokens=8000)
    post(rig, [*history, user("Which site has a flaky network connection?")])
    assert "Ushuaia" in recalled(upstream.seen[-1])


@needs_encoder
def test_the_only_page_of_output_does_not_win_for_want_of_rivals(start, upstream):
    chat = long_chat(120, {5: "My dentist is Dr Okoro, by the old mill."})
    history = [user("Look around."), *step("crm", json.dumps({"name": "Jürgen Müller", "city": "Köln"})), *chat[1:]]
    rig = start({"index": {"encoder": REAL_ENCODER, "catch_up_s": 60}}, window_tokens=4000)
    post(rig, [*history, user("Who is my dentist?")])
    assert "Okoro" in recalled(upstream.seen[-1]) and "crm" not in recalled(upstream.seen[-1])
    assert {hit["role"] for hit in search(rig, "dentist")} == {"user"}
    assert all(hit["confidence"] < 0.1 for hit in search(rig, "purple elephant tax law"))


def test_a_question_finds_by_meaning_the_steps_that_the_background_indexer_has_put_off(start, upstream, tmp_path):
    rig = start({"index": {"encoder": write_encoder(tmp_path / "encoder")}}, window_tokens=4000)
    history = [*long_chat(40), user("Where did I put the kettle?")]
    post(rig, history)
    rig.wait_for_search()
    for at in range(10):
        lines = [f"row {n} of batch {at} was copied without any trouble" for n in range(60)]
        history += step(f"read{at}", "\n".join([*lines, *["the dentist is Okoro"] * (at == 1)]))
        post(rig, history)
    assert "Okoro" not in upstream.seen[-1].text
    post(rig, [*history, assistant("I have read them."), user("Who looks after teeth?")])
    assert "Okoro" in recalled(upstream.seen[-1])
