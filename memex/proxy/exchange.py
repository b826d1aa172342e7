"""The path of one paged request: plan, commit, render, forward, relay, record."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import httpx

from memex.errors import ArchiveError, BadInput, OverQuota, UpstreamError
from memex.policies.views import Reason
from memex.proxy import lessons, sse
from memex.proxy.call import Call, Outcome, Turn
from memex.proxy.dialects.base import Outbound, Relay, Round, reply_key
from memex.proxy.downstream import Downstream
from memex.proxy.rendering import Rendered, render
from memex.proxy.services import Services
from memex.proxy.short_chats import INLINE_BYTES
from memex.proxy.tool_loop import ToolLoop
from memex.proxy.upstreams import returned_headers
from memex.store import plans

logger = logging.getLogger(__name__)

_ERROR_CHARS = 4000


class Exchange:
    """One call, from its parsed body to the last byte of its reply."""

    def __init__(self, services: Services, call: Call, client: Downstream, outcome: Outcome) -> None:
        self._services, self._call, self._client, self._outcome = services, call, client, outcome
        self._rendered: Rendered | None = None
        self._response: httpx.Response | None = None
        self._unpaged = Outbound(call.request.body)
        self._error_body = b""
        self._began = time.perf_counter()

    async def run(self) -> None:
        try:
            await self._plan()
            response = await self._forward()
            await self._confirm_saved()
            await self._services.recorder.shadow_ready(self._call)
            if response.is_success:
                await self._relay(response)
            else:
                await self._client.respond(response.status_code, self._reply_headers(response), self._error_body)
        finally:
            if self._response is not None:
                await self._response.aclose()

    def own_headers(self) -> list[tuple[bytes, bytes]]:
        """What Memex did, for the client."""
        outcome, rendered = self._outcome, self._rendered
        values = {"action": outcome.action, "session": self._call.caller.session, "budget": "ok"}
        if rendered:
            values |= {
                "session": rendered.turn.session,
                "budget": f"over; {rendered.over}" if rendered.over else "ok",
                "tokens-in": str(rendered.turn.history_tokens),
                "tokens-out": str(rendered.tokens),
                "prefix": rendered.turn.plan.view.epoch.prefix,
            }
        elif outcome.sent_tokens and (sent := outcome.sent_tokens[0]):
            over = sent > self._call.policy.window_tokens
            values |= {"budget": "over; degraded" if over else "ok", "tokens-in": str(sent), "tokens-out": str(sent)}
        elif outcome.action == "shadow":
            values |= self._services.recorder.shadow_headers(self._call)
        if outcome.degraded:
            values |= {"action": "degraded", "degraded": ", ".join(dict.fromkeys(outcome.degraded))}
        return [(f"x-memex-{name}".encode(), text.encode(errors="replace")) for name, text in values.items() if text]

    async def _plan(self) -> None:
        call = self._call
        if call.policy.mode == "off" or call.request.stateful or not call.request.messages:
            return
        if call.policy.mode == "shadow":
            self._outcome.action = "shadow"
            with suppress(OverQuota):  # A full archive takes nothing more, and the request goes on.
                await self._services.quotas.check_storage(call.config, call.tenant)
                await self._services.recorder.shadow(call)
            return
        try:
            await self._adopt(await self._view())
        except BadInput:
            raise
        except ArchiveError as error:
            await self._go_unplanned("archive", error)
        except Exception as error:  # A fault of ours must not fail a request that the model can take as it is.
            logger.exception("planning failed", extra={"request": call.id})
            await self._go_unplanned("planner", error)
        self._outcome.plan_s = time.perf_counter() - self._began

    async def _view(self) -> Rendered:
        call, services = self._call, self._services
        if turn := services.short_chats.serve(call):
            return render(call, turn)
        return await services.blocking(lambda: render(call, services.planner.serve(call)))

    async def _adopt(self, rendered: Rendered) -> None:
        """Make a view the one to send. Commit first: a receipt must never name a missing page."""
        turn, call = rendered.turn, self._call
        if not turn.durable:
            try:
                await self._services.saved(turn.saved)
            except ArchiveError:
                older = await self._services.blocking(lambda: self._services.planner.without_archive(turn))
                if older is None:
                    raise
                self._outcome.degraded.append("archive")
                rendered, turn = render(call, older), older
        self._rendered, self._outcome.turn = rendered, turn
        self._services.short_chats.note(call, turn)
        self._outcome.action = "passthrough" if turn.plan.view.untouched else "paged"
        if turn.recall.degraded:
            self._outcome.degraded.append("recall")

    async def _go_unplanned(self, part: str, cause: Exception) -> None:
        """Send the history as it is, if the model may be able to take it."""
        call = self._call
        self._outcome.degraded.append(part)
        self._rendered = self._outcome.turn = None
        self._unpaged, size = await self._services.blocking(lambda: self._services.planner.unpaged(call))
        self._outcome.sent_tokens = [size]
        capacity = call.lesson.capacity(call.profile, call.request.output_tokens)
        if capacity is not None and size * call.lesson.ratio(call.profile) > capacity:
            raise _cannot_page(part) from cause

    async def _forward(self) -> httpx.Response:
        """Send the view. Recover once from "too long", and once from an upstream that will not have our tools."""
        response = await self._send(self._outbound())
        tried: set[Reason] = set()
        while not response.is_success and self._call.policy.mode == "active":
            remedy = self._remedy(response.status_code)
            if remedy is None or remedy[0] in tried or not await self._replan(*remedy):
                break
            tried.add(remedy[0])
            response = await self._send(self._outbound())
        if tried and response.is_success:
            self._services.lessons.set(self._call.model_key, self._call.lesson)
        return response

    def _remedy(self, status: int) -> tuple[Reason, lessons.Lesson] | None:
        call, rendered, error = self._call, self._rendered, self._error_body[:_ERROR_CHARS].decode(errors="replace")
        if lessons.says_too_long(status, error):
            if rendered:
                lesson = call.lesson.with_overflow(error, rendered.tokens, call.profile, call.request.output_tokens)
                return Reason.UPSTREAM_OVERFLOW, lesson
            if self._outcome.degraded:
                raise _cannot_page(self._outcome.degraded[0])
        elif rendered and rendered.turn.plan.view.epoch.tool_names and lessons.may_refuse_tools(status, error):
            return Reason.TOOLS_REFUSED, replace(call.lesson, refuses_tools=True)
        return None

    async def _replan(self, reason: Reason, lesson: lessons.Lesson) -> bool:
        """Start an epoch under what the upstream has just taught; false if that cannot help."""
        call, before, planner = replace(self._call, lesson=lesson), self._rendered, self._services.planner
        assert before is not None
        match = before.turn.match
        try:
            after = await self._services.blocking(
                lambda: render(call, planner.plan(call, match, call.policy, force=reason))
            )
            if reason is Reason.UPSTREAM_OVERFLOW and after.tokens >= before.tokens:
                return False
            await self._adopt(after)
        except ArchiveError:
            self._outcome.degraded.append("archive")
            return False
        self._call = call
        return True

    def _outbound(self) -> Outbound:
        if self._rendered is None:
            return self._unpaged
        self._outcome.sent_tokens = [self._rendered.tokens]
        return self._rendered.outbound()

    async def _send(self, outbound: Outbound) -> httpx.Response:
        call, turn = self._call, self._outcome.turn
        headers = call.headers_for(outbound)
        body = self._services.engines.stamp(call.upstream, call.tenant, outbound.body, turn)
        response = self._response = await call.upstream.send("POST", call.dialect.route, call.query, headers, body)
        if not response.is_success:
            self._error_body = await call.upstream.read(response, call.config.limits.max_body_mib << 20)
        return response

    async def _confirm_saved(self) -> None:
        """A reply acknowledges the request, so by then the history is on disk or the headers say that it is not."""
        if (turn := self._outcome.turn) and "archive" not in self._outcome.degraded:
            try:
                await self._services.saved(turn.saved)
            except ArchiveError:
                self._outcome.degraded.append("archive")

    async def _relay(self, response: httpx.Response) -> None:
        """Pass the reply on, and run the memory tools for as long as the model calls nothing else."""
        call, client, outcome = self._call, self._client, self._outcome
        loop = ToolLoop(self._rendered, self._services.memory, outcome) if self._rendered else None
        relay = call.dialect.relay(call.request, frozenset(loop.names if loop else ()))
        streams = self._is_stream(response)
        outcome.first_byte_s = time.perf_counter() - self._began
        if streams:
            await client.start(response.status_code, self._reply_headers(response))
        try:
            said, last_round = await self._read_round(response, relay), False
            while loop and self._rendered and said.hidden and not said.failed:
                await self._services.blocking(partial(loop.answer, said))
                if said.client_calls or last_round:
                    break
                last_round = loop.spent
                outcome.sent_tokens.append(self._rendered.tokens + loop.tokens)
                response = await self._send(self._rendered.outbound(loop.messages, last_round=last_round))
                if not response.is_success and not streams:
                    return await client.respond(response.status_code, self._reply_headers(response), self._error_body)
                if not response.is_success or self._is_stream(response) != streams:
                    detail = self._error_body[:_ERROR_CHARS].decode(errors="replace")
                    detail = "One round was a stream, and another was not." if response.is_success else detail
                    raise UpstreamError(f"The upstream answered {response.status_code} in mid-reply. {detail}")
                said = await self._read_round(response, relay)
        except UpstreamError as error:
            if not streams:
                raise
            outcome.error = error.code
            return await client.write(relay.fail(str(error)), last=True)
        if not said.failed:
            await self._record_reply(relay, loop, said)
        if streams:
            return await client.write(relay.finish(), last=True)
        return await client.respond(response.status_code, self._reply_headers(response), relay.finish())

    async def _read_round(self, response: httpx.Response, relay: Relay) -> Round:
        upstream = self._call.upstream
        if self._is_stream(response):
            splitter = sse.Splitter()
            async for chunk in upstream.chunks(response):
                await self._client.write(b"".join(map(relay.feed, splitter.feed(chunk))))
            await self._client.write(b"".join(map(relay.feed, splitter.close())))
            await response.aclose()
        else:
            relay.feed_body(await upstream.read(response, self._call.config.limits.max_body_mib << 20))
        said = relay.end_round()
        self._outcome.usages.append(said.usage)
        # SDKs take a stream that just stops for a finished one.
        if not said.complete and not said.failed:
            raise UpstreamError(f"The upstream '{upstream.name}' closed the stream before the reply was finished.")
        return said

    async def _record_reply(self, relay: Relay, loop: ToolLoop | None, last: Round) -> None:
        call, outcome, turn = self._call, self._outcome, self._outcome.turn
        outcome.echo = relay.echo()
        if turn is None or loop is None:
            return
        self._services.continuations.note(call.tenant, last, loop.messages)
        if usage := outcome.usages[0]:
            known = self._services.lessons
            known.set(call.model_key, known.get(call.model_key).with_usage(usage.prompt_tokens, outcome.sent_tokens[0]))
        try:
            await self._store_reply(turn, loop, last)
        except (ArchiveError, BadInput) as error:
            outcome.degraded.append("archive")
            logger.warning("a reply was not archived", extra={"request": call.id, "cause": type(error).__name__})

    async def _store_reply(self, turn: Turn, loop: ToolLoop, last: Round) -> None:
        outcome, tree = self._outcome, turn.match.tree

        def store() -> None:
            if echo := [self._call.dialect.read(raw) for raw in outcome.echo]:
                rounds, quotes = loop.splice(last), [*outcome.found, *outcome.opened]
                with tree.lock:
                    plans.record_reply(turn.match, turn.plan, echo, reply_key(echo), time.time(), rounds, quotes)
                    tree.log.append_soon(tree.unsaved())

        brief = not loop.rounds and sum(map(len, outcome.echo)) <= INLINE_BYTES
        if brief and not tree.log.database.shared and tree.lock.acquire(blocking=False):
            try:
                store()
            finally:
                tree.lock.release()
        else:
            # Shielded: a client may hang up the moment that it has the last word.
            await asyncio.shield(self._services.blocking(store))
        if loop.rounds or tree.log.database.shared:
            # The next view replays these rounds, and only the archive has them. Another replica may plan it.
            await self._services.saved(tree.log.append(()))

    def _is_stream(self, response: httpx.Response) -> bool:
        """SDKs read what they asked for whatever its type, so some servers send events under another, or none."""
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        return kind == "text/event-stream" or (self._call.request.stream and not kind.endswith(("/json", "/html")))

    def _reply_headers(self, response: httpx.Response) -> list[tuple[bytes, bytes]]:
        return [*returned_headers(response), (b"x-memex-request", self._call.id.encode()), *self.own_headers()]


def _cannot_page(part: str) -> ArchiveError:
    return ArchiveError(f"Memex's {part} has failed, and this history is too long to send unpaged. Try again shortly.")
