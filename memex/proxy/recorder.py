"""What is written down about each request: its trace."""

from collections.abc import Mapping

from memex.errors import NotFound
from memex.proxy.call import Call, Outcome
from memex.proxy.planner import Planner
from memex.store.archive import Archive
from memex.store.events import Event, Kind


class Recorder:
    """Called on the event loop, so it only hands work on."""

    def __init__(self, archive: Archive, planner: Planner) -> None:
        self._archive, self._planner = archive, planner

    async def shadow(self, call: Call) -> None:
        """A request in shadow mode is about to go upstream untouched."""

    def shadow_headers(self, call: Call) -> Mapping[str, str]:
        """What is known of it by the time of its reply: `x-memex-` headers, without that prefix."""
        return {}

    def record(self, call: Call, outcome: Outcome) -> None:
        """The request is over, one way or another."""
        if (turn := outcome.turn) is None or turn.match.tree.forgotten:
            return
        view, history = turn.plan.view, turn.match.history
        shown = dict.fromkeys([*(page.id for page in view.whole_pages(history)), *view.recalled])
        served = {
            "page_ids": list(shown),
            "omitted_ids": [page.id for page in history.pages if page.id not in shown],
            "tokens": view.tokens,
            "epoch": view.epoch.number,
            "break_reason": view.epoch.reason if turn.starts_epoch else None,
        }
        event = Event(Kind.TRACE, call.id, call.tenant, turn.pool.tree, turn.pool.session, time=call.time)
        event.meta = {"id": call.id, "action": outcome.action, "served": served}
        self._archive.log.append_soon([event])

    def trace(self, tenant: str, request_id: str) -> dict[str, object]:
        """Blocking."""
        for event in self._archive.log.select("kind = ? AND key = ? AND tenant = ?", ["trace", request_id, tenant]):
            return event.meta
        raise NotFound(f"There is no trace of request {request_id!r}.")

    def close(self) -> None:
        """Finish what is queued."""
