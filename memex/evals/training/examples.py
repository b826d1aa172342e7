"""Labelled questions, from public sets or from an archive's feedback, with the candidates that recall has for each."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from memex.config.recall import RecallPolicy
from memex.evals.harness.scripted import tool_call
from memex.evals.recall.datasets import Conversation
from memex.evals.recall.stage import Stage, window_for
from memex.policies.recall.ranking import Candidates
from memex.policies.situation import Situation
from memex.readers.conversation import Json

FEEDBACK = "feedback"
_STRENGTH = {"person": 1.0, "opened": 0.7, "judge": 0.5}
_PAIR_PAGES = 20
"""A verdict on views that differ in more pages than this says too little about any one."""
_RECENT_PAGES = 6
_TAIL_SHARE = 0.24
"""The share of the window that the newest pages fill at the start of an epoch."""


@dataclass(frozen=True, slots=True)
class Asked:
    """A question with its labels."""

    query: str
    length: int
    """How many pages came before it."""
    labels: Mapping[int, float]
    """By page: up to 1 for one that the answer needs, down to -1 for one that it does not."""


@dataclass(frozen=True, slots=True)
class Labelled:
    """One history. Histories of the same `conversation` share text, so a split never parts them."""

    source: str
    conversation: str
    pages: Sequence[tuple[str, str]]
    """Role and text."""
    asked: Sequence[Asked]
    said: Sequence[str] = ()
    """What counts as each page's evidence, where that is less than its text."""


@dataclass(frozen=True, slots=True)
class Example:
    """A labelled question, with the candidates that recall has for it."""

    source: str
    conversation: str
    situation: Situation
    candidates: Candidates
    labels: Mapping[int, float]
    evidence: Sequence[str]
    """The text of each useful page."""
    in_view: str
    """The text of the useful pages which the view holds anyway."""


def from_set(conversation: Conversation) -> Labelled:
    turns = conversation.turns
    asked = [
        Asked(one.text, one.after or len(turns), dict.fromkeys(one.evidence, 1.0)) for one in conversation.questions
    ]
    pages = [(turn.role, turn.text) for turn in turns]
    return Labelled(conversation.dataset, conversation.name, pages, asked, [turn.said for turn in turns])


def _votes(label: Json) -> dict[str, float]:
    strength = _STRENGTH[label["source"]]
    if label["kind"] == "page":
        return {label["page_id"]: strength if label["useful"] else -strength}
    if label["winner"] == "tie":
        return {}
    sides = {side: 1 if side == label["winner"] else -1 for side in "ab" if len(label[f"only_{side}"]) <= _PAIR_PAGES}
    pages = {side: label[f"only_{side}"] for side in sides}
    return {page: sign * strength / len(pages[side]) for side, sign in sides.items() for page in pages[side]}


def from_feedback(labels: Sequence[Json], pages_of: Callable[[str], Sequence[Json]]) -> Iterator[Labelled]:
    """`labels` and a session's pages are as the routes give them. A question needs a useful page in its session."""
    sessions: defaultdict[tuple[str, str], dict[tuple[str, int], list[Json]]] = defaultdict(lambda: defaultdict(list))
    for label in labels:
        sessions[label["tree"], label["session"]][label["query"], label["length"]].append(label)
    for (tree, session), occasions in sessions.items():
        pages, asked = pages_of(session), []
        for (query, length), given in occasions.items():
            before = [page for page in pages if not length or page["position"] < length]
            if length and before and before[-1]["role"] == "user":
                before.pop()
            places, votes = {page["id"]: at for at, page in enumerate(before)}, dict[str, float]()
            # Of two labels on one page, that of the more trusted source stands.
            for label in sorted(given, key=lambda label: (_STRENGTH[label["source"]], label["kind"] == "page")):
                votes |= _votes(label)
            known = {places[page]: vote for page, vote in votes.items() if page in places}
            if query.strip() and any(vote > 0 for vote in known.values()):
                asked.append(Asked(query, len(before), known))
        if asked:
            kept = pages[: max(one.length for one in asked)]
            yield Labelled(FEEDBACK, tree, [(page["role"], page["text"]) for page in kept], asked)


def _messages(pages: Sequence[tuple[str, str]]) -> Iterator[Json]:
    """A chat that has exactly these pages, whichever dialect they came in."""
    for at, (role, text) in enumerate(pages):
        if role == "tool":
            yield {"role": "assistant", "content": None, "tool_calls": [tool_call(f"call_{at}", "tool", "")]}
            yield {"role": "tool", "tool_call_id": f"call_{at}", "content": text}
        else:
            yield {"role": "assistant" if role == "assistant" else "user", "content": text}


def collect(stage: Stage, labelled: Labelled, policy: RecallPolicy) -> Iterator[Example]:
    """Each question meets its history as at the start of an epoch, in the window that `memex eval recall` uses."""
    window_tokens = window_for(policy)
    stage.use(RecallPolicy(selector="none"), window_tokens)
    pool, said = stage.load(list(_messages(labelled.pages))), labelled.said or [text for _, text in labelled.pages]
    for asked in labelled.asked:
        pages = pool.pages[: asked.length]
        tail = sum(size <= window_tokens * _TAIL_SHARE for size in accumulate(p.tokens for p in reversed(pages)))
        held = {0, *range(len(pages) - tail, len(pages))}
        situation = Situation(
            asked.query,
            recent=tuple((page.role, page.text) for page in pages[-_RECENT_PAGES:]),
            task=pages[0].text,
            in_view=frozenset(pages[at].id for at in held),
            budget_tokens=policy.budget_for(),
            window_tokens=window_tokens,
            epoch_start=True,
            now=time.time(),
        )
        useful = [at for at, vote in asked.labels.items() if vote > 0]
        found = stage.rig.services.engine.memory.candidates(replace(pool, pages=pages), situation)
        if found and len(found.pages):
            evidence, shown = [said[at] for at in useful], "\n".join(said[at] for at in useful if at in held)
            yield Example(labelled.source, labelled.conversation, situation, found, asked.labels, evidence, shown)
