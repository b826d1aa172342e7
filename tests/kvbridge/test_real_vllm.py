"""The connector inside a real vLLM. Three server starts in all; blocks of 32 tokens keep the prompts short."""

import asyncio
import os
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from memex.evals.bench.kv.server import VllmServer, wait_until
from memex.evals.harness.rig import run_proxy
from memex.kvbridge import stamps
from memex.kvbridge.folder import Folder
from memex.kvbridge.settings import MIB, Settings
from memex.proxy.upstream import vllm
from tests.kvbridge.real_vllm import Client, new_salt, on_full_disk, same, vllm_command
from tests.support.chat import long_chat, user

pytestmark = pytest.mark.xdist_group("vllm")

BLOCK = 32
WINDOW = 1024
CAP_MIB = 64  # 45 blocks.
ARGS = [
    *("--dtype", "float32", "--block-size", str(BLOCK), "--max-model-len", str(WINDOW)),
    "--enable-prompt-tokens-details",
    # Every prefill is cut into chunks that end inside a block, and four long requests do not fit together.
    *("--max-num-batched-tokens", "100", "--max-num-seqs", "8", "--num-gpu-blocks-override", "40"),
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A server with no RAM tier, so that whatever happens to a file shows."""
    work = tmp_path_factory.mktemp("vllm")
    config = Settings(work / "kv", CAP_MIB, max_ram_mib=0, min_prefix_tokens=2 * BLOCK).transfer_config()
    with VllmServer(vllm_command(), work, config, ARGS) as server:
        yield Client(server, work / "kv")


def test_the_remainder_of_a_native_hit_comes_from_the_connector(client):
    prompt, salt = client.prompt(5 * BLOCK + 5), new_salt()
    expected, sources = client.measure(prompt, salt)
    assert sources == (0, 0, len(prompt))
    assert client.restore(prompt[: BLOCK + 1], salt)[1] == (0, 0, BLOCK + 1)  # Under min_prefix_tokens.
    assert client.measure(prompt, salt) == (same(expected), (BLOCK, 4 * BLOCK, 5))
    assert client.count("memex_kv_hit_tokens_total") >= 4 * BLOCK
    assert client.count("memex_kv_loaded_bytes_total", tier="disk") > 0
    assert client.count("memex_kv_load_seconds_count") == client.count("memex_kv_hits_total") > 0


def test_another_salt_gets_no_hit_and_no_file_tells_a_salt(client):
    prompt, salt = client.prompt(2 * BLOCK + 5), new_salt()
    client.measure(prompt, salt)
    for other in (new_salt(), None):
        assert client.restore(prompt, other)[1] == (0, 0, len(prompt))
    assert client.restore(prompt, salt)[1] == (0, 2 * BLOCK, 5)
    for path in client.folder.root.rglob("*"):
        assert salt[5:] not in str(path) and not (path.is_file() and salt.encode() in path.read_bytes())


@pytest.mark.parametrize(("damage", "position"), [("truncated", 1), ("zeroed", 0), ("zeroed", 2), ("deleted", 2)])
def test_a_damaged_file_ends_in_recomputation_and_is_repaired(client, damage, position):
    prompt, salt = client.prompt(4 * BLOCK + 5), new_salt()
    expected, _ = client.measure(prompt, salt)
    path = client.newest(4)[position]
    size, errors = path.stat().st_size, client.count("memex_kv_load_errors_total")
    if damage == "deleted":
        path.unlink()
    else:
        os.truncate(path, size // 2)
        os.truncate(path, size if damage == "zeroed" else size // 2)
    assert client.restore(prompt, salt)[0] == same(expected)
    assert client.count("memex_kv_load_errors_total") == errors + (damage != "deleted")
    assert client.restore(prompt, salt) == (same(expected), (0, 4 * BLOCK, 5))
    assert client.count("memex_kv_load_errors_total") == errors + (damage != "deleted")


def test_compressed_blocks_restore_the_same_output(client):
    prompt, salt = client.prompt(3 * BLOCK + 5), new_salt()
    expected, _ = client.measure(prompt, salt)
    assert all(client.folder.compress(block) for block in client.folder.blocks()[-3:])
    assert client.restore(prompt, salt) == (same(expected), (0, 3 * BLOCK, 5))
    assert client.count("memex_kv_loaded_bytes_total", tier="compressed") > 0


def test_concurrent_requests_with_one_prefix_save_it_right_and_load_it_once(client):
    prompt, salt = client.prompt(2 * BLOCK + 5), new_salt()
    expected = client.complete(prompt, new_salt())
    hits = client.count("memex_kv_hits_total")
    for _ in ("save", "load"):
        client.server.drop_native_cache()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: client.complete(prompt, salt), range(4))) == [same(expected)] * 4
    assert client.count("memex_kv_hits_total") == hits + 1


def test_preempted_requests_resume_from_the_store_and_the_cap_holds_under_churn(client):
    prompts = [client.prompt(9 * BLOCK - 14, number) for number in range(4)]
    peak_bytes = 0

    def run(at_once):
        nonlocal peak_bytes
        salt = new_salt()
        with ThreadPoolExecutor(at_once) as pool:
            outputs = [pool.submit(client.complete, prompt, salt, 2 * BLOCK) for prompt in prompts]
            while not all(output.done() for output in outputs):
                with client.folder.lock():
                    peak_bytes = max(peak_bytes, sum(path.stat().st_size for path in client.folder.root.rglob("*")))
                time.sleep(0.05)
        return [output.result() for output in outputs]

    preemptions = client.count("num_preemptions_total")
    expected = run(at_once=3)
    assert client.count("num_preemptions_total") == preemptions
    hits = client.count("memex_kv_hits_total")
    assert run(at_once=4) == [same(output) for output in expected]
    assert client.count("num_preemptions_total") > preemptions
    assert client.count("memex_kv_hits_total") > hits
    assert 0.9 * CAP_MIB * MIB < peak_bytes <= CAP_MIB * MIB


def test_aborts_leak_no_blocks_and_store_nothing_wrong(client):
    prompt, salt = client.prompt(6 * BLOCK + 5), new_salt()
    expected = client.complete(prompt, new_salt())
    body = client.body(prompt, salt, 500, stream=True)
    saved = client.count("memex_kv_saved_bytes_total")
    with client.server.http.stream("POST", "/v1/completions", json=body):  # Left once its first chunk is stored.
        wait_until(lambda: client.count("memex_kv_saved_bytes_total") > saved, "a save")
    for patience_s in (0, 0.005, 0.02, 0.05):  # Around the load.
        client.server.drop_native_cache()  # vLLM refuses while any block is still held.
        with client.server.http.stream("POST", "/v1/completions", json=body):
            time.sleep(patience_s)
    output, (_, loaded, _) = client.restore(prompt, salt)
    assert output == same(expected) and loaded > 0


def test_finished_epochs_are_retired_and_forget_purges_every_cache(client):
    old, new, secret = client.prompt(2 * BLOCK + 5, 1), client.prompt(2 * BLOCK + 5, 2), os.urandom(32)

    def send(prompt, session, epoch):
        return client.measure(prompt, None, **vllm.request_fields(secret, "acme", session, epoch))[1]

    async def forget():
        async with httpx.AsyncClient(trust_env=False) as http:
            url = f"{client.server.url}/v1"
            assert await vllm.model_window(http, url, client.server.model, {}) == WINDOW
            return await vllm.forget(http, url, {}, secret, "acme", ["chat"])

    client.folder.shrink(0)  # In a full store the finished epoch would be evicted at once.
    send(old, "chat", 0)
    old_files = client.newest(2)
    send(new, "chat", 1)
    files = old_files + client.newest(2)
    assert [stamps.is_retired(path.stat().st_mtime_ns) for path in files] == [True, True, False, False]
    assert asyncio.run(forget())
    assert not any(path.exists() for path in files)
    assert send(new, "another chat", 0) == (0, 0, len(new))


def kill_during_a_save(client, prompt, salt):
    def partial_file_exists():
        with client.folder.lock():  # The writer needs this lock to finish its file.
            if any(client.folder.root.glob("*/*.partial")):
                client.server.kill()
                return True
        time.sleep(0.0005)
        return False

    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(client.complete, prompt, salt)
        while not reply.done():
            if partial_file_exists():
                return True
    return False


def as_tenant(name):
    return {"authorization": f"Bearer {name}-dummy-key-for-tests", "x-memex-session": "chat"}


@pytest.fixture
def proxy(client):
    """Memex in front of the server, with two tenants. It is told nothing of the model's window."""
    settings = {
        "upstreams": {"main": {"kind": "vllm", "base_url": f"{client.server.url}/v1"}},
        "index": {"encoder": None},
        "defaults": {"tools": False},  # This model is too small to call them.
        "tenants": {name: {"keys": [f"{name}-dummy-key-for-tests"]} for name in ("acme", "zeta")},
    }
    with run_proxy(client.server.url, settings) as rig:
        yield rig.http


def test_a_conversation_of_five_windows_answers_a_question_about_an_early_turn(client, proxy):
    def ask(http, messages):
        body = {"model": client.server.model, "messages": messages, "max_tokens": 24, "temperature": 0}
        return http.post("/v1/chat/completions", json=body, headers=as_tenant("acme"))

    def answer(reply):
        return reply.raise_for_status().json()["choices"][0]["message"]["content"]

    history = long_chat(44, facts={4: "Please note that the code of the cellar door is 7351."})
    history.append(user("According to the notes above, what is the code of the cellar door?"))
    assert len(client.server.tokenize(" ".join(message["content"] for message in history))) >= 5 * WINDOW

    direct = ask(client.server.http, history)
    assert direct.status_code == 400 and "context length" in direct.text
    tail = ask(client.server.http, [history[0], *history[-13:]])
    assert "7351" not in answer(tail) and tail.json()["usage"]["prompt_tokens"] > 0.75 * WINDOW
    paged = ask(proxy, history)
    assert "7351" in answer(paged)
    assert (paged.headers["x-memex-action"], paged.headers["x-memex-budget"]) == ("paged", "ok")


@pytest.mark.parametrize("route", ["responses", "messages"])
def test_in_the_other_dialects_too_only_the_same_tenant_gets_a_hit(client, proxy, route):
    def loaded_tokens(tenant):
        client.server.drop_native_cache()
        before = client.server.metrics().tokens("external_kv_transfer")
        proxy.post(f"/v1/{route}", json=body, headers=as_tenant(tenant)).raise_for_status()
        client.server.settle()
        return client.server.metrics().tokens("external_kv_transfer") - before

    turns, limit = ("input", "max_output_tokens") if route == "responses" else ("messages", "max_tokens")
    body = {"model": client.server.model, turns: [user("apple " * 2 * BLOCK)], limit: 1, "cache_salt": "the same"}
    assert [loaded_tokens(tenant) >= 2 * BLOCK for tenant in ("acme", "zeta", "acme")] == [False, False, True]


def test_a_conversation_through_the_proxy_survives_a_kill_during_a_save(client, proxy):
    def chat(tenant, **fields):
        body = {"model": client.server.model, "messages": messages, "max_tokens": 12, "temperature": 0, **fields}
        before = client.server.metrics().tokens("external_kv_transfer")
        reply = proxy.post("/v1/chat/completions", json={**body, "logprobs": True}, headers=as_tenant(tenant))
        choice = reply.raise_for_status().json()["choices"][0]
        client.server.settle()
        output = choice["message"]["content"], [token["logprob"] for token in choice["logprobs"]["content"]]
        return output, client.server.metrics().tokens("external_kv_transfer") - before, reply

    client.folder.shrink(0)
    notes = " ".join(f"Crate {number} holds {number * 7} apples." for number in range(1, 16))
    messages = [{"role": "user", "content": f"{notes}\nWhat does crate 3 hold?"}]
    (answer, _), _, first = chat("acme", cache_salt="the client's own")
    prefix_tokens = first.json()["usage"]["prompt_tokens"] // BLOCK * BLOCK
    messages += [{"role": "assistant", "content": answer}, {"role": "user", "content": "And crate 5?"}]

    prompt = client.prompt(6 * BLOCK + 5)
    salt = next(salt for salt in (new_salt() for _ in range(5)) if kill_during_a_save(client, prompt, salt))
    client.server.launch().wait_ready()

    conversation_so_far = {block.key for block in client.folder.blocks()}
    restored, loaded, second = chat("acme", cache_salt="another of its own")
    assert loaded >= prefix_tokens >= 4 * BLOCK
    client.server.drop_native_cache()
    uncached, loaded, _ = chat("zeta", cache_salt="the client's own")
    assert (loaded, restored) == (0, same(uncached))

    assert not any(client.folder.root.glob("*/*.partial"))
    output, (_, _, computed) = client.measure(prompt, salt)
    assert output == same(client.complete(prompt, new_salt())) and computed > 5

    client.server.settle()
    proxy.delete(
        f"/memex/v1/sessions/{second.headers['x-memex-session']}", headers=as_tenant("acme")
    ).raise_for_status()
    forgotten = conversation_so_far - {block.key for block in client.folder.blocks()}
    assert len(forgotten) >= prefix_tokens // BLOCK
    assert chat("acme")[2].json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert chat("zeta")[2].json()["usage"]["prompt_tokens_details"]["cached_tokens"] >= prefix_tokens


def test_with_three_ranks_a_full_disk_ends_in_recomputation_and_the_ram_tier_still_serves(tmp_path):
    command = vllm_command()
    command = f"{shlex.join(on_full_disk(tmp_path / 'disk'))} {command}"
    config = Settings(tmp_path / "disk" / "kv", max_ram_mib=1, min_prefix_tokens=BLOCK).transfer_config()
    with VllmServer(command, tmp_path, config, [*ARGS, "--tensor-parallel-size", "3"]) as server:
        client = Client(server, tmp_path / "disk" / "kv")
        prompt, salt = client.prompt(4 * BLOCK + 5), new_salt()
        expected, _ = client.measure(prompt, salt)
        assert client.count("memex_kv_save_errors_total") > 0
        assert client.restore(prompt, salt) == (same(expected), (0, 2 * BLOCK, 2 * BLOCK + 5))
        assert client.count("prompt_tokens_cached_by_source_total", source="host") == 2 * BLOCK

        disk = Path(f"/proc/{server.pid}/root{tmp_path}/disk")
        (disk / "filler").unlink()
        client.measure(prompt, salt)
        assert client.restore(prompt, salt) == (same(expected), (0, 4 * BLOCK, 5))

        folder = Folder(disk / "kv")
        assert (len(folder.namespaces()), len(folder.blocks())) == (3, 3 * 4)
        tail = folder.blocks()[0]  # One rank's shard of a block that is not in RAM.
        os.truncate(folder.path(tail.namespace, tail.key), 5000)
        assert client.restore(prompt, salt)[0] == same(expected)
        assert client.count("memex_kv_load_errors_total") == 1

        # What vLLM asks for after a change of weights.
        assert server.http.post("/reset_prefix_cache?reset_external=true").json()["success"]
        assert client.measure(prompt, salt) == (same(expected), (0, 0, len(prompt)))


def test_the_device_tests_pass_where_torch_is():
    python = os.environ.get("MEMEX_TEST_TORCH_PYTHON")
    if not python:
        pytest.skip("MEMEX_TEST_TORCH_PYTHON is not set; see .ci/programs/vllm")
    tests = Path(__file__).with_name("test_device.py")
    command = [python, "-m", "pytest", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider", tests]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tests.parents[2])
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr
