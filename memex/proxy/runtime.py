"""Settings of the interpreter and the allocator, for a process that does nothing but serve."""

import asyncio
import ctypes
import gc
import sys
import time
from collections.abc import Callable

from memex.proxy.hosting import machine

# The event loop needs the interpreter several times for one chunk, and waits this long for a busy worker each time.
_SWITCH_S = 0.001
_YOUNG_OBJECTS, _YOUNG_PASSES, _NEVER = 2000, 3, 2**31 - 1
_TICK_S = 5.0
_QUIET_CPU_S = 0.02 * _TICK_S
_WORTH_CPU_S = 2.0
_OVERDUE_S = 300.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def prepare() -> None:
    """Call before any thread starts."""
    machine.raise_file_limit()
    sys.setswitchinterval(_SWITCH_S)
    # A heap for each worker would keep the holes of the largest body that each has seen.
    _glibc("mallopt", _M_ARENA_MAX, 2)
    # A long history's buffers are reused, instead of being mapped and faulted in for every request.
    _glibc("mallopt", _M_MMAP_THRESHOLD, 32 << 20)
    _glibc("mallopt", _M_TRIM_THRESHOLD, 64 << 20)


def settle() -> None:
    """Call once start-up is over, and then run `collect_when_quiet`."""
    gc.set_threshold(_YOUNG_OBJECTS, _YOUNG_PASSES, _NEVER)
    # Start-up's objects live for ever; scanning them again would only lengthen every pause.
    gc.freeze()
    _trim()


async def collect_when_quiet(open_requests: Callable[[], int]) -> None:
    """A full collection stops every thread, for longer the more is cached.

    Python would start one whenever the heap has grown, which is in the middle of an import. Here it waits for a
    quiet moment, but for no longer than a few minutes.
    """
    cpu = collected_cpu = time.process_time()
    collected = time.monotonic()
    while True:
        await asyncio.sleep(_TICK_S)
        before, cpu = cpu, time.process_time()
        quiet = cpu - before < _QUIET_CPU_S and not open_requests()
        if cpu - collected_cpu < _WORTH_CPU_S:
            collected = time.monotonic()
        elif quiet or time.monotonic() - collected > _OVERDUE_S:
            gc.collect()
            await asyncio.to_thread(_trim)
            collected, collected_cpu = time.monotonic(), time.process_time()


def _trim() -> None:
    """glibc keeps the holes in its heap unless it is asked to give them back."""
    _glibc("malloc_trim", 0)


def _glibc(name: str, *arguments: int) -> None:
    """Does nothing with any other C library."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        getattr(libc, name)(*arguments)
