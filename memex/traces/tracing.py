"""From a finished request to its trace. The work is bounded by the window, however long the history."""

from dataclasses import dataclass
from typing import Literal

from memex.dialects.base import Usage
from memex.engine.turn import Call, Outcome, Turn
from memex.policies.tokens import TOKENIZER
from memex.store.traces import Lane, Ledger, Overlap, OwnAction, Trace
from memex.traces import costs, grading
from memex.traces.costs import CacheState


@dataclass(slots=True)
class Lanes:
    """A request's plans under the served and the shadow policy. `unplanned` says why a plan is missing."""

    served: Turn | None
    shadow: Turn | None = None
    unplanned: str | None = None


def build(call: Call, outcome: Outcome, lanes: Lanes, cache: CacheState) -> Trace:
    """The trace of a client's request."""
    served, shadow = lanes.served, lanes.shadow
    grader = grading.Grader(call, outcome, served.match.history) if served else None
    ledger = costs.account(call, outcome, served, cache, grader.reach() if grader else None)
    asked_on = outcome.turn.context.previous if outcome.turn else None
    return Trace(
        model=_model(call),
        dialect=call.dialect.name,
        mode=call.policy.mode,
        action=outcome.action,
        status=outcome.status,
        tokenizer=TOKENIZER,
        ledger=ledger,
        plan_ms=round(outcome.plan_s * 1000, 2),
        first_byte_ms=round(outcome.first_byte_s * 1000, 1),
        total_ms=round(outcome.total_s * 1000, 1),
        served=_lane(served, ledger, cache, grader) if served else None,
        shadow=_lane(shadow, ledger, cache, grader) if shadow else None,
        overlap=_overlap(served, shadow) if served and shadow else None,
        degraded=tuple(dict.fromkeys(outcome.degraded)),
        unplanned=lanes.unplanned,
        error=outcome.error,
        found=tuple(outcome.found),
        opened=tuple(outcome.opened),
        read=_read(call, outcome, served),
        after_eviction=bool(asked_on and asked_on.epoch.cut),
        trial=call.trial,
        traceparent=call.origin.traceparent,
        caller_request_id=call.origin.request_id,
        run=call.origin.run,
    )


def own(call: Call, turn: Turn, usage: Usage | None, status: int, action: OwnAction) -> Trace:
    """The trace of a request that Memex sent only to have a view cached."""
    ledger = costs.own(call, turn, usage, answered=200 <= status < 300, warm=action == "keep_alive")
    about = _model(call), call.dialect.name, call.policy.mode, action, status, TOKENIZER
    return Trace(*about, ledger, 0, 0, 0, trial=call.trial, run=call.origin.run)


def _model(call: Call) -> str:
    return call.request.model.encode(errors="replace").decode()


def _read(call: Call, outcome: Outcome, served: Turn | None) -> Literal["new", "again", "evicted"] | None:
    if outcome.turn:
        return grading.read(outcome.turn)
    # The other group of a trial reads things again too, with all of its history in view.
    found = grading.read(served) if served and call.trial else None
    return "again" if found == "evicted" else found


def _lane(turn: Turn, ledger: Ledger, cache: CacheState, grader: grading.Grader | None) -> Lane:
    view, policy, recall = turn.plan.view, turn.context.budget.policy, turn.recall
    previous, harm = turn.context.previous, grader.harm(turn) if grader else None
    return Lane(
        plan=turn.plan.event.key,
        tokens=view.tokens,
        window_tokens=view.window_tokens,
        selector=policy.recall.selector,
        config_version=policy.version,
        prefix=view.epoch.prefix,
        epoch=view.epoch.number,
        cost=costs.lane_cost(ledger, turn, cache),
        paged=not view.untouched,
        break_reason=view.epoch.reason.value if turn.starts_epoch else None,
        over=view.shortfall,
        recall_tokens=recall.tokens,
        scores={page: round(score, 3) for page, score in recall.scores.items()},
        omitted_scores={page: round(score, 3) for page, score in recall.omitted.items()},
        touch_tokens=view.touch_tokens - (previous.touch_tokens if previous and not turn.starts_epoch else 0),
        blind_steps=int(bool(harm.missing)) if harm else None,
        blind_edits=int(harm.blind_edit) if harm and harm.edits else None,
        by_price=policy.window_tokens is None,
        eviction_cost=view.epoch.price if turn.starts_epoch else None,
        payback_requests=view.epoch.payback_requests if turn.starts_epoch else None,
    )


def _overlap(served: Turn, shadow: Turn) -> Overlap:
    first, second = (
        {page.id for page in turn.plan.view.whole_pages(turn.match.history)}.union(turn.plan.view.recalled)
        for turn in (served, shadow)
    )
    return Overlap(len(first & second), len(first - second), len(second - first))
