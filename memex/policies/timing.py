"""When an eviction pays. It works on sizes alone, so that recorded traffic can be put through it without its text.

A cached token costs a small part of a fresh one, and an eviction has the provider cache the whole view anew. So:

- The *price* of an eviction is what this request costs with it, less what it costs without. Where the cache has expired
  or the client has broken it, the price is negative.
- The *rent* is what has been paid, since the last eviction, to read the tokens that would leave.
- The *account* sets all that the conversation has cost against what it would have cost sent whole.

Nobody knows how long a conversation will go on, so Memex rents until the rent has come to a multiple of the price, and
then evicts, provided that the account can pay. Costs are in fresh input tokens, as in `billing`.
"""

import math
from dataclasses import dataclass, replace

from memex.config.model_specs import ModelSpec
from memex.policies import billing, tuning


@dataclass(frozen=True, slots=True)
class Account:
    """A conversation's modelled bills up to and including one request. It is stored with that request's view."""

    direct: float = 0.0
    """What its histories would have cost, sent as they came."""
    spent: float = 0.0
    """What its views have cost, with their memory rounds and the refreshes of their cache."""
    rent: float = 0.0
    kept_tokens: int = 0
    """What the last eviction that was planned would keep, besides the preamble and the new messages."""

    @property
    def slack(self) -> float:
        """What could still be spent without making the conversation too dear."""
        return tuning.DEAREST * self.direct - self.spent

    def can_spare(self, cost: float) -> bool:
        """Whether this is so small a part of what has been saved that the memory tools are worth it."""
        return cost <= tuning.TOOLS_SHARE_OF_SAVING * (self.direct - self.spent)


@dataclass(frozen=True, slots=True)
class Load:
    """One request as the provider's cache sees it."""

    tokens: int
    cached_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Moment:
    """One request, before it is decided whether to evict. Sizes are in o200k tokens."""

    spec: ModelSpec
    ratio: float
    """The model's tokens for each o200k token."""
    direct: Load
    """The history, had the conversation gone direct all along."""
    extended: Load
    """The view, if nothing is evicted."""
    preamble_tokens: int
    new_tokens: int
    """The messages that have come since the last request."""
    account: Account = Account()
    """As it stood after the last request."""

    def cost(self, load: Load) -> float:
        return billing.input_cost(self.spec, load.tokens * self.ratio, load.cached_tokens * self.ratio)

    def slack(self, load: Load) -> float:
        """What the account could still pay after sending this. Below zero, the conversation has become too dear."""
        return self.account.slack + tuning.DEAREST * self.cost(self.direct) - self.cost(load)

    def evicted(self, tokens: int | None = None, *, same_preamble: bool = True) -> Load:
        """A view of this size after an eviction, or with no size, one as large as the last eviction suggests."""
        kept = self.account.kept_tokens or tuning.GUESSED_KEPT_TOKENS
        size = self.preamble_tokens + kept + self.new_tokens if tokens is None else tokens
        return Load(size, min(self.preamble_tokens, self.extended.cached_tokens) if same_preamble else 0)

    @property
    def is_cold(self) -> bool:
        """Whether the cache holds none of the conversation, so that an eviction loses nothing."""
        return self.extended.cached_tokens <= self.preamble_tokens


def price(moment: Moment, evicted: Load) -> float:
    """What this request costs with the eviction, less what it costs without."""
    return moment.cost(evicted) - moment.cost(moment.extended)


def payback_requests(moment: Moment, evicted: Load) -> int | None:
    """After how many more requests the eviction has paid for itself. None if it never does."""
    if (cost := price(moment, evicted)) <= 0:
        return 0
    saving = _rent(moment, evicted)
    return math.ceil(cost / saving) if saving > 0 else None


def pays(moment: Moment, evicted: Load, reserve_tokens: int = 0) -> bool:
    """Whether to evict now. The account must also be able to pay for `reserve_tokens` of recall."""
    cost = price(moment, evicted)
    if cost < 0 and moment.slack(moment.extended) < 0:
        return True
    if moment.extended.tokens - evicted.tokens < tuning.LEAST_DROP_TOKENS:
        return False
    affordable = moment.slack(replace(evicted, tokens=evicted.tokens + reserve_tokens)) >= 0
    return cost <= 0 or (affordable and moment.account.rent >= tuning.RENT_PER_PRICE * cost)


def affords_tools(moment: Moment, evicted: Load) -> bool:
    """Whether to add the memory tools at this eviction. They change the preamble, so the cache loses that too."""
    if moment.preamble_tokens <= tuning.SMALL_PREAMBLE_TOKENS:
        return True
    # Another conversation may have kept the preamble cached, however long this one has paused.
    cost = moment.cost(Load(evicted.tokens)) - moment.cost(Load(evicted.tokens, moment.preamble_tokens))
    cheap = not moment.extended.cached_tokens or moment.account.can_spare(cost)
    return cheap and moment.slack(evicted) >= cost


def spare_tokens(moment: Moment, sent: Load) -> int:
    """How much the account lets Memex add to this view."""
    spec, slack = moment.spec, moment.slack(sent)
    once = slack / moment.ratio / spec.long_context_input / max(spec.cache_write, 1)
    # As far as the view stays shorter than the history, later requests still cost less than they would direct.
    return max(int(min(once, moment.direct.tokens - sent.tokens)), carried_tokens(spec, moment.ratio, slack))


def carried_tokens(spec: ModelSpec, ratio: float, slack: float) -> int:
    """How many tokens this much pays for, if they are written once and then read with each request."""
    each = max(spec.cache_write, 1) + spec.cache_read * tuning.CARRIED_REQUESTS
    return int(max(0, slack) / ratio / spec.long_context_input / each)


def charged(moment: Moment, sent: Load, *, evicted: bool) -> Account:
    """The account after this request."""
    account = moment.account
    return Account(
        round(account.direct + moment.cost(moment.direct), 1),
        round(account.spent + moment.cost(sent), 1),
        0.0 if evicted else round(account.rent + max(0.0, _rent(moment, moment.evicted())), 1),
        account.kept_tokens,
    )


def noting(moment: Moment, evicted: Load) -> Moment:
    """The moment once it is known what an eviction would keep."""
    kept = max(1, evicted.tokens - moment.preamble_tokens - moment.new_tokens)
    return replace(moment, account=replace(moment.account, kept_tokens=kept))


def _rent(moment: Moment, evicted: Load) -> float:
    """What each request pays to read the tokens that would leave."""
    before, after = moment.extended.tokens, evicted.tokens
    return moment.cost(Load(before, before)) - moment.cost(Load(after, after))
