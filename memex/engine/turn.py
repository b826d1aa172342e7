"""One request on its way through: what came in, what was planned for it, and how it ended."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from memex.config.model_specs import ModelSpec
from memex.config.schema import Config, Policy
from memex.config.upstreams import UpstreamSettings
from memex.dialects.base import Dialect, Request, Usage
from memex.engine.model_limits import ModelKey, ModelLimits
from memex.policies.context import Context
from memex.policies.situation import Recall
from memex.search import Pool
from memex.store.tree.matching import Match
from memex.store.tree.plans import Plan


@dataclass(frozen=True, slots=True)
class Caller:
    """What a client says about its conversation. An empty string is a thing left unsaid."""

    session: str = ""
    agent: str = ""
    """Tells apart the subagents that share one session."""
    compacted: bool = False
    """The client says that it has compacted this conversation, now or earlier."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a request comes from, as its trace records that."""

    traceparent: str | None = None
    request_id: str | None = None
    """The ids under which the caller's own systems know it."""
    run: str | None = None
    """The id of the `memex run` whose client sent it."""
    compacts_at_tokens: int | None = None
    """The window, in the model's tokens, near whose end the client compacts its history, if its user has set one."""


@dataclass(frozen=True, slots=True)
class Call:
    """An authenticated, parsed request."""

    id: str
    time: float
    config: Config
    tenant: str
    policy: Policy
    dialect: Dialect
    request: Request
    spec: ModelSpec
    caller: Caller = Caller()
    workspace: str | None = None
    model_limits: ModelLimits = field(default_factory=ModelLimits)
    upstream: UpstreamSettings | None = None
    """Where the view will go. The library and a replay send it nowhere."""
    origin: Origin = Origin()
    trial: bool = False
    """Whether `active_share` chose the policy's mode."""

    @property
    def model_key(self) -> ModelKey:
        return self.tenant, self.upstream.base_url if self.upstream else "", self.dialect.name, self.request.model


@dataclass(frozen=True, slots=True)
class Turn:
    """A call with its view, under one policy."""

    match: Match
    pool: Pool
    context: Context
    plan: Plan
    recall: Recall
    """What this request added; empty for a retry."""
    history_tokens: int
    """The request as the client sent it."""
    saved: Future[None]
    durable: bool
    """Whether the view may be sent before `saved` is done."""

    @property
    def starts_epoch(self) -> bool:
        previous = self.context.previous
        return previous is None or previous.epoch.number != self.plan.view.epoch.number

    @property
    def session(self) -> str:
        """What the client knows the session by."""
        return self.pool.name or self.pool.session


@dataclass(slots=True)
class Outcome:
    """How a request went. Filled in as it goes, and recorded whether it ends well or not."""

    action: str = "passthrough"
    status: int = 0
    """499 if the client left."""
    turn: Turn | None = None
    """The view that was served; None where the request went upstream unplanned."""
    degraded: list[str] = field(default_factory=list)
    sent_tokens: list[int] = field(default_factory=list)
    """The size of each round's request."""
    usages: list[Usage | None] = field(default_factory=list)
    """What the upstream reported for each round."""
    opened: list[str] = field(default_factory=list)
    """Pages that the model read with the open tool."""
    found: list[str] = field(default_factory=list)
    """Pages that the search tool showed it."""
    echo: tuple[bytes, ...] = ()
    """The reply as the client saw it, if it was finished."""
    stored_as: tuple[str, ...] = ()
    """The ids under which the upstream keeps that reply."""
    error: str | None = None
    plan_s: float = 0.0
    first_byte_s: float = 0.0
    total_s: float = 0.0
