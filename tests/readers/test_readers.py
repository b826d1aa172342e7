"""Files as other programs save them."""

import json
import random
import re

import pytest

from memex.dialects import decode, wire
from memex.errors import BadInput
from memex.evals.harness.cost import Meter
from memex.evals.harness.rules import unpaired
from memex.readers.conversation import Conversation
from memex.readers.files import read_conversations
from tests.evals.commands import as_json, config
from tests.readers import samples
from tests.readers.samples import ASKED, FILES, SAID, START, THANKED, claude_line, lines
from tests.support.chat import DATA, assistant, needs_data, step, system, user

TALK = [system(), user("héllo"), assistant("hi"), user("bye"), assistant("bye")]


@pytest.fixture
def read(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "c").write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return list(read_conversations(tmp_path / "c", run.warnings.append))

    run.warnings = []
    return run


def texts(conversation):
    return [decode(conversation.dialect, wire.dumps(message)).searchable for message in conversation.messages]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_each_programs_file_gives_its_words_and_times(read, name, encoding):
    (found,) = read(FILES[name].replace("\n", "\r\n"), encoding)
    assert (texts(found), list(found.times)) == ([ASKED, SAID, THANKED], [START, START + 1, START + 2])
    assert found.request_ends() == [1, 3]
    assert ["regenerated" in warning for warning in read.warnings] == [True] * (name == "chatgpt.json")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TALK, indent=2, ensure_ascii=False),
        json.dumps({"messages": TALK}),
        json.dumps([{"traj": TALK}]),
        json.dumps([{**message, "role": message["role"].title()} for message in TALK]),
        json.dumps([{**message, "role": f"\u200b{message['role']}:"} for message in TALK]),
        "\n\n".join(map(json.dumps, TALK)),
        "\n".join(json.dumps({"messages": TALK[:end]}) for end in (2, 4, 5)) + "\n",
    ],
    ids=[
        "list",
        "body",
        "list of runs",
        "roles in capitals",
        "stray characters",
        "a message a line",
        "a request a line",
    ],
)
def test_every_form_of_a_message_list_reads_the_same(read, text):
    assert read(text) == [Conversation("c", TALK)]


@pytest.mark.parametrize(
    ("body", "dialect"),
    [
        ({"system": "Be brief.", "messages": [user("hi")]}, "messages"),
        ({"instructions": "Be brief.", "input": "hi"}, "responses"),
    ],
)
def test_a_request_body_is_read_in_its_own_dialect(read, body, dialect):
    (found,) = read(json.dumps(body))
    assert (found.dialect, texts(found)) == (dialect, ["Be brief.", "hi"])


@pytest.mark.parametrize("name", FILES)
def test_a_stray_character_in_a_role_never_loses_a_message_in_silence(read, name):
    for word in ('"user"', '"human"'):
        for at in (found.end() - 1 for found in re.finditer(word, FILES[name])):
            read.warnings.clear()
            (found,) = read(f"{FILES[name][:at]}.{FILES[name][at:]}")
            told = [warning for warning in read.warnings if "regenerated" not in warning]
            assert told or (texts(found), found.request_ends()) == ([ASKED, SAID, THANKED], [1, 3])


def test_a_title_call_does_not_split_the_chat_around_it(read):
    found = read(lines({"messages": messages} for messages in (TALK[:2], [user("Name this chat.")], TALK[:4])))
    assert [len(one.messages) for one in found] == [4, 1]


def test_an_apps_ids_and_times_on_messages_are_not_counted():
    marked = [{**message, "id": "7f3a" * 9, "timestamp": START, "childrenIds": ["a1b2" * 9]} for message in TALK]
    plain, kept = (Meter().charge(wire.dumps({"messages": messages})).tokens for messages in (TALK, marked))
    assert kept == plain


def test_claude_codes_compactions_subagents_and_interjections(read):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}}
    queued = {"type": "attachment", "sessionId": "s", "attachment": {"type": "queued_command", "prompt": "Use tabs."}}
    first, second, helper = read(
        lines(
            [
                claude_line(0, "user", "Port it."),
                claude_line(1, "assistant", [call]),
                claude_line(2, "user", [{"type": "tool_result", "tool_use_id": "t", "content": "a.py"}]),
                queued,
                claude_line(3, "assistant", "Done."),
                claude_line(7, "user", "Look around.", isSidechain=True, agentId="a1"),
                {"type": "system", "subtype": "compact_boundary", "sessionId": "s", "uuid": "b"},
                claude_line(9, "user", "The summary."),
            ]
        )
    )
    assert texts(first)[2:] == ["Use tabs.\na.py", "Done."]
    assert (texts(second), texts(helper), helper.name) == (["The summary."], ["Look around."], "c#3 subagent a1")


def test_a_reply_that_opens_with_a_blank_block_stays_after_the_message_that_it_answers(read):
    blank, rest = claude_line(3, "assistant", "\n\n"), claude_line(4, "assistant", "Reading it again.")
    rest["message"]["id"] = blank["message"]["id"]
    opening = [
        claude_line(0, "user", "Wait."),
        claude_line(1, "assistant", "I will."),
        claude_line(2, "user", "Go on."),
    ]
    (conversation,) = read(lines([*opening, blank, rest]))
    assert texts(conversation) == ["Wait.", "I will.", "Go on.", "Reading it again."]


def test_codexs_compaction_starts_from_the_history_that_it_left(read):
    left = [samples.codex_line(3, "user", "The summary.")["payload"]]
    compacted = {"type": "compacted", "payload": {"replacement_history": left}}
    _, second = read(lines([*samples.CODEX, compacted, samples.codex_line(4, "user", "Go on.")]))
    assert texts(second) == ["The summary.", "Go on."]


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".jsonl")])
def test_a_log_that_is_cut_off_or_has_unknown_lines_is_read_as_far_as_it_goes(read, name):
    (found,) = read(FILES[name].encode() + '{"novel": 1}\n{"type": "user", "text": "长'.encode()[:-1])
    assert texts(found) == [ASKED, SAID, THANKED]
    assert "1 record: of an unknown kind" in read.warnings[0] and "1 record: not valid JSON" in read.warnings[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no conversation"),
        ("{oops", "line 1"),
        ('{"model":"m"}', "Claude Code logs, Codex logs, pi logs, .*ChatGPT exports.*'messages'"),
        ('[{"role":"user"},{"content":"x"}]', r"messages\[1\].*role"),
        ('[{"role":"user"},{"role":"usre"}]', r"messages\[1\]: the role 'usre'"),
        ('[{"role":"user"},\n {"role":"user"},]\n', "line 2"),
        ('{"id":"msg_1","sessionID":"ses_1","role":"user"}', "whole data folder"),
        ('[\n{"role":"user","content":"é"}]'.encode("cp1252"), "line 2 is not UTF-8"),
        (b"PK\x03\x04 half a download", "cannot be unpacked"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 40, "cannot be unpacked"),
        (b"SQLite format 3\0 and no more", "database cannot be read"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)


@pytest.mark.parametrize("clean", [json.dumps({"messages": [*TALK, *step("a", "x")]}), *FILES.values()], ids=len)
def test_a_mangled_file_is_read_or_refused_but_never_crashes(read, clean):
    rng, outcomes = random.Random(1), set()
    for _ in range(400):
        at = rng.randrange(len(clean))
        try:
            read(clean[:at] + rng.choice(["", "[", "null", '"', "1", "{}"]) + clean[at + rng.randrange(12) :])
            outcomes.add("read")
        except BadInput:
            outcomes.add("refused")
    assert "read" in outcomes


@pytest.mark.parametrize("stamp", [-1, True, 10**400, START * 10**6, "0001-01-01"], ids=range(5))
def test_a_time_that_cannot_be_true_is_left_out(read, stamp):
    (found,) = read(lines([claude_line(1, "user", ASKED, timestamp=stamp)]))
    assert list(found.times) == [None]


def test_a_pi_session_goes_back_to_a_branch_that_it_had_left(read):
    def line(key, parent, role):
        return {"type": "message", "id": key, "parentId": parent, "message": {"role": role, "content": key}}

    log = [{"type": "session", "cwd": "/"}, line("a", None, "user"), line("b", "a", "assistant")]
    log += [line("left", "b", "user"), line("c", "left", "assistant")]
    log += [line("other", "b", "user"), line("d", "other", "assistant"), line("back", "c", "user")]
    assert texts(read(lines(log))[-1]) == ["a", "b", "left", "c", "back"]


def test_a_folder_is_imported_with_its_dialects_and_times(tmp_path):
    (folder := tmp_path / "logs" / "deep").mkdir(parents=True)
    for name, text in {**FILES, "settings.json": "{}"}.items():
        (folder / name).write_text(text.replace("China", name), encoding="utf-8")
    settings = ("--config", config(tmp_path))
    imported = as_json("import", folder.parent, *settings)["imported"]
    assert [one["messages"] for one in imported] == [3] * len(FILES)
    dialects = {as_json("export", one["session"], *settings)["session"]["dialect"] for one in imported}
    assert dialects == {"chat", "messages", "responses"}
    assert {hit["time"] for hit in as_json("search", "长城", *settings)["results"]} == {START}


@needs_data
def test_every_result_in_a_real_log_finds_its_call():
    found = list(read_conversations(DATA / "agent-logs"))
    assert len(found) == 12
    for one in found:
        faults = unpaired([decode(one.dialect, wire.dumps(message)) for message in one.messages])
        assert not [fault for fault in faults if fault.endswith("its call")]
