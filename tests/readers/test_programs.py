"""What particular programs put in their files: zips, databases, compression, and all that is not plain text."""

import gzip
import io
import json
import os
import random
import sqlite3
import threading
import time
import tracemalloc
import zipfile
from contextlib import closing

import pytest
import zstandard
from typer.testing import CliRunner

from memex.cli.app import app
from memex.dialects import decode, wire
from memex.evals.harness.rules import unpaired
from memex.readers import records
from memex.readers.conversation import Skipped
from memex.readers.files import read_conversations, size_of
from tests.evals.commands import as_json, config
from tests.readers.samples import ASKED, CLINE, CODEX, FILES, SAID, START, THANKED, lines, opencode_message
from tests.support.chat import user

WORDS = [ASKED, SAID, THANKED]
ANNS = {"name": "chat", "user": "ann", "dialect": "chat"}


def read(path):
    """The conversations, and all warnings as one text."""
    warnings, read_bytes = [], []
    found = list(read_conversations(path, warnings.append, read_bytes.append))
    assert sum(read_bytes) == size_of(path) and min(read_bytes) >= 0
    return found, "\n".join(warnings)


def messages(conversation):
    return [decode(conversation.dialect, wire.dumps(message)) for message in conversation.messages]


def texts(conversation):
    return [message.text or " ".join(result.text for result in message.results) for message in messages(conversation)]


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def chatgpt(*said):
    nodes = {str(at): {"message": message, "parent": str(at - 1)} for at, message in enumerate(said)}
    return {"title": None, "mapping": nodes}


def gpt_says(role, kind="text", recipient="all", **content):
    return {"author": {"role": role}, "recipient": recipient, "content": {"content_type": kind, **content}}


@pytest.mark.parametrize("nested", [False, True])
def test_chatgpts_zip_is_read_as_it_was_downloaded(tmp_path, nested):
    files = {f"conversations-00{n}.json": json.dumps([chatgpt(gpt_says("user", parts=[f"Chat {n}."]))]) for n in (0, 1)}
    files |= {"user.json": "{}", "chat.html": "<p>", "file-1.png": "", "__MACOSX/._conversations-000.json": "\0\5"}
    packed = zipped({"Online Activity/Conversations.zip": zipped(files)} if nested else files)
    found, warnings = read(save(tmp_path, {"export.zip": packed}))
    assert [texts(one) for one in found] == [["Chat 0."], ["Chat 1."]] and not warnings


def test_chatgpts_speech_and_instructions_are_read_and_the_rest_is_counted(tmp_path):
    spoken = [{"content_type": "audio_transcription", "text": "Spoken."}, {"asset_pointer": "sediment://1"}]
    chat = chatgpt(
        gpt_says("user", "user_editable_context", user_profile="I am a vet.", user_instructions="Be brief."),
        gpt_says("user", "multimodal_text", parts=spoken),
        gpt_says("assistant", "thoughts", thoughts=[]),
        gpt_says("assistant", "code", "python", text="1 + 1"),
        gpt_says("tool", "execution_output", text="2"),
        gpt_says("assistant", "hologram"),
        gpt_says("assistant", parts=["Two."]),
    )
    greeting = chatgpt(gpt_says("assistant", parts=["Good morning!"]))
    (found,), warnings = read(save(tmp_path, {"conversations.json": [chat, greeting, None]}))
    assert texts(found) == ["I am a vet.\n\nBe brief.", "Spoken.", "Two."]
    for told in ("1 record: an image", "1 record: the model's thinking", "2 records: between the app and its tools"):
        assert told in warnings
    assert all(f"1 record: {reason}" in warnings for reason in ("of an unknown", "in a conversation in", "not a JSON"))


def test_open_webuis_reply_is_read_from_its_output(tmp_path):
    output = [
        {"type": "reasoning", "content": []},
        {"type": "message", "content": [{"type": "output_text", "text": "Let me search."}]},
        {"type": "function_call", "call_id": "c", "name": "search_web", "arguments": '{"query": "wall"}'},
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "China"}]},
        {"type": "function_call", "call_id": "never answered", "name": "search_web"},
        {"type": "message", "content": [{"type": "output_text", "text": SAID}]},
    ]
    nodes = {
        "a": {"role": "user", "content": [{"type": "text", "text": ASKED}], "files": [{"type": "image"}]},
        "b": {"role": "assistant", "parentId": "a", "content": "", "output": output, "timestamp": START},
    }
    (found,), warnings = read(save(tmp_path, {"chats.json": [{"chat": {"history": {"messages": nodes}}}]}))
    assert texts(found) == [ASKED, "Let me search.", "China", SAID] and not unpaired(messages(found))
    assert found.request_ends() == [1, 3] and found.times[-1] == START and warnings.count("skipped 1 record") == 3


def test_compressed_logs_are_imported_alone_and_in_a_folder(tmp_path):
    log = lines(CODEX).encode()
    frames = zstandard.compress(log[:100]) + zstandard.compress(log[100:])
    alone = save(tmp_path, {"logs/a.jsonl.gz": gzip.compress(log), "logs/2026/rollout.jsonl.zst": frames})
    assert [texts(one) for one in read(tmp_path / "logs")[0]] == [WORDS, WORDS]
    assert as_json("import", alone, "--config", config(tmp_path))["imported"][0]["messages"] == 3


def test_clines_task_has_its_times_in_either_file_and_none_of_its_bookkeeping(tmp_path):
    bare = [{key: message[key] for key in ("role", "content")} for message in CLINE]
    panel = [{"ts": (START + at) * 1000, "conversationHistoryIndex": at} for at in (-1, 0, 0, 1, 2)]
    newer = [{**message, "modelInfo": {"modelId": "m"}} for message in CLINE]
    files = {"1/ui_messages.json": panel, "1/task_metadata.json": {}, "1/api_conversation_history.json": bare}
    save(tmp_path, files | {"2/api_conversation_history.json": newer})
    found, warnings = read(tmp_path)
    assert [(one.messages, list(one.times)) for one in found] == [(bare, [START, START + 1, START + 2])] * 2
    assert not warnings


def pi_log(*entries):
    linked = ({"id": str(at), "parentId": str(at - 1), **entry} for at, entry in enumerate(entries))
    return lines([{"type": "session", "id": "s", "cwd": "/"}, *linked])


def pi_says(role, content, **more):
    return {"type": "message", "message": {"role": role, "content": content, **more}}


def test_pis_context_edit_changes_the_history_from_then_on(tmp_path):
    log = pi_log(
        pi_says("system", "", sections={"preamble": "You are pi."}),
        pi_says("user", "Read the log."),
        pi_says("assistant", [{"type": "toolCall", "id": "c", "name": "read", "arguments": {}}]),
        pi_says("toolResult", "A long log.", toolCallId="c"),
        pi_says("assistant", "It is long."),
        pi_says("user", "A slip."),
        {"type": "context_edit", "targetId": "3", "replacement": {"content": "[masked]"}},
        {"type": "context_edit", "targetId": "5", "replacement": None},
        pi_says("user", "Go on."),
        pi_says("assistant", "Half a rep", stopReason="error"),
        {"type": "context_edit", "targetId": "9", "replacement": None},
        {"type": "usage", "kind": "cache_warm"},
        pi_says("assistant", "Done."),
        pi_says("user", "Back to before.") | {"parentId": "4"},
    )
    (before, after, branch), warnings = read(save(tmp_path, {"pi.jsonl": log}))
    assert texts(before) == ["You are pi.", "Read the log.", "", "A long log.", "It is long.", "A slip."]
    assert texts(after)[3:] == ["[masked]", "It is long.", "Go on.", "Done."] and after.request_ends() == [6]
    assert texts(branch)[3:] == ["A long log.", "It is long.", "Back to before."]
    assert "1 record: kept from the model" in warnings and "unknown" not in warnings


def tool(status, **state):
    return {"type": "tool", "tool": "read", "callID": status, "state": {"status": status, "input": {}, **state}}


SESSION = [
    opencode_message(0, "user", "Port it.", {"type": "file", "mime": "text/plain", "url": "file:///a.py"}),
    opencode_message(
        1,
        "assistant",
        *({"type": "step-start"}, "Reading.", tool("completed", output="a.py"), tool("error", error="No b.py")),
        modelID="gpt-5",
        tokens={"input": 900, "cache": {"read": 3000, "write": 0}},
    ),
    opencode_message(2, "user", "Use tabs."),
    opencode_message(3, "assistant", "Done."),
    opencode_message(4, "user", {"type": "compaction", "tail_start_id": "msg_02"}),
    opencode_message(5, "assistant", "The summary.", summary=True),
    opencode_message(6, "user", "Go on."),
]
SESSION_2 = [
    ("user", {"text": "Port it."}),
    ("model-switched", {}),
    (
        "assistant",
        {
            "model": {"id": "gpt-5"},
            "tokens": {"input": 3900},
            "content": [
                {"type": "text", "text": "Reading."},
                tool("completed", content=[{"type": "text", "text": "a.py"}]),
                tool("error", error={"type": "unknown", "message": "No b.py"}),
            ],
        },
    ),
    ("user", {"text": "Use tabs."}),
    ("assistant", {"content": [{"type": "text", "text": "Done."}]}),
    ("compaction", {"status": "completed", "summary": "The summary.", "recent": "Use tabs."}),
    ("assistant", {"content": [{"type": "text", "text": "Done."}]}),
    ("user", {"text": "Go on."}),
]


def as_files(folder):
    files = {"storage/session/project/ses_1.json": {"id": "ses_1", "title": "Port"}}
    for message in SESSION:
        key = message["info"]["id"]
        files[f"storage/message/ses_1/{key}.json"] = {**message["info"], "sessionID": "ses_1"}
        files |= {f"storage/part/{key}/prt_{at}.json": part for at, part in enumerate(message["parts"])}
    save(folder, files)


def as_database(folder, version=1):
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.executescript("""
            CREATE TABLE session (id, title, parent_id, time_created);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, data);
            CREATE TABLE session_message (session_id, type, seq, data);
            INSERT INTO session VALUES ('ses_1', 'Port', NULL, 0), ('ses_2', 'Empty', NULL, 1);""")
        for message in SESSION:
            info = dict(message["info"])
            key = info.pop("id")
            database.execute("INSERT INTO message VALUES (?, 'ses_1', 0, ?)", [key, json.dumps(info)])
            rows = [(at, key, json.dumps(part)) for at, part in enumerate(message["parts"])]
            database.executemany("INSERT INTO part VALUES (?, ?, ?)", rows)
        if version == 2:
            database.executescript("CREATE TABLE session_v2 AS SELECT * FROM session; DELETE FROM part WHERE id > 0")
            rows = [(kind, at, json.dumps(data)) for at, (kind, data) in enumerate(SESSION_2)]
            database.executemany("INSERT INTO session_message VALUES ('ses_1', ?, ?, ?)", rows)


@pytest.mark.parametrize(
    "writers",
    [[as_files], [as_database], [as_files, as_database], [as_files, lambda folder: as_database(folder, 2)]],
    ids=["files", "database", "upgraded", "version 2"],
)
def test_opencodes_data_folder_gives_each_session_once(tmp_path, writers):
    (folder := tmp_path / "what? #1").mkdir()
    save(folder, {"auth.json": {"openai": {"key": "secret"}}})
    for write in writers:
        write(folder)
    (first, second), warnings = read(folder)
    assert texts(first) == ["Port it.", "Reading.", "Use tabs.", "Done."] and not warnings
    assert [(result.text, bool(result.failed)) for result in messages(first)[2].results] == [
        ("a.py", False),
        ("No b.py", True),
    ]
    assert (first.fields, first.name[-4:]) == ({"model": "gpt-5"}, "Port") and 3890 < first.unlogged_tokens < 3900
    assert texts(second)[0].split("\n")[0] == "The summary." and texts(second)[1:] == ["Done.", "Go on."]
    assert not unpaired(messages(first))


def test_one_bad_file_or_conversation_is_named_and_keeps_no_other_out(tmp_path):
    mixed = lines([{"messages": [user("Fine.")]}, {"messages": [user(7)]}])
    save(tmp_path, {"a.zip": "no zip", "b.json": "{oops", "c.jsonl": mixed, "d.json": FILES["claude-ai.json"][:-9]})
    (tmp_path / "loop").symlink_to(tmp_path)
    (found,), warnings = read(tmp_path)
    assert texts(found) == ["Fine."]
    assert all(cause in warnings for cause in ("a.zip: it cannot be unpacked", "b.json", "'content' must be", "d.json"))


def test_a_session_that_memex_exported_keeps_its_user_and_reply_inside_a_folder(tmp_path):
    reply = [{"role": "assistant", "content": SAID}]
    save(tmp_path, {"exports/chat.json": {"session": ANNS, "messages": [user(ASKED)], "reply": reply}})
    settings = ("--config", config(tmp_path))
    as_json("import", tmp_path / "exports", *settings)
    back = as_json("export", "chat", *settings)
    assert (back["session"]["user"], back["reply"]) == ("ann", reply)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_records_are_the_same_wherever_the_chunks_end(monkeypatch, encoding):
    rng = random.Random(1)
    values = [{"n": -1.5e3 * n, "t": rng.choice([None, True, '长\\"😀\ud800' * n])} for n in range(30)]
    log = "\n".join(map(json.dumps, values))
    broken = log.replace("\n", '\n{"cut": "sho\n', 1)
    for text, faults in ((log, 0), (broken, 1), (json.dumps(values, indent=1), 0), (json.dumps(values)[:-1], 1)):
        for size in (4, 7, 16, 61, 1 << 20):
            monkeypatch.setattr(records, "_CHUNK_BYTES", size)
            found = records.Records(io.BytesIO(text.encode(encoding)), skipped := Skipped())
            assert (list(found), skipped.total()) == (values, faults)
            assert text is not broken or found.first_broken_line == 2


def test_a_large_export_is_read_in_a_fraction_of_its_size(tmp_path):
    chats = [chatgpt(gpt_says("user", parts=[f"{number} " + "word " * 20_000])) for number in range(300)]
    path = save(tmp_path, {"export.zip": zipped({"conversations.json": json.dumps(chats)})})
    tracemalloc.start()
    try:
        count = sum(1 for _ in read_conversations(path))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 300 and peak_bytes < size_of(path) / 3


def test_a_pipe_is_read_whole(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(FILES["codex.jsonl"], "utf-8"), daemon=True).start()
    assert size_of(pipe) == 0 and [texts(one) for one in read_conversations(pipe)] == [WORDS]


def test_an_import_says_what_it_refused_and_what_it_skipped_as_erased(tmp_path):
    future = {**user("From the future."), "timestamp": time.time() + 10 * 86_400}
    chats = {"chats/a.json": [future], "chats/b.json": {"session": ANNS, "messages": [user(ASKED)]}}
    folder, settings = save(tmp_path, chats).parent, ["--config", str(config(tmp_path))]

    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), *settings], catch_exceptions=False)
        return result.exit_code, result.output

    status, said = run("import", folder)
    assert status == 1 and "a.json was not imported: 'times'" in said and "b.json: 1 message," in said
    assert run("forget", "chat")[0] == 0
    assert "skipped, since it was deleted" in run("import", folder / "b.json")[1]
    assert "1 message," in run("import", folder / "b.json", "--restore-erased")[1]
