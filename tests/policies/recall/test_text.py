"""Terms, chunks, dates and triples."""

import json
from datetime import date
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memex.policies.text import dates
from memex.policies.text.analyzer import terms
from memex.policies.text.chunker import LineChunker, is_output
from memex.policies.text.escapes import unescape
from memex.policies.text.output import gist
from memex.policies.text.triples import PatternExtractor, resolve

TODAY = 20_000  # Friday, 4 October 2024.
PIECES = ["word ", "Next. ", "\n", "  ", "```", "中文。", "x" * 90, '{"a": 1}, ', "\ud83d", "12 ", "\x00"]


@pytest.mark.parametrize(
    ("written", "asked"),
    [
        ("painted", "painting"),
        ("bought", "buy"),
        ("children", "kids"),
        ("Café", "cafe"),
        ("Maria's", "maria"),
        ("parseHttpHeader", "header"),
        ("MAX_RETRY_COUNT", "retries"),
        ("src/billing/invoice.py", "invoice"),
        ("ＡＢＣ１２３", "abc123"),
        ("我对芒果过敏", "过敏"),
        ("密码是7319", "7319"),
        ("Москва", "москва"),
        (json.dumps({"name": "Jürgen Müller"}), "Müller"),
        (json.dumps(json.dumps({"name": "Müller"})), "muller"),
        (json.dumps({"note": "我对芒果过敏"}), "芒果"),
        (json.dumps("first\nsecond\tthird"), "second third"),
        ("C:\\new\\table.txt", "new table"),
    ],
)
def test_a_word_is_found_in_another_form(written, asked):
    assert set(terms(written)) >= set(terms(asked)) != set()


def test_common_words_and_punctuation_are_no_terms():
    assert terms('What is the... (of) * AND "it"? 的') == []


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=120).map("".join), st.sampled_from(["user", "assistant", "tool"]))
def test_chunks_are_in_order_and_bounded_and_cover_the_text(text, role):
    chunks = LineChunker(32, 8).split(text, role)
    assert chunks == sorted(chunks)
    assert all(0 < end - start <= 4 * (32 + 8) for start, end, *_ in chunks)
    covered = {at for start, end, *_ in chunks for at in range(start, end)}
    assert all(at in covered or char.isspace() for at, char in enumerate(text))


def test_a_long_answer_is_cut_between_sentences_with_overlap():
    text = " ".join(f"Sentence {word} says one thing." for word in "abcdefghijklmnopqrstuvwxyz" * 3)
    chunks = LineChunker(64, 16).split(text, "assistant")
    assert all(text[start:end].startswith("Sentence") and text[end - 1] == "." for start, end, *_ in chunks)
    assert len(chunks) > 4
    assert all(later.start < earlier.end for earlier, later in pairwise(chunks))


def test_in_output_a_sentence_stands_alone_and_repeats_get_no_vector():
    lines = [f"09:{n:02} INFO worker-{n} finished batch {n * 7} in {n} ms" for n in range(60)]
    text = "\n".join([*lines[:30], "NOTE: the database listens on port 6543", *lines[30:]])
    embedded = [text[start:end] for start, end, embed, *_ in LineChunker().split(text, "tool") if embed]
    assert embedded == [lines[0], "NOTE: the database listens on port 6543"]


def test_the_odd_record_of_a_json_reply_stands_alone_and_is_read_without_its_boilerplate():
    rows = [{"uid": f"{n * 7919:08x}", "kind": "order", "state": ("open", "paid")[n % 2]} for n in range(40)]
    rows[25] = {"uid": "00c0ffee", "kind": "order", "gift_wrap_colour": "teal", "state": "open"}
    text = json.dumps(rows)
    (novel,) = [chunk for chunk in LineChunker().split(text, "tool") if chunk.novelty]
    assert json.loads(text[novel.start : novel.end].rstrip(",")) == rows[25]
    assert gist(text[slice(*novel.core)]) == "gift wrap colour teal"


def test_no_chunk_ends_inside_an_escape():
    text = json.dumps("我对芒果过敏" * 100)
    assert all("\\" not in unescape(text[start:end]) for start, end, *_ in LineChunker().split(text, "tool"))


@pytest.mark.parametrize("setting", ["db_port = 6543", "MAX_MB=70", "# owner: Ann Lee", "primary DNS host 10.4.7.53"])
def test_in_output_a_setting_stands_alone_and_code_does_not(setting):
    code, call = "def load(path):\n    size = 0\n    rows = read(path)", "run(load, options)"
    text = f"{code}\n{setting}\n{call}"
    assert [text[start:end] for start, end, *_ in LineChunker().split(text, "tool")] == [code, setting, call]


@pytest.mark.parametrize("name", ["x=", "loss: 0.", "epoch_loss = 0."])
def test_a_setting_that_is_printed_over_and_over_goes_in_runs(name):
    assert len(LineChunker().split("\n".join(f"{name}{at}" for at in range(1000)), "tool")) < 100


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("<returncode>0</returncode>\n<output>ok</output>", True),
        (json.dumps([{"id": n} for n in range(9)]), True),
        ("\n".join(f"tests/test_{n}.py PASSED" for n in range(20)), True),
        ("Why does this fail?\n```\n" + "x = 1\n" * 20 + "```", False),
        ("[8 May 2023] Ann: I went hiking.", False),
    ],
)
def test_output_is_told_from_speech_whatever_its_role(text, output):
    assert is_output(text) == output


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("What did I say on 8 May 2023?", "2023-05-08", "2023-05-08"),
        ("on May 8th, 2023", "2023-05-08", "2023-05-08"),
        ("the 2023-05-08 meeting", "2023-05-08", "2023-05-08"),
        ("in February 2024", "2024-02-01", "2024-02-29"),
        ("in December", "2023-12-01", "2023-12-31"),
        ("during 2022", "2022-01-01", "2022-12-31"),
        ("yesterday", "2024-10-03", "2024-10-03"),
        ("this morning", "2024-10-04", "2024-10-04"),
        ("the day before yesterday", "2024-10-02", "2024-10-02"),
        ("last Friday", "2024-09-27", "2024-09-27"),
        ("ten days ago", "2024-09-24", "2024-09-24"),
        ("two weeks ago", "2024-09-17", "2024-09-23"),
        ("我5月2日去了哪里", "2024-05-02", "2024-05-02"),
        ("五月二十三号", "2024-05-23", "2024-05-23"),
        ("三天前", "2024-10-01", "2024-10-01"),
    ],
)
def test_a_question_names_a_period(text, first, last):
    assert tuple(map(dates.to_date, dates.period(text, TODAY))) == (date.fromisoformat(first), date.fromisoformat(last))


@pytest.mark.parametrize("text", ["May I ask?", "2023-13-45", "13月", "0月", "version 1.2.3", ""])
def test_what_is_no_date_names_none(text):
    assert dates.period(text, TODAY) is None


@pytest.mark.parametrize(
    "lead",
    [
        "[1:56 pm on 8 May, 2023] ",
        "[2023/05/08 (Mon) 02:21] ",
        "(2023/05/08 (Mon) 02:21) ",
        "Date: May-08-2023\n",
        "2023-05-08T14:22:01.250Z ",
        "2023-05-08 14:22 - ",
        "Mon, 8 May 2023 14:22:01 +0200\n",
        "Current time: Monday, May 8th, 2023 2:22 PM CEST\n\n",
        "<time>2023-05-08 14:22</time>",
        "[chat Ann id:5 2023-05-08 14:22 GMT+1] ",
        "【2023年5月8日】",
    ],
)
@pytest.mark.parametrize("said", ["Hello :)", "3 things (at most)", "May I ask?"])
def test_a_timestamp_gives_the_day_and_ends_where_the_message_begins(lead, said):
    stamp = dates.stamp(lead + said)
    assert (dates.to_date(stamp.day), stamp.end) == (date(2023, 5, 8), len(lead))
    assert dates.stamp(f"{said} {lead}") == dates.Stamp()
    assert [
        (lead + said)[chunk.start : chunk.end] for chunk in LineChunker().split(lead + said, "user") if chunk.embed
    ] == [said]


@pytest.mark.parametrize(
    "text", ["8 May 2023 was a Monday.", "10:30 suits me.", "[draft] Hello", "(1) Buy milk", "2023"]
)
def test_a_date_that_is_part_of_the_sentence_is_no_timestamp(text):
    assert dates.stamp(text) == dates.Stamp()


@pytest.mark.parametrize(
    ("text", "triples"),
    [
        ("My dentist is Dr Okoro.", [("my dentist", "is", "Dr Okoro")]),
        ("My dentist is Dr. Okoro. Fine.", [("my dentist", "is", "Dr. Okoro")]),
        ("Actually, the deadline has moved to 5 April.", [("deadline", "is", "5 April")]),
        ("I moved to Oslo and my car is a Skoda.", [("i", "live in", "Oslo"), ("my car", "is", "a Skoda")]),
        ("pool.size = 40", [("pool.size", "is", "40")]),
        ("我的经理是司徒雁南。", [("我的经理", "is", "司徒雁南")]),
        ("Is my dentist good? That is fine. The build is not green.", []),
        ("我的经理是谁", []),
    ],
)
def test_plain_statements_become_triples(text, triples):
    assert PatternExtractor().extract(text, "user") == triples
    assert PatternExtractor().extract(text, "assistant") == []


def test_a_newer_value_supersedes_an_older_one():
    said = ["I live in Bergen.", "I work at Acme.", "I moved to Oslo."]
    facts = resolve(
        (str(at), triple) for at, text in enumerate(said) for triple in PatternExtractor().extract(text, "user")
    )
    assert [(fact.object, fact.current) for fact in facts] == [("Bergen", False), ("Acme", True), ("Oslo", True)]


def test_the_encoder_is_kept_for_what_people_type_and_for_short_answers():
    def bulk(text, role):
        return [chunk.bulk for chunk in LineChunker().split(text, role)]

    short, long = "The seal is worn, and a new one is cheap. " * 3, "The seal is worn, and a new one is cheap. " * 200
    assert not any(bulk(short, "user") + bulk(short, "assistant"))
    assert all(bulk(short, "tool") + bulk(long, "assistant"))
    paste = bulk(long, "user")
    assert not paste[0] and not paste[-1] and sum(paste) > len(paste) / 2
