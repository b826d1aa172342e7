"""The index on disk as clients and operators meet it."""

import json
from contextlib import closing

from typer.testing import CliRunner

from memex.cli.app import app
from memex.config.loader import load_config
from memex.evals.harness.scripted import Say
from memex.search.indexes import open_store
from tests.search.disk.rig import PATIENCE_S
from tests.support.chat import assistant, in_turn, post, user
from tests.support.process import eventually

IN_WORKSPACE = {"x-memex-workspace": "team"}


def _search(rig, query):
    return [
        hit["text"]
        for hit in rig.http.post("/memex/v1/search", json={"query": query, "workspace": "team"}).json()["results"]
    ]


def _others(rig):
    for number in range(2):
        post(rig, [user(f"Another matter {number}.")], IN_WORKSPACE)


def test_a_last_reply_is_found_on_disk_until_it_is_regenerated(start, upstream, back_end):
    url = {"database_url": back_end.get("database_url")}
    rig = start(
        url | {"index": {"encoder": None, "hot_tokens": 1, "segment_chunks": back_end.get("segment_chunks", 99)}}
    )
    for city in ("Lisbon", "Porto"):
        upstream.script = in_turn(Say(f"The venue is in {city}."))
        post(rig, [user("Where do we meet?")], IN_WORKSPACE | {"x-memex-session": "plans"})
        _others(rig)
        rig.wait_for_index(PATIENCE_S)
        assert _search(rig, "venue") == [f"The venue is in {city}."]
    post(rig, [user("In which city is the venue?")], IN_WORKSPACE)
    assert "The venue is in Porto." in json.dumps(upstream.seen[-1].json["messages"])


def test_a_request_is_served_and_says_degraded_while_the_index_is_damaged(start, tmp_path, monkeypatch):
    settings = {"index": {"encoder": None, "hot_tokens": 1}}
    rig = start(settings)
    post(rig, [user("The venue is in Porto."), assistant("Noted."), user("Bye.")], IN_WORKSPACE)
    _others(rig)
    rig.wait_for_index(PATIENCE_S)
    with monkeypatch.context() as patch:
        patch.setattr("memex.search.disk.embedded.LocalStore.repair", lambda self: 1 / 0)
        rig.services.engine.memory.index.close()
        (tmp_path / "data" / "index" / "ledger.sqlite").write_bytes(b"no database" * 999)
        rig = start(settings)
        answer = post(rig, [user("In which city is the venue?")], IN_WORKSPACE)
        assert (answer.status_code, answer.headers["x-memex-action"]) == (200, "degraded")
        assert "index" in rig.http.get("/memex/v1/status").json()["index_problems"]
    eventually(lambda: "The venue is in Porto." in _search(rig, "venue"), PATIENCE_S)


def test_reindex_makes_the_index_anew_with_the_server_down(embedded, tmp_path):
    host = embedded(hot_tokens=1000)
    host.say("short", "The car needs tyres.", "Noted.", workspace=None)
    assert host.settle().store.marks("t") == {}
    host.close()
    config = tmp_path / "memex.yaml"
    config.write_text(json.dumps({"data_dir": "data", "index": {"encoder": None}}))
    generations = set()
    for damage in (False, True, False):
        result = CliRunner().invoke(app, ["reindex", "--config", str(config), "--json"])
        assert result.exit_code == 0, result.output
        assert json.loads(result.stdout)["sessions"] == 1
        with closing(open_store(load_config(config))) as store:
            assert [mark.pages for mark in store.marks("t").values()] == [2]
            generations.add(store.generation("t"))
        if damage:
            (host.index / "ledger.sqlite").write_bytes(b"no database" * 999)
    assert len(generations) == 3
