"""What the shipped Collector configs do with an agent's own export."""

import json
import time

import pytest

from tests.backends.server import eventually, http
from tests.support.data import corpus
from tests.support.otlp import points_in, requests_in, spans_in
from tests.support.transcripts import Transcript
from tests.upgrade.support import ALL_SIGNALS, SWARM, SWARM_DISPATCHES, assert_sums, replay

MINUTE = 60 * 10**9


def capture(name):
    lines = (corpus("../native/claude-code") / name).read_text().splitlines()
    return [json.loads(line) for line in lines]


def post(collector, signal, request, authority=True):
    url, token = f"{collector.http_endpoint}/v1/{signal}", {"Authorization": "Bearer u1:secret-1"}
    http().post(url, json=request, headers=token, verify=authority).raise_for_status()


def commits(host, end):
    point = {"startTimeUnixNano": str(end - MINUTE), "timeUnixNano": str(end), "asDouble": 5}
    delta = {"aggregationTemporality": 1, "isMonotonic": True, "dataPoints": [point]}
    resource = {"attributes": [{"key": "host.name", "value": {"stringValue": host}}]}
    scope = {"metrics": [{"name": "claude_code.commit.count", "sum": delta}]}
    return {"resourceMetrics": [{"resource": resource, "scopeMetrics": [scope]}]}


def newest(prometheus, metric):
    return prometheus.sums(metric, over="last").get("")


@pytest.mark.parametrize("config", ["local.yaml", "gateway.yaml", "kafka-gateway.yaml"])
def test_nothing_is_lost(start_collector, backends, jaeger, prometheus, log_sink, config, request):
    """A real export reaches each backend and the archive, and adds nothing to our own metrics."""
    secure = {} if config == "local.yaml" else request.getfixturevalue("credentials")
    authority = str(secure["TLS_CERT"].with_name("ca.pem")) if secure else True
    broker = {"KAFKA_BROKER": request.getfixturevalue("kafka").broker} if "kafka" in config else {}
    front = back = start_collector(config, **backends, **secure, **broker)
    sent = {
        "traces": capture("traces-2.1.201.jsonl"),
        "metrics": capture("metrics-2.1.257.jsonl"),
        "logs": capture("pair-2.1.257-excerpt/logs.jsonl"),
    }
    folder = front.folder / "sent"
    folder.mkdir()
    for signal, requests in sent.items():
        (folder / f"{signal}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in requests))
        for each in requests:
            post(front, signal, each, authority)
    token = "--header", "Authorization=Bearer u1:secret-1"
    replay(SWARM, *ALL_SIGNALS, "--endpoint", front.http_endpoint, *token)
    if broker:
        back = start_collector("kafka-consumer.yaml", **backends, **broker)

    def amounts(folder):
        return sorted((point.name, point.time, point.value) for point in points_in(folder))

    def events(folder):
        groups = (g for r in requests_in(folder, "logs") for g in r["resourceLogs"])
        return sum(len(scope["logRecords"]) for group in groups for scope in group["scopeLogs"])

    archive, spans = back.folder / "archive", spans_in(folder)
    tokens = sum(value for name, _, value in amounts(folder) if name == "claude_code.token.usage")
    assert eventually(lambda: newest(prometheus, "claude_code_token_usage_tokens_total") == tokens)
    assert_sums(prometheus, "agentic_dispatches", "outcome", SWARM_DISPATCHES)
    in_trace = {span.id for span in spans if span.trace == spans[0].trace}
    found = eventually(lambda: {s["spanId"] for s in jaeger.spans(spans[0].trace)}, in_trace.__eq__)
    assert found == in_trace
    assert eventually(lambda: len(log_sink.records) == events(folder) + 2)
    assert eventually(lambda: amounts(archive) == amounts(folder))
    assert eventually(lambda: events(archive) == events(folder))
    assert eventually(lambda: {s.id for s in spans_in(archive)} >= {s.id for s in spans})


def test_spans_are_kept_from_the_backend_when_told(start_collector, backends, jaeger, logs):
    """They are still archived, and the bridge's spans in the agent's name pass."""
    collector = start_collector("local.yaml", DROP_AGENT_SPANS="true", **backends)
    log = Transcript().turn().save(logs)

    for request in capture("traces-2.1.201.jsonl"):
        post(collector, "traces", request)
    replay(log, "--endpoint", collector.http_endpoint, "--out", "out")

    assert not jaeger.spans(spans_in(collector.folder / "archive")[0].trace)
    assert jaeger.spans(spans_in("out")[0].trace)


def test_totals_outlast_an_outage_and_keep_hosts_apart(start_collector, prometheus):
    """Two machines send the same series while Prometheus is down."""
    collector = start_collector("local.yaml", PROMETHEUS_URL=prometheus.url)
    now = time.time_ns()
    prometheus.stop()

    for number, host in enumerate("abab"):
        post(collector, "metrics", commits(host, now - (4 - number) * MINUTE))
    prometheus.start()

    assert eventually(lambda: newest(prometheus, "claude_code_commit_count_total") == 20)
