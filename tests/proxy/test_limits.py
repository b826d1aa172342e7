import json
import random
import resource
import sys

import openai
import pytest

from tests.engine.test_paging import png
from tests.proxy.test_relaying import drip
from tests.support.chat import assistant, post, prose, user
from tests.support.process import LONG, Server


def test_a_body_past_the_limit_gets_a_413_that_names_it(start):
    rig = start({"limits": {"max_body_mib": 1}})
    declared = rig.http.post("/v1/chat/completions", content=b" " * 1_100_000)
    chunked = rig.http.post("/v1/chat/completions", content=iter([b" " * 550_000] * 2))
    assert all(r.status_code == 413 and "limits.max_body_mib" in r.text for r in (declared, chunked))
    assert rig.http.post("/memex/v1/search", json={"query": "x" * 4_200_000}).status_code == 413


def test_each_limit_on_a_requests_shape_is_named(start):
    rig = start({"limits": {"max_messages": 3, "max_json_values": 400}})
    deep = json.loads("[" * 130 + "]" * 130)
    for messages, limit in (
        ([user("a"), assistant("b"), user("c"), assistant("d")], "limits.max_messages"),
        ([{**user("a"), "extra": [0] * 400}], "limits.max_json_values"),
        ([{**user("a"), "extra": deep}], "nesting limit of 128"),
    ):
        response = post(rig, messages)
        assert response.status_code == 400 and limit in response.text
    assert post(rig, [user('\\", {[' * 500 + "\\")]).status_code == 200, "marks inside a string are text"


def test_a_tenant_past_its_rate_gets_a_429_and_others_do_not(start):
    rig = start({"tenants": {"a": {"keys": ["a"], "quota": {"requests_per_minute": 2}}, "b": {"keys": ["b"]}}})
    *served, refused, other = (post(rig, [user("hi")], {"x-memex-key": key}) for key in "aaab")
    assert [response.status_code for response in (*served, refused, other)] == [200, 200, 429, 200]
    assert "requests_per_minute" in refused.text and 0 < int(refused.headers["retry-after"]) <= 30


def test_a_full_tenant_is_refused_until_it_forgets(start):
    settings = {"tenants": {"a": {"quota": {"storage_mib": 1}}}}
    noise = {"type": "file", "file": {"file_data": random.Random(0).randbytes(1_200_000).hex()}}
    session = post(start(settings), [user([noise])]).headers["x-memex-session"]
    rig = start(settings)
    refused = post(rig, [user("hi")])
    assert (refused.status_code, refused.headers["x-should-retry"]) == (429, "false") and "storage_mib" in refused.text
    rig.http.delete(f"/memex/v1/sessions/{session}")
    assert post(rig, [user("hi")]).status_code == 200


def test_the_storage_quota_counts_whole_rows_as_they_are_written(start):
    rig = start({"tenants": {"a": {"quota": {"storage_mib": 1}}}})
    # Fifty of these would hold less than 1 MiB of text.
    chats = ([message for turn in range(100) for message in (user(f"{n} {turn}"), assistant("k"))] for n in range(50))
    refused = next(reply for chat in chats if (reply := post(rig, [*chat, user("?")])).status_code != 200)
    assert refused.status_code == 429 and "storage_mib" in refused.text
    assert 2**20 <= rig.services.engine.archive.log.used_bytes("a") < 1.2 * 2**20


def test_requests_past_the_concurrency_limit_get_a_429(start, upstream):
    upstream.script = lambda seen: drip()[0]
    rig = start({"limits": {"max_concurrent_requests": 1}})
    client = openai.OpenAI(base_url=f"{rig.url}/v1", api_key="dummy", max_retries=0)
    with client.chat.completions.create(model="m", messages=[user("hi")], stream=True):
        assert "max_concurrent_requests" in post(rig, [user("hi")]).text


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_huge_history_passes_and_bombs_are_refused_under_a_memory_cap(tmp_path, upstream):
    import zstandard

    rng, millions = random.Random(1), 10 if LONG else 1
    history = [user([png(800, 600, 2_000_000)])]
    for _ in range(millions * 1000):
        history += [assistant(prose(rng, 500)), user(prose(rng, 500))]

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

    server = Server(tmp_path, upstream.url).start(preexec_fn=cap)
    try:
        with zstandard.ZstdCompressor().stream_writer((tmp_path / "bomb").open("wb")) as bomb:
            for _ in range(512):
                bomb.write(bytes(16 << 20))
        for body, headers, status in (
            ((tmp_path / "bomb").read_bytes(), {"content-encoding": "zstd"}, 413),
            (b'{"messages":[' + b"{}," * 30_000_000 + b"{}]}", {}, 400),
            (b'{"messages":' + b"[" * 10_000_000, {}, 400),
        ):
            assert server.http.post("/v1/chat/completions", content=body, headers=headers).status_code == status
        response = post(server, history)
        assert (
            response.headers["x-memex-action"] == "paged"
            and int(response.headers["x-memex-tokens-in"]) > millions * 10**6
        )
        exported = server.http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/messages")
        assert json.loads(exported.content)["messages"] == history
    finally:
        server.kill()
