"""One OpenTelemetry span for each request, by the GenAI conventions. It is made of the trace, so it holds no text."""

from importlib.metadata import version

from opentelemetry import trace as otel
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from memex.engine.turn import Call
from memex.store.traces import Trace

_EXPORT_TIMEOUT_S = 3


class Spans:
    """Exports spans in batches, from a thread of its own."""

    def __init__(self, endpoint: str) -> None:
        self.endpoint = endpoint
        resource = Resource.create({"service.name": "memex", "service.version": version("memex-proxy")})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=_EXPORT_TIMEOUT_S)))
        self._tracer = self._provider.get_tracer("memex")

    def emit(self, call: Call, session: str | None, trace: Trace) -> None:
        ledger, usage, lane = trace.ledger, trace.ledger.reported, trace.served
        failure = trace.error or (str(trace.status) if trace.status >= 400 else None)
        values = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "anthropic" if trace.dialect == "messages" else "openai",
            "gen_ai.request.model": trace.model,
            "gen_ai.request.max_tokens": call.request.output_tokens,
            "gen_ai.conversation.id": session,
            "gen_ai.usage.input_tokens": usage.prompt_tokens if usage else None,
            "gen_ai.usage.output_tokens": usage.output_tokens if usage else None,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens if usage else None,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens if usage else None,
            "error.type": failure,
            "memex.request.id": call.id,
            "memex.request.caller_id": trace.caller_request_id,
            "memex.tenant": call.tenant,
            "memex.action": trace.action,
            "memex.history_tokens": ledger.history_tokens,
            "memex.view_tokens": ledger.view_tokens,
            "memex.hidden_rounds": ledger.hidden_rounds,
            "memex.break_reason": lane.break_reason if lane else None,
            "memex.degraded": trace.degraded or None,
        }
        start_ns = int(call.time * 1e9)
        span = self._tracer.start_span(
            f"chat {trace.model}",
            TraceContextTextMapPropagator().extract({"traceparent": trace.traceparent or ""}),
            otel.SpanKind.CLIENT,
            {name: value for name, value in values.items() if value is not None},
            start_time=start_ns,
        )
        if failure:
            span.set_status(otel.StatusCode.ERROR)
        span.end(start_ns + int(trace.total_ms * 1e6))

    def close(self) -> None:
        self._provider.shutdown()
