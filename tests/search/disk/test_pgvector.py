"""Two processes' search over one PostgreSQL database."""

import gc
from contextlib import closing

import pytest

from tests.search.disk.rig import PATIENCE_S, Encoder, Host, chatter
from tests.support.process import eventually

CAR = "The car needs tyres."


def query(url, sql):
    import psycopg

    with psycopg.connect(url) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def pair(tmp_path, database_url):
    with closing(Host(tmp_path / "a", database_url)) as one, closing(Host(tmp_path / "b", database_url)) as other:
        yield one.settle(), other.settle()


def test_each_sees_the_others_workspace_pages_at_once_and_keeps_no_file(pair):
    one, other = pair
    asker = other.say("new", "Hello.")
    assert not other.memory.has_workspace_pages(asker)
    one.say("old", "Hi.", CAR)
    assert other.memory.has_workspace_pages(asker)
    assert other.find("tyres")[0] == CAR
    one.say("old", "Hi.", CAR, "The doctor is in Graz.")
    assert other.find("Graz")[0] == "The doctor is in Graz."
    chatter(one, 2)
    one.settle()
    other.encoder.texts.clear()
    assert other.find("automobile")[0] == CAR and other.encoder.texts == []
    assert not one.index.exists() and not other.index.exists()


def test_what_one_forgets_or_edits_away_the_other_stops_finding(hot_indexes, pair):
    one, other = pair
    one.say("edited", "Hello.", "Hi.", "We meet in Lisbon.")
    assert other.find("meet") == ["We meet in Lisbon."]
    one.say("edited", "Hello.", "Hi.", "We meet in Porto.")
    one.settle()
    assert other.find("meet") == ["We meet in Porto."]
    one.say("gone", CAR)
    assert other.find("tyres")[0] == CAR
    one.forget("gone")
    assert CAR not in other.find("tyres")
    gc.collect()
    assert CAR not in [page.text for index in hot_indexes for page in index.pages]


def test_both_may_index_the_same_backlog(pair, database_url):
    chatter(pair[0], 8, observe=False)
    for host in pair:
        host.memory.index.rescan()
    for host in pair:
        assert host.settle().find("topic0")[0] == "Notes on topic0 follow."
    assert query(database_url, "SELECT count(*) FROM search_vectors") == [(17,)]


def test_a_replica_with_an_outdated_encoder_says_so_and_writes_nothing(pair, tmp_path, database_url):
    old = pair[0]
    old.say("first", CAR, "Noted.", "Bye.")
    old.settle()
    with closing(Host(tmp_path / "c", database_url, Encoder("other", 32))) as new:
        new.find("anything")
        new.settle()
        chatter(old, 1)
        eventually(lambda: "other `index` settings" in str(old.memory.index.status()["index_problems"]), PATIENCE_S)
        new.memory.index.rescan()
        assert new.settle().find("automobile")[0] == CAR
        assert query(database_url, "SELECT DISTINCT vector_dims(vector) FROM search_vectors") == [(32,)]


def test_a_dropped_table_is_made_anew(pair, database_url):
    one, _ = pair
    one.say("old", CAR, "Noted.", "Bye.")
    one.settle()
    query(database_url, "DROP TABLE search_words")
    assert CAR not in one.find("tyres")
    assert one.settle().find("tyres")[0] == CAR and one.memory.index.status()["degraded"] is None
