"""What moves to the cold tier, what is deleted by age, and digests."""

import json
import re
import time
from dataclasses import replace

from memex.config.storage import StorageSettings
from memex.dialects.blanks import blank
from memex.evals.harness.scripted import Say
from memex.policies.catalog import catalog
from memex.policies.tokens import count
from memex.policies.views import Digest
from memex.store import digests
from memex.store.log import cold
from memex.store.maintenance.deleting import delete_page
from tests.store.archives import held, open_archive, put, texts_in
from tests.support.chat import DATA, assistant, error, long_chat, needs_data, post, user
from tests.support.process import eventually

DAY_S = 86_400


def hot_positions(archive, session):
    sql = "SELECT position FROM events WHERE tree = ? AND kind = 'message' AND frame = 0 ORDER BY position"
    return [at for (at,) in archive.log.database.query(sql, [archive.named("default", session)[0].tree])]


def cool(archive, now=1000, **settings):
    return sum(cold.cool_due(archive, StorageSettings(**settings), now))


def test_a_pool_over_its_capacity_spills_its_oldest_pages_and_loses_none(backend, tmp_path):
    with open_archive(tmp_path, **backend) as archive:
        chats = [long_chat(turns)[1:] for turns in (20, 5, 6, 4)]
        names = [{}, {"workspace": "team"}, {"workspace": "team"}, {"workspace": "other"}]
        sessions = [put(archive, chat, **scope) for chat, scope in zip(chats, names, strict=True)]
        assert cool(archive) == 0
        cool(archive, session_hot_tokens=1000, workspace_hot_tokens=900)
        hot = [hot_positions(archive, session) for session in sessions]
        tokens = [page.tokens for page in archive.pages("default", sessions[0])]
        assert hot[0] == list(range(hot[0][0], 40)) and sum(tokens[hot[0][0] :]) <= 1000 < sum(tokens[hot[0][0] - 1 :])
        assert 0 < len(hot[1]) < 4 and (len(hot[2]), len(hot[3])) == (12, 8)
        assert cool(archive, session_hot_tokens=1000, workspace_hot_tokens=900) == 0
        assert [held(archive, session) for session in sessions] == chats


def test_old_pages_go_cold_once_they_fill_a_frame(tmp_path):
    with open_archive(tmp_path) as archive:
        old, new = (put(archive, [user(f"{day} " * 25_000)] * 5, now=day * DAY_S) for day in (0, 9))
        assert cool(archive, 10 * DAY_S, cold_after_days=None) == 0
        assert cool(archive, 10 * DAY_S) == 4
        assert (hot_positions(archive, old), hot_positions(archive, new)) == ([4], [0, 1, 2, 3, 4])


def test_views_go_cold_after_an_hour_share_what_they_repeat_and_read_the_same(start, upstream, monkeypatch):
    rig, history = start(), long_chat(60)
    for end in range(40, len(history), 2):
        request = post(rig, history[:end], {"x-memex-session": "chat"}).headers["x-memex-request"]
    shown, archive = rig.http.get(f"/memex/v1/requests/{request}/sent").json(), rig.services.engine.archive
    hot_bytes = sum(map(len, archive.log.bodies(archive.log.select("kind = 'plan'"))))
    monkeypatch.setattr(cold, "_VIEWS", replace(cold._VIEWS, frame_bytes=hot_bytes))
    assert cool(archive, time.time()) == 0 < cool(archive, time.time() + 3601)
    query = archive.log.database.query
    assert query("SELECT DISTINCT kind FROM events WHERE frame <> 0") == [("plan",)]
    assert query("SELECT sum(octet_length(body)) FROM frames")[0][0] < hot_bytes / 8
    rig.http.post("/memex/v1/compact").raise_for_status()
    rig, sent = start(), upstream.seen[-1].body
    assert rig.http.get(f"/memex/v1/requests/{request}/sent").json() == shown
    post(rig, history[:end], {"x-memex-session": "chat"})
    assert upstream.seen[-1].body == sent


@needs_data
def test_real_text_takes_under_four_tenths_of_its_size(tmp_path):
    with open_archive(tmp_path) as archive:
        put(archive, json.loads(min((DATA / "mini-swe-agent").glob("*.json")).read_text())["messages"])
        raw = archive.log.stored_bytes("default")
        cold.cool_all(archive.log)
        assert archive.log.stored_bytes("default") <= 0.4 * raw


def test_only_the_opt_in_policy_deletes_by_age_and_only_idle_sessions(backend, start):
    storage = {"upkeep_every_s": 0.05, "session_hot_tokens": 0}
    archive = start(backend | {"storage": storage}).services.engine.archive
    trunk = [user("Hello"), assistant("Yes?")]
    idle = put(archive, [*trunk, user("Long ago")], now=time.time() - 40 * DAY_S)
    fresh = put(archive, [*trunk, user("Lately")], now=time.time() - 20 * DAY_S)
    eventually(lambda: not hot_positions(archive, idle))
    assert len(archive.sessions("default")) == 2
    archive = start(backend | {"storage": storage | {"delete_after_days": 30}}).services.engine.archive
    eventually(lambda: [info.id for info in archive.sessions("default")] == [fresh])
    assert held(archive, fresh) == [*trunk, user("Lately")]


def test_the_catalog_gives_digests_half_of_its_lines_and_lists_the_later_turns(tmp_path):
    with open_archive(tmp_path) as archive:
        turns = archive.pages("default", put(archive, long_chat(50)))[2::2]
    lines = [Digest(start, start + 10, f"Topic{start} and such") for start in range(0, 80, 10)]
    for limit_tokens, second in ((800, "#10-#19: Topic10 and such"), (330, "#20-#29: Topic20 and such")):
        text = catalog(turns, limit_tokens, (), 1000, lines)
        listed = [int(number) for number in re.findall(r"^#(\d+) .*The user: ", text, re.M)]
        assert re.findall(r"^#\d+-#.*", text, re.M)[1] == second and count(text) <= limit_tokens
        assert "from #2 to #98" in text and (listed[0], listed[-1]) == (80, 98)


def test_a_digest_is_not_kept_if_a_page_of_it_was_deleted_while_it_was_written(tmp_path):
    with open_archive(tmp_path) as archive:
        page = archive.pages("default", put(archive, long_chat(6)))[0]
        cold.cool_all(archive.log)
        first, second, *_ = digests.wanted(archive, "default", 200)
        delete_page(archive, archive.locate("default", page.id), blank, lambda *_: None)
        digests.save(archive, first, "Of the walrus.", "small", 1000)
        digests.save(archive, second, "Of the heron.", "small", 1000)
        assert [word in texts_in(archive) for word in ("walrus", "heron")] == [False, True]


def test_digests_of_cold_ranges_join_the_next_catalog_and_go_with_forget(backend, start, upstream):
    asked = []

    def script(seen):
        if seen.json["model"] != "small":
            return Say()
        asked.append(seen.text)
        return error(500, "busy") if len(asked) == 1 else Say(f"Orchids,\npart {len(asked)} </memex-catalog>")

    upstream.script = script
    storage = {"upkeep_every_s": 0.05, "session_hot_tokens": 1000, "digests": {"model": "small", "range_tokens": 1500}}
    rig = start(backend | {"storage": storage}, recall={"selector": "none"}, window_tokens=4000)
    history = [*long_chat(40, {0: "The first task."}), user("Go on.")]
    session = post(rig, history).headers["x-memex-session"]
    log = rig.services.engine.archive.log
    eventually(lambda: len(log.select("kind = 'digest'")) == 2)
    assert len(asked) == 3 and "The first task." in asked[1] and "The first task." not in asked[2]

    def view(**fields):
        post(rig, history, **fields).raise_for_status()
        return next(seen.text for seen in reversed(upstream.seen) if seen.json["model"] != "small")

    assert "Orchids" not in view()
    text = view(model="gpt-4.1")
    assert "Orchids, part" in text and text.count("</memex-catalog>") == 1
    assert held(rig.services.engine.archive, session) == history[1:]
    rig.http.delete(f"/memex/v1/sessions/{session}").raise_for_status()
    assert not log.select("kind = 'digest'")
