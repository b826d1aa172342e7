"""The async versions of `Archive`'s methods, which `Archive.aio` returns."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from memex.api.archive import Archive

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(
    method: Callable[Concatenate[Archive, P], T],
) -> Callable[Concatenate["AsyncArchive", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncArchive", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self.archive, *args, **kwargs)

    return call


class AsyncArchive:
    """An archive's methods as coroutines. Each runs in a thread, and goes on to its end if the caller is cancelled."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive

    add = _in_thread(Archive.add)
    window = _in_thread(Archive.window)
    run_tool = _in_thread(Archive.run_tool)
    search = _in_thread(Archive.search)
    page = _in_thread(Archive.page)
    messages = _in_thread(Archive.messages)
    sessions = _in_thread(Archive.sessions)
    facts = _in_thread(Archive.facts)
    pin = _in_thread(Archive.pin)
    pins = _in_thread(Archive.pins)
    unpin = _in_thread(Archive.unpin)
    delete_page = _in_thread(Archive.delete_page)
    forget = _in_thread(Archive.forget)
    erase = _in_thread(Archive.erase)
    close = _in_thread(Archive.close)
