"""The planner with real stores for two ranks. What vLLM makes of its answers is in test_real_vllm.py."""

from collections import Counter
from types import SimpleNamespace

import pytest

from memex.kvbridge import planner as planner_module
from memex.kvbridge.groups import Group, Kind, Layout
from memex.kvbridge.jobs import Load, Report, Save
from memex.kvbridge.planner import Planner
from tests.kvbridge.rig import chain, content, until

TOKENS = 16
LAYOUT = Layout([Group(Kind.FULL, TOKENS)], TOKENS)
KEYS = chain(("a", 8))


class Engine:
    size = 100

    def __init__(self, rig, **options):
        self.ranks = [rig(rank=rank, min_prefix_tokens=4 * TOKENS, **options) for rank in (0, 1)]
        self.planner = Planner(self.ranks[0].settings, [rank.store.namespace for rank in self.ranks], LAYOUT, self)
        self.references = Counter()
        self.evicted = set()
        self.tables = {}

    def retain(self, block_ids):
        self.references += Counter(block_ids)

    def release(self, block_ids):
        self.references -= Counter(block_ids)

    def evict(self, keys):
        self.evicted.update(keys)

    def add(self, keys=KEYS, params=None, salt="salt", extra_tokens=1, adapter=None):
        request = SimpleNamespace(
            request_id=str(len(self.tables)),
            cache_salt=salt,
            kv_transfer_params=params,
            lora_request=adapter,
            block_hashes=keys,
            num_tokens=len(keys) * TOKENS + extra_tokens,
            num_computed_tokens=0,
            num_in_flight_tokens=0,
            num_preemptions=0,
        )
        table = self.tables[request.request_id] = [100 * len(self.tables) + i for i in range(len(keys))]
        for rank in self.ranks:
            rank.device.cache.update({block: content(key, rank.rank) for block, key in zip(table, keys, strict=True)})
        self.planner.add(request)
        return request

    def lookup(self, request, native_blocks=0):
        return self.planner.lookup(request.request_id, native_blocks * TOKENS)

    def admit(self, request, load_tokens=0):
        self.planner.admit(request.request_id, lambda: [self.tables[request.request_id]], load_tokens)

    def step(self, *requests):
        return self.planner.step({each.request_id: 1 for each in requests}, {}, lambda name: [self.tables[name]])

    def finish(self, request):
        return self.planner.finish(request.request_id, [self.tables[request.request_id]])

    def drain(self, jobs=None):
        jobs = self.step() if jobs is None else jobs
        for rank in self.ranks:
            rank.store.submit(jobs)

        def done():
            self.planner.absorb(sum((rank.store.poll().report for rank in self.ranks), Report()))
            return not self.planner.pending_jobs

        until(done)

    def serve(self, keys=KEYS, **options):
        request = self.add(keys, **options)
        self.admit(request)
        self.drain(self.step(request))
        request.num_computed_tokens = request.num_tokens
        self.finish(request)
        self.drain()


@pytest.fixture
def engine(rig):
    return Engine(rig)


def test_only_the_remainder_of_a_native_hit_is_loaded(engine):
    engine.serve()
    request = engine.add(chain(("a", 6), ("b", 4)))
    assert engine.lookup(request, native_blocks=2) == 4 * TOKENS
    engine.admit(request, 4 * TOKENS)
    [job] = engine.step()
    assert isinstance(job, Load)
    assert (job.blocks.keys, job.blocks.block_ids) == (KEYS[2:6], engine.tables[request.request_id][2:6])


def test_the_last_token_is_left_to_compute(engine):
    engine.serve()
    assert engine.lookup(engine.add(extra_tokens=0)) == 7 * TOKENS


def test_short_prefixes_are_neither_saved_nor_loaded(engine):
    engine.serve(KEYS[:3])
    assert engine.ranks[0].folder.blocks() == []
    engine.serve()
    assert engine.lookup(engine.add(KEYS[:3])) == 0
    assert engine.lookup(engine.add(KEYS[:4]), native_blocks=3) == TOKENS


def test_a_hit_ends_where_any_rank_lacks_its_shard(engine):
    engine.serve()
    assert all(all(rank.load(KEYS)) for rank in engine.ranks)
    engine.ranks[1].path(KEYS[5]).unlink()
    assert engine.lookup(engine.add()) == 5 * TOKENS


def test_the_ram_tier_serves_without_a_disk_tier(rig):
    engine = Engine(rig, disk_blocks=0, ram_blocks=6)
    engine.serve()
    request = engine.add()
    assert engine.lookup(request) == engine.planner.ram_tokens(request.request_id) == 6 * TOKENS


def test_a_failed_load_is_not_tried_again_until_a_preemption(engine):
    engine.serve()
    request = engine.add()
    engine.admit(request, engine.lookup(request))
    engine.planner.loads_ended([request.request_id])
    assert engine.lookup(request) == 0
    request.num_preemptions += 1
    assert engine.lookup(request) == 8 * TOKENS


def test_requests_with_one_prefix_wait_for_one_load(engine):
    engine.serve()
    first, second = engine.add(), engine.add()
    engine.admit(first, engine.lookup(first))
    assert engine.lookup(second) is None
    engine.planner.loads_ended([first.request_id])
    assert engine.lookup(second, native_blocks=8) == 0


def test_only_blocks_whose_steps_are_over_are_saved(engine):
    request = engine.add()
    engine.admit(request)
    request.num_computed_tokens = 5 * TOKENS  # A native hit on blocks that this very step fills.
    assert engine.step(request) == []
    request.num_computed_tokens, request.num_in_flight_tokens = 8 * TOKENS, 2 * TOKENS + 1
    assert [job.blocks.keys for job in engine.step(request)] == [KEYS[:5]]
    request.num_in_flight_tokens = 0
    assert [(job.blocks.keys, job.blocks.depths) for job in engine.step(request)] == [(KEYS[5:], [5, 6, 7])]


def test_a_request_aborted_during_its_load_saves_nothing(engine):
    engine.serve()
    request = engine.add()
    request.num_computed_tokens = engine.lookup(request)
    engine.admit(request, request.num_computed_tokens)
    engine.finish(request)
    assert not any(isinstance(job, Save) for job in engine.step())


def test_blocks_stay_retained_until_every_rank_has_copied_them(engine):
    request = engine.add()
    engine.admit(request)
    engine.step(request)
    request.num_computed_tokens = request.num_tokens
    engine.finish(request)
    [job] = engine.step()
    engine.planner.absorb(Report(copied=[job.job_id]))
    assert list(engine.references) == engine.tables[request.request_id]
    engine.planner.absorb(Report(copied=[job.job_id]))
    assert not engine.references and not engine.planner.retains_blocks


def test_queues_are_bounded(engine, monkeypatch):
    monkeypatch.setattr(planner_module, "MAX_LOADS", 1)
    engine.serve()
    engine.serve(other := chain(("b", 8)))
    engine.admit(first := engine.add(), engine.lookup(first))
    assert engine.lookup(engine.add(other)) is None
    for _ in range(20):
        engine.admit(request := engine.add())
        engine.step(request)
        request.num_computed_tokens = request.num_tokens
        engine.finish(request)
    assert engine.references.total() <= engine.size // 2 + len(KEYS)
    assert engine.planner.counts["dropped_blocks"] == 20 * len(KEYS) - engine.references.total()


def test_forget_answers_after_the_purge_and_stops_saves_in_flight(engine):
    hints = {"memex": {"session": "s", "epoch": 0}}
    engine.serve(params=hints)
    engine.admit(running := engine.add(chain(("b", 8)), hints))
    engine.step(running)
    order = engine.add([], {"memex": {"forget": ["s"]}})
    assert engine.lookup(order) is None
    engine.drain()
    assert engine.finish(order) == {"memex": {"forgotten": True}}
    running.num_computed_tokens = running.num_tokens
    engine.finish(running)
    engine.drain()
    assert engine.ranks[0].folder.blocks() == []
    assert engine.evicted == set(KEYS)


def test_forget_under_another_salt_deletes_nothing(engine):
    engine.serve(params={"memex": {"session": "s", "epoch": 0}})
    engine.add([], {"memex": {"forget": ["s"]}}, salt="another")
    engine.drain()
    assert engine.lookup(engine.add()) == 8 * TOKENS


def test_a_reset_hides_the_blocks_at_once_and_then_deletes_them(engine):
    engine.serve()
    engine.planner.reset()
    assert engine.lookup(engine.add()) == 0
    engine.drain()
    assert engine.ranks[0].folder.blocks() == []
    engine.serve()
    assert engine.lookup(engine.add()) == 8 * TOKENS


@pytest.mark.parametrize(
    "hints",
    [
        "text",
        {"session": 5, "forget": "x"},
        {"session": "../../x\0\ud83d", "epoch": -1},
        {"session": "s", "epoch": 2**300},
        {"session": "s", "epoch": "1"},
        {"forget": [None, {}, b"bytes"]},
    ],
)
def test_malformed_hints_do_not_disturb_a_request(engine, hints):
    engine.serve(params={"memex": hints})
    assert engine.lookup(engine.add()) == 8 * TOKENS


def test_a_request_with_an_adapter_waits_for_every_ranks_label_and_is_hashed_under_them(engine):
    def salted(*labels):
        request = engine.add(list(KEYS), adapter=SimpleNamespace(lora_int_id=1, lora_path="tuned"))
        request.update_block_hashes = lambda: request.block_hashes.extend(chain((request.cache_salt, 8)))
        assert [job.path for job in engine.step()] == ["tuned"]
        for label in labels:
            assert engine.lookup(request) is None
            engine.planner.absorb(Report(labels=[(request.request_id, label)]))
        assert engine.lookup(request) == 0
        return request.block_hashes

    engine.serve()
    assert salted("a", "b") == salted("b", "a") != salted("a", "c")
