"""What an upstream of `kind: vllm` gets from the real proxy."""

import json
import re
from pathlib import Path

import pytest
import yaml
from starlette.responses import JSONResponse

from memex.config.loader import load_config
from memex.evals.harness.scripted import Say
from memex.kvbridge.settings import Settings
from tests.support.chat import assistant, error, long_chat, post, size, user
from tests.support.process import eventually

WINDOW = 3000
FORGED = {"cache_salt": "mine", "kv_transfer_params": {"memex": {"forget": ["theirs"]}}}


def key(tenant):
    return {"authorization": f"Bearer {tenant}-dummy-key", "x-memex-session": "chat"}


def server(seen):
    if seen.path.endswith("/models"):
        return JSONResponse({"data": [{"id": "gpt-4o", "max_model_len": WINDOW}]})
    return Say()


@pytest.fixture
def proxy(start, upstream):
    upstream.script = server
    settings = {
        "upstreams": {"main": {"kind": "vllm", "base_url": upstream.url, "warm_up": False}},
        "tenants": {name: {"keys": [f"{name}-dummy-key"]} for name in ("acme", "zeta")},
    }
    return lambda **policy: start(settings, **{"window_tokens": 64_000, **policy})


def test_a_tenant_has_one_salt_of_its_own_whatever_the_client_sends(proxy, upstream):
    def salt(tenant, route, **fields):
        body = {"model": "gpt-4o", "messages": [user("Hello")], **fields}
        rig.http.post(f"/v1/{route}", json=body, headers=key(tenant)).raise_for_status()
        assert "theirs" not in upstream.seen[-1].text
        return upstream.seen[-1].json["cache_salt"]

    salts = set()
    for mode in ("active", "shadow", "off"):
        rig = proxy(mode=mode)  # A restart.
        for route in ("chat/completions", "completions"):
            salts |= {own := salt("acme", route), salt("acme", route, **FORGED)}
            assert salt("zeta", route, cache_salt=own) not in salts
    assert len(salts) == 1


def test_the_view_fits_the_servers_window_and_each_eviction_is_a_new_epoch(proxy, upstream):
    rig, history, hints = proxy(), long_chat(60), []
    for end in range(2, len(history), 12):
        post(rig, history[:end], key("acme"), max_tokens=100).raise_for_status()
        assert size(upstream.seen[-1].json) <= WINDOW - 100
        hints.append(upstream.seen[-1].json["kv_transfer_params"]["memex"])
    epochs = [hint["epoch"] for hint in hints]
    assert len({hint["session"] for hint in hints}) == 1
    assert epochs == sorted(epochs) and 2 < len(set(epochs)) < len(epochs)


def test_a_purge_that_finds_the_server_down_is_delivered_after_a_restart(proxy, upstream):
    rig = proxy()
    session = post(rig, [user("Hello"), assistant("Hi"), user("Bye")], key("acme")).headers["x-memex-session"]
    chat = upstream.seen[-1].json
    upstream.script = lambda seen: error(503, "starting")
    assert rig.http.delete(f"/memex/v1/sessions/{session}", headers=key("acme")).json()["kv_purge_pending"]
    upstream.script = server
    proxy()
    [order, *_] = eventually(lambda: [seen.json for seen in upstream.seen if seen.path == "/v1/completions"], 60)
    assert order["cache_salt"] == chat["cache_salt"]
    assert order["kv_transfer_params"]["memex"]["forget"] == [chat["kv_transfer_params"]["memex"]["session"]]


def test_the_compose_file_holds_settings_that_both_sides_accept(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "deploy" / "compose.vllm.yaml").read_text()
    compose = yaml.safe_load(re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", text).replace("$$", "$"))
    transfer = json.loads(compose["services"]["vllm"]["command"][-1])
    expected = Settings.parse(transfer["kv_connector_extra_config"]).transfer_config()
    assert transfer | {"kv_connector_extra_config": None} == expected | {"kv_connector_extra_config": None}
    monkeypatch.setenv("MEMEX_KEY", "dummy-key-for-tests")
    (tmp_path / "memex.yaml").write_text(compose["configs"]["memex"]["content"])
    assert load_config(tmp_path / "memex.yaml").upstreams["main"].kind == "vllm"
