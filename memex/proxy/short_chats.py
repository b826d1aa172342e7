"""The next turn of a short chat, planned on the event loop: the trip to a worker costs more than the plan."""

from weakref import WeakValueDictionary

from memex.proxy.call import Call, Turn
from memex.proxy.planner import Planner
from memex.store.matching import SESSION_PREFIX
from memex.store.tree import Tree

INLINE_BYTES = 32 << 10
"""The most text that the event loop reads for one request. Counting its tokens takes a few milliseconds."""


class ShortChats:
    """For use on the event loop. It takes a request only if that needs no lock's holder, no read and no search."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._trees: WeakValueDictionary[tuple[object, ...], Tree] = WeakValueDictionary()

    def note(self, call: Call, turn: Turn) -> None:
        """Take note of a view that was served."""
        match = turn.match
        # A tree that replicas share is read on every use, and one of our own ids can lead to a second tree.
        local = not match.tree.log.database.shared and not call.caller.session.startswith(SESSION_PREFIX)
        if local and _is_short(call) and turn.plan.view.untouched and not (match.workspace or match.history.floor):
            match.trail.plain = True
            self._trees[_key(call)] = match.tree

    def serve(self, call: Call) -> Turn | None:
        """What `Planner.serve` gives, or None where a worker has to ask it."""
        tree = self._trees.get(_key(call)) if _is_short(call) else None
        if tree is None or not tree.lock.acquire(blocking=False):
            return None
        try:
            trail = tree.trail
            if tree.forgotten or not (trail and trail.plain and not trail.last.children):
                return None
            if tree.workspace or not trail.leads(call.request.messages):
                return None
            match = self._planner.match(call)
            capacity = call.lesson.capacity(call.profile, call.request.output_tokens)
            window = min(call.policy.window_tokens, capacity or call.policy.window_tokens)
            size = self._planner.history_tokens(call, match) * call.lesson.ratio(call.profile)
            # Far from the window nothing is evicted, so nothing is recalled.
            return self._planner.plan(call, match, call.policy) if 2 * size <= window else None
        finally:
            tree.lock.release()


def _is_short(call: Call) -> bool:
    return len(call.request.body) <= INLINE_BYTES and not call.policy.core_facts


def _key(call: Call) -> tuple[object, ...]:
    """All that decides which tree a request belongs to."""
    return call.tenant, call.request.user, call.caller, call.workspace, call.dialect.name, call.request.messages[0]
