"""The benchmarks of load, and the promise that time is linear in any text."""

import asyncio
import re

import pytest

from memex.evals.bench import growth, pressure
from memex.evals.bench.growth import Hostile, Subject
from tests.support.process import LONG

long = pytest.mark.skipif(not LONG, reason="a benchmark; set MEMEX_TEST_LONG")


def test_the_walk_finds_patterns_and_scanners_that_take_every_hostile_text():
    subjects = {subject.name: subject for subject in growth.subjects()}
    assert {"memex.policies.quoting.defuse()", "memex.search.secrets.redact()"} <= subjects.keys()
    assert Hostile("<", " ") in subjects["memex.policies.quoting.defuse()"].texts
    assert sum(not name.endswith("()") for name in subjects) > 80
    for subject in subjects.values():
        for hostile in subject.texts[:: len(subject.texts) // 10]:
            subject.read(hostile.text(60))


@long
def test_a_quadratic_pattern_is_told_from_a_linear_one():
    texts = [Hostile("", "a"), Hostile("<", " ")]
    quadratic, linear = (
        growth.measure(Subject(source, re.compile(source).search, texts), 1000)
        for source in (r"<\s*/?\s*memex", r"<\s*+/?\s*+memex")
    )
    assert linear.growth < growth.MOST_GROWTH < quadratic.growth and quadratic.piece == " "


@long
def test_time_is_linear_in_any_text():
    assert [each for each in growth.run(5000, print) if each.growth > growth.MOST_GROWTH] == []


@long
def test_the_benchmarks_of_fairness_and_memory_run():
    waits = asyncio.run(pressure.fairness(pressure.SMOKE, print))
    assert waits["ratio"]["mean_ms"] == waits["beside_many"]["mean_ms"] / waits["beside_one"]["mean_ms"] > 0
    assert asyncio.run(pressure.memory(pressure.SMOKE, print))["peak_rise_mib"] > 0
