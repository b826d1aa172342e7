"""The ledger as Prometheus metrics. Every label has a fixed set of values."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from memex.store.traces import Trace
from memex.traces import lines

_FIRST_BYTE_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Counters:
    """Adds each trace to the metrics."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"memex_{name}", meaning, labels, registry=registry)

        self._tokens = counter("upstream_tokens", "Tokens that upstreams reported", "kind")
        self._cost = counter("input_cost", "Input cost, in fresh input tokens", "basis")
        self._direct = counter("direct_input_cost", "The same without Memex, modelled, with clients' compactions")
        self._output = counter("output_cost", "Output cost, in fresh input tokens. Add it to both for the whole bill")
        self._own = counter("own_input_cost", "The part of the input cost that went on keep-alive and warm-up requests")
        self._planned = counter("policy_input_cost", "What each policy's views cost, served or not, modelled", "policy")
        self._pages = counter("compared_pages", "Pages in the served and the shadow policy's views", "held_by")
        self._steps = counter("graded_steps", "Real steps held against views that were not served", "policy", "verdict")
        self._reads = counter("step_results", "Served steps, by what their results hold", "view", "text")
        self._expiries = counter("cache_expiries", "Requests that came after the provider's cache had expired")
        self.shadow_plans = counter("shadow_plans", "Views planned off the request path", "outcome")
        self.lost = counter("traces_lost", "Requests that left no trace because the recorder was full or failed")
        self._first_byte = Histogram(
            "memex_first_byte_seconds", "Time to a reply's start", buckets=_FIRST_BYTE_BUCKETS_S, registry=registry
        )

    def observe(self, trace: Trace) -> None:
        ledger = trace.ledger
        if ledger.basis == "unbilled":
            return
        line = lines.line(trace)
        self._cost.labels(ledger.basis).inc(max(0, line.input_cost))
        self._direct.inc(max(0, line.direct_input_cost))
        self._output.inc(line.output_cost)
        if trace.is_own:
            self._own.inc(max(0, line.input_cost))
        else:
            self._first_byte.observe(trace.first_byte_ms / 1000)
        self._expiries.inc(ledger.cache_expired)
        for policy, lane in (("served", trace.served), ("shadow", trace.shadow)):
            if lane and lane.blind_steps is not None:
                self._steps.labels(policy, "blind" if lane.blind_steps else "sighted").inc()
        if trace.read:
            self._reads.labels("paged" if trace.after_eviction else "whole", trace.read).inc()
        if trace.served:
            self._planned.labels("direct").inc(max(0, lines.direct(trace)[0]))
            self._planned.labels("served").inc(max(0, trace.served.cost))
        if trace.shadow and (overlap := trace.overlap):
            self._planned.labels("shadow").inc(max(0, trace.shadow.cost))
            self._pages.labels("both").inc(overlap.both)
            self._pages.labels("served").inc(overlap.only_served)
            self._pages.labels("shadow").inc(overlap.only_shadow)
        if reported := ledger.reported:
            read = reported.cached_tokens or 0
            counts = {"fresh": reported.prompt_tokens - read, "cached": read, "output": reported.output_tokens}
            for kind, tokens in counts.items():
                self._tokens.labels(kind).inc(max(0, tokens))
