"""The split, the comparison, and the rule that promotes a model."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from memex.config.recall import RecallPolicy
from memex.errors import BadInput
from memex.evals.recall.scoring import Estimate, evidence_recall
from memex.evals.training.examples import Example
from memex.policies.recall.selector import Selector
from memex.policies.situation import Recall

Outcomes = NDArray[np.float64]
"""A row for each question: its evidence recall in percent, and the tokens that recall took."""

HELD_OUT = "held out"
_LEAST_CONVERSATIONS, _LEAST_EXAMPLES = 3, 30
_RESAMPLES = 2000
_SAVING = 0.1
_SLACK_POINTS = 2.0
_SLACK_TOKENS = 0.05


class _FromConversation(Protocol):
    @property
    def source(self) -> str: ...
    @property
    def conversation(self) -> str: ...


T = TypeVar("T", bound=_FromConversation)


def split(examples: Sequence[T], share: float, seed: int) -> tuple[list[T], list[T]]:
    """Split into training and held-out items, by a hash of each conversation's name, so that none changes sides."""
    draws: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for source, name in {(example.source, example.conversation) for example in examples}:
        draws[source][name] = int.from_bytes(hashlib.sha256(f"{seed} {source} {name}".encode()).digest()[:4]) / 2**32
    held = set()
    for source, drawn in draws.items():
        order = sorted(drawn, key=drawn.__getitem__)
        # Each source with two conversations or more has one on either side.
        count = min(max(sum(draw < share for draw in drawn.values()), 1), len(order) - 1)
        held |= {(source, name) for name in order[:count]}
    if not held:
        raise BadInput("Too few labels: the examples must come from several conversations, so that one is held out.")
    sides = [[one for one in examples if ((one.source, one.conversation) in held) is side] for side in (False, True)]
    return sides[0], sides[1]


def outcome(selector: Selector, example: Example, policy: RecallPolicy) -> tuple[float, int]:
    """Score a selector on a question, with the same gate, filter and packing as a request."""
    found, situation, recall = example.candidates, example.situation, Recall()
    if not policy.gate or selector.gate.opens(situation):
        recall = selector.select(found.matches, found.query, situation, policy)
    return 100 * evidence_recall(example.evidence, f"{example.in_view}\n{recall.text}"), recall.tokens


def outcomes(selector: Selector, examples: Sequence[Example], policy: RecallPolicy) -> Outcomes:
    return np.array([outcome(selector, example, policy) for example in examples], np.float64)


@dataclass(frozen=True, slots=True)
class Comparison:
    """The current selector and the new one, on the same questions."""

    conversations: int
    questions: int
    recall: tuple[float, float]
    gain: Estimate
    """In points of evidence recall."""
    tokens: tuple[float, float]

    @property
    def saving(self) -> float:
        return 1 - self.tokens[1] / self.tokens[0] if self.tokens[0] else -float(self.tokens[1] > 0)

    def row(self) -> dict[str, Any]:
        return {
            "conversations": self.conversations,
            "questions": self.questions,
            "current_recall": round(self.recall[0], 1),
            "new_recall": round(self.recall[1], 1),
            "gain": self.gain,
            "current_tokens": round(self.tokens[0]),
            "new_tokens": round(self.tokens[1]),
            "tokens_saved_percent": round(100 * self.saving, 1),
        }


def compare(groups: Sequence[object], current: Outcomes, new: Outcomes) -> Comparison:
    """`groups` names each question's conversation. The interval resamples conversations, then questions in each."""
    gains: defaultdict[object, list[float]] = defaultdict(list)
    for group, gain in zip(groups, new[:, 0] - current[:, 0], strict=True):
        gains[group].append(gain)
    rng, sizes = np.random.default_rng(0), np.array([len(values) for values in gains.values()])
    totals = np.array([rng.choice(values, (_RESAMPLES, len(values))).sum(axis=1) for values in gains.values()])
    drawn = rng.integers(len(sizes), size=(len(sizes), _RESAMPLES))
    means = totals[drawn, rng.integers(_RESAMPLES, size=drawn.shape)].sum(axis=0) / sizes[drawn].sum(axis=0)
    (old_recall, old_tokens), (new_recall, new_tokens) = current.mean(axis=0).tolist(), new.mean(axis=0).tolist()
    gain = Estimate(*(round(float(v), 1) + 0 for v in (new_recall - old_recall, *np.percentile(means, [2.5, 97.5]))))
    return Comparison(len(sizes), len(groups), (old_recall, new_recall), gain, (old_tokens, new_tokens))


def trial(
    current: Selector, new: Selector, unseen: Sequence[Example], apart: Sequence[Example], policy: RecallPolicy
) -> dict[str, Comparison]:
    """Compare two selectors on all held-out conversations, on those of each source, and on each separate test set."""
    everyone, sources = [*unseen, *apart], {example.source for example in unseen}
    before, after = outcomes(current, everyone, policy), outcomes(new, everyone, policy)
    parts: defaultdict[str, list[int]] = defaultdict(list, {HELD_OUT: list(range(len(unseen)))})
    for at, example in enumerate(everyone):
        if at >= len(unseen) or len(sources) > 1:
            parts[f"{example.source}, {HELD_OUT if at < len(unseen) else 'never trained on'}"].append(at)
    groups = [(example.source, example.conversation) for example in everyone]
    return {name: compare([groups[at] for at in rows], before[rows], after[rows]) for name, rows in parts.items()}


def too_few(examples: int, conversations: int) -> str:
    """Why so little held-out data cannot promote a model, or "" if it is enough."""
    if examples >= _LEAST_EXAMPLES and conversations >= _LEAST_CONVERSATIONS:
        return ""
    wanted = f"{_LEAST_EXAMPLES} held-out examples from {_LEAST_CONVERSATIONS} conversations"
    return f"a decision takes {wanted}, and there are {examples} from {conversations}"


def decide(parts: Mapping[str, Comparison], tolerance: float = 0) -> tuple[bool, str]:
    """Whether to promote, and why. `tolerance` is the points of recall that may be given up for tokens."""
    held_out = parts[HELD_OUT]
    gain, saving = held_out.gain, held_out.saving
    figures = f"on held-out data recall changes by {gain} points and recall tokens by {-saving:+.0%}"
    if reason := too_few(held_out.questions, held_out.conversations):
        return False, reason
    if worse := [name for name, part in parts.items() if part.gain.high < -tolerance]:
        return False, f"it is worse than the current selector on {', '.join(worse)}"
    recalls_more = gain.low > 0 and saving > -_SLACK_TOKENS
    costs_less = saving >= _SAVING and gain.mean >= -tolerance and gain.low >= -tolerance - _SLACK_POINTS
    return (
        (True, figures) if recalls_more or costs_less else (False, f"it does not beat the current selector: {figures}")
    )


def install(model: bytes, path: Path) -> None:
    """Put a model in place in one step, since a server may read it at any moment. The old one stays beside it.

    A model may have memorised users' text, so its files and any new folder are private to their owner.
    """
    try:
        for folder in reversed(path.absolute().parents):
            folder.mkdir(mode=0o700, exist_ok=True)
        if path.is_file():
            _replace(path.with_name(f"{path.name}.previous"), path.read_bytes())
        _replace(path, model)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(0o600)
    draft.write_bytes(data)
    draft.replace(path)
