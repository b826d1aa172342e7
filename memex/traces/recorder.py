"""What happens beside and after a request: shadow planning and the trace. None of it can change or fail a reply."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from memex.config.schema import Config, Policy
from memex.dialects.base import Usage
from memex.dialects.responses import leading_items
from memex.engine.engine import Engine
from memex.engine.turn import Call, Outcome, Turn
from memex.errors import MemexError, NotFound
from memex.store import chains, labels, traces
from memex.store.labels import Label, Occasion, Usefulness
from memex.store.tree import plans
from memex.store.tree.matching import Match
from memex.traces import tracing
from memex.traces.counters import Counters
from memex.traces.prompt_caches import PromptCaches
from memex.traces.queue import Backlog
from memex.traces.tracing import Lanes

if TYPE_CHECKING:
    from memex.traces.spans import Spans

logger = logging.getLogger(__name__)

SHADOW = "shadow"
"""The lane of a `shadow:` policy."""
_SESSION_WAIT_S = 1.0
_MAX_ARCHIVING = 256
_PRUNE_S = 3600.0
_DAY_S = 86_400


class Recorder:
    """The methods that a request calls run on the event loop, so they only hand work on."""

    def __init__(self, engine: Engine, registry: CollectorRegistry) -> None:
        self._archive, self._log = engine.archive, engine.archive.log
        self._planner, self._memory = engine.planner, engine.memory
        self._counters = Counters(registry)
        self._backlog = Backlog()
        self._archivers = ThreadPoolExecutor(4, thread_name_prefix="memex-shadow")
        self._archiving: set[Future[Match]] = set()
        self._matches: dict[str, Future[Match]] = {}
        """By request, for those in mode `shadow` that are still open."""
        self._caches = PromptCaches()
        self._pruned = -math.inf
        self._spans: Spans | None = None

    def configure(self, config: Config) -> None:
        """Send spans where this configuration says."""
        old, endpoint = self._spans, config.traces.otlp_endpoint
        if endpoint != (old.endpoint if old else None):
            self._spans = _spans(endpoint) if endpoint else None
            if old:
                self._archivers.submit(old.close)

    async def shadow(self, call: Call) -> None:
        """A request in shadow mode is about to go upstream untouched. Archive it while the model works."""
        if len(self._archiving) < _MAX_ARCHIVING and not self._log.stalled:
            match = self._matches[call.id] = self._archivers.submit(self._archive_history, call)
            self._archiving.add(match)
            match.add_done_callback(self._archiving.discard)

    async def shadow_ready(self, call: Call) -> None:
        """Give that a moment to finish, if the upstream was quicker, so that the reply can name its session."""
        if (match := self._matches.get(call.id)) and not match.done():
            waiting = asyncio.wrap_future(match)
            waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([waiting], timeout=_SESSION_WAIT_S)

    def shadow_headers(self, call: Call) -> Mapping[str, str]:
        """What is known of it by the time of its reply: `x-memex-` headers, without that prefix."""
        match = self._matches.get(call.id)
        if match is None or not match.done() or match.exception():
            return {}
        return {"session": match.result().name or match.result().branch.id}

    def record(self, call: Call, outcome: Outcome) -> None:
        """The request is over, one way or another."""
        if call.policy.mode == "off":
            return
        match = self._matches.pop(call.id, None)
        if match and outcome.echo:
            # Not left to the backlog: the next request's match looks at this reply.
            self._archivers.submit(self._archive_reply, call, outcome, match)
        if not self._backlog.put(partial(self._finish, _light(call), outcome, match), 2 * len(call.request.body)):
            self._counters.lost.inc()

    def keep_alive(
        self, call: Call, turn: Turn, usage: Usage | None, status: int, action: traces.OwnAction = "keep_alive"
    ) -> None:
        """Memex has sent this turn's view only to have it cached. `call` has an id and a time of its own."""
        call = _light(call)
        trace = tracing.own(call, turn, usage, status, action)
        if not self._backlog.put(lambda _: self._publish(call, turn.match, trace), 0):
            self._counters.lost.inc()

    def settle(self) -> None:
        """Wait until every request that is over has its trace. Blocking."""
        self._backlog.drain()

    def prune(self, config: Config) -> None:
        """Delete the traces that have passed their retention, if that is due. Blocking."""
        periods = [days * _DAY_S / 4 for days in map(config.traces_days, config.tenants) if days]
        if (now := time.monotonic()) - self._pruned >= min([_PRUNE_S, *periods]):
            try:
                for tenant, first in traces.oldest(self._log).items():
                    if first < (before := time.time() - config.traces_days(tenant) * _DAY_S):
                        traces.prune(self._log, tenant, before)
                self._pruned = now
            except MemexError as error:
                logger.warning("old traces were not deleted", extra={"cause": str(error)})

    def close(self) -> None:
        """Finish what is queued."""
        self._archivers.shutdown()
        self._backlog.close()
        if self._spans:
            self._spans.close()

    def _archive_history(self, call: Call) -> Match:
        match = self._planner.match(call)
        match.save_soon()
        return match

    def _archive_reply(self, call: Call, outcome: Outcome, matching: Future[Match]) -> None:
        try:
            match, echo = matching.result(), [call.dialect.read(raw) for raw in outcome.echo]
            plans.record_reply(match, None, echo, time.time())
            if outcome.stored_as:
                chains.record(
                    match, outcome.stored_as, leading_items(call.request), outcome.echo, time.time(), intact=True
                )
        except Exception as error:  # Nobody waits for this job, so it reports for itself.
            logger.warning("a reply was not archived", extra={"request": call.id, "cause": type(error).__name__})

    def _finish(self, call: Call, outcome: Outcome, matching: Future[Match] | None, behind: bool) -> None:
        lanes, match = Lanes(outcome.turn), outcome.turn.match if outcome.turn else None
        if matching and matching.exception() is None:
            match = matching.result()
            if refused := outcome.status in (401, 403):  # What the upstream did not authenticate joins no workspace.
                with suppress(MemexError):
                    match.mark_refused()
                self._memory.index.rescan()
            lanes.served = self._plan(call, match, call.policy, plans.SERVED, lanes, behind)
            if lanes.served and not (refused or match.tree.forgotten):
                self._memory.index.observe(lanes.served.pool, paged=not lanes.served.plan.view.untouched)
            if lanes.served and (usage := next(iter(outcome.usages), None)):
                self._planner.caches.observe(call, lanes.served, usage)
        elif outcome.action == "shadow":
            lanes.unplanned = "not archived"
            self._counters.shadow_plans.labels("failed").inc()
        if match and (second := call.policy.shadow) and second.mode != "off":
            lanes.shadow = self._plan(call, match, second, SHADOW, lanes, behind)
        try:
            cache = self._caches.state(call, outcome, lanes.served)
            self._publish(call, match, tracing.build(call, outcome, lanes, cache))
        except Exception:
            self._counters.lost.inc()
            raise

    def _publish(self, call: Call, match: Match | None, trace: traces.Trace) -> None:
        self._counters.observe(trace)
        if call.config.traces_days(call.tenant):
            self._save(call, match, trace)
        if spans := self._spans:
            spans.emit(call, match.branch.id if match else None, trace)

    def _plan(self, call: Call, match: Match, policy: Policy, lane: str, lanes: Lanes, behind: bool) -> Turn | None:
        turn, result = None, "skipped"
        if not behind and not match.tree.forgotten:
            try:
                turn, result = self._planner.plan(call, match, policy, lane), "planned"
            except Exception:  # The trace says so, and the other lane stands.
                logger.exception("a shadow view could not be planned", extra={"request": call.id})
                result = "failed"
        self._counters.shadow_plans.labels(result).inc()
        lanes.unplanned = lanes.unplanned if turn else result
        return turn

    def _save(self, call: Call, match: Match | None, trace: traces.Trace) -> None:
        if match is None:
            traces.save(self._archive, traces.Record(call.id, call.tenant, call.time, "", "", "", trace))
            return
        tree, session, history = match.tree, match.branch.id, match.history
        record = traces.Record(call.id, call.tenant, call.time, tree.id, session, history.entries[-1].id, trace)
        traces.save(self._archive, record)
        if trace.opened and (asked := history.newest_user()):
            at = Occasion(call.tenant, tree.id, session, asked.message.text, call.id, trace.model, len(history.entries))
            with suppress(NotFound):
                for page in dict.fromkeys(trace.opened):
                    label = Label(at, Usefulness(page, useful=True), "opened", "", call.time)
                    labels.save(self._archive, label, asked.id)


def _light(call: Call) -> Call:
    """The call without its copy of the history, which a queued job does not need and should not keep in memory."""
    return replace(call, request=replace(call.request, body=b"", fields={}, messages=()))


def _spans(endpoint: str) -> "Spans":
    from memex.traces.spans import Spans  # An extra. The configuration's loader has checked for it.

    return Spans(endpoint)
