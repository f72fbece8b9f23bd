"""Real captures on their way to the real Jaeger."""

import base64
import json
import shutil

from tests.backends.server import eventually
from tests.native.support import PAIRS, pair
from tests.native.test_receiver import JSON, post, send, watching
from tests.support.otlp import Span, totals
from tests.support.run import cli, replayed
from tests.upgrade.conftest import credentials  # noqa: F401


def capture(agent):
    """Codex's was saved with ids in base64, which a Collector does not take."""
    text = pair(agent)[1].read_text()
    request = json.loads(text)
    for group in request.get("resourceLogs", ()) if agent == "codex" else ():
        for record in (r for scope in group["scopeLogs"] for r in scope["logRecords"]):
            for key in record.keys() & {"traceId", "spanId"}:
                record[key] = base64.b64decode(record[key]).hex()
    return request


def assert_merged(jaeger, agent):
    """Jaeger has one trace of ours: the log's, with each call told by both accounts."""
    (trace,) = {span.trace for span in replayed(pair(agent)[0]).spans}
    spans = eventually(
        lambda: [Span.of(span) for span in jaeger.spans(trace)],
        lambda found: totals(found) == PAIRS[agent][1],
    )
    assert totals(spans) == PAIRS[agent][1]
    assert {s.attributes["otel_bridge.account"] for s in spans if s.role != "stage"} == {"both"}
    assert jaeger.search(agent, {"agentic.span.role": "task"}) == [trace]


def test_through_the_gateway(jaeger, start_collector, credentials, tmp_path):  # noqa: F811
    """Each capture goes into the gateway's archive, which is replayed with the logs."""
    archive = tmp_path / "archive"
    settings = {"TRACES_URL": jaeger.http_endpoint, "ARCHIVE_DIR": archive}
    gateway = start_collector("gateway.yaml", **settings, **credentials)
    for agent in PAIRS:
        url = f"{gateway.http_endpoint}/v1/{'traces' if agent == 'copilot' else 'logs'}"
        token = {"authorization": "Bearer u1:secret-1"}
        post(url, capture(agent), JSON | token, str(tmp_path / "ca.pem")).raise_for_status()
    logs = [pair(agent)[0] for agent in PAIRS]
    to_gateway = "--endpoint", gateway.http_endpoint, "--header", "authorization=Bearer u1:secret-1"

    assert cli("replay", archive, *logs, *to_gateway).exit_code == 0

    for agent in PAIRS:
        assert_merged(jaeger, agent)
    report = json.loads(cli("report", archive, "--kind", "coverage", "--format", "json").stdout)
    (person,) = report["people"]
    calls = person["both_calls"], person["log_only_calls"], person["export_only_calls"]
    assert (person["user"], calls) == ("u1", (11, 0, 0))


def test_through_listen(jaeger, logs):
    """Each capture is received after its log, and Jaeger shows one trace of the two."""
    with watching(logs, "--endpoint", jaeger.http_endpoint) as (_, url):
        for agent in PAIRS:
            shutil.copy(pair(agent)[0], logs)
            send(url, capture(agent))

        for agent in PAIRS:
            assert_merged(jaeger, agent)
