"""Keeping a provider's prompt cache from expiring in a pause, by reading it again shortly before it would."""

import asyncio
import time

from memex.dialects.base import Usage
from memex.engine.caches import KnownCaches
from memex.policies import billing, tuning
from memex.proxy.pauses import bodies
from memex.proxy.pauses.sender import Answered, Sender

_MARGIN_S, _MARGIN_SHARE = 30.0, 0.25
"""A refresh is sent so long before the cache would expire, but no earlier than this share of its life."""


def is_wanted(answered: Answered) -> bool:
    """Whether the user has asked for refreshes, and this request has left something to refresh."""
    call, headers = answered.call, answered.target.headers
    # A subscription is not billed by the token, so a refresh would only use up its allowance.
    subscription = "chatgpt-account-id" in headers or "sk-ant-oat" in headers.get("authorization", "")
    return bool(call.policy.keep_alive and call.spec.cache_life_s and _cached_tokens(answered)) and not subscription


async def keep_alive(answered: Answered, sender: Sender, caches: KnownCaches) -> None:
    """Refresh the answered view until the policy's limit is reached, the account is spent or a refresh fails."""
    call, turn, spec = answered.call, answered.turn, answered.call.spec
    life_s, account, tokens = spec.cache_life_s or 0, turn.plan.view.account, answered.prompt_tokens
    # The account is charged for memory rounds only at the next request, and each has read the view once more.
    left = tuning.DEAREST * account.direct - account.spent
    left -= (len(answered.usages) - 1) * billing.input_cost(spec, tokens, tokens)
    expected = billing.input_cost(spec, tokens, _cached_tokens(answered))
    expected += billing.output_cost(spec, bodies.REFRESH_OUTPUT_TOKENS, tokens)
    read_at = call.time  # A provider times the cache's life from the start of a request.
    for _ in range(call.policy.keep_alive):
        if expected > left:
            return
        await asyncio.sleep(read_at + life_s - min(_MARGIN_S, life_s * _MARGIN_SHARE) - time.time())
        # After a long reply, or on a machine that has slept, a refresh would pay to write the whole view again.
        if time.time() >= read_at + life_s or (outbound := bodies.refresh(call, answered.outbound)) is None:
            return
        read_at = time.time()
        if (reply := await sender.send("keep_alive", answered, answered.rendered, outbound)) is None:
            return
        cost = _cost(answered, reply) if reply.prompt_tokens else expected
        caches.refreshed(turn.plan.event.key, read_at, cost)
        left -= cost
        if reply.prompt_tokens and (reply.cached_tokens or 0) < reply.prompt_tokens / 2:
            return  # This cache does not last as long as its provider says, or the refresh does not reach it.


def _cached_tokens(answered: Answered) -> int:
    """How much of the view the provider should now hold. One that caches only at markers says what it has."""
    usage, spec, tokens = answered.usages[0], answered.call.spec, answered.prompt_tokens
    if spec.cache_breakpoints:
        return (usage.cached_tokens or 0) + usage.cache_write_tokens if usage else 0
    return tokens if tokens >= spec.cache_min_tokens else 0


def _cost(answered: Answered, usage: Usage) -> float:
    spec = answered.call.spec
    prompt = billing.input_cost(spec, usage.prompt_tokens, usage.cached_tokens or 0)
    return prompt + billing.output_cost(spec, usage.output_tokens, usage.prompt_tokens)
