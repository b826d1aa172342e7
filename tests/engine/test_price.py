"""Evicting by price, through the real proxy."""

import random

from memex.evals.harness.scripted import Say
from tests.support.chat import long_chat, post, prose, size, step, system, user

MODELS = {"models": {"gpt-4o": {"context_tokens": 1_000_000, "cache_read": 0.02}}}


def run(rig, upstream, steps, cached, headers=None):
    """The size of each view of a growing history. `cached` is the share of a prompt that the upstream says it had."""

    def script(seen):
        tokens = size(seen.json)
        details = {"cached_tokens": int(tokens * cached)}
        return Say(usage={"prompt_tokens": tokens, "completion_tokens": 2, "prompt_tokens_details": details})

    upstream.script, history, rng = script, [system(), user("Sort the post.")], random.Random(1)
    for number in range(steps):
        history += step(number, prose(rng, 4500))
        assert post(rig, history, headers).headers["x-memex-budget"] == "ok"
        yield size(upstream.seen[-1].json), size({"messages": history})


def test_a_cheap_cache_is_left_alone_and_an_upstream_that_shows_none_is_paged(start, upstream):
    assert all(view == history for view, history in run(start(MODELS, window_tokens=None), upstream, 11, 0.9))
    *_, (view, history) = run(start(MODELS, window_tokens=None), upstream, 11, 0, {"x-memex-session": "other"})
    assert view < 0.7 * history


def test_a_view_stays_below_the_size_at_which_its_client_would_compact(start, upstream):
    sizes = list(run(start(MODELS, window_tokens=None), upstream, 11, 0.9, {"x-memex-compacts-at": "75000"}))
    assert max(view for view, _ in sizes) <= 75_000 - 33_000 < sizes[-1][1]


def test_a_history_that_the_model_cannot_take_gets_recall_whatever_the_account_says(start, upstream):
    rig, fact = start({"models": {"small": {"context_tokens": 1500}}}, window_tokens=None), "The garage code is 7391."
    post(rig, [*long_chat(30, {7: fact}), user("What is the garage code?")], model="small", max_tokens=24)
    assert fact in upstream.seen[-1].json["messages"][-1]["content"]
