import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.faults.traffic import POLICY, Agent, Receipts, assert_whole
from tests.support.process import LONG, Server, eventually, memex

KILLS = 200 if LONG else 5


def talk_until_killed(agent, server):
    try:
        while True:
            assert agent.request(server).status_code == 200
    except httpx.TransportError:
        pass


def test_a_kill_at_any_moment_loses_nothing_that_was_acknowledged(tmp_path, upstream):
    rng, receipts, checked = random.Random(1), Receipts(upstream), set()
    everyone = [Agent(f"agent{number}") for number in range(4)]
    with Server(tmp_path, upstream.url, defaults=POLICY) as server, ThreadPoolExecutor(4) as pool:
        for kill in range(KILLS):
            if kill % 3 == 2:
                everyone.append(Agent(f"agent{len(everyone)}"))
            agents = everyone[-4:]
            talking = [pool.submit(talk_until_killed, agent, server) for agent in agents]
            if kill == 0:
                eventually(lambda: receipts.pages, 60)
            time.sleep(rng.uniform(0, 0.8))
            server.kill()
            for one in talking:
                one.result()
            server.start()
            assert_whole(server, agents, receipts.pages - checked)
            checked |= receipts.pages
        assert_whole(server, everyone, receipts.pages)
    assert memex("verify", "--data-dir", server.data_dir).returncode == 0
    acknowledged = sum(len(agent.acknowledged) for agent in everyone)
    print(f"{KILLS} kills, {acknowledged} acknowledged messages, {len(checked)} receipts")


def test_a_kill_during_the_first_start_leaves_a_store_that_opens(tmp_path, upstream):
    rng = random.Random(2)
    for attempt in range(20 if LONG else 1):
        (folder := tmp_path / str(attempt)).mkdir()
        server, agent = Server(folder, upstream.url), Agent("first")
        server.spawn()
        deadline = time.monotonic() + 120
        while not list(server.data_dir.glob("*.duckdb")) and time.monotonic() < deadline:
            time.sleep(0.0005)
        time.sleep(rng.choice([0, 0, 0.002, 0.01, 0.03]))
        server.kill()
        with server:
            assert agent.request(server).headers["x-memex-action"] == "passthrough"
            assert_whole(server, [agent], ())
