import subprocess
import time
from datetime import UTC, datetime

import pytest

from tests.backends.collector import CONFIGS
from tests.backends.server import eventually, http, installed
from tests.support.data import corpus
from tests.support.otlp import spans_in
from tests.support.run import cli, replayed
from tests.upgrade.support import (
    ALL_SIGNALS,
    CORPUS_TOKENS,
    SWARM,
    SWARM_DISPATCHES,
    assert_arrive,
    assert_sums,
    replay,
    write_ledger,
)

COLLECTOR_CONFIGS = sorted(set(CONFIGS.glob("*.yaml")) - set(CONFIGS.glob("compose.*")))


@pytest.fixture
def backends(jaeger, prometheus, log_sink):
    return {
        "TRACES_URL": jaeger.http_endpoint,
        "PROMETHEUS_URL": prometheus.url,
        "LOKI_URL": log_sink.url,
    }


@pytest.fixture
def assert_sample_arrives(jaeger, prometheus, log_sink):
    def check():
        spans = replayed(SWARM).spans
        assert_arrive(jaeger, spans)
        assert_sums(prometheus, "agentic_dispatches", "outcome", SWARM_DISPATCHES)
        records = eventually(lambda: log_sink.records, lambda found: len(found) >= 2)
        assert sorted(r.event_name for r in records) == ["agentic.decision", "agentic.violation"]
        ids = {(span.trace, span.id) for span in spans}
        assert {(r.trace_id.hex(), r.span_id.hex()) for r in records} <= ids

    return check


def to(collector, token=None, protocol="http/protobuf"):
    endpoint = collector.grpc_endpoint if protocol == "grpc" else collector.http_endpoint
    header = ("--header", f"Authorization=Bearer {token}") if token else ()
    return "--endpoint", endpoint, "--protocol", protocol, *header


@pytest.mark.parametrize("config", COLLECTOR_CONFIGS, ids=lambda path: path.name)
def test_config_is_valid_with_no_setting(config):
    """The real Collector accepts each file as it is shipped."""
    command = [installed("bin/otelcol"), "validate", "--config", config]

    result = subprocess.run(command, env={}, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_local_carries_every_signal(start_collector, backends, assert_sample_arrives, protocol):
    """Traces, metrics and logs each reach their backend."""
    collector = start_collector("local.yaml", **backends)

    replay(SWARM, *ALL_SIGNALS, *to(collector, protocol=protocol))

    assert_sample_arrives()
    assert "deprecated" not in collector.log()


def test_local_acknowledges_nothing_that_it_has_not_delivered(
    start_collector, backends, jaeger, prometheus, assert_sample_arrives
):
    """While the backends are down the bridge keeps the data, so a Collector crash loses none."""
    collector = start_collector("local.yaml", **backends)
    jaeger.stop()
    prometheus.stop()
    replay(SWARM, *ALL_SIGNALS, *to(collector), "--retry-for", 0, exit_code=3)
    collector.kill()
    for server in (jaeger, prometheus, collector):
        server.start()

    assert cli("send", *to(collector)).exit_code == 0

    assert_sample_arrives()


def test_local_counts_nothing_twice_from_claude_codes_own_export(
    start_collector, backends, jaeger, prometheus
):
    """Its spans, tokens and cost are dropped; its other delta sums become counters."""
    collector = start_collector("local.yaml", **backends)
    now, minute = time.time_ns(), 60 * 10**9

    def post(signal, body):
        http().post(f"{collector.http_endpoint}/v1/{signal}", json=body).raise_for_status()

    for end in (now - 2 * minute, now - minute):
        point = {"startTimeUnixNano": str(end - minute), "timeUnixNano": str(end), "asDouble": 5}
        delta = {"aggregationTemporality": 1, "isMonotonic": True, "dataPoints": [point]}
        names = ("token.usage", "cost.usage", "commit.count")
        metrics = [{"name": f"claude_code.{name}", "sum": delta} for name in names]
        post("metrics", {"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]})
    trace = "ab" * 16
    spans = [
        {"traceId": trace, "spanId": f"{number:016x}", "name": name}
        for number, name in enumerate(("claude_code.interaction", "execute_tool claude_code.x"), 1)
    ]
    post("traces", {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})

    kept = prometheus.api("query", query='{__name__=~"claude_code.*"}')["result"]
    assert [(series["metric"]["__name__"], series["value"][1]) for series in kept] == [
        ("claude_code_commit_count_total", "10")
    ]
    assert [span["name"] for span in jaeger.spans(trace)] == ["execute_tool claude_code.x"]


def test_air_gap_delivers_the_corpus(start_collector, backends, jaeger, prometheus, tmp_path):
    """No span or token of the zero-egress files is missing, though Jaeger starts late."""
    replay(corpus("claude-code/projects"), *ALL_SIGNALS, "--zero-egress", "--out", tmp_path)
    jaeger.stop()

    collector = start_collector("air-gap.yaml", BRIDGE_FILES=tmp_path, **backends)
    assert eventually(lambda: "Will retry" in collector.log())
    jaeger.start()

    assert_arrive(jaeger, spans_in(tmp_path))
    assert_sums(prometheus, "agentic_tokens", "type", CORPUS_TOKENS)


def test_air_gap_waits_for_a_copy_and_resumes_after_a_restart(
    start_collector, backends, prometheus, assert_sample_arrives, tmp_path
):
    """Half a line is not consumed, and what was read before the restart is not read again."""
    replay(SWARM, *ALL_SIGNALS, "--zero-egress", "--out", tmp_path)
    (traces,) = tmp_path.glob("traces*.jsonl")
    whole = traces.read_bytes()
    traces.write_bytes(whole[:5000])
    collector = start_collector("air-gap.yaml", BRIDGE_FILES=tmp_path, **backends)
    assert_sums(prometheus, "agentic_dispatches", "outcome", SWARM_DISPATCHES)
    time.sleep(2.5)  # By default the receiver gives up on a line's end after half a second.
    collector.stop()

    with traces.open("ab") as file:
        file.write(whole[5000:])
    collector.start()

    assert_sample_arrives()


@pytest.mark.parametrize("config", ["gateway.yaml", "kafka-gateway.yaml"])
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("token", ["wrong-token", "u1:secret:2", None])
def test_gateway_refuses_a_wrong_token(start_collector, credentials, config, protocol, token):
    """The bridge fails and says why."""
    gateway = start_collector(config, **credentials)

    result = replay(SWARM, *to(gateway, token, protocol), "--retry-for", 0, exit_code=1)

    assert ("UNAUTHENTICATED" if protocol == "grpc" else "401") in result.stdout + result.stderr


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_gateway_keeps_its_queue_over_a_crash(
    start_collector, credentials, backends, jaeger, prometheus, assert_sample_arrives, protocol
):
    """What it acknowledged while the backends were down arrives after a kill and a restart."""
    gateway = start_collector("gateway.yaml", **credentials, **backends)
    jaeger.stop()
    prometheus.stop()
    replay(SWARM, "--signals", "traces,metrics", *to(gateway, "second-token", protocol))

    gateway.kill()
    for server in (jaeger, prometheus, gateway):
        server.start()
    replay(SWARM, "--signals", "logs", *to(gateway, "first-token", protocol))

    assert_sample_arrives()


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize(
    ("token", "user"), [("u.2@example.com:secret:2", "u.2@example.com"), ("first-token", None)]
)
def test_token_decides_the_user(
    start_collector, credentials, backends, prometheus, log_sink, protocol, token, user
):
    """The name that the sender gives reaches no span, point or log record."""
    gateway = start_collector("gateway.yaml", **credentials, **backends)

    replay(SWARM, *ALL_SIGNALS, "--user", "u1", *to(gateway, token, protocol))

    assert_sums(prometheus, "agentic_dispatches", "user", {user or "": 5})
    archive = gateway.folder / "archive"
    assert {span.resource.get("user.name") for span in spans_in(archive)} == {user}
    assert {each.get("user.name") for each in eventually(lambda: log_sink.resources)} == {user}
    assert "secret" not in (archive / "traces.jsonl").read_text() + gateway.log()


def test_archive_outlives_a_crash(start_collector, credentials, tmp_path):
    """It holds every acknowledged span, from before and after, for its owner only."""
    gateway = start_collector("gateway.yaml", **credentials)
    logs = [write_ledger(tmp_path, name, datetime.now(UTC), ["completed"]) for name in "ab"]

    for log in logs:
        replay(log, "--settle", 0, *to(gateway, "u1:secret-1"))
        gateway.kill()
        gateway.start()

    archive = gateway.folder / "archive"
    projects = [span.attributes.get("agentic.project") for span in spans_in(archive)]
    assert sorted(filter(None, projects)) == ["a", "b"]
    assert archive.stat().st_mode & 0o077 == 0


def test_replicas_share_the_work_through_kafka(
    start_collector, credentials, kafka, backends, assert_sample_arrives
):
    """Two gateways take the signals, and a consumer that starts after they are gone delivers."""
    for signals in ("traces", "metrics,logs"):
        gateway = start_collector("kafka-gateway.yaml", KAFKA_BROKER=kafka.broker, **credentials)
        replay(SWARM, "--signals", signals, *to(gateway, "u1:secret-1"))
        gateway.kill()

    consumer = start_collector("kafka-consumer.yaml", KAFKA_BROKER=kafka.broker, **backends)

    assert_sample_arrives()
    archived = eventually(lambda: spans_in(consumer.folder / "archive"))
    assert {span.resource["user.name"] for span in archived} == {"u1"}
