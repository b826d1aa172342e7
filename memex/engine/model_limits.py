"""What upstreams reveal about their models: the real window, the size of their tokens, and whether they take tools."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cachetools import FIFOCache

from memex.config.profiles import Profile
from memex.dialects.base import Usage
from memex.policies import tokens
from memex.policies.messages import Media

ModelKey = tuple[str, str, str, str]

_LEAST_SAMPLE_TOKENS = 800
_SAMPLES = 4
_MAX_RATIO = 3.0
_MAX_MODELS = 10_000
_MOST_DOCUMENTS = 64
_LEAST_DOCUMENT_FACTOR = 0.1
_MESSAGES_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class ModelLimits:
    """What has been learnt of one model."""

    context_tokens: int | None = None
    """The window that the upstream has named."""
    ratios: tuple[float, ...] = ()
    """Reported tokens per counted token, for the last few requests."""
    documents: tuple[tuple[str, int], ...] = ()
    """The o200k sizes of the last few documents by `Media.key`, as far as reported usage shows them."""
    max_bytes: int | None = None
    """A size of body that it takes, after it has refused a larger one."""
    guessed_tokens: int | None = None
    """The window that its usage suggests."""
    accepted_tokens: int | None = None
    """A window that it takes, after it has refused a longer prompt without naming its limit."""
    lacks_tools: bool = False
    """It has said that it takes no tools."""
    refuses_binding: bool = False
    """It does not know the setting that drops thinking whose signature fails."""
    checks_thinking: bool = False
    """It has refused thinking that was signed over another prefix."""
    refuses_markers: bool = False
    """It does not know the fields that mark a prefix for the cache."""
    doubted_at: float = 0.0
    """When the last inference was made, on the monotonic clock. Only what was named or measured never expires."""
    tools_suspected: bool = False
    """It has refused this one request, perhaps for its tools. That says nothing of other requests, and is not kept."""

    @property
    def refuses_tools(self) -> bool:
        return self.lacks_tools or self.tools_suspected

    def ratio(self, profile: Profile) -> float:
        """The model's tokens per o200k token. The lowest sample counts, since server-side tools inflate some."""
        return max(profile.token_ratio, min(min(self.ratios, default=0), _MAX_RATIO))

    def capacity(self, profile: Profile, output_tokens: int | None) -> int | None:
        """The largest prompt that the model takes beside this much output, in its own tokens."""
        context = self.context_tokens or self.guessed_tokens or profile.context_tokens
        context = min(filter(None, (context, self.accepted_tokens)), default=None)
        if context is None:
            return None
        # A maximum that leaves no room for a prompt is a client's "no limit", which servers clamp or refuse.
        asked = output_tokens if output_tokens and output_tokens < context * 0.95 else None
        return context - (asked or min(profile.output_tokens, context // 4))

    def body_bytes(self, profile: Profile) -> int | None:
        """How many bytes the messages of a request may take, leaving a little for its other fields."""
        most = self.max_bytes or (profile.max_request_mib or 0) << 20
        return int(most * _MESSAGES_SHARE) or None

    def with_cut(self, window_tokens: int) -> "ModelLimits":
        """The limits once the server's usage has shown that it cuts prompts to this window without an error."""
        return replace(self, guessed_tokens=window_tokens, doubted_at=time.monotonic())

    def applied_to(self, profile: Profile) -> Profile:
        """The profile with the sizes of the documents that have been measured."""
        return profile.model_copy(update={"document_tokens": self.documents}) if self.documents else profile

    def with_usage(
        self, usage: Usage, counted_tokens: int, documents: Sequence[Media] = (), profile: Profile | None = None
    ) -> "ModelLimits":
        """Learn from the size that the upstream reports for a request that held these documents.

        A difference from our count is put down to a new document that does not show its pages, or else to documents
        that make up most of the request. Only otherwise does it say something of the model's tokens, which would
        change the count for all of its conversations.
        """
        if counted_tokens < _LEAST_SAMPLE_TOKENS or usage.prompt_tokens <= 0:
            return self
        if profile is None or not documents:
            return replace(self, ratios=(*self.ratios, usage.prompt_tokens / counted_tokens)[-_SAMPLES:])
        known, surplus = dict(self.documents), usage.prompt_tokens / self.ratio(profile) - counted_tokens
        unsized = [item for item in documents if not item.pages and item.key not in known]
        dominate = sum(tokens.count_media(item, profile) for item in documents) > counted_tokens / 2
        if not (unsized or dominate):
            return self.with_usage(usage, counted_tokens)
        sizes = [(item.key, tokens.count_media(item, profile)) for item in unsized or documents]
        factor = max(1 + surplus / sum(size for _, size in sizes), _LEAST_DOCUMENT_FACTOR if dominate else 1)
        measured = {key: max(1, int(size * factor)) for key, size in sizes}
        older = [(key, size) for key, size in self.documents if key not in measured]
        return replace(self, documents=(*older, *measured.items())[-_MOST_DOCUMENTS:])

    def with_overflow(
        self, limit: int | None, prompt: int | None, counted_tokens: int, profile: Profile, output_tokens: int | None
    ) -> "ModelLimits":
        """Limits under which a request would not have been sent, given the numbers that its refusal names."""
        limits = replace(self, context_tokens=limit or self.context_tokens)
        if prompt and prompt / counted_tokens > self.ratio(profile):
            limits = replace(limits, ratios=(prompt / counted_tokens,))
        capacity, sent = limits.capacity(profile, output_tokens), counted_tokens * limits.ratio(profile)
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
            return ModelLimits(limits.context_tokens, limits.ratios, limits.documents)
        return limits

    def set(self, key: ModelKey, limits: ModelLimits) -> None:
        self._known[key] = replace(limits, tools_suspected=False)
