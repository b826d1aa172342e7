"""The background thread: its order, its cap, and what it does after a crash or a failure."""

import gc
import logging
import subprocess
import sys
import threading
import time
import weakref
from dataclasses import replace

import pytest

from memex.errors import ArchiveDamaged, ArchiveError
from memex.search.disk.embedded import LocalStore
from tests.search.disk.rig import PATIENCE_S, chatter
from tests.support.process import eventually


def _topics(host):
    return [int(text.split("topic")[1].split()[0]) for text in host.encoder.texts if "topic" in text]


def test_the_newest_session_is_embedded_first_and_words_never_wait_for_the_encoder(embedded):
    host = embedded()
    chatter(host, 5)
    entered, go = threading.Event(), threading.Event()
    host.encoder.before = lambda texts: threading.current_thread().daemon and (entered.set(), go.wait(PATIENCE_S))
    host.memory.index.start()
    assert entered.wait(PATIENCE_S)
    assert host.memory.index.status()["index_backlog"] == 5
    assert host.find("topic0")[0] == "Notes on topic0 follow."
    go.set()
    assert _topics(host.settle()) == [4, 3, 2, 1, 0]


def test_a_growing_session_has_only_its_new_text_embedded(embedded):
    host = embedded().settle()
    texts = [f"Message number m{number}." for number in range(40)]
    host.say("long", *texts[:30])
    host.settle().memory.index.forget("t", [], [])  # Empties the cache of vectors.
    host.say("long", *texts)
    assert sorted(host.settle().encoder.texts) == sorted(texts)
    assert host.find("m35")[0] == texts[35]


def test_a_session_that_never_pauses_is_stored_meanwhile(embedded):
    host, texts, stored = embedded().settle(), ["Message number m0."], []

    def next_request(_):
        stored.append(sum(mark.pages for mark in host.store.marks("t").values()))
        if len(texts) < 20:
            texts.extend([f"Message number m{len(texts) + more}." for more in range(2)])
            host.say("busy", *texts)

    host.encoder.before = next_request
    host.say("busy", *texts)
    assert sorted(host.settle().encoder.texts) == sorted(texts)
    assert stored == [0, *range(1, 21, 2)]


def test_a_long_history_is_stored_by_its_words_first_and_held_in_memory_from_its_end(embedded, hot_indexes):
    host, stored = embedded().settle(), []
    host.encoder.before = lambda texts: stored or stored.extend(host.store.marks("t").values())
    pool = host.say(
        "long", *(f"Message m{n}." if n % 2 == 0 else "1 2 3 4 5 6 7 8 9\n" * 100 for n in range(300)), workspace=None
    )
    host.settle()
    (index,) = hot_indexes
    assert (stored[0].pages, stored[0].embedded) == (300, False)
    assert index.pages[0].position > 0 and len(index.pages) == 300
    assert not len(index.wanted(index.follow(pool.pages)))


def test_a_session_that_awaits_its_reply_is_not_taken_for_done(embedded):
    host = embedded()
    asked, answered = host.say("asked", "Well?").session, host.say("answered", "Well?", "Yes.").session
    marks = host.settle().store.marks("t")
    assert marks[answered].head and not marks[asked].head


def test_the_thread_rests_in_proportion_to_its_work(embedded, monkeypatch):
    host, rests, worked = embedded(cpu_share=0.2), [], []

    def burn(texts):
        began = time.thread_time()
        while time.thread_time() < began + 0.01:
            pass
        worked.append(time.thread_time() - began)

    def wait(event, seconds=None, real=threading.Event.wait):
        if threading.current_thread().name == "memex-ingestion" and seconds not in (None, 0.25, 1):
            rests.append(seconds)
        return real(event, seconds)

    monkeypatch.setattr(threading.Event, "wait", wait)
    host.encoder.before = burn
    chatter(host, 5)
    host.settle()
    assert sum(rests) >= 4 * sum(worked) >= 0.2


_KILLED = """
import os, sys
from tests.search.disk.rig import Host, chatter
host = Host(sys.argv[1])
chatter(host, 6)
host.encoder.before = lambda texts: any("topic2" in text for text in texts) and os._exit(9)
host.settle()
"""


def test_after_a_kill_it_goes_on_where_it_was(embedded, tmp_path, pytestconfig):
    assert subprocess.run([sys.executable, "-c", _KILLED, tmp_path / "data"], cwd=pytestconfig.rootpath).returncode == 9
    host = embedded().settle()
    assert _topics(host) == [2, 1, 0]
    assert all(host.find(f"topic{number}")[0] == f"Notes on topic{number} follow." for number in range(6))


@pytest.mark.parametrize("failing", [1, 2, 4, 5])
def test_a_failed_write_is_reported_and_made_up_for(embedded, monkeypatch, caplog, failing):
    real, calls = LocalStore.write, []

    class Full(dict):
        def __iter__(self):
            raise OSError(28, "No space left on device")

        items = keys = __iter__

    def flaky(store, tenant, batch):
        calls.append(1)
        # The vectors come after the words, so this fails in the middle of the transaction.
        return real(store, tenant, replace(batch, vectors=Full({1: b""})) if len(calls) == failing else batch)

    monkeypatch.setattr(LocalStore, "write", flaky)
    host = embedded()
    chatter(host, 3)
    host.settle()
    assert "the index is not working" in caplog.text and host.memory.index.status()["degraded"] is None
    assert all(host.find(f"item{number}")[0] == f"Filed under item{number}." for number in range(3))


@pytest.mark.parametrize("error", [ArchiveDamaged("Page p0 is damaged."), ArchiveError("Down."), ValueError("Odd.")])
def test_a_session_that_cannot_be_read_holds_up_no_other(embedded, monkeypatch, error):
    host = embedded()
    chatter(host, 2)
    bad, real = host.say("bad", "Unreadable.").session, host.archive.pages_in

    def pages(tenant, tree, session):
        if session == bad:
            raise error
        return real(tenant, tree, session)

    monkeypatch.setattr(host.archive, "pages_in", pages)
    host.memory.index.start()
    eventually(lambda: len(_topics(host)) == 2, PATIENCE_S)


def test_a_failing_encoder_leaves_search_by_words_and_says_so(embedded):
    host = embedded()
    host.encoder.encode = lambda texts, query=False: 1 / 0
    chatter(host, 2)
    assert host.settle().find("topic0")[0] == "Notes on topic0 follow."
    assert host.memory.index.status()["degraded"] == "encoder"
    assert _topics(embedded().settle()) == [1, 0]


def test_sessions_get_vectors_in_memory_while_the_index_cannot_be_written(embedded, monkeypatch, caplog):
    caplog.set_level(logging.WARNING)
    monkeypatch.setattr(LocalStore, "generation", lambda *_: open("/"))  # noqa: SIM115
    host = embedded(embed_after_tokens=0)
    chatter(host, 1)
    host.memory.index.start()
    eventually(lambda: host.memory.index.status()["degraded"] == "index", PATIENCE_S)
    host.say("live", "The car needs tyres.", "Noted.", workspace=None)
    eventually(lambda: "The car needs tyres." in host.encoder.texts, PATIENCE_S)
    assert caplog.text.count("the index is not working") == 1


def test_a_session_forgotten_behind_its_back_is_dropped_at_the_next_start(embedded, monkeypatch):
    host = embedded()
    chatter(host, 2)
    monkeypatch.setattr(host.settle().memory.index, "forget", lambda *_: None)
    host.forget("chat0")
    assert len(embedded().settle().store.marks("t")) == 1


def test_memory_stays_capped_across_a_thousand_sessions(embedded, hot_indexes):
    host = embedded(hot_mib=1, embed_after_tokens=0)
    row = host.encoder.encode(["same"])
    host.encoder.encode = lambda texts, query=False: row.repeat(len(texts), axis=0)
    host.settle()
    page = host.say("pattern", "Some words here. " * 100, workspace=None, observe=False)
    held = weakref.WeakSet()

    class Path(list):
        __hash__, __eq__ = object.__hash__, object.__eq__

    for number in range(1000):
        held.add(pages := Path(page.pages))
        pool = type(page)("t", "", None, "", f"tree{number}", f"session{number}", "", pages)
        host.memory.index.observe(pool, paged=True)
        host.memory.run_tool(pool, "search", '{"query": "words"}', 500, frozenset())
        assert len(held) < 300
    host.settle()
    gc.collect()
    assert 0 < host.memory.index.status()["index_hot_bytes"] <= 1 << 20
    assert sum(index.size_bytes for index in hot_indexes) <= 1 << 20


def test_every_word_of_a_long_page_outside_a_workspace_is_found_on_disk_until_it_is_forgotten(embedded):
    host = embedded()
    host.say("long", "Count.", " ".join(f"marker{number}" for number in range(700)), workspace=None)
    host.say("newer", "Something else.", "Yes.", workspace=None)
    host.settle()
    for word in ("marker0", "marker96", "marker699"):
        assert any(word in text for text in host.find(word, workspace=None)), word
    host.forget("long")
    assert not any("marker" in text for text in host.settle().find("marker699", workspace=None))
