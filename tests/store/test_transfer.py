"""Export, import and backup."""

import hashlib
import io
import json
import random
import threading

import pytest
import zstandard
from typer.testing import CliRunner

from memex.cli.app import app
from memex.errors import BadInput, MemexError
from memex.store.log import cold
from memex.store.maintenance import importing, portable
from memex.store.maintenance.verification import verify
from tests.store.archives import ODD, everything, fill, held, open_archive, put
from tests.support.chat import assistant, long_chat, post, system, user
from tests.support.process import LONG


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout or "null")


def exported(archive, tenant=None):
    archive.log.flush()
    return io.BytesIO(b"".join(portable.dump(archive.log.database, tenant)))


def test_an_archive_moves_to_postgres_and_back_whole(database_url, start, upstream, tmp_path):
    history = fill(rig := start())
    post(rig, history, {"x-memex-session": "chat"})
    view = upstream.seen[-1].body
    source = start().services.engine.archive
    cold.cool_all(source.log)
    (config := tmp_path / "shared.yaml").write_text(json.dumps({"database_url": database_url, "data_dir": "unused"}))
    assert run("export", "--all", "-o", tmp_path / "all.memex", "--data-dir", tmp_path / "data")[1]["sessions"] == 3
    added = [run("import", tmp_path / "all.memex", "-c", config)[1]["imported"][0]["added"] for _ in range(2)]
    assert run("backup", tmp_path / "back", "-c", config)[0] == 0
    whole, secret = everything(source), source.log.secret
    assert added == [len(whole), 0] and {"trace", "plan", "reply"} < {event[0] for event in whole}
    for settings in ({"database_url": database_url}, {"data_dir": tmp_path / "back"}):
        rig = start(settings)
        assert (everything(rig.services.engine.archive), rig.services.engine.archive.log.secret) == (whole, secret)
        post(rig, history, {"x-memex-session": "chat"})
        assert upstream.seen[-1].body == view


def test_a_backup_taken_under_load_restores_all_that_was_acknowledged(start, tmp_path):
    rig, history, done = start(), [*long_chat(20), user("Go.")], threading.Event()
    session, acknowledged = post(rig, history).headers["x-memex-session"], len(history) - 1

    def talk():
        while not done.is_set():
            history.extend([assistant("OK."), user(f"Turn {len(history)}")])
            post(rig, history)

    (talker := threading.Thread(target=talk)).start()
    try:
        assert run("backup", tmp_path / "backup", "--data-dir", tmp_path / "data")[0] == 0
    finally:
        done.set()
        talker.join()
    with pytest.raises(BadInput, match="not empty"):
        run("backup", tmp_path / "backup", "--data-dir", tmp_path / "data")
    rig = start({"data_dir": tmp_path / "restored"})
    assert run("import", tmp_path / "backup", "--data-dir", tmp_path / "restored")[0] == 0
    restored = held(rig.services.engine.archive, session)
    assert len(restored) >= acknowledged and restored == history[1 : len(restored) + 1]
    assert run("verify", "--data-dir", tmp_path / "restored")[1]["ok"]
    assert post(rig, history).headers["x-memex-session"] == session


def test_saved_conversations_are_imported_found_and_continued(start, tmp_path):
    rig, data = start(), ("--data-dir", tmp_path / "data")
    rig.http.post("/memex/v1/search", json={"query": "heron", "workspace": "team"})
    history = [system(), user(f"The heron nests by the quarry. {ODD}"), assistant("Noted.")]
    (tmp_path / "chat.jsonl").write_text("\r\n".join(map(json.dumps, history)), encoding="utf-16")
    (tmp_path / "bad.json").write_text("[{]")
    with pytest.raises(BadInput, match=r"bad\.json, line 1"):
        run("import", tmp_path / "chat.jsonl", tmp_path / "bad.json", *data)
    assert not rig.services.engine.archive.sessions("default")
    first, again = (run("import", tmp_path / "chat.jsonl", "--workspace", "team", *data)[1] for _ in range(2))
    assert first == again
    found = rig.http.post("/memex/v1/search", json={"query": "heron", "workspace": "team"})
    assert "quarry" in found.text
    response = post(rig, [*history, user("Go on.")], {"x-memex-workspace": "team"})
    assert response.headers["x-memex-session"] == first["imported"][0]["session"]


def test_one_exported_session_comes_back_in_its_own_bytes(start, tmp_path):
    body = '{"model":"m","messages":[{"role":"developer","content":"Hush"},{ "content":"\\u0041", "role":"user" }]}'
    start().http.post("/v1/chat/completions", content=body, headers={"x-memex-session": "chat"})
    run("export", "chat", "-o", tmp_path / "one.json", "--data-dir", tmp_path / "data")
    start({"data_dir": tmp_path / "other"})
    run("import", tmp_path / "one.json", "--data-dir", tmp_path / "other")
    run("export", "chat", "-o", tmp_path / "two.json", "--data-dir", tmp_path / "other")
    one, two = ((tmp_path / name).read_text().partition('"messages":[')[2] for name in ("one.json", "two.json"))
    assert one == two and '{ "content":"\\u0041"' in one and "OK." in one


def test_archives_merge_unless_one_session_went_two_ways(tmp_path):
    opening = [user("Hi"), assistant("Yes?")]
    with open_archive(tmp_path / "a") as a, open_archive(tmp_path / "b") as b:
        ours, theirs = put(a, [*opening, user("A")]), put(b, [*opening, user("B")])
        put(a, [user("Private")], tenant="acme")
        importing.load(b, exported(a, "default"))
        assert (held(b, ours)[-1], held(b, theirs)[-1], b.tenants()) == (user("A"), user("B"), ["default"])
        for archive, text in ((a, "Left"), (b, "Right")):
            put(archive, [*opening, user("A"), assistant("So?"), user(text)])
        before = everything(b)
        with pytest.raises(BadInput, match=f"{ours} has gone on differently"):
            importing.load(b, exported(a))
        assert everything(b) == before and verify(b).ok


def test_damage_travels_in_the_open(start, tmp_path):
    archive = start().services.engine.archive
    put(archive, [user("Sound"), assistant("Rotten")])
    archive.log.database.query("UPDATE events SET body = 'x' WHERE role = 'assistant'")
    assert run("verify", "--data-dir", tmp_path / "data")[0] == 1
    status, answer = run("backup", tmp_path / "backup", "--data-dir", tmp_path / "data")
    with open_archive(tmp_path / "backup") as copy:
        (problem,) = verify(copy).problems
    assert status == 1 and answer["damaged"] == [f"Page {problem.page} (message 1)"]


JUNK = [None, True, -1, 1 << 70, 1e300, "", "\0", "x" * 2000, "reset", "head", "{}", "[" * 5000, '{"a":', [], {}, [[1]]]


def resealed(lines):
    """As a faulty writer would leave it: wrong inside, with a hash that fits."""
    text = b"".join(json.dumps(line).encode() + b"\n" for line in lines)
    return zstandard.compress(text + b'{"line":"end","sha256":"%s"}\n' % hashlib.sha256(text).hexdigest().encode())


def mutants(rng, good):
    """Files, each with whether it may be taken."""
    text = zstandard.ZstdDecompressor().decompressobj().decompress(good)
    while True:
        yield good[: rng.randrange(len(good))], False
        at = rng.randrange(text.rindex(b'"sha256"') + 20)  # What follows the hash may change harmlessly.
        yield zstandard.compress(text[:at] + bytes([text[at] ^ rng.randrange(1, 256)]) + text[at + 1 :]), False
        yield good + rng.choice([good, rng.randbytes(9)]), False
        for _ in range(3):
            lines = [json.loads(line) for line in text.splitlines()[:-1]]
            line = rng.choice(lines)
            inner = json.loads(line["meta"]) if "meta" in line and rng.random() < 0.4 else None
            target = inner or line
            key = rng.choice(list(target))
            target.pop(key) if rng.random() < 0.2 else target.update({key: rng.choice(JUNK)})
            line |= {"meta": json.dumps(inner)} if inner else {}
            yield resealed(lines), True


def test_the_import_parser_refuses_a_broken_file_whole_or_takes_it_safely(start, tmp_path):
    rig = start()
    post(rig, [system(), user("Hi"), assistant("Yes?"), user(ODD)])
    good, taken = exported(rig.services.engine.archive).getvalue(), 0
    with open_archive(tmp_path / "target") as archive:
        for _, (data, may_pass) in zip(range(6000 if LONG else 240), mutants(random.Random(8), good), strict=False):
            try:
                importing.load(archive, io.BytesIO(data))
            except BadInput:
                assert not archive.log.database.query("SELECT 1 FROM events")
                continue
            assert may_pass
            taken += 1
            verify(archive)
            for tenant in archive.tenants():
                for info in archive.sessions(tenant):
                    try:
                        archive.transcript(tenant, info.id), archive.pages(tenant, info.id)
                    except MemexError:
                        assert not verify(archive).ok or not info.id.startswith("mx_")
            for tree in archive.log.database.query("SELECT DISTINCT tenant, tree FROM events"):
                archive.trees.outdate(*tree)
            archive.log.database.query("DELETE FROM events")
    assert taken > 5


def test_a_conversation_upload_is_refused_whole_or_taken(start):
    rig, rng = start(), random.Random(9)
    for _ in range(2000 if LONG else 80):
        about = {"name": "n", "user": "u", "workspace": "w", "dialect": "chat"}
        messages = [system(), user("Hi")]
        body = {"session": about, "model": "m", "messages": messages, "tools": [], "reply": [assistant("Yes")]}
        target = rng.choice([body, about, messages[1], body["reply"][0]])
        target[rng.choice(list(target))] = rng.choice(JUNK)
        assert rig.http.post("/memex/v1/sessions", content=json.dumps(body)).status_code in (200, 400), body
    assert rig.http.get("/memex/v1/verify").json()["ok"]
