"""A short chat's requests, planned on the event loop: the trip to a worker costs more than the plan."""

from weakref import WeakSet, WeakValueDictionary

from memex.engine.planner import Planner
from memex.engine.turn import Call, Turn
from memex.policies import tuning
from memex.policies.budget import window_of
from memex.store.tree.matching import SESSION_PREFIX, Match
from memex.store.tree.tree import Placement, Tree

INLINE_BYTES = 32 << 10
"""The most text that the event loop reads for one request. Counting its tokens takes a few milliseconds."""


class ShortChats:
    """For use on the event loop. It takes a request only if that needs no lock's holder, no read and no search."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._trees: WeakValueDictionary[tuple[object, ...], Tree] = WeakValueDictionary()
        self._untouched = WeakSet[Placement]()
        """The histories that were served as they came."""

    def note(self, call: Call, turn: Turn) -> None:
        """Take note of a view that was served."""
        match = turn.match
        # One of our own ids can lead to a second tree.
        local = not call.caller.session.startswith(SESSION_PREFIX)
        if local and _is_short(call) and turn.plan.view.untouched and not (match.workspace or match.history.floor):
            self._untouched.add(match.placement)
            self._trees[_key(call)] = match.tree

    def serve(self, call: Call) -> Turn | None:
        """What `Planner.serve` gives, or None where a worker has to ask it."""
        if not _is_short(call):
            return None
        if tree := self._trees.get(_key(call)):
            return tree.continue_at_once(
                call.request.messages,
                lambda last: self._plan(call, self._planner.match(call)) if last in self._untouched else None,
            )
        # A workspace is searched from the first request on, and a trained keep score may have to be loaded.
        is_simple = not (call.workspace or call.policy.keep.model or call.caller.session.startswith(SESSION_PREFIX))
        match = self._planner.match_if_new(call) if is_simple else None
        return self._plan(call, match) if match else None

    def _plan(self, call: Call, match: Match) -> Turn | None:
        capacity = call.model_limits.capacity(call.spec, call.request.output_tokens)
        size = self._planner.history_tokens(call, match) * call.model_limits.ratio(call.spec)
        # Far from the window, and with too little to drop, nothing is evicted, so nothing is recalled.
        if 2 * size > min(window_of(call.policy, capacity), 2 * tuning.LEAST_DROP_TOKENS) or not self._planner.is_plain(
            match
        ):
            return None
        return self._planner.plan(call, match, call.policy)


def _is_short(call: Call) -> bool:
    return len(call.request.body) <= INLINE_BYTES and not call.policy.core_facts


def _key(call: Call) -> tuple[object, ...]:
    """All that decides which tree a request belongs to."""
    return call.tenant, call.request.user, call.caller, call.workspace, call.dialect.name, call.request.messages[0]
