"""The inputs of the learned selector's two models, the reranker and the assembler, for training and for serving."""

from collections.abc import Mapping, Sequence

import numpy as np

from memex.policies.recall.matches import USER, Floats
from memex.policies.recall.ranking import Candidates, LinearReranker
from memex.policies.recall.weights import Weights

PRIOR = "prior"
"""The column with `hybrid`'s own log-odds, which the utility model corrects."""
_SURE = 1e-7


def logit(chance: Floats) -> Floats:
    bounded = np.clip(chance.astype(np.float64), _SURE, 1 - _SURE)
    return np.log(bounded / (1 - bounded)).astype(np.float32)


def sigmoid(odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(odds, -30, 30))), np.float32)


def _standing(candidates: Candidates, chance: Floats) -> dict[str, Floats]:
    """Where each stands among the others, and how likely the pages beside it are."""
    order, pages = np.argsort(-chance, kind="stable"), candidates.pages
    share = chance / max(float(chance.sum()), _SURE) + _SURE
    above, rank = np.empty_like(share), np.empty_like(share)
    above[order], rank[order] = np.cumsum(share[order]) - share[order], np.arange(len(order))
    everywhere = np.zeros(len(candidates.matches.facts) + 4, np.float32)
    everywhere[pages + 2] = share
    return {
        "share": np.log(share),
        "share_above": above,
        "place": np.log1p(rank),
        "share_before": np.log(everywhere[pages + 1] + 1e-3),
        "share_after": np.log(everywhere[pages + 3] + 1e-3),
        "share_two_away": np.log(everywhere[pages] + everywhere[pages + 4] + 1e-3),
        "doubt": np.full_like(share, -(share * np.log(share)).sum()),
    }


def of_candidates(candidates: Candidates, weights: Weights) -> dict[str, Floats]:
    """For the utility model: each candidate's evidence, its place among the others, and the kind of question."""
    query, facts, features = candidates.query, candidates.matches.facts, candidates.features
    prior = LinearReranker(weights).confidence(candidates)
    situation = {
        "query_terms": np.log1p(len(query.weights)),
        "query_to_assistant": query.to_assistant,
        "query_of_self": query.of_self,
        "query_requests": query.requests,
        "best_coverage": features["coverage"].max(),
        "best_cosine": features["cosine"].max(),
    }
    return {
        **features,
        **_standing(candidates, prior),
        **{name: np.full_like(prior, value) for name, value in situation.items()},
        PRIOR: logit(prior),
        "recency": np.asarray(candidates.pages / len(facts), np.float32),
        "from_user": (facts["kind"][candidates.pages] == USER).astype(np.float32),
    }


def of_set(candidates: Candidates, confidence: Floats) -> dict[str, Floats]:
    """Compute the assembler's inputs. They describe only how the confidence is spread, so any reranker will do."""
    return _standing(candidates, confidence)


def matrix(columns: Mapping[str, Floats], names: Sequence[str]) -> Floats:
    return np.stack([columns[name] for name in names], axis=1, dtype=np.float32)
