"""How the test providers cache and bill. The figures are written out here, so that they check Memex's own table."""

import hashlib
import re
from dataclasses import dataclass, replace
from itertools import accumulate

_LOOK_BACK = 20


@dataclass(frozen=True)
class Terms:
    """One model's price list. `read`, `write` and `long_write` are multiples of the fresh input price."""

    scheme: str = "automatic"  # Or "anthropic", or "openai" for the explicit breakpoints from GPT-5.6 on.
    input_usd: float = 1.25
    output_usd: float = 10
    read: float = 0.1
    write: float = 1
    long_write: float = 1
    life_s: float = 86400
    long_life_s: float = 86400
    min_tokens: int = 0
    long_context: tuple = (float("inf"), 1, 1)  # Above so many tokens, the factors on input and on output.


_CLAUDE = Terms("anthropic", 5, 25, 0.1, 1.25, 2, 300, 3600, 512)
_GPT = Terms("openai", 2, 10, 0.1, 1.25, 2.5, 1800, 43200, 1024, (272_000, 2, 1.5))
TERMS = {
    r"claude-opus-5.[56]": replace(_CLAUDE, input_usd=4, output_usd=20, read=0.05),
    r"claude-sonnet-5.[56]": replace(_CLAUDE, input_usd=2, output_usd=10, read=0.05),
    r"claude-fable-5.1": replace(_CLAUDE, input_usd=10, output_usd=50, read=0.025),
    r"claude-haiku-5.5": replace(_CLAUDE, input_usd=0.1, output_usd=0.5, long_context=(100_000, 5, 5)),
    r"claude-sonnet-4": replace(_CLAUDE, input_usd=3, output_usd=15, min_tokens=1024),
    r"claude": _CLAUDE,
    r"gpt-6\.[1-9]-astra": replace(_GPT, input_usd=8, output_usd=40, read=0.05),
    r"gpt-6\.[1-9]": replace(_GPT, read=0.05),
    r"gpt-5\.6": replace(_GPT, input_usd=5, output_usd=30),
    r"gpt-6": _GPT,
    r"gpt-": Terms(min_tokens=1024),
    r"deepseek": Terms(input_usd=0.3, output_usd=1.2, read=0.02),
}


def terms_for(model, anthropic):
    """The first list that fits. An unknown model behind the Messages API is taken for a Claude."""
    known = next((terms for pattern, terms in TERMS.items() if re.search(pattern, model)), None)
    return known or (_CLAUDE if anthropic else Terms())


class Cache:
    """The prefixes that a provider holds, each with its life and the time of its last use."""

    def __init__(self):
        self.entries = {}

    def charge(self, exchange, now):
        """Fill in what the exchange read from the cache and wrote to it."""
        terms, blocks = exchange.terms, exchange.blocks
        keys, sizes = _keys(exchange), list(accumulate((block.tokens for block in blocks), initial=0))
        tried, marks = {"anthropic": _anthropic, "openai": _openai, "automatic": _automatic}[terms.scheme](exchange)
        marks = {end: long for end, long in marks.items() if sizes[end] >= terms.min_tokens}
        hit = max((end for end in tried if self._alive(keys[end], now)), default=0)
        exchange.cached = sizes[hit]
        exchange.written = max(0, sizes[max(marks, default=0)] - exchange.cached)
        exchange.written_long = max(0, sizes[max((end for end in marks if marks[end]), default=0)] - exchange.cached)
        if hit:
            self.entries[keys[hit]] = self.entries[keys[hit]][0], now
        for end, long in marks.items():
            if end != hit:
                self.entries[keys[end]] = terms.long_life_s if long else terms.life_s, now

    def _alive(self, key, now):
        life, used = self.entries.get(key, (-1, now))
        return now - used <= life


def _keys(exchange):
    """A hash of each prefix. On Anthropic, `tool_choice` and the thinking settings count as part of the messages."""
    body, key = exchange.body, exchange.body["model"].encode()
    thinking = {name: value for name, value in (body.get("thinking") or {}).items() if name != "block_binding"}
    choice = body.get("tool_choice")
    settings = (
        None if choice in ("auto", {"type": "auto"}) else choice,
        thinking if thinking.get("type") == "enabled" else None,
        (body.get("output_config") or {}).get("effort"),
    )
    keys, pending = [key], ascii(settings) if exchange.terms.scheme == "anthropic" else ""
    for block in exchange.blocks:
        if block.kind not in ("tool", "system"):
            key, pending = key + pending.encode(), ""
        if not block.hidden:
            key = hashlib.sha256(key + ascii((block.kind, block.text, block.id, block.name)).encode()).digest()
        keys.append(key)
    return keys


# Each scheme gives the lengths of prefix that are tried, and for those that are written, whether for the long life.


def _automatic(exchange):
    ends = range(1, len(exchange.blocks) + 1)
    return ends, dict.fromkeys(ends, False)


def _anthropic(exchange):
    marks = {at + 1: block.marked == "1h" for at, block in enumerate(exchange.blocks) if block.marked in ("5m", "1h")}
    if automatic := exchange.body.get("cache_control"):
        end = max(at + 1 for at, block in enumerate(exchange.blocks) if not block.passing)
        marks[end] = automatic.get("ttl") == "1h"
    return {end - back for end in marks for back in range(min(_LOOK_BACK, end))}, marks


def _openai(exchange):
    blocks, options = exchange.blocks, exchange.body.get("prompt_cache_options") or {}
    explicit = [at + 1 for at, block in enumerate(blocks) if block.marked == "explicit"]
    long = options.get("ttl") == "12h"
    if options.get("mode") == "explicit":
        return explicit, dict.fromkeys(explicit[-4:], long)
    ends = [at + 1 for at, block in enumerate(blocks) if block.kind in ("user", "result") and block.last]
    opening = next((at for at, block in enumerate(blocks) if block.kind not in ("tool", "system")), 0)
    return [*explicit, *ends[-1 - _LOOK_BACK :], opening], dict.fromkeys([*explicit[-3:], *ends[-1:]], long)
