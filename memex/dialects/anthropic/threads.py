"""Anthropic's message threads, which the tool runner of its SDK uses by default.

With a thread the provider holds the history, so Memex cannot page it. But the SDK keeps its own copy, and sends all of
it when told that a thread is gone. So Memex answers that it is, and after the second time the tool runner stops using
threads.
"""

from collections.abc import Mapping
from dataclasses import replace

from memex.dialects import wire
from memex.dialects.base import Request
from memex.errors import NotFound


class ThreadNotKept(NotFound):
    """Tells the SDK that its thread is gone, so that it sends the whole history."""

    code = "thread_not_found"


def unthreaded(request: Request, headers: Mapping[str, str]) -> Request:
    """Make a threaded request pageable, if it comes from a client that can resend its history.

    Other requests are returned unchanged. Raises `ThreadNotKept` for one that continues an existing thread.
    """
    if request.stateful != "thread" or "message-thread" not in headers.get("x-stainless-helper", ""):
        return request
    if wire.field(request.fields, "thread", dict).get("type") != "create":
        raise ThreadNotKept("Memex pages whole histories and continues no thread. Send all of the messages again.")
    return replace(request, stateful=None)
