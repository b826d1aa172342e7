"""What clients can make a server hold: connections, files, memory and processes."""

import asyncio
import gzip
import http.client
import json
import os
import resource
import signal
import socket
import urllib.error
import urllib.request
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
import yaml
from starlette.responses import StreamingResponse

from tests.support.chat import assistant, post, user
from tests.support.postgres import fresh_database
from tests.support.process import LONG, Server, eventually, memex

CHAT = "/v1/chat/completions"
HELLO = json.dumps({"model": "m", "messages": [user("hi")]}).encode()


def head(path, length, *more):
    lines = [f"POST {path} HTTP/1.1", "host: localhost", "content-type: application/json", f"content-length: {length}"]
    return "\r\n".join([*lines, *more, "", ""]).encode()


def connect(server, sent=b""):
    client = socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=60)
    client.sendall(sent)
    return client


def answer(client):
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply.status, reply.read().decode()


def test_an_offer_of_http_2_as_javas_client_makes_it_is_ignored(start, upstream):
    offer = head(CHAT, len(HELLO), "connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAEAAEAA")
    with connect(start(), offer + HELLO) as client:
        assert answer(client)[0] == 200
        client.sendall(offer + HELLO[:9])
        client.sendall(HELLO[9:])
        assert answer(client)[0] == 200
        client.sendall(b"no HTTP\r\n\r\n")
        assert answer(client)[0] == 400
    assert [seen.json for seen in upstream.seen] == [json.loads(HELLO)] * 2


def test_a_client_that_stalls_gets_a_408_and_is_dropped(start):
    rig = start({"limits": {"client_timeout_s": 0.3}})
    paths = (CHAT, "/chat/completions", "/mcp", "/memex/v1/search", "/memex/v1/sessions", "/memex/v1/archive")
    openings = [b"", b"POST /v1/chat/comp", b"GET /healthz HTTP/1.1\r\nhost: loc", *(head(p, 99) + b"{" for p in paths)]
    for opening, client in [(opening, connect(rig, opening)) for opening in openings]:
        with client:
            status, text = answer(client)
            assert status == 408 and "limits.client_timeout_s" in text, opening
            assert client.recv(1) == b""
    assert rig.services.quotas.open_requests == 0


def test_an_idle_connection_is_closed_and_one_that_waits_for_the_model_is_not(start, upstream):
    async def slowly():
        await asyncio.sleep(0.8)
        yield b'{"choices":[{"index":0,"message":{"role":"assistant","content":"Late."},"finish_reason":"stop"}]}'

    upstream.script = lambda seen: StreamingResponse(slowly(), media_type="application/json")
    with connect(start({"limits": {"client_timeout_s": 0.3}}), head(CHAT, len(HELLO)) + HELLO) as client:
        status, text = answer(client)
        assert status == 200 and "Late." in text and client.recv(1) == b""


def test_headers_without_end_get_a_413(start):
    with connect(start(), b"GET /healthz HTTP/1.1\r\nx-filler: " + b"x" * 3_000_000) as client:
        status, text = answer(client)
    assert status == 413 and "headers are over" in text


def test_a_client_that_closes_after_each_request_reads_its_refusal(start):
    rig = start({"limits": {"max_body_mib": 1}})
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(rig.url + CHAT, b" " * 30_000_000)
    assert refused.value.code == 413 and b"limits.max_body_mib" in refused.value.read()
    assert rig.http.post("/mcp", content=b" " * 4_200_000).status_code == 413


def test_bodies_wait_for_room_and_then_get_a_429(start):
    rig = start({"limits": {"max_bodies_mib": 4}, "tenants": {"a": {"keys": ["a"]}, "b": {"keys": ["b"]}}})

    def send(tenant, size, **headers):
        body = gzip.compress(HELLO.ljust(size)) if headers else HELLO.ljust(size)
        return rig.http.post(CHAT, content=body, headers={"x-memex-key": tenant, **headers})

    assert send("a", 6 << 20).status_code == 200, "a body that is alone may pass the cap"
    holder = connect(rig, head(CHAT, 3 << 20, "x-memex-key: a", "expect: 100-continue"))
    with ThreadPoolExecutor(1) as pool, holder:
        assert holder.recv(100).startswith(b"HTTP/1.1 100")
        waiting = pool.submit(send, "a", 1 << 19)
        eventually(lambda: rig.services.quotas.open_requests == 2)
        assert send("a", 1000).status_code == 200, "a short chat needs no room"
        assert send("b", 1 << 19).status_code == 200, "one tenant cannot take all of it"
        refused = send("b", 3 << 20, **{"content-encoding": "gzip"})
        assert refused.status_code == 429 and "limits.max_bodies_mib" in refused.text and refused.headers["retry-after"]
        assert not waiting.done()
        holder.close()
        assert waiting.result().status_code == 200


@pytest.mark.parametrize("size", [0, 1 << 20, 5_000_000])
def test_a_deflated_body_arrives_whole(start, upstream, size):
    filler = json.dumps({"filler": os.urandom(size // 4).hex()}).encode()
    body = (HELLO[:-1] + b"," + filler[1:]).ljust(size)
    reply = start().http.post(CHAT, content=zlib.compress(body), headers={"content-encoding": "deflate"})
    assert reply.status_code == 200 and upstream.seen[0].body == body


def test_one_tenant_cannot_take_every_place_for_a_request(start):
    rig = start({"limits": {"max_concurrent_requests": 4}, "tenants": {"a": {"keys": ["a"]}, "b": {"keys": ["b"]}}})
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(connect(rig, head(CHAT, 99, "x-memex-key: a")))
        eventually(lambda: rig.services.quotas.open_requests == 3)
        refused, other = (post(rig, [user("hi")], {"x-memex-key": key}) for key in "ab")
    assert (refused.status_code, other.status_code) == (429, 200) and "max_concurrent_requests" in refused.text


def test_the_file_limit_is_raised_and_past_it_nobody_is_reset(tmp_path, upstream):
    server = Server(tmp_path, upstream.url)
    server.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 256)))
    try:
        assert f"{server.url}/dashboard" in server.log.read_text()
        with ExitStack() as stack:
            clients = [stack.enter_context(connect(server, head(CHAT, len(HELLO)))) for _ in range(400)]
            eventually(lambda: "open files" in server.log.read_text())
            for client in clients:
                client.sendall(HELLO)
            answers = [answer(client) for client in clients]
        statuses = Counter(status for status, _ in answers)
        assert statuses.keys() == {200, 429} and statuses[200] >= 64
        assert all("256 open files" in text for status, text in answers if status == 429)
        with ExitStack() as stack:
            for _ in range(200):
                stack.enter_context(connect(server))
            assert answer(stack.enter_context(connect(server, head(CHAT, len(HELLO)) + HELLO)))[0] == 200
    finally:
        server.kill()


def test_workers_with_the_embedded_archive_are_refused_with_advice(tmp_path, upstream):
    done = memex("serve", "--upstream", upstream.url, "--data-dir", tmp_path, "--port", 0, "--workers", 2)
    assert done.returncode == 1 and "database_url" in done.stderr and "Traceback" not in done.stderr


def test_workers_share_a_conversation_and_follow_the_configuration(tmp_path, upstream):
    def workers():
        lines = [json.loads(line) for line in server.log.read_text().split("\n")[:-1]]
        return [
            psutil.Process(pid) for line in lines if line["event"] == "worker started" and running(pid := line["pid"])
        ]

    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def ask(key):
        body = {"model": "m", "messages": history}
        return httpx.post(server.url + CHAT, json=body, headers={"x-memex-key": key}, timeout=60, trust_env=False)

    with fresh_database() as url:
        server, history = Server(tmp_path, upstream.url, database_url=url, tenants={"a": {"keys": ["old"]}}), []
        server.flags = ["--workers", "2"]
        with server:
            first, second = eventually(lambda: len(found := workers()) == 2 and found, 60)
            sessions = set()
            for resting in (first, second):
                resting.suspend()
                history += [user(f"{resting.pid} rests")]
                sessions.add(ask("old").raise_for_status().headers["x-memex-session"])
                history += [assistant("OK.")]
                resting.resume()
            assert len(sessions) == 1

            server.config.write_text(yaml.safe_dump(server.settings | {"tenants": {"a": {"keys": ["new"]}}}))
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: server.log.read_text().count("configuration reloaded") >= 2)
            if LONG:  # Their replacements must not bring the old key back.
                first.kill()
                second.kill()
            history += [user("Still there?")]
            assert (ask("old").status_code, ask("new").status_code) == (401, 200)
            last = eventually(lambda: len(found := workers()) == 2 and found, 60)
            assert server.stop() == 0 and not any(running(worker.pid) for worker in last)
