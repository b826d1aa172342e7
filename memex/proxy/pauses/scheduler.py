"""One task for each pause that has work in it, and making way for clients' requests.

A pause begins when a reply has been relayed, and ends when its conversation's next request has been planned. Its task
is cancelled then. A warm-up runs only while no client's request is at that upstream, and any such request interrupts
it, to be tried again afterwards. There is one exception. The request that extends the very view which is being
computed waits for it, since it needs that work done in any case, and a server with several slots would otherwise give
it another slot and start again.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

from memex.dialects.base import Outbound, Usage
from memex.engine import ahead
from memex.engine.engine import Engine, Prepared
from memex.engine.model_limits import ModelKey
from memex.engine.rendering import Rendered, render
from memex.engine.turn import Outcome, Turn
from memex.errors import MemexError
from memex.policies import foresight, tokens, tuning
from memex.proxy.pauses import bodies, keep_alive
from memex.proxy.pauses.pace import Pace
from memex.proxy.pauses.sender import Answered, Sender
from memex.proxy.upstream.client import Target, Upstream

logger = logging.getLogger(__name__)

_MOST_PAUSES = 512
"""Each may hold a whole request in memory. Beyond this many, the oldest is given up."""
_MOST_MODELS = 1000
_WARM_UP_TRIES = 3
_PATIENCE = 2.0
"""A request waits for its own warm-up until that has taken this many times as long as it should."""

_Conversation = tuple[str, str]  # A tenant and a session.


@dataclass(slots=True)
class _WarmUp:
    """A warm-up that is at its upstream."""

    prefix: str
    overdue_at: float
    sending: asyncio.Task[Usage | None]


@dataclass(slots=True)
class _Pause:
    for_tools: bool
    began: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] | None = None
    warm_up: _WarmUp | None = None


@dataclass(slots=True)
class _Server:
    """What is at one upstream."""

    requests: set[object] = field(default_factory=set)
    idle: asyncio.Event = field(default_factory=asyncio.Event)
    turn_to_warm: asyncio.Lock = field(default_factory=asyncio.Lock)
    warm_up: _WarmUp | None = None

    def enter(self, request: object) -> None:
        self.requests.add(request)
        self.idle.clear()
        if self.warm_up:
            self.warm_up.sending.cancel()

    def leave(self, request: object) -> None:
        self.requests.discard(request)
        if not self.requests:
            self.idle.set()

    async def until_idle(self) -> None:
        while self.requests:
            await self.idle.wait()


class Pauses:
    """For use on one event loop."""

    def __init__(self, engine: Engine, sender: Sender) -> None:
        self._engine, self._sender = engine, sender
        self._pauses: dict[_Conversation, _Pause] = {}  # Oldest first.
        self._servers = defaultdict[str, _Server](_Server)
        self._paces = LRUCache[ModelKey, Pace](_MOST_MODELS)

    @property
    def busy(self) -> bool:
        """Whether a client's request is at an upstream, or a pause has work left. Any thread may ask."""
        serving = any(server.requests for server in list(self._servers.values()))
        return serving or any(pause.task and not pause.task.done() for pause in list(self._pauses.values()))

    @contextmanager
    def using(self, upstream: Upstream) -> Iterator[None]:
        """Keep warm-ups off this upstream while a request that is not paged is there."""
        server, request = self._servers[upstream.settings.base_url], object()
        server.enter(request)
        try:
            yield
        finally:
            server.leave(request)

    async def make_way(self, prepared: Prepared, target: Target) -> None:
        """Call before sending a client's request, and `begin` after it. This ends its conversation's pause."""
        turn = prepared.rendered.turn if prepared.rendered else None
        if turn and not turn.match.side_call and (pause := self._pauses.pop(_conversation(turn), None)):
            self._pace(prepared.call.model_key).note_pause(pause.for_tools, time.monotonic() - pause.began)
            try:
                if (warm_up := pause.warm_up) and warm_up.prefix == turn.plan.view.epoch.prefix:
                    await asyncio.wait([warm_up.sending], timeout=max(0.0, warm_up.overdue_at - time.monotonic()))
            finally:
                _end(pause)
        self._servers[target.upstream.settings.base_url].enter(prepared.call.id)

    def begin(self, prepared: Prepared, target: Target, outcome: Outcome) -> None:
        """Call when a client's request has ended, in whatever way. One that was answered in full begins a pause."""
        try:
            self._begin(prepared, target, outcome)
        except MemexError as error:  # The reply is one that Memex cannot read.
            logger.warning("the work of a pause failed", extra={"request": prepared.call.id, "cause": str(error)})
        finally:
            self._servers[target.upstream.settings.base_url].leave(prepared.call.id)

    def _begin(self, prepared: Prepared, target: Target, outcome: Outcome) -> None:
        call, rendered, settings = prepared.call, prepared.rendered, target.upstream.settings
        if not (call.policy.keep_alive or settings.warms_up):
            return
        if rendered is None or rendered.turn.match.side_call or outcome.degraded or not outcome.echo:
            return
        turn, config = rendered.turn, self._sender.config()
        answered = Answered(rendered, prepared.outbound, target, outcome.usages, outcome.echo, config)
        pause = _Pause(for_tools=any(call.dialect.read(raw).calls for raw in outcome.echo))
        # The time of a request that took up a warm-up says nothing: that has done an unknown part of its work.
        if settings.warms_up and not (turn.starts_epoch and turn.plan.view.epoch.began < turn.plan.view.length):
            seconds = outcome.first_byte_s - outcome.plan_s
            self._pace(call.model_key).note_prefill(_computed_tokens(turn, outcome.usages[0]), seconds)
        pause.task = asyncio.create_task(self._run(pause, answered))
        _end(self._pauses.pop(_conversation(turn), None))
        self._pauses[_conversation(turn)] = pause
        if len(self._pauses) > _MOST_PAUSES:
            _end(self._pauses.pop(next(iter(self._pauses))))

    async def close(self) -> None:
        """End every pause, and with it every key that was held."""
        pauses, self._pauses = list(self._pauses.values()), {}
        for pause in pauses:
            _end(pause)
        await asyncio.gather(*(pause.task for pause in pauses if pause.task), return_exceptions=True)

    async def _run(self, pause: _Pause, answered: Answered) -> None:
        try:
            evicted = answered.target.upstream.settings.warms_up and await self._evict_ahead(pause, answered)
            if not evicted and keep_alive.is_wanted(answered):
                await keep_alive.keep_alive(answered, self._sender, self._engine.planner.caches)
        except MemexError as error:
            logger.warning("the work of a pause failed", extra={"request": answered.call.id, "cause": str(error)})
        except Exception:  # It costs a stall or a cold cache, and nothing else.
            logger.exception("the work of a pause failed", extra={"request": answered.call.id})

    async def _evict_ahead(self, pause: _Pause, answered: Answered) -> bool:
        """Plan a coming eviction, and have the upstream compute its view. False if none was planned."""
        call, engine = answered.call, self._engine
        expected = await self._expected(pause, answered)
        if (reason := foresight.foresee(ahead.after(answered.turn), expected)) is None:
            return False

        def plan() -> Rendered | None:
            turn = ahead.plan(engine.archive, engine.memory, call, answered.turn, expected, reason)
            return render(call, turn) if turn else None

        server = self._servers[answered.target.upstream.settings.base_url]
        async with server.turn_to_warm:
            # The next request takes a plan up in any case, so none is made while it could not be sent.
            await server.until_idle()
            if not await self._sender.may_send(answered, answered.rendered):
                return False
            if (view := await engine.blocking(plan, call)) is None:
                return False
            body = bodies.warm_up(call, view.outbound(ahead.next_step(call, answered.reply)))
            # Commit first: the view names pages that it leaves out.
            await asyncio.shield(asyncio.wrap_future(view.turn.saved))
            for _ in range(_WARM_UP_TRIES):
                await server.until_idle()
                if await self._warm_up(server, pause, answered, view, body):
                    break
        return True

    async def _warm_up(
        self, server: _Server, pause: _Pause, answered: Answered, view: Rendered, body: Outbound
    ) -> bool:
        """Send a warm-up once. False if another conversation's request has interrupted it."""
        turn, pace = view.turn, self._pace(answered.call.model_key)
        began = time.monotonic()
        overdue_at = began + _PATIENCE * pace.prefill_s(_computed_tokens(turn, None))
        sending = asyncio.create_task(self._sender.send("warm_up", answered, view, body))
        server.warm_up = pause.warm_up = _WarmUp(turn.plan.view.epoch.prefix, overdue_at, sending)
        try:
            await asyncio.wait([sending])
        finally:
            server.warm_up = pause.warm_up = None
            sending.cancel()
        if sending.cancelled():
            return False
        if usage := sending.result():
            pace.note_prefill(_computed_tokens(turn, usage), time.monotonic() - began)
        return True

    async def _expected(self, pause: _Pause, answered: Answered) -> foresight.Pause:
        call, budget, pace = answered.call, answered.turn.context.budget, self._pace(answered.call.model_key)
        reply_tokens = await self._engine.blocking(
            lambda: sum(tokens.measure(call.dialect.read(raw), call.spec) for raw in answered.reply)
        )
        kept = answered.turn.plan.view.account.kept_tokens or min(tuning.GUESSED_KEPT_TOKENS, budget.limit)
        own, other = (pace.hides(kind, round(kept * budget.ratio)) for kind in (pause.for_tools, not pause.for_tools))
        return foresight.Pause(reply_tokens, pause.for_tools, own is True, other is not False)

    def _pace(self, key: ModelKey) -> Pace:
        return self._paces.get(key) or self._paces.setdefault(key, Pace())


def _conversation(turn: Turn) -> _Conversation:
    return turn.pool.tenant, turn.pool.session


def _end(pause: _Pause | None) -> None:
    if pause and pause.task:
        pause.task.cancel()


def _computed_tokens(turn: Turn, usage: Usage | None) -> int:
    """How much of a view its server had to compute: by its own report, or else by what the last view lacked."""
    if usage and usage.cached_tokens is not None:
        return usage.prompt_tokens - usage.cached_tokens
    previous = turn.context.previous
    known = 0 if previous is None or turn.starts_epoch else previous.tokens
    return round((turn.plan.view.tokens - known) * turn.context.budget.ratio)
