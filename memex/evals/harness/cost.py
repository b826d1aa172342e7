"""How much of each request a provider's prompt cache would serve, judged from the bytes that were sent."""

from collections.abc import Sequence
from dataclasses import dataclass

from memex.config.model_specs import ModelSpec
from memex.dialects import DIALECTS, wire
from memex.dialects.base import Request
from memex.policies import tokens

CACHED_PRICE = 0.1
_MARKERS = ("cache_control", "prompt_cache_breakpoint")


@dataclass(frozen=True, slots=True)
class Charge:
    """One request, in o200k tokens."""

    tokens: int
    cached_tokens: int
    extends: bool
    """Whether all of the previous request is its prefix."""

    @property
    def cost(self) -> float:
        """The request's cost at a flat price for cached tokens, for measurements that name no model."""
        return self.tokens - self.cached_tokens * (1 - CACHED_PRICE)


class Meter:
    """Compares each request with the one before it. The tools come first, then the system prompt, then the messages.

    Without a spec, the cache serves the whole messages that the two share. With one it follows that model's rules
    where the prefix changes: a cache with breakpoints serves only up to the last one that the earlier request set in
    the shared part, and any other cache serves up to the first word that differs.
    """

    def __init__(self, dialect: str = "chat", spec: ModelSpec | None = None) -> None:
        self._dialect, self._spec = DIALECTS[dialect], spec
        self._marked = bool(spec and (spec.cache_breakpoints or spec.explicit_cache))
        self._keys: Sequence[bytes] = ()
        self._raws: Sequence[bytes] = ()
        self._known: dict[bytes, tuple[bytes, int]] = {}

    def charge(self, body: bytes) -> Charge:
        return self.take(self._dialect.parse(body))

    def take(self, request: Request) -> Charge:
        """Charge a request that has been parsed already."""
        if request.tools not in self._known:
            self._known[request.tools] = request.tools, tokens.count(request.tools.decode(errors="replace"))
        raws = (request.tools, *request.system, *request.messages)
        keys, sizes = zip(*map(self._part, raws), strict=True)
        shared = _common_length(keys, self._keys)
        extends, cached = shared == len(self._keys), sum(sizes[:shared])
        if self._spec and not extends and (first := 1 + len(request.system)) <= shared < len(raws):
            if self._marked:
                cached = self._to_breakpoint(raws[shared], sizes, first, shared)
            else:
                old, new = (self._dialect.read(raw).searchable for raw in (self._raws[shared], raws[shared]))
                cached += tokens.count(new[: _common_length(old, new)])
        self._keys, self._raws = keys, raws
        return Charge(sum(sizes), cached, extends)

    def _part(self, raw: bytes) -> tuple[bytes, int]:
        """What a cache knows a message by, and its size. Moving a cache marker changes neither."""
        if raw not in self._known:
            message = self._dialect.read(raw)
            key = message.content_hash if self._marked or self._dialect.name == "messages" else raw
            self._known[raw] = key, tokens.measure(message, self._spec or ModelSpec())
        return self._known[raw]

    def _to_breakpoint(self, changed: bytes, sizes: Sequence[int], first: int, shared: int) -> int:
        """The tokens up to the previous request's last breakpoint that still stands. Clients mark the preamble."""
        for at in range(shared, first - 1, -1):
            message = wire.loads(self._raws[at])
            blocks = same = _blocks(message)
            if at == shared:
                hashes = (list(map(wire.content_hash, side)) for side in (blocks, _blocks(wire.loads(changed))))
                same = blocks[: _common_length(*hashes)]
            if ends := [n for n, block in enumerate(same, 1) if any(map(block.get, _MARKERS))]:
                return sum(sizes[:at]) + self._part(wire.dumps({**message, "content": blocks[: ends[-1]]}))[1]
            if at < shared and any(map(message.get, _MARKERS)):
                return sum(sizes[: at + 1])
        return sum(sizes[:first])


def _common_length(one: Sequence[object], other: Sequence[object]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _blocks(message: dict[str, object]) -> list[dict[str, object]]:
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
