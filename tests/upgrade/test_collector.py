import subprocess
import time
from datetime import UTC, datetime

import pytest

from tests.backends.collector import CONFIGS
from tests.backends.server import eventually, installed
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
PLAIN = """
receivers: {otlp: {protocols: {http: {endpoint: "127.0.0.1:${env:HTTP_PORT}"}}}}
processors: {delta_to_cumulative: {}}
exporters:
  otlp_http: {endpoint: "${env:PROMETHEUS_URL}/api/v1/otlp", sending_queue: {enabled: false}}
service:
  pipelines:
    metrics: {receivers: [otlp], processors: [delta_to_cumulative], exporters: [otlp_http]}
  telemetry: {metrics: {level: none}}
"""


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


def test_deltas_are_exact_through_delta_to_cumulative(start_collector, prometheus, tmp_path):
    """A Collector that knows nothing of the bridge gets two machines' runs, the newest first."""
    config, logs = tmp_path / "plain.yaml", corpus("claude-code/projects")
    config.write_text(PLAIN)
    collector = start_collector(config, PROMETHEUS_URL=prometheus.url)

    for machine, *dates in (
        ("one", "--since", "2026-05-18T00:00"),
        ("two", "--since", "2026-01-01", "--until", "2026-05-18T00:00"),
        ("two", "--until", "2026-05-18T00:00"),
    ):
        replay(logs, "--signals", "metrics", *to(collector), "--state-dir", machine, *dates)

    assert prometheus.sums("agentic_tokens_total", "type", "last") == CORPUS_TOKENS
    whole = {"": sum(CORPUS_TOKENS.values())}
    assert prometheus.sums("gen_ai_client_token_usage_sum", over="last") == whole
    checked = cli(
        "verify",
        *to(collector),
        "--query-url",
        prometheus.url,
        "--state-dir",
        "one",
        "--repair",
        "--wait",
        0,
    )
    assert checked.exit_code and "counters" in checked.stderr


def test_air_gap_delivers_the_corpus(start_collector, backends, jaeger, prometheus, tmp_path):
    """No span or token of the zero-egress files is missing, though Jaeger starts late."""
    replay(corpus("claude-code/projects"), *ALL_SIGNALS, "--zero-egress", "--out", tmp_path)
    jaeger.stop()

    collector = start_collector("air-gap.yaml", BRIDGE_FILES=tmp_path, **backends)
    assert eventually(lambda: "Will retry" in collector.log())
    jaeger.start()

    assert_arrive(jaeger, spans_in(tmp_path))
    assert_sums(prometheus, "agentic_tokens", "type", CORPUS_TOKENS)
    whole = {"": sum(CORPUS_TOKENS.values())}
    assert eventually(lambda: prometheus.sums("gen_ai_client_token_usage_sum", "", "last") == whole)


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
