"""One trace as a line of the whole bill. Every figure that a user is shown about live traffic is a sum of these.

A trace stores input costs against a history that is never compacted. Its line adds the output to both sides, and puts
the client's own compactions on the direct side. That is done on reading, so it also holds for the oldest traces.
"""

from dataclasses import dataclass

import msgspec

from memex.store.traces import Lane, Ledger, Trace
from memex.traces import bill
from memex.traces.bill import Compaction


@dataclass(frozen=True, slots=True)
class Line:
    """One request's cost with Memex and without it, in fresh input tokens."""

    input_cost: float = 0.0
    """The input cost, with the rounds of the memory tools."""
    output_cost: float = 0.0
    direct_input_cost: float = 0.0
    """The input cost without Memex. It includes the summary's request and output if the client would have compacted."""
    direct_output_cost: float = 0.0
    direct_tokens: int = 0
    """What the client would have sent without Memex, in o200k."""
    direct_compacts: bool = False

    @property
    def cost(self) -> float:
        return self.input_cost + self.output_cost

    @property
    def direct_cost(self) -> float:
        return self.direct_input_cost + self.direct_output_cost


def line(trace: Trace) -> Line:
    """What the request cost, and what its client would have paid without Memex."""
    ledger, lane = trace.ledger, trace.served
    if ledger.basis == "unbilled":
        return Line()
    output = output_cost(ledger, ledger.view_tokens)
    if trace.is_own:
        return Line(ledger.cost, output)
    if lane is None or not lane.paged or trace.mode == "shadow":
        return Line(ledger.cost, output, ledger.cost, output, ledger.history_tokens)
    cost, size, compacts = direct(trace)
    return Line(ledger.cost, output, cost, output_cost(ledger, size), size, compacts)


def direct(trace: Trace) -> tuple[float, int, bool]:
    """The modelled input cost of going direct, the size of that prompt, and whether the client compacts now."""
    ledger, prices = trace.ledger, trace.ledger.prices
    # In shadow mode the client sees its real usage, so the history that it sends has its compactions already.
    window = None if trace.mode == "shadow" else ledger.client_window_tokens or ledger.capacity_tokens
    offset, scale = 0.0, 1.0
    if ledger.growth_ratio:
        # What the upstream counts beyond the messages is the same in any prompt, so it belongs to the preamble.
        offset = ledger.view_tokens * (prices.token_ratio / ledger.growth_ratio - 1)
        scale = ledger.growth_ratio / prices.token_ratio
        prices = msgspec.structs.replace(prices, token_ratio=ledger.growth_ratio)
    history, fixed = ledger.history_tokens + offset, max(0, ledger.fixed_tokens + offset)
    known, cold = history - ledger.new_tokens, ledger.cache_expired or ledger.direct_uncached
    prices = bill.unmarked(prices) if ledger.direct_uncached else prices
    client = Compaction.of(window, trace.dialect, fixed, prices.token_ratio) if window else None
    if client and client.count(history):
        cost = client.cost(prices, history, known, fixed * ledger.preamble_cached if cold else None)
        return cost, round(client.prompt_tokens(history) * scale), client.compacts(history, known)
    if not ledger.growth_ratio:
        return ledger.warm_direct_cost, ledger.history_tokens, False
    cost = bill.input_cost(prices, history, fixed * ledger.preamble_cached if cold else max(0, known))
    return cost, ledger.history_tokens, False


def modelled_direct(trace: Trace) -> float:
    """The whole bill of going direct, by the same model as `projected`."""
    cost, size, _ = direct(trace)
    return cost + output_cost(trace.ledger, size)


def projected(ledger: Ledger, lane: Lane) -> float:
    """The whole bill that a planned view would have had, with a re-read if the real step was blind under it."""
    reread = bill.reread_cost(ledger.prices, lane.tokens) if lane.blind_steps else 0
    return lane.cost + output_cost(ledger, lane.tokens) + reread


def output_cost(ledger: Ledger, prompt_tokens: float) -> float:
    """The cost of the reply that the client saw. The output of hidden rounds is part of `Ledger.cost`."""
    reported = ledger.reported.output_tokens - ledger.hidden_output_tokens if ledger.reported else 0
    return bill.output_cost(ledger.prices, prompt_tokens, ledger.counted_output_tokens or max(0, reported))


def lacks_reported_output(ledger: Ledger) -> bool:
    """Whether the upstream did not report the size of its reply."""
    return ledger.counted_output_tokens > 0 or not (ledger.reported and ledger.reported.output_tokens)


def dollars(ledger: Ledger, cost: float) -> float:
    """A cost in dollars, or 0 where the model has no price."""
    return cost * (ledger.prices.usd_per_mtok or 0) / 1e6
