"""Rebuilds the history of a Responses request that sends only `previous_response_id` and its new items."""

from collections.abc import Sequence
from dataclasses import replace

from memex.dialects import wire
from memex.dialects.base import Request
from memex.dialects.responses import Responses, leading_items

_FIELD = "previous_response_id"


def previous_id(request: Request) -> str | None:
    """The reply that a request goes on from, if it names one."""
    named = wire.field(request.fields, _FIELD) if request.stateful == _FIELD else None
    return named if isinstance(named, str) else None


def unchained(request: Request, earlier: Sequence[bytes], *, intact: bool) -> Request:
    """The same request with the `earlier` items put back, so that it holds its whole history.

    If the upstream's own chain is `intact`, the original body is kept too, to be forwarded when nothing is paged out.
    """
    fields = {key: value for key, value in request.fields.items() if key != _FIELD}
    items = wire.join_array([*earlier, *leading_items(request), *request.messages])
    whole = Responses().parse(wire.join_object({**fields, "input": items}))
    return request if whole.stateful else replace(whole, chained=request.body if intact else None)
