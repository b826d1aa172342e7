"""Several cache groups, in a small model of vLLM's scheduler that frees and reuses blocks as early as vLLM may."""

import itertools
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from memex.kvbridge.groups import Group, Kind, Layout, Place, group_key
from memex.kvbridge.jobs import Load
from memex.kvbridge.planner import Planner
from tests.kvbridge.rig import chain, content, until

HASH = 4
FULL = Group(Kind.FULL, 4)
WINDOW = Group(Kind.WINDOW, 4, lambda tokens: max(0, tokens - 9))
RECURRENT = Group(Kind.RECURRENT, 8, lambda tokens: tokens - 1)
CHUNKED = Group(Kind.WINDOW, 4, lambda tokens: tokens // 16 * 16)
LAYOUTS = {
    "window": [FULL, WINDOW],
    "recurrent": [RECURRENT, RECURRENT, FULL],
    "no full attention": [WINDOW],
    "all kinds": [WINDOW, FULL, RECURRENT, CHUNKED],
}


class Engine:
    """It has no prefix cache of its own. A block that nobody holds is overwritten at once."""

    size = 10_000

    def __init__(self, rig, groups):
        self.rig, self.layout = rig(min_prefix_tokens=0), Layout(groups, HASH)
        self.planner = Planner(self.rig.settings, [self.rig.store.namespace], self.layout, self)
        self.holders, self.ids, self.memory = Counter(), itertools.count(1), self.rig.device.cache

    def retain(self, block_ids):
        assert all(self.holders[block_id] for block_id in block_ids), "retained after it was freed"
        self.holders.update(block_ids)

    def release(self, block_ids):
        self.holders.subtract(block_ids)
        self.memory.update({block_id: bytes(8192) for block_id in block_ids if not self.holders[block_id]})

    def cached(self, block_hash, group):
        return None

    def evict(self, keys):
        pass

    def serve(self, hashes, prompt_tokens, chunk=8, preempt_at=None, **fields):
        """Run a request to the end of its hashes. Returns the tokens loaded for it, checked block by block."""
        request = SimpleNamespace(request_id=str(next(self.ids)), cache_salt=None, kv_transfer_params=None)
        vars(request).update(lora_request=None, block_hashes=hashes, num_preemptions=0, shared_prefix_boundary=0)
        vars(request).update(
            num_tokens=prompt_tokens, num_prompt_tokens=prompt_tokens, num_in_flight_tokens=0, **fields
        )
        self.planner.add(request)
        loaded = self._admit(request)
        while (done := request.num_computed_tokens) < len(hashes) * HASH:
            if preempt_at is not None and done >= preempt_at and not request.num_preemptions:
                self.release([block_id for table in self.tables for block_id in table if block_id])
                request.num_preemptions, request.num_tokens = 1, max(prompt_tokens, done + 1)
                self._run({}, {})
                self._admit(request)
                continue
            # As vLLM does, a chunk ends at the prompt's last boundary.
            stops = [self.layout.align(prompt_tokens - 1), prompt_tokens, self.layout.align(done) + chunk]
            self._step(request, min(stop for stop in stops if stop > done) if done < prompt_tokens else done + 1)
        self.planner.finish(request.request_id, self.tables)
        self.release([block_id for table in self.tables for block_id in table if block_id])
        self._run({}, {})
        assert not +self.holders
        return loaded

    def _admit(self, request):
        request.num_computed_tokens, self.tables = 0, [[] for _ in self.layout.groups]
        tokens = self.planner.lookup(request.request_id, 0)
        self._allocate(tokens, tokens)
        self.planner.admit(request.request_id, lambda: self.tables, tokens)
        request.num_computed_tokens = tokens
        self._run({}, {})
        for number, group in enumerate(self.layout.groups):
            for position in group.needed(tokens):
                key = self.layout.key(request.block_hashes, Place(number, position))
                assert self.memory[self.tables[number][position]] == content(key)
        return tokens

    def _allocate(self, done, end):
        for group, table in zip(self.layout.groups, self.tables, strict=True):
            skipped = group.needed(done).start
            self.release([block_id for block_id in table[:skipped] if block_id])
            table[:skipped] = [0] * skipped
            while len(table) * group.block_tokens < end:
                table.append(next(self.ids))
                self.holders[table[-1]] = 1

    def _step(self, request, end):
        done, offers = request.num_computed_tokens, []
        self._allocate(done, end)
        filled = {}
        for number, group in enumerate(self.layout.groups):
            for position in range(done // group.block_tokens, end // group.block_tokens):
                place, block_id = Place(number, position), self.tables[number][position]
                if group.kind is not Kind.RECURRENT or self.layout.end_tokens(place) == end:
                    filled[block_id] = content(self.layout.key(request.block_hashes, place))
                    if group.kind is Kind.RECURRENT and end == self.layout.align(request.num_prompt_tokens - 1):
                        offers.append((number, block_id, end))
        self._run({request.request_id: end - done}, {request.request_id: offers})
        self.memory.update(filled)
        request.num_computed_tokens = end

    def _run(self, scheduled, offers):
        jobs = self.planner.step(scheduled, offers, lambda _: self.tables)
        loads = {job.request_id for job in jobs if isinstance(job, Load)}
        self.planner.loads_ended(loads)
        self.rig.store.submit(jobs)

        def done():
            progress = self.rig.store.poll()
            assert not progress.failed_loads and not progress.counts["save_errors"]
            loads.difference_update(progress.loaded)
            self.planner.absorb(progress.report)
            return not loads and not self.planner.pending_jobs

        until(done)


@pytest.mark.parametrize("groups", LAYOUTS.values(), ids=LAYOUTS)
def test_each_turn_resumes_with_exact_blocks_from_no_earlier_than_the_last_prompts_end(rig, groups):
    engine, rng = Engine(rig, groups), random.Random(len(groups))
    for chat in range(3):
        hashes, last_prompt, length = chain((str(chat), 40)), 1, 0
        for _ in range(3):
            prompt = length + rng.randrange(1, 40)
            length = -(-(prompt + rng.randrange(8)) // HASH) * HASH
            preempt_at = rng.choice([None, rng.randrange(length)])
            loaded = engine.serve(hashes[: length // HASH], prompt, rng.choice([8, 24]), preempt_at)
            assert engine.layout.align(last_prompt - 1) <= loaded < prompt
            last_prompt = prompt


def test_a_window_is_stored_only_at_the_prompts_end_and_where_prompts_part(rig):
    engine, hashes = Engine(rig, [FULL, WINDOW]), chain(("a", 40))
    engine.serve(hashes, 158, shared_prefix_boundary=40)
    assert all(engine.rig.on_disk(hashes))
    windows = engine.rig.on_disk([group_key(block_hash, 1) for block_hash in hashes])
    assert [position for position, stored in enumerate(windows) if stored] == [7, 8, 9, *range(35, 40)]
    assert engine.serve(chain(("a", 20), ("b", 2)), 88) == 40


def test_a_hit_falls_back_to_the_last_place_where_every_group_is_whole():
    layout = Layout([FULL, WINDOW, RECURRENT], HASH)
    stored = {Place(0, p) for p in range(15)} | {Place(1, p) for p in range(20)} | {Place(2, p) for p in (1, 4, 6, 8)}

    def hit(native=0, most=100, without=None):
        return layout.longest_hit(native, most, (stored - {without}).__contains__)

    assert hit() == 56  # The state at 72 lies behind the last full-attention block.
    assert hit(most=55) == hit(without=Place(1, 11)) == hit(without=Place(0, 12)) == 40
    assert hit(without=Place(1, 10)) == 56
    assert hit(native=48, without=Place(1, 11)) == 56  # That part of the window is in the engine's own hit.
    assert hit(native=48, without=Place(2, 6)) == 48
    assert layout.to_load(48, 56) == [(0, 12), (0, 13), (1, 12), (1, 13), (2, 6)]
