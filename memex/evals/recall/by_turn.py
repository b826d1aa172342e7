"""Labelled conversations replayed turn by turn: what recall costs on ordinary turns, and what questions get."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from memex.evals.recall.datasets import Conversation, Question
from memex.evals.recall.scoring import estimate, evidence_recall, recall_tokens
from memex.evals.recall.stage import Stage

Figures = defaultdict[str, list[float]]


def replay(stage: Stage, conversations: Sequence[Conversation], advance: Callable[[], None]) -> list[dict[str, Any]]:
    """A row for each data set, and for each of its categories. Only the turns whose views are paged count."""
    found = defaultdict[tuple[str, str], Figures](lambda: defaultdict(list))
    stage.user = secrets.token_hex(8)
    for conversation in conversations:
        history, whole = conversation.messages(), found[conversation.dataset, ""]
        # As in a chat at human speed, the vectors are there before each turn.
        stage.load(history)
        for at in range(len(history) + 1):
            asked = [one for one in conversation.questions if (one.after or len(history)) == at]
            for question in asked:
                for name, value in _ask(stage, conversation, question, history[:at]).items():
                    whole[name].append(value)
                    found[conversation.dataset, question.category][name].append(value)
                advance()
            if at < len(history) and history[at]["role"] == "user":
                sent = stage.send(history[: at + 1]).json["messages"]
                if not asked and sent != history[: at + 1]:
                    whole["tokens"].append(recall_tokens(sent[-1]["content"]))
    return [{"dataset": name, "category": part or "all"} | _row(one) for (name, part), one in sorted(found.items())]


def _ask(stage: Stage, conversation: Conversation, question: Question, history: list[Any]) -> dict[str, float]:
    *view, last = (message["content"] for message in stage.ask(history, question.text).json["messages"])
    evidence, before = [conversation.turns[at].said for at in question.evidence], "\n".join(view)
    figures = {"in_request": evidence_recall(evidence, f"{before}\n{last}")}
    if missing := [text for text in evidence if evidence_recall([text], before) < 0.5]:
        figures["came_back"] = evidence_recall(missing, last)
    return figures


def _row(figures: Figures) -> dict[str, Any]:
    row: dict[str, Any] = {"questions": len(figures["in_request"]), "out_of_view": len(figures["came_back"])}
    row |= {name: estimate(figures[name]) for name in ("in_request", "came_back") if figures[name]}
    if sizes := figures["tokens"]:
        row |= {"other_turns": len(sizes), "fired": sum(map(bool, sizes)), "tokens_a_turn": round(fmean(sizes))}
    return row
