"""Starting and stopping the process that writes segments."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from memex.search.disk.base import BrokenIndex

_ONE_THREAD = dict.fromkeys(("LANCE_CPU_THREADS", "RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
COMMAND = (sys.executable, "-P", "-m", "memex.search.disk.builder")


class BuilderProcess:
    """Runs `builder` once for each merge. Another thread may `stop` it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def merge(self, plan: dict[str, Any]) -> dict[str, Any]:
        """What `builder.merge` returns."""
        with tempfile.TemporaryDirectory(dir=plan["folder"], ignore_cleanup_errors=True) as scratch:
            env = os.environ | _ONE_THREAD | {"TMPDIR": scratch, "PYTHONPATH": str(Path(__file__).parents[3])}
            pipe = subprocess.PIPE
            with self._lock:
                if self._closed:
                    raise BrokenIndex("the index is closed")
                # In a session of its own, Ctrl-C is not for it. It ends when its input does.
                process = self._process = subprocess.Popen(
                    COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=env, start_new_session=True
                )
            with process:
                assert process.stdin and process.stdout
                process.stdin.write(json.dumps(plan).encode() + b"\n")
                process.stdin.flush()
                lines = process.stdout.read().decode(errors="replace").splitlines() or [""]
                process.wait()
        if process.returncode:
            raise BrokenIndex(f"building a segment failed with status {process.returncode}: {lines[-1]}")
        return dict(json.loads(lines[-1]))

    def stop(self, *, for_good: bool = False) -> None:
        with self._lock:
            self._closed |= for_good
            if process := self._process:
                process.kill()
                process.wait()
