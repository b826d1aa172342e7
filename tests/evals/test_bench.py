"""`memex bench`: that it runs and counts what it says. No test looks at how large a timing is."""

import json
import sys

import pytest

from memex.errors import MemexError
from memex.evals.bench import servers, targets
from memex.evals.bench.traffic import TURN_TOKENS, Chat, Writer
from tests.support.chat import size, step, user
from tests.support.process import memex


def test_a_smoke_run_gives_every_figure_for_memex_and_the_relay(tmp_path):
    (tmp_path / "log.json").write_text(json.dumps([user("Fix it."), *step("read", "x = 1"), *step("read", "y = 2")]))
    done = memex("bench", "--smoke", "--json", "--log", tmp_path / "log.json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["figures"]["memex"].keys() == targets.LABELS.keys()
    for figures in result["figures"].values():
        assert figures.pop("stream_errors") == 0
        assert all(value > 0 for value in figures.values())
    assert "CPU at 1k / relay" in {target["name"] for target in result["targets"]}
    assert "--litellm" in done.stderr


def test_a_missing_litellm_is_named_with_the_way_to_install_it(tmp_path):
    done = memex("bench", "--litellm", tmp_path)
    assert done.returncode == 1 and str(tmp_path) in done.stderr and "litellm[proxy]" in done.stderr


async def test_a_server_that_fails_to_start_is_reported_in_its_own_words():
    broken = servers.Contender("peer", lambda place: ([sys.executable, "-c", "exit('no such model')"], {}))
    with pytest.raises(MemexError, match=r"peer has ended with status 1:\nno such model"):
        async with servers.running(broken):
            pass


def test_litellm_gets_none_of_the_users_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    place = servers.Place(tmp_path, 1, "sk-bench", "http://127.0.0.1:2/v1")
    _, environment = servers.litellm(tmp_path / "litellm").launch(place)
    assert "sk-real" not in environment.values() and environment["HOME"] == str(tmp_path)


def test_histories_and_turns_have_their_stated_sizes_and_never_repeat():
    chat = Chat(1, 100_000)
    first = json.loads(chat.ask())
    chat.hear(Writer(2).text(67))
    second = json.loads(chat.ask())
    assert size(first) == pytest.approx(100_000, rel=0.03)
    assert size(second) - size(first) == pytest.approx(TURN_TOKENS, rel=0.1)
    assert len({message["content"] for message in second["messages"]}) == len(second["messages"])


def test_a_target_is_a_ratio_within_the_run_and_needs_both_figures():
    figures = {
        "memex": {"cpu_short_ms": 2, "requests_per_s": 500, "stall_huge_ms": 51, "idle_mb": 100},
        "litellm": {"cpu_short_ms": 8, "requests_per_s": 200},
    }
    assert {each["name"]: (each["value"], each["met"]) for each in targets.judge(figures)} == {
        "CPU at 1k / litellm": (0.25, True),
        "Requests a second / litellm": (2.5, False),
        "Longest stall, ms": (51, False),
    }
