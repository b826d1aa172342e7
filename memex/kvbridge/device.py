"""Copies whole blocks between an engine's paged cache and host memory.

The inside of a block differs by attention backend, so it is moved as bytes and never sliced.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch

from memex.kvbridge.settings import UnsupportedError

_Pairs = list[tuple[int, int]]  # A slot and a block id.


@dataclass
class _Lane:
    """The stream and staging buffer of one direction of copying."""

    stream: Any  # None off CUDA.
    staging: torch.Tensor


class TorchDevice:
    """Copies blocks between vLLM's tensors and slots in host memory.

    Each of `groups` holds the layers of one cache group, as `[blocks, ...]` tensors with any strides.

    All slots have the size of the largest group's block, and a smaller block is followed by zeros.

    On CUDA a batch crosses the bus through a staging buffer, on a side stream, with one copy for
    each run of neighbouring slots and one gather or scatter for each group. On a CPU blocks are
    copied directly, unless `staged` asks for the former.
    """

    def __init__(self, groups: Sequence[Sequence[torch.Tensor]], num_blocks: int, staged: bool = False) -> None:
        layers = [layer for group in groups for layer in group]
        self._device = layers[0].device
        if self._device.type not in ("cpu", "cuda"):
            raise UnsupportedError(f"its cache is on {self._device.type}, not on cpu or cuda")
        if any(layer.device != self._device for layer in layers):
            raise UnsupportedError("its cache is spread over several devices")
        self._cuda = self._device.type == "cuda"
        self._staged = staged or self._cuda
        self.item_bytes = max(layer.element_size() for layer in layers)
        self._pages = [[_pages(layer, num_blocks) for layer in group] for group in groups]
        # Everything that decides what a block's bytes mean, and nothing of the cache's size.
        self.layout = [[str(layer.dtype), list(layer.shape[1:]), _inner_order(layer)] for layer in layers]
        self._views = [_widen(_fuse(pages)) for pages in self._pages]
        self._used_bytes = [sum(map(_row_bytes, views)) for views in self._views]
        unit = max(self.item_bytes, *(views[0].element_size() for views in self._views))
        self.block_bytes = -(-max(self._used_bytes) // unit) * unit

    def allocate(self, slots: int, batch_blocks: int) -> memoryview:
        # Page-locking and direct reads need whole memory pages. They are zeroed, so that no load waits for a fault.
        memory = mmap.mmap(-1, slots * self.block_bytes, flags=mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        self._host = torch.frombuffer(memory, dtype=torch.uint8).zero_().view(slots, self.block_bytes)
        if self._cuda:
            # torch's own page-locked allocator would round the size up to a power of two.
            runtime = torch.cuda.cudart()
            status = runtime.cudaHostRegister(self._host.data_ptr(), self._host.numel(), 0)
            if status != runtime.cudaError.success:
                raise UnsupportedError(
                    f"CUDA could not page-lock {len(memory) >> 20} MiB ({status}); lower max_ram_mib"
                )
        self._inbound, self._outbound = self._lane(batch_blocks), self._lane(batch_blocks)
        # NumPy copies by memcpy, and on the calling thread: torch would take the cores that the model runs on.
        self._host_array = self._host.numpy()
        self._arrays = [
            [(view.numpy(), rows.numpy()) for view, rows in self._split(group, self._host)]
            for group in range(0 if self._staged else len(self._views))
        ]
        if self._cuda:
            # The staging memory may have been freed by work that is still queued on the engine's stream.
            torch.cuda.synchronize(self._device)
        return memoryview(memory)

    def close(self) -> None:
        if self._cuda:
            runtime = torch.cuda.cudart()
            runtime.cudaHostUnregister(self._host.data_ptr())

    def fence(self) -> Callable[[], object]:
        return self._mark(torch.cuda.current_stream(self._device) if self._cuda else None)

    def scatter(self, slots: Sequence[int], block_ids: Sequence[int], groups: Sequence[int]) -> Callable[[], object]:
        lane = self._inbound
        with self._on(lane):
            for group, pairs, staging in _by_group(slots, block_ids, groups, lane):
                if not self._staged:
                    for cache, host in self._arrays[group]:
                        for slot, block_id in pairs:
                            cache[block_id] = host[slot]
                    continue
                index, runs = self._plan(pairs)
                for staged, host in runs:
                    staging[staged].copy_(self._host[host], non_blocking=True)
                for view, rows in self._split(group, staging):
                    view.index_copy_(0, index, rows)
            return self._mark(lane.stream)

    def gather(self, slots: Sequence[int], block_ids: Sequence[int], groups: Sequence[int]) -> Callable[[], object]:
        lane = self._outbound
        with self._on(lane):
            for group, pairs, staging in _by_group(slots, block_ids, groups, lane):
                # Without the zeros, the rest of another tenant's block would end up in this one's file.
                padding = slice(self._used_bytes[group], None)
                if not self._staged:
                    for cache, host in self._arrays[group]:
                        for slot, block_id in pairs:
                            host[slot] = cache[block_id]
                    self._host_array[[slot for slot, _ in pairs], padding] = 0
                    continue
                index, runs = self._plan(pairs)
                for view, rows in self._split(group, staging):
                    rows.copy_(view[index])
                staging[:, padding].zero_()
                for staged, host in runs:
                    self._host[host].copy_(staging[staged], non_blocking=True)
            return self._mark(lane.stream)

    def _lane(self, batch_blocks: int) -> _Lane:
        shape = (batch_blocks if self._staged else 0, self.block_bytes)
        stream = torch.cuda.Stream(self._device) if self._cuda else None
        return _Lane(stream, torch.empty(shape, dtype=torch.uint8, device=self._device))

    @contextmanager
    def _on(self, lane: _Lane) -> Iterator[None]:
        # The engine may have made its tensors in inference mode, which is set per thread.
        with torch.inference_mode(), ExitStack() as stack:
            if self._cuda:
                # A new thread starts on device 0, where it would open a context of its own.
                torch.cuda.set_device(self._device)
                stack.enter_context(torch.cuda.stream(lane.stream))
            yield

    def _mark(self, stream: Any) -> Callable[[], object]:
        if stream is None:
            return lambda: None
        wait: Callable[[], object] = stream.record_event().synchronize
        return wait

    def _plan(self, pairs: _Pairs) -> tuple[torch.Tensor, list[tuple[slice, slice]]]:
        """The block ids on the device, and each run of neighbouring slots as its rows in staging and in the host."""
        index = torch.tensor([block for _, block in pairs], device="cpu", pin_memory=self._cuda)
        starts = [i for i in range(len(pairs)) if not i or pairs[i][0] != pairs[i - 1][0] + 1]
        runs = [
            (slice(start, end), slice(pairs[start][0], pairs[start][0] + end - start))
            for start, end in zip(starts, [*starts[1:], len(pairs)], strict=True)
        ]
        return index.to(self._device, non_blocking=True), runs

    def _split(self, group: int, rows: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Pair each view of a group's cache with its columns of `rows`, shaped alike."""
        offset = 0
        for view in self._views[group]:
            columns = rows[:, offset : offset + _row_bytes(view)]
            yield view, columns.view(view.dtype).unflatten(1, view.shape[1:])
            offset += _row_bytes(view)


def _by_group(
    slots: Sequence[int], block_ids: Sequence[int], groups: Sequence[int], lane: _Lane
) -> Iterator[tuple[int, _Pairs, torch.Tensor]]:
    """Each group in a batch, with its slots and block ids in slot order, and its rows of the staging buffer."""
    start = 0
    for group, items in groupby(sorted(zip(groups, slots, block_ids, strict=True)), key=lambda item: item[0]):
        pairs = [(slot, block_id) for _, slot, block_id in items]
        yield group, pairs, lane.staging[start : start + len(pairs)]
        start += len(pairs)


def _inner_order(layer: torch.Tensor) -> list[int]:
    return sorted(range(1, layer.dim()), key=lambda dim: -layer.stride(dim))


def _pages(layer: torch.Tensor, num_blocks: int) -> torch.Tensor:
    """The layer as bytes, with the engine's blocks first and the rest in memory order."""
    if layer.dim() < 2 or layer.shape[0] % num_blocks or layer.stride(-1) != 1:
        raise UnsupportedError(f"a layer of shape {tuple(layer.shape)} is not {num_blocks} blocks of plain rows")
    # A backend may cut each block into several smaller ones of its own.
    ordered = layer.permute(0, *_inner_order(layer)).view(torch.uint8)
    return ordered.view(num_blocks, -1, *ordered.shape[1:])


def _fuse(pages: list[torch.Tensor]) -> list[torch.Tensor]:
    """One `[blocks, layers, ...]` view if the layers are evenly spaced in memory. It does not keep them alive."""
    first = pages[0]
    step = pages[1].data_ptr() - first.data_ptr() if len(pages) > 1 else 0
    even = step > 0 and all(
        page.data_ptr() == first.data_ptr() + position * step
        and (page.shape, page.stride()) == (first.shape, first.stride())
        for position, page in enumerate(pages)
    )
    if not even:
        return pages
    shape = (first.shape[0], len(pages), *first.shape[1:])
    strides = (first.stride(0), step, *first.stride()[1:])
    # vLLM's growable CUDA cache gives each layer a storage of its own within one range of addresses. The gaps
    # between them are not mapped, and no element of this view lies in one.
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    storage = torch._C._construct_storage_from_data_pointer(first.data_ptr(), first.device, span)
    return [first.new_empty(0).set_(storage, 0, shape, strides)]


def _widen(views: list[torch.Tensor]) -> list[torch.Tensor]:
    """View the bytes as the widest integers that their alignment allows, since kernels move one element a thread."""
    spans = [n for view in views for n in (view.data_ptr(), view.storage_offset(), view.shape[-1], *view.stride()[:-1])]
    dtype = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}[math.gcd(8, *spans)]
    return [view.view(dtype) for view in views]


def _row_bytes(view: torch.Tensor) -> int:
    return int(math.prod(view.shape[1:]) * view.element_size())
