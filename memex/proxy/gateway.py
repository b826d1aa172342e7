"""The edge of `/v1`: authenticate, parse, hand over, and turn each error into a reply once."""

import logging
import math
import re
import secrets
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from cachetools import TTLCache, cached
from starlette.types import Receive, Scope, Send

from memex.config.schema import Config
from memex.dialects import DIALECTS
from memex.dialects.anthropic.threads import unthreaded
from memex.dialects.base import Dialect, Request
from memex.engine.turn import Call, Caller, Outcome
from memex.errors import BadInput, Forbidden, MemexError, OverQuota
from memex.proxy import clients, passthrough
from memex.proxy.auth import LINKED, TRUSTED, Principal
from memex.proxy.client_windows import usual_window
from memex.proxy.downstream import ClientGone, Downstream
from memex.proxy.exchange import UNAUTHENTICATED, Exchange
from memex.proxy.guards import check_request, check_values
from memex.proxy.services import Services
from memex.proxy.upstream.client import Target, choose
from memex.store.tree.matching import SESSION_PREFIX
from memex.traces import trial

logger = logging.getLogger(__name__)

_INLINE_BYTES = 1 << 20
_CLIENT_LEFT = 499
_MAX_WARNINGS, _WARN_AGAIN_S = 1000, 3600
_UNSAFE_PATH = re.compile(r"(^|[/\\])\.\.?([/\\;]|$)|%2e|%2f|%5c", re.IGNORECASE)


class Gateway:
    """An ASGI application for everything under `/v1`."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        principal, config = scope.get(TRUSTED) or (None, scope.get(LINKED) or self._services.settings.config)
        await _Visit(self._services, config, Downstream(scope, receive, send, config.limits), principal).run()


class _Visit:
    def __init__(self, services: Services, config: Config, client: Downstream, trusted: Principal | None) -> None:
        self.services, self.config, self.client, self.trusted = services, config, client, trusted
        self.id, self.outcome, self.began = "req_" + secrets.token_hex(12), Outcome(), time.perf_counter()
        path = client.scope["raw_path"].decode("latin-1").strip("/")
        # Clients differ on whether the base URL has the /v1, so it may be missing or doubled.
        self.route = re.sub(r"^(v1/+)*", "", path)
        owners = (d for d in DIALECTS.values() if self.route == d.route or self.route.startswith(d.route + "/"))
        self.dialect: Dialect = next(owners, DIALECTS["chat"])
        self.tenant, self.origin = "", clients.origin(client.headers)
        self.call: Call | None = None
        self.exchange: Exchange | None = None

    async def run(self) -> None:
        try:
            try:
                await self._serve()
            except MemexError as error:
                await self._refuse(error)
            except ClientGone:
                raise
            except Exception:  # The last boundary: the client still gets an error in its API's shape.
                logger.exception("request failed", extra={"request": self.id})
                await self._refuse(MemexError(f"Memex failed on this request. Its log has the cause, under {self.id}."))
        except ClientGone:
            self.outcome.status = _CLIENT_LEFT
        finally:
            self._record()

    async def _serve(self) -> None:
        services, client = self.services, self.client
        principal = self.trusted or services.settings.keys.identify(client.headers, client.scope)
        self.tenant = principal.tenant
        if not self.tenant:
            raise Forbidden("The admin key belongs to no tenant. Chat with a tenant's key.")
        if _UNSAFE_PATH.search(unquote(self.route)):
            raise BadInput("The path may not hold '.' or '..' segments.")
        if client.headers.get("upgrade", "").lower() == "websocket":
            raise _UpgradeRefused("Memex does not relay WebSockets. Use HTTP with server-sent events.")
        with services.quotas.admit(self.config, self.tenant):
            body = await client.body()
            await client.while_connected(await self._dispatch(principal, body))

    async def _dispatch(self, principal: Principal, body: bytes) -> Awaitable[None]:
        services, client, dialect = self.services, self.client, self.dialect
        active = self.config.tenants[self.tenant].policy.mode == "active"
        counts = self.route in passthrough.COUNTING_ROUTES and self.route.startswith(dialect.route)
        if client.scope["method"] == "POST" and (self.route == dialect.route or counts):
            try:
                request = (
                    self._parse(principal, body)
                    if len(body) < _INLINE_BYTES
                    else await services.engine.blocking(lambda: self._parse(principal, body))
                )
            except BadInput:
                # Outside active mode Memex must change nothing, errors included.
                if active:
                    raise
            else:
                call, target = await self._call(principal, request)
                if counts:
                    return passthrough.count_view(services, call, target, client, self.route, self._headers())
                if call.policy.mode == "active":
                    await services.quotas.check_storage(self.config, self.tenant)
                self.call, self.exchange = call, Exchange(services, call, target, client, self.outcome)
                return self.exchange.run()
        return passthrough.forward(services, self.config, principal, client, self.route, body, self._headers())

    def _parse(self, principal: Principal, body: bytes) -> Request:
        check_values(body, self.config.limits)
        request = self.dialect.parse(body)
        check_request(request, self.client.headers, self.config.limits)
        user = clients.end_user(principal, self.client.headers, request, keyless=self.config.keyless)
        return request if user == request.user else replace(request, user=user)

    async def _call(self, principal: Principal, request: Request) -> tuple[Call, Target]:
        services, config, headers = self.services, self.config, self.client.headers
        policy = config.tenants[self.tenant].policy
        upstream = choose(config, policy, request.model, services.upstreams.http, self.dialect.name)
        whole = request if policy.mode == "off" else await services.engine.unchain(self.tenant, request)
        caller, on_trial = clients.identify(headers), policy.mode == "shadow" and policy.active_share > 0
        if on_trial and trial.is_active(policy.active_share, self.tenant, whole.user, await self._name(caller, whole)):
            policy = policy.model_copy(update={"mode": "active"})
        if policy.mode == "active" and whole is request:
            whole = request = unthreaded(request, headers)
        if whole.stateful:
            passthrough.check_stateful(config, policy, principal, upstream, f"'{whole.stateful}'")
        upstream = replace(upstream, screen=partial(services.engine.screened, self.tenant, whole.user, caller.session))
        outgoing = upstream.headers(headers, principal.spent_headers)
        known = services.engine.model_limits.get(
            (self.tenant, upstream.settings.base_url, self.dialect.name, request.model)
        )
        spec = upstream.spec(services.settings.spec(request.model))
        compacts_at = self.origin.compacts_at_tokens or usual_window(headers, request.model)
        call = Call(
            id=self.id,
            time=time.time(),
            config=config,
            tenant=self.tenant,
            policy=policy.for_model(spec),
            dialect=self.dialect,
            request=whole,
            caller=caller,
            workspace=clients.named(headers, "x-memex-workspace") or policy.workspace,
            upstream=upstream.settings,
            spec=spec.with_long_cache() if request.asks_long_cache else spec,
            model_limits=await services.upstreams.windows.inform(upstream, outgoing, known),
            origin=replace(self.origin, compacts_at_tokens=compacts_at),
            trial=on_trial,
        )
        capacity = call.model_limits.capacity(spec, request.output_tokens)
        if capacity and (window := call.policy.window_tokens) and capacity < window:
            _warn_of_cap(self.tenant, request.model[:200], window, capacity)
        return call, Target(upstream, self.client.scope["query_string"].decode("latin-1"), outgoing)

    async def _name(self, caller: Caller, request: Request) -> str:
        """A key that stays the same throughout a conversation, by which it is assigned to one side of a trial.

        A session id that Memex made would not do, because the first request lacks it.
        """
        if caller.session and not caller.session.startswith(SESSION_PREFIX):
            return caller.session
        first = next(iter(request.messages), b"")

        def content_hash() -> str:
            with suppress(BadInput):
                return self.dialect.read(first).content_hash.hex()
            return ""

        return content_hash() if len(first) < _INLINE_BYTES else await self.services.engine.blocking(content_hash)

    def _headers(self) -> list[tuple[bytes, bytes]]:
        own = self.exchange.own_headers() if self.exchange else [(b"x-memex-action", b"passthrough")]
        return [(b"x-memex-request", self.id.encode()), *own]

    async def _refuse(self, error: MemexError) -> None:
        self.outcome.error = error.code
        if error.status >= 500:
            logger.warning("request not served", extra={"request": self.id, "cause": str(error)})
        if self.client.status:
            # Too late for a status. Leaving the reply unfinished makes the server cut the connection.
            return
        headers = [(b"content-type", b"application/json"), *self._headers()]
        if isinstance(error, OverQuota):
            wait = error.retry_after_s
            headers.append((b"x-should-retry", b"false") if wait is None else (b"retry-after", b"%d" % math.ceil(wait)))
        await self.client.respond(error.status, headers, self.dialect.error(error))

    def _record(self) -> None:
        outcome, services, metrics = self.outcome, self.services, self.services.metrics
        outcome.status = outcome.status or self.client.status or _CLIENT_LEFT
        outcome.total_s = time.perf_counter() - self.began
        outcome.action = "degraded" if outcome.degraded else outcome.action
        line: dict[str, object] = {"request": self.id, "tenant": self.tenant, "route": self.route[:80]}
        line |= {"status": outcome.status, "action": outcome.action, "error": outcome.error}
        line |= {"traceparent": self.origin.traceparent, "caller_request_id": self.origin.request_id}
        if self.call:
            services.recorder.record(self.call, outcome)
        if turn := outcome.turn:
            view = turn.plan.view
            refused = outcome.status in UNAUTHENTICATED
            # Rescan if its pages were deleted meanwhile, or were shared with a workspace before its key was refused.
            if turn.match.tree.outdated or (refused and turn.pool.workspace):
                services.engine.memory.index.rescan()
            elif not refused:
                services.engine.memory.index.observe(turn.pool, paged=not view.untouched)
            reason = view.epoch.reason if turn.starts_epoch else None
            line |= {"session": turn.pool.session, "tokens_in": turn.history_tokens, "tokens_out": view.tokens}
            line |= {"epoch": view.epoch.number, "break_reason": reason, "over": view.shortfall}
            metrics.observe_turn(outcome, turn)
        for part in set(outcome.degraded):
            metrics.degraded.labels(part).inc()
        metrics.requests.labels(self.dialect.name if self.call else "other", outcome.action, outcome.status).inc()
        line |= {"degraded": outcome.degraded or None, "ms": round(outcome.total_s * 1000, 1)}
        logger.log(logging.WARNING if outcome.degraded else logging.INFO, "request", extra=line)


@cached(TTLCache(_MAX_WARNINGS, _WARN_AGAIN_S), key=lambda tenant, model, *_: (tenant, model))
def _warn_of_cap(tenant: str, model: str, window_tokens: int, capacity: int) -> None:
    facts = {"tenant": tenant, "model": model, "window_tokens": window_tokens, "capped_at": capacity}
    logger.warning("the model's window, less the output asked for, caps window_tokens", extra=facts)


class _UpgradeRefused(BadInput):
    status = 426
    code = "websocket_not_supported"
