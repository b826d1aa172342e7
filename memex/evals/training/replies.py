"""Labels that a chat gives for free: which earlier page the reply to each turn drew on.

Few turns of ongoing work have labelled evidence. But every turn has a reply, and a reply that repeats an earlier page's
rare words and phrases, which neither the turn nor the view holds, has used that page.
"""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np

from memex.evals.recall.datasets import Conversation, Question
from memex.evals.training.occasions import Occasion
from memex.policies.recall.matches import Floats
from memex.policies.recall.ranking import Candidates
from memex.policies.text.analyzer import terms

_FIRST_TURN = 30
"""Before this turn, too little has left the view."""
_CLEAR_OVERLAP = 15
"""A reply that shares less than this with its best page may share it by chance, and counts for less."""
_SHARPNESS, _FRAME_TOKENS = 3, 20


def every_turn(chat: Conversation) -> Conversation:
    """The chat with each answered turn of the user as a question, in place of its own questions."""
    pairs = enumerate(pairwise(chat.turns))
    answered = [at for at, (one, reply) in pairs if (one.role, reply.role) == ("user", "assistant")]
    asked = [Question(chat.turns[at].text, "turn", (), after=at) for at in answered if at >= _FIRST_TURN]
    return replace(chat, questions=tuple(asked))


@lru_cache(maxsize=4096)
def _wording(text: str) -> frozenset[object]:
    found = terms(text)
    return frozenset((*found, *pairwise(found)))


def drawn_on(occasion: Occasion, found: Candidates) -> Floats:
    """For each candidate of a turn from `every_turn`, its weight as the page that the reply used. At most 1 in all."""
    assert occasion.question and occasion.question.after
    *before, turn, reply = (_wording(one.said) for one in occasion.conversation.turns[: occasion.question.after + 2])
    new = reply.difference(turn, *(before[at] for at in np.flatnonzero(found.matches.in_view).tolist()))
    shared = [page & new for page in before]
    holding = Counter(chain.from_iterable(shared))
    overlap = np.array([sum(1 / holding[one] for one in shared[at]) for at in found.pages.tolist()])
    # A long page shares more by chance.
    weights = (overlap / np.sqrt(found.matches.facts["tokens"][found.pages] + _FRAME_TOKENS)) ** _SHARPNESS
    return np.asarray(weights / max(weights.sum(), 1e-12) * min(1, overlap.max() / _CLEAR_OVERLAP) ** 2, np.float32)
