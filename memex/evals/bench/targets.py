"""What the figures are called, and what Memex aims for."""

from collections.abc import Mapping
from typing import NamedTuple

MEMEX, WORDS_ONLY, NO_RECALL = "memex", "memex, no encoder", "memex, no recall"

LABELS = {
    "start_s": "Start to first reply, s",
    "idle_mb": "Idle memory, MB",
    "cpu_short_ms": "1k: CPU a request, ms",
    "cpu_short_prompt_ms": "1k: the same before deferred indexing, ms",
    "wait_short_ms": "1k: median wait, ms",
    "cpu_new_ms": "New 1k chats: CPU a request, ms",
    "cpu_new_prompt_ms": "New 1k chats: the same before deferred indexing, ms",
    "wait_new_ms": "New 1k chats: median wait, ms",
    "requests_per_s": "1k: requests a second, 16 clients",
    "streams_open": "Streams: open at once",
    "stream_errors": "Streams: errors",
    "stream_cpu_ms": "Streams: CPU each, ms",
    "import_long_s": "100k: first request, s",
    "stall_long_ms": "100k: longest stall of another stream, ms",
    "cpu_long_ms": "100k: CPU a request, ms",
    "wait_long_ms": "100k: median wait, ms",
    "peak_long_mb": "100k: peak memory, MB",
    "cpu_step_ms": "100k: CPU for an agent's tiny step, ms",
    "cpu_early_ms": "Long session: CPU a step at its start, ms",
    "cpu_late_ms": "Long session: CPU a step at its end, ms",
    "import_huge_s": "1M: first request, s",
    "stall_huge_ms": "1M: longest stall of another stream, ms",
    "cpu_huge_ms": "1M: CPU a request, ms",
    "wait_huge_ms": "1M: median wait, ms",
    "peak_huge_mb": "1M: peak memory, MB",
    "first_huge_s": "1M: first request of a new server, s",
    "cpu_log_ms": "Real logs: CPU a request, ms",
    "wait_log_ms": "Real logs: median wait, ms",
}

Figure = tuple[str, str]
"""A contender, and the name of one of its figures."""


class _Target(NamedTuple):
    name: str
    figure: Figure
    baseline: Figure | None
    bound: float
    at_least: bool = False


def _beside(peer: str, name: str, figure: str, bound: float, own: str = MEMEX, at_least: bool = False) -> _Target:
    return _Target(f"{name} / {peer}", (own, figure), (peer, figure), bound, at_least)


_TARGETS = (
    _beside("litellm", "CPU at 1k", "cpu_short_ms", 0.3),
    _beside("litellm", "CPU at 100k", "cpu_long_ms", 0.5),
    _beside("litellm", "CPU at 100k, no encoder", "cpu_long_ms", 1 / 3, WORDS_ONLY),
    _beside("litellm", "CPU on real logs", "cpu_log_ms", 0.65),
    _beside("litellm", "CPU for a new chat", "cpu_new_ms", 0.33),
    _beside("litellm", "CPU for a tiny step at 100k", "cpu_step_ms", 0.33),
    _beside("relay", "CPU at the end of a long session", "cpu_late_ms", 2),
    _beside(NO_RECALL, "First request at 1M", "first_huge_s", 1.5),
    _beside("relay", "CPU at 1k", "cpu_short_ms", 2),
    _beside("relay", "CPU at 100k", "cpu_long_ms", 2),
    _beside("litellm", "Requests a second", "requests_per_s", 3, at_least=True),
    _Target("Stream errors", (MEMEX, "stream_errors"), None, 0),
    _Target("Longest stall, ms", (MEMEX, "stall_huge_ms"), None, 50),
    _Target("CPU at 1M / at 100k", (MEMEX, "cpu_huge_ms"), (MEMEX, "cpu_long_ms"), 10),
    _Target("Wait at 1M / at 100k", (MEMEX, "wait_huge_ms"), (MEMEX, "wait_long_ms"), 10),
    _Target("Peak memory at 1M / at 100k", (MEMEX, "peak_huge_mb"), (MEMEX, "peak_long_mb"), 10),
    _beside("litellm", "Start-up", "start_s", 1 / 4),
    _beside("litellm", "Idle memory", "idle_mb", 1 / 2),
)


def judge(figures: Mapping[str, Mapping[str, float]]) -> list[dict[str, object]]:
    """Each target whose figures this run has."""
    known = {(who, name): value for who, its in figures.items() for name, value in its.items()}
    verdicts = []
    for name, figure, baseline, bound, at_least in _TARGETS:
        if figure in known and (baseline is None or known.get(baseline)):
            value = known[figure] / (known[baseline] if baseline else 1)
            met = value >= bound if at_least else value <= bound
            verdicts.append({"name": name, "value": value, "at_least" if at_least else "at_most": bound, "met": met})
    return verdicts
