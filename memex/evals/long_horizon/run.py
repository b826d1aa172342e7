"""The three arms over several seeds, graded by exact fact."""

from collections.abc import Sequence
from statistics import fmean

from memex.errors import BadInput
from memex.evals.answers.arms import Answer, Arms, overall
from memex.evals.answers.report import Row, share
from memex.evals.long_horizon.story import Probe, Story, states

ARMS = ("tail", "memex", "decoy")


def run_seed(arms: Arms, seed: int, story: Story) -> list[Row]:
    """A row for each probe under each arm."""
    questions = [probe.question for probe in story.probes]
    start = arms.tail_start(story.messages, questions)
    if kept := [probe for probe in story.probes if probe.position >= start and not probe.control]:
        raise BadInput(f"The window still holds {len(kept)} of the facts. Give more --turns or a smaller --window.")
    answers = {
        "tail": arms.tail(story.messages, questions),
        "memex": arms.memex(story.messages, questions, by_turn=True),
        "decoy": arms.memex(story.decoy, questions, by_turn=True),
    }
    return [
        {"seed": seed, "arm": arm} | _graded(probe, answer, answered=arms.endpoint is not None)
        for arm in ARMS
        for probe, answer in zip(story.probes, answers[arm], strict=True)
    ]


def _graded(probe: Probe, answer: Answer, *, answered: bool) -> Row:
    return {
        "turn": probe.position // 2 + 1,
        "control": probe.control,
        "question": probe.question,
        "expected": probe.answer,
        "answer": answer.text if answered else None,
        "correct": states(answer.text, probe.answer) if answered else None,
        "in_prompt": states(answer.shown, probe.answer),
        **answer.measures(),
    }


def summarize(rows: Sequence[Row]) -> list[Row]:
    """A row for each arm."""
    results = []
    for arm in ARMS:
        asked = [row for row in rows if row["arm"] == arm]
        evicted, controls = ([row for row in asked if row["control"] is flag] for flag in (False, True))
        result: Row = {"arm": arm, "probes": len(evicted)}
        if asked[0]["correct"] is not None:
            seeds = dict.fromkeys(row["seed"] for row in asked)
            result["correct"] = share([row["correct"] for row in evicted])
            result["by_seed"] = " ".join(str(sum(r["correct"] for r in evicted if r["seed"] == s)) for s in seeds)
            result["controls"] = f"{sum(row['correct'] for row in controls)} of {len(controls)}"
        result["fact_in_prompt"] = round(100 * fmean(row["in_prompt"] for row in evicted), 1)
        if any(row["requests"] > 1 for row in rows):
            result["used_tools"] = sum(row["requests"] > 1 for row in evicted)
        results.append(result | overall(asked))
    return results
