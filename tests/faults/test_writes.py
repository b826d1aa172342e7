import itertools
import resource
import sys

import pytest

from tests.faults.traffic import POLICY, Agent, Receipts, assert_whole
from tests.support.faults import FlakyDatabase
from tests.support.process import LONG, Server, eventually


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
def test_a_failure_of_the_nth_write_loses_nothing_that_was_acknowledged(start, upstream, tmp_path, lasting):
    for nth in itertools.count(1, 1 if LONG else 6):
        receipts, agent, settings = Receipts(upstream), Agent("writer"), {"data_dir": tmp_path / str(nth)}
        database = FlakyDatabase(settings["data_dir"])
        rig = start(settings, database, **POLICY)
        failing = database.writes + nth
        database.fails = (lambda number, at=failing: number >= at) if lasting else failing.__eq__
        for _ in range(30 if LONG else 12):
            assert agent.request(rig).status_code == 200, f"write {nth}"
        reached = database.writes >= failing
        rig = start(settings, **POLICY)
        assert_whole(rig, [agent], receipts.pages)
        assert agent.request(rig).headers["x-memex-action"] == "paged"
        assert_whole(rig, [agent], receipts.pages)
        if not reached:
            break
    assert nth > 10 and receipts.pages
    print(f"{nth - 1} writes")


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process as Linux does")
@pytest.mark.parametrize("room_bytes", range(0, 60_000, 1_999) if LONG else [9_001])
def test_a_disk_that_fills_up_mid_write_degrades_and_recovers(tmp_path, upstream, room_bytes):
    """The kernel cuts a write short at the limit and refuses the next, as it does on a full disk."""
    receipts, agent = Receipts(upstream), Agent("full")
    with Server(tmp_path, upstream.url, defaults=POLICY) as server:
        for _ in range(10):
            agent.request(server)
        size = max(path.stat().st_size for path in server.data_dir.glob("archive.*") if path.suffix != ".duckdb")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size + room_bytes, resource.RLIM_INFINITY))
        eventually(lambda: agent.request(server).headers.get("x-memex-degraded", "").count("archive"), 60)
        assert {agent.request(server).status_code for _ in range(5)} == {200}
        assert 'memex_degraded_total{part="archive"}' in server.http.get("/metrics").text
        if room_bytes % 2:
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        else:
            server.kill()
            server.start()
            assert_whole(server, [agent], receipts.pages)
        assert "archive" not in agent.request(server).headers.get("x-memex-degraded", "")
        eventually(lambda: agent.request(server).headers["x-memex-action"] == "paged", 120)
        server.kill()
        server.start()
        assert agent.acknowledged == agent.history
        assert_whole(server, [agent], receipts.pages)
