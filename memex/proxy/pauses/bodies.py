"""Turning a request into one that has the upstream read the same prompt, and say as little as its API allows."""

from dataclasses import replace

from memex.dialects import wire
from memex.dialects.base import Outbound
from memex.dialects.replies import as_object
from memex.engine.turn import Call

# None of these is part of the prompt, and each is refused without a stream or multiplies the output.
_DROPPED = ("stream", "stream_options", "n", "background", "min_tokens")
REFRESH_OUTPUT_TOKENS = 16
"""The least that the Responses API takes. A model that reasons may answer a lower limit with an error on chat too."""


def warm_up(call: Call, outbound: Outbound) -> Outbound:
    """The request with a reply of one token, which is the least that every local server takes."""
    fields = _fields(call, outbound)
    return _with(outbound, fields | {_limit_field(call, fields): b"1"})


def refresh(call: Call, outbound: Outbound) -> Outbound | None:
    """The request as one that only reads the provider's cache, or None if its API has no such form of it."""
    fields = _fields(call, outbound)
    thinking = as_object(wire.field(fields, "thinking")).get("type")
    if thinking == "enabled":  # The limit must then pass the thinking budget, and another budget misses the cache.
        return None
    if call.dialect.name == "messages":
        return _with(outbound, fields | {"max_tokens": b"1" if _dictates_reply(fields) else b"0"})
    fields[_limit_field(call, fields)] = wire.dumps(REFRESH_OUTPUT_TOKENS)
    if call.dialect.name == "responses" and call.spec.explicit_cache:
        options = as_object(wire.field(fields, "prompt_cache_options"))
        fields["prompt_cache_options"] = wire.dumps({**options, "prewarm": True})
    return _with(outbound, fields)


def _fields(call: Call, outbound: Outbound) -> dict[str, bytes]:
    fields = {key: value for key, value in wire.split_object(outbound.body).items() if key not in _DROPPED}
    # The provider must not keep a reply that no client has seen.
    return fields | {"store": b"false"} if call.dialect.name == "responses" or "store" in fields else fields


def _limit_field(call: Call, fields: dict[str, bytes]) -> str:
    if call.dialect.name == "responses":
        return "max_output_tokens"
    # OpenAI's newer models refuse the older name, and some local servers know only that one.
    may_be_openai = call.dialect.name == "chat" and call.upstream is not None and call.upstream.kind == "openai"
    older = "max_tokens" in fields or not may_be_openai
    return "max_tokens" if older and "max_completion_tokens" not in fields else "max_completion_tokens"


def _dictates_reply(fields: dict[str, bytes]) -> bool:
    """Anthropic refuses a limit of 0 beside an output format or a forced tool."""
    forced = as_object(wire.field(fields, "tool_choice")).get("type") in ("any", "tool")
    return forced or "output_format" in fields or "format" in as_object(wire.field(fields, "output_config"))


def _with(outbound: Outbound, fields: dict[str, bytes]) -> Outbound:
    return replace(outbound, body=wire.join_object(fields))
