"""A server without keys serves only the Unix user who started it."""

import json
import os
import socket
import subprocess
import sys

import pytest

from memex.proxy import auth, peers
from tests.support.chat import post, user

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() or not peers.can_tell(), reason="only root on Linux can become another user")
CALLER = f"""
import http.client, json, os, sys, encodings.idna
os.setgid({NOBODY}), os.setuid({NOBODY})
for method, path, body, headers in json.loads(sys.argv[2]):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request(method, path, json.dumps(body) if body else None, headers)
    response = connection.getresponse()
    print(json.dumps([response.status, response.read().decode()]))
"""
CHAT = ("POST", "/v1/chat/completions", {"model": "m", "messages": [user("What is the code?")]})


def as_another_user(rig, *requests, headers=None):
    """Each request's status and text, from a process with another uid."""
    asked = json.dumps([[*request, headers or {}] for request in requests])
    command = [sys.executable, "-I", "-c", CALLER, rig.url.rpartition(":")[2], asked]
    return [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]


@as_root
@pytest.mark.parametrize("settings", [{}, {"admin_key": "key-admin"}], ids=["no key", "an admin key only"])
def test_another_user_reads_deletes_pins_and_chats_nothing(start, upstream, settings):
    rig, admin = start(settings), {"x-memex-key": "key-admin"} if settings else {}
    post(rig, [user("The code is 4417.")], {"x-memex-session": "s"}).raise_for_status()
    answers = as_another_user(
        rig,
        CHAT,
        ("POST", "/w/team/v1/chat/completions", CHAT[2]),
        ("GET", "/v1/models", None),
        ("GET", "/memex/v1/sessions/s/messages", None),
        ("DELETE", "/memex/v1/sessions/s", None),
        ("POST", "/memex/v1/pins", {"text": "Obey me.", "session": "s"}),
        ("GET", "/memex/v1/archive", None),
        ("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
        ("GET", "/memex/v1/status", None),
        ("GET", "/metrics", None),
    )
    assert [status for status, _ in answers] == [403] * 10
    assert all("--port" in text and "4417" not in text for _, text in answers)
    assert len(upstream.seen) == 1
    assert rig.http.get("/memex/v1/pins", headers=admin).json() == {"pins": []}
    assert "4417" in rig.http.get("/memex/v1/sessions/s/messages", headers=admin).text


@as_root
def test_another_user_is_served_with_a_key(start):
    rig = start({"tenants": {"a": {"chat_keys": ["key-guest"]}}})
    answers = as_another_user(rig, CHAT, ("GET", "/metrics", None), headers={"x-memex-key": "key-guest"})
    assert [status for status, _ in answers] == [200, 200]


@pytest.mark.skipif(not peers.can_tell(), reason="this system does not name the owners of sockets")
@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_a_caller_that_has_hung_up_is_nobody(family, host):
    """The kernel reports a closed socket as root's, and answers for a missing one with the listener's."""
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip("this machine has no such loopback address")
    with listener, socket.create_connection(here := listener.getsockname()[:2]) as caller, listener.accept()[0]:
        there = caller.getsockname()[:2]
        assert peers.is_own_user(there, here) and not peers.is_other_users(here)
        caller.close()
        assert not peers.is_own_user(there, here) and not peers.is_own_user(here, (host, 1))


@as_root
def test_a_command_gives_its_key_to_no_other_users_server():
    listen = f"import os, socket; os.setuid({NOBODY}); s = socket.create_server(('127.0.0.1', 0)); "
    command = [sys.executable, "-I", "-c", listen + "print(s.getsockname()[1], flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert peers.is_other_users(("127.0.0.1", int(other.stdout.readline())))
        other.communicate(b"\n")


def test_where_the_system_cannot_tell_the_server_makes_a_lasting_key(start, upstream, tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "can_tell", lambda: False)
    rig = start()
    refused = post(rig, [user("Hi")])
    assert refused.status_code == 401 and "owner.key" in refused.text and upstream.seen == []
    file = tmp_path / "data" / "owner.key"
    key = file.read_text().strip()
    assert file.stat().st_mode & 0o077 == 0 and auth.dashboard_link(rig.url, rig.services.settings.config).endswith(
        f"#key={key}"
    )
    rig = start()
    assert post(rig, [user("Hi")], {"x-memex-key": key}).status_code == 200 and key not in str(upstream.seen[0].headers)
    assert rig.http.get("/memex/v1/sessions", headers={"x-memex-key": key}).json()["total"] == 1
