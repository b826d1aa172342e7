"""The turns of labelled conversations as recall meets them, straight from the pager and the index."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from memex.config.profiles import resolve_profile
from memex.config.schema import DEFAULT_TENANT, Policy
from memex.evals.recall import planted
from memex.evals.recall.datasets import Conversation, Question, Utterance
from memex.policies import tokens
from memex.policies.budget import Budget, window_of
from memex.policies.context import Context
from memex.policies.decide import Lookups, decide
from memex.policies.messages import Entry, Message
from memex.policies.pages import Page
from memex.policies.situation import Recall, Situation
from memex.policies.text.analyzer import digest
from memex.policies.views import History, Setup, View
from memex.search import Pool

_MODEL = "gpt-4o"
_PREFERENCES_A_CHAT = 14


@dataclass(frozen=True, slots=True)
class Occasion:
    """A user's turn, with the view that it would have before any recall."""

    conversation: Conversation
    pool: Pool
    situation: Situation
    question: Question | None
    """None for a turn that needs nothing, as far as the labels say."""


class _Asked(Lookups):
    """Notes what recall is asked, and recalls nothing."""

    def __init__(self) -> None:
        self.found: list[Situation] = []

    def recall(self, situation: Situation) -> Recall:
        self.found.append(situation)
        return Recall()


def _page(conversation: Conversation, at: int, turn: Utterance) -> Page:
    message = Message(turn.role, turn.text)
    key = f"{digest(f'{conversation.dataset} {conversation.name} {at} {turn.text}'):016x}"[::-1]
    return Page((Entry(key, at, 0, tokens.count_message(message), message),))


def pool_of(conversation: Conversation, pages: Sequence[Page] | None = None) -> Pool:
    pages = pages or [_page(conversation, at, turn) for at, turn in enumerate(conversation.turns)]
    return Pool(DEFAULT_TENANT, "", None, "", f"{conversation.dataset} {conversation.name}", "", "", pages)


def occasions(conversation: Conversation, policy: Policy, *, by_turn: bool) -> Iterator[Occasion]:
    """Each question at the start of an epoch; or `by_turn`, as the chat goes on, and with its other turns too."""
    budget = Budget(policy, resolve_profile(_MODEL, {}), window_of(policy, None), 1, 0)
    pages, previous = list(pool_of(conversation).pages), None

    def plan(path: list[Page], question: Question | None) -> tuple[View, list[Occasion]]:
        history = History([page.entries[0] for page in path], path, intact=True)
        context = Context(history, Setup(_MODEL, "", "", policy.mode), budget, previous)
        asked = _Asked()
        view = decide(context, asked).view
        return view, [Occasion(conversation, pool_of(conversation, path), found, question) for found in asked.found]

    for at in range(len(pages) + 1):
        asked = [one for one in conversation.questions if (one.after or len(pages)) == at]
        for question in asked:
            yield from plan([*pages[:at], _page(conversation, at, Utterance("user", question.text))], question)[1]
        if by_turn and at < len(pages) and pages[at].role == "user":
            previous, found = plan(pages[: at + 1], None)
            yield from () if asked else found


def generated(chats: Sequence[Conversation]) -> list[Conversation]:
    """Model-written facts in generated conversations, and model-written preferences put into `chats`."""
    made = []
    for sample in (planted.chat(seed=1), planted.agent_run(seed=1), planted.chinese_chat(seed=1)):
        said = [message for message in sample.messages if message["content"]]
        turns = tuple(Utterance(message["role"], message["content"]) for message in said)
        places = (
            (probe, [at for at, turn in enumerate(turns) if probe.answer in turn.said]) for probe in sample.probes
        )
        questions = tuple(Question(probe.question, "fact", tuple(found), probe.answer) for probe, found in places)
        made.append(Conversation("planted", sample.name, turns, questions))
    rng, pairs = random.Random(0), planted.material()["preferences"]
    for number, chat in enumerate(chats):
        changed, asked = list(chat.turns), []
        typed = [at for at, turn in enumerate(changed[: len(changed) * 4 // 5]) if turn.role == "user"]
        chosen = pairs[number :: len(chats)][:_PREFERENCES_A_CHAT]
        for at, (statement, request) in zip(rng.sample(typed, len(chosen)), chosen, strict=True):
            # Half are said in passing, within a message on something else.
            changed[at] = replace(changed[at], said=f"{changed[at].said} {statement}" if at % 4 else statement)
            asked.append(Question(request, "preference", (at,), statement))
        made.append(Conversation("preferences", str(number), tuple(changed), tuple(asked)))
    return made
