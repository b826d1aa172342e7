"""The ledger's model of the prompt cache, beside what a real server reports."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

from memex.dialects import wire
from memex.errors import UpstreamError
from memex.evals.harness.rig import run_proxy
from memex.readers.conversation import Conversation

_REPLY_TOKENS = 1
"""The history continues with the saved replies, so the model need not write real ones."""


def run(
    url: str, model: str, conversation: Conversation, settings: Mapping[str, Any], advance: Callable[[], None]
) -> dict[str, Any]:
    """Replay it to a vLLM server. A new archive has a new cache salt, so the server's cache starts cold."""
    # With no pauses, a warm-up would race the next request, and the counts would differ from run to run.
    upstreams = {"main": {"kind": "vllm", "base_url": url, "warm_up": False}}
    fields = {**conversation.fields, "model": model, "max_tokens": _REPLY_TOKENS, "temperature": 0}
    with run_proxy(url, {**settings, "upstreams": upstreams, "index": {"encoder": None}}) as rig:
        headers = {"x-memex-session": secrets.token_hex(8)}
        for end in conversation.request_ends():
            body = wire.dumps({**fields, "messages": conversation.messages[:end]})
            reply = rig.http.post("/v1/chat/completions", content=body, headers=headers)
            if not reply.is_success:
                raise UpstreamError(f"A request was answered with {reply.status_code}: {reply.text[:400]}")
            advance()
        total = rig.http.get("/memex/v1/report").json()["total"]
    reported, modelled = total["reported_cached_tokens"], total["modelled_cached_tokens"]
    if not reported:
        raise UpstreamError("The server reported no cached tokens. Start it with --enable-prompt-tokens-details.")
    return {
        "conversation": conversation.name,
        **{key: total[key] for key in ("requests", "measured", "paged", "prefix_breaks")},
        "reported_cached_tokens": reported,
        "modelled_cached_tokens": modelled,
        "error": round(modelled / reported - 1, 4),
    }
