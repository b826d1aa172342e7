"""Evidence recall on labelled conversations: through the proxy, and by three untuned methods beside it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from memex.config.recall import RecallPolicy
from memex.evals.recall.datasets import Conversation
from memex.evals.recall.scoring import estimate, evidence_recall, recall_tokens
from memex.evals.recall.stage import Stage, window_for
from memex.policies.situation import Situation
from memex.policies.text.bm25 import saturation
from memex.policies.tokens import MESSAGE_TOKENS
from memex.search import Pool


@dataclass(frozen=True, slots=True)
class Score:
    """The evidence recall of one question, by one method."""

    dataset: str
    conversation: str
    category: str
    method: str
    """A baseline, or `memex`."""
    budget_tokens: int
    top_k: int
    recall: float
    tokens: int
    """What Memex quoted for this question."""


def _fill(pool: Pool, order: Iterable[int], budget_tokens: int) -> str:
    """The whole turns that fit the budget, taken in rank order. Unlike recall, they pay for no labels."""
    texts = []
    for page in (pool.pages[at] for at in order):
        if (size := page.tokens - MESSAGE_TOKENS) <= budget_tokens:
            budget_tokens -= size
            texts.append(page.text)
    return "\n".join(texts)


def _baselines(stage: Stage, pool: Pool, question: str, budget_tokens: int) -> dict[str, str]:
    sizes = np.cumsum([page.tokens - MESSAGE_TOKENS for page in reversed(pool.pages)])
    orders = {"tail": list(range(len(sizes) - int(sizes.searchsorted(budget_tokens, "right")), len(sizes)))}
    if candidates := stage.rig.services.engine.memory.candidates(pool, Situation(question)):
        matches = candidates.matches
        lengths = matches.facts["length"]
        # The textbook's damping, where recall tunes its own.
        bm25 = matches.weights @ saturation(matches.counts, lengths, lengths.mean(), b=0.75)
        orders["bm25"] = np.argsort(-bm25, kind="stable")[: np.count_nonzero(bm25)].tolist()
        if not np.isnan(matches.page_cosine).all():
            orders["dense"] = np.argsort(-np.nan_to_num(matches.page_cosine, nan=-1), kind="stable").tolist()
    return {name: _fill(pool, order, budget_tokens) for name, order in orders.items()}


def measure(
    stage: Stage, conversations: Sequence[Conversation], policies: Sequence[RecallPolicy], advance: Callable[[], None]
) -> list[Score]:
    """Each question is one request: the whole history, then the question. Baselines get the first policy's budget."""
    scores = []
    for conversation in conversations:
        history = conversation.messages()
        pool = None
        for policy in policies:
            stage.use(policy, window_for(policy))
            pool = pool or stage.load(history)
            for question in conversation.questions:
                request = stage.ask(history[: question.after], question.text)
                sent, quoted = {"memex": request.text}, recall_tokens(request.json["messages"][-1]["content"])
                if policy is policies[0]:
                    before = replace(pool, pages=pool.pages[: question.after])
                    sent |= _baselines(stage, before, question.text, policy.budget_for())
                evidence = [conversation.turns[at].said for at in question.evidence]
                about = conversation.dataset, conversation.name, question.category
                scores += [
                    Score(*about, method, policy.budget_for(), policy.top_k, evidence_recall(evidence, text), quoted)
                    for method, text in sent.items()
                ]
                advance()
    return scores


def summarize(scores: Sequence[Score], policy: RecallPolicy, by: str) -> list[dict[str, Any]]:
    """Under one policy, a row for each data set and then for each value of the field `by`."""
    groups: dict[tuple[str, str], dict[str, list[Score]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        if (score.budget_tokens, score.top_k) == (policy.budget_for(), policy.top_k):
            for part in ("", getattr(score, by)):
                groups[score.dataset, part][score.method].append(score)
    return [
        {"dataset": dataset, by: part or "all", "questions": len(methods["memex"])}
        | {method: estimate([score.recall for score in found]) for method, found in methods.items()}
        | {"memex_tokens": round(fmean(score.tokens for score in methods["memex"]))}
        for (dataset, part), methods in sorted(groups.items())
    ]


def matrix(scores: Sequence[Score]) -> list[dict[str, Any]]:
    cells: dict[tuple[str, int, int], list[float]] = defaultdict(list)
    for score in scores:
        if score.method == "memex":
            cells[score.dataset, score.budget_tokens, score.top_k].append(score.recall)
    return [
        {"dataset": dataset, "budget_tokens": budget, "top_k": top_k, "memex": estimate(values)}
        for (dataset, budget, top_k), values in sorted(cells.items())
    ]
