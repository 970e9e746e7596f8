"""Traces and metrics, as OpenTelemetry's own package decodes them."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness import NARROW, SCRIPT, eventually
from harness.gateway import start_gateway, user

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{CALLER}-01"


class Collector(ThreadingHTTPServer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.received.append((self.path, self.headers, body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url, self.received = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def decoded(self, signal, kind):
        return [kind.FromString(body) for path, _, body in self.received if path == f"/v1/{signal}"]

    def spans(self):
        requests = self.decoded("traces", ExportTraceServiceRequest)
        return [span for it in requests for span in it.resource_spans[0].scope_spans[0].spans]

    def metrics(self):
        last = self.decoded("metrics", ExportMetricsServiceRequest)[-1]
        return {it.name: it.histogram for it in last.resource_metrics[0].scope_metrics[0].metrics}


@pytest.fixture
def collector(house):
    with Collector() as collector:
        house.configure(
            f'[telemetry]\nendpoint = "{collector.url}"\nheaders = {{ X-Team = "${{TEAM}}" }}'
        )
        house.env["TEAM"] = "blue"
        yield collector
        collector.shutdown()


def attributes(of):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in of.attributes}


def test_a_turn_is_a_tree_beneath_the_callers_span_with_no_content(house, narrow, collector):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 7, "output_tokens": 2}
    calls = [["agent", {"prompt": "hush-hush"}], ["hush-hush", {}]]
    narrow.tell(
        "plan", [{"calls": calls, "usage": usage}, {"say": "hush-hush"}, {"say": "hush-hush"}]
    )
    house.cli(
        "run", "-m", NARROW, "--approval", "auto", "hush-hush", env={"TRACEPARENT": TRACEPARENT}
    )
    house.cli("stop")

    spans = sorted(collector.spans(), key=lambda span: span.start_time_unix_nano)
    names = {span.span_id.hex(): span.name for span in spans} | {CALLER: "caller"}
    assert sorted((names[span.parent_span_id.hex()], span.name) for span in spans) == [
        ("caller", "invoke_agent turnhouse"),
        ("execute_tool agent", "invoke_agent turnhouse"),
        *[("invoke_agent turnhouse", "chat m")] * 3,
        ("invoke_agent turnhouse", "execute_tool ?"),
        ("invoke_agent turnhouse", "execute_tool agent"),
    ]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert (
        attributes(spans[1]).items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "lab",
            "gen_ai.request.model": "m",
            "gen_ai.usage.input_tokens": 12,
            "gen_ai.usage.cache_read.input_tokens": 7,
            "gen_ai.usage.output_tokens": 2,
            "turnhouse.call.id": house.audit("provider_intent")[0]["call_id"],
        }.items()
    )
    points = collector.metrics()["gen_ai.client.token.usage"].data_points
    assert {attributes(it)["gen_ai.token.type"]: it.sum for it in points}["output"] == 6
    assert collector.metrics()["gen_ai.client.operation.duration"].data_points
    assert all(
        b"hush" not in body and sent["X-Team"] == "blue" for _, sent, body in collector.received
    )
    assert [it["destination"] for it in house.audit("telemetry")] == [collector.url]


def test_each_way_in_goes_on_a_trace_and_a_failure_has_its_code(house, collector):
    with start_gateway(house) as api:
        for header in (TRACEPARENT, "nonsense", TRACEPARENT.replace("-01", "-00")):
            api.chat.completions.create(
                model=SCRIPT, messages=user("say hi"), extra_headers={"traceparent": header}
            )
    client = house.connect()
    client.run(client.session(SCRIPT), "err no", traceparent=TRACEPARENT)
    house.cli("stop")
    found = [
        (it.trace_id.hex() == TRACE, attributes(it).get("error.type")) for it in collector.spans()
    ]
    assert found == [(True, None), (False, None), *[(True, "provider_error")] * 2]


def test_nothing_is_sent_unasked_or_to_a_host_that_the_policy_forbids(house, collector):
    house.configure("")
    standard = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    for policy, env, is_sent in [
        ("", {}, False),
        ("hosts = []", standard, False),
        ("", standard, True),
    ]:
        house.govern(policy)
        house.cli("run", "-m", SCRIPT, "say hi", env=env)
        house.cli("stop")
        assert bool(collector.received) == is_sent


def test_turns_go_on_while_the_collector_never_answers(house):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        house.env |= {"OTEL_BSP_SCHEDULE_DELAY": "1", "OTEL_BSP_MAX_QUEUE_SIZE": "4"}
        house.configure(f'[telemetry]\nendpoint = "http://127.0.0.1:{silent.getsockname()[1]}"')
        client = house.connect()
        client.once(SCRIPT, "say hi")
        with silent.accept()[0]:
            assert [client.once(SCRIPT, "say hi")["text"] for _ in range(20)] == ["hi"] * 20
    eventually(lambda: "telemetry is being dropped" in house.cli("logs").stdout)
