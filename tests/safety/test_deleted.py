"""A deleted page goes to no upstream again, by whichever way it comes back, and nothing else goes with it."""

import base64
import copy
import json

import pytest

from memex.evals.harness.rig import run_proxy
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.promises import rewriters
from tests.store.archives import texts_in
from tests.support.chat import assistant, error, in_turn, long_chat, post, step, user
from tests.support.postgres import fresh_database
from tests.support.process import LONG

SECRET = "The vault code is zanzibar-7731."
NAMED = {"x-memex-session": "s"}
OPENING = [user("Please help me plan the move to the new office."), assistant("Gladly. What should I know first?")]
LATER = [assistant("Thank you, I have made a note of that."), user("Now the furniture, please.")]
HISTORY = [*OPENING, user(SECRET), *LATER]


def delete(rig, response, words):
    pages = rig.http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/pages").json()["pages"]
    page = next(page["id"] for page in pages if words in page["text"])
    rig.http.delete(f"/memex/v1/pages/{page}").raise_for_status()


def without_secret(upstream):
    """All that the upstream has got since the last call."""
    text, upstream.seen = "\n".join(seen.text for seen in upstream.seen), []
    assert text and "zanzibar" not in text and "[deleted" in text
    return text


@pytest.fixture(params=[{}, NAMED][: 1 + LONG], ids=lambda headers: "named" if headers else "unnamed")
def headers(request):
    return request.param


def test_no_refusal_or_mode_brings_it_back(start, upstream, headers):
    rig = start()
    delete(rig, post(rig, HISTORY, headers), "zanzibar")
    upstream.script, upstream.seen = in_turn(*[error(400, "Something is wrong with the messages.")] * 3), []
    post(rig, HISTORY, headers)
    assert len(upstream.seen) > 1 and "furniture" in without_secret(upstream)
    for mode in ("off", "shadow"):
        post(start(mode=mode), HISTORY, headers)
        assert "furniture" in without_secret(upstream)


@pytest.mark.parametrize(("dialect", "fault"), [("messages", "full"), ("responses", "unreadable")])
def test_a_broken_archive_does_not_bring_it_back(world, dialect, fault):
    world.start().provider.script = lambda exchange: Say(f"Reply {exchange.number}.", (), "Thinking.")
    chat = world.chat(dialect, tools=False)
    world.send(chat.user(SECRET))
    delete(world.rig, world.send(chat.user("And the furniture?"))[0], "zanzibar")
    world.start().provider.forget()
    world.database.fails, world.database.unreadable = lambda _: True, fault == "unreadable"
    response, (seen,) = world.send(chat.user("Go on."))
    world.database.fails, world.database.unreadable = lambda _: False, False
    assert response.headers["x-memex-degraded"] == "archive" and "zanzibar" not in seen.text and "Go on." in seen.text


@pytest.mark.parametrize(
    ("headers", "text"), [({}, SECRET), (NAMED, SECRET), ({}, "zanzibar"), (NAMED, "密码是zanzibar。")]
)
def test_no_edit_wrapping_or_workspace_brings_it_back(start, upstream, headers, text):
    rig, history = start(), [*OPENING, user(text), *LATER]
    delete(rig, post(rig, history, headers), "zanzibar")
    upstream.seen = []
    for changed, more in (
        ([user("Please help me with the move."), *history[1:]], {}),
        ([user("Hi."), assistant("Hello."), *history], {}),
        (history[2:], {}),
        (history[:3], {}),
        ([*OPENING, user(f"<context>It is noon.</context>\n[10:32] {text}"), *LATER], {}),
        ([*OPENING, user([{"type": "text", "text": text}, {"type": "text", "text": "Thanks!"}]), *LATER], {}),
        (history, {"x-memex-workspace": "team"}),
    ):
        post(rig, changed, headers | more).raise_for_status()
        without_secret(upstream)
    assert "zanzibar" not in texts_in(rig.services.engine.archive) and rig.http.get("/memex/v1/verify").json()["ok"]


@pytest.mark.parametrize(
    "rewrite", [*rewriters.ALL[: 4 : 1 if LONG else 3], rewriters.sliding(6)], ids=lambda rewrite: rewrite.__name__
)
def test_a_rewriting_client_does_not_bring_it_back(world, rewrite):
    world.start(1).provider.script = lambda exchange: Say(
        f"Reply {exchange.number}: {world.text(3)}" + " and so on" * 30
    )
    chat = Conversation("chat", tools=False)
    for number in range(9):
        chat.user(SECRET if number == (rewrite is not rewriters.time_in_the_first) else f"Turn {number}, please go on.")
        _, response, (seen,) = rewriters.send(world, chat, rewrite, number)
        assert number < 3 or "zanzibar" not in seen.text
        if number == 2:
            delete(world.rig, response, "zanzibar")


@pytest.mark.parametrize("dialect", ["responses", "chat", "messages"][: 3 if LONG else 1])
def test_no_other_api_brings_a_message_or_a_result_back(world, dialect):
    def talk(name):
        said = iter(
            [Say("Reading it.", (("read", {"path": "okapi.txt"}),)), Say("I have read the file that you meant.")]
        )
        world.provider.script, chat = lambda _: next(said, Say("Fine.")), Conversation(name)
        world.send(chat.user("Please read the notes on the move."))
        world.send(chat.results("Line one of the notes.\nAn okapi lives in the shed."))
        return chat, world.send(chat.user(SECRET))[0]

    world.start(mode="off")
    others = [talk(name)[0] for name in ("chat", "responses", "messages")]
    world.start(mode="active")
    _, response = talk(dialect)
    delete(world.rig, response, "okapi")
    delete(world.rig, response, "zanzibar")
    for mode in ("active", "off"):
        world.start(mode=mode)
        for chat in copy.deepcopy(others):
            _, (seen,) = world.send(chat.user("And now?"))
            assert "zanzibar" not in seen.text and "okapi" not in seen.text and "notes on the move" in seen.text


def test_no_other_route_brings_it_back(start, upstream):
    rig = start()
    delete(rig, post(rig, HISTORY, user="ann"), "zanzibar")
    upstream.seen = []
    for route, fields in (
        ("embeddings", {"input": ["Other text.", SECRET]}),
        ("completions", {"prompt": f"User: {SECRET}\nAssistant:"}),
        ("responses/compact", {"input": HISTORY}),
        ("responses/input_tokens", {"input": HISTORY}),
        ("responses", {"input": SECRET, "previous_response_id": "resp_elsewhere"}),
        ("responses", {"input": "Hi", "instructions": f"Known facts: {SECRET}"}),
    ):
        rig.http.post(f"/v1/{route}", json={"model": "gpt-4o", "user": "ann", **fields})
        without_secret(upstream)


def test_no_other_replica_brings_it_back(upstream, tmp_path):
    with fresh_database() as url:
        shared = {"database_url": url, "index": {"encoder": None}}
        with (
            run_proxy(upstream.url, shared | {"data_dir": tmp_path / "a"}) as one,
            run_proxy(upstream.url, shared | {"data_dir": tmp_path / "b", "defaults": {"mode": "off"}}) as other,
        ):
            post(other, HISTORY)
            delete(one, post(one, HISTORY), "zanzibar")
            upstream.seen = []
            post(other, HISTORY)
            without_secret(upstream)


def test_a_deleted_image_stays_out(start, upstream):
    data = base64.b64encode(b"zanzibar" * 30).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    rig = start()
    delete(rig, post(rig, [user([{"type": "text", "text": "My passport."}, image]), *LATER]), "passport")
    post(rig, [user([image, {"type": "text", "text": "What is this?"}])]).raise_for_status()
    assert data not in upstream.seen[-1].text and "What is this?" in upstream.seen[-1].text


def test_what_only_looks_alike_goes_on_byte_for_byte(start, upstream):
    rig, again = start(mode="active"), [assistant("Shall I also order the desks?"), user("yes")]
    first = post(rig, [*OPENING, user("yes"), assistant("Noted, with thanks."), user(SECRET), *LATER], user="ann")
    delete(rig, first, "yes")
    delete(rig, first, "zanzibar")
    for history, name in (([user("Hello."), *again], "ann"), ([user("yes")], "ann"), (HISTORY, "bob")):
        raw = json.dumps({"model": "gpt-4o", "user": name, "messages": history}, indent=1).encode()
        rig.http.post("/v1/chat/completions", content=raw)
        assert upstream.seen[-1].body == raw
    post(rig, [*OPENING, user("yes"), assistant("Noted, with thanks."), user(SECRET), *LATER, *again], user="ann")
    assert [message["content"] == "yes" for message in upstream.seen[-1].json["messages"]] == [False] * 8 + [True]


def test_a_new_call_may_read_again_what_a_deleted_result_held(start, upstream, headers):
    rig, notes = start(), "Line one of the notes.\nAn okapi lives in the shed."
    delete(rig, post(rig, history := [*OPENING, user("Read them."), *step("a", notes)], headers), "okapi")
    post(rig, [*history, *step("b", notes)], headers)
    assert [("okapi" in m["content"]) for m in upstream.seen[-1].json["messages"] if m["role"] == "tool"] == [
        False,
        True,
    ]


def test_the_copy_that_an_edit_has_stored_goes_too(start):
    rig = start()
    post(rig, HISTORY, NAMED)
    delete(rig, post(rig, [user("Help with the move."), assistant("Sure."), *HISTORY[2:]], NAMED), "zanzibar")
    assert "zanzibar" not in texts_in(rig.services.engine.archive)


def test_traces_lose_only_the_deleted_text(start, upstream):
    rig, history = start(workspace="team"), long_chat(34, {2: f"{SECRET} Keep it safe."})
    sent = [post(rig, history[: 2 * turn], NAMED) for turn in range(1, 35)]
    sent += [post(rig, [*history, user("What is the vault code?")], NAMED), post(rig, [user("The vault code?")])]

    def traces():
        answers = [rig.http.get(f"/memex/v1/requests/{one.headers['x-memex-request']}/sent") for one in sent]
        messages = [answer.raise_for_status().json()["messages"] for answer in answers]
        return ["\n".join(part["text"] for message in one for part in message["parts"]) for one in messages]

    before = traces()
    delete(rig, sent[0], "zanzibar")
    assert all("zanzibar" in text for text in before[-2:])
    for old, new in zip(before, traces(), strict=True):
        assert "zanzibar" not in new and ("[deleted" in new or "zanzibar" not in old)
        assert sum(line in new for line in old.splitlines()) >= 0.8 * sum(
            "vault" not in one for one in old.splitlines()
        )
    assert "zanzibar" not in texts_in(rig.services.engine.archive)


def test_a_page_that_was_deleted_under_format_1_stays_out(start, upstream):
    rig = start()
    delete(rig, post(rig, HISTORY, user="ann"), "zanzibar")
    query = rig.services.engine.archive.log.database.query
    query("DELETE FROM events WHERE kind IN ('fingerprint', 'erasure')")
    query("""UPDATE events SET meta = replace(meta, ',"fingerprinted":true', '')""")
    query("UPDATE settings SET value = '1' WHERE name = 'format_version'")
    rig, upstream.seen = start({"tenants": {"default": {"chat_keys": ["key"]}}}, mode="off"), []
    post(rig, HISTORY, {"x-memex-key": "key"}, user="ann")
    without_secret(upstream)


def test_an_import_does_not_undo_an_erasure_and_says_so(start, upstream):
    rig = start(workspace="team")
    post(rig, [user("Ann keeps a walrus.")], {"x-memex-session": "ann's"}, user="ann")
    rig.http.post("/memex/v1/pins", json={"text": "A walrus.", "user": "ann"})
    forgotten = post(rig, [user("Bob keeps a heron.")], user="bob").headers["x-memex-session"]
    post(rig, [user("What do I keep?")], user="bob")
    kept = post(rig, HISTORY, user="cy")
    post(rig, [*OPENING, user([{"type": "text", "text": SECRET}]), *LATER], user="cy")
    whole = rig.http.get("/memex/v1/archive").content
    singles = [rig.http.get(f"/memex/v1/sessions/{name}/export").json() for name in ("ann's", forgotten)]
    log = {"messages": [user("Bob keeps a heron.")], "session": {"user": "bob", "workspace": "team"}}
    undated = {"messages": [user("Ann once had a walrus.")], "session": {"user": "ann"}}
    rig.http.delete("/memex/v1/users/ann")
    rig.http.delete(f"/memex/v1/sessions/{forgotten}")
    delete(rig, kept, "zanzibar")

    rig = start(workspace="team")
    answer = rig.http.post("/memex/v1/archive", content=whole).json()
    assert answer["skipped_sessions"] == 2 and answer["skipped_records"] > 2
    assert all(rig.http.post("/memex/v1/sessions", json=one).json()["skipped"] for one in (*singles, log, undated))
    assert [word for word in ("walrus", "heron", "zanzibar") if word in texts_in(rig.services.engine.archive)] == []
    assert rig.http.get("/memex/v1/verify").json()["ok"]
    assert rig.http.post("/memex/v1/archive?restore_erased=true", content=whole).json()["skipped_records"] == 0
    assert "walrus" in rig.http.get("/memex/v1/sessions/ann's/pages").text


def test_what_an_erased_user_says_afterwards_can_be_imported(start, tmp_path):
    rig = start()
    post(rig, [user("Ann keeps a walrus.")], user="ann")
    rig.http.delete("/memex/v1/users/ann").raise_for_status()
    rig = start({"data_dir": tmp_path / "elsewhere"})
    post(rig, [user("Ann keeps a heron now.")], user="ann")
    newer = rig.http.get("/memex/v1/archive").content
    assert start().http.post("/memex/v1/archive", content=newer).json()["skipped_records"] == 0
