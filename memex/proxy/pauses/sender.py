"""Sending one of Memex's own requests, and accounting for it."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from prometheus_client import CollectorRegistry, Counter

from memex.config.schema import Config
from memex.dialects.base import Outbound, Usage
from memex.engine.engine import Engine
from memex.engine.rendering import Rendered
from memex.engine.turn import Call, Turn
from memex.errors import UpstreamError
from memex.proxy.upstream.client import Target
from memex.proxy.upstream.vllm_servers import VllmServers
from memex.store.traces import OwnAction
from memex.traces.recorder import Recorder

logger = logging.getLogger(__name__)

_REPLY_BYTES = 8 << 20  # Responses repeats the instructions and the tools in its reply.


@dataclass(frozen=True, slots=True)
class Answered:
    """The client's request with which a pause began."""

    rendered: Rendered
    outbound: Outbound
    target: Target
    usages: Sequence[Usage | None]
    """What the upstream reported for each round."""
    reply: Sequence[bytes]
    config: Config
    """The server's configuration at that time."""

    @property
    def call(self) -> Call:
        return self.rendered.call

    @property
    def turn(self) -> Turn:
        return self.rendered.turn

    @property
    def prompt_tokens(self) -> int:
        """The size of the view in the model's own tokens."""
        usage = self.usages[0]
        return (usage and usage.prompt_tokens) or round(self.turn.plan.view.tokens * self.turn.context.budget.ratio)


class Sender:
    """`config` gives the configuration that is in force."""

    def __init__(
        self,
        engine: Engine,
        vllm: VllmServers,
        recorder: Recorder,
        registry: CollectorRegistry,
        config: Callable[[], Config],
    ) -> None:
        self._engine, self._vllm, self._recorder, self.config = engine, vllm, recorder, config
        meaning = "Requests that Memex sent by itself in a pause"
        self._sent = Counter("memex_pause_requests", meaning, ("purpose", "outcome"), registry=registry)

    async def may_send(self, answered: Answered, view: Rendered) -> bool:
        """False once something in the view has been deleted, or the configuration, and perhaps a key, has changed."""
        return self.config() is answered.config and await self._engine.blocking(lambda: self._engine.may_send(view))

    async def send(self, purpose: OwnAction, answered: Answered, view: Rendered, outbound: Outbound) -> Usage | None:
        """Send a form of the view. Returns its usage, which is empty if none was reported, or None on failure."""
        if not await self.may_send(answered, view):
            return None
        call = replace(answered.call, id="req_" + secrets.token_hex(12), time=time.time())
        upstream, query = answered.target.upstream, answered.target.query
        # With the client's own key for retries, the upstream might answer from its record and read no cache.
        headers = {k: v for k, v in answered.target.headers_for(outbound).items() if k != "idempotency-key"}
        body = self._vllm.stamp(upstream, call.tenant, outbound.body, view.turn)
        status, usage, outcome = 0, None, "interrupted"
        try:
            response = await upstream.send("POST", call.dialect.route, query, headers, body)
            status, reply = response.status_code, await upstream.read(response, _REPLY_BYTES)
            if not response.is_success:
                raise UpstreamError(f"The upstream '{upstream.name}' answered {status}.")
            relay = call.dialect.relay(replace(call.request, stream=False), frozenset())
            relay.feed_body(reply)
            usage, outcome = relay.end_round().usage, "ok"
        except UpstreamError as error:
            outcome = "failed"
            facts = {"request": call.id, "purpose": purpose, "cause": str(error)}
            logger.warning("a request of Memex's own failed", extra=facts)
            return None
        finally:
            self._sent.labels(purpose, outcome).inc()
            self._recorder.keep_alive(call, view.turn, usage, status, purpose)
        return usage or Usage()
