"""The `/v1` routes that are not paged."""

import logging
import re
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from memex.config.schema import Config, Policy
from memex.dialects import wire
from memex.dialects.base import Outbound, Request
from memex.engine.turn import Call
from memex.errors import ArchiveError, BadInput, Forbidden
from memex.proxy import clients
from memex.proxy.auth import Principal
from memex.proxy.downstream import Downstream, Headers
from memex.proxy.services import Forwarding
from memex.proxy.upstream.client import Target, Upstream, choose, returned_headers

logger = logging.getLogger(__name__)

COUNTING_ROUTES = ("messages/count_tokens", "responses/input_tokens")
# Routes that store nothing at the upstream that another caller could read. Any other route might.
_STATELESS_POST = re.compile(
    r"(chat/)?completions|embeddings|moderations|rerank|score|(de)?tokenize|messages(/count_tokens)?"
    r"|audio/(speech|transcriptions|translations)|images/\w+|responses(/compact|/input_tokens)?"
)
_STATELESS_GET = re.compile(r"models(/.*)?")
_STORED_STATE = ("previous_response_id", "conversation")


def check_stateful(config: Config, policy: Policy, principal: Principal, upstream: Upstream, what: str) -> None:
    """Raise `Forbidden` for a stateful request if its upstream account is shared and the policy does not allow it.

    Tenants or chat keys that share an upstream key could read each other's stored objects there.
    """
    shares_account = upstream.settings.api_key is not None or upstream.settings.kind == "vllm"
    if shares_account and (len(config.tenants) > 1 or principal.chat_key) and not policy.stateful_routes:
        raise Forbidden(
            f"{what} reaches state that all callers of the upstream '{upstream.name}' share. Send the whole history, "
            "or set `stateful_routes: true` in this tenant's policy to allow it."
        )


async def forward(
    services: Forwarding,
    config: Config,
    principal: Principal,
    client: Downstream,
    route: str,
    body: bytes,
    own: Headers,
) -> None:
    """Relay a request and its reply as they are."""
    policy, method = config.tenants[principal.tenant].policy, client.scope["method"]
    fields: Mapping[str, bytes] = {}
    model = ""
    with suppress(BadInput):  # Uploads are not JSON.
        fields = wire.split_object(body) if body else {}
        model = wire.field(fields, "model", str) or ""
    upstream = choose(config, policy, model, services.upstreams.http)
    stateless = (_STATELESS_POST if method == "POST" else _STATELESS_GET).fullmatch(route)
    if not stateless or method == "DELETE" or any(fields.get(key, b"null") != b"null" for key in _STORED_STATE):
        if principal.role == "chat" and not config.keyless:
            raise Forbidden("This key may chat and nothing else.")
        check_stateful(config, policy, principal, upstream, f"/v1/{route}")
    user, session = _sender(config, principal, client, fields)
    upstream = replace(upstream, screen=partial(services.engine.screened, principal.tenant, user, session))
    if fields:
        body = services.upstreams.vllm.stamp(upstream, principal.tenant, body)
    with services.pauses.using(upstream) if method == "POST" else nullcontext():
        await _relay(upstream, client, route, upstream.headers(client.headers, principal.spent_headers), body, own)


def _sender(config: Config, principal: Principal, client: Downstream, fields: Mapping[str, bytes]) -> tuple[str, str]:
    """The end user and the session's name, for a body that no dialect has read."""
    user = wire.field(fields, "user")
    request = Request(b"", fields, "", (), (), user=user if isinstance(user, str) else "")
    named = clients.end_user(principal, client.headers, request, keyless=config.keyless)
    return named, clients.identify(client.headers).session


async def count_view(
    services: Forwarding, call: Call, target: Target, client: Downstream, route: str, own: Headers
) -> None:
    """Have the upstream count the view that this history would get. Nothing is stored."""
    outbound = Outbound(call.request.body)
    if call.policy.mode == "active" and call.request.messages and not call.request.stateful:
        try:
            outbound = await services.engine.blocking(lambda: services.engine.preview(call))
        except ArchiveError as error:
            logger.warning("counted the history instead of its view", extra={"cause": str(error)})
    await _relay(target.upstream, client, route, target.headers_for(outbound), outbound.body, own)


async def _relay(
    upstream: Upstream, client: Downstream, route: str, headers: Mapping[str, str], body: bytes, own: Headers
) -> None:
    query = client.scope["query_string"].decode("latin-1")
    response = await upstream.send(client.scope["method"], route, query, headers, body)
    try:
        await client.start(response.status_code, [*returned_headers(response), *own])
        async for chunk in upstream.chunks(response):
            await client.write(chunk)
        await client.write(b"", last=True)
    finally:
        await response.aclose()
