"""Reading an upstream's refusal: what it reveals about the model, and whether another view could help."""

import re
import time
from dataclasses import replace
from typing import NamedTuple

from memex.engine.model_limits import ModelLimits
from memex.engine.rendering import Rendered
from memex.policies.views import Reason

_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length|too large for model"
    r"|input token count.{0,40}exceeds|exceeds? the (?:model's |available |maximum )*context|input is too long"
    r"|longer than the maximum model length|exceed context limit|model's context length"
    r"|(?:with|reached|than the) context length|context size has been exceeded|n_keep\W.{0,20}n_ctx|prompt too long"
    r"|max_new_tokens` must be <=|`inputs` must have less than|exceed the configured limit|range of input length"
    r"|maximum (?:prompt|allowed(?: input)?) length",
    re.IGNORECASE | re.DOTALL,
)
_LIMIT = re.compile(
    r"(?:context length (?:is|of)(?: only)?|must be (?:<|\\u003c)=|less than|length is|length \(|should be \[1,|"
    r"model length of|n_ctx\W{1,6}|too large for model with|tokens allowed \(|limit of"
    r"|exceeds the maximum(?: of)? \(?|\d (?:tokens )?(?:>|\\u003e)|context length \()\s*(\d[\d,]*\d)",
    re.IGNORECASE,
)
_PROMPT = re.compile(
    r"(?:resulted in|too long:|token count \(|contains(?: at least)?|n_prompt_tokens\W{1,6}"
    r"|request has|keep the first|n_keep\W{1,3}|given:)\s*(\d[\d,]*\d)"
    r"|(?<!\d)(\d+) in the messages",
    re.IGNORECASE,
)
_TOOLS = re.compile(r"tool|function|reasoning_content", re.IGNORECASE)
_NO_TOOLS = re.compile(
    r"support\w{0,8} (?:tool|function)|(?:tools|tool[_ ]choice|(?:tool|function) (?:calling|use))\b(?![\[.]\d)"
    r".{0,40}(?:requires|not (?:supported|enabled|available))",
    re.IGNORECASE,
)
"""Matches an error that says no tools are supported at all. One with an index, as in `tools[3]`, is about one tool."""
_TEMPLATE = re.compile(r"jinja", re.IGNORECASE)
_MARKERS = re.compile(r"cache_control|prompt_cache_breakpoint")
_UNKNOWN_FIELD = re.compile(
    r"unknown|unrecognized|unexpected|unsupported|not (?:supported|permitted|allowed)", re.IGNORECASE
)
_SIGNATURE = re.compile(r"signature\W.{0,12}thinking", re.IGNORECASE)
_BINDING = re.compile(r"block_binding|mismatch_behavior|thinking-binding")
_OTHER_FIELD = re.compile(r'"param":\s*"(?!messages|input|tool|thinking)\w')
_REFUSED = (400, 422)
_TOO_LARGE = 413
_SMALLER = 0.6


class Remedy(NamedTuple):
    """A change with which to retry a refused request. Each remedy, identified by its name, is tried once."""

    name: str
    limits: ModelLimits
    reason: Reason | None
    """The reason to record for the new epoch, if the retry needs one."""


def says_too_long(status: int, error: str) -> bool:
    """Whether an error means that the prompt does not fit the model. In a stream it has the status 200."""
    return status in (200, *_REFUSED, _TOO_LARGE, 500) and bool(_TOO_LONG.search(error))


def remedy(refused: Rendered, size_bytes: int, status: int, error: str) -> Remedy | None:
    """Choose how to retry a refusal whose cause we recognise. The new limits are kept only if the retry succeeds."""
    call, epoch = refused.call, refused.turn.plan.view.epoch
    limits, now = call.model_limits, time.monotonic()
    if says_too_long(status, error):
        named = _number(_LIMIT, error), _number(_PROMPT, error)
        limits = limits.with_overflow(*named, refused.tokens, call.spec, call.request.output_tokens)
        return Remedy("overflow", limits, Reason.UPSTREAM_OVERFLOW)
    if status == _TOO_LARGE:
        smaller = replace(limits, max_bytes=int(size_bytes * _SMALLER), doubted_at=now)
        return Remedy(f"bytes {size_bytes}", smaller, Reason.UPSTREAM_OVERFLOW)
    if refused.turn.plan.view.untouched:
        return None
    if status in _REFUSED and _BINDING.search(error) and not limits.refuses_binding:
        return Remedy("binding", replace(limits, refuses_binding=True, doubted_at=now), None)
    if status in _REFUSED and _SIGNATURE.search(error) and not limits.checks_thinking:
        return Remedy("signature", replace(limits, checks_thinking=True, doubted_at=now), None)
    if status in _REFUSED and _MARKERS.search(error) and _UNKNOWN_FIELD.search(error):
        return Remedy("markers", replace(limits, refuses_markers=True, doubted_at=now), None)
    return _without_tools(limits, status, error) if epoch.tool_names else None


def _without_tools(limits: ModelLimits, status: int, error: str) -> Remedy | None:
    """A retry without the memory tools, if the error may be about them.

    Only a clear statement that tools are unsupported is remembered for the model. Any other mention of tools affects
    just the current epoch of this session.
    """
    if status in (*_REFUSED, 404, 500, 501) and _NO_TOOLS.search(error):
        return Remedy("tools", replace(limits, lacks_tools=True, doubted_at=time.monotonic()), Reason.TOOLS_REFUSED)
    # A server's own fault may mention a function too, so a 500 counts only if its chat template has failed.
    if (status in (*_REFUSED, 404, 501) and _TOOLS.search(error)) or (status == 500 and _TEMPLATE.search(error)):
        return Remedy("tools", replace(limits, tools_suspected=True), Reason.TOOLS_REFUSED)
    return None


def may_be_our_doing(status: int, error: str) -> bool:
    """Whether a refusal of unknown cause could be about what Memex has changed."""
    return status in _REFUSED and not (_OTHER_FIELD.search(error) or says_too_long(status, error))


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex or 0].replace(",", "")) if found else None
