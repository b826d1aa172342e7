"""Who a request is from, and that nothing of one person reaches another."""

import json
import random
from itertools import product

import pytest

from memex.evals.harness.scripted import Say
from memex.policies import people
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say as ModelSays
from tests.support.chat import assistant, error, in_turn, post, prose, strict, user

TOLD, ASKED = [user("I always keep my savings of 91,000 euros in the teapot.")], [user("Where do I keep my savings?")]
KEYS = {"tenants": {"a": {"keys": ["own"], "chat_keys": ["one", "two"]}}}
OWN = {"x-memex-key": "own"}


def recalls(rig, upstream, headers=None, **fields):
    post(rig, ASKED, headers, **fields).raise_for_status()
    return "teapot" in upstream.seen[-1].text


@pytest.mark.parametrize("fields", [{}, {"user": "ann"}], ids=["no user", "the same user"])
def test_each_chat_key_has_its_own_text_profile_pins_and_session_names(start, upstream, fields):
    rig, first = start(KEYS, workspace="team"), {"x-memex-key": "one", "x-memex-session": "s"}
    post(rig, TOLD, first, **fields)
    (stored,) = (row["user"] for row in rig.http.get("/memex/v1/users", headers=OWN).json()["users"])
    pin = {"text": "The teapot is blue.", "user": fields.get("user", stored)}
    rig.http.post("/memex/v1/pins", json=pin, headers=OWN).raise_for_status()
    for key in ("two", "own"):
        assert not recalls(rig, upstream, {"x-memex-key": key, "x-memex-session": "s"}, **fields)
    assert not recalls(rig, upstream, {"x-memex-key": "two"}, user=stored)
    assert recalls(rig, upstream, {"x-memex-key": "one"}, **fields) and "is blue" in upstream.seen[-1].text


def test_a_named_chat_key_can_be_replaced(start, upstream):
    def with_keys(**keys):
        return start({"tenants": {"a": {"keys": ["own"], "named_chat_keys": keys}}}, workspace="team")

    post(with_keys(kiosk="old"), TOLD, {"x-memex-key": "old"})
    rig = with_keys(kiosk="new", other="old")
    assert not recalls(rig, upstream, {"x-memex-key": "old"}) and recalls(rig, upstream, {"x-memex-key": "new"})


NAMINGS = {
    "header": lambda name: ({"x-memex-user": name}, {}),
    "Open WebUI": lambda name: ({"x-openwebui-user-id": name}, {}),
    "safety_identifier": lambda name: ({}, {"safety_identifier": name}),
    "metadata": lambda name: ({}, {"metadata": {"user_id": name}}),
}


def test_people_behind_one_apps_name_are_apart_and_each_can_be_erased(start, upstream):
    rig = start(workspace="team")
    for naming in NAMINGS.values():
        (ann, ann_fields), (bob, bob_fields) = naming("ann"), naming("bob")
        post(rig, TOLD, ann, user="my-app", **ann_fields)
        assert not recalls(rig, upstream, bob, user="my-app", **bob_fields) and not recalls(
            rig, upstream, user="my-app"
        )
        assert recalls(rig, upstream, ann, user="my-app", **ann_fields)
        assert rig.http.get("/memex/v1/sessions?user=ann").json()["total"] == 2
        assert len(rig.http.delete("/memex/v1/users/ann").json()["forgotten"]) == 2
        users = rig.http.get("/memex/v1/users").json()["users"]
        assert {row["user"] for row in users} == {"my-app", "bob~via=my-app"}


def test_a_name_that_several_people_go_by_erases_nobody_by_guess(start, upstream):
    rig, ann = start(workspace="team"), {"x-memex-user": "ann"}
    post(rig, TOLD, ann, user="shop")
    assert not recalls(rig, upstream, ann, user="bank")
    refused = rig.http.delete("/memex/v1/users/ann")
    assert refused.status_code == 400 and "ann~via=bank" in refused.text and "ann~via=shop" in refused.text
    assert not recalls(rig, upstream, ann)
    assert rig.http.delete("/memex/v1/users/ann").json()["namesakes"] == ["ann~via=bank", "ann~via=shop"]
    assert rig.http.get("/memex/v1/sessions").json()["total"] == 2


def test_no_name_can_be_written_to_pass_for_another_person():
    rng, parts, spelled = random.Random(0), ["a", "~", "=", "~via=", "~key=", "%7E", "%", "é"], {}
    for _ in range(5000):
        *names, key = ("".join(rng.choices(parts, k=rng.randrange(4))) for _ in range(3))
        person = (tuple(dict.fromkeys(filter(None, names))), key)
        assert spelled.setdefault(stored := people.spell(names, key), person) == person
        assert people.names(stored) == list(person[0] or [""])


def claude_code(entry, device="d" * 64, session="s1"):
    fields = {"device_id": device, "account_uuid": "", "session_id": session, "cc_entrypoint": entry}
    return Conversation("messages", tools=False, metadata={"user_id": json.dumps(fields)})


def test_one_persons_coding_clients_are_one_user(world):
    world.start(workspace="repo")
    first, named = claude_code("sdk-cli").user(TOLD[0]["content"]), {"x-claude-code-session-id": "s1"}
    world.send(first, **named)
    resumed = claude_code("cli")
    resumed.history = first.history
    world.send(resumed.user("Thanks."), **named)
    _, (codex,) = world.send(Conversation("responses", tools=False).user(ASKED[0]["content"]), **{"thread-id": "t"})
    assert "teapot" in codex.text
    assert [(row["user"], row["sessions"]) for row in world.rig.http.get("/memex/v1/users").json()["users"]] == [
        ("", 2)
    ]


def test_two_machines_that_share_a_key_are_two_people(world):
    world.settings = KEYS
    world.start(workspace="repo").send(claude_code("cli").user(TOLD[0]["content"]), **OWN)
    for chat, recalled in ((claude_code("cli", "e" * 64), False), (claude_code("sdk-cli", session="s2"), True)):
        assert ("teapot" in world.send(chat.user(ASKED[0]["content"]), **OWN)[1][0].text) == recalled


@pytest.mark.parametrize("settings", [{}, KEYS], ids=["no keys", "keys"])
def test_sessions_under_claude_codes_old_name_stay_that_persons(world, settings):
    old = json.dumps({"account_uuid": "", "cc_entrypoint": "cli", "device_id": "d" * 64}, separators=(",", ":"))
    world.settings, scope = settings, {"user": old, "tenant": "a" if settings else "default"}
    http = world.start(workspace="repo").rig.http
    http.headers.update(OWN if settings else {})
    http.post("/memex/v1/sessions", json={"messages": TOLD, "session": {"user": old, "workspace": "repo"}})
    http.post("/memex/v1/pins", params=scope, json={"text": "Answer in Dutch."}).raise_for_status()
    _, (seen,) = world.send(claude_code("sdk-cli").user(ASKED[0]["content"]))
    assert "teapot" in seen.text and "Dutch" in seen.text and "<memex-profile>" in seen.text
    assert http.get("/memex/v1/sessions", params=scope).json()["total"] == 1
    assert len(http.delete("/memex/v1/users", params=scope).json()["forgotten"]) == 1
    assert "teapot" not in world.send(claude_code("cli").user("And my savings?"))[1][0].text


def test_a_user_with_only_pins_is_listed_and_one_named_dots_is_erased(start):
    rig = start()
    post(rig, TOLD, user="..")
    rig.http.post("/memex/v1/pins", json={"text": "Likes tea.", "user": "cy"})
    rows = rig.http.get("/memex/v1/users").json()["users"]
    assert [(row["user"], row["sessions"], row["pins"]) for row in rows] == [("..", 1, 0), ("cy", 0, 1)]
    for name in ("..", "cy"):
        rig.http.delete("/memex/v1/users", params={"user": name}).raise_for_status()
    assert rig.http.get("/memex/v1/users").json()["users"] == []
    assert rig.http.delete("/memex/v1/users").status_code == 400


@pytest.mark.parametrize(
    ("mode", "earlier"), [("active", []), ("active", [user("The kettle is red."), assistant("OK.")]), ("shadow", [])]
)
def test_a_request_that_the_upstream_did_not_authenticate_is_not_shared(start, upstream, mode, earlier):
    rig, named = start(workspace="team", mode=mode), {"x-memex-session": "s"}
    if earlier:
        post(rig, earlier[:1], named)
    upstream.script = in_turn(error(401, "Incorrect API key"))
    assert post(rig, [*earlier, *TOLD], named).status_code == 401
    assert mode == "shadow" or not recalls(rig, upstream)
    rig = start(workspace="team")
    assert not recalls(rig, upstream) and "teapot" in rig.http.get("/memex/v1/sessions/s/pages").text
    post(rig, [user("What colour is the kettle?")])
    assert ("is red" in upstream.seen[-1].text) == bool(earlier)
    post(rig, [*earlier, *TOLD], named).raise_for_status()
    assert recalls(rig, upstream, {"x-memex-session": "later"})


RNG = random.Random(7)
GREETING = assistant(f"Welcome to the bank. {prose(RNG, 120)}")
TEMPLATE = f"You are talking to a customer of the bank. {prose(RNG, 120)}"
FAQ = [(user(f"Question {number}: {prose(RNG, 12)}?"), assistant(prose(RNG, 130))) for number in range(4)]
DEBTS = "I owe 48,113 euros to Zanzibar Credit."
OPENINGS = {
    "a greeting": ([GREETING, user(DEBTS), assistant(prose(RNG, 60))], [GREETING]),
    "a greeting to a first word": (
        [user("Hi"), GREETING, user(DEBTS), assistant(prose(RNG, 60))],
        [user("Hi"), GREETING],
    ),
    "a template": ([user(f"{TEMPLATE} {DEBTS}"), GREETING], [user(f"{TEMPLATE} I am Bob."), GREETING]),
    "an empty template": ([user(f"{TEMPLATE} {DEBTS}"), GREETING], [user(TEMPLATE), GREETING]),
    "a template's tags": ([user(f"<c>{DEBTS}</c>{TEMPLATE}"), GREETING], [user(f"<c>Bob</c>{TEMPLATE}"), GREETING]),
    "nothing": ([user(DEBTS), assistant(prose(RNG, 60))], []),
}


def test_an_unnamed_chat_gains_nothing_by_replies_from_its_apps_cache(start, upstream):
    rig = start(window_tokens=1200)
    for name, cached in product(OPENINGS, (1, 4)):
        assert not gains(rig, upstream, name, cached), (name, cached)


def gains(rig, upstream, name, cached):
    """Whether Bob gets any of Ann's text. Memex knows them by one name, which only keeps the cases apart."""
    (ann, bob), app = map(list, OPENINGS[name]), f"{name} {cached}"
    for question, answer in FAQ[:cached]:
        upstream.script = strict(lambda _, answer=answer: Say(answer["content"]), check_schema=False)
        hers = post(rig, [*ann, question], user=app).headers["x-memex-session"]
        ann, bob = [*ann, question, answer], [*bob, question, answer]
    upstream.script, upstream.seen = lambda _: Say(), []
    for words in ("What do I owe, and to whom?", prose(RNG, 900), "Remind me: how many euros do I owe?"):
        his = post(rig, bob := [*bob, user(words)], user=app).headers["x-memex-session"]
        assert his != hers or cached > 1
        bob.append(assistant("OK."))
    return any("48,113" in seen.text or "Zanzibar" in seen.text for seen in upstream.seen)


def test_a_chat_key_goes_on_from_its_own_stored_replies_only(world):
    world.settings = KEYS | {"upstreams": {"main": {"base_url": world.provider.url, "api_key": "shared"}}}
    world.start(routes={}).provider.script = lambda _: ModelSays("Fine.")

    def respond(key, text, **fields):
        body = {"model": "gpt-5", "input": text, **fields}
        return world.rig.http.post("/v1/responses", json=body, headers={"x-memex-key": key})

    stored = respond("one", TOLD[0]["content"]).json()["id"]
    assert respond("two", "And?", previous_response_id=stored).status_code == 403 and len(world.provider.exchanges) == 1
    assert respond("one", "And?", previous_response_id=stored).status_code == 200
