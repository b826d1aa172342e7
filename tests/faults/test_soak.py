import itertools
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from starlette.responses import HTMLResponse

from memex.evals.harness.scripted import Say, stream
from tests.faults.traffic import Agent, assert_whole
from tests.proxy.test_relaying import CHUNK, drip
from tests.support.process import LONG, Server, eventually

SECONDS = 600 if LONG else 4


def usage(pid):
    """Resident MiB and open files."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * 4096 / 2**20, len(list(Path(f"/proc/{pid}/fd").iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mixed_faults_leak_no_memory_and_no_file_handles(tmp_path, upstream):
    rng, names, end, requests = random.Random(3), itertools.count(), float("inf"), itertools.count()

    def unreliable(seen):
        upstream.seen.clear()
        if seen.json["model"] == "abandoned":
            return drip()[0]
        faults = [HTMLResponse("<h1>Bad gateway</h1>", 502), stream([CHUNK]), drip()[0]]
        return rng.choice(faults) if rng.random() < 0.05 else Say()

    def work():
        while time.monotonic() < end:
            agent = Agent(f"soak{next(names)}")
            for _ in itertools.takewhile(lambda _: time.monotonic() < end, range(40)):
                next(requests)
                with suppress(httpx.TransportError):
                    assert agent.request(server).status_code in (200, 502, 504)
            body = {"model": "abandoned", "messages": agent.history, "stream": True}
            with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
                next(response.iter_raw())
        return agent

    upstream.script = unreliable
    # Small caps, so that the caches are full long before the half-way mark.
    settings = {
        "upstreams": {"main": {"base_url": upstream.url, "read_timeout_s": 1}},
        "defaults": {"window_tokens": 3000},
        "storage": {"cache_mib": 16},
        "index": {"encoder": None, "hot_mib": 16},
    }
    with Server(tmp_path, upstream.url, **settings) as server, ThreadPoolExecutor(4) as pool:
        end, samples = time.monotonic() + SECONDS, []
        workers = [pool.submit(work) for _ in range(4)]
        while time.monotonic() < end:
            samples.append(usage(server.process.pid))
            time.sleep(SECONDS / 100)
        assert_whole(server, [worker.result() for worker in workers], ())
        eventually(lambda: server.http.get("/memex/v1/status").json()["open_requests"] == 0)
        files_after = usage(server.process.pid)[1]
    fifth = max(1, len(samples) // 5)
    memory = [round(statistics.median(mib for mib, _ in samples[at : at + fifth])) for at in range(0, 5 * fifth, fifth)]
    most_files = max(files for _, files in samples)
    print(f"{next(requests)} requests; MiB by fifth: {memory}; open files: at most {most_files}, then {files_after}")
    assert max(most_files, files_after) < 64
    # A short run ends while the caches, 32 MiB in all, are still filling. A long one has filled them by half-way.
    assert memory[-1] < 1.1 * memory[2] + (0 if LONG else 32)
    assert "Traceback" not in server.log.read_text()
