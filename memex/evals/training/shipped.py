"""Fits every weight and threshold that Memex ships, and writes them into the source tree.

    python -m memex.evals.training.shipped DATA

`DATA` holds the folders named below. The conversations in `HELD_OUT` are left out, and so are the held-out planted
facts, and LoCoMo and PrefEval, whose licences forbid commercial use.
"""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from memex.config.loader import build_config
from memex.config.recall import IndexSettings, RecallPolicy
from memex.config.schema import Policy
from memex.engine.engine import Engine
from memex.evals.recall import datasets
from memex.evals.recall.datasets import Conversation
from memex.evals.training import fit_gate, fit_ranking, planting
from memex.evals.training.fit_ranking import ONGOING, Seen
from memex.evals.training.occasions import occasions, pool_of
from memex.evals.training.replies import every_turn
from memex.policies import keep, recall
from memex.policies.recall.kinds import Classifier
from memex.policies.recall.weights import Weights, shipped
from memex.policies.situation import Situation
from memex.search import Memory
from memex.search.models.encoder import OnnxEncoder, locate

_SETS = ("recall-sets/realmem.json", "recall-sets/longmemeval.json", "beam/100K", "longmemeval")
_LOGS = ("agent-logs/*.jsonl", "agent-logs-2/cli-*.jsonl")
"""The logs of agent-logs-2's other project, git-sync, are left out."""
HELD_OUT = {("realmem", "3"), ("longmemeval", "4"), ("BEAM 100K", "15"), ("BEAM 100K", "17"), ("BEAM 100K", "19")}
_BUDGET_TOKENS = 1800
_AT_ONCE = Policy(window_tokens=4000, tools=False, recall=RecallPolicy(budget_tokens=_BUDGET_TOKENS))
_BY_TURN, _CRAMPED = (Policy(window_tokens=size, tools=False) for size in (32_000, 12_000))
_LOG_CHARS, _PLANTED_LOGS = 400_000, 4
_GENERATED = ("planted", "output", "mixed", "remarks")
_REPLIED = (ONGOING, "BEAM 100K")
"""The sets whose replies were written with the earlier turns in mind. The others join unrelated chats."""


def collect(memory: Memory, chats: Iterable[Conversation], policy: Policy, *, by_turn: bool = False) -> Iterator[Seen]:
    """Yield each question with its candidates, and with `by_turn` each other turn of the user too."""
    for chat in chats:
        # The first question on a history waits for all of its vectors.
        memory.candidates(pool_of(chat), Situation("Anything?"))
        for occasion in occasions(chat, policy, by_turn=by_turn):
            found = memory.candidates(occasion.pool, occasion.situation)
            if found and not found.matches.in_view[found.pages].all():
                yield occasion, found


def _misplaced(memory: Memory, asked: Sequence[Seen]) -> Iterator[Seen]:
    """Some of the questions, each put to a conversation far from its own."""
    for at in range(0, len(asked), 4):
        occasion, other = asked[at][0], asked[(at + len(asked) // 2) % len(asked)][0]
        if found := memory.candidates(other.pool, replace(occasion.situation, in_view=frozenset())):
            yield occasion, found


@contextmanager
def _memory(index: Mapping[str, Any]) -> Iterator[Memory]:
    with TemporaryDirectory(prefix="memex-") as folder:
        config = build_config({"data_dir": Path(folder), "index": {**index, "catch_up_s": 3600, "hot_mib": 4096}})
        with closing(Engine(config)) as engine:
            yield engine.memory


def fit_recall(chats: Sequence[Conversation], index: Mapping[str, Any]) -> dict[str, Weights]:
    """The models that rank pages and decide how much to quote, under these settings of `index`."""
    with _memory(index) as memory:
        asked = list(collect(memory, chats, _AT_ONCE))
        replayed = (one for one in chats if one.dataset not in ("LongMemEval", "remarks"))
        turns = list(collect(memory, replayed, _BY_TURN, by_turn=True))
        # The larger window holds most of what ongoing work needs, which would leave the gate few such turns.
        turns += collect(memory, (chat for chat in chats if chat.dataset == ONGOING), _CRAMPED, by_turn=True)
        replied = list(collect(memory, (every_turn(one) for one in chats if one.dataset in _REPLIED), _AT_ONCE))
        public = [one for one in asked if one[0].conversation.dataset not in _GENERATED]
        unrelated = list(_misplaced(memory, public))
    ranker = fit_ranking.fit_ranker(asked, replied)
    gate, limits = fit_gate.fit_gate(turns, unrelated, ranker)
    packer = fit_gate.fit_price(public, ranker, _BUDGET_TOKENS)
    return {"ranker": ranker, "search": fit_ranking.fit_search(asked), "gate": gate, "limits": limits, "packer": packer}


def _ship(weights: Mapping[str, Weights]) -> None:
    """Write these models beside the others. What is fitted next builds on them."""
    path = Path(recall.__file__).with_name("weights.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | weights, indent=1) + "\n")
    shipped.cache_clear()


def _paths(data: Path, patterns: Sequence[str]) -> list[Path]:
    found = [sorted(data.glob(pattern)) or sys.exit(f"{data} has no {pattern}") for pattern in patterns]
    return [path for some in found for path in some]


def _read(data: Path, patterns: Sequence[str]) -> Iterator[Conversation]:
    return (log for path in _paths(data, patterns) for log in datasets.agent_logs(path))


def _opening(log: Conversation) -> Conversation:
    size = sum(total <= _LOG_CHARS for total in accumulate(len(turn.said) for turn in log.turns))
    return replace(log, turns=log.turns[:size])


def write_recall(data: Path) -> None:
    encoder = OnnxEncoder(IndexSettings(), *locate(IndexSettings(), download=True))
    kinds = Classifier.fit(encoder.encode)
    np.savez(Path(recall.__file__).with_name("kinds.npz"), encoder=encoder.name, **asdict(kinds))
    chats = [chat for name in _SETS for chat in datasets.load(data / name) if (chat.dataset, chat.name) not in HELD_OUT]
    logs = sorted(map(_opening, _read(data, _LOGS[:1])), key=lambda log: -len(log.turns))
    results = [[turn.said for turn in log.turns if turn.role == "tool"] for log in logs[:_PLANTED_LOGS]]
    chats += [*planting.generated([chat for chat in chats if chat.dataset == "longmemeval"], results), *logs]
    runs = [chat for chat in chats if chat.dataset == "output"]
    _ship({"sifting": fit_ranking.fit_sifting(runs, encoder, kinds)})
    with _memory({}) as memory:
        _ship(fit_ranking.fit_lines(list(collect(memory, runs, _AT_ONCE))))
    _ship(fit_recall(chats, {}))
    by_words = fit_recall(chats, {"encoder": None})
    _ship({f"{name}_by_words": by_words[name] for name in ("ranker", "gate", "limits")})


def write_subjects(data: Path) -> None:
    with _memory({}) as memory:
        _ship({"subjects": fit_gate.fit_subjects(list(collect(memory, _read(data, _LOGS), _BY_TURN, by_turn=True)))})


def write_keep_score(data: Path) -> None:
    target = Path(keep.__file__).with_name("score.json")
    command = ["train", "--keep-score", *map(str, _paths(data, _LOGS)), "--no-promote", "--save", str(target)]
    subprocess.run([sys.executable, "-m", "memex", *command], check=True)
    target.with_name("score.json.previous").unlink()  # Version control has the earlier one.


if __name__ == "__main__":
    write_recall(Path(sys.argv[1]))
    write_subjects(Path(sys.argv[1]))
    write_keep_score(Path(sys.argv[1]))
