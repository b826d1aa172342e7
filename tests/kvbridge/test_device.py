"""These need torch. Where only vLLM's environment has it, `test_real_vllm` runs them there."""

import ctypes
import itertools
import mmap

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

from memex.kvbridge import identity  # noqa: E402
from memex.kvbridge.device import TorchDevice  # noqa: E402
from memex.kvbridge.settings import UnsupportedError  # noqa: E402

SIZES = {"L": 3, "B": 12, "H": 2, "N": 4, "C": 6}
CUDA = pytest.param("cuda", True, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"))


def make_layers(layout, dtype, device):
    """Logical [B, H, N, C] layers over memory in the given order. In lower case: each in an allocation of its own."""
    order = layout.upper()
    with torch.inference_mode():
        memory = torch.randn([SIZES[axis] for axis in order], device=device).to(dtype)
        layers = list(memory.permute([order.index(axis) for axis in "LBHNC"]))
        return layers if layout.isupper() else [layer.clone() for layer in layers]


@pytest.mark.parametrize(("device", "staged"), [("cpu", False), ("cpu", True), CUDA])
@pytest.mark.parametrize("layout", ["LBHNC", "LBNHC", "BLHNC", "BLNHC", "LHBNC", "lbhnc", "lbnhc"])
def test_whole_blocks_move_between_caches_and_nothing_else_changes(layout, device, staged):
    for dtype, split in itertools.product([torch.bfloat16, torch.float32, torch.float8_e4m3fn], [1, 2]):
        source, target = make_layers(layout, dtype, device), make_layers(layout, dtype, device)
        expected = [layer.float().clone().unflatten(0, (-1, split)) for layer in target]
        for want, layer in zip(expected, source, strict=True):
            want[[1, 4, 0, 2]] = layer.float().unflatten(0, (-1, split))[[5, 0, 3, 2]]
        out, back = (TorchDevice([layers], SIZES["B"] // split, staged) for layers in (source, target))
        saved, to_load = out.allocate(8, 4), back.allocate(8, 4)
        out.fence()()
        out.gather([6, 1, 2, 4], [5, 0, 3, 2], [0] * 4)()
        to_load[:] = saved
        back.scatter([], [], [])()
        back.scatter([6, 1, 2, 4], [1, 4, 0, 2], [0] * 4)()
        assert all(torch.equal(got.float(), want.flatten(0, 1)) for got, want in zip(target, expected, strict=True))
        assert out.block_bytes == sum(layer[:split].nbytes for layer in source)
        out.close()
        back.close()


@pytest.mark.parametrize(("device", "staged"), [("cpu", False), ("cpu", True), CUDA])
def test_groups_over_one_memory_move_in_one_batch_and_a_smaller_block_ends_in_zeros(device, staged):
    def hybrid(memory):
        """Three layers of attention, and over the first two a recurrent state that is shorter than its page."""
        attention = [layer.view(torch.bfloat16).view(12, 2, 4, 6) for layer in memory]
        return TorchDevice([attention, [layer[:, :90].view(12, 1, 1, 90) for layer in memory[:2]]], 12, staged)

    source, target = torch.randint(1, 100, (2, 3, 12, 96), dtype=torch.int8, device=device)
    expected = target.clone()
    expected[:, [3, 8]] = source[:, [5, 1]]
    expected[:2, [4, 0], :90] = source[:2, [2, 7], :90]
    out, back = hybrid(source), hybrid(target)
    saved, to_load = out.allocate(4, 4), back.allocate(4, 4)
    out.gather([0, 1, 2, 3], [0, 1, 2, 3], [0] * 4)()  # What another tenant has left in the slots.
    out.gather([2, 0, 1, 3], [5, 2, 1, 7], [0, 1, 0, 1])()
    assert out.block_bytes == 3 * 96 and not any(saved[2 * 90 : 3 * 96])
    to_load[:] = saved
    back.scatter([2, 0, 1, 3], [3, 4, 8, 0], [0, 1, 0, 1])()
    assert torch.equal(target, expected)
    out.close()
    back.close()


def growable_layers():
    """As vLLM lays them out on CUDA: a storage for each layer, in one mapping whose gaps may not be touched."""
    page, size = mmap.PAGESIZE, SIZES["B"] * SIZES["H"] * SIZES["N"] * SIZES["C"]
    memory = mmap.mmap(-1, 2 * page * SIZES["L"])
    layers = [torch.frombuffer(memory, dtype=torch.int16, count=size, offset=2 * page * i) for i in range(SIZES["L"])]
    for layer in layers:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(layer.data_ptr() + page), ctypes.c_size_t(page), 0) == 0
    return [layer.random_(1000).view([SIZES[axis] for axis in "BHNC"]) for layer in layers]


@pytest.mark.parametrize("make", [lambda: make_layers("LBHNC", torch.bfloat16, "cpu"), growable_layers])
def test_evenly_spaced_layers_move_in_one_scatter(make):
    layers = make()
    expected = [layer[[1, 4, 5, 11]] for layer in layers]
    device = TorchDevice([layers], 12, staged=True)
    device.allocate(8, 4)
    device.gather([3, 1, 2, 4], [1, 4, 5, 11], [0] * 4)()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        device.scatter([3, 1, 2, 4], [7, 0, 3, 2], [0] * 4)()
    calls = [event.name for event in profile.events() if event.cpu_parent is None]
    assert (calls.count("aten::copy_"), calls.count("aten::index_copy_")) == (1, 1)
    assert all(torch.equal(layer[[7, 0, 3, 2]], want) for layer, want in zip(layers, expected, strict=True))


@pytest.mark.parametrize(("block_tokens", "rows"), [(4, 3), (8, 6)])
def test_rows_that_are_only_reserved_are_not_taken_for_parts_of_a_block(block_tokens, rows):
    [layer, *_] = make_layers("LHBNC", torch.float32, "cpu")
    assert torch.equal(identity.in_use(layer, 3, block_tokens), layer[:rows])


def test_the_layout_tells_orders_apart_and_ignores_the_size_of_the_cache():
    heads_first, tokens_first = (make_layers(order, torch.float32, "cpu") for order in ("LBHNC", "LBNHC"))
    assert TorchDevice([heads_first], 12).layout != TorchDevice([tokens_first], 12).layout
    assert TorchDevice([heads_first], 12).layout == TorchDevice([[layer[:6] for layer in heads_first]], 6).layout


def test_a_cache_that_is_not_blocks_first_is_refused():
    with pytest.raises(UnsupportedError, match=r"shape \(2, 12, 4, 8\) is not 12 blocks"):
        TorchDevice([[torch.zeros(2, 12, 4, 8)]], 12)
    with pytest.raises(UnsupportedError, match=r"shape \(96,\) is not"):
        identity.in_use(torch.zeros(96), 12, 4)


def test_the_store_benchmark_restores_what_it_saved(tmp_path):
    from memex.evals.bench.kv import blocks

    [case] = blocks.run(tmp_path, [64], repeats=1, say=print)["cases"]
    assert case["bytes"] == 64 * 57_344
    assert set(case["seconds"]) == {"plain_copy", "memex_ram", "per_layer_disk", "memex_disk"}
