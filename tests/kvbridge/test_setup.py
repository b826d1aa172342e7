"""Options, refusals and `memex kv`."""

import json
import os
import shlex
import subprocess
import sys
from types import SimpleNamespace as Space

import pytest
from typer.testing import CliRunner

from memex.cli.kv import app
from memex.kvbridge import identity
from memex.kvbridge.sessions import Owner
from memex.kvbridge.settings import Settings, UnsupportedError
from tests.kvbridge.rig import FILE_BYTES, NAMESPACE, chain


def kv(*args):
    return CliRunner().invoke(app, [str(arg) for arg in args])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "path"),
        ({"path": "x", "max_cache_mb": 1}, "unknown option max_cache_mb"),
        ({"path": "x", "max_ram_mib": -1}, "max_ram_mib"),
        ({"path": "x", "max_cache_mib": "4096"}, "max_cache_mib"),
        ({"path": "x", "min_prefix_tokens": True}, "min_prefix_tokens"),
        ({"path": "x", "max_ram_mib": float("nan")}, "max_ram_mib"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(UnsupportedError, match=cause):
        Settings.parse(options)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"managers": []}, "no KV cache"),
        ({"managers": ["FullAttentionManager", "CrossAttentionManager"]}, "CrossAttentionManager"),
        ({"managers": ["DFlashSlidingWindowManager"]}, "DFlashSlidingWindowManager"),
        ({"prefix_cacheable": False}, "does not let a connector restore"),
        ({"host_resident": True}, "does not let a connector restore"),
        ({"enable_prefix_caching": False}, "needs --enable-prefix-caching"),
        ({"pipeline_parallel_size": 2}, "pipeline parallelism"),
        ({"decode_context_parallel_size": 2}, "decode context parallelism"),
        ({"prefix_caching_hash_algo": "xxhash"}, "sha256"),
        ({"is_prefix_caching_supported": False}, "cannot be reused"),
        ({"kv_role": "kv_producer"}, "kv_both"),
        ({"kv_load_failure_policy": "fail"}, "recompute"),
    ],
)
def test_what_cannot_be_handled_is_refused_with_the_reason(change, reason):
    def check(managers=("FullAttentionManager", "SlidingWindowManager", "MambaManager"), **values):
        part = Space(prefix_caching_hash_algo="sha256", is_prefix_caching_supported=True)
        vars(part).update(
            prefix_cacheable=True, enable_kv_transfer=True, host_resident=False, enable_prefix_caching=True
        )
        vars(part).update(Settings("x").transfer_config(), **values)
        cache = Space(
            kv_cache_groups=[
                Space(manager_cls=type(name, (), {}), manager_config=Space(params=part), **vars(part))
                for name in managers
            ]
        )
        identity.check(
            Space(model_config=part, parallel_config=part, cache_config=part, kv_transfer_config=part), cache
        )

    check()
    with pytest.raises(UnsupportedError, match=reason):
        check(**change)


def test_new_weights_at_an_old_path_are_another_model(tmp_path):
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(b"1")
    before = identity.weights(Space(model=str(tmp_path)))
    (tmp_path / "README.md").write_text("notes")
    assert identity.weights(Space(model=str(tmp_path))) == before
    os.utime(weights, (1, 1))
    assert identity.weights(Space(model=str(tmp_path))) != before


def test_the_store_imports_neither_torch_nor_vllm_nor_the_rest_of_memex():
    script = "import sys, memex.kvbridge.janitor, memex.kvbridge.planner; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "vllm", "numpy"} & set(modules)
    assert all(name.startswith("memex.kvbridge") for name in modules if name.startswith("memex."))


def test_the_flags_survive_a_shell_and_parse_back(tmp_path):
    path = tmp_path / "it's $(here)"
    *_, flag, value = shlex.split(kv("flags", "--path", path, "--max-ram-mib", 0).stdout)
    assert flag == "--kv-transfer-config"
    assert Settings.parse(json.loads(value)["kv_connector_extra_config"]) == Settings(path, max_ram_mib=0)
    assert json.loads(kv("--json").stdout)["kv_connector"] == "MemexKVConnector"


def test_show_and_prune(rig):
    store, old, new = rig(), chain(("old", 4)), chain(("new", 6))
    root = store.folder.root
    store.folder.describe(NAMESPACE, {"model": "[bold]smol", "rank": 0})
    store.save(old, Owner("a" * 32, 0))
    store.save(new, Owner("a" * 32, 1))
    rig(rank=1).save(new)
    (root / NAMESPACE / "notes.safetensors").write_text("not ours")

    def prune(*options):
        return json.loads(kv("prune", "--path", root, "--json", *options).stdout)

    shown = json.loads(kv("show", "--path", root, "--json").stdout)
    assert (shown["blocks"], shown["bytes"], shown["sessions"]) == (16, 16 * FILE_BYTES, 1)
    assert sorted(row["retired_blocks"] for row in shown["namespaces"]) == [0, 4]
    assert "[bold]smol" in kv("show", "--path", root).stdout
    assert prune("--unused-hours", 1)["deleted_blocks"] == 0
    assert prune("--retired")["deleted_blocks"] == 4
    assert prune("--namespace", rig(rank=1).store.namespace[:8])["deleted_blocks"] == 6
    assert prune("--max-cache-mib", 4 * FILE_BYTES / 2**20)["blocks"] == 4
    assert prune("--compress")["freed_bytes"] > 0
    assert store.load(new) == [True] * 4 + [False] * 2
    assert prune("--all")["bytes"] == 0
    assert (root / NAMESPACE / "notes.safetensors").exists()


def test_prune_does_nothing_unasked_and_nothing_to_another_folder(rig, tmp_path):
    store = rig()
    store.save(keys := chain(("a", 2)))
    assert kv("prune", "--path", store.folder.root).exit_code == 2
    assert kv("prune", "--path", store.folder.root, "--namespace", "").exit_code == 2
    result = kv("prune", "--path", tmp_path, "--all")
    assert (result.exit_code, "holds no KV store" in result.stderr) == (1, True)
    assert all(store.on_disk(keys)) and os.listdir(tmp_path) == ["kv"]
