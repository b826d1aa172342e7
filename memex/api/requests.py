"""From a caller's messages and names to the request that a client would have sent. Bad ones raise `BadInput`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from memex.dialects import DIALECTS, wire
from memex.dialects.base import Dialect, Request
from memex.errors import BadInput

CHAT = DIALECTS["chat"]
_MAX_NAME_CHARS = 512


def checked_text(value: object, param: str) -> str:
    if not isinstance(value, str) or not value:
        raise BadInput(f"'{param}' must be a text, and not an empty one.", param=param)
    return value


def checked_name(value: object, param: str) -> str:
    """The name of a session, an end user or a workspace, within the limit that the proxy sets."""
    if len(name := checked_text(value, param)) > _MAX_NAME_CHARS:
        raise BadInput(f"'{param}' is over {_MAX_NAME_CHARS} characters.", param=param)
    return name


def dialect_named(api: str) -> Dialect:
    if api not in DIALECTS:
        raise BadInput(f"'api' must be one of {', '.join(DIALECTS)}.", param="api")
    return DIALECTS[api]


def encoded(value: object, param: str) -> bytes:
    """JSON for dicts and lists that may hold the SDKs' own objects."""
    try:
        return wire.dumps(_plain(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"'{param}' holds something that JSON cannot: {error}", param=param) from None


def encoded_messages(messages: Iterable[Any]) -> list[bytes]:
    """Each message as the SDK would send it."""
    if isinstance(messages, str | bytes | Mapping | BaseModel) or not isinstance(messages, Iterable):
        raise BadInput("'messages' must be a list of messages.", param="messages")
    raws = []
    for at, message in enumerate(messages):
        if not isinstance(message, Mapping | BaseModel):
            kind = type(message).__name__
            raise BadInput(f"messages[{at}] must be a dict or an SDK's message, not {kind}.", param="messages")
        if isinstance(message, BaseModel) and hasattr(message, "stop_reason"):
            # This is a whole reply object of Anthropic's SDK. Its API takes only these two fields back.
            message = {key: getattr(message, key) for key in ("role", "content")}
        raws.append(encoded(message, "messages"))
    if not raws:
        raise BadInput("Give at least one message.", param="messages")
    return raws


def request_of(dialect: Dialect, messages: Sequence[bytes], fields: Mapping[str, bytes], user: str) -> Request:
    """A request with this history and these other fields. `user` is not put in its body."""
    request = dialect.parse(wire.join_object({**fields, dialect.history_field: list(messages)}))
    if request.stateful:
        raise BadInput(f"Give the whole history, and leave out '{request.stateful}'.", param=request.stateful)
    return replace(request, user=user) if user else request


def extended(request: Request, more: Request) -> Request:
    """The history of `request` followed by that of `more`, whose system prompt replaces the old one if it has one."""
    return replace(request, system=more.system or request.system, messages=[*request.messages, *more.messages])


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        # As the SDKs do: without the fields that the provider left out, and without those that only the SDK has.
        own = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=own, warnings=False)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
