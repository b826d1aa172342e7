import mmap
import os
import random
import shutil
import subprocess
import sys
import threading
import time

import pytest

from memex.evals.bench.kv.serving import drop_page_cache
from memex.kvbridge import folder as folder_module
from memex.kvbridge import janitor, store
from memex.kvbridge.jobs import Load
from tests.kvbridge.real_vllm import on_full_disk
from tests.kvbridge.rig import BLOCK_BYTES, FILE_BYTES, blocks_of, chain, content, until

A, B = chain(("a", 10)), chain(("b", 10))


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "deleted": lambda path, other: path.unlink(),
    "emptied": lambda path, other: path.write_bytes(b""),
    "truncated": lambda path, other: os.truncate(path, path.stat().st_size - 1),
    "extended": lambda path, other: os.truncate(path, path.stat().st_size + 1),
    "zeroed": lambda path, other: path.write_bytes(bytes(path.stat().st_size)),
    "payload zeroed": lambda path, other: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\0")),
    "bit in the payload": lambda path, other: flip(path, -100),
    "bit in the header": lambda path, other: flip(path, 200),
    "another block": lambda path, other: shutil.copy(other, path),
}


def compress_all(folder):
    return sum(folder.compress(block) for block in folder.blocks())


def file_bytes(root):
    return sum(path.stat().st_size for path in root.glob("*/*") if path.suffix in (".safetensors", ".partial"))


@pytest.mark.parametrize("ram_blocks", [0, 4, 100])
def test_blocks_come_back_exactly_after_a_restart(rig, ram_blocks):
    keys = chain(("a", 40))
    first = rig(ram_blocks=ram_blocks)
    first.save(keys)
    assert all(first.load(keys))
    assert first.seen.counts["loaded_bytes:ram"] == min(ram_blocks, 40) * BLOCK_BYTES
    second = rig(ram_blocks=ram_blocks)
    assert all(second.load(keys))
    assert second.seen.counts["loaded_bytes:disk"] == 40 * BLOCK_BYTES
    assert set(second.store.ram.stored()) == set(keys[:ram_blocks])


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("offset", [0, 1])  # A direct read refuses the second.
def test_a_block_that_is_not_in_the_page_cache_comes_back_at_any_alignment(rig, compressed, offset):
    store = rig()
    store.save(A)
    assert not compressed or compress_all(store.folder)
    drop_page_cache([store.path(A[0])])
    block = memoryview(mmap.mmap(-1, offset + BLOCK_BYTES))[offset:]
    store.folder.read(store.store.namespace, A[0], block)
    assert block == content(A[0])


def test_another_namespace_sees_nothing(rig):
    rig().save(A)
    other = rig(rank=1)
    assert not any(other.load(A))
    shutil.copytree(rig().path(A[0]).parent, other.path(A[0]).parent)
    assert not any(other.load(A))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_reported_and_then_repaired(rig, damage, compressed):
    store = rig()
    store.save(A)
    if compressed:
        assert compress_all(store.folder)
    for index in (2, 7):
        DAMAGE[damage](store.path(A[index]), store.path(A[0]))
    assert store.load(A) == store.on_disk(A) == [index not in (2, 7) for index in range(10)]
    assert store.seen.counts["load_errors"] == 2
    store.save(A)
    assert all(store.load(A))


def test_files_are_safetensors_that_only_their_owner_can_read(rig):
    load_file = pytest.importorskip("safetensors.numpy").load_file
    store = rig()
    store.save(A)
    assert load_file(store.path(A[0]))["kv"].tobytes() == content(A[0])
    compress_all(store.folder)
    assert sorted(load_file(store.path(A[0]))) == ["plane0", "plane1"]
    assert not any(path.stat().st_mode & 0o077 for path in [store.folder.root, *store.folder.root.rglob("*")])


def test_the_least_recently_used_prefix_loses_its_tail(rig):
    store = rig(disk_blocks=24)
    store.save(A)
    store.save(B)
    store.save(A)
    store.save(chain(("c", 10)))
    assert all(store.on_disk(A))
    assert store.on_disk(B) == [True] * 4 + [False] * 6


def test_a_prefix_larger_than_the_cap_keeps_its_head(rig):
    store = rig(disk_blocks=6)
    store.save(A)
    assert store.on_disk(A) == [True] * 6 + [False] * 4


@pytest.mark.parametrize("seed", range(3))
def test_under_churn_from_two_stores_the_cap_holds_and_no_tail_outlives_its_head(rig, seed, monkeypatch):
    # A folder so large that it is rarely scanned: eviction then works from old lists.
    monkeypatch.setattr(folder_module, "SCAN_REST", 1e9)
    choose = random.Random(seed)
    stores = [rig(disk_blocks=30, ram_blocks=8), rig(disk_blocks=30)]
    prefixes = []
    for _ in range(60):
        prefixes.append(chain(*((choose.choice("abc"), choose.randint(1, 5)) for _ in range(choose.randint(1, 4)))))
        choose.choice(stores).save(prefixes[-1])
        assert all(stores[0].on_disk(prefixes[-1]))
        assert file_bytes(stores[0].folder.root) <= 30 * FILE_BYTES
        for keys in prefixes[-15:]:
            assert (present := stores[0].on_disk(keys)) == sorted(present, reverse=True)
    assert file_bytes(stores[0].folder.root) == stores[0].folder.peek().used_bytes == 30 * FILE_BYTES


WRITER = """
import itertools, pathlib, sys
from tests.kvbridge.rig import blocks_of, Rig, chain
store = Rig(pathlib.Path(sys.argv[1]), disk_blocks=20)
for turn in itertools.count():
    store.save(keys := chain(("shared", 3), (f"{sys.argv[2]}{turn}", 8)))
    store.load(keys)
"""


def test_processes_share_a_cap_and_a_kill_during_a_save_leaves_nothing_bad(rig, request):
    store = rig(disk_blocks=20)
    root = store.folder.root
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, root, name], cwd=request.config.rootpath) for name in "xy"
    ]
    seen = set()

    def kill_in_mid_save():
        with store.folder.lock():
            assert file_bytes(root) <= 20 * FILE_BYTES
            seen.update(block.key for block in store.folder.blocks())
            if len(seen) < 200 or not any(root.glob("*/*.partial")):
                return False
            assert [writer.poll() for writer in writers] == [None, None]
            for writer in writers:
                writer.kill()
                writer.wait()
            return True

    try:
        until(kill_in_mid_save, timeout_s=60)
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    assert all(store.load([block.key for block in store.folder.blocks()]))
    store.folder.shrink(20 * FILE_BYTES)
    assert not any(root.glob("*/*.partial"))
    assert store.folder.peek().used_bytes == file_bytes(root)


@pytest.mark.parametrize("damage", ["deleted", "emptied", "zeroed", "truncated"])
def test_a_damaged_ledger_is_rebuilt(rig, damage):
    store = rig(disk_blocks=15)
    store.save(A)
    DAMAGE[damage](store.folder.root / "ledger", None)
    store.save(B)
    assert file_bytes(store.folder.root) == 15 * FILE_BYTES


def test_the_folder_may_vanish_under_a_running_store(rig):
    store = rig()
    store.save(A)
    shutil.rmtree(store.folder.root)
    assert not any(store.load(A))
    store.save(A)
    assert all(store.load(A))


FULL_DISK = """
import pathlib, sys
from tests.kvbridge.rig import blocks_of, Rig, chain
disk, a, b = pathlib.Path(sys.argv[1]), chain(("a", 8)), chain(("b", 8))
store = Rig(disk / "kv", ram_blocks=4)
store.save(a)
assert store.seen.counts["save_errors"] and not any(disk.rglob("*.partial"))
assert store.load(a) == [True] * 4 + [False] * 4
(disk / "filler").unlink()
store.save(a)
assert all(store.on_disk(a))
store.save(b)
assert store.on_disk(b)[0] and store.on_disk(b).count(True) >= 6, "old blocks make way although the cap is far off"
"""


def test_a_full_disk_costs_entries_and_nothing_else(tmp_path, request):
    command = [*on_full_disk(tmp_path / "disk", "128k"), sys.executable, "-c", FULL_DISK, tmp_path / "disk"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_a_stalled_disk_neither_keeps_the_engines_blocks_nor_holds_up_loads(rig, monkeypatch):
    monkeypatch.setattr(store, "SAVE_PATIENCE_S", 0.05)
    stalled = rig()
    stalled.save(B)
    with stalled.folder.lock():
        job = stalled.start_save(keys := chain(("a", 40)))
        until(lambda: job.job_id in stalled.poll().report.copied)
        assert all(stalled.load(B))
    stalled.finish(job)
    assert stalled.on_disk(keys) == [True] * 6 + [False] * 34
    assert stalled.seen.counts["dropped_blocks"] == 34


def test_a_failing_device_fails_the_jobs_and_leaks_no_slot(rig, monkeypatch):
    store = rig()
    store.save(A)
    with monkeypatch.context() as patch:
        for method in ("scatter", "gather"):
            patch.setattr(store.device, method, lambda *_: lambda: 1 / 0)
        for _ in range(5):
            assert not any(store.load(A))
            store.save(B)
    assert not any(store.on_disk(B))
    store.save(B)
    assert all(store.load(A + B))


def test_loads_beside_saves_in_a_small_ram_tier_never_mix_blocks_up(rig):
    store = rig(ram_blocks=5)
    store.save(A + B)
    saver = threading.Thread(target=lambda: [store.start_save(chain((str(i), 12))) for i in range(20)])
    saver.start()
    assert all(all(store.load(A + B)) for _ in range(20))
    saver.join()


def test_only_cold_blocks_are_compressed_and_use_warms_them(rig):
    store = rig(compress_after_s=100)
    store.save(A)
    store.save(B)
    for key in A:
        os.utime(store.path(key), (time.time() - 200,) * 2)
    order = [block.key for block in store.folder.blocks()]
    keeper = janitor.Janitor(store.store, store.settings, {"model": "smol"})
    try:
        until(lambda: sum(0 < block.size < FILE_BYTES for block in store.folder.blocks()) == 10)
    finally:
        keeper.close()
    assert [block.key for block in store.folder.blocks()] == order
    assert store.folder.description(store.store.namespace) == {"model": "smol"}
    assert all(store.path(key).stat().st_size - 4096 < 0.7 * BLOCK_BYTES for key in A)
    assert all(store.load(A + B))
    assert store.seen.counts["loaded_bytes:compressed"] == store.seen.counts["loaded_bytes:disk"] == 10 * BLOCK_BYTES
    store.save(A)
    assert file_bytes(store.folder.root) == store.folder.peek().used_bytes == 20 * FILE_BYTES


def test_compression_does_not_bring_a_purged_block_back(rig, monkeypatch):
    store = rig()
    store.save(A[:1])
    compress = folder_module.blockfile.compress
    monkeypatch.setattr(folder_module.blockfile, "compress", lambda *a: (store.path(A[0]).unlink(), compress(*a))[1])
    assert compress_all(store.folder) == 0
    assert store.folder.blocks() == []


def test_a_load_lands_after_the_kernels_that_were_queued_before_it(rig):
    rig, keys = rig(), chain(("a", 2))
    rig.save(keys)
    queued = [lambda: rig.device.cache.update(dict.fromkeys(range(100), b"from the block's last owner"))]

    def run_queued():
        while queued:
            queued.pop()()

    rig.device.fence = lambda: run_queued
    rig.store.submit([Load("request", blocks_of(keys, [50, 51]))])
    until(lambda: rig.poll().loaded)
    run_queued()
    assert [rig.device.cache[block_id] for block_id in (50, 51)] == list(map(content, keys))


def test_loads_that_come_together_each_get_their_own_blocks(rig):
    rig, prefixes = rig(), [chain((f"chat {n}", length)) for n, length in enumerate((7, 1, 3, 10, 6, 2))]
    for keys in prefixes:
        rig.save(keys)
    rig.path(prefixes[2][0]).unlink()
    places = [[1000 * n + at for at in range(len(keys))] for n, keys in enumerate(prefixes, 1)]
    rig.store.submit([Load(str(ids), blocks_of(keys, ids)) for keys, ids in zip(prefixes, places, strict=True)])
    until(lambda: len(rig.poll().loaded) == len(prefixes))
    assert rig.seen.bad_block_ids == {3000}
    for keys, ids in zip(prefixes, places, strict=True):
        assert all(rig.device.cache[at] == content(key) for key, at in zip(keys, ids, strict=True) if at != 3000)
