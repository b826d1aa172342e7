"""The thread that has the persistent index merged and purged, beside ingestion and out of every request's way."""

import threading
import time
from collections.abc import Callable

from memex.search.disk.base import VectorStore

_TICK_S = 0.2
_REST, _LOOK_S = 30, 2
"""After looking for what is due, it rests this many times as long, up to this many seconds."""


class Upkeep:
    def __init__(self, store: VectorStore, cpu_share: float, failed: Callable[[Exception], None]) -> None:
        self._store, self._cpu_share, self._failed = store, cpu_share, failed
        self._wake, self._stop, self._hurry = threading.Event(), threading.Event(), threading.Event()
        self._working = False
        self._thread = threading.Thread(target=self._run, name="memex-upkeep", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._wake.set()
        self._hurry.set()

    def hurry(self) -> None:
        """Somebody waits, so it takes no rest but that which its share of the CPU demands."""
        if self.pending:
            self._hurry.set()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def ask(self) -> None:
        """Something may be due."""
        self._wake.set()

    @property
    def pending(self) -> bool:
        return self._wake.is_set() or self._working

    def _run(self) -> None:
        while self._wake.wait() and not self._stop.is_set():
            self._working, cpu_s, began = True, 0.0, time.thread_time()
            self._wake.clear()
            try:
                cpu_s = self._store.upkeep()
            except Exception as error:  # The thread outlives any fault; ingestion repairs, and asks again.
                if not self._stop.is_set():
                    self._failed(error)
            self._working = False
            rest_s = _TICK_S + min(_LOOK_S, (time.thread_time() - began) * _REST)
            self._hurry.clear()
            if not self._stop.wait(cpu_s * (1 / self._cpu_share - 1)):
                self._hurry.wait(rest_s)
