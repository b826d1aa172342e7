"""A bounded queue of work that must not get in the way of requests."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

logger = logging.getLogger(__name__)

Job = Callable[[bool], None]
"""A queued job. Its argument is true if the worker has fallen behind, and the job should then do only what it must."""

_LINGER_S = 0.5
_BEHIND_S = 20.0
_PROMPT_BYTES = 32 << 20
_MAX_BYTES = 512 << 20
_JOB_BYTES = 16 << 10


class Backlog:
    """A queue whose jobs one background thread runs in order, in batches.

    A client's next request often follows its last reply at once, so a job started immediately would compete with it for
    the GIL every time. A batch competes with few requests, and its jobs share one commit.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._jobs: deque[tuple[Job, int, float]] = deque()
        self._held_bytes = self._added = self._done = self._awaited = 0
        self._closing = False
        self._worker = threading.Thread(target=self._work, name="memex-recorder", daemon=True)
        self._worker.start()

    def put(self, job: Job, size_bytes: int) -> bool:
        """Queue a job that holds on to this much memory. False if there is no room for it."""
        with self._changed:
            if self._closing or self._held_bytes > _MAX_BYTES:
                return False
            self._jobs.append((job, size_bytes + _JOB_BYTES, time.monotonic()))
            self._held_bytes += size_bytes + _JOB_BYTES
            self._added += 1
            if len(self._jobs) == 1 or self._held_bytes > _PROMPT_BYTES:
                self._changed.notify_all()
            return True

    def drain(self, timeout_s: float = _BEHIND_S) -> None:
        """Wait for the jobs that are queued now."""
        with self._changed:
            self._awaited = wanted = self._added
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._done >= wanted, timeout_s)

    def close(self) -> None:
        """Finish the queue."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._worker.join()

    def _due(self) -> bool:
        return self._closing or self._awaited > self._done or self._held_bytes > _PROMPT_BYTES

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closing)
                self._changed.wait_for(self._due, _LINGER_S)
                count = len(self._jobs)
            if not count:
                return
            for _ in range(count):
                self._run_next()

    def _run_next(self) -> None:
        job, size_bytes, queued = self._jobs[0]
        try:
            job(time.monotonic() - queued > _BEHIND_S or self._held_bytes > _MAX_BYTES // 2)
        except Exception:  # The worker must survive any fault. Only this record is lost, and no request fails.
            logger.exception("a request was not recorded")
        with self._changed:
            self._jobs.popleft()
            self._held_bytes -= size_bytes
            self._done += 1
            self._changed.notify_all()
