"""Evictions that are planned in a pause (`policies.foresight`), and taken up by the request that ends it.

Such a plan is stored in a lane of its own, at the message where the answered request ended. So a retry of that request
still gets the view that it had, a history that was edited before that message never meets the plan, and a restart
keeps it. Deleting something that it quotes voids it, like any other plan.
"""

from collections.abc import Sequence
from dataclasses import replace

from memex.dialects.base import Answer
from memex.engine.lookups import ArchiveLookups
from memex.engine.turn import Call, Turn
from memex.policies import foresight
from memex.policies.context import Cache, Context
from memex.policies.foresight import Pause
from memex.policies.situation import Recall
from memex.policies.views import Reason
from memex.search import Memory
from memex.store.archive import Archive
from memex.store.tree import plans
from memex.store.tree.matching import Match
from memex.store.tree.plans import SERVED, Plan

AHEAD = "ahead"
"""The lane of these plans."""
_STAND_IN = "."


def after(turn: Turn) -> Context:
    """The context of a turn that has been answered, with its own view as the last one."""
    return replace(turn.context, previous=turn.plan.view, splice=None, idle_s=0.0, cache=Cache())


def plan(archive: Archive, memory: Memory, call: Call, turn: Turn, pause: Pause, reason: Reason) -> Turn | None:
    """Plan the eviction that is to follow a turn, and start to save it. Blocking."""
    match, context = turn.match, after(turn)
    if made := _made_after(match, turn.plan):  # The request was a retry.
        return replace(turn, context=context, plan=made, recall=Recall(), saved=match.save())
    lookups = ArchiveLookups(archive, memory, call, context, turn.pool, archive.pins.holding_in(match))
    if (view := foresight.evict_ahead(context, lookups, pause, reason)) is None:
        return None
    done = plans.commit(match, AHEAD, view, plans.previous(match, AHEAD, context.setup).plan, call.time, lookups.quotes)
    if plans.void_if_forgotten(match, done.plan, match.began) is not None:
        return None
    return replace(turn, context=context, plan=done.plan, recall=Recall(), saved=done.saved)


def taken_up(call: Call, match: Match, lane: str, last: Plan | None, context: Context, quotes: list[str]) -> Context:
    """The context in which to decide on a request: with the eviction that was planned after `last`, if one was.

    It is taken up even if the old view would still fit, because a server with one slot has dropped that view by now.
    `quotes` gains the pages that it copies.
    """
    if lane != SERVED or last is None or len(match.history.entries) <= last.view.length:
        return context
    if call.upstream and call.upstream.warms_up and not call.spec.binds_thinking:
        context = replace(context, evicts_ahead=True)
    if (made := _made_after(match, last)) is None:
        return context
    quotes += made.event.quotes
    return replace(context, previous=made.view, splice=None)


def next_step(call: Call, reply: Sequence[bytes]) -> list[bytes]:
    """The reply, and a stand-in for the client's answer to it, so that a chat template writes it as it will then."""
    calls = [tool_call for raw in reply for tool_call in call.dialect.read(raw).calls]
    if calls:
        return [*reply, *call.dialect.results([Answer(tool_call, _STAND_IN) for tool_call in calls])]
    return [*reply, call.dialect.note("user", _STAND_IN, call.spec)]


def _made_after(match: Match, last: Plan) -> Plan | None:
    if last.withdrawn or (last.event.parent, AHEAD) not in match.tree.plans_at:
        return None
    made = plans.previous(match, AHEAD, last.view.epoch.setup).plan
    if made is None or made.withdrawn or made.event.parent != last.event.parent:
        return None
    new, old = made.view.epoch, last.view.epoch
    return made if (new.number, new.setup) == (old.number + 1, old.setup) else None
