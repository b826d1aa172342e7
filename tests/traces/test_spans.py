"""The caller's ids in the log and the trace, and spans for OpenTelemetry."""

import logging

import pytest
from starlette.responses import Response

from memex.evals.harness.scripted import Say, ScriptedUpstream
from tests.support.chat import error, in_turn, post, user
from tests.traces.traffic import trace_of, usage

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
IDS = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01", "x-request-id": "order-17"}


def test_the_callers_ids_are_in_the_log_and_the_trace_if_they_are_ids(start, upstream, caplog):
    caplog.set_level(logging.INFO, "memex")
    rig = start()
    for headers, kept in ((IDS, list(IDS.values())), (dict.fromkeys(IDS, "some <b>words</b>"), [None, None])):
        trace = trace_of(rig, post(rig, [user("Hi")], headers))
        (line,) = (vars(one) for one in caplog.records if vars(one).get("request") == trace["id"])
        for record in (trace, line):
            assert [record["traceparent"], record["caller_request_id"]] == kept
        assert upstream.seen[-1].headers["traceparent"] == headers["traceparent"]


def test_a_collector_gets_a_span_under_the_callers_and_no_text(start, upstream):
    wire = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
    upstream.script = in_turn(Say("The walrus answers.", usage=usage(40, 32)), error(429, "The walrus rests."))
    with ScriptedUpstream(lambda _: Response()).running() as collector:
        rig = start({"traces": {"otlp_endpoint": collector.url.removesuffix("/v1")}})
        sent = post(rig, [user("The walrus asks.")], IDS, user="walrus")
        post(rig, [user("The walrus asks again.")])
        start()
    assert {seen.path for seen in collector.seen} == {"/v1/traces"}
    assert not any(b"walrus" in seen.body for seen in collector.seen)
    batches = [wire.ExportTraceServiceRequest.FromString(seen.body) for seen in collector.seen]
    good, bad = (span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans)
    values, failed = (
        {one.key: one.value.string_value or one.value.int_value for one in s.attributes} for s in (good, bad)
    )
    assert (good.name, good.trace_id.hex(), good.parent_span_id.hex()) == ("chat gpt-4o", TRACE_ID, PARENT_ID)
    assert values["gen_ai.conversation.id"] == sent.headers["x-memex-session"]
    assert (values["gen_ai.usage.input_tokens"], values["gen_ai.usage.cache_read.input_tokens"]) == (40, 32)
    assert failed["error.type"] == "429"
