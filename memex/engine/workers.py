"""The thread pool for the engine's blocking work, shared so that no tenant or conversation can take every thread.

Work queues on the event loop, where waiting holds no thread. It first waits for earlier work on its conversation, whose
lock it would block on anyway. It then waits for a place in its *lane*: each tenant has one lane for each size of
request. So a request waits only behind requests of its own tenant and of about its own size.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakValueDictionary

from memex.engine.turn import Call

T = TypeVar("T")

_THREADS = 48
# How many jobs each lane runs at once. Small requests mostly wait for the database. Large ones hold the GIL, so more
# threads would not finish them sooner, and would slow every other tenant.
_WIDTHS = {"small": 16, "medium": 3, "large": 2, "unknown": 2, "nobody's": 16}
_SMALL_BYTES, _MEDIUM_BYTES = 128 << 10, 2 << 20
_OPENING_MESSAGES, _OPENING_BYTES = 3, 256

_tenant = ContextVar("tenant", default="")


@contextmanager
def working_for(tenant: str) -> Iterator[None]:
    """Within this block, queue the current task's work in this tenant's lanes."""
    token = _tenant.set(tenant)
    try:
        yield
    finally:
        _tenant.reset(token)


def current_tenant() -> str:
    """The tenant that `working_for` has named, or an empty string."""
    return _tenant.get()


class Workers:
    """The thread pool and its queues. Use an instance from one event loop only."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="memex-worker")
        self._queues: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, work: Callable[[], T], call: Call | None = None) -> T:
        """Run `work` in a thread when its turn comes.

        A thread cannot be interrupted, so work that is cancelled after it has started keeps its place until it ends.
        """
        with ExitStack() as places:
            for key, width in _queues_of(call):
                queue = self._queues.get(key) or self._queues.setdefault(key, asyncio.Semaphore(width))
                await queue.acquire()
                places.callback(queue.release)
            running = asyncio.get_running_loop().run_in_executor(self._threads, work)
            held = places.pop_all()
        running.add_done_callback(lambda _: held.close())
        return await asyncio.shield(running)

    def close(self) -> None:
        """Finish the work that is under way, and take no more."""
        self._threads.shutdown()


def _queues_of(call: Call | None) -> list[tuple[Hashable, int]]:
    if call is None:
        lane = "unknown" if (tenant := _tenant.get()) else "nobody's"
        return [((tenant, lane), _WIDTHS[lane])]
    request, size = call.request, len(call.request.body)
    lane = "small" if size <= _SMALL_BYTES else "medium" if size <= _MEDIUM_BYTES else "large"
    # Identify the conversation cheaply, without parsing it. If two are confused, they merely take turns.
    name = call.caller.session or tuple(
        (len(raw), raw[:_OPENING_BYTES]) for raw in request.messages[:_OPENING_MESSAGES]
    )
    return [((call.tenant, lane, request.user, call.caller.agent, name), 1), ((call.tenant, lane), _WIDTHS[lane])]
