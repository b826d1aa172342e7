"""What upstreams reveal about their models: the real window, the size of their tokens, and whether they take tools."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cachetools import FIFOCache

from memex.config.model_specs import ModelSpec
from memex.dialects.base import Usage
from memex.policies import tokens
from memex.policies.messages import Media

ModelKey = tuple[str, str, str, str]

_LEAST_SAMPLE_TOKENS = 800
_SAMPLES = 4
_MAX_RATIO = 3.0
_MAX_MODELS = 10_000
LEAST_CUT_TOKENS = 2048
"""No server is taken to cut a prompt to less than this."""
_LEAST_SHORT_RATIO = 0.5
"""A lower ratio comes from a server that reports only what it had not cached."""
_MOST_DOCUMENTS = 64
_LEAST_DOCUMENT_FACTOR = 0.1
_MESSAGES_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class ModelLimits:
    """What the upstream's errors and usage reports have revealed about one model, beyond its model spec."""

    context_tokens: int | None = None
    """The context window that the upstream has stated, in an error or when it was asked."""
    ratios: tuple[float, ...] = ()
    """For each of the last few requests, the upstream's token count divided by ours."""
    documents: tuple[tuple[str, int], ...] = ()
    """The sizes of the last few attached documents in o200k tokens, by `Media.key`, as inferred from reported usage."""
    short_ratio: float = 0.0
    """The highest of the ratios among prompts too short to have been cut, or 0 if there has been none."""
    max_bytes: int | None = None
    """A body size to stay under, set after the upstream refused a request as too large."""
    guessed_tokens: int | None = None
    """The context window inferred from usage reports, for a server that truncates prompts without an error."""
    accepted_tokens: int | None = None
    """A window to stay under, set after the upstream refused a prompt as too long without stating its limit."""
    lacks_tools: bool = False
    """The upstream has said that this model supports no tools."""
    refuses_binding: bool = False
    """The upstream has rejected the setting that asks it to drop thinking blocks whose signatures do not match."""
    checks_thinking: bool = False
    """The upstream has rejected thinking blocks because the prefix that they were signed over had changed."""
    refuses_markers: bool = False
    """The upstream has rejected the fields that mark cache breakpoints."""
    doubted_at: float = 0.0
    """When a limit was last inferred, on the monotonic clock. Only inferred limits expire."""
    tools_suspected: bool = False
    """The current request was refused, perhaps for its tools. This says nothing about others, so it is not stored."""

    @property
    def refuses_tools(self) -> bool:
        return self.lacks_tools or self.tools_suspected

    def ratio(self, spec: ModelSpec) -> float:
        """The model's tokens per o200k token. The lowest sample counts, since server-side tools inflate some."""
        return max(spec.token_ratio, min(min(self.ratios, default=0), _MAX_RATIO))

    def capacity(self, spec: ModelSpec, output_tokens: int | None) -> int | None:
        """The largest prompt that fits beside this much output, in the model's own tokens."""
        context = self.context_tokens or self.guessed_tokens or spec.context_tokens
        context = min(filter(None, (context, self.accepted_tokens)), default=None)
        if context is None:
            return None
        # An output maximum that leaves no room for a prompt is a client's way to say "no limit". Servers clamp or
        # refuse it, so it is not reserved.
        asked = output_tokens if output_tokens and output_tokens < context * 0.95 else None
        return context - (asked or min(spec.output_tokens, context // 4))

    def body_bytes(self, spec: ModelSpec) -> int | None:
        """How many bytes the messages of a request may take, leaving a little for its other fields."""
        most = self.max_bytes or (spec.max_request_mib or 0) << 20
        return int(most * _MESSAGES_SHARE) or None

    def with_cut(self, window_tokens: int) -> "ModelLimits":
        """The limits once the server's usage has shown that it cuts prompts to this window without an error."""
        return replace(self, guessed_tokens=window_tokens, doubted_at=time.monotonic())

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        """The model spec, with the measured sizes of documents added."""
        return spec.model_copy(update={"document_tokens": self.documents}) if self.documents else spec

    def with_usage(
        self, usage: Usage, counted_tokens: int, documents: Sequence[Media] = (), spec: ModelSpec | None = None
    ) -> "ModelLimits":
        """Update the limits from the prompt size that the upstream reported for a request with these documents.

        A difference from our own count is attributed first to any new document whose page count is unknown, and then to
        documents that make up most of the request. Only if there are neither does it change the token ratio, because
        the ratio affects every conversation with this model.
        """
        if counted_tokens < _LEAST_SAMPLE_TOKENS or usage.prompt_tokens <= 0:
            return self
        if spec is None or not documents:
            ratio = usage.prompt_tokens / counted_tokens
            is_whole = counted_tokens <= LEAST_CUT_TOKENS and ratio >= _LEAST_SHORT_RATIO
            short_ratio = max(self.short_ratio, ratio) if is_whole else self.short_ratio
            return replace(self, ratios=(*self.ratios, ratio)[-_SAMPLES:], short_ratio=short_ratio)
        known, surplus = dict(self.documents), usage.prompt_tokens / self.ratio(spec) - counted_tokens
        unsized = [item for item in documents if not item.pages and item.key not in known]
        dominate = sum(tokens.count_media(item, spec) for item in documents) > counted_tokens / 2
        if not (unsized or dominate):
            return self.with_usage(usage, counted_tokens)
        sizes = [(item.key, tokens.count_media(item, spec)) for item in unsized or documents]
        factor = max(1 + surplus / sum(size for _, size in sizes), _LEAST_DOCUMENT_FACTOR if dominate else 1)
        measured = {key: max(1, int(size * factor)) for key, size in sizes}
        older = [(key, size) for key, size in self.documents if key not in measured]
        return replace(self, documents=(*older, *measured.items())[-_MOST_DOCUMENTS:])

    def with_overflow(
        self, limit: int | None, prompt: int | None, counted_tokens: int, spec: ModelSpec, output_tokens: int | None
    ) -> "ModelLimits":
        """Tighten the limits after a "too long" error, so that the same request would no longer be sent.

        `limit` and `prompt` are the window and the prompt size that the error states, if it states them.
        """
        limits = replace(self, context_tokens=limit or self.context_tokens)
        if prompt and prompt / counted_tokens > self.ratio(spec):
            limits = replace(limits, ratios=(prompt / counted_tokens,))
        capacity, sent = limits.capacity(spec, output_tokens), counted_tokens * limits.ratio(spec)
        if capacity is not None and capacity < sent:
            return limits
        if limit and capacity:
            return replace(limits, ratios=(capacity / counted_tokens * 1.2,))
        return replace(limits, accepted_tokens=int(sent * 0.8) + (output_tokens or 0), doubted_at=time.monotonic())


class KnownLimits:
    """The limits learnt so far, by tenant, upstream, dialect and model, so that no tenant's errors affect another."""

    def __init__(self) -> None:
        self._known = FIFOCache[ModelKey, ModelLimits](_MAX_MODELS)
        self.doubt_s = 3600.0
        """How long a limit that was only inferred is kept, before the model gets another try."""

    def get(self, key: ModelKey) -> ModelLimits:
        limits = self._known.get(key) or ModelLimits()
        if limits.doubted_at and time.monotonic() > limits.doubted_at + self.doubt_s:
            return ModelLimits(limits.context_tokens, limits.ratios, limits.documents, limits.short_ratio)
        return limits

    def set(self, key: ModelKey, limits: ModelLimits) -> None:
        self._known[key] = replace(limits, tools_suspected=False)
