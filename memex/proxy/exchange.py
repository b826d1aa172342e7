"""The path of one paged request: prepare, send, relay, finish."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import httpx

from memex.dialects import sse
from memex.dialects.base import Outbound, Relay, Round
from memex.engine.engine import CannotPage, Prepared
from memex.engine.refusals import says_too_long
from memex.engine.tool_loop import ToolLoop
from memex.engine.turn import Call, Outcome
from memex.errors import ArchiveError, BadInput, OverQuota, UpstreamError
from memex.proxy.downstream import Downstream
from memex.proxy.services import Forwarding
from memex.proxy.upstream import opening
from memex.proxy.upstream.client import Target, returned_headers

logger = logging.getLogger(__name__)

UNAUTHENTICATED = (401, 403)
"""The statuses with which an upstream rejects the caller's credentials."""
_ERROR_CHARS = 4000
_LEAST_PEEKED_TOKENS = 1000


class Exchange:
    """One client request, from its parsed body to the last byte of its reply."""

    def __init__(self, services: Forwarding, call: Call, target: Target, client: Downstream, outcome: Outcome) -> None:
        self._services, self._engine, self._call = services, services.engine, call
        self._target, self._client, self._outcome = target, client, outcome
        self._prepared = Prepared(call, Outbound(call.request.as_it_came))
        self._response: httpx.Response | None = None
        self._chunks: AsyncIterator[bytes] | None = None
        """The response's stream, once its opening has been looked at."""
        self._error_body = b""
        self._began = time.perf_counter()

    async def run(self) -> None:
        try:
            prepared = await self._prepare()
            await self._services.pauses.make_way(prepared, self._target)
            response, prepared = await self._forward(prepared)
            prepared = self._note(await self._engine.confirm(prepared, accepted=response.is_success))
            await self._services.recorder.shadow_ready(self._call)
            if response.status_code in UNAUTHENTICATED and self._outcome.turn:
                await self._engine.keep_unshared(self._call, self._outcome.turn)
            if response.is_success:
                await self._relay(prepared, response)
            else:
                await self._client.respond(response.status_code, self._reply_headers(response), self._error_body)
        except CannotPage as error:
            self._outcome.degraded.append(error.part)
            raise
        finally:
            self._services.pauses.begin(self._prepared, self._target, self._outcome)
            if self._response is not None:
                await self._response.aclose()

    def own_headers(self) -> list[tuple[bytes, bytes]]:
        """The `x-memex-` response headers, which tell the client what Memex did."""
        outcome, rendered = self._outcome, self._prepared.rendered
        values = {"action": outcome.action, "session": self._call.caller.session, "budget": "ok"}
        if rendered:
            usage, over = next(iter(outcome.usages), None), rendered.over
            if usage and (window := rendered.cut_to(usage)):
                over = f"the upstream cut it to {window} tokens"
            values |= {
                "session": rendered.turn.session,
                "budget": f"over; {over}" if over else "ok",
                "tokens-in": str(rendered.turn.history_tokens),
                "tokens-out": str(rendered.tokens),
                "prefix": rendered.turn.plan.view.epoch.prefix,
            }
        elif outcome.sent_tokens and (sent := outcome.sent_tokens[0]):
            fits = sent <= (self._call.policy.window_tokens or sent)
            values |= {"budget": "ok" if fits else "over; degraded", "tokens-in": str(sent), "tokens-out": str(sent)}
        elif outcome.action == "shadow":
            values |= self._services.recorder.shadow_headers(self._call)
        if outcome.degraded:
            values |= {"action": "degraded", "degraded": ", ".join(dict.fromkeys(outcome.degraded))}
        return [(f"x-memex-{name}".encode(), text.encode(errors="replace")) for name, text in values.items() if text]

    async def _prepare(self) -> Prepared:
        call = self._call
        if call.policy.mode == "off" or call.request.stateful or not call.request.messages:
            return Prepared(call, await self._engine.as_it_came(call))
        if call.policy.mode == "shadow":
            self._outcome.action = "shadow"
            with suppress(OverQuota):  # A full archive takes nothing more, and the request goes on.
                await self._services.quotas.check_storage(call.config, call.tenant)
                await self._services.recorder.shadow(call)
            return Prepared(call, await self._engine.as_it_came(call))
        prepared = await self._engine.prepare(call)
        self._outcome.plan_s = time.perf_counter() - self._began
        return prepared

    def _note(self, prepared: Prepared) -> Prepared:
        """Keep the headers and the trace up to date with what is sent, however the request ends."""
        outcome, self._prepared = self._outcome, prepared
        outcome.degraded, outcome.sent_tokens = list(prepared.degraded), [prepared.tokens] if prepared.tokens else []
        if prepared.rendered:
            outcome.turn = prepared.rendered.turn
            outcome.action = "passthrough" if outcome.turn.plan.view.untouched else "paged"
        return prepared

    async def _forward(self, prepared: Prepared) -> tuple[httpx.Response, Prepared]:
        """Send the view. If the upstream refuses it, retry for as long as the engine has something else to try."""
        while True:
            response = await self._send(self._note(prepared).outbound)
            if response.is_success and not await self._overflows(response):
                break
            try:
                again = await self._engine.replan(prepared, response.status_code, self._error_text)
            except CannotPage:
                raise
            except ArchiveError:
                return response, replace(prepared, degraded=(*prepared.degraded, "archive"))
            if again is None:
                break
            prepared = again
        return response, prepared

    async def _send(self, outbound: Outbound) -> httpx.Response:
        call, target = self._call, self._target
        body = self._services.upstreams.vllm.stamp(target.upstream, call.tenant, outbound.body, self._outcome.turn)
        headers, self._chunks = target.headers_for(outbound), None
        if self._response is not None:
            await self._response.aclose()
        response = self._response = await target.upstream.send("POST", call.dialect.route, target.query, headers, body)
        if not response.is_success:
            self._error_body = await target.upstream.read(response, call.config.limits.max_body_mib << 20)
        return response

    async def _overflows(self, response: httpx.Response) -> bool:
        """Whether a stream opens by saying that the prompt is too long."""
        if self._prepared.tokens < _LEAST_PEEKED_TOKENS or not self._is_stream(response):
            return False
        self._error_body, self._chunks = await opening.peek(self._target.upstream.chunks(response))
        return says_too_long(response.status_code, self._error_text)

    @property
    def _error_text(self) -> str:
        return self._error_body[:_ERROR_CHARS].decode(errors="replace")

    async def _relay(self, prepared: Prepared, response: httpx.Response) -> None:
        """Pass the reply on, and run the memory tools for as long as the model calls nothing else."""
        call, client, outcome = self._call, self._client, self._outcome
        loop = ToolLoop(prepared.rendered, self._engine.memory) if prepared.rendered else None
        relay = call.dialect.relay(call.request, frozenset(loop.names if loop else ()))
        streams = self._is_stream(response)
        outcome.first_byte_s = time.perf_counter() - self._began
        if streams:
            await client.start(response.status_code, self._reply_headers(response))
        try:
            said, last_rounds = await self._read_round(response, relay), 0
            while loop and said.hidden and not said.failed:
                await self._engine.blocking(partial(loop.answer, said))
                outcome.found, outcome.opened = loop.found, loop.opened
                outcome.degraded += ["recall"] if loop.failed else []
                if said.client_calls or last_rounds > 1:
                    break
                # Some servers ignore the instruction to answer. The next round then takes the tools away.
                last_rounds += loop.spent
                outcome.sent_tokens.append(loop.rendered.tokens + loop.tokens)
                response = await self._send(
                    loop.rendered.outbound(loop.messages, last_round=last_rounds > 0, tools=last_rounds < 2)
                )
                if not response.is_success and not streams:
                    return await client.respond(response.status_code, self._reply_headers(response), self._error_body)
                if not response.is_success or self._is_stream(response) != streams:
                    detail = "One round was a stream, and another was not." if response.is_success else self._error_text
                    raise UpstreamError(f"The upstream answered {response.status_code} in mid-reply. {detail}")
                said = await self._read_round(response, relay)
        except UpstreamError as error:
            if not streams:
                raise
            outcome.error = error.code
            return await client.write(relay.fail(str(error)), last=True)
        if not said.failed:
            await self._finish(relay, loop, said)
        if streams:
            return await client.write(relay.finish(), last=True)
        return await client.respond(response.status_code, self._reply_headers(response), relay.finish())

    async def _read_round(self, response: httpx.Response, relay: Relay) -> Round:
        upstream = self._target.upstream
        if self._is_stream(response):
            splitter = sse.Splitter()
            async for chunk in self._chunks or upstream.chunks(response):
                await self._client.write(b"".join(map(relay.feed, splitter.feed(chunk))))
            await self._client.write(b"".join(map(relay.feed, splitter.close())))
            await response.aclose()
        else:
            relay.feed_body(await upstream.read(response, self._call.config.limits.max_body_mib << 20))
        said = relay.end_round()
        self._outcome.usages.append(said.usage)
        # SDKs treat a stream that just stops as finished, so turn that into an error.
        if not said.complete and not said.failed:
            raise UpstreamError(f"The upstream '{upstream.name}' closed the stream before the reply was finished.")
        return said

    async def _finish(self, relay: Relay, loop: ToolLoop | None, last: Round) -> None:
        call, outcome = self._call, self._outcome
        outcome.echo, outcome.stored_as = relay.echo(), last.stored_as
        if loop is None:
            return
        try:
            await self._engine.finish(loop, last, outcome.echo, outcome.usages[0])
        except (ArchiveError, BadInput) as error:
            outcome.degraded.append("archive")
            logger.warning("a reply was not archived", extra={"request": call.id, "cause": type(error).__name__})

    def _is_stream(self, response: httpx.Response) -> bool:
        """Whether a reply is an event stream.

        SDKs ignore the content type, so some servers send a wrong one or none.
        """
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        return kind == "text/event-stream" or (self._call.request.stream and not kind.endswith(("/json", "/html")))

    def _reply_headers(self, response: httpx.Response) -> list[tuple[bytes, bytes]]:
        return [*returned_headers(response), (b"x-memex-request", self._call.id.encode()), *self.own_headers()]
