"""The connector's numbers, on their way to vLLM's own /metrics and log."""

from __future__ import annotations

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

PREFIX = "vllm:memex_kv_"
TIERS = ("ram", "disk", "compressed")
COUNTERS = {
    "hits": "Requests for which blocks were loaded.",
    "misses": "Requests with blocks to compute and none to load.",
    "hit_tokens": "Tokens that were offered from the store.",
    "miss_tokens": "Tokens in whole blocks that no cache supplied.",
    "saved_bytes": "Bytes written to disk.",
    "compression_saved_bytes": "Bytes freed by compressing cold blocks.",
    "dropped_blocks": "Blocks not written for lack of room or time.",
    "load_errors": "Blocks that were missing or damaged when loaded.",
    "save_errors": "Writes that failed.",
    "purge_errors": "Purges that failed.",
    "upkeep_errors": "Failures of background compression and clean-up.",
}
GAUGES = {
    "disk_bytes": "Bytes of blocks in the folder.",
    "ram_bytes": "Bytes of blocks in the RAM tier of the first rank.",
    "pending_jobs": "Saves and purges under way.",
}
LOAD_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Stats(KVConnectorStats):  # type: ignore[misc]
    """`data` maps a counter to its increase, a gauge to its value, and `load_seconds` to a list."""

    data: dict[str, Any]

    def reset(self) -> None:
        self.data = {}

    def is_empty(self) -> bool:
        return not self.data

    def aggregate(self, other: Stats) -> Stats:
        merged = dict(self.data)
        for name, value in other.data.items():
            merged[name] = merged[name] + value if name in merged and name not in GAUGES else value
        return Stats(merged)

    def reduce(self) -> dict[str, int | float]:
        summary = {name: value for name, value in self.data.items() if name != "load_seconds"}
        if seconds := self.data.get("load_seconds"):
            summary["mean_load_ms"] = round(1000 * sum(seconds) / len(seconds), 1)
        return summary


class PromMetrics(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        labels = self._labelnames
        families = {
            name: kind(name=PREFIX + name, documentation=text, labelnames=labels)
            for kind, texts in ((self._counter_cls, COUNTERS), (self._gauge_cls, GAUGES))
            for name, text in texts.items()
        }
        families["load_seconds"] = self._histogram_cls(
            name=PREFIX + "load_seconds",
            documentation="Time to load one request's blocks, queueing included.",
            buckets=LOAD_BUCKETS_S,
            labelnames=labels,
        )
        loaded = self._counter_cls(
            name=PREFIX + "loaded_bytes",
            documentation="Raw bytes loaded, by tier.",
            labelnames=[*labels, "tier"],
        )
        self._series = {
            engine: {name: family.labels(*values) for name, family in families.items()}
            | {f"loaded_bytes:{tier}": loaded.labels(*values, tier) for tier in TIERS}
            for engine, values in self.per_engine_labelvalues.items()
        }

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        for name, value in transfer_stats_data.items():
            series = self._series[engine_idx][name]
            if name == "load_seconds":
                for seconds in value:
                    series.observe(seconds)
            elif name in GAUGES:
                series.set(value)
            else:
                series.inc(value)
