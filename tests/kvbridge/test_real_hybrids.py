"""The connector inside a real vLLM, with tiny models that have sliding windows or linear attention.

Their weights are random, so the log-probabilities are what shows a wrong block. Each model's server starts twice.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

from memex.evals.bench.kv.server import VllmServer
from memex.kvbridge.settings import Settings
from tests.kvbridge.real_vllm import Client, new_salt, same, vllm_command

pytestmark = pytest.mark.xdist_group("vllm-hybrids")

PROMPT = 2000
ARGS = {
    # With 32-token blocks, 110 hold one prompt only because the windows give theirs up: two whole groups need 126.
    "sliding": ["--dtype", "float32", "--block-size", "32", "--num-gpu-blocks-override", "110", "--enable-lora"],
    "linear": ["--dtype", "bfloat16", "--enable-prefix-caching", "--num-gpu-blocks-override", "22"],
}


def write_adapter(folder, seed):
    """A LoRA adapter for the sliding model, which changes the keys and values of its first layers."""
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["k_proj", "v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    normal = np.random.default_rng(seed).normal
    tensors = {
        f"base_model.model.model.layers.{layer}.self_attn.{module}.lora_{side}.weight": normal(0, 0.2, shape)
        for layer in (0, 1)
        for module in config["target_modules"]
        for side, shape in (("A", (8, 128)), ("B", (64, 8)))
    }
    save_file({name: each.astype(np.float32) for name, each in tensors.items()}, folder / "adapter_model.safetensors")


@pytest.fixture(scope="module", params=ARGS)
def client(request, tmp_path_factory):
    command = f"env VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 {vllm_command(f'MEMEX_TEST_VLLM_{request.param.upper()}')}"
    work = tmp_path_factory.mktemp(request.param)
    config = Settings(work / "kv", max_ram_mib=0).transfer_config()
    args = [*ARGS[request.param], "--max-model-len", "2400", "--max-num-batched-tokens", "500", "--max-num-seqs", "4"]
    args += ["--no-scheduler-reserve-full-isl"]  # So that requests are also preempted in the middle of their prompts.
    with VllmServer(command, work, config, args) as server:
        client = Client(server, work / "kv")
        client.kind, client.work = request.param, work
        yield client


def load_adapter(client, seed, **fields):
    write_adapter(client.work / "adapter", seed)
    body = {"lora_name": "tuned", "lora_path": str(client.work / "adapter"), **fields}
    client.server.http.post("/v1/load_lora_adapter", json=body).raise_for_status()


def test_a_prompt_survives_a_kill_for_its_own_salt_only(client):
    prompt, salt = client.prompt(PROMPT), new_salt()
    expected, sources = client.measure(prompt, salt)
    assert sources == (0, 0, PROMPT)
    if client.kind == "sliding":
        load_adapter(client, seed=1)
        tuned, _ = client.measure(prompt, salt, model="tuned")
    client.server.kill()
    client.server.launch().wait_ready()

    for other in (new_salt(), None):
        assert client.measure(prompt, other) == (same(expected), (0, 0, PROMPT))
    output, (native, loaded, _) = client.measure(prompt, salt)
    assert (output, native) == (same(expected), 0) and loaded >= 0.85 * PROMPT
    if client.kind == "sliding":
        load_adapter(client, seed=1)  # Written again, with the same content.
        assert client.measure(prompt, salt, model="tuned") == (same(tuned), (0, loaded, PROMPT - loaded))


def test_a_damaged_file_in_any_group_costs_a_recomputation_and_is_repaired(client):
    prompt, salt = client.prompt(PROMPT // 2, 1), new_salt()
    client.folder.shrink(0)
    expected, _ = client.measure(prompt, salt)
    # The blocks at the prompt's last boundary: one of each group, whose keys differ in the last byte only.
    blocks = client.folder.blocks()
    lasts = [block for block in blocks if block.key[:-1] == blocks[0].key[:-1]]
    _, restored = client.restore(prompt, salt)
    assert len(lasts) == 2 and restored[1] > 0
    for block in lasts:
        with open(client.folder.path(block.namespace, block.key), "r+b") as file:
            file.seek(-2000, os.SEEK_END)
            file.write(b"\x01" * 1000)
        errors = client.count("memex_kv_load_errors_total")
        assert client.restore(prompt, salt)[0] == same(expected)
        assert client.count("memex_kv_load_errors_total") == errors + 1
        assert client.restore(prompt, salt) == (same(expected), restored)


def test_the_next_turn_resumes_where_the_last_one_ended_also_behind_a_native_hit(client):
    turns, salt = [client.prompt(tokens, 2) for tokens in (700, 1400, PROMPT)], new_salt()
    expected = client.complete(turns[2], new_salt())
    client.measure(turns[0], salt)
    first = client.restore(turns[1], salt)[1][1]
    client.restore(turns[0], salt)
    output, (native, loaded, _) = client.measure(turns[2], salt)
    assert output == same(expected) and 0 < native == first < native + loaded > 1000


def test_requests_that_preempt_each_other_store_nothing_wrong_and_leak_no_block(client):
    lengths = [1800] * 2 if client.kind == "sliding" else [1140] * 4
    prompts, salt = [client.prompt(tokens, number) for number, tokens in enumerate(lengths)], new_salt()
    preemptions = client.count("num_preemptions_total")
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda prompt: client.complete(prompt, salt, 20), prompts))
    assert client.count("num_preemptions_total") > preemptions
    for prompt, (_, logprobs) in zip(prompts, outputs, strict=True):
        # vLLM drops its cache only if no block is held. In bfloat16, later tokens depend on what shared their batch.
        (_, first), (_, loaded, _) = client.restore(prompt, salt, 1)
        assert first == pytest.approx(logprobs[:1], abs=2e-3) and loaded > 0


def test_forget_purges_every_group(client):
    prompt, salt = client.prompt(PROMPT // 2, 3), new_salt()
    client.folder.shrink(0)
    client.measure(prompt, salt, kv_transfer_params={"memex": {"session": "chat", "epoch": 0}})
    assert client.folder.blocks()
    client.measure(prompt[:4], salt, kv_transfer_params={"memex": {"forget": ["chat"]}})
    assert not client.folder.blocks()
    assert client.measure(prompt, salt)[1] == (0, 0, len(prompt))


def test_an_adapter_replaced_at_the_same_path_gets_no_stale_block(client):
    if client.kind != "sliding":
        pytest.skip("one model is enough for LoRA")
    prompt, salt = client.prompt(400, 4), new_salt()
    load_adapter(client, seed=2, load_inplace=True)
    old, _ = client.measure(prompt, salt, model="tuned")
    assert client.restore(prompt, salt, model="tuned") == (same(old), (0, 384, 16))

    write_adapter(client.work / "adapter", seed=3)  # The server still runs the old weights.
    assert client.measure(prompt, salt, model="tuned")[0] == same(old)
    load_adapter(client, seed=3, load_inplace=True)
    new, sources = client.measure(prompt, salt, model="tuned")
    assert sources == (0, 0, 400) and new != same(old)
    assert client.restore(prompt, salt, model="tuned") == (same(new), (0, 384, 16))
