"""Every route against every kind of key."""

import hashlib
import logging
import re

import pytest
from starlette.responses import JSONResponse

from memex.proxy.logs import JsonLines
from tests.support.chat import post, user

KEYS = {"none": None, "wrong": "nope", "chat": "chat-a", "own": "key-a", "other": "key-b", "admin": "key-admin"}
SETTINGS = {
    "admin_key": "key-admin",
    "tenants": {
        "a": {"keys": ["key-a"], "chat_keys": ["chat-a"]},
        "b": {"keys": ["sha256:" + hashlib.sha256(b"key-b").hexdigest()]},
    },
}
SECRET = "the otter sleeps at noon"
OWN = {"x-memex-key": "key-a"}
REMOTE = {"host": "memex.example"}


def routes(app):
    for route in app.routes:
        inner = getattr(route, "original_router", None)
        yield from routes(inner) if inner else [route]


def test_no_route_shows_a_tenants_data_to_anybody_else(start):
    rig = start(SETTINGS)
    sent = post(rig, [user(SECRET)], {"x-memex-key": "key-a", "x-memex-workspace": "w"}, user="ann")
    session = sent.headers["x-memex-session"]
    page = rig.http.get(f"/memex/v1/sessions/{session}/pages", headers={"x-memex-key": "key-a"}).json()["pages"][0][
        "id"
    ]
    names = {"session": session, "request_id": sent.headers["x-memex-request"], "page_id": page, "route": "models"}
    pin = {"page_id": page, "session": session}
    names |= {"name": "ann", "pin_id": rig.http.post("/memex/v1/pins", json=pin, headers=OWN).json()["id"]}
    bodies = {"/memex/v1/search": {"query": "otter", "workspace": "w"}, "/memex/v1/pins": pin}
    from memex.proxy.app import create_app

    table = {}
    for route in routes(create_app(rig.services)):
        path = re.sub(r"{(\w+)[^}]*}", lambda found: names.get(found[1], "x"), route.path)
        for method in sorted((route.methods or {"POST"}) - {"HEAD"}):
            for who, key in KEYS.items():
                if who in ("own", "admin") and method == "DELETE":
                    continue
                headers = REMOTE | ({"authorization": f"Bearer {key}"} if key else {})
                for query in ("", "?tenant=a", "?user=ann"):
                    response = rig.http.request(method, path + query, headers=headers, json=bodies.get(path, {}))
                    assert response.status_code < 500, (method, path, who)
                    if who not in ("own", "admin"):
                        assert "otter" not in response.text, (method, path, who)
                        assert session in f"{path}{bodies.get(path)}" or session not in response.text, (
                            method,
                            path,
                            who,
                        )
                    table.setdefault((method, route.path), {}).setdefault(who, response.status_code)
    public = {path for (_, path), seen in table.items() if seen["none"] != 401 or seen["wrong"] != 401}
    assert {path for path in public if not path.startswith("/dashboard")} == {"/", "/healthz", "/readyz"}
    for (_, path), seen in table.items():
        assert seen["chat"] == 403 or not path.startswith(("/memex", "/mcp", "/metrics")), path
        assert seen["other"] == 404 or not re.search("{(session|page_id|request_id|pin_id)|users/", path), path
    admins_only = {route for route, seen in table.items() if seen.get("own") == 403 != seen["admin"]}
    assert admins_only == {
        ("GET", "/memex/v1/archive"),
        ("POST", "/memex/v1/archive"),
        ("POST", "/memex/v1/compact"),
        ("POST", "/memex/v1/reindex"),
    }
    assert table["GET", "/memex/v1/sessions/{session:path}/messages"] == dict(
        zip(KEYS, (401, 401, 403, 200, 404, 200), strict=True)
    )
    assert SECRET in rig.http.get(f"/memex/v1/sessions/{session}/messages", headers={"x-memex-key": "key-a"}).text


@pytest.mark.parametrize("header", ["authorization", "x-api-key", "x-memex-key"])
@pytest.mark.parametrize("upstream_key", [None, "key-upstream"])
def test_keys_reach_no_upstream_log_or_file(start, upstream, tmp_path, caplog, header, upstream_key):
    caplog.set_level(logging.DEBUG, "memex")
    rig = start(SETTINGS | {"upstreams": {"main": {"base_url": upstream.url, "api_key": upstream_key}}})
    headers = {"authorization": "Bearer key-callers", header: "Bearer key-a" if header == "authorization" else "key-a"}
    assert post(rig, [user("hi")], headers).status_code == 200
    passed_on = upstream_key or (None if header == "authorization" else "key-callers")
    assert upstream.seen[0].headers.get("authorization") == (passed_on and f"Bearer {passed_on}")
    assert "key-a" not in str(upstream.seen[0].headers)
    start(SETTINGS)
    written = b"".join(
        path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != "server.json"
    )
    logged = "\n".join(map(JsonLines().format, caplog.records))
    assert '"event": "request"' in logged
    assert not re.search(b"key-(a|callers|upstream)", written + logged.encode())


@pytest.mark.parametrize(
    "headers", [REMOTE, {"origin": "https://site.example"}, {"origin": "null"}, {"origin": "http://localhost:3000"}]
)
def test_without_keys_a_web_page_gets_nothing(start, upstream, headers):
    rig = start()
    assert rig.http.get("/memex/v1/sessions").status_code == 200
    assert rig.http.get("/memex/v1/sessions", headers=headers).status_code == 403
    assert post(rig, [user("hi")], headers).status_code == 403
    assert upstream.seen == []


def test_an_admin_key_alone_closes_the_archive_but_not_the_chat(start):
    rig = start({"admin_key": "key-admin"})
    assert post(rig, [user("hi")]).status_code == 200
    assert rig.http.get("/memex/v1/sessions").status_code == 401
    assert rig.http.get("/memex/v1/sessions", headers={"x-memex-key": "key-admin"}).json()["total"] == 1


def test_state_behind_a_shared_upstream_key_needs_the_tenants_opt_in(start, upstream):
    upstream.script = lambda seen: JSONResponse({})
    tenants = {"a": {"keys": ["a"], "chat_keys": ["c"], "policy": {"stateful_routes": True}}, "b": {"keys": ["b"]}}
    rig = start({"tenants": tenants, "upstreams": {"main": {"base_url": upstream.url, "api_key": "shared"}}})

    def statuses(path):
        return [rig.http.get(path, headers={"x-memex-key": key}).status_code for key in "abc"]

    assert statuses("/v1/models") == [200, 200, 200]
    assert (
        statuses("/v1/files") == statuses("/v1/responses/resp_1") == statuses("/v1/chat/completions") == [200, 403, 403]
    )
    follow_up = {"model": "m", "input": "hi", "previous_response_id": "resp_1"}
    assert "stateful_routes" in rig.http.post("/v1/responses", json=follow_up, headers={"x-memex-key": "b"}).text


def test_a_key_beyond_ascii_is_taken_whole(start):
    rig = start({"tenants": {"a": {"keys": ["voilà"]}}})
    assert [post(rig, [user("Hi")], {"x-memex-key": key.encode()}).status_code for key in ("voilà", "voilÅ")] == [
        200,
        401,
    ]
