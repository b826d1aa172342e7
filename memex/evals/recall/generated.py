"""What needs no labelled data: planted facts, the cost of the gate, and the speed of selection."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from statistics import fmean, median
from typing import Any

from memex.config.recall import IndexSettings, RecallPolicy
from memex.evals.harness.cost import Meter
from memex.evals.recall import planted
from memex.evals.recall.planted import Chat, Planted
from memex.evals.recall.scoring import recall_tokens
from memex.evals.recall.stage import WINDOW_TOKENS, Stage
from memex.policies.recall.query import from_situation
from memex.policies.situation import Situation
from memex.search.models.encoder import OnnxEncoder, locate

GATE_WINDOW_TOKENS = 8000
_TIMED_QUESTIONS, _SHORT_WORDS = 100, 10


def facts(stage: Stage, policy: RecallPolicy, sample: Planted) -> dict[str, Any]:
    """Each question is asked on a branch of its own, and again in a row, where it pays for the recall before it."""
    stage.use(policy, GATE_WINDOW_TOKENS)
    size = sum(page.tokens for page in stage.load(sample.messages).pages)
    seen = [(probe, stage.ask(sample.messages, probe.question)) for probe in sample.probes]
    found = [probe for probe, request in seen if probe.answer in request.text]
    history, in_a_row = list(sample.messages), 0
    for probe in sample.probes:
        in_a_row += probe.answer in stage.ask(history, probe.question).text
        history += [{"role": "user", "content": probe.question}, {"role": "assistant", "content": "OK."}]
    return {
        "conversation": sample.name,
        "tokens": size,
        "questions": len(sample.probes),
        "found": len(found),
        "paraphrased": sum(probe.paraphrased for probe in sample.probes),
        "paraphrased_found": sum(probe.paraphrased for probe in found),
        "found_in_a_row": in_a_row,
        "recall_tokens": round(fmean(recall_tokens(request.json["messages"][-1]["content"]) for _, request in seen)),
    }


def gate(stage: Stage, policy: RecallPolicy, name: str, messages: Chat) -> dict[str, Any]:
    """Replay a chat turn by turn. Where no turn needs an old one, each time that recall fires is a false alarm."""
    stage.use(policy, GATE_WINDOW_TOKENS)
    # As in a chat at human speed, the vectors are there before each turn.
    stage.load(messages)
    direct, paged = Meter(), Meter()
    direct_cost = paged_cost = 0.0
    requests = breaks = 0
    sizes = []
    for at in (at for at, message in enumerate(messages) if message["role"] == "user"):
        seen = stage.send(messages[: at + 1])
        charge = paged.charge(seen.body)
        direct_cost += direct.charge(json.dumps({"model": "direct", "messages": messages[: at + 1]}).encode()).cost
        paged_cost += charge.cost
        requests, breaks = requests + 1, breaks + (not charge.extends)
        sizes.append(recall_tokens(seen.json["messages"][-1]["content"]))
    return {
        "conversation": name,
        "requests": requests,
        "fired": sum(map(bool, sizes)),
        "recall_tokens_a_request": round(fmean(sizes)),
        "prefix_breaks": breaks,
        "cost": round(paged_cost / direct_cost, 3),
    }


def speed(stage: Stage, index: IndexSettings, history: Chat, questions: Sequence[str]) -> list[dict[str, Any]]:
    """Medians of a whole selection, its embedding included, and of that embedding alone.

    An embedding's time grows with the question and the rest hardly does, so the questions are also asked cut short.
    """
    policy = RecallPolicy(gate=False)
    stage.use(policy, WINDOW_TOKENS)
    pool, memory = stage.load(history), stage.rig.services.engine.memory
    encoder = OnnxEncoder(index, *locate(index, download=False))
    base = Situation("Warm up?", in_view=frozenset(page.id for page in pool.pages[-4:]), budget_tokens=1800)
    memory.recall(pool, base, policy)
    rows = []
    for words in (None, _SHORT_WORDS):
        embedding, selection = [], []
        for number, question in enumerate(islice(cycle(questions), _TIMED_QUESTIONS)):
            # The number keeps it out of every cache.
            situation = replace(base, query=f"{' '.join(question.split()[:words])} {number}")
            text = from_situation(situation).text
            began = time.perf_counter()
            encoder.encode([text], query=True)
            between = time.perf_counter()
            memory.recall(pool, situation, policy)
            embedding.append(between - began)
            selection.append(time.perf_counter() - between)
        rows.append(
            {
                "tokens": sum(page.tokens for page in pool.pages),
                "questions": f"first {words} words" if words else "whole",
                "embedding_ms": round(1000 * median(embedding), 2),
                "selection_ms": round(1000 * median(selection), 2),
                "ratio": round(median(selection) / median(embedding), 2),
            }
        )
    return rows


def samples(seed: int) -> list[Planted]:
    return [make(seed=seed) for make in (planted.chat, planted.agent_run, planted.chinese_chat, planted.foreign_chat)]


def held_out(seed: int, results: Sequence[Sequence[str]] = ()) -> list[Planted]:
    """The facts that no fit has seen. With the `results` of real agents' tools, also among each of those."""
    runs = planted.material("held_out")["runs"]
    made = [planted.held_out_chat(seed=seed), *(planted.varied_run(run, seed=seed) for run in runs)]
    return made + [planted.among(some, runs[at % len(runs)], seed) for at, some in enumerate(results)]
