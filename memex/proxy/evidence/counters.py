"""The ledger as Prometheus metrics. Every label has a fixed set of values."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from memex.store.traces import Trace

_FIRST_BYTE_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Counters:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"memex_{name}", meaning, labels, registry=registry)

        self._tokens = counter("upstream_tokens", "Tokens that upstreams reported", "kind")
        self._cost = counter("input_cost", "Input cost, in fresh input tokens", "basis")
        self._direct = counter("direct_input_cost", "The same requests sent whole to a warm cache, modelled")
        self.shadow_plans = counter("shadow_plans", "Views planned off the request path", "outcome")
        self.lost = counter("traces_lost", "Requests that left no trace because the recorder was full or failed")
        self._first_byte = Histogram(
            "memex_first_byte_seconds", "Time to a reply's start", buckets=_FIRST_BYTE_BUCKETS_S, registry=registry
        )

    def observe(self, trace: Trace) -> None:
        ledger = trace.ledger
        if ledger.basis == "unbilled":
            return
        self._cost.labels(ledger.basis).inc(max(0, ledger.cost))
        self._direct.inc(max(0, ledger.direct_cost))
        self._first_byte.observe(trace.first_byte_ms / 1000)
        if reported := ledger.reported:
            read = reported.cached_tokens or 0
            counts = {"fresh": reported.prompt_tokens - read, "cached": read, "output": reported.output_tokens}
            for kind, tokens in counts.items():
                self._tokens.labels(kind).inc(max(0, tokens))
