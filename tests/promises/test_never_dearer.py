"""The eleventh promise: with no window set, a conversation has never cost more than 1.05 times going direct."""

import random

import msgspec
import pytest

from memex.config.model_specs import ModelSpec
from memex.policies import code, harm, tokens
from memex.policies.context import Cache, Context
from memex.policies.decide import Lookups, decide
from memex.policies.situation import Recall
from memex.policies.views import Reason, View
from tests.support.pager import SETUP, Seen, budget_of, call, history_of, reply, requests, user
from tests.support.workdir import Workdir


class Bill:
    """A provider's charges, by the messages that a request shares with the one before. It trusts no plan."""

    def __init__(self, spec, preamble):
        self.spec, self.preamble, self.last, self.total = spec, preamble, [], 0.0

    def charge(self, messages, tools, expired, output):
        parts = [(tools, self.preamble + 200 * bool(tools)), *((m, tokens.count_message(m)) for m in messages)]
        shared = next((at for at, pair in enumerate(zip(parts, self.last, strict=False)) if pair[0] != pair[1]), None)
        # Where the prefix changes, a cache with markers keeps the preamble and no more.
        cached = (
            0 if expired else sum(size for _, size in parts[: len(self.last) if shared is None else min(shared, 1)])
        )
        size, prices, self.last = sum(size for _, size in parts), self.spec, parts
        tier = prices.long_context_input if size > (prices.long_context_tokens or size) else 1
        self.total += (cached * prices.cache_read + (size - cached) * prices.cache_write) * tier + 5 * output
        return size


class Greedy(Lookups):
    """Recall that takes all it is offered."""

    def recall(self, situation):
        return Recall("word " * (situation.budget_tokens - 8))


def billed(messages, spec, preamble, rng, pauses):
    """For each request: what the model saw, and the two bills so far."""
    budget, view = budget_of(None, preamble, spec, tools=("search", "open")), None
    direct, paged = Bill(spec, preamble), Bill(spec, preamble)
    for history in requests(history_of(messages)):
        expired, new = rng.random() < pauses, history.entries[view.length if view else 0 :]
        if view and rng.random() < 0.2:  # A restart leaves only what was stored.
            view = msgspec.json.decode(msgspec.json.encode(view), type=View)
        view = decide(Context(history, SETUP, budget, view, cache=Cache(expired, expired)), Greedy()).view
        output, seen = sum(entry.tokens for entry in new if entry.message.role == "assistant"), Seen(history, view)
        direct.charge([entry.message for entry in history.entries], (), expired, output)
        paged.charge(seen.messages, view.epoch.tool_names, expired, output)
        yield seen, paged, direct


@pytest.mark.parametrize("seed", range(16))
def test_it_holds_over_prices_preambles_pauses_and_restarts(seed):
    rng = random.Random(seed)
    read, write = rng.choice([(0.02, 1), (0.05, 1.25), (0.05, 2), (0.1, 1), (0.1, 2.5), (1, 1)])
    tier = rng.choice([{}, {"long_context_tokens": 60_000, "long_context_input": 2}])
    messages = user("Sort the post.")
    for n in range(60):
        size = rng.choice([20, 300, 2000, 9000])
        talk = [*reply("It went well. " * (size // 20)), *user(f"Now see to letter {n}, and the ones behind it.")]
        messages += (
            talk if rng.random() < (0.9 if seed % 4 == 0 else 0.1) else call("Grep", {"pattern": str(n)}, "hit " * size)
        )
    spec, preamble = ModelSpec(cache_read=read, cache_write=write, **tier), rng.choice([0, 9000, 47_500])
    for seen, paged, direct in billed(messages, spec, preamble, rng, rng.choice([0, 0.02, 0.3])):
        assert paged.total <= 1.05 * direct.total
        assert code.readable(seen.history.entries[-1].message) in seen.text and not seen.view.shortfall


def test_a_long_run_costs_less_and_is_seldom_blind():
    folder = Workdir(2, mishaps=0.05, functions=60)
    for _ in range(260):
        folder.step()
    messages, blind, count, reasons = folder.messages, 0, 0, set()
    for seen, paged, direct in billed(
        messages, ModelSpec(cache_read=0.05, cache_write=1.25), 12_000, random.Random(1), 0.01
    ):
        length, count = seen.view.length, count + 1
        reasons.add(seen.view.epoch.reason)
        if not seen.view.untouched and (needs := harm.needs(messages[length : length + 1])):
            held = "\n".join(map(code.readable, messages[:length]))
            blind += bool(harm.harm(needs, seen.text, lambda held=held: held).missing)
        ratio = paged.total / direct.total
    assert Reason.PRICE in reasons and ratio < 0.7 and blind / count < 0.06, (ratio, blind, count)
