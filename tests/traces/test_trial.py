"""A share of sessions that is active while the rest stay in shadow mode."""

import random

import pytest

from memex.evals.harness.scripted import Say
from memex.traces import trial
from tests.support.chat import assistant, long_chat, post, step, strict, user
from tests.traces.traffic import report_of, usage

FILE = "\n".join(f"line {number} of a file that the agent reads twice" for number in range(9))


def test_a_session_keeps_its_group_across_restarts_and_when_the_share_grows(start):
    def active(share, turns):
        rig = start(mode="shadow", active_share=share)
        chats = [([user(f"Chat {n}"), *[assistant("OK."), user("More.")] * turns], {}) for n in range(12)]
        chats += [([user(f"Edit {turns}")], {"x-memex-session": f"s{n}"}) for n in range(12)]
        return {n for n, chat in enumerate(chats) if post(rig, *chat).headers["x-memex-action"] != "shadow"}

    first = active(0.3, 0)
    assert first and first == active(0.3, 1) < active(0.7, 2) < set(range(24))
    assert sum(trial.is_active(0.1, "tenant", str(n)) for n in range(10_000)) == pytest.approx(1000, abs=100)


def test_the_report_compares_the_groups_on_all_that_was_billed(start, upstream):
    """Paged agents here take a step more, and read a file again: no ledger line shows what that costs."""
    rig, counts = start(mode="shadow", active_share=0.5), {"paged": 0, "shadow": 0}
    upstream.script = strict(lambda seen: Say(usage=usage(2000, 0, output=100)), check_schema=False)
    for number in range(14):
        history, named = [*long_chat(16), user(f"Task {number}")], {"x-memex-session": f"s{number}"}
        action = post(rig, history, named).headers["x-memex-action"]
        counts[action] += 1
        for name in "ab" if action == "paged" else "a":
            history += step(name, FILE)
            post(rig, history, named)
    found = report_of(rig)
    (row,) = found["trials"]
    assert row["sessions"] == {"active": counts["paged"], "shadow": counts["shadow"]}
    assert (row["steps"]["active"], row["steps"]["shadow"], row["rereads"]["difference"]) == (3, 2, 1)
    assert row["cost"]["active"] == pytest.approx(1.5 * row["cost"]["shadow"]) and row["cost"]["low"] > 0
    assert found["modes"]["shadow"]["requests"] == 2 * counts["shadow"]
    assert found["policies"] == [{"tenant": "default", "mode": "shadow", "active_share": 0.5, "window_tokens": 2000}]


def test_a_session_that_a_larger_share_makes_active_still_counts_once_in_its_first_group(start, upstream):
    upstream.script = lambda _: Say("A reply of some length, with no usage. " * 5)
    rows = []
    for share, turns in ((0.2, (0, 1, 2)), (0.9, (3,))):
        rig = start(mode="shadow", active_share=share)
        for number in range(12):
            for count in turns:
                history = [user(f"Chat {number}"), *[assistant("OK."), user("More.")] * count]
                post(rig, history, {"x-memex-session": f"s{number}"})
        rows += report_of(rig)["trials"]
    first, row = rows
    assert row["sessions"] == first["sessions"] and row["switched"] > 0
    assert row["steps"]["active"] == row["steps"]["shadow"] == 4 and row["output_counted"] == 48


@pytest.mark.parametrize("sizes", [(6, 6), (20, 180)])
def test_the_interval_covers_the_true_difference_about_95_times_in_100(sizes):
    rng = random.Random(1)
    rows = [trial.compare(*([rng.gammavariate(4, 1) for _ in range(size)] for size in sizes)) for _ in range(600)]
    assert 0.92 <= sum(row["low"] <= 0 <= row["high"] for row in rows) / len(rows) <= 0.98
    assert trial.compare([1.0] * 4, [2.0] * 9)["low"] is None
