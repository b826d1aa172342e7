"""What the proxy says to an upstream of `kind: vllm`, and to the KV connector inside it.

Tenant and session names never leave the proxy: the server sees keyed hashes of them.
"""

from __future__ import annotations

import asyncio
import hmac
import json
from collections.abc import Mapping, Sequence
from typing import Any

import httpx

MODELS_TIMEOUT_S = 3.0
FORGET_TIMEOUT_S = 30.0

UNREACHABLE = (httpx.HTTPError, httpx.InvalidURL, TimeoutError, OSError, ValueError)


async def model_window(client: httpx.AsyncClient, base_url: str, model: str, headers: Mapping[str, str]) -> int | None:
    """The model's context length in tokens, or None if the server does not say."""
    try:
        cards = await _model_cards(client, base_url, headers)
    except UNREACHABLE:
        return None
    card = cards.get(model, {})
    # A LoRA adapter's card has no length of its own and names its base model instead.
    for source in (card, cards.get(str(card.get("parent")), {})):
        window = source.get("max_model_len")
        if type(window) is int and window > 0:
            return window
    return None


def request_fields(secret: bytes, tenant: str, session: str | None, epoch: int | None) -> dict[str, object]:
    """Top-level body fields that replace whatever the client sent under these names."""
    params = None
    if session is not None:
        tag = _keyed_hash(secret, "session", tenant, session)
        params = {"memex": {"session": tag, "epoch": epoch or 0}}
    return {"cache_salt": _keyed_hash(secret, "salt", tenant), "kv_transfer_params": params}


async def forget(
    client: httpx.AsyncClient,
    base_url: str,
    headers: Mapping[str, str],
    secret: bytes,
    tenant: str,
    sessions: Sequence[str],
) -> bool:
    """Purge these sessions' KV blocks. False means that it has to be tried again.

    A connector cannot add a route to vLLM, so the order rides on a one-token completion, which
    the connector holds back until the purge is over.
    """
    if not sessions:
        return True
    tags = [_keyed_hash(secret, "session", tenant, session) for session in sessions]
    try:
        cards = await _model_cards(client, base_url, headers)
        body = {
            "model": next(iter(cards), None),
            "prompt": [0],
            "max_tokens": 1,
            "cache_salt": _keyed_hash(secret, "salt", tenant),
            "kv_transfer_params": {"memex": {"forget": tags}},
        }
        url = _route(base_url, "completions")
        reply = await call(client, "POST", url, headers, FORGET_TIMEOUT_S, body)
    except UNREACHABLE:
        return False
    params = reply.get("kv_transfer_params")
    answer = params.get("memex") if isinstance(params, dict) else None
    # No answer at all comes from a server without the connector, which has nothing to purge.
    return not isinstance(answer, dict) or answer.get("forgotten") is True


async def _model_cards(
    client: httpx.AsyncClient, base_url: str, headers: Mapping[str, str]
) -> dict[str, dict[str, Any]]:
    url = _route(base_url, "models")
    cards = (await call(client, "GET", url, headers, MODELS_TIMEOUT_S)).get("data")
    if not isinstance(cards, list):
        raise ValueError("the reply lists no models")
    return {str(card.get("id")): card for card in cards if isinstance(card, dict)}


async def call(
    client: httpx.AsyncClient,
    method: str,
    url: str,
    headers: Mapping[str, str],
    timeout_s: float,
    body: object = None,
) -> dict[str, Any]:
    # The caller's headers may describe another request's body.
    sent = {name: value for name, value in headers.items() if not _describes_body(name)}
    async with asyncio.timeout(timeout_s):
        response = await client.request(method, url, headers=sent, json=body, timeout=timeout_s)
    reply = response.raise_for_status().json()
    if not isinstance(reply, dict):
        raise ValueError("the reply is not a JSON object")
    return reply


def _route(base_url: str, name: str) -> str:
    path, mark, query = base_url.partition("?")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def _describes_body(header: str) -> bool:
    return header.lower().startswith(("content-", "transfer-encoding"))


def _keyed_hash(secret: bytes, *parts: str) -> str:
    return hmac.digest(secret, json.dumps(parts).encode(), "sha256").hex()
