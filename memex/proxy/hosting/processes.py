"""Runs several worker processes behind one socket. The parent process only supervises them."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from memex.errors import MemexError

logger = logging.getLogger(__name__)

_TICK_S = 0.2
_RESTART_S = 1.0


def supervise(count: int, work: Callable[[], None], stop_accepting: Callable[[], None]) -> None:
    """Keep `count` processes at `work`, which must be picklable, until SIGINT or SIGTERM. They get SIGHUP too."""
    context, stopping = multiprocessing.get_context("spawn"), False
    processes: list[BaseProcess] = []

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True

    def reload(number: int, _: object) -> None:
        for process in processes:
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    try:
        while not stopping:
            if len(processes) < count and hasattr(signal, "SIGHUP"):
                # A new process inherits the ignored SIGHUP, so the signal cannot kill it before it sets a handler.
                signal.signal(signal.SIGHUP, signal.SIG_IGN)
            while len(processes) < count:
                processes.append(context.Process(target=_run, args=(work,), name="memex-worker"))
                processes[-1].start()
            if hasattr(signal, "SIGHUP"):
                signal.signal(signal.SIGHUP, reload)
            wait([process.sentinel for process in processes], _TICK_S)
            for ended in [process for process in processes if not process.is_alive() and not stopping]:
                logger.error("a worker ended; starting another", extra={"pid": ended.pid, "status": ended.exitcode})
                processes.remove(ended)
                time.sleep(_RESTART_S)
    finally:
        stop_accepting()
        started = [process for process in processes if process.pid]
        for process in started:
            process.terminate()
        for process in started:
            process.join()


def _run(work: Callable[[], None]) -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=follow_parent, name="memex-parent", daemon=True).start()
    try:
        work()
    except MemexError as error:
        logger.error("a worker could not start", extra={"cause": str(error)})
        sys.exit(1)
