"""What holds on every back end."""

import base64
import random
import threading

import pytest

from memex.errors import ArchiveDamaged, ArchiveError
from memex.store.log import cold, frames
from memex.store.log.database import FORMAT_VERSION, VALUE_BYTES
from memex.store.log.events import Event, Kind
from memex.store.maintenance.forgetting import forget
from memex.store.maintenance.verification import verify
from tests.store.archives import ODD, PICTURE, everything, fill, held, open_archive, put
from tests.support.chat import assistant, long_chat, post, step, user


@pytest.fixture
def archive(backend, tmp_path):
    with open_archive(tmp_path, **backend) as opened:
        yield opened


def test_any_body_comes_back_exactly_hot_and_cold(archive):
    mark = b"\0" + b"a" * 32 + b"\0"
    bodies = [
        b"",
        b"\xff\0\xfe",
        mark + PICTURE.encode().join([b'"'] * 2),
        b'"%s"' % (b"A" * 2_500_000),
        b"x " * 1_200_000,
    ]
    meta = {"name": ODD, "n": [1, 2.5, None]}
    archive.log.append(
        Event(Kind.FEEDBACK, str(n), "t", meta=meta, body=body) for n, body in enumerate(bodies)
    ).result()
    for _ in range(2):
        events = archive.log.select("tenant = ?", ["t"])
        assert archive.log.bodies(events) == bodies and [event.meta for event in events] == [meta] * 5
        cold.cool_all(archive.log)


def test_no_stored_value_is_large_however_the_text_compresses(archive):
    noise = random.Random(0).randbytes
    texts = [base64.b85encode(noise(size)).decode() for size in (400_000, *[45_000] * 8)]
    session = put(archive, history := [user(text) for text in texts])
    for _ in range(2):
        for table in ("events", "blobs", "frames"):
            assert not archive.log.database.query(f"SELECT 1 FROM {table} WHERE octet_length(body) > {VALUE_BYTES}")
        assert held(archive, session) == history
        cold.cool_all(archive.log)


def test_a_failed_transaction_leaves_nothing_and_the_next_one_works(archive):
    database = archive.log.database
    with pytest.raises(ArchiveError), database.transaction(["lock"]):
        database.query("INSERT INTO settings VALUES ('half', 'done')")
        database.query("SELECT * FROM nowhere")
    assert not database.query("SELECT 1 FROM settings WHERE name = 'half'")
    assert held(archive, put(archive, [user("Hi")])) == [user("Hi")]


def test_a_snapshot_sees_neither_later_writes_nor_later_deletions(archive):
    session = put(archive, long_chat(2))
    with archive.log.database.snapshot() as query:
        put(archive, [user("Later")])
        forget(archive, "default", archive.named("default", session))
        assert query("SELECT count(*) FROM events WHERE kind = 'message'", ()) == [(4,)]
    assert len(archive.log.select("kind = 'message'")) == 1


def test_a_newer_format_is_refused_and_left_alone(backend, tmp_path):
    with open_archive(tmp_path, **backend) as archive:
        archive.log.database.query("UPDATE settings SET value = '99' WHERE name = 'format_version'")
    for _ in range(2):
        with pytest.raises(ArchiveError, match=f"has format 99, and this Memex reads up to {FORMAT_VERSION}. Upgrade"):
            open_archive(tmp_path, **backend)


def test_views_traces_and_histories_outlast_a_restart_cooling_and_compaction(backend, start, upstream):
    history = fill(rig := start(backend))
    first = post(rig, history, {"x-memex-session": "chat"})
    view = upstream.seen[-1].body
    assert rig.http.post("/memex/v1/compact").json()["cooled"] > 40
    rig = start(backend)
    post(rig, history, {"x-memex-session": "chat"})
    assert upstream.seen[-1].body == view
    archive = rig.services.engine.archive
    assert history[1:] in [held(archive, info.id) for info in archive.named("default", "chat")]
    assert rig.http.get(f"/memex/v1/requests/{first.headers['x-memex-request']}").json()["served"]["omitted_ids"]
    hit = rig.http.post("/memex/v1/search", json={"query": "heron quarry"}).json()["results"][0]
    assert rig.http.get(f"/memex/v1/pages/{hit['page_id']}").json()["text"] == "The heron nests by the quarry."
    assert rig.http.get("/memex/v1/verify").json()["ok"]
    assert rig.http.get("/memex/v1/sessions/mx_%00'/messages").status_code == 404


def test_forgetting_takes_a_session_out_of_shared_frames_and_blobs_and_spares_the_rest(archive):
    picture = user([{"type": "image_url", "image_url": {"url": PICTURE}}])
    trunk = long_chat(3)[1:]
    kept, other = put(archive, [*trunk, user("Kept.")]), put(archive, [user("Hi"), assistant("Yes?"), picture])
    doomed = put(archive, [*trunk, user("xylophone-7431"), assistant("So."), picture])
    cold.cool_all(archive.log)
    forget(archive, "default", archive.named("default", doomed))
    query = archive.log.database.query
    assert not any(b"xylophone" in frames.expand(body) for (body,) in query("SELECT body FROM frames"))
    assert held(archive, kept) == [*trunk, user("Kept.")] and held(archive, other)[-1] == picture
    assert verify(archive).ok
    forget(archive, "default", archive.sessions("default"))
    assert {kind for kind, *_ in everything(archive)} == {"erasure"} and "xylophone" not in repr(everything(archive))
    assert query("SELECT body FROM frames UNION ALL SELECT body FROM blobs") == []


def test_pages_are_found_by_their_places_for_their_tenant_only(backend, start):
    rig = start(backend)
    session = post(rig, [user("Go."), *step("a", "one", "two")]).headers["x-memex-session"]
    archive = rig.services.engine.archive
    pages, tree = archive.pages("default", session), archive.named("default", session)[0].tree
    places = archive.places("default", tree, pages)
    cold.cool_all(archive.log)
    assert [page.text for page in pages][::2] == ["Go.", "OK."]
    assert archive.pages_at("default", [*places, (), (10**9,)]) == [*pages, None, None]
    assert archive.pages_at("other", places) == [None] * 3


def test_compaction_keeps_what_is_written_meanwhile(archive):
    put(archive, long_chat(30))
    sessions, done = [], threading.Event()

    def write():
        while not done.is_set():
            picture = {"type": "image_url", "image_url": {"url": PICTURE[:-8] + f"{len(sessions):08}"}}
            sessions.append(put(archive, [user([picture])]))

    (writer := threading.Thread(target=write)).start()
    try:
        archive.log.compact()
    finally:
        done.set()
        writer.join()
    assert len(archive.sessions("default")) == len(sessions) + 1 and verify(archive).ok


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        ("UPDATE events SET body = 'x', frame = 0 WHERE key = ?", "Page {} (message 2) is damaged."),
        ("UPDATE events SET frame = 999 WHERE key = ?", "Page {} (message 2) is damaged."),
        ("DELETE FROM events WHERE key = ?", "Page {} is missing."),
    ],
)
def test_damage_is_reported_by_page_and_never_served(backend, tmp_path, harm, said):
    with open_archive(tmp_path, **backend) as archive:
        session, sound = put(archive, long_chat(3)), put(archive, [user("Another chat.")])
        page = archive.pages("default", session)[2]
        archive.log.database.query(harm, [page.entries[0].id])
    with open_archive(tmp_path, **backend) as archive:
        (problem,) = verify(archive).problems
        assert (problem.page, problem.sessions) == (page.id, (session,)) and said.format(page.id) in problem.message
        for read in (archive.transcript, archive.pages):
            with pytest.raises(ArchiveDamaged, match=page.id):
                read("default", session)
        assert verify(archive, ["other"]).ok and held(archive, sound) == [user("Another chat.")]
        forget(archive, "default", archive.named("default", session))
        assert verify(archive).ok


def test_a_damaged_frame_names_its_pages_and_is_not_rewritten(archive):
    first, _ = put(archive, [user("One")]), put(archive, [user("Two")])
    cold.cool_all(archive.log)
    archive.log.database.query("UPDATE frames SET body = 'rot'")
    assert verify(archive).problem_count == 2
    forget(archive, "default", archive.named("default", first))
    assert archive.log.database.query("SELECT body FROM frames") == [(b"rot",)] and verify(archive).problem_count == 1
