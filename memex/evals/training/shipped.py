"""Fits every weight that Memex ships, and writes them into the source tree.

    python -m memex.evals.training.shipped DATA

`DATA` holds the folders named below. The conversations in `HELD_OUT` are left out, and so are LoCoMo and PrefEval,
whose licences forbid commercial use.
"""

import json
import math
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize
from sklearn.linear_model import LogisticRegression

from memex.config.loader import build_config
from memex.config.recall import IndexSettings, RecallPolicy
from memex.config.schema import Policy
from memex.engine.engine import Engine
from memex.evals.recall import datasets
from memex.evals.recall.datasets import Conversation
from memex.evals.training.network import Lists
from memex.evals.training.occasions import Occasion, generated, occasions, pool_of
from memex.policies import keep, recall
from memex.policies.learned import format_1
from memex.policies.learned.inputs import sigmoid
from memex.policies.recall import gate
from memex.policies.recall.kinds import Classifier
from memex.policies.recall.ranking import Candidates, LinearReranker, Weights, log_odds
from memex.policies.situation import Situation
from memex.search import Memory
from memex.search.models.encoder import OnnxEncoder, locate

Seen = tuple[Occasion, Candidates]

_SETS = ("recall-sets/realmem.json", "recall-sets/longmemeval.json", "beam/100K", "longmemeval")
_LOGS = ("agent-logs", "mini-swe-agent")
HELD_OUT = {("realmem", "3"), ("longmemeval", "4"), ("BEAM 100K", "15"), ("BEAM 100K", "17"), ("BEAM 100K", "19")}
_WORTH = {"realmem": 4.0, "preferences": 1.5, "LongMemEval": 0.7, "planted": 0.7}
"""Of one question, where not 1. Ongoing work is what the other sets lack."""
_AT_ONCE = Policy(window_tokens=4000, tools=False, recall=RecallPolicy(budget_tokens=1800))
_BY_TURN, _CRAMPED = (Policy(window_tokens=size, tools=False) for size in (32_000, 12_000))
_SET = {"context": 3.0, "surroundings": 1.0, "dated": 3.0, "named_speaker": 2.0, "first_person": 0.5}
_SET |= {"corrects_match": 1.2, "standing": 1.5}
"""These are not fitted. The data has few dates, no chat between people, and labels that count an outdated value as
much as its correction."""
_SEARCH_START = {
    "match": 3.8,
    "coverage": 1.4,
    "cosine": 0.9,
    "either": 2.6,
    "dated": 1.6,
    "standing": 1.5,
    "bias": 0.0,
}
_PENALTY = 0.6
_NEEDY_SHARE = 0.25
"""The gate is fitted as if so many of a chat's turns needed recall."""


def collect(memory: Memory, chats: Sequence[Conversation], policy: Policy) -> Iterator[Seen]:
    for chat in chats:
        # The first question on a history waits for all of its vectors.
        memory.candidates(pool_of(chat), Situation("Anything?"))
        for occasion in occasions(chat, policy, by_turn=policy is not _AT_ONCE):
            found = memory.candidates(occasion.pool, occasion.situation)
            if found and not found.matches.in_view[found.pages].all():
                yield occasion, found


def fit_ranker(seen: Sequence[Seen], start: Weights, names: Sequence[str]) -> Weights:
    """The weights near `start` under which each question's evidence is likeliest among its candidates."""
    rows, odds, wanted = [], [], []
    for occasion, found in seen:
        evidence, away = occasion.question.evidence if occasion.question else (), ~found.matches.in_view[found.pages]
        if (useful := np.isin(found.pages, evidence)[away]).any():
            rows.append(np.stack([found.features[name] for name in names], axis=1)[away])
            odds.append(log_odds(start, found.features)[away])
            wanted.append(useful * _WORTH.get(occasion.conversation.dataset, 1) / len(evidence))
    table, base, shares = (np.concatenate(part).astype(np.float32) for part in (rows, odds, wanted))
    lists = Lists(names, table, shares, np.zeros_like(base), np.array(list(map(len, rows))))

    def objective(change: Any) -> tuple[float, Any]:
        loss, slope = lists.loss(base + table @ change.astype(np.float32))
        return loss + _PENALTY * change @ change / 2, slope @ table + _PENALTY * change

    change = minimize(objective, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    # A softmax fixes no level. This one makes the confidences add up to the number of useful pages.
    level = brentq(lambda shift: sigmoid(base + table @ change + shift).sum() - np.count_nonzero(shares), -30, 30)
    changes = {**dict(zip(names, change.tolist(), strict=True)), "bias": level}
    return {name: round(start.get(name, 0) + changes.get(name, 0), 2) for name in {**start, **changes}}


def is_needy(occasion: Occasion, found: Candidates) -> bool | None:
    """None for a question whose evidence is in view, which says nothing either way."""
    if occasion.question is None:
        return False
    return None if found.matches.in_view[list(occasion.question.evidence)].all() else True


def fit_gate(seen: Sequence[Seen], ranker: Weights) -> Weights:
    """Each source counts by the root of its size, among the turns that need recall and among the others."""
    known = [(one, found, needy) for one, found in seen if (needy := is_needy(one, found)) is not None]
    rows = [gate.evidence(one.situation, found, LinearReranker(ranker).confidence(found)) for one, found, _ in known]
    groups = [(one.conversation.dataset, needy) for one, _, needy in known]
    sizes = Counter(groups)
    labels = np.array([group[1] for group in groups])
    worth = np.array([_WORTH.get(group[0], 1) / math.sqrt(sizes[group]) for group in groups])
    worth *= np.where(labels, _NEEDY_SHARE / worth[labels].sum(), (1 - _NEEDY_SHARE) / worth[~labels].sum()) * len(
        worth
    )
    model = LogisticRegression(C=0.5, max_iter=500).fit([list(row.values()) for row in rows], labels, worth)
    fitted: Mapping[str, float] = {
        **dict(zip(rows[0], model.coef_[0].tolist(), strict=True)),
        "bias": model.intercept_[0],
    }
    return {name: round(float(value), 2) for name, value in fitted.items()}


def fit(memory: Memory, chats: Sequence[Conversation]) -> dict[str, Weights]:
    asked = list(collect(memory, chats, _AT_ONCE))
    names = [name for name in asked[0][1].features if name not in _SET]
    ranker = fit_ranker(asked, format_1.WEIGHTS | _SET, names)
    search = fit_ranker(asked, _SEARCH_START, [name for name in _SEARCH_START if name in names])
    turns = list(collect(memory, [chat for chat in chats if chat.dataset != "LongMemEval"], _BY_TURN))
    # The larger window holds most of what ongoing work needs, which would leave the gate few such turns to learn from.
    turns += collect(memory, [chat for chat in chats if chat.dataset == "realmem"], _CRAMPED)
    return {"ranker": ranker, "search": search, "gate": fit_gate(turns, ranker)}


def fit_recall(chats: Sequence[Conversation], index: Mapping[str, Any]) -> dict[str, Weights]:
    with TemporaryDirectory(prefix="memex-") as folder:
        config = build_config({"data_dir": Path(folder), "index": {**index, "catch_up_s": 3600, "hot_mib": 4096}})
        with closing(Engine(config)) as engine:
            return fit(engine.memory, chats)


def write_recall(data: Path) -> None:
    encoder, folder = (
        OnnxEncoder(IndexSettings(), *locate(IndexSettings(), download=True)),
        Path(recall.__file__).parent,
    )
    np.savez(folder / "kinds.npz", encoder=encoder.name, **asdict(Classifier.fit(encoder.encode)))
    chats = [chat for name in _SETS for chat in datasets.load(data / name) if (chat.dataset, chat.name) not in HELD_OUT]
    chats += generated([chat for chat in chats if chat.dataset == "longmemeval"])
    by_words = fit_recall(chats, {"encoder": None})
    weights = fit_recall(chats, {}) | {f"{name}_by_words": by_words[name] for name in ("ranker", "gate")}
    (folder / "weights.json").write_text(json.dumps(weights, indent=1) + "\n")


def write_keep_score(data: Path) -> None:
    target = Path(keep.__file__).with_name("score.json")
    command = ["train", "--keep-score", *(str(data / name) for name in _LOGS), "--no-promote", "--save", str(target)]
    subprocess.run([sys.executable, "-m", "memex", *command], check=True)


if __name__ == "__main__":
    write_recall(Path(sys.argv[1]))
    write_keep_score(Path(sys.argv[1]))
