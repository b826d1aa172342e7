"""From a call to its view: match, plan, recall, commit. Blocking, so it runs in a worker thread."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from cachetools import LRUCache, cached
from msgspec import structs

from memex.config.schema import Policy
from memex.dialects import wire
from memex.dialects.base import Changes, Outbound, loaded_tools
from memex.engine import ahead, keep_scores, memory_tools
from memex.engine.caches import KnownCaches
from memex.engine.lookups import ArchiveLookups
from memex.engine.turn import Call, Turn
from memex.errors import BadInput
from memex.policies import pager, tokens, tuning
from memex.policies.budget import Budget, offers_tools, tools_edition, window_of
from memex.policies.context import Context
from memex.policies.decide import decide
from memex.policies.messages import Message
from memex.policies.situation import Recall
from memex.policies.views import Reason, Setup, View
from memex.search import Memory, Pool
from memex.store.archive import Archive
from memex.store.log.events import checksum
from memex.store.pins import Pin
from memex.store.tree import plans
from memex.store.tree.arrival import Arrival, Scope
from memex.store.tree.matching import Match
from memex.store.tree.plans import SERVED, Plan

_MOST_RACES = 8
_NEAR = 0.9
_MAX_PREAMBLES = 4096


class Planner:
    """Thread-safe. A tree is locked only to read and to write it, never while planning or searching."""

    def __init__(self, archive: Archive, memory: Memory) -> None:
        self._archive, self._memory = archive, memory
        self.caches = KnownCaches()

    def serve(self, call: Call) -> Turn:
        """Archive the history and plan the view of the policy in force."""
        for _ in range(_MOST_RACES):
            turn = self.plan(call, self.match(call), call.policy)
            # Where another replica took this step first, its plan counts, and the next match finds it.
            if not self._archive.lost_race(turn.saved):
                break
        return turn

    def match(self, call: Call, *, keep: bool = True, read: Sequence[Message] = ()) -> Match:
        """Place the history in its tree. With `keep` false that is a copy, and nothing is ever stored.

        `read` is all of its messages, if the caller has read them already.
        """
        request = call.request
        _preamble(call)
        arrival = Arrival(
            _scope(call),
            request.messages,
            call.time,
            request.system,
            request.tools,
            request.model,
            compacted=call.caller.compacted or request.compacted,
            read=read,
            calls_tools=bool(request.tool_names),
            most_note_tokens=(call.policy.window_tokens or tuning.NOMINAL_WINDOW_TOKENS) // 2,
        )
        try:
            with self._archive.admit(arrival, keep=keep) as match:
                return match
        except BadInput as error:
            index, _, inner = (error.param or "[0]")[1:].partition("]")
            raise _located(call, len(request.system) + int(index), inner, error) from None

    def plan(self, call: Call, match: Match, policy: Policy, lane: str = SERVED, force: Reason | None = None) -> Turn:
        """Plan a view in one lane, and start to save it. `force` starts an epoch whatever the last view was.

        Where something was forgotten meanwhile, it is planned again without that.
        """
        since = match.began
        for _ in range(_MOST_RACES):
            turn = self._plan(call, match, policy, lane, force)
            again = plans.void_if_forgotten(match, turn.plan, since)
            # The recorder's calls have no history to match again.
            if again is None or not call.request.messages:
                break
            since, match = again, self.match(call)
        return turn

    def match_if_new(self, call: Call) -> Match | None:
        """`match` for a history of one user's message whose tree is new, which needs no read. None for any other."""
        if len(call.request.messages) > 1 or self._archive.deletions.may_have(call.tenant):
            return None
        try:
            first = call.dialect.read(call.request.messages[0])
        except BadInput:  # `match` says where the fault is.
            return None
        is_new = first.role == "user" and self._archive.trees.is_new(call.tenant, _scope(call).tree_id(first))
        return self.match(call, read=[first]) if is_new else None

    def is_plain(self, match: Match) -> bool:
        """Whether it is known, without a read, that its view needs no pin and no blank."""
        pins = self._archive.pins
        return pins.are_at_hand and not match.history.blanks and not pins.holding_in(match)

    def _plan(self, call: Call, match: Match, policy: Policy, lane: str, force: Reason | None) -> Turn:
        pool, pins = pool_of(call, match), () if match.side_call else self._archive.pins.holding_in(match)
        context = self._context(call, match, policy, pool, pins)
        last = plans.previous(match, lane, context.setup)
        if last.plan:
            idle_s = call.time - last.plan.event.time
            cache = self.caches.since(call, last.plan.event.key, idle_s)
            context = replace(context, previous=last.plan.view, splice=last.splice, idle_s=idle_s, cache=cache)
        lookups = ArchiveLookups(self._archive, self._memory, call, context, pool, pins, list(last.quotes))
        force = force or (last.plan.withdrawn if last.plan else None)
        planned = context if force else ahead.taken_up(call, match, lane, last.plan, context, lookups.quotes)
        decision = decide(planned, None if match.side_call else lookups, force)
        done = plans.commit(match, lane, decision.view, last.plan, call.time, lookups.quotes)
        recall = decision.recall if done.plan.view is decision.view else Recall()
        recall = replace(recall, degraded="recall") if lookups.profile_failed else recall
        return Turn(match, pool, context, done.plan, recall, self.history_tokens(call, match), done.saved, done.durable)

    def history_tokens(self, call: Call, match: Match) -> int:
        """The size of the request as the client sent it."""
        media_tokens = sum(tokens.count_media(item, call.spec) for item in match.placement.media)
        return _preamble(call)[2] + match.placement.sent_tokens + media_tokens

    def without_archive(self, turn: Turn) -> Turn | None:
        """The last saved view with the new messages behind it, if that still fits."""
        previous = plans.withdraw(turn.match, turn.plan)
        if previous is None:
            return None
        context = replace(turn.context, previous=previous.view, splice=None)
        view = pager.extend(context)
        if not isinstance(view, View):
            return None
        if context.budget.spec.binds_thinking:
            # Replies since that view may have been signed over additions that it lacks.
            view = replace(view, epoch=structs.replace(view.epoch, loose_thinking=not view.untouched))
        return replace(turn, context=context, plan=Plan(previous.event, view), recall=Recall(), durable=True)

    def plainer(self, turn: Turn) -> Turn | None:
        """A plain view in place of one that was refused. It counts for later requests only once it is adopted."""
        view = pager.plain(turn.context, turn.plan.view)
        return replace(turn, plan=Plan(turn.plan.event, view), recall=Recall(), durable=True) if view else None

    def adopt(self, call: Call, turn: Turn, refused: Plan) -> Turn:
        """Start to save a plain view that the upstream has taken."""
        done = plans.commit(turn.match, SERVED, turn.plan.view, refused, call.time, ())
        return replace(turn, plan=done.plan, saved=done.saved)

    def unpaged(self, call: Call) -> tuple[Outbound, int]:
        """The whole history as a request, and its size, without the archive's help."""
        request, spec = call.request, call.spec
        messages = [call.dialect.read(raw) for raw in request.messages]
        size = _preamble(call)[2] + sum(tokens.measure(message, spec) for message in messages)
        if (
            spec.binds_thinking
            and not call.model_limits.refuses_binding
            and any(message.thinking for message in messages)
        ):
            # It was signed over views, which the whole history is not.
            return call.dialect.render(request, request.messages, Changes(spec, loose_thinking=True)), size
        return Outbound(request.as_it_came), size

    def _context(self, call: Call, match: Match, policy: Policy, pool: Pool, pins: Sequence[Pin]) -> Context:
        request, spec, limits = call.request, self.caches.spec(call), call.model_limits
        system, tools, preamble_tokens = _preamble(call)
        possible = request.takes_tools_on(spec) and not limits.refuses_tools and not match.side_call
        offered = possible and offers_tools(policy, spec, len(request.tool_names))
        names = memory_tools.free_names(request.tool_names) if offered else ()
        capacity = limits.capacity(spec, request.output_tokens)
        window = window_of(policy, capacity, side_call=match.side_call)
        if policy.window_tokens is None and not match.side_call and (limit := call.origin.compacts_at_tokens):
            # The client's own compaction would cost more than an eviction, and lose more.
            window = min(window, max(limit - tuning.COMPACTION_MARGIN_TOKENS, limit // 2))
        scorer = keep_scores.load(policy.keep.model_path(call.config.data_dir))
        ratio, tool_tokens = limits.ratio(spec), memory_tools.size(names, tools_edition(window))
        # A view is hardly larger than its history, so bytes matter only where the history nears the upstream's limit.
        max_bytes = most if (most := limits.body_bytes(spec)) and len(request.body) > most * _NEAR else None
        budget = Budget(
            policy,
            spec,
            window,
            ratio,
            preamble_tokens,
            names,
            tool_tokens,
            scorer,
            max_bytes,
            by_price=policy.window_tokens is None and not match.side_call,
            capacity_tokens=capacity,
        )
        has_workspace = pool.workspace is not None and self._memory.has_workspace_pages(pool)
        pinned = checksum(" ".join(pin.id for pin in pins).encode()) if pins else ""
        setup = Setup(request.model, system, tools, policy.mode, pinned)
        size = None if match.history.rewrite or match.history.blanks or max_bytes else self.history_tokens(call, match)
        return Context(match.history, setup, budget, has_workspace=has_workspace, now=call.time, known_tokens=size)


def _scope(call: Call) -> Scope:
    caller = call.caller
    return Scope(call.tenant, call.request.user, caller.session, caller.agent, call.workspace, call.dialect.name)


def pool_of(call: Call, match: Match) -> Pool:
    """What a request may search."""
    session = match.branch.id
    return Pool(
        tenant=call.tenant,
        user=call.request.user,
        workspace=None if match.side_call else match.workspace,
        agent=call.caller.agent,
        tree=match.tree.id,
        session=session,
        name=match.name,
        pages=match.history.pages,
    )


def _preamble_key(call: Call) -> tuple[str, int]:
    """Bytes remember their hash, so a request's later look-ups cost nothing."""
    return call.dialect.name, hash((*call.request.system, call.request.tools))


@cached(LRUCache(_MAX_PREAMBLES), _preamble_key, threading.Lock())
def _preamble(call: Call) -> tuple[str, str, int]:
    """Hashes of the system prompt and of the tools, and their size together."""
    request = call.request
    system = [_read_system(call, index) for index in range(len(request.system))]
    size = sum(tokens.measure(message, call.spec) for message in system)
    size += tokens.count(loaded_tools(request.tools).decode(errors="replace"))
    tools = wire.content_hash(wire.loads(request.tools or b"[]") or []).hex()
    return checksum(b"".join(message.content_hash for message in system)), tools, size


def _read_system(call: Call, index: int) -> Message:
    try:
        return call.dialect.read(call.request.system[index])
    except BadInput as error:
        raise _located(call, index, f".{error.param}" if error.param else "", error) from None


def _located(call: Call, index: int, inner: str, error: BadInput) -> BadInput:
    """The error with the message's place in the request. A system prompt from another field takes no index there."""
    field = call.dialect.history_field
    index -= sum(raw not in call.request.body for raw in call.request.system[: index + 1])
    place = f"{field}[{index}]" if index >= 0 else "system"
    return BadInput(f"{place}: {error}", param=place + inner)
