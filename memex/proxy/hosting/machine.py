"""How much memory and how many open files this process may have."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

if sys.platform != "win32":
    import resource

_MOST_FILES = 1 << 20
_MOST_FILES_ON_MACOS = 10_240
_OWN_FILES = 256
"""File descriptors that are set aside for the archive, the index and the log."""
_CGROUP_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def raise_file_limit() -> None:
    """Raise the limit on open files as far as allowed. Many systems start a process with only 256 or 1,024."""
    if sys.platform != "win32":
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (_MOST_FILES, hard, _MOST_FILES_ON_MACOS):
            with suppress(ValueError, OSError):
                if file_limit() < wanted <= _MOST_FILES:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def file_limit() -> int:
    """The most files and sockets that may be open at once."""
    if sys.platform == "win32":
        return _MOST_FILES
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_FILES if soft == resource.RLIM_INFINITY else soft


def most_requests() -> int:
    """How many requests the open files allow: three each, for its client, its upstream and one idle connection."""
    limit = file_limit()
    return max(1, (limit - min(_OWN_FILES, limit // 4)) // 3)


def memory_bytes() -> int:
    """The machine's memory, or less where a container or a `ulimit` allows less."""
    caps = [psutil.virtual_memory().total]
    for path in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            caps.append(int(Path(path).read_text()))
    if sys.platform == "linux":
        # These limits also count memory that is merely reserved, such as thread stacks, so subtract what is taken.
        used = psutil.Process().memory_info()
        for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            if (soft := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                caps.append(max(0, soft - taken))
    return min(caps)
