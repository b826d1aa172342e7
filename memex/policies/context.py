"""The inputs from which one request's view is decided."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from memex.policies.budget import Budget
from memex.policies.views import History, Setup, Splice, View


@dataclass(frozen=True, slots=True)
class Cache:
    """What has become of the provider's prompt cache since the conversation's last request."""

    expired: bool = False
    """Whether the provider has dropped the last view from its cache."""
    direct_expired: bool = False
    """Whether the last history would have expired too, had it been sent directly and without keep-alive requests."""
    refresh_cost: float = 0.0
    """What Memex has spent meanwhile on keeping the view cached, in fresh input tokens."""


@dataclass(frozen=True)
class Context:
    """A history, the room that its view has, and where the conversation stood before."""

    history: History
    setup: Setup
    budget: Budget
    previous: View | None = None
    """The view of the previous request on this branch of the conversation."""
    splice: Splice | None = None
    """The memory-tool rounds behind the reply to `previous`, if the history goes on with that reply."""
    head: Mapping[str, str] = field(default_factory=dict)
    """Blocks that open a new epoch, such as pins. Each key names its block in the header that reports an overflow."""
    has_workspace: bool = False
    """Whether a workspace offers pages of other sessions."""
    idle_s: float = 0.0
    """The time since `previous` was sent."""
    now: float = 0.0
    """When the request came, in seconds since 1970."""
    cache: Cache = Cache()
    evicts_ahead: bool = False
    """Whether evictions by price are made between requests (see `foresight`), so that no request waits for one."""
    known_tokens: int | None = None
    """`sent_tokens`, if the caller has already counted it."""

    @property
    def fixed_tokens(self) -> int:
        """The size of what every view holds besides the history: the preamble and the client's temporary messages."""
        notes = self.history.rewrite.notes if self.history.rewrite else ()
        return self.budget.preamble_tokens + sum(map(self.budget.size, notes))

    @cached_property
    def sent_tokens(self) -> int:
        """The size of the request as it came."""
        if self.known_tokens is not None:
            return self.known_tokens
        history = self.history
        kept = history.entries[: history.rewrite.kept] if history.rewrite else ()
        return self.fixed_tokens + sum(map(self.budget.size, (*kept, *history.entries[history.floor :])))
