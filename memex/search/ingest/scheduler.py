"""The background thread that keeps the indexes up with the archive: newest first, under a cap on its CPU."""

import logging
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from cachetools import LRUCache

from memex.config.recall import IndexSettings
from memex.errors import ArchiveDamaged, ArchiveError, NotFound
from memex.policies.pages import Page
from memex.search.disk.base import Mark, VectorStore
from memex.search.health import Health
from memex.search.ingest.job import Job, Phase
from memex.search.ingest.upkeep import Upkeep
from memex.search.scope import Pool, PoolSource, Session
from memex.search.workspaces import NEAR_SESSIONS, REPLY_S, shelf_of

logger = logging.getLogger(__name__)

_TICK_S = 0.25
"""Requests that come within one tick share a job."""
_IDLE_S, _STRETCH_S = 1.0, 0.02
_COMPARE_S = 60
"""How long after a request its tenant is compared with the archive, which by then has the reply as well."""
_RETRY_S, _CALM_S = 60, 600
"""The longest wait after a failure, and how long it takes for failures to be counted from zero again."""
_CLOSE_S = 10
_STEPS_TOGETHER = 16
_HELD_JOBS, _BEGUN_JOBS = 256, 4
"""How many waiting jobs may keep their pages in memory, and how many their place in them."""


class Ingestion:
    """Each turn of its thread does the first of these that is due:

    1. While it waits to retry a store that is down, fill indexes in memory.
    2. Drop the index, if a rebuild was asked for.
    3. Repair the index, if it is broken. It counts as whole once nothing else is left to do.
    4. Compare every tenant with the archive, if a rescan was asked for.
    5. Take one step of the newest job. `job` explains its phases.
    6. Compare a tenant that had a request a while ago.

    Nothing here is durable: after a crash or a failure, comparing marks with the archive finds what is left.
    """

    def __init__(
        self,
        settings: IndexSettings,
        source: PoolSource,
        store: VectorStore,
        health: Health,
        index: Callable[[Job, Sequence[Page]], Iterator[None]],
    ) -> None:
        self._settings, self._source, self._store = settings, source, store
        self._health, self._index = health, index
        self._upkeep = Upkeep(store, settings.cpu_share, self._fail)
        self._lock, self._working = threading.Lock(), threading.Lock()
        self._stop, self._wake, self._hurry = threading.Event(), threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._jobs: OrderedDict[tuple[str, str], Job] = OrderedDict()
        """The last is the next to run."""
        self._begun: deque[Job] = deque()
        self._queued_pages = LRUCache[tuple[str, str], int](_HELD_JOBS)
        """How many pages each recent session had when a request last gave it a job."""
        self._compare_at: dict[str, float] = {}
        self._replying: dict[str, Job] = {}
        """For each tenant, its newest request since it was last compared."""
        self._rescans = self._rescanned = self._rebuilds = self._rebuilt = self._failures = 0
        self._retry_at = self._repaired_at = 0.0
        self._everything = self._mending = False
        self.forgotten: deque[str] = deque(maxlen=256)
        """Requests that were under way must not bring these sessions back."""

    def start(self) -> None:
        if self._thread is None:
            self.rescan()
            self._thread = threading.Thread(target=self._run, name="memex-ingestion", daemon=True)
            self._thread.start()
            self._upkeep.start()

    def close(self) -> None:
        self._stop.set()
        self._wake.set()
        self._hurry.set()
        self._upkeep.stop()
        if self._thread:
            self._thread.join(_CLOSE_S)
        self._store.close()
        self._upkeep.join(_CLOSE_S)

    def rescan(self) -> None:
        """Compare every tenant with the archive."""
        with self._lock:
            self._rescans += 1
        self._wake.set()

    def rebuild(self) -> None:
        """Have the persistent index dropped and made anew, with vectors for even the shortest sessions."""
        self._health.recover("index")
        self._rebuilds += 1
        self._retry_at = 0.0
        self.rescan()
        self.start()

    def backlog(self, *, waiting: bool) -> int:
        """Sessions that are not fully indexed; 1 at least while a comparison, a repair or upkeep is under way.

        For a caller who is `waiting`, nothing is put off: neither a tick, nor the comparisons for the last replies.
        """
        with self._lock:
            jobs, unknown = len(self._jobs), self._rescanned < self._rescans or "index" in self._health.problems
            for tenant in self._replying if waiting else ():
                self._compare_at[tenant] = min(self._compare_at.get(tenant, math.inf), time.monotonic())
                self._wake.set()
                unknown = True
        if waiting and (jobs or unknown) and not self._mending:
            self._hurry.set()
        if waiting:
            self._upkeep.hurry()
        return max(jobs, int(unknown or self._upkeep.pending)) if self._thread else 0

    def observe(self, pool: Pool, paged: bool) -> None:
        if self._thread is None or not pool.pages:
            return
        limit = self._settings.embed_after_tokens
        # A message takes four tokens at least, which bounds the sum.
        hot = paged or 4 * len(pool.pages) >= limit or sum(page.tokens for page in pool.pages) >= limit
        with self._lock:
            self._compare_at.setdefault(pool.tenant, time.monotonic() + _COMPARE_S)
            if hot or pool.workspace is not None:
                job = Job(pool.tenant, pool.session, pool.tree, shelf_of(pool), pool.workspace is not None)
                self._replying[pool.tenant] = job.again()
                if self._may_wait(pool):
                    return
                self._queued_pages[pool.tenant, pool.session] = len(pool.pages)
                old = self._jobs.pop((pool.tenant, pool.session), None)
                if len(self._jobs) < _HELD_JOBS:
                    job.pages, job.hot = pool.pages, hot
                if old and (old.steps or old.successor):
                    old.successor = job
                self._jobs[pool.tenant, pool.session] = old if old and old.successor else job
                self._wake.set()

    def _may_wait(self, pool: Pool) -> bool:
        """Whether this is an agent's step that can be indexed with the next few, which costs much less.

        Nobody else can recall it, and a question in its own session first indexes whatever is missing.
        """
        since = len(pool.pages) - self._queued_pages.get((pool.tenant, pool.session), -_STEPS_TOGETHER)
        return pool.workspace is None and pool.pages[-1].role == "tool" and 0 <= since < _STEPS_TOGETHER

    def forget(self, tenant: str, sessions: Sequence[str], purge: Callable[[], None]) -> None:
        """`purge` empties the caches, while no job can fill them again."""
        with self._working:
            with self._lock:
                for session in sessions:
                    self._jobs.pop((tenant, session), None)
            while self._begun:
                self._begun.pop().steps = None
            purge()
            try:
                self._store.delete(tenant, sessions)
            except Exception as error:  # Once it is repaired, comparing finds the marks that have no session.
                self._fail(error)
        self._upkeep.ask()

    def drop_strays(self, tenant: str) -> tuple[Mapping[str, Mark], Sequence[Session]]:
        """Delete what a failure in the middle of forgetting has left. Returns the marks and sessions that it read."""
        marks, sessions = self._store.marks(tenant), self._source.sessions(tenant)
        if gone := list(marks.keys() - {info.id for info in sessions}):
            self._store.delete(tenant, gone)
        return marks, sessions

    def _compare(self, tenant: str) -> None:
        """Queue, behind all that waits, the sessions whose marks differ from the archive."""
        newest = self._replying.get(tenant)
        marks, sessions = self.drop_strays(tenant)
        jobs, short = list[Job](), list[Job]()
        vectors = self._settings.encoder is not None and "encoder" not in self._health.problems
        for info in sessions:
            mark, in_workspace = marks.get(info.id), info.workspace is not None
            embed = self._everything or in_workspace or info.tokens >= self._settings.embed_after_tokens
            if mark is None or mark.head != info.head or (embed and vectors and not mark.embedded):
                embed = embed or bool(mark and mark.embedded)
                unseen = vectors and not (mark and mark.pages)
                phase = Phase.WORDS if not embed else Phase.WORDS_FIRST if unseen else Phase.VECTORS
                job = Job(tenant, info.id, info.tree, shelf_of(info), in_workspace, phase, info.head)
                (jobs if embed else short).append(job)
        # Short chats are searched straight from the archive for as long as all of it fits in memory.
        many = len(sessions) > NEAR_SESSIONS or sum(info.tokens for info in sessions) > self._settings.hot_tokens // 2
        jobs += short if many else []
        with self._lock:
            # A job that holds a request's pages lacks the reply, so its session is compared again after it.
            held = any((tenant, job.session) in self._jobs for job in jobs)
            if self._replying.get(tenant) is newest and not held:
                self._replying.pop(tenant, None)
            elif tenant in self._replying:
                self._compare_at.setdefault(tenant, time.monotonic() + _COMPARE_S)
            for job in jobs:
                self._queue_last(job)
        self._upkeep.ask()

    def _steps(self, job: Job) -> Iterator[None]:
        try:
            pages = job.pages if job.pages is not None else self._source.pages_in(job.tenant, job.tree, job.session)
        except NotFound:
            return
        except ArchiveDamaged as error:
            logger.warning("a damaged session is left out of the index", extra={"cause": str(error)})
            return
        if job.head and pages[-1].messages[-1].role != "assistant" and time.time() < pages[-1].time + REPLY_S:
            # The reply may be on its way still, and will not move the head.
            job.head = ""
            with self._lock:
                self._compare_at.setdefault(job.tenant, time.monotonic() + _COMPARE_S)
        yield from self._index(job, pages)

    def _advance(self, job: Job) -> None:
        if job.successor and not (job.steps and job.unsaved):
            self._finish(job, None)
            return
        if job.steps is None:
            job.steps = self._steps(job)
            self._begun.append(job)
            if len(self._begun) > _BEGUN_JOBS:
                self._begun.popleft().steps = None
        try:
            done = next(job.steps, True)
        except Exception:
            if job.hot and job.phase is Phase.VECTORS:
                self._begun.remove(job)
                job.steps, job.phase = None, Phase.MEMORY_ONLY
            else:
                # It may be the cause, so all the others get their turn first.
                self._finish(job, job.again())
            raise
        self._upkeep.ask()
        if done:
            self._finish(job, job.next_phase())

    def _finish(self, job: Job, again: Job | None) -> None:
        key = job.tenant, job.session
        if job in self._begun:
            self._begun.remove(job)
        with self._lock:
            if self._jobs.get(key) is not job:
                return
            if job.successor:
                self._jobs[key] = job.successor
            else:
                del self._jobs[key]
                if again:
                    self._queue_last(again)

    def _queue_last(self, job: Job) -> None:
        if self._jobs.setdefault((job.tenant, job.session), job) is job:
            self._jobs.move_to_end((job.tenant, job.session), last=False)

    def _work(self) -> bool:
        """Do one piece of work. False if there was none."""
        now = time.monotonic()
        if now < self._retry_at:
            return self._work_in_memory()
        if (rebuilds := self._rebuilds) > self._rebuilt:
            self._store.clear()
            self._health.recover("index")
            self._rebuilt, self._everything, self._mending = rebuilds, True, False
        elif "index" in self._health.problems and not self._mending:
            self._repair(now)
        elif (asked := self._rescans) > self._rescanned:
            for tenant in self._source.tenants():
                self._compare(tenant)
            self._upkeep.ask()
            self._rescanned, self._everything = asked, False
        else:
            with self._lock:
                job = next(reversed(self._jobs.values()), None)
                due = next((tenant for tenant, when in self._compare_at.items() if when <= now), None)
                if due is not None and (job is None or now > self._compare_at[due] + _COMPARE_S):
                    job = None
                    del self._compare_at[due]
            if job:
                self._advance(job)
            elif due is not None:
                self._compare(due)
            else:
                if self._mending and not self._upkeep.pending:
                    self._mending = False
                    self._health.recover("index")
                    logger.info("the index is whole again")
                return False
        return True

    def _work_in_memory(self) -> bool:
        """While the store is down, sessions still get their vectors."""
        with self._lock:
            job = next(reversed(self._jobs.values()), None)
        if job is None or not job.hot:
            return False
        job.phase = Phase.MEMORY_ONLY
        self._advance(job)
        return True

    def _repair(self, now: float) -> None:
        """The first failure is dealt with at once, and those that follow it after ever longer waits."""
        self._failures = self._failures + 1 if now < self._repaired_at + _CALM_S and self._repaired_at else 0
        self._repaired_at, self._mending = now, True
        self._retry_at = now + min(_RETRY_S, 2 ** min(self._failures, 10) / 4 - 0.25)
        self._store.repair()
        self.rescan()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, ArchiveError):
            self._retry_at = time.monotonic() + _IDLE_S
            self.rescan()
        else:
            self._mending = False
            self._health.fail("index", error)
            self._wake.set()

    def _run(self) -> None:
        while not self._stop.is_set():
            began, pause_at, busy = time.thread_time(), time.monotonic() + _STRETCH_S, True
            self._wake.clear()
            with self._working:
                try:
                    # A pause costs as much as indexing a short chat, so several steps share one.
                    while (busy := self._work()) and time.monotonic() < pause_at and not self._stop.is_set():
                        pass
                except Exception as error:  # The thread outlives any fault, and tries again later.
                    if not self._stop.is_set():
                        self._fail(error)
            # The pause also lets whoever waits for the lock have it.
            self._stop.wait(0.001 + (time.thread_time() - began) * (1 / self._settings.cpu_share - 1))
            if not busy and (self._mending or self._wake.wait(_IDLE_S)):
                self._hurry.wait(_TICK_S)
                self._hurry.clear()
