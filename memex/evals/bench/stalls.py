"""How long a local server's first token takes after an eviction, beside an ordinary step.

Each *arm* is one chat through a proxy of its own, with the model's real replies, until it has been evicted a few times.
Every chat opens differently, so that none finds another's prompt in the server's cache.
"""

import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from memex.dialects import wire
from memex.errors import MemexError
from memex.evals.harness.rig import Rig, run_proxy

_REPLY_TOKENS = 4
_MOST_STEPS_AN_EPOCH = 2000


@dataclass(frozen=True, slots=True)
class Arm:
    name: str
    warm_up: bool
    pauses: bool
    """Whether the client waits after each reply until a warm-up, if one is sent, is over."""


ARMS = (
    Arm("warm-up, with a pause", warm_up=True, pauses=True),
    Arm("warm-up, with no pause", warm_up=True, pauses=False),
    Arm("no warm-up", warm_up=False, pauses=False),
)


@dataclass(frozen=True, slots=True)
class Plan:
    url: str
    kind: str
    model: str
    window_tokens: int
    step_words: int
    evictions: int


@dataclass(frozen=True, slots=True)
class _Timing:
    evicted: bool
    first_token_s: float
    computed_tokens: int | None
    """The prompt tokens that the server had not cached, if it says."""
    pause_s: float
    """The pause before it."""


def run(plan: Plan, say: Callable[[str], None]) -> list[dict[str, Any]]:
    """A row of medians for each arm, with its samples."""
    rows = []
    for arm in ARMS:
        say(arm.name)
        settings = {
            "upstreams": {"main": {"kind": plan.kind, "base_url": plan.url, "warm_up": arm.warm_up}},
            "defaults": {"window_tokens": plan.window_tokens},
            "index": {"encoder": None},
        }
        with run_proxy(plan.url, settings) as rig:
            rows.append(_summary(arm, _chat(rig, plan, arm)))
    return rows


def _chat(rig: Rig, plan: Plan, arm: Arm) -> list[_Timing]:
    """The requests after the first, which finds nothing cached."""
    messages = [{"role": "system", "content": f"Chat {secrets.token_hex(4)}. Say what each note is about."}]
    timings, prefix, pause_s = list[_Timing](), None, 0.0
    for note in islice(_notes(plan.step_words), _MOST_STEPS_AN_EPOCH * plan.evictions):
        messages.append({"role": "user", "content": note})
        text, first_token_s, computed, new_prefix = _ask(rig, plan.model, messages)
        messages.append({"role": "assistant", "content": text})
        if prefix is not None:
            timings.append(_Timing(new_prefix != prefix, first_token_s, computed, pause_s))
        if sum(timing.evicted for timing in timings) == plan.evictions:
            if all(timing.evicted for timing in timings):
                raise MemexError("Every step was an eviction. Try a larger --window or fewer --step-words.")
            return timings
        prefix, began = new_prefix, time.perf_counter()
        while arm.pauses and rig.services.pauses.busy:
            time.sleep(0.01)
        pause_s = time.perf_counter() - began
    raise MemexError("The chat was not evicted often enough. Try a smaller --window or more --step-words.")


def _ask(rig: Rig, model: str, messages: list[dict[str, str]]) -> tuple[str, float, int | None, str]:
    """The reply, the time to its first token, the tokens that were computed for it, and the name of its prefix."""
    body = {"model": model, "messages": messages, "max_tokens": _REPLY_TOKENS, "temperature": 0, "stream": True}
    body["stream_options"] = {"include_usage": True}
    began, text, times, computed = time.perf_counter(), "", [], None
    with rig.http.stream("POST", "/v1/chat/completions", json=body) as response:
        if not response.is_success:
            raise MemexError(f"The proxy answered {response.status_code}: {response.read().decode()[:300]}")
        for line in response.iter_lines():
            event = wire.loads(line[5:].encode()) if line.startswith("data: {") else {}
            if "error" in event:
                raise MemexError(f"The reply broke off: {wire.text(event['error'])[:300]}")
            for choice in event.get("choices") or ():
                # Some servers send the role before they have read the prompt.
                if choice.get("finish_reason") or any(value for key, value in choice["delta"].items() if key != "role"):
                    times.append(time.perf_counter() - began)
                text += choice["delta"].get("content") or ""
            usage = event.get("usage") or {}
            if (cached := (usage.get("prompt_tokens_details") or {}).get("cached_tokens")) is not None:
                computed = usage["prompt_tokens"] - cached
    if not times:
        raise MemexError("The server's reply was empty.")
    return text or "OK.", times[0], computed, response.headers.get("x-memex-prefix", "")


def _notes(words: int) -> Iterator[str]:
    """English that every Python has: the text of its interactive help."""
    from pydoc_data.topics import topics

    text = cycle(word for word in " ".join(topics.values()).split() if word.rstrip(".,").isalpha())
    while True:
        yield " ".join(islice(text, words))


def _summary(arm: Arm, timings: list[_Timing]) -> dict[str, Any]:
    row: dict[str, Any] = {"arm": arm.name}
    for name, evicted in (("ordinary", False), ("evicted", True)):
        own = [timing for timing in timings if timing.evicted == evicted]
        counts = [timing.computed_tokens for timing in own if timing.computed_tokens is not None]
        row[f"{name}_s"] = statistics.median(timing.first_token_s for timing in own)
        row[f"{name}_computed_tokens"] = statistics.median(counts) if counts else None
        row[f"{name}_samples_s"] = [timing.first_token_s for timing in own]
    pause_s = statistics.median(timing.pause_s for timing in timings if timing.evicted)
    return row | {"ratio": row["evicted_s"] / row["ordinary_s"], "pause_s": pause_s}
