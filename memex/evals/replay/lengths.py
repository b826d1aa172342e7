"""Sessions of which only the lengths and times are known, put through the pager's own timing.

    python -m memex.evals.replay.lengths TRACES.json

The file is a list of `{preamble_tokens, requests}`, and each request is `[seconds, input tokens, output tokens, tokens
shared with the request before]`. Nothing can be said of blind steps here, so re-reads are not charged.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from memex.config.model_specs import ModelSpec
from memex.policies import billing, timing
from memex.policies.timing import Account, Load, Moment

KEPT_TOKENS = 22_000
"""What an eviction keeps besides the preamble and the new messages, in the model's tokens."""
LONG_TOKENS = 200_000
PRICE_LISTS = {
    "read 0.05, write 2, 1 hour": ModelSpec(cache_read=0.05, cache_write=2, cache_life_s=3600),
    "read 0.05, write 1.25, 5 minutes": ModelSpec(cache_read=0.05, cache_write=1.25, cache_life_s=300),
    "read 0.02, write 1, a day": ModelSpec(cache_read=0.02, cache_write=1, cache_life_s=86_400),
}


@dataclass(frozen=True, slots=True)
class Session:
    """The bills of one session, with output."""

    spent: float
    direct: float
    worst: float
    """The highest ratio of Memex's bill to the direct one, at any request."""
    peak_tokens: int
    evictions: int


def simulate(
    spec: ModelSpec, preamble_tokens: int, requests: Sequence[Sequence[float]], kept_tokens: int = KEPT_TOKENS
) -> Session:
    """Bill one session. A request that shares less than half of the one before counts as compacted by its client."""
    account, worst, evictions = Account(kept_tokens=kept_tokens), 0.0, 0
    history = view = 0
    last_time = requests[0][0]
    for time, size, output, shared in ((at, int(size), out, int(shared)) for at, size, out, shared in requests):
        preamble, warm = min(preamble_tokens, size), not spec.expired(time - last_time)
        direct, new = Load(size, shared * warm), size - shared
        extended = direct
        if view < history and 2 * shared >= history:
            # What the client has changed near the end of its history, it has changed in the view too.
            same = max(preamble, view - (history - shared))
            extended = Load(same + new, same * warm)
        moment = Moment(
            spec, 1, direct, extended, preamble, min(new, max(0, size - history)) if history else 0, account
        )
        evicted = moment.evicted()
        evicts = timing.pays(moment, evicted)
        sent = evicted if evicts else extended
        account, reply = timing.charged(moment, sent, evicted=evicts), billing.output_cost(spec, output)
        account = replace(account, direct=account.direct + reply, spent=account.spent + reply)
        worst, evictions = max(worst, account.spent / (account.direct or 1)), evictions + evicts
        history, view, last_time = size, sent.tokens, time
    return Session(account.spent, account.direct, worst, int(max(one[1] for one in requests)), evictions)


def main(path: Path) -> None:
    traces = [one for one in json.loads(path.read_bytes()) if one["requests"]]
    for name, spec in PRICE_LISTS.items():
        done = [simulate(spec, one["preamble_tokens"], one["requests"]) for one in traces]
        groups = ([one for one in done if (one.peak_tokens > LONG_TOKENS) == long] for long in (False, True))
        short, long = (sum(one.spent for one in group) / (sum(one.direct for one in group) or 1) for group in groups)
        worst, evictions = max(one.worst for one in done), sum(one.evictions for one in done)
        print(f"{name}: {short:.3f} up to 200k, {long:.3f} longer, worst {worst:.3f}, {evictions} evictions")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
