"""Pins: where they hold, from when, and how they end."""

import pytest

from tests.store.archives import texts_in
from tests.support.chat import assistant, long_chat, post, user
from tests.support.process import LONG

NOTE = "Deploy to eu-west-7 only."


def pin(rig, **fields):
    return rig.http.post("/memex/v1/pins", json=fields).raise_for_status().json()


def reason(rig, reply):
    return rig.http.get(f"/memex/v1/requests/{reply.headers['x-memex-request']}").json()["served"]["break_reason"]


@pytest.mark.parametrize("turns", [1, 30] if LONG else [1])
def test_a_pin_is_in_every_view_from_the_next_request_until_it_is_unpinned(backend, start, upstream, turns):
    rig, history = start(backend), long_chat(turns)

    def ask():
        history.append(user(f"Go on, {len(history)}."))
        reply = post(rig, history)
        history.append(assistant("OK."))
        return reply, upstream.seen[-1]

    session = ask()[0].headers["x-memex-session"]
    ask()
    made = pin(rig, text=NOTE, session=session)
    assert pin(rig, text=NOTE, session=session) == made
    reply, first = ask()
    assert NOTE in first.text and reason(rig, reply) == "pins_changed"
    rig = start(backend)
    assert ask()[1].json["messages"][:-2] == first.json["messages"]
    history += long_chat(25)[1:]
    assert NOTE in ask()[1].text
    assert rig.http.get("/memex/v1/pins", params={"session": session}).json() == {"pins": [made]}
    rig.http.delete(f"/memex/v1/pins/{made['id']}").raise_for_status()
    assert NOTE not in ask()[1].text and rig.http.get("/memex/v1/pins").json() == {"pins": []}


def test_a_pin_holds_in_its_scope_and_nowhere_else(start, upstream):
    rig, said = start(), assistant("A reply of some length, which no other chat would happen to have as well. " * 3)
    post(rig, [user("hi")])
    unnamed = post(rig, [user("hi"), said, user("One.")]).headers["x-memex-session"]
    post(rig, [user("Ann's page.")], {"x-memex-session": "s"}, user="ann")
    page = rig.http.get("/memex/v1/sessions/s/pages").json()["pages"][0]["id"]
    pin(rig, text="#unnamed", session=unnamed)
    pin(rig, text="#named", session="s")
    pin(rig, text="#user", user="ann")
    pin(rig, text="#workspace", workspace="w")
    pin(rig, page_id=page, workspace="w")

    def held(messages, name="", **headers):
        post(rig, messages, {f"x-memex-{key}": value for key, value in headers.items()}, user=name)
        blocks = "".join(
            part.partition("</memex-pins>")[0] for part in upstream.seen[-1].text.split("<memex-pins>")[1:]
        )
        return {word for word in ("#unnamed", "#named", "#user", "#workspace", "Ann's") if word in blocks}

    assert held([user("hi"), said, user("An edit.")]) == {"#unnamed"}
    assert held([user("hi")]) == held([user("hi"), assistant("Hello."), user("One.")]) == set()
    assert held([user("Edited.")], "ann", session="s") == {"#named", "#user"}
    assert held([user("hi")], "ann", workspace="w") == {"#user", "#workspace", "Ann's"}
    assert held([user("hi")], "bob", workspace="w", session="s") == {"#workspace"}


def test_a_pinned_page_and_its_copies_go_with_its_session(backend, start, upstream):
    rig = start(backend)
    post(rig, [user(NOTE)], {"x-memex-session": "source"}, user="ann")
    pin(rig, page_id=rig.http.get("/memex/v1/sessions/source/pages").json()["pages"][0]["id"], user="ann")
    post(rig, [user("hi")], user="ann")
    assert NOTE in upstream.seen[-1].text
    assert rig.http.delete("/memex/v1/sessions/source").json()["pins"] == 1
    reply = post(rig, [user("hi"), assistant("OK."), user("More.")], user="ann")
    assert reason(rig, reply) == "forgotten" and NOTE not in upstream.seen[-1].text + texts_in(
        rig.services.engine.archive
    )


def test_pins_travel_with_an_export(start, upstream, tmp_path):
    rig = start()
    pin(rig, text=NOTE, user="ann")
    exported = rig.http.get("/memex/v1/archive").content
    rig = start({"data_dir": tmp_path / "other"})
    post(rig, [user("Before.")], user="ann")
    rig.http.post("/memex/v1/archive", content=exported).raise_for_status()
    post(rig, [user("After.")], user="ann")
    assert [NOTE in seen.text for seen in upstream.seen] == [False, True]
    assert rig.http.get("/memex/v1/verify").json()["ok"]


def test_a_bad_pin_is_refused_with_the_reason(start):
    rig = start()
    post(rig, [user("Ann's page.")], {"x-memex-session": "s"}, user="ann")
    page = rig.http.get("/memex/v1/sessions/s/pages").json()["pages"][0]["id"]
    for fields, status, words in (
        ({"text": NOTE}, 400, "Say where"),
        ({"user": "ann"}, 400, "either"),
        ({"text": " ", "user": "ann"}, 400, "this has 0"),
        ({"text": "x" * 16_001, "user": "ann"}, 400, "16,000"),
        ({"text": NOTE, "usr": "ann"}, 400, "usr"),
        ({"text": NOTE, "session": "t"}, 404, "no session"),
        ({"page_id": page, "user": "bob"}, 404, "no page"),
    ):
        refused = rig.http.post("/memex/v1/pins", json=fields)
        assert refused.status_code == status and words in refused.text, fields
    assert rig.http.get("/memex/v1/pins").json() == {"pins": []}
