"""The data folder: who may open it, what is left in its files, and what damage to them does."""

import json
import os
import shutil
import stat
import subprocess
import sys

import duckdb
import pytest

from memex.errors import ArchiveDamaged, ArchiveError, ArchiveInUse
from memex.store.log.duck import FILE_NAME
from memex.store.maintenance.forgetting import forget
from memex.store.maintenance.verification import verify
from tests.store.archives import files_with, fill, held, open_archive, put
from tests.support.chat import assistant, long_chat, post, user

MARKER = "xylophone7431"


def test_a_folder_in_use_is_refused_even_across_a_compaction(tmp_path):
    with open_archive(tmp_path / "it's here") as archive:
        archive.log.compact()
        with pytest.raises(ArchiveInUse, match="in use by another process"):
            open_archive(tmp_path / "it's here")
        assert held(archive, put(archive, [user("Hi")])) == [user("Hi")]


def test_a_first_start_that_was_cut_short_does_not_block_the_next(tmp_path):
    cut_short = (
        "import pathlib, resource, sys; from memex.store.log.duck import DuckDatabase;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); DuckDatabase(pathlib.Path(sys.argv[1]))"
    )
    failed = subprocess.run([sys.executable, "-B", "-c", cut_short, tmp_path], capture_output=True, text=True)
    assert "File too large" in failed.stderr
    with open_archive(tmp_path) as archive:
        put(archive, [user("Q")], name="chat")
        assert archive.tenants()


def test_a_known_system_prompt_takes_no_transaction_and_is_stored_anew_once_it_was_forgotten(tmp_path, monkeypatch):
    system = [json.dumps({"role": "system", "content": "Be brief. " * 400}).encode()]
    with open_archive(tmp_path) as archive:
        put(archive, [user("First")], system=system)
        with monkeypatch.context() as patched:
            patched.setattr(archive.log.database, "transaction", None)
            second = put(archive, [user("Second")], system=system)
        assert archive.transcript("default", second).system == system
        forget(archive, "default", archive.sessions("default"))
        assert archive.log.database.query("SELECT key FROM blobs") == []
        third = put(archive, [user("Third")], system=system)
    with open_archive(tmp_path) as archive:
        assert archive.transcript("default", third).system == system and verify(archive).ok


def test_files_are_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        (tmp_path / "data").mkdir()
        with open_archive(tmp_path / "data") as archive:
            archive.log.compact()
            held(archive, put(archive, [user("Hi")]))
            paths = [tmp_path / "data", *(tmp_path / "data").iterdir()]
            assert len(paths) >= 4 and not [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]
    finally:
        os.umask(before)


def test_after_forget_and_compact_the_text_is_in_no_file(start, upstream, tmp_path):
    rig, team = start(), {"x-memex-workspace": "team"}
    fill(rig)
    secret = post(rig, [*long_chat(12, {2: f"The vault code is {MARKER}."}), user(f"Is it {MARKER}?")], team)
    rig.wait_for_index()
    post(rig, [user("What is the vault code?")], team)
    assert MARKER in upstream.seen[-1].text
    rig = start()
    assert FILE_NAME in files_with(tmp_path / "data", MARKER)
    rig.http.delete(f"/memex/v1/sessions/{secret.headers['x-memex-session']}").raise_for_status()
    rig.http.post("/memex/v1/compact").raise_for_status()
    assert files_with(tmp_path / "data", MARKER) == []
    assert rig.http.get("/memex/v1/verify").json()["ok"] and files_with(tmp_path / "data", "heron")


@pytest.fixture
def crashed(tmp_path):
    """The files as a crash leaves them, with three commits that only the journal holds."""
    with open_archive(tmp_path / "live") as archive:
        for length in (1, 3, 5):
            put(archive, [user("Q"), assistant("A"), user("Q2"), assistant("A2"), user("Q3")][:length], name="chat")
        return shutil.copytree(tmp_path / "live", tmp_path / "crashed")


def test_a_torn_commit_is_dropped_and_those_before_it_are_kept(crashed):
    journal = crashed / "archive.journal"
    journal.write_bytes(journal.read_bytes()[:-5])
    with open_archive(crashed) as archive:
        assert len(held(archive, "chat")) == 3 and verify(archive).ok


def test_a_journal_that_was_already_taken_in_adds_nothing(crashed):
    journal = (crashed / "archive.journal").read_bytes()
    for _ in range(2):
        (crashed / "archive.journal").write_bytes(journal)
        with open_archive(crashed) as archive:
            assert len(archive.log.select("kind = 'message'")) == 5


@pytest.mark.parametrize(("name", "at"), [("archive.journal", 5), ("archive.journal", 40), (FILE_NAME, 9)])
def test_a_damaged_file_is_refused_and_left_as_it_is(crashed, name, at):
    data = bytearray((crashed / name).read_bytes())
    data[at] ^= 0x55
    (crashed / name).write_bytes(data)
    with pytest.raises(ArchiveDamaged, match=r"left as it is\. Restore a backup"):
        open_archive(crashed)
    assert (crashed / name).read_bytes() == data


def test_a_journal_without_its_archive_is_refused(crashed):
    (crashed / FILE_NAME).unlink()
    with pytest.raises(ArchiveDamaged, match="is missing"):
        open_archive(crashed)


def test_rows_that_a_full_disk_keeps_in_the_journal_can_still_be_read(crashed, monkeypatch):
    execute, readers = duckdb.DuckDBPyConnection.execute, []

    def full(connection, sql, *params):
        if sql.startswith("BEGIN; SELECT"):  # A reader's transaction never commits, so it needs no room.
            readers.append(connection)
        if sql.startswith("INSERT") and connection not in readers:
            raise duckdb.IOException("No space left on device")
        return execute(connection, sql, *params)

    with monkeypatch.context() as patch:
        patch.setattr(duckdb.DuckDBPyConnection, "execute", full)
        with open_archive(crashed) as archive:
            assert len(held(archive, "chat")) == verify(archive).pages == 5
            with pytest.raises(ArchiveError, match="No space"):
                archive.log.compact()
    with open_archive(crashed) as archive:
        assert len(archive.log.select("kind = 'message'")) == 5


def test_a_flipped_bit_on_disk_is_reported_by_page_and_stops_compaction(tmp_path):
    with open_archive(tmp_path) as archive:
        session = put(archive, [user(f"{MARKER} " + "long " * 2000), assistant("Fine.")])
        page = archive.pages("default", session)[0].id
        archive.log.compact()
    data = bytearray((tmp_path / FILE_NAME).read_bytes())
    data[data.index(MARKER.encode())] ^= 1
    (tmp_path / FILE_NAME).write_bytes(data)
    with open_archive(tmp_path) as archive:
        assert page in [problem.page for problem in verify(archive).problems]
        for use in (lambda: held(archive, session), archive.log.compact):
            with pytest.raises(ArchiveDamaged):
                use()
    assert (tmp_path / FILE_NAME).read_bytes() == data and not list(tmp_path.glob("compacting*"))


def test_trees_stay_under_the_cap_and_come_back(tmp_path):
    with open_archive(tmp_path, storage={"cache_mib": 1}) as archive:
        sessions = [put(archive, [user(f"{n} " + "word " * 2000)]) for n in range(150)]
        assert 500_000 < archive.trees.size_bytes <= 1 << 20
        assert put(archive, [user("0 " + "word " * 2000), assistant("A"), user("B")]) == sessions[0]


def test_chats_that_open_alike_stay_under_the_cap_too(tmp_path):
    with open_archive(tmp_path, storage={"cache_mib": 1}) as archive:
        chats = [[user("Hi"), assistant("Yes?"), user(f"{n} " + "word " * 8000)] for n in range(60)]
        sessions = [put(archive, chat) for chat in chats]
        assert archive.trees.size_bytes <= 1 << 20
        longer = [*chats[0], assistant("A"), user("B")]
        assert put(archive, longer) == sessions[0] and held(archive, sessions[0]) == longer
