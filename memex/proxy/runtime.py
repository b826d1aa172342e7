"""Tuning of the interpreter and of glibc's allocator, for a process that does nothing but serve.

These settings hold for a whole process, so the middleware, which lives in another program's, uses none of them.
"""

import asyncio
import ctypes
import gc
import os
import sys
import time
from collections.abc import Callable

from memex.proxy.hosting import machine

# To relay one chunk, the event loop takes the GIL several times. Each time it may wait this long for a busy worker.
_SWITCH_S = 0.001
_YOUNG_OBJECTS, _YOUNG_PASSES, _NEVER = 2000, 3, 2**31 - 1
_TICK_S = 5.0
_QUIET_CPU_S = 0.02 * _TICK_S
_WORTH_CPU_S = 2.0
_OVERDUE_S = 300.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def prepare() -> None:
    """Set the limit on open files, the thread switch interval and the allocator. Call before any thread starts."""
    machine.raise_file_limit()
    sys.setswitchinterval(_SWITCH_S)
    # Search multiplies only small matrices. For those, NumPy's own threads would spin on every core and gain nothing.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # With a heap for each worker thread, each heap would stay as large as the largest body that its worker has handled.
    _glibc("mallopt", _M_ARENA_MAX, 2)
    # Keep large buffers in the heap for reuse. By default each request would map its own, and fault every page in.
    _glibc("mallopt", _M_MMAP_THRESHOLD, 32 << 20)
    _glibc("mallopt", _M_TRIM_THRESHOLD, 64 << 20)


def settle() -> None:
    """Turn off automatic full garbage collections. Call once start-up is over, and then run `collect_when_quiet`."""
    gc.set_threshold(_YOUNG_OBJECTS, _YOUNG_PASSES, _NEVER)
    # Start-up's objects live for ever; scanning them again would only lengthen every pause.
    gc.freeze()
    _trim()


async def collect_when_quiet(open_requests: Callable[[], int]) -> None:
    """Run full garbage collections while no request is open, or else after a few minutes. Runs until it is cancelled.

    A full collection stops every thread, for longer the more is cached. Python would start one whenever the heap has
    grown, which is just when a request has brought a long history.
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
    """Return the heap's free memory to the system, which glibc does only when it is asked to."""
    _glibc("malloc_trim", 0)


def _glibc(name: str, *arguments: int) -> None:
    """Call one of glibc's functions. With any other C library this does nothing."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        getattr(libc, name)(*arguments)
