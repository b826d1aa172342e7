"""When an eviction pays, from sizes alone."""

from dataclasses import replace

from memex.config.model_specs import ModelSpec
from memex.evals.replay import lengths
from memex.policies import timing
from memex.policies.timing import Account, Load, Moment

CLAUDE = ModelSpec(cache_read=0.05, cache_write=1.25, cache_life_s=300)
WARM = Moment(CLAUDE, 1, Load(121_000, 120_000), Load(121_000, 120_000), 40_000, 1000, Account(9e5, 9e5, 0, 19_000))


def test_the_price_is_the_new_views_write_less_the_old_views_read():
    assert WARM.evicted() == Load(60_000, 40_000)
    assert timing.price(WARM, WARM.evicted()) == (20_000 * 1.25 + 2000) - (1250 + 6000)
    assert timing.payback_requests(WARM, WARM.evicted()) == 7


def test_a_warm_cache_waits_for_the_rent_and_for_the_account():
    def pays(**account):
        return timing.pays(replace(WARM, account=replace(WARM.account, **account)), WARM.evicted())

    assert not pays(rent=10_000) and pays(rent=60_000) and not pays(rent=60_000, direct=1e5, spent=1e5)


def test_a_cold_cache_evicts_at_once_unless_there_is_little_to_drop():
    cold = replace(WARM, direct=Load(121_000), extended=Load(121_000), account=Account())
    assert timing.pays(cold, cold.evicted()) and timing.payback_requests(cold, cold.evicted()) == 0
    assert not timing.pays(cold, cold.evicted(110_000))


def test_an_upstream_with_no_cache_and_a_long_context_tier_both_bring_it_on():
    assert timing.pays(replace(WARM, spec=ModelSpec(cache_read=1)), WARM.evicted())
    tiered = CLAUDE.model_copy(update={"long_context_tokens": 100_000, "long_context_input": 5})
    assert timing.pays(replace(WARM, spec=tiered), WARM.evicted())


def test_the_memory_tools_wait_behind_a_large_preamble_until_they_are_cheap():
    assert not timing.affords_tools(WARM, WARM.evicted())
    assert timing.affords_tools(replace(WARM, preamble_tokens=9000), WARM.evicted())
    assert timing.affords_tools(replace(WARM, account=Account(9e6, 5e6)), WARM.evicted())
    cold = replace(WARM, direct=Load(121_000), extended=Load(121_000))
    assert timing.affords_tools(cold, cold.evicted())


def test_a_session_known_by_its_lengths_saves_when_long_and_is_left_alone_when_short():
    def session(count):
        return [(10 * n, 38_000 + 1500 * n, 300, (36_500 + 1500 * n) * (n > 0)) for n in range(count)]

    short, long = (lengths.simulate(CLAUDE, 38_000, session(count)) for count in (20, 300))
    assert (short.evictions, short.spent) == (0, short.direct)
    assert long.spent < 0.6 * long.direct and long.worst <= 1.05
