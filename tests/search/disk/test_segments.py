"""The embedded index's files: building, merging, purging and mending them."""

import shutil
import threading
from contextlib import closing

import lancedb
import numpy as np
import psutil
import pytest

from memex.policies.text.analyzer import terms
from memex.search.disk import builder_process
from memex.search.disk.base import Batch, PageRow, key_of
from memex.search.disk.embedded import LocalStore
from tests.search.disk.rig import PATIENCE_S, chatter
from tests.support.process import eventually

CAR = "The car needs tyres."


def _filled(embedded):
    host = embedded(segment_chunks=10_000)
    host.say("old", CAR, "Noted.", "Bye.")
    chatter(host, 3)
    host.settle().memory.index.compact()
    return host


def test_a_child_process_builds_hnsw_and_bm25_indexes_that_only_their_owner_can_read(embedded):
    host = _filled(embedded)
    tables = {path.name[0]: lancedb.connect(host.index).open_table(path.stem) for path in host.segments()}
    kinds = {kind: {index.index_type for index in table.list_indices()} for kind, table in tables.items()}
    assert kinds == {"v": {"IvfHnswSq", "Bitmap"}, "w": {"FTS", "Bitmap"}}
    assert host.find("automobile")[0] == CAR
    assert [path for path in (host.index, *host.index.rglob("*")) if path.stat().st_mode & 0o077] == []
    assert not any(b"tyres" in path.read_bytes() for path in host.index.rglob("*") if path.is_file())


def test_closing_ends_a_build_and_the_next_start_clears_away_what_it_left(embedded, monkeypatch):
    monkeypatch.setattr(builder_process, "COMMAND", ("sleep", "600"))
    host = embedded(segment_chunks=1)
    chatter(host, 2)
    host.memory.index.start()
    (process,) = eventually(lambda: [one for one in psutil.Process().children() if one.name() == "sleep"], PATIENCE_S)
    (host.index / "vectors-half.lance").mkdir()
    host = embedded()
    assert not process.is_running()
    assert host.settle().segments() == []
    assert host.find("topic0")[0] == "Notes on topic0 follow."


def test_requests_go_on_during_a_build_and_what_is_forgotten_meanwhile_stays_so(embedded, monkeypatch):
    from memex.search.disk.builder import merge

    built, go = threading.Event(), threading.Event()

    def slow(self, plan):
        outcome = merge(plan)
        built.set()
        assert go.wait(PATIENCE_S)
        return outcome

    monkeypatch.setattr(builder_process.BuilderProcess, "merge", slow)
    host = embedded()
    host.say("old", CAR, "Noted.", "Bye.")
    chatter(host, 2)
    host.settle()
    host = embedded(segment_chunks=1)
    host.memory.index.start()
    assert built.wait(PATIENCE_S)
    assert host.find("automobile")[0] == CAR
    host.forget("old")
    chatter(host, 2, first=2)
    eventually(lambda: "Notes on topic2 follow." in host.find("topic2"), PATIENCE_S)
    assert host.memory.index.status()["index_backlog"]
    go.set()
    assert CAR not in host.settle().find("tyres car")
    assert all(key_of("t", CAR) not in _keys(host, path) for path in host.segments())


def _keys(host, path):
    return lancedb.connect(host.index).open_table(path.stem).to_arrow()["key"].to_pylist()


@pytest.mark.parametrize("in_segment", [False, True])
def test_forgetting_leaves_no_vector_term_or_name_in_any_file(embedded, in_process, in_segment):
    host = embedded(segment_chunks=1 if in_segment else 10_000)
    session = host.say("gone", "Zanzibar", "Noted.", "Bye.").session
    chatter(host, 3)
    host.settle()
    term, vector = terms("Zanzibar")[0], host.encoder.encode(["Zanzibar"]).astype(np.float16)
    traces = [vector.tobytes(), session.encode(), term.to_bytes(4, "little"), b"%x" % term]

    def left():
        data = [path.read_bytes() for path in host.index.rglob("*") if path.is_file()]
        return [trace for trace in traces if any(trace in some for some in data)]

    before = host.segments()
    assert traces[:2] == left()[:2]
    host.forget("gone")
    assert host.settle() and left() == []
    assert not set(before) & set(host.segments())
    assert host.find("topic0")[0] == "Notes on topic0 follow."


def _scramble(paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    assert files
    for file in files:
        file.write_bytes(b"\xa5" * file.stat().st_size)


DAMAGE = {
    "hnsw": lambda host: _scramble([host.segments("vectors")[0] / "_indices"]),
    "bm25": lambda host: _scramble([host.segments("words")[0] / "_indices"]),
    "rows": lambda host: _scramble([host.segments("vectors")[0] / "data"]),
    "manifest": lambda host: _scramble([host.segments("words")[0] / "_versions"]),
    "segment gone": lambda host: shutil.rmtree(host.segments("vectors")[0]),
    "ledger": lambda host: _scramble([host.index / "ledger.sqlite"]),
    "ledger cut": lambda host: (path := host.index / "ledger.sqlite").write_bytes(path.read_bytes()[:9000]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_says_so_and_rebuilds_itself(embedded, in_process, caplog, damage):
    host = _filled(embedded)
    host.close()
    DAMAGE[damage](host)
    host = embedded()
    assert host.find("tyres bye")[0] == "Bye."  # What is in memory still comes back.
    assert host.memory.index.status()["degraded"] == "index" and "the index is not working" in caplog.text
    assert host.settle().find("automobile")[0] == host.find("tyres")[0] == CAR
    assert host.memory.index.status()["degraded"] is None
    # An index is made again from its segment's own rows.
    assert (CAR in host.encoder.texts) == (damage not in ("hnsw", "bm25"))


@pytest.mark.parametrize("loss", ["folder", "ledger", "a file in its place", "while running"])
def test_a_missing_index_is_made_anew(embedded, in_process, loss):
    host = _filled(embedded)
    if loss != "while running":
        host.close()
    (host.index / "ledger.sqlite").unlink() if loss == "ledger" else shutil.rmtree(host.index)
    if loss == "a file in its place":
        host.index.write_text("?")
    host = host if loss == "while running" else embedded().settle()
    chatter(host, 1, first=9)
    assert host.settle().find("automobile")[0] == CAR
    assert (host.index / "ledger.sqlite").exists() and host.segments() == []


def _write(store, tenant, keys):
    name = f"s{keys[0]}"
    batch = Batch(name, 1, store.generation(tenant), [PageRow(name, "", (), True)], [(key, name, 0) for key in keys])
    batch.vectors = {key: np.array([np.cos(key), np.sin(key)], np.float16).tobytes() for key in keys}
    assert store.write(tenant, batch)


def test_segments_stay_few_and_a_reader_loses_nothing_while_they_merge(tmp_path, in_process):
    with closing(LocalStore(tmp_path, "", 1 << 30, 1)) as store:
        _write(store, "t", range(100))
        store.upkeep()
        stop, seen = threading.Event(), []

        def read():
            while not stop.wait(0.005):
                try:
                    seen.append(len(store.vectors("t", range(100))))
                except Exception as error:
                    seen.append(error)

        (reader := threading.Thread(target=read)).start()
        counts = []
        for key in range(100, 110):
            _write(store, "t", [key])
            store.upkeep()
            counts.append(len(list(tmp_path.glob("*.lance"))))
        stop.set()
        reader.join()
        assert set(seen) == {100} and set(counts) == {1, 2}
        assert len(store.vectors("t", range(200))) == 110


def test_open_tenants_stay_under_their_cap(tmp_path):
    with closing(LocalStore(tmp_path, "", 4000, 10_000)) as store:
        for number in range(50):
            _write(store, f"t{number}", range(100 * number, 100 * number + 100))
            assert store.search(f"t{number}", {1}, (), np.array([1, 0], np.float32), 5).by_vector
            assert 0 < store.opened.size_bytes <= 4000
