"""How much room each part of a view may take at an eviction. A part that needs less leaves the rest unused."""

from dataclasses import dataclass

from memex.policies import tuning
from memex.policies.budget import Budget


@dataclass(frozen=True, slots=True)
class Shares:
    """The room for each part of a view, in o200k tokens. `tuning` describes the parts under the same names."""

    target: int
    """What the eviction should keep in all, besides the preamble."""
    headroom: int
    """What stays free for the epoch's steps and for recall."""
    recall: int
    """The part of `headroom` that recall needs for this very request."""
    words: int
    documents: int
    answered: int
    answers: int
    sources: int
    state: int
    prose: int
    tail: int
    trail: int
    paths: int
    files: int
    catalog: int


def shares(budget: Budget, room_tokens: int, *, evict: bool) -> Shares:
    """Share out the room of a view.

    `room_tokens` is all that a view may hold behind its preamble and its pins.

    Without `evict`, all that the client sent stays, and only what it has dropped itself is summed up.
    """
    policy, room = budget.policy, max(0, room_tokens)
    target = room * policy.low_water + budget.longer_tail_tokens
    words, documents = max(room * tuning.WORDS_SHARE, target / 2), room * tuning.DOCUMENTS_SHARE
    if budget.by_price:
        target = min(target, tuning.USUAL_KEPT_TOKENS)
        words, documents = min(words, tuning.WORDS_TOKENS), min(documents, tuning.DOCUMENTS_TOKENS)
    if not evict and budget.spare_tokens is not None:
        target, words = min(target, budget.spare_tokens), min(words, budget.spare_tokens / 2)
    scale = target / tuning.USUAL_KEPT_TOKENS * (1 if evict else tuning.RESUMED_SHARE)
    recall = min(budget.recall_tokens, room * 3 // 5)
    return Shares(
        target=int(target),
        headroom=max(recall, int(room * (1 - tuning.FULLEST_SHARE))) if evict else recall,
        recall=recall,
        words=int(words),
        documents=int(documents),
        answered=int(tuning.ANSWERED_TOKENS * scale),
        answers=int(tuning.ANSWERS_TOKENS * scale),
        sources=int(tuning.SOURCES_TOKENS * scale),
        state=int(min(tuning.STATE_TOKENS, room * tuning.STATE_SHARE)),
        prose=int(max(tuning.PROSE_TOKENS * scale, min(tuning.PROSE_TOKENS, room * tuning.PROSE_SHARE) * evict)),
        tail=int(tuning.TAIL_TOKENS * scale if budget.by_price else target * tuning.WINDOW_TAIL_SHARE),
        trail=int(tuning.TRAIL_TOKENS * scale),
        paths=int(tuning.PATHS_TOKENS * scale),
        files=int(tuning.FILES_TOKENS * scale) if evict else 0,
        catalog=min(policy.catalog_tokens, max(int(tuning.PATHS_TOKENS * scale), tuning.LEAST_CUT_TOKENS)),
    )
