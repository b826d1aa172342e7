"""The threads that do the engine's blocking work, shared out so that no tenant or conversation can take them all.

Work waits on the event loop, where waiting costs nothing. It first waits for its conversation, which would only be
locked against it, and then for its *lane*: a tenant has one for each size of request. So a request waits only behind
those of its own tenant and of about its own size.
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
# Short work mostly waits for the database. Long work holds the interpreter, so more threads would finish it no
# sooner, and each would lengthen every other tenant's wait.
_WIDTHS = {"small": 16, "medium": 3, "large": 2, "unknown": 2, "nobody's": 16}
_SMALL_BYTES, _MEDIUM_BYTES = 128 << 10, 2 << 20
_OPENING_MESSAGES, _OPENING_BYTES = 3, 256

_tenant = ContextVar("tenant", default="")


@contextmanager
def working_for(tenant: str) -> Iterator[None]:
    """Charge this tenant for the work that the current task asks for in the block."""
    token = _tenant.set(tenant)
    try:
        yield
    finally:
        _tenant.reset(token)


def current_tenant() -> str:
    """The tenant that `working_for` has named, or an empty string."""
    return _tenant.get()


class Workers:
    """For use on one event loop."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="memex-worker")
        self._queues: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, work: Callable[[], T], call: Call | None = None) -> T:
        """Run `work` in its turn. Cancelled work that has begun keeps its place until it ends."""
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
    # A guess that reads next to nothing. Two conversations that it takes for one only take turns.
    name = call.caller.session or tuple(
        (len(raw), raw[:_OPENING_BYTES]) for raw in request.messages[:_OPENING_MESSAGES]
    )
    return [((call.tenant, lane, request.user, call.caller.agent, name), 1), ((call.tenant, lane), _WIDTHS[lane])]
