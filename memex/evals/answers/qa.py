"""Answers to the questions of LoCoMo, LongMemEval and BEAM, under each arm."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean

from memex.evals.answers.arms import Answer, Arms, in_parallel, overall, size
from memex.evals.answers.judge import Judge
from memex.evals.answers.report import Row, share
from memex.evals.recall import planted
from memex.evals.recall.datasets import Conversation, Question
from memex.evals.recall.scoring import estimate, evidence_recall
from memex.readers.conversation import Json

_SYSTEM = {"role": "system", "content": "Answer the last question from this conversation, in as few words as you can."}
_ARTICLES = ("a", "an", "the")


def _words(text: str) -> list[str]:
    return [word for word in re.sub(r"[^\w\s]", "", text.casefold()).split() if word not in _ARTICLES]


def f1(answer: str, expected: str) -> float:
    """The F1 score over words, without case, punctuation or articles."""
    said, wanted = _words(answer), _words(expected)
    return 2 * (Counter(said) & Counter(wanted)).total() / max(1, len(said) + len(wanted))


def contains(answer: str, expected: str) -> bool:
    wanted = " ".join(_words(expected))
    return bool(wanted) and f" {wanted} " in f" {' '.join(_words(answer))} "


def sample(conversation: Conversation, count: int | None, seed: int) -> Conversation:
    """The conversation with at most `count` of the questions that come last and have a published answer."""
    questions = [question for question in conversation.questions if question.answer and not question.after]
    chosen = random.Random(f"{seed} {conversation.name}").sample(
        questions, min(count or len(questions), len(questions))
    )
    return replace(conversation, questions=tuple(chosen))


def _decoy(history: Sequence[Json], start: int, donors: Sequence[Conversation]) -> list[Json]:
    """A control history: the real tail, with all before it replaced by as many tokens of other conversations."""
    supply = cycle([message for donor in donors for message in donor.messages()] or planted.chat().messages)
    room, archive = sum(map(size, history[1:start])), []
    while room > 0:
        archive.append(next(supply))
        room -= size(archive[-1])
    return [history[0], *archive, *history[start:]]


def ask(
    arms: Arms, names: Sequence[str], conversation: Conversation, everyone: Sequence[Conversation], judge: Judge | None
) -> list[Row]:
    """A row for each question under each arm. It holds no text of the data set, whose licence may forbid that."""
    history, questions = [_SYSTEM, *conversation.messages()], conversation.questions
    texts = [f"[{question.asked}] {question.text}" if question.asked else question.text for question in questions]
    donors = [one for one in everyone if one.dataset == conversation.dataset and one.name != conversation.name]
    ways = {
        "tail": lambda: arms.tail(history, texts),
        "memex": lambda: arms.memex(history, texts, by_turn=False),
        "decoy": lambda: arms.memex(_decoy(history, arms.tail_start(history, texts), donors), texts, by_turn=False),
        "full": lambda: arms.full(history, texts),
    }

    def graded(item: tuple[str, Question, Answer]) -> Row:
        arm, question, answer = item
        evidence = [conversation.turns[at].said for at in question.evidence]
        row: Row = {"dataset": conversation.dataset, "conversation": conversation.name, "category": question.category}
        row |= {"arm": arm, "evidence": evidence_recall(evidence, answer.shown), **answer.measures()}
        if arms.endpoint:
            row |= {"f1": f1(answer.text, question.answer), "contains": contains(answer.text, question.answer)}
        if judge:
            row["judged"] = judge.correct(question.text, question.answer, answer.text)
        return row

    answered = [(arm, *pair) for arm in names for pair in zip(questions, ways[arm](), strict=True)]
    return in_parallel(graded, answered, arms.concurrency)


def summarize(rows: Sequence[Row], *by: str) -> list[Row]:
    groups: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in by)].append(row)
    results = []
    for key, group in groups.items():
        result: Row = {**dict(zip(by, key, strict=True)), "questions": len(group)}
        if "f1" in group[0]:
            result |= {"f1": estimate([r["f1"] for r in group]), "contains": share([r["contains"] for r in group])}
        if "judged" in group[0]:
            verdicts = [row["judged"] for row in group if row["judged"] is not None]
            result |= {"judged_correct": share(verdicts), "no_verdict": len(group) - len(verdicts)}
        result["evidence_in_prompt"] = round(100 * fmean(row["evidence"] for row in group), 1)
        results.append(result | overall(group))
    return results
