"""The turns of labelled conversations as recall meets them, straight from the pager and the index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memex.config.model_specs import resolve_spec
from memex.config.schema import DEFAULT_TENANT, Policy
from memex.evals.recall.datasets import Conversation, Question, Utterance
from memex.policies import tokens
from memex.policies.budget import Budget, window_of
from memex.policies.context import Context
from memex.policies.decide import Lookups, decide
from memex.policies.messages import Entry, Message, Result, ToolCall
from memex.policies.pages import Page
from memex.policies.situation import Recall, Situation
from memex.policies.text.analyzer import text_hash
from memex.policies.views import History, Setup, View
from memex.search import Pool

_MODEL = "gpt-4o"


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


def _page(conversation: Conversation, position: int, turn: Utterance) -> Page:
    """A tool's result comes with a call, as in a real history."""
    messages = [Message(turn.role, turn.text)]
    if turn.role == "tool":
        call = ToolCall(f"call_{position}", "run", "{}")
        messages = [Message("assistant", calls=(call,)), Message("tool", results=(Result(call.id, turn.text),))]
    entries = []
    for at, message in enumerate(messages, position):
        key = f"{text_hash(f'{conversation.dataset} {conversation.name} {at} {turn.text}'):016x}"[::-1]
        entries.append(Entry(key, at, 0, tokens.count_message(message), message))
    return Page(tuple(entries))


def pool_of(conversation: Conversation, pages: Sequence[Page] | None = None) -> Pool:
    """With one page for each turn."""
    if pages is None:
        pages = []
        for turn in conversation.turns:
            pages.append(_page(conversation, pages[-1].end if pages else 0, turn))
    return Pool(DEFAULT_TENANT, "", None, "", f"{conversation.dataset} {conversation.name}", "", "", pages)


def occasions(conversation: Conversation, policy: Policy, *, by_turn: bool) -> Iterator[Occasion]:
    """Each question at the start of an epoch; or `by_turn`, as the chat goes on, and with its other turns too."""
    budget = Budget(policy, resolve_spec(_MODEL, {}), window_of(policy, None), 1, 0)
    pages, previous = list(pool_of(conversation).pages), None

    def plan(path: list[Page], question: Question | None) -> tuple[View, list[Occasion]]:
        history = History([entry for page in path for entry in page.entries], path, intact=True)
        context = Context(history, Setup(_MODEL, "", "", policy.mode), budget, previous)
        asked = _Asked()
        view = decide(context, asked).view
        return view, [Occasion(conversation, pool_of(conversation, path), found, question) for found in asked.found]

    for at in range(len(pages) + 1):
        asked = [one for one in conversation.questions if (one.after or len(pages)) == at]
        for question in asked:
            last = _page(conversation, pages[at - 1].end, Utterance("user", question.text))
            yield from plan([*pages[:at], last], question)[1]
        if by_turn and at < len(pages) and pages[at].role == "user":
            previous, found = plan(pages[: at + 1], None)
            yield from () if asked else found
