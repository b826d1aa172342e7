"""Lets commands queue for the embedded archive, which only one process can open at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from memex.store.log.duck import FILE_NAME

_PATIENCE_S = 30


@contextmanager
def turn(data_dir: Path) -> Iterator[None]:
    """Wait until other short-lived users of the archive have finished, and make later ones wait for this block.

    A command holds this lock while it has the archive open, and a starting server holds it until it has published its
    address. Both are brief, so waiting is better than failing with "in use". The lock is only advisory: after
    `_PATIENCE_S` the block runs anyway, as it must when one command of a pipeline is blocked by another.
    """
    lock = filelock.FileLock(data_dir / "turn.lock", timeout=_PATIENCE_S, mode=0o600, thread_local=False)
    if (data_dir / FILE_NAME).exists():
        with suppress(OSError):  # This includes a timeout. Opening the archive will report any other fault.
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
