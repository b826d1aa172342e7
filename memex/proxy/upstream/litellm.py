"""Upstreams of `kind: litellm`, which reach each provider through its native API.

This is an httpx transport, so the rest of the proxy treats LiteLLM like any other HTTP server.
"""

import asyncio
import importlib
import os
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import httpx
from pydantic_core import to_jsonable_python

from memex.config.model_specs import resolve_spec
from memex.config.upstreams import UpstreamSettings
from memex.dialects import DIALECTS, sse, wire
from memex.dialects.base import Changes, Dialect
from memex.dialects.chat import openai_error
from memex.dialects.replies import Json, as_object, objects
from memex.errors import BadInput, ConfigError, NotFound

# LiteLLM takes addresses, credentials and callbacks as arguments too, so a request may set only these.
_CHAT_FIELDS = re.compile(
    "audio|(frequency|presence)_penalty|function_call|functions|logit_bias|(top_)?logprobs|messages|n"
    "|max_(completion_)?tokens|modalities|parallel_tool_calls|prediction|prompt_cache_(key|options|retention)"
    "|reasoning_effort|response_format|safety_(identifier|settings)|seed|service_tier|stop|store|stream(_options)?"
    "|temperature|thinking|tool_choice|tools|top_[kp]|user|verbosity|web_search_options"
)
_FIELDS = {
    "chat": _CHAT_FIELDS,
    "responses": re.compile(
        "include|input|instructions|max_output_tokens|parallel_tool_calls|reasoning|store|stream"
        "|prompt_cache_(key|options|retention)|temperature|text|tool_choice|tools|top_p|user"
    ),
    "messages": re.compile(
        "max_tokens|messages|output_config|stop_sequences|stream|system|temperature|thinking|tool_choice|tools|top_[kp]"
    ),
}
_CALLS = {"chat": "acompletion", "responses": "aresponses", "messages": "anthropic_messages"}
_CLOUDS = ("bedrock", "sagemaker", "vertex_ai")
"""Providers that sign in with the machine's credentials. Passing on a caller's placeholder key would override those."""
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_MISSING = "kind: litellm needs LiteLLM: pip install '.[litellm]' in Memex's folder"


def check_installed(upstreams: Mapping[str, UpstreamSettings]) -> None:
    """Raises `ConfigError` if an upstream needs LiteLLM and it is absent. Imports nothing."""
    if any(settings.kind == "litellm" for settings in upstreams.values()) and not find_spec("litellm"):
        raise ConfigError(_MISSING)


@cache
def _litellm() -> Any:
    # Without these settings, importing LiteLLM downloads tables and loads any .env file that it finds.
    os.environ.update({f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE}, LITELLM_MODE="PRODUCTION")
    try:
        module: Any = importlib.import_module("litellm")
    except ImportError as error:
        raise ConfigError(f"{_MISSING} ({error})") from None
    module.telemetry = False
    module.use_chat_completions_url_for_anthropic_messages = True
    module.suppress_debug_info = True
    module.disable_hf_tokenizer_download = True
    module.modify_params = True  # Chat clients do not send thinking back, and Anthropic then wants it switched off.
    return module


class LiteLLMTransport(httpx.AsyncBaseTransport):
    """Answers a request of any dialect as that API's own server would. LiteLLM does all the translating."""

    def __init__(self, settings: UpstreamSettings) -> None:
        self._settings = settings
        self._litellm: Any = None
        self._dialect = DIALECTS["chat"]

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        dialect = next((one for one in DIALECTS.values() if request.url.path.endswith(f"/{one.route}")), None)
        if request.method != "POST" or dialect is None:
            error = NotFound("An upstream of kind: litellm serves only /v1/chat/completions, /responses and /messages.")
            return _json(error.status, openai_error(error))
        # The import takes seconds.
        self._litellm, self._dialect = self._litellm or await asyncio.to_thread(_litellm), dialect
        arguments = self._arguments(wire.loads(_with_markers(dialect, await request.aread())), request.headers)
        try:
            answer = await getattr(self._litellm, _CALLS[dialect.name])(**arguments)
            headers = _passed_on(getattr(answer, "_hidden_params", {}).get("additional_headers"))
            if not arguments.get("stream"):
                return _json(200, _dump(answer), headers)
            # Some providers are not called until this first read, and their refusal must become an HTTP status.
            first = await anext(answer, None)
        except Exception as error:  # The boundary: LiteLLM raises whatever each provider's client does.
            status, body = self._error(error, arguments)
            return _json(status, body, _passed_on(getattr(error, "litellm_response_headers", None)))
        headers |= {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, stream=_Events(self._events(first, answer, arguments), answer))

    def _arguments(self, body: Json, headers: httpx.Headers) -> Json:
        settings = self._settings
        if stateful := next((key for key in ("previous_response_id", "conversation") if body.get(key)), None):
            raise BadInput(f"An upstream of kind: litellm keeps no responses. Send the history, not '{stateful}'.")
        model, provider = self._resolve(str(body.get("model") or ""))
        extra = {name: secret.get_secret_value() for name, secret in settings.headers.items()}
        extra |= {name: value for name, value in headers.items() if name == "anthropic-beta"}
        key = headers.get("authorization", "").partition(" ")[2] or headers.get("x-api-key")
        arguments = {
            **{
                key: value
                for key, value in body.items()
                if _FIELDS[self._dialect.name].fullmatch(key) and value is not None
            },
            "drop_params": True,
            **{name: secret.get_secret_value() for name, secret in settings.params.items()},
            "model": f"{provider}/{model}",
            "api_key": None if provider.startswith(_CLOUDS) and not settings.api_key else key,
            # LiteLLM adds Anthropic's `/v1` itself.
            "api_base": (settings.base_url.removesuffix("/v1") if provider == "anthropic" else settings.base_url)
            or None,
            "extra_headers": extra or None,
            "timeout": settings.read_timeout_s,
            "max_retries": 0,
        }
        if self._dialect.name == "responses":
            arguments["use_chat_completions_api"] = True
        return arguments

    def _resolve(self, model: str) -> tuple[str, str]:
        """The provider's own name for the model, and LiteLLM's for the provider."""
        provider = self._settings.provider
        if "://" in model:
            raise BadInput("'model' must be a name, not a URL.", param="model")
        if provider:
            return model.removeprefix(f"{provider}/"), provider
        prefix, slash, name = model.partition("/")
        if slash and prefix in self._litellm.provider_list:
            return name, prefix
        listed = as_object(self._litellm.model_cost.get(model)).get("litellm_provider")
        if listed in self._litellm.provider_list:
            return model, str(listed)
        advice = "Write it as PROVIDER/MODEL, such as anthropic/claude-sonnet-4-5, or set the upstream's provider."
        raise BadInput(f"LiteLLM knows no provider for the model {model[:200]!r}. {advice}", param="model")

    async def _events(self, first: Any, rest: Any, arguments: Json) -> AsyncIterator[bytes]:
        try:
            chunk = first
            while chunk is not None:
                yield self._event(chunk)
                chunk = await anext(rest, None)
        except Exception as error:  # The same boundary, once the status has been sent.
            yield sse.encode(self._error(error, arguments)[1], "" if self._dialect.name == "chat" else "error")
        else:
            yield sse.encode(b"[DONE]") if self._dialect.name == "chat" else b""

    def _event(self, chunk: Any) -> bytes:
        """Encode one chunk as a server-sent event. For Messages, LiteLLM has already done so."""
        if isinstance(chunk, bytes):
            return chunk
        data = _dump(chunk)
        return sse.encode(data, str(wire.loads(data).get("type", "")))

    def _error(self, error: Exception, arguments: Json) -> tuple[int, bytes]:
        status, message = getattr(error, "status_code", None), str(error).partition("\nTraceback")[0]
        keys = [value.get_secret_value() for name, value in self._settings.params.items() if "key" in name]
        for key in filter(None, (arguments["api_key"], *keys)):
            message = message.replace(key, "[key]")
        status = status if isinstance(status, int) and 400 <= status < 600 else 502
        overflow = isinstance(error, self._litellm.ContextWindowExceededError)
        detail = {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}
        body = {"error": {**detail, "param": None, "code": "context_length_exceeded" if overflow else None}}
        return status, wire.dumps(body if self._dialect.name == "chat" else {"type": "error", **body})


class _Events(httpx.AsyncByteStream):
    """A response stream that closes the connection to the provider when it is closed."""

    def __init__(self, events: AsyncIterator[bytes], source: Any) -> None:
        self._events, self._source = events, source

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events

    async def aclose(self) -> None:
        if hasattr(self._source, "aclose"):
            await self._source.aclose()


def _with_markers(dialect: Dialect, body: bytes) -> bytes:
    """Add cache markers to the messages of a request to Claude, if it has none there or only a top-level one.

    LiteLLM rewrites every request, so even one that is not paged need not keep its bytes. It passes a top-level
    `cache_control` on to only some of Claude's hosts, so that is turned into a marker on the last message.
    """
    request = dialect.parse(body)
    spec, automatic = resolve_spec(request.model, {}), as_object(wire.field(request.fields, "cache_control"))
    if not spec.cache_breakpoints or request.stateful or (request.caching.messages != "none" and not automatic):
        return body
    request = replace(request, fields={key: raw for key, raw in request.fields.items() if key != "cache_control"})
    return dialect.render(request, request.messages, Changes(spec, marker=automatic)).body


def _passed_on(headers: Mapping[str, object] | None) -> dict[str, str]:
    """The provider's headers on limits and retries."""
    own = {name.lower().removeprefix("llm_provider-"): str(value) for name, value in (headers or {}).items()}
    return {name: value for name, value in own.items() if name in _RETRY_HEADERS or "ratelimit" in name}


def _dump(reply: Any) -> bytes:
    """Encode a reply without the nulls that LiteLLM puts in unused fields, some of which strict clients refuse."""
    plain = isinstance(reply, dict)
    value = to_jsonable_python(reply) if plain else reply.model_dump(mode="json", exclude_none=True, warnings=False)
    for choice in objects(value.get("choices")):
        choice.setdefault("finish_reason", None)
        if "message" in choice:
            choice.setdefault("logprobs", None)
            choice["message"] = {"content": None, "refusal": None, **choice["message"]}
    return wire.dumps(value)


def _json(status: int, body: bytes, headers: Mapping[str, str] | None = None) -> httpx.Response:
    return httpx.Response(
        status, headers={**(headers or {}), "content-type": "application/json"}, stream=httpx.ByteStream(body)
    )
