"""Asks a local server for the context window that it loaded a model with, often far below the model's maximum."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlencode

import httpx
from cachetools import LRUCache

from memex.dialects.replies import as_object, number, objects
from memex.engine.model_limits import ModelLimits
from memex.proxy.upstream import vllm
from memex.proxy.upstream.client import Upstream

_ASK_AGAIN_S = 60.0
_ASK_AGAIN_UNKNOWN_S = 5.0
_MAX_MODELS = 1000
_ASKED = ("vllm", "ollama", "lmstudio", "llamacpp")


class Windows:
    """Caches the windows that vLLM, Ollama, LM Studio and llama.cpp report. It ignores other kinds of upstream."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client
        self._known = LRUCache[tuple[str, str], tuple[int | None, float]](_MAX_MODELS)

    async def inform(self, upstream: Upstream, headers: Mapping[str, str], limits: ModelLimits) -> ModelLimits:
        """`limits`, with the window that the server reports."""
        if upstream.settings.kind not in _ASKED:
            return limits
        key, now, found = (upstream.settings.base_url, upstream.model), time.monotonic(), None
        window, valid_until = self._known.get(key, (None, 0.0))
        if now >= valid_until:
            with suppress(*vllm.UNREACHABLE):
                found = await self._ask(upstream, headers)
            window = found or window
            self._known[key] = window, now + (_ASK_AGAIN_S if found else _ASK_AGAIN_UNKNOWN_S)
        return replace(limits, context_tokens=window) if window else limits

    async def _ask(self, upstream: Upstream, headers: Mapping[str, str]) -> int | None:
        """Ask a local server for the model's window. None while the model is not loaded."""
        kind, base, model = upstream.settings.kind, upstream.settings.base_url, upstream.model
        if kind == "vllm":
            return await vllm.model_window(self._client, base, model, headers)
        route = {"ollama": "api/ps", "lmstudio": "api/v0/models"}.get(kind, f"props?{urlencode({'model': model})}")
        url = f"{base.partition('?')[0].removesuffix('/v1')}/{route}"
        reply = await vllm.call(self._client, "GET", url, headers, vllm.MODELS_TIMEOUT_S)
        if kind == "llamacpp":
            return number(as_object(reply.get("default_generation_settings")).get("n_ctx"))
        cards = objects(reply.get("models") or reply.get("data"))
        card = next((one for one in cards if (one.get("name") or one.get("id")) in (model, f"{model}:latest")), {})
        return number(card.get("loaded_context_length"), card.get("context_length"))
