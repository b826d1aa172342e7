"""`memex train --keep-score`, from logs and from the archive."""

import json
import random

import pytest

from memex.errors import BadInput
from tests.engine.test_thread import TASK, call, source
from tests.evals.commands import as_json, run
from tests.support.chat import post, user


def agent(seed):
    """It edits the last function of a file that it read long before, which the shipped score holds to be unlikely."""
    rng, history = random.Random(seed), [user(f"{TASK} {seed}")]
    for n in range(30):
        history += call("read", {"path": f"src/f{n}.py"}, source(f"f{n}", 45) + source(f"last{n}", 1))
        if n >= 12:
            old = f"key=weight_of_last{n - 12})[: limit + 0]"
            edit = {"path": f"src/f{n - 12}.py", "old": old, "new": f"key={rng.randrange(99)})"}
            history += call("edit", edit, "ok")
    return history


def test_a_score_fitted_on_the_archive_is_promoted_and_serves(start, upstream, tmp_path):
    rig, data = start(window_tokens=64_000), tmp_path / "data"
    for seed in range(3):
        post(rig, agent(seed))
    result = as_json("train", "--keep-score", "--data-dir", data)
    assert result["promoted"] and result["runs"] == 3
    assert result["kept"]["fitted"] > max(result["kept"]["rule"], result["kept"]["current"])
    kept = []
    for number, keep in enumerate(({}, {"model": result["path"]})):
        post(start(window_tokens=16_000, keep=keep), agent(9), {"x-memex-session": str(number)})
        kept.append(upstream.seen[-1].text.partition("<memex-files>")[2].partition("</memex-files>")[0])
    assert kept[1].count("weight_of_last") > kept[0].count("weight_of_last"), kept


def test_one_run_is_too_few_and_a_broken_score_costs_no_request(start, upstream, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(agent(1)))
    with pytest.raises(BadInput, match="needs two agent runs"):
        run("train", "--keep-score", tmp_path / "run.json", "--data-dir", tmp_path / "data")
    reply = post(start(window_tokens=8000, keep={"model": str(tmp_path / "run.json")}), agent(1))
    assert reply.headers["x-memex-degraded"] == "keep" and "<memex-files>" in upstream.seen[-1].text


def test_a_score_that_the_first_release_fitted_still_serves(start, upstream, tmp_path):
    weights = {
        "bias": -3.07,
        "age": -0.47,
        "length": -0.37,
        "output": -0.91,
        "short": -1.84,
        "top": 0.41,
    }
    (tmp_path / "old.json").write_text(json.dumps({"weights": weights}))
    post(start(window_tokens=16_000, keep={"model": str(tmp_path / "old.json")}), agent(1))
    assert "\n-- lines 1-" in upstream.seen[-1].text
