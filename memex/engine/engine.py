"""The engine's entry point: `prepare` turns a client's request into what to send, and `finish` stores the reply."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from memex.config.schema import Config
from memex.dialects import chains, decode
from memex.dialects.base import Outbound, Request, Round, Usage
from memex.dialects.blanks import blank
from memex.dialects.responses import leading_items
from memex.engine import egress, refusals
from memex.engine.model_limits import KnownLimits
from memex.engine.planner import Planner
from memex.engine.rendering import Rendered, render
from memex.engine.short_chats import INLINE_BYTES, ShortChats
from memex.engine.tool_loop import ToolLoop
from memex.engine.turn import Call, Turn
from memex.engine.workers import Workers
from memex.errors import ArchiveError, BadInput
from memex.policies.views import Reason
from memex.search import Memory
from memex.store import chains as stored_chains
from memex.store.archive import Archive
from memex.store.log.database import Database
from memex.store.maintenance import old_deletions
from memex.store.tree import plans
from memex.store.tree.plans import Plan

logger = logging.getLogger(__name__)
T = TypeVar("T")

_MOST_REMEDIES = 4
_VIEW = "view"
"""The part that is reported as degraded when the upstream has refused the planned view."""


@dataclass(frozen=True, slots=True)
class Prepared:
    """What to send upstream for one client request."""

    call: Call
    outbound: Outbound
    rendered: Rendered | None = None
    """The view, or None if the history is sent unpaged because planning failed or its view was refused."""
    tokens: int = 0
    """The size of `outbound`, or 0 if it was not counted."""
    degraded: tuple[str, ...] = ()
    """The parts of Memex that it had to do without."""
    retried: tuple[str, ...] = ()
    """The names of the remedies that have already been tried after the upstream's refusals."""
    replaces: Plan | None = None
    """The plan that was refused, if this is a simpler view sent in its place."""


class CannotPage(ArchiveError):
    """A part of Memex has failed, and the model cannot take the history as it is."""

    def __init__(self, part: str) -> None:
        super().__init__(f"Memex's {part} has failed, and this history is too long to send unpaged. Try again shortly.")
        self.part = part


class Engine:
    """Owns the archive and its index. Coroutines are for one event loop; the rest blocks, and is thread-safe."""

    def __init__(self, config: Config, database: Database | None = None) -> None:
        self.archive = Archive(config, decode, database, blank)
        old_deletions.adopt_pending(self.archive)
        self.memory = Memory(config, self.archive)
        self.planner = Planner(self.archive, self.memory)
        self.model_limits = KnownLimits()
        self._short_chats = ShortChats(self.planner)
        self._workers = Workers()

    async def unchain(self, tenant: str, request: Request) -> Request:
        """A request that goes on from a stored reply, with its whole history where the archive has that."""
        if (named := chains.previous_id(request)) is None:
            return request

        def spell_out() -> Request:
            with suppress(ArchiveError, BadInput):
                if chain := stored_chains.read(self.archive, tenant, request.user, named):
                    return chains.unchained(request, chain.items, intact=chain.intact)
            return request

        return await self.blocking(spell_out)

    async def prepare(self, call: Call) -> Prepared:
        """Archive the history and plan its view. Raises `BadInput` or `CannotPage`."""
        call = replace(call, spec=call.model_limits.applied_to(call.spec))
        try:
            turn = self._short_chats.serve(call)
            rendered = render(call, turn) if turn else await self.blocking(lambda: self._render(call), call)
            return await self._adopt(rendered)
        except BadInput:
            raise
        except ArchiveError as error:
            return await self._unplanned(call, "archive", error)
        except Exception as error:  # A fault of ours must not fail a request that the model can take as it is.
            logger.exception("planning failed", extra={"request": call.id})
            return await self._unplanned(call, "planner", error)

    async def replan(self, refused: Prepared, status: int, error: str) -> Prepared | None:
        """What to send after the upstream's refusal, or None if nothing else would help.

        A recognised cause has its own remedy. After any other, a view that Memex changed is replaced by a simpler one,
        and if that is refused too, by the client's own request.
        """
        before, tried = refused.rendered, refused.retried
        if before is None:
            if refusals.says_too_long(status, error) and refused.degraded and _VIEW not in refused.degraded:
                raise CannotPage(refused.degraded[0])
            return None
        remedy = refusals.remedy(before, len(refused.outbound.body), status, error)
        if remedy and remedy.name not in tried and len(tried) < _MOST_REMEDIES and not refused.replaces:
            return await self._remedied(refused, before, remedy)
        if before.turn.plan.view.untouched or not refusals.may_be_our_doing(status, error):
            return None
        if not refused.replaces and (
            turn := await self.blocking(lambda: self.planner.plainer(before.turn), refused.call)
        ):
            plain, degraded = render(refused.call, turn), (*refused.degraded, _VIEW)
            return Prepared(refused.call, plain.outbound(), plain, plain.tokens, degraded, tried, before.turn.plan)
        with suppress(CannotPage):
            return await self._unplanned(refused.call, _VIEW, None)
        return None

    async def confirm(self, prepared: Prepared, *, accepted: bool) -> Prepared:
        """Make sure that the history is on disk, or mark the result as degraded.

        Call it before replying, since a reply tells the client that its request was archived. If the upstream
        `accepted` a retry, what the retry changed is remembered.
        """
        call, rendered, refused = prepared.call, prepared.rendered, prepared.replaces
        if not accepted:
            prepared = replace(prepared, degraded=tuple(part for part in prepared.degraded if part != _VIEW))
        elif rendered and refused:
            turn = await self.blocking(lambda: self.planner.adopt(call, rendered.turn, refused), call)
            prepared = replace(prepared, rendered=replace(rendered, turn=turn))
        elif prepared.retried:
            self.model_limits.set(call.model_key, call.model_limits)
        if prepared.rendered and "archive" not in prepared.degraded:
            try:
                await self._saved(prepared.rendered.turn.saved)
            except ArchiveError:
                return replace(prepared, degraded=(*prepared.degraded, "archive"))
        return prepared

    async def keep_unshared(self, call: Call, turn: Turn) -> None:
        """Keep a request's new messages out of workspaces. Call it before passing on a refusal of the request's key."""
        with suppress(ArchiveError):  # The mark is then saved with the history, once the archive takes writes again.
            await self.blocking(turn.match.mark_refused, call)
            await self._saved(await self.blocking(turn.match.save, call))

    async def finish(self, loop: ToolLoop, last: Round, echo: Sequence[bytes], usage: Usage | None) -> None:
        """Store a finished reply, with the hidden rounds that led to it. `usage` is that of the first round."""
        call, turn = loop.rendered.call, loop.rendered.turn
        if usage:
            self.planner.caches.observe(call, turn, usage)
            self.model_limits.set(call.model_key, loop.rendered.learn(self.model_limits.get(call.model_key), usage))

        def store() -> None:
            if said := [call.dialect.read(raw) for raw in echo]:
                quotes = [*loop.found, *loop.opened]
                plans.record_reply(turn.match, turn.plan, said, time.time(), loop.splice(last), quotes)
            if said and last.stored_as:
                intact = turn.plan.view.untouched
                stored_chains.record(
                    turn.match, last.stored_as, leading_items(call.request), echo, time.time(), intact=intact
                )

        if not loop.rounds and sum(map(len, echo)) <= INLINE_BYTES and turn.match.record_at_once(store):
            return
        # Shield the write, because a client may disconnect as soon as it has the last word.
        await asyncio.shield(self.blocking(store, call))
        if commit := self.archive.commit_reply(has_rounds=bool(loop.rounds)):
            await self._saved(commit)

    async def screened(self, tenant: str, user: str, session: str, route: str, body: bytes) -> bytes:
        """A body that is about to leave, without the pages that this end user has had deleted."""
        deletions = self.archive.deletions
        if not deletions.may_have(tenant):
            return body

        def work() -> bytes:
            screen = deletions.screen(tenant, user)
            return egress.screened(screen, route, body, session) if screen else body

        return await self.blocking(work)

    async def as_it_came(self, call: Call) -> Outbound:
        """The client's request, unpaged.

        If deleted text will be cut out of it, the signatures of its thinking no longer match, so that is handled too.
        """
        request = call.request
        if call.spec.binds_thinking and request.messages:
            body = await self.screened(call.tenant, request.user, call.caller.session, call.dialect.route, request.body)
            if body is not request.body:
                with suppress(BadInput):
                    return (await self.blocking(lambda: self.planner.unpaged(call), call))[0]
        return Outbound(request.as_it_came)

    def may_send(self, rendered: Rendered) -> bool:
        """Whether an earlier request's view may still be sent, because none of its text was deleted since.

        It blocks.
        """
        tree = rendered.turn.match.tree
        with suppress(ArchiveError), self.archive.trees.open(tree.tenant, tree.id) as current:
            return current is tree and not tree.outdated
        return False

    def view(self, call: Call) -> Rendered:
        """Plan, save and return a view, for a caller with no event loop. Faults are raised, with no fallback."""
        rendered = self._render(call)
        rendered.turn.saved.result()
        self.memory.index.observe(rendered.turn.pool, paged=not rendered.turn.plan.view.untouched)
        return rendered

    def preview(self, call: Call) -> Outbound:
        """The request that this history would give. Nothing is stored."""
        return render(call, self.planner.plan(call, self.planner.match(call, keep=False), call.policy)).outbound()

    async def blocking(self, work: Callable[[], T], call: Call | None = None) -> T:
        """Run `work` in a worker thread, queued behind its tenant's work and, given a `call`, its conversation's."""
        return await self._workers.run(work, call)

    def drain(self) -> None:
        """Finish the work that is under way, and take no more."""
        self._workers.close()

    def close(self) -> None:
        self.drain()
        self.memory.index.close()
        self.archive.close()

    async def _remedied(self, refused: Prepared, before: Rendered, remedy: refusals.Remedy) -> Prepared | None:
        call, turn, reason = replace(refused.call, model_limits=remedy.limits), before.turn, remedy.reason
        after = await self.blocking(
            lambda: render(call, self.planner.plan(call, turn.match, call.policy, force=reason) if reason else turn),
            call,
        )
        if reason is Reason.UPSTREAM_OVERFLOW and after.tokens >= before.tokens:
            return None
        new = await self._adopt(after)
        return replace(new, degraded=(*refused.degraded, *new.degraded), retried=(*refused.retried, remedy.name))

    def _render(self, call: Call) -> Rendered:
        return render(call, self.planner.serve(call))

    async def _adopt(self, rendered: Rendered) -> Prepared:
        """Make a view the one to send. Commit first: a receipt must never name a missing page."""
        call, turn, degraded = rendered.call, rendered.turn, []
        if not turn.durable:
            try:
                await self._saved(turn.saved)
            except ArchiveError:
                older = await self.blocking(lambda: self.planner.without_archive(turn), call)
                if older is None:
                    raise
                rendered, degraded = render(call, older), ["archive"]
        self._short_chats.note(call, rendered.turn)
        degraded += ["recall"] if rendered.turn.recall.degraded else []
        lacks_scorer = call.policy.keep.model and rendered.turn.context.budget.scorer is None
        degraded += ["keep"] if lacks_scorer and not rendered.turn.plan.view.untouched else []
        return Prepared(call, rendered.outbound(), rendered, rendered.tokens, tuple(degraded))

    async def _unplanned(self, call: Call, part: str, cause: Exception | None) -> Prepared:
        """The history as it is, if the model may be able to take it."""
        outbound, size = await self.blocking(lambda: self.planner.unpaged(call), call)
        capacity = call.model_limits.capacity(call.spec, call.request.output_tokens)
        if capacity is not None and size * call.model_limits.ratio(call.spec) > capacity:
            raise CannotPage(part) from cause
        return Prepared(call, outbound, None, size, (part,))

    async def _saved(self, commit: Future[None]) -> None:
        """Wait for a commit for as long as the archive makes progress. Raises `ArchiveError`."""
        log = self.archive.log
        if not commit.done():
            waiting = asyncio.wrap_future(commit)
            waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
            while not commit.done() and not log.stalled:
                await asyncio.wait([waiting], timeout=log.timeout_s / 4)
        if not commit.done():
            raise ArchiveError(f"The archive did not answer in {log.timeout_s:g} s.")
        commit.result()
