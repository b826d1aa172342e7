"""Anthropic's message threads, which its SDK's tool runner uses unasked.

A thread hides the history, so nothing in it can be paged. The SDK keeps a copy, though, and sends all of it again
when it hears that a thread is gone. After the second time its tool runner stops using threads.
"""

from collections.abc import Mapping
from dataclasses import replace

from memex.dialects import wire
from memex.dialects.base import Request
from memex.errors import NotFound


class ThreadNotKept(NotFound):
    """The client should send the whole history."""

    code = "thread_not_found"


def unthreaded(request: Request, headers: Mapping[str, str]) -> Request:
    """The request as one that can be paged, if its client is one that can replay a thread. Else as it came."""
    if request.stateful != "thread" or "message-thread" not in headers.get("x-stainless-helper", ""):
        return request
    if wire.field(request.fields, "thread", dict).get("type") != "create":
        raise ThreadNotKept("Memex pages whole histories and continues no thread. Send all of the messages again.")
    return replace(request, stateful=None)
