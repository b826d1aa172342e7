"""End users as a scope: reading, forgetting and erasing one of them."""

import pytest

from memex.evals.harness.scripted import Say
from tests.store.archives import files_with, texts_in
from tests.support.chat import assistant, in_turn, long_chat, post, step, strict, system, user
from tests.support.process import eventually

ONE = {"x-memex-session": "1"}
LONG_REPLY = assistant("A reply of some length, which no model would happen to give twice in the same words.")


def test_a_name_that_two_users_share_is_refused_until_the_user_is_named(backend, start):
    rig = start(backend)
    sent = {name: post(rig, [user(f"{name} keeps a walrus.")], ONE, user=name) for name in ("ann", "bøb")}
    for method, path in (("GET", "/messages"), ("GET", "/pages"), ("GET", "/export"), ("DELETE", "")):
        refused = rig.http.request(method, f"/memex/v1/sessions/1{path}")
        assert (refused.status_code, refused.json()["error"]["param"]) == (400, "user")
    for name, other in (("ann", "bøb"), ("bøb", "ann")):

        def get(path, name=name):
            return rig.http.get(f"/memex/v1/{path}", params={"user": name})

        for path in ("sessions/1/messages", "sessions/1/pages", "sessions/1/export", "sessions", "users"):
            assert name in (text := str(get(path).json())) and other not in text, path
        assert [one["id"] for one in get("requests").json()["requests"]] == [sent[name].headers["x-memex-request"]]
        assert get("report").json()["total"]["requests"] == 1
        assert get(f"requests/{sent[other].headers['x-memex-request']}").status_code == 404
        assert get(f"pages/{get('sessions/1/pages', other).json()['pages'][0]['id']}").status_code == 404
        hits = rig.http.post("/memex/v1/search", params={"user": name}, json={"query": "walrus"}).json()["results"]
        assert [hit["text"] for hit in hits] == [f"{name} keeps a walrus."]
    assert len(rig.http.delete("/memex/v1/sessions/1?user=ann").json()["forgotten"]) == 1
    assert "bøb" in rig.http.get("/memex/v1/sessions/1/pages").text


@pytest.mark.parametrize("query", ["usr=bob", "user=ann&user=bob"])
def test_a_deletion_with_a_filter_that_it_does_not_know_deletes_nothing(start, query):
    rig = start()
    post(rig, [user("A walrus.")], ONE, user="ann")
    page = rig.http.get("/memex/v1/sessions/1/pages").json()["pages"][0]["id"]
    pin = rig.http.post("/memex/v1/pins", json={"page_id": page, "user": "ann"}).json()["id"]
    for path in ("sessions/1", "users/ann", f"pages/{page}", f"pins/{pin}", "feedback/lab_1"):
        refused = rig.http.delete(f"/memex/v1/{path}?{query}")
        assert refused.status_code == 400 and "Nothing was deleted" in refused.text, path
    assert "walrus" in rig.http.get(f"/memex/v1/pages/{page}").text and pin in rig.http.get("/memex/v1/pins").text


@pytest.mark.parametrize("header", ["x-openwebui-user-id", "x-memex-user"])
def test_a_user_named_by_header_has_a_workspace_of_their_own(start, upstream, header):
    rig = start(workspace="team")
    post(rig, [user("My salary is 91,000 euros a year.")], {header: "ann"})
    for name, fields, recalled in (("bob", {}, False), ("ann", {"user": "cy"}, False), ("ann", {}, True)):
        post(rig, [user("What is my salary?")], {header: name}, **fields)
        assert ("91,000" in upstream.seen[-1].text) == recalled


def test_forgetting_one_branch_says_what_remains_and_can_take_that_too(start):
    rig, opening = start(), [user("Hi"), assistant("OK."), user("The code is 4417.")]
    alike = post(rig, [user("Hi"), assistant("Hello."), user("Another chat.")]).headers["x-memex-session"]
    post(rig, opening)
    first, second, third = (
        post(rig, [*opening, LONG_REPLY, user(f"Edit {number}.")]).headers["x-memex-session"] for number in range(3)
    )
    answer = rig.http.delete(f"/memex/v1/sessions/{first}").json()
    assert (sorted(answer["remaining"]), answer["shared_messages"]) == (sorted([second, third]), 4)
    answer = rig.http.delete(f"/memex/v1/sessions/{second}?branches=true").json()
    assert (answer["forgotten"], answer["remaining"]) == (sorted([second, third]), [])
    assert [one["id"] for one in rig.http.get("/memex/v1/sessions").json()["sessions"]] == [alike]
    assert "4417" not in rig.http.post("/memex/v1/search", json={"query": "code 4417"}).text


@pytest.mark.parametrize(
    "opening",
    [[user("Hi"), assistant("Hello.")], [LONG_REPLY], [user("An example."), LONG_REPLY]],
    ids=["a stock reply", "the client's greeting", "the client's example"],
)
def test_chats_that_only_open_alike_share_neither_pins_nor_a_deletion(start, upstream, opening):
    rig = start()
    mine, theirs = (post(rig, [*opening, user(text)]).headers["x-memex-session"] for text in ("Mine.", "Theirs."))
    rig.http.post("/memex/v1/pins", json={"text": "The code is 4417.", "session": mine}).raise_for_status()
    post(rig, [*opening, user("Theirs."), assistant("OK."), user("More.")])
    assert "4417" not in upstream.seen[-1].text
    assert rig.http.delete(f"/memex/v1/sessions/{mine}?branches=true").json()["forgotten"] == [mine]
    assert [one["id"] for one in rig.http.get("/memex/v1/sessions").json()["sessions"]] == [theirs]


def test_an_erased_user_is_in_no_file_and_other_users_views_still_extend(backend, start, upstream, tmp_path):
    rig, history = start(backend, workspace="team"), long_chat(30, {3: "My password is zanzibar."})
    asked = [*history, user("What is my password, zanzibar?")]
    for headers in (ONE, {}):
        request = post(rig, asked, headers, user="ann-zanzibar").headers["x-memex-request"]
    page = rig.http.get("/memex/v1/sessions/1/pages").json()["pages"][6]["id"]
    rig.http.post(
        "/memex/v1/feedback", json={"request_id": request, "page_id": page, "useful": True}
    ).raise_for_status()
    for scope in ({}, {"session": "1"}, {"workspace": "team"}):
        rig.http.post(
            "/memex/v1/pins", json={"text": "Say zanzibar.", "user": "ann-zanzibar", **scope}
        ).raise_for_status()
    post(rig, [*asked, assistant("OK."), user("Thanks.")], ONE, user="ann-zanzibar")
    other = [*long_chat(31), user("Go on.")]
    post(rig, other, ONE, user="bob")
    before = upstream.seen[-1].json["messages"]
    rig.wait_for_index()

    answer = rig.http.delete("/memex/v1/users/ann-zanzibar").json()
    assert (len(answer["forgotten"]), answer["pins"]) == (2, 3)
    assert rig.http.delete("/memex/v1/users/ann-zanzibar").status_code == 404
    rig.http.post("/memex/v1/compact").raise_for_status()
    assert files_with(tmp_path, "zanzibar") == [] and "zanzibar" not in texts_in(rig.services.engine.archive)
    assert rig.http.get("/memex/v1/report").json()["total"]["requests"] == 1
    post(rig, [*other, assistant("OK."), user("More.")], ONE, user="bob")
    assert upstream.seen[-1].json["messages"][: len(before)] == before
    assert rig.http.get("/memex/v1/verify").json()["ok"]


def test_each_tenant_has_its_own_retention(start):
    brief, kept = {"sessions_days": 1e-6}, {"sessions_days": float("inf")}
    tenants = {"a": {"retention": brief}, "b": {"retention": kept}, "c": {"retention": kept | {"traces_days": 0}}}
    storage = {"upkeep_every_s": 0.05, "delete_after_days": 1e-6}
    rig = start({"storage": storage, "tenants": {name: {"keys": name, **own} for name, own in tenants.items()}})
    for name in "bca":
        post(rig, [user("Hi")], {"x-memex-key": name})

    def counts(name):
        answers = (
            rig.http.get(f"/memex/v1/{what}", headers={"x-memex-key": name}) for what in ("sessions", "requests")
        )
        return [len(next(iter(answer.json().values()))) for answer in answers]

    eventually(lambda: counts("a") == [0, 0])
    assert (counts("b"), counts("c")) == ([1, 1], [1, 0])


def test_each_page_opens_as_its_own_session_had_it(backend, start, upstream):
    upstream.script = strict(lambda seen: Say(f"A reply on {seen.json['messages'][-1]['content']}"))
    rig, opening = start(backend), [user("List the files.")]
    sessions = [post(rig, [*opening, *step("a", "same", text)]).headers["x-memex-session"] for text in ("red", "blue")]
    rig = start(backend)
    listed = [rig.http.get(f"/memex/v1/sessions/{session}/pages").json()["pages"][1:] for session in sessions]
    for colour, pages in zip(("red", "blue"), listed, strict=True):
        opened = [rig.http.get(f"/memex/v1/pages/{page['id']}").json()["text"] for page in pages]
        assert opened == [page["text"] for page in pages] and all(text.endswith(colour) for text in opened)
    rig.http.delete(f"/memex/v1/pages/{listed[1][0]['id']}").raise_for_status()
    assert rig.http.get(f"/memex/v1/pages/{listed[0][0]['id']}").json()["text"] == listed[0][0]["text"]


def test_a_page_is_deleted_out_of_the_cold_tier_and_out_of_other_sessions_views(backend, start, upstream):
    rig, asked = start(backend, workspace="team"), [user("What is the vault code?")]
    post(rig, [user("The vault code is zanzibar."), assistant("OK."), user("The shed is red.")], ONE)
    post(rig, asked)
    assert "zanzibar" in upstream.seen[-1].text
    rig.http.post("/memex/v1/compact").raise_for_status()
    page = rig.http.get("/memex/v1/sessions/1/pages").json()["pages"][0]["id"]
    rig.http.delete(f"/memex/v1/pages/{page}").raise_for_status()
    post(rig, [*asked, assistant("OK."), user("Again: the vault code? And the colour of the shed?")])
    assert "is red" in upstream.seen[-1].text
    assert "zanzibar" not in upstream.seen[-1].text + texts_in(rig.services.engine.archive)
    assert rig.http.get("/memex/v1/verify").json()["ok"]


def test_a_profile_opens_its_users_next_session_until_its_page_is_deleted(backend, start, upstream, monkeypatch):
    rig = start(backend, workspace="team")
    post(rig, [user("I never eat peanuts.")], user="ann")

    def opens_with_it(name, text):
        post(rig, [user(text)], user=name)
        return "peanuts" in upstream.seen[-1].text.partition("<memex-profile>")[2]

    assert opens_with_it("ann", "Hello.") and not opens_with_it("bob", "Hello.")
    with monkeypatch.context() as patched:
        patched.setattr(rig.services.engine.memory, "profile", lambda *_, **__: 1 / 0)
        assert post(rig, [user("Good day.")], user="ann").headers["x-memex-degraded"] == "recall"
    (profile,) = rig.http.get("/memex/v1/profile?user=ann").json()["profiles"]
    rig.http.delete(f"/memex/v1/pages/{profile['statements'][0]['page_id']}").raise_for_status()
    assert not opens_with_it("ann", "Hi again.") and "peanuts" not in texts_in(rig.services.engine.archive)


def test_deleting_a_reply_spares_that_of_a_chat_which_opens_alike(start, upstream):
    rig, upstream.script = start(), in_turn(Say("A walrus."), Say("A heron."))
    first, second = (post(rig, [system(name), user("hi")]).headers["x-memex-session"] for name in "ab")

    def pages(session):
        return rig.http.get(f"/memex/v1/sessions/{session}/pages").json()["pages"]

    rig.http.delete(f"/memex/v1/pages/{pages(first)[-1]['id']}").raise_for_status()
    assert pages(second)[-1]["text"] == "A heron." and "walrus" not in texts_in(rig.services.engine.archive)


@pytest.mark.parametrize("joined", ["after", "before"])
@pytest.mark.parametrize("secret", [user("It is zanzibar."), assistant("It is zanzibar.")], ids=["asked", "answered"])
def test_a_deleted_page_stays_deleted_when_its_session_joins_a_workspace(backend, start, upstream, secret, joined):
    history = [user("The vault code?"), assistant("No idea."), user("Go on.")]
    history[secret["role"] == "assistant"] = secret
    rig, team = start(backend), ONE | {"x-memex-workspace": "team"}
    post(rig, history, ONE)
    if joined == "before":
        post(rig, history, team)
    pages = rig.http.get("/memex/v1/sessions/1/pages").json()["pages"]
    rig.http.delete(f"/memex/v1/pages/{pages[history.index(secret)]['id']}").raise_for_status()
    rig = start(backend)
    post(rig, history, team).raise_for_status()
    assert "Go on." in upstream.seen[-1].text
    assert "zanzibar" not in upstream.seen[-1].text + texts_in(rig.services.engine.archive)
    assert rig.http.get("/memex/v1/verify").json()["ok"]
