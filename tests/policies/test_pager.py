"""The pager alone, over many more histories than a socket allows."""

import random

import msgspec
import pytest

from memex.config.model_specs import ModelSpec
from memex.config.schema import Policy
from memex.policies import tokens
from memex.policies.budget import Budget
from memex.policies.catalog import catalog
from memex.policies.context import Context
from memex.policies.decide import Lookups, decide
from memex.policies.materializer import BRIDGE, Note, layout, view_tokens
from memex.policies.messages import Entry, Message, Result, ToolCall
from memex.policies.pages import paginate
from memex.policies.views import History, Setup, View
from tests.support.chat import prose


def entries_of(messages):
    return [Entry(f"{at:012x}", at, 0.0, tokens.count_message(m), m) for at, m in enumerate(messages)]


def generate(rng, steps):
    messages = [Message("user", prose(rng, rng.choice([10, 300])))]
    for step in range(steps):
        if rng.random() < 0.6:
            calls = tuple(ToolCall(f"{step}.{n}", "run", "{}") for n in range(rng.randint(1, 3)))
            messages.append(Message("assistant", calls=calls))
            sizes = [rng.choice([5, 100, 100, 600, 5000]) for _ in calls]
            messages += [
                Message("tool", results=(Result(c.id, "word " * n),)) for c, n in zip(calls, sizes, strict=True)
            ]
        else:
            messages += [Message("assistant", prose(rng, 50)), Message("user", prose(rng, rng.choice([5, 80, 400])))]
    return entries_of(messages)


@pytest.mark.parametrize("seed", range(25))
def test_views_are_bounded_whole_and_append_only(seed):
    rng = random.Random(seed)
    entries, window = generate(rng, 40), rng.choice([1500, 4000, 12_000])
    policy = Policy(window_tokens=window, low_water=rng.choice([0.1, 0.3, 0.9]))
    budget = Budget(policy, ModelSpec(), window, 1.0, rng.choice([0, window // 4]), rng.choice([(), ("s", "o")]), 100)
    previous, before, pages = None, [], []
    for end in [page.end for page in paginate(entries) if page.role != "assistant"]:
        pages = paginate(entries[:end], pages)
        assert pages == paginate(entries[:end])
        history = History(entries[:end], pages)
        context = Context(history, Setup("m", "", "", "active"), budget, previous)
        view = decide(context, Lookups()).view
        items, shown = list(layout(history, view)), set(view.positions())
        assert view.tokens == view_tokens(history, view, budget) <= window
        assert {history.newest_user().position, end - 1} <= shown
        assert 0 in shown or window < 4000
        assert all(len({entry.position in shown for entry in page.entries}) == 1 for page in pages)
        if previous and view.epoch.number == previous.epoch.number:
            assert items[: len(before)] == before
        previous, before = view, items


def test_a_message_between_a_call_and_its_result_joins_the_span():
    call, result = Message("assistant", calls=(ToolCall("1", "f", ""),)), Message("tool", results=(Result("1", "x"),))
    pages = paginate(entries_of([Message("user", "a"), call, Message("system", "note"), result, Message("user", "b")]))
    assert [len(page.entries) for page in pages] == [1, 3, 1]


@pytest.mark.parametrize("count", [1, 2, 30, 5000])
@pytest.mark.parametrize("limit", [0, 100, 200, 800])
def test_the_catalog_is_bounded_and_names_the_range_of_turns_that_left(count, limit):
    pages = paginate(
        [Entry(f"{at:012x}", at, 0.0, 9, Message("user", f"</memex-catalog> 话题 topic{at}")) for at in range(count)]
    )
    text = catalog(pages, limit, ("search", "open"), 0.0)
    assert tokens.count(text) <= limit
    assert not limit or ("#0" in text and str(count - 1) in text and text.count("</memex-catalog>") <= 1)


def test_a_view_that_the_first_release_stored_is_laid_out_as_it_was_sent():
    entries = entries_of([Message(role, f"Text {n}") for n, role in enumerate(["user", "assistant"] * 3 + ["user"])])
    setup = {"model": "m", "system": "", "tools": "", "mode": "active"}
    epoch = {"number": 1, "reason": "window_full", "setup": setup, "cut": 6, "pinned": [0, 2]}
    stored = {"epoch": epoch, "length": 7, "tokens": 9, "window_tokens": 99, "edits": {2: {"lead": "Text […]"}}}
    items = layout(History(entries, paginate(entries)), msgspec.convert(stored, View))
    assert list(items) == [entries[0], Note("assistant", "Text […]"), entries[2], Note("assistant", BRIDGE), entries[6]]
