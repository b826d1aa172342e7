"""The salience encoder: trained from an archive's free labels, promoted only if it wins, and served without torch."""

import json
import logging
import random
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from memex.cli.eval import train_encoder
from memex.errors import BadInput, ConfigError
from memex.evals.harness.scripted import tool_call
from memex.evals.recall.scoring import Estimate
from memex.evals.training import promotion, salience
from tests.evals.commands import as_json, config, run
from tests.evals.test_shipped import chat, write
from tests.search.test_learned import ask, cross_encoder
from tests.support.chat import post, user

needs_torch = pytest.mark.skipif(not find_spec("transformers"), reason="the extra `salience` is not installed")
COLOURS = ("orange", "violet")
FLAT = json.dumps({"weights": {"bias": -2, "outline": -30}})
"""A linear score to which every whole function is worth keeping, and none more than another."""


def call(number, name, arguments, result):
    return [
        {"role": "assistant", "content": None, "tool_calls": [tool_call(f"c{number}", name, arguments)]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": result},
    ]


def agent(seed, *, finished=True):
    """It comes back only to functions that say `violet`, which no feature of the linear score can see."""
    rng, history, wanted = random.Random(seed), [user(f"Tidy up project {seed}.")], []
    for file in range(5):
        names = {f"job_{seed}_{file}_{n}": COLOURS[rng.random() < 0.3] for n in range(10)}
        wanted += [name for name, colour in names.items() if colour == "violet"]
        body = "    {0} = load({1}, limit={2}, retries=3, timeout=60, verbose=False)\n"
        text = "\n\n".join(
            f"def {name}():\n" + "".join(body.format(colour, f"{name}_in", n) for n in range(9))
            for name, colour in names.items()
        )
        history += call(len(history), "read", {"path": f"src/f{file}.py"}, text)
    for at in range(8):
        history += call(len(history), "grep", {"pattern": f"todo {at}"}, f"nothing to do {at}\n" * 500)
    for name in wanted if finished else ():
        history += call(len(history), "grep", {"pattern": name}, "No matches found")
    return history


def logs(folder, seeds):
    folder.mkdir()
    for seed in seeds:
        (folder / f"{seed}.json").write_text(json.dumps(agent(seed)))
    return folder


def tiny_bert(folder):
    """An untrained transformer of the real architecture, small enough to train in seconds."""
    import transformers

    folder.mkdir()
    cross_encoder(folder, "violet")
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=4, num_labels=1, initializer_range=0.2, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


def files_kept(start, upstream, model, degraded=None):
    rig = start(window_tokens=14_000, keep={"model": model and str(model)})
    reply = post(rig, agent(99, finished=False), {"x-memex-session": str(model)[-20:]})
    assert reply.headers["x-memex-action"] == ("degraded" if degraded else "paged")
    assert reply.headers.get("x-memex-degraded") == degraded
    return upstream.seen[-1].text.partition("<memex-files>")[2].partition("</memex-files>")[0]


def folder_that_likes(folder, word):
    folder.mkdir()
    cross_encoder(folder, word)
    (folder / "score.json").write_text(FLAT)
    return folder


@needs_torch
def test_an_encoder_learns_what_the_linear_score_cannot_see_and_is_promoted(start, upstream, tmp_path):
    training, base = logs(tmp_path / "train", range(5)), tiny_bert(tmp_path / "base")
    asked = ("--test", logs(tmp_path / "test", range(10, 17)), "--base", base, "--steps", 600)
    (flat := tmp_path / "flat.json").write_text(FLAT)
    settings = config(tmp_path, defaults={"keep": {"model": str(flat)}})
    result = as_json("train", "--encoder", "--keep-score", training, *asked, "--config", settings)
    assert result["promoted"], result["reason"]
    linear, trained = (files_kept(start, upstream, model) for model in (flat, result["path"]))
    assert trained.count("violet") > linear.count("violet")


@needs_torch
def test_a_reranker_that_finds_no_more_is_not_promoted_but_can_be_saved_and_served(start, upstream, tmp_path):
    labelled, saved = write(tmp_path, *(chat(seed, 24) for seed in range(7))), tmp_path / "saved"
    asked = ("--base", tiny_bert(tmp_path / "base"), "--steps", 4, "--held-out", 0.1, "--save", saved)
    result = as_json("train", "--encoder", labelled, *asked, "--config", config(tmp_path))
    assert not result["promoted"] and not Path(result["path"]).exists()
    degraded, scores = ask(start(recall={"reranker": str(saved)}), 40)
    assert scores and not degraded


@needs_torch
def test_too_few_labels_and_a_missing_base_model_are_said_plainly(tmp_path):
    train = ("train", "--encoder", "--keep-score", "--data-dir", tmp_path / "data")
    with pytest.raises(BadInput, match="Too few labels"):
        run(*train, logs(tmp_path / "two", range(1)))
    many = (logs(tmp_path / "many", range(10)), "--base", tmp_path / "nowhere")
    # This comes before any training, for which the base model would have to load.
    with pytest.raises(BadInput, match=r"a decision takes 30 held-out examples .* from 1\. Give more"):
        run(*train, *many, "--test", logs(tmp_path / "one", range(20, 21)))
    with pytest.raises(BadInput, match=r"Cannot load .*nowhere"):
        run(*train, *many, "--no-promote")
    assert not (tmp_path / "data" / "models").exists()


def test_without_torch_the_command_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setattr(train_encoder, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"needs torch: pip install '\.\[salience\]'"):
        run("train", "--encoder", "--data-dir", tmp_path)


def test_an_encoder_chooses_the_files_at_an_eviction(start, upstream, tmp_path):
    kept = [files_kept(start, upstream, folder_that_likes(tmp_path / word, word)) for word in COLOURS]
    assert kept[0].count("violet") < kept[1].count("violet")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("model.onnx", b"not onnx", "is damaged"), ("model.onnx", None, "must hold"), ("score.json", None, "score.json")],
)
def test_with_a_damaged_encoder_the_shipped_score_serves(start, upstream, tmp_path, caplog, name, content, cause):
    folder = folder_that_likes(tmp_path / "encoder", "violet")
    (folder / name).write_bytes(content) if content else (folder / name).unlink()
    assert files_kept(start, upstream, folder, "keep") == files_kept(start, upstream, None) != ""
    (warning,) = [record for record in caplog.records if record.levelno >= logging.WARNING and record.msg != "request"]
    assert cause in warning.cause


def test_serving_imports_no_torch(tmp_path):
    code = "import sys, pathlib; from memex.engine import keep_scores as k; assert k.load(pathlib.Path(sys.argv[1]))"
    folder = folder_that_likes(tmp_path / "encoder", "violet")
    assert not subprocess.run([sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)", folder]).returncode


@pytest.mark.parametrize(
    ("runs", "moments", "gain", "wins"),
    [(5, 90, (4, 1, 7), True), (5, 90, (4, -1, 9), False), (2, 90, (4, 1, 7), False), (5, 9, (4, 1, 7), False)],
)
def test_it_is_promoted_only_for_a_sure_gain_on_enough_runs(runs, moments, gain, wins):
    assert salience.decide(promotion.Comparison(runs, moments, (50, 54), Estimate(*gain), (0, 0)))[0] == wins
