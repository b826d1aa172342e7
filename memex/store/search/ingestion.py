"""The background thread that keeps the indexes up with the archive: newest first, under a cap on its CPU."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from memex.config.recall import IndexSettings
from memex.errors import ArchiveError, NotFound
from memex.policies.pages import Page
from memex.store.search.durable import Batch, Mark, VectorStore
from memex.store.search.health import Health
from memex.store.search.pools import Pool, PoolSource
from memex.store.search.workspaces import shelf_of

if TYPE_CHECKING:
    from memex.store.search.indexer import Indexer

logger = logging.getLogger(__name__)

_TICK_S = 0.25
"""Requests that come within one tick share a job."""
_COMPARE_S = 60
"""How long after a request its tenant is compared with the archive, which by then has the reply as well."""
_WRITE_S, _WRITE_ROWS, _ROWS_WORTH_A_WAIT = 30, 4096, 512
_CLOSE_S = 10
_HELD_JOBS = 256
"""How many waiting jobs may keep their pages in memory."""


@dataclass(slots=True)
class Job:
    tenant: str
    session: str
    tree: str
    shelf: int
    shared: bool
    embed: bool = True
    head: str = ""
    """Set where the pages are read from the archive."""
    pages: Sequence[Page] | None = None
    hot: bool = False
    """Whether the session's own index in memory is to be filled too."""
    steps: Iterator[None] | None = None


class Ingestion:
    """Nothing here is durable: after a crash or a failure, comparing marks with the archive finds what is left."""

    def __init__(
        self,
        settings: IndexSettings,
        source: PoolSource,
        store: VectorStore,
        health: Health,
        indexer: Callable[[], "Indexer"],
    ) -> None:
        self._settings, self._source, self._store, self._health, self._indexer = (
            settings,
            source,
            store,
            health,
            indexer,
        )
        self._lock, self._working = threading.Lock(), threading.RLock()
        self._stop, self._wake = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._jobs: dict[tuple[str, str], Job] = {}
        """The last is the next to run."""
        self._compare_at: dict[str, float] = {}
        self._rescans = self._rescanned = 0
        self._retry_at = self._write_at = 0.0
        self._everything = self._repaired = self._wrote = False
        self._batches: dict[str, Batch] = {}
        self.forgotten: deque[str] = deque(maxlen=256)
        """Requests that were under way must not bring these sessions back."""

    def start(self) -> None:
        if self._thread is None:
            self.rescan()
            self._thread = threading.Thread(target=self._run, name="memex-ingestion", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._wake.set()
        if self._working.acquire(timeout=_CLOSE_S):
            try:
                # The next start redoes a few rows sooner than LanceDB loads.
                if self._wrote or self._rows() >= _ROWS_WORTH_A_WAIT:
                    with self._health.guard("index"):
                        self._write()
                self._store.close()
            finally:
                self._working.release()

    def rescan(self) -> None:
        """Compare every tenant with the archive."""
        self._rescans += 1
        self._wake.set()

    def rebuild(self) -> None:
        """Drop the persistent index and make it anew, with vectors for even the shortest sessions."""
        with self._working:
            self._store.clear()
            self._health.recover("index")
            self._everything, self._repaired = True, False
            self._abandon()
            self.rescan()
        self.start()

    def backlog(self) -> int:
        """Sessions that are not fully indexed. Whoever asks is waiting, so the next write is not put off."""
        with self._lock:
            waiting = {
                *self._jobs,
                *((tenant, name) for tenant, batch in self._batches.items() for name in batch.marks.copy()),
            }
            unknown = self._rescanned < self._rescans or self._retry_at > 0
        if waiting:
            self._write_at = 0.0
            self._wake.set()
        return max(len(waiting), unknown) if self._thread else 0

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
                if len(self._jobs) < _HELD_JOBS:
                    job.pages, job.hot = pool.pages, hot
                self._jobs.pop((pool.tenant, pool.session), None)
                self._jobs[pool.tenant, pool.session] = job
                self._wake.set()

    def forget(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str], purge: Callable[[], None]) -> None:
        """`purge` empties the caches, while no job can fill them again."""
        self.forgotten.extend(sessions)
        with self._working:
            with self._lock:
                for session in sessions:
                    self._jobs.pop((tenant, session), None)
            self._abandon()
            purge()
            try:
                self._delete(tenant, sessions, page_ids)
            except Exception as error:  # What cannot be purged row by row goes as a whole.
                self._health.fail("index", error)
                self._store.clear()
                self._health.recover("index")
            self.rescan()

    def _delete(self, tenant: str, sessions: Sequence[str], page_ids: Sequence[str]) -> None:
        # A reply that was regenerated is in no history, so the archive does not name it.
        replies = [row.id for row in self._store.owned(tenant, sessions) if row.last]
        self._store.delete(tenant, sessions, [*page_ids, *replies])

    def _abandon(self) -> None:
        """Drop the rows that wait. Jobs under way have lost some of theirs, so they begin again."""
        with self._lock:
            self._batches = {}
            for job in self._jobs.values():
                job.steps = None

    def _compare(self, tenant: str) -> None:
        """Queue, behind all that waits, the sessions whose marks differ from the archive."""
        marks: dict[str, Mark] = dict(self._store.marks(tenant))
        sessions = self._source.sessions(tenant)
        # Marks without a session are what a crash in the middle of forgetting leaves.
        if gone := list(marks.keys() - {info.id for info in sessions}):
            rows = self._store.owned(tenant, gone)
            self._delete(tenant, gone, [row.id for row in rows if self._source.page(tenant, row.id) is None])
            marks = dict(self._store.marks(tenant))
        jobs, short = list[Job](), list[Job]()
        vectors = self._settings.encoder is not None and "encoder" not in self._health.problems
        for info in sessions:
            mark, shared = marks.get(info.id), info.workspace is not None
            embed = self._everything or shared or info.tokens >= self._settings.embed_after_tokens
            if mark is None or mark.head != info.head or (embed and vectors and not mark.embedded):
                embed = embed or bool(mark and mark.embedded)
                (jobs if embed else short).append(
                    Job(tenant, info.id, info.tree, shelf_of(info), shared, embed, info.head)
                )
        # Short chats are searched straight from the archive for as long as all of it fits in memory.
        jobs += short if sum(info.tokens for info in sessions) > self._settings.hot_tokens // 2 else []
        with self._lock:
            behind = {(tenant, job.session): job for job in reversed(jobs) if (tenant, job.session) not in self._jobs}
            self._jobs = behind | self._jobs

    def _steps(self, job: Job) -> Iterator[None]:
        try:
            pages = job.pages if job.pages is not None else self._source.pages(job.tenant, job.session)
        except NotFound:
            return
        with self._lock:
            batch = self._batches.setdefault(job.tenant, Batch())
        yield from self._indexer().run(job, pages, batch)

    def _rows(self) -> int:
        return sum(len(batch.words) + len(batch.pages) // 4 + len(batch.marks) for batch in self._batches.values())

    def _write(self) -> None:
        for tenant, batch in self._batches.items():
            if batch.marks or batch.pages:
                self._store.write(tenant, batch)
                self._wrote = True
                self._health.recover("index")
                for rows in (batch.pages, batch.links, batch.words, batch.vectors, batch.marks):
                    rows.clear()
        self._write_at = time.monotonic() + _WRITE_S

    def _work(self) -> bool:
        """Do one piece of work. False if there was none."""
        now = time.monotonic()
        if "index" in self._health.problems and not self._repaired:
            self._repaired = True
            if self._store.repair():
                logger.warning("rebuilding the index from the archive")
                self._health.recover("index")
                self._abandon()
                self._retry_at = now
        if now >= self._retry_at and (self._retry_at or self._rescanned < self._rescans):
            asked = self._rescans
            for tenant in self._source.tenants():
                self._compare(tenant)
            self._rescanned, self._retry_at, self._everything = asked, 0.0, False
        with self._lock:
            job = next(reversed(self._jobs.values()), None)
            due = next((tenant for tenant, when in self._compare_at.items() if when <= now), None)
        if self._rows() >= _WRITE_ROWS or (job is None and self._rows() and (now >= self._write_at or due)):
            self._write()
            self._store.upkeep(idle=job is None)
        elif job:
            job.steps = job.steps or self._steps(job)
            if next(job.steps, True):
                self._finish(job)
        elif due is not None:
            with self._lock:
                del self._compare_at[due]
            self._compare(due)
        else:
            self._store.upkeep(idle=True)
            return False
        return True

    def _finish(self, job: Job) -> None:
        with self._lock:
            if self._jobs.get((job.tenant, job.session)) is job:
                del self._jobs[job.tenant, job.session]

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, ArchiveError):
            self._health.fail("index", error)
        self._retry_at = time.monotonic() + _COMPARE_S
        self._abandon()
        with self._lock:
            # What fills an index in memory is still of use; the one job that may be the cause is not tried again.
            self._jobs = {key: job for key, job in list(self._jobs.items())[:-1] if job.hot}

    def _run(self) -> None:
        self._write_at = time.monotonic() + _WRITE_S
        while True:
            began, busy = time.thread_time(), True
            self._wake.clear()
            with self._working:
                if self._stop.is_set():
                    return
                try:
                    busy = self._work()
                except Exception as error:  # The thread outlives any fault, and tries again later.
                    self._fail(error)
            # The pause also lets whoever waits for the lock have it.
            self._stop.wait(0.001 + (time.thread_time() - began) * (1 / self._settings.cpu_share - 1))
            if not busy:
                self._wake.wait(_WRITE_S / 4)
                self._stop.wait(_TICK_S)
