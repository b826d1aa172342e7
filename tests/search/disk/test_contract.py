"""What search on disk promises, wherever the chunks are: in the ledger, in LanceDB or in PostgreSQL."""

import json
from contextlib import closing

import lancedb
import numpy as np
import pytest

from memex.policies.recall.tools import Opening
from memex.search.disk import builder
from memex.search.disk.base import Batch, PageRow
from memex.search.indexes import open_store
from tests.search.disk.rig import Encoder, chatter

CAR = "The car needs tyres."


def test_old_pages_are_found_by_words_and_by_meaning_and_a_restart_embeds_nothing(reopen):
    host = reopen()
    page = host.say("old", CAR, "Noted.", "保险单号是九八七", "Noted too.").pages[0]
    chatter(host, 3)
    host.settle()
    host = reopen().settle()
    assert host.encoder.texts == []
    assert host.find("tyres")[0] == host.find("automobile")[0] == CAR
    assert host.find("保险单号")[0] == "保险单号是九八七"
    assert CAR in host.memory.open("t", Opening(page.id), 200, workspace="w", user="").text
    assert host.memory.index.status()["degraded"] is None


def test_nothing_crosses_tenants_users_or_workspaces_and_no_name_or_query_is_syntax(reopen):
    host = reopen()
    odd = ["' OR 1=1 --", '") OR ("', "%s ? (?*) {0} \\", "../w", "w "]
    scopes = [{}, {"tenant": "t' OR ''='"}, {"user": odd[0]}, *({"workspace": name} for name in odd)]
    for number, scope in enumerate(scopes):
        host.say(odd[number % 5], f"The car is number n{number}.", "Noted.", "Bye.", **scope)
    host.say("private", "The car is private.", "Noted.", workspace=None)
    host.settle()
    for number, scope in enumerate(scopes):
        for query in ("automobile", "car AND NOT (number) OR * \"' ; -- \0 \ud83d terms:x~2 %s"):
            assert [text for text in host.find(query, **scope) if "car" in text] == [f"The car is number n{number}."]
    assert host.memory.index.status()["degraded"] is None


def test_agents_share_a_workspace_without_its_secrets_or_abandoned_branches(reopen):
    host = reopen()
    host.say("a", "The vault password: hunter2-hunter2", "Noted.", "Bye.", agent="planner")
    # Indexed newest first, so the abandoned branch is the last to claim the pages that both have.
    host.say("b", CAR, "Noted.", "We meet in Lisbon.", "Fine.", observe=False)
    host.say("b", CAR, "Noted.", "We meet in Porto.", "Good.", observe=False)
    chatter(host, 1)
    host.settle()
    assert host.find("vault password")[0] == "The vault password: [secret]"
    assert not any("hunter2" in text for text in host.encoder.texts)
    assert host.find("tyres")[0] == CAR
    assert [text for text in host.find("meet Lisbon") if "meet" in text] == ["We meet in Porto."]


def test_forgetting_spares_what_other_sessions_have_and_the_same_text_can_come_again(reopen, in_process):
    host = reopen()
    host.say("gone", CAR, "The doctor is in Graz.", "Bye.")
    host.say("kept", "Hello.", CAR, "Bye.")
    chatter(host, 1)
    assert host.settle().find("physician")[0] == "The doctor is in Graz."
    host.forget("gone")
    assert not any("Graz" in text for text in host.find("doctor Graz"))
    host.memory.index.compact()
    assert host.find("automobile")[0] == CAR
    host.say("back", "The doctor is in Graz.", "Noted.", "Bye.")
    chatter(host, 1, first=1)
    assert host.settle().find("physician")[0] == "The doctor is in Graz."


def test_another_encoder_has_everything_embedded_again(reopen):
    host = reopen()
    host.say("old", CAR, "Noted.", "Bye.")
    host.settle()
    # The same settings, and a model file that has changed under them.
    host = reopen(encoder=Encoder("other", 32)).settle()
    host.find("anything")
    assert host.settle().find("automobile")[0] == CAR
    assert host.memory.index.status()["degraded"] is None
    host = reopen(encoder=Encoder("other", 32), text_prefix="passage: ").settle()
    assert CAR in host.encoder.texts


def test_a_page_is_found_where_the_archive_has_moved_it(reopen, monkeypatch):
    host = reopen()
    other = host.say("other", "A private matter.", "Noted.", workspace=None)
    wrong = host.archive.places("t", other.tree, other.pages)[0]
    monkeypatch.setattr(host.archive, "places", lambda tenant, tree, pages: [wrong] * len(pages))
    host.say("old", CAR, "Noted.", "Bye.")
    found = host.settle().find("tyres private matter")
    assert found[0] == CAR and "A private matter." not in found


def test_facts_on_disk_supersede_one_another(reopen):
    host = reopen(triples=True)
    host.say("first", "The deadline is Monday.", "Noted.", "Bye.")
    host.say("second", "The deadline is Friday.", "Noted.", "Bye.")
    facts = host.settle().memory.facts("t", "deadline", workspace="w", user="")
    assert [(json.dumps(fact, default=str).count("Friday") > 0, fact.current) for fact in facts] == [(0, 0), (1, 1)]


def _batch(store, session, shelf, keys, vectors):
    batch = Batch(session, shelf, store.generation("t"), [PageRow(session, "", (), True)])
    batch.links = [(key, session, 0) for key in keys]
    batch.words = {key: [key, 7] for key in keys}
    batch.vectors = {key: vector.astype(np.float16).tobytes() for key, vector in zip(keys, vectors, strict=True)}
    return batch


def test_approximate_search_keeps_the_exact_top_ten_of_large_and_small_namespaces(reopen):
    _check_top_ten(reopen())


@pytest.mark.parametrize(("size", "kind"), [(24, "IvfHnswSq"), (128, "IvfRq"), (384, "IvfRq")])
def test_a_large_segment_keeps_the_exact_top_ten_at_any_vector_size(embedded, in_process, monkeypatch, size, kind):
    monkeypatch.setattr(builder, "GRAPH_ROWS", 2000)
    monkeypatch.setattr(builder, "PARTITION_ROWS", 500)
    _check_top_ten(host := embedded(segment_chunks=1), size)
    table = lancedb.connect(host.index).open_table(host.segments("vectors")[0].stem)
    assert {index.index_type for index in table.list_indices()} == {kind, "Bitmap"}


def _check_top_ten(host, size=24):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((40, size))[rng.integers(40, size=3020)] + rng.standard_normal((3020, size))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    shelves = {1: range(100, 2400), 2: range(2400, 2960), 3: range(2960, 3000)}
    with closing(open_store(host.config)) as store:
        for shelf, keys in shelves.items():
            assert store.write("t", _batch(store, f"s{shelf}", shelf, keys, vectors[keys]))
        store.upkeep()
        # These stay out of the segment, and their scores must compare with its own.
        assert store.write("t", _batch(store, "late", 1, range(100), vectors[:100]))
        for shelf, keys in (shelves | {1: range(2400)}).items():
            kept = 0
            for query in vectors[3000:]:
                found = store.search("t", {shelf}, [7, keys[5], keys[-1]], query, 16)
                assert {*found.by_words, *found.by_vector} <= set(keys)
                assert {keys[5], keys[-1]} == set(found.by_words[:2])
                kept += len({keys[at] for at in np.argsort(-vectors[keys] @ query)[:10]} & set(found.by_vector))
            assert kept >= 0.95 * 200
        assert store.search("other", {1, 2, 3}, [7], vectors[0], 16) == ([], [])
        assert store.vectors("other", [5, 500]) == {}
        assert store.vectors("t", [2999, 5, 9999, 500]) == {
            k: vectors[k].astype("f2").tobytes() for k in (5, 500, 2999)
        }


def test_a_batch_from_before_a_deletion_is_refused(reopen):
    with closing(open_store(reopen().config)) as store:
        for remove in (lambda: store.delete("t", ["s"]), store.clear):
            batch = _batch(store, "s", 1, [1], np.ones((1, 4)) / 2)
            remove()
            assert not store.write("t", batch)
            assert store.marks("t") == {}
