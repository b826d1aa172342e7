"""The fit of the shipped weights, and labelled chats replayed turn by turn."""

import json
import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from memex.config.loader import build_config
from memex.config.schema import Policy
from memex.engine.engine import Engine
from memex.errors import BadInput
from memex.evals.recall import datasets
from memex.evals.training import replies, shipped
from memex.policies.recall import weights
from tests.evals.commands import as_json, config
from tests.support.chat import assistant, prose, user

THINGS = ("kayak", "trumpet", "telescope", "bicycle", "piano", "camera")


def chat(seed, turns):
    rng = random.Random(seed)
    messages = [say(prose(rng, size)) for _ in range(turns) for say, size in ((user, 20), (assistant, 300))]
    for at, thing in enumerate(THINGS, 1):
        messages[4 * at + 1] = assistant(f"{prose(rng, 9)}. Your {thing} is in locker {rng.randrange(999)}.")
    asked = [{"text": f"Where is my {thing}?", "evidence": [4 * at + 1]} for at, thing in enumerate(THINGS, 1)]
    return {"messages": messages, "questions": [asked[0] | {"after": 2 * turns - 10, "kind": "early"}, *asked[1:]]}


def write(folder, *chats):
    (folder / "realmem.json").write_text(json.dumps(chats))
    return folder / "realmem.json"


def test_a_replay_tells_questions_from_other_turns(tmp_path):
    asked = ("eval", "recall", write(tmp_path, chat(1, 40)), "-c", config(tmp_path), "--by-turn", 6000)
    whole, early, other = as_json(*asked)["by_turn"]
    assert (early["questions"], other["questions"]) == (1, 5) and whole["out_of_view"] >= 4
    assert whole["in_request"]["mean"] == whole["came_back"]["mean"] == 100
    assert 15 <= whole["other_turns"] < 30 and whole["tokens_a_turn"] < 200


def test_evidence_must_come_before_its_question(tmp_path):
    with pytest.raises(BadInput, match="no message before its question"):
        datasets.load(write(tmp_path, {"messages": [user("Hi.")], "questions": [{"text": "Eh?", "evidence": [1]}]}))


def test_a_reply_labels_the_page_whose_wording_it_repeats(tmp_path):
    plan = "Buy larch posts from Quillon timber, soak them in linseed oil, and set them in gravel on Friday."
    sample = chat(1, 30)
    sample["messages"][7] = assistant(plan)
    sample["messages"][50:52] = [user("And the garden fence?"), assistant(f"As planned: {plan}")]
    turns = replies.every_turn(datasets.load(write(tmp_path, sample))[0])
    with closing(Engine(build_config({"data_dir": tmp_path, "index": {"encoder": None}}))) as engine:
        turns = replace(turns, questions=tuple(one for one in turns.questions if one.after == 50))
        [(occasion, found)] = shipped.collect(engine.memory, [turns], Policy(window_tokens=4000))
    found = replace(found, pages=np.arange(50))
    weights = replies.drawn_on(occasion, found)
    assert weights.argmax() == 7 and 0.9 < weights[7] <= weights.sum() <= 1.001


def test_the_fit_gives_every_weight_that_ships_and_learns_what_a_question_looks_like(tmp_path):
    [ongoing] = datasets.load(write(tmp_path, chat(1, 50)))
    fitted = shipped.fit_recall([ongoing, replace(ongoing, dataset="facts")], {"encoder": None})
    assert {name: model.keys() for name, model in fitted.items()} == {
        name: weights.shipped(name).keys() for name in ("ranker", "search", "gate", "limits", "packer")
    }
    assert fitted["gate"]["question_mark"] > 0.3
